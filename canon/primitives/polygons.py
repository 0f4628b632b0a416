"""The overlap of polygons whose edges do not cross, convex or not. `ops` is either numpy or a builder.

A polygon is a list of tensors of one shape: x1, y1, x2, y2 and so on, in either direction.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

# A crossing this near to a corner, or at this flat an angle, encloses no area to speak of.
_NEGLIGIBLE = 1e-2


def polygon_overlap(ops: Any, first: Sequence[Any], second: Sequence[Any]) -> Any:
    """Intersection over union, which is 0 for a polygon with no area.

    A polygon is the signed sum of the regions under its edges. So an intersection is a signed sum, over the pairs of
    edges, of the region under both; and of that, all cancels but half the region between the two.
    """
    ours, theirs = _Edges.of(ops, first, 1), _Edges.of(ops, second, 0)
    between = _area_between(ops, ours, theirs)
    signed = ops.abs(_total(ops, between * ops.sign(ours.run) * ops.sign(theirs.run)))
    areas = _area(ops, ours), _area(ops, theirs)
    # For polygons that lie apart, the sum is rounding noise and not 0.
    meet = (signed > _total(ops, between) * (4 * float(np.finfo(first[0].dtype).eps))) & (ops.minimum(*areas) > 0)
    common = signed / 2
    return ops.where(meet, common / (areas[0] + areas[1] - common), 0)


def crosses_itself(ops: Any, polygon: Sequence[Any]) -> Any:
    """Tell whether two of a polygon's edges cross, by more than rounding can explain."""
    ours, theirs = _Edges.of(ops, polygon, 1), _Edges.of(ops, polygon, 0)
    across, up = theirs.x - ours.x, theirs.y - ours.y
    turn = ours.run * theirs.rise - ours.rise * theirs.run
    # Two lines meet at these shares of either edge. The edges of a polygon with no area are parallel.
    shares = [(across * edge.rise - up * edge.run) / turn for edge in (theirs, ours)]
    is_inside = [ops.abs(share - 0.5) < 0.5 - _NEGLIGIBLE for share in shares]
    lengths = (ops.abs(ours.run) + ops.abs(ours.rise)) * (ops.abs(theirs.run) + ops.abs(theirs.rise))
    steepness = ops.where(is_inside[0] & is_inside[1], ops.abs(turn) - lengths * _NEGLIGIBLE, 0)
    return _total(ops, ops.maximum(steepness, 0)) > 0


@dataclass(frozen=True)
class _Edges:
    """A polygon's edges lie along one of two new leading axes."""

    x: Any
    y: Any
    end_x: Any
    run: Any
    rise: Any

    @classmethod
    def of(cls, ops: Any, polygon: Sequence[Any], spare_axis: int) -> _Edges:
        following = [*polygon[2:], *polygon[:2]]
        stacks = (ops.stack(corners[axis::2]) for corners in (polygon, following) for axis in (0, 1))
        x, y, end_x, end_y = (stack[:, None] if spare_axis else stack[None] for stack in stacks)
        return cls(x, y, end_x, end_x - x, end_y - y)


def _area_between(ops: Any, first: _Edges, second: _Edges) -> Any:
    """Give the area between two edges, over the x that both span."""
    left = ops.maximum(ops.minimum(first.x, first.end_x), ops.minimum(second.x, second.end_x))
    right = ops.minimum(ops.maximum(first.x, first.end_x), ops.maximum(second.x, second.end_x))
    offset, slope, other_slope = first.y - second.y, first.rise / first.run, second.rise / second.run
    start, end = (offset + slope * (x - first.x) - other_slope * (x - second.x) for x in (left, right))
    gaps, product = ops.abs(start) + ops.abs(end), start * end
    # Edges that cross enclose two triangles, and others a trapezium.
    mean_gap = gaps / 2 + ops.where(product < 0, product / gaps, 0)
    return ops.where(left < right, (right - left) * mean_gap, 0)


def _area(ops: Any, edges: _Edges) -> Any:
    return ops.abs(_total(ops, edges.run * (edges.y - edges.y[:1, :1] + edges.rise / 2)))


def _total(ops: Any, x: Any) -> Any:
    return x.sum((0, 1)) if ops is np else ops.reduce("sum", x, [0, 1])
