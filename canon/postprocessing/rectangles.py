"""Rectangles at any angle: the smallest round each region, their corners, and the mean of a map inside each."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from canon.builder import Builder
from canon.ir.dtypes import FLOAT32, INT64
from canon.ir.graph import Value
from canon.postprocessing.regions import Regions

# Each round tries these multiples of its step round the best angle so far. Of equal areas, the first counts.
_TURNS = np.array(sorted(range(-7, 8), key=abs))
# The first round covers a right angle, and the last is off by 0.6 pixels in 4,000.
_STEPS = np.deg2rad(6 / 7.0 ** np.arange(4))
# A pixel whose middle is this far outside a rectangle still lies on its edge.
_EDGE = 0.49


class Rectangles(NamedTuple):
    """Each field is float32[rectangles]. The width lies along (cos, sin), which is never far beyond 45 degrees."""

    x: Value
    y: Value
    width: Value
    height: Value
    cos: Value
    sin: Value

    def at(self, b: Builder, rows: Value) -> Rectangles:
        return Rectangles(*(b.gather(field, rows) for field in self))

    def corners(self, b: Builder) -> Value:
        """Give float32[rectangles, 4, 2], clockwise from the upper of the two that lie furthest left."""
        along = b.stack([self.cos, self.sin], 1) * (self.width / 2)[:, None]
        across = b.stack([-self.sin, self.cos], 1) * (self.height / 2)[:, None]
        is_steep, way = b.abs(across[:, :1]) > along[:, :1], b.sign(across[:, :1])
        right, down = b.where(is_steep, across * way, along), b.where(is_steep, -along * way, across)
        offsets = b.stack([-right - down, right - down, right + down, down - right], 1)
        return b.stack([self.x, self.y], 1)[:, None] + offsets


def smallest_rectangles(b: Builder, regions: Regions) -> Rectangles:
    """Give the rectangle of the least area round the middles of each region's pixels."""
    count, owners = regions.leaders.shape[0], regions.owners
    origins = b.gather(regions.ends, regions.leaders)[:, 0]
    ends = regions.ends - b.gather(origins, owners)[:, None]
    cos, sin = b.full([count, 1], 1, FLOAT32), b.full([count, 1], 0, FLOAT32)
    for step in _STEPS:
        turn_cos, turn_sin = (b.create_const(part(_TURNS * step), FLOAT32) for part in (np.cos, np.sin))
        cos, sin = cos * turn_cos - sin * turn_sin, sin * turn_cos + cos * turn_sin
        # The first pixel of each region is its origin, so no reach is below 0.
        reaches = _reaches(b, ends, b.gather(cos, owners), b.gather(sin, owners))
        reaches = b.scatter_nd(b.full([count, 4, len(_TURNS)], 0, FLOAT32), owners[:, None], reaches, "max")
        right, left, down, up = (reaches[:, side] for side in range(4))
        best = b.arg_reduce("min", (right + left) * (down + up), 1, keepdims=True)
        cos, sin, right, left, down, up = (b.gather_elements(x, best, 1) for x in (cos, sin, right, left, down, up))
    along, across = (right - left) / 2, (down - up) / 2
    x, y = origins[:, :1] + along * cos - across * sin, origins[:, 1:] + along * sin + across * cos
    return Rectangles(*(field[:, 0] for field in (x, y, right + left, down + up, cos, sin)))


def _reaches(b: Builder, ends: Value, cos: Value, sin: Value) -> Value:
    """Give how far each run reaches to the right, left, down and up, at each angle: [runs, 4, angles]."""
    first, last, y = ends[:, 0, :1], ends[:, 1, :1], ends[:, 0, 1:]
    along, across, sinking = y * sin, y * cos, (first * sin, last * sin)
    reaches = [last * cos + along, -(first * cos + along), across - b.minimum(*sinking), b.maximum(*sinking) - across]
    return b.stack(reaches, 1)


def mean_inside(b: Builder, rectangles: Rectangles, values: Value) -> Value:
    """Give the mean of float32[height, width] in each rectangle. Each of its rows is a difference of running sums."""
    height, width = values.shape
    reach = (rectangles.width * b.abs(rectangles.sin) + rectangles.height * rectangles.cos) / 2 + _EDGE
    top, bottom = (b.clip(y, 0, height - 1) for y in (b.ceil(rectangles.y - reach), b.floor(rectangles.y + reach)))
    owners, nth = _repeated(b, b.create_cast(b.maximum(bottom - top, 0), INT64) + 1)
    rows = b.create_cast(b.gather(top, owners), INT64) + nth
    start, stop = (b.clip(x, 0, width) for x in _span(b, rectangles.at(b, owners), b.create_cast(rows, FLOAT32)))
    sums = b.flatten(b.cumsum(b.pad(values, {1: (1, 0)}), 1))
    before, through = (b.gather(sums, rows * (width + 1) + b.create_cast(x, INT64)) for x in (start, stop))
    parts = b.stack([through - before, stop - start], 1)
    totals = b.scatter_nd(b.full([top.shape[0], 2], 0, FLOAT32), owners[:, None], parts, "add")
    return totals[:, 0] / b.maximum(totals[:, 1], 1)


def _repeated(b: Builder, counts: Value) -> tuple[Value, Value]:
    """Repeat each place as often as its count says, which is at least once. Also number the repeats from 0."""
    starts = b.cumsum(counts, 0) - counts
    (total,) = b.integers(b.reduce("sum", counts))
    marks = b.scatter_nd(b.full([total], 0, INT64), starts[:, None], b.full(counts.shape, 1, INT64))
    owners = b.cumsum(marks, 0) - 1
    return owners, b.arange(total) - b.gather(starts, owners)


def _span(b: Builder, rectangles: Rectangles, rows: Value) -> tuple[Value, Value]:
    """Give the start and the stop of the columns that each rectangle covers in its row."""
    x, y, width, height, cos, sin = rectangles
    down, sin = rows - y, b.where(b.abs(sin) < 1e-6, 1e-6, sin)
    between_ends, to_end = -down * sin / cos, (width / 2 + _EDGE) / cos
    between_sides, to_side = down * cos / sin, (height / 2 + _EDGE) / b.abs(sin)
    start = b.ceil(x + b.maximum(between_ends - to_end, between_sides - to_side))
    stop = b.floor(x + b.minimum(between_ends + to_end, between_sides + to_side)) + 1
    return start, b.maximum(stop, start)
