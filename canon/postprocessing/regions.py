"""The connected regions of a mask, found on its runs of set pixels. Pixels that share a corner are connected."""

from __future__ import annotations

from typing import NamedTuple

from canon.builder import Builder
from canon.ir.dtypes import BOOL, FLOAT32, INT32, INT64
from canon.ir.graph import Value
from canon.ir.sizes import Size

# Rows that are put above the mask: one for the stray pixel, and one that keeps it apart.
_ABOVE = 2
# A trip follows each run's chain of labels 2 ** _JUMPS links far.
_JUMPS = 4


class Regions(NamedTuple):
    """Region 0 is a stray pixel above the mask, so that no tensor is ever empty. The others follow from the top."""

    # The first and the last pixel of each run, as x and y in float32[runs, 2, 2].
    ends: Value
    # The region of each run, and the first run of each region.
    owners: Value
    leaders: Value


def find_regions(b: Builder, mask: Value) -> Regions:
    """`mask` is bool[height, width]."""
    pitch = mask.shape[1] + 1
    cells = b.flatten(b.pad(b.create_cast(mask, INT32), {0: (_ABOVE, 1), 1: (0, 1)}))
    cells = b.pad(cells[1:], {0: (1, 0)}, 1)
    turns = b.abs(cells - b.pad(cells[:-1], {0: (1, 0)}))
    runs = b.reshape(b.nonzero(b.create_cast(turns, BOOL)), [-1, 2])
    labels = _least_linked(b, _links(b, runs, b.cumsum(turns, 0), pitch))
    is_leader = b.equal(labels, b.arange(labels.shape[0]))
    numbers = b.cumsum(b.create_cast(is_leader, INT64), 0) - 1
    places = runs - b.create_const([0, 1], INT64)
    rows = places // pitch
    ends = b.create_cast(b.stack([places - rows * pitch, rows - _ABOVE], 2), FLOAT32)
    return Regions(ends, b.gather(numbers, labels), b.nonzero(is_leader)[0])


def _links(b: Builder, runs: Value, turns_so_far: Value, pitch: Size) -> Value:
    """Give for each run the one above and the one below that touch its first pixel from the left, or else itself.

    Of two runs that touch, the one that starts later sees the other so. `runs` has each one's start and stop.
    """
    beside = b.maximum(runs[:, :1] + b.size_tensor([-pitch, pitch]), 0)
    latest = (b.create_cast(b.gather(turns_so_far, beside), INT64) - 1) // 2
    return b.where(beside <= b.gather(runs[:, 1], latest), latest, b.arange(runs.shape[0])[:, None])


def _least_linked(b: Builder, links: Value) -> Value:
    """Label each run with the least one that links lead to, in either direction."""

    def trip(labels: Value) -> list[Value]:
        own, theirs = labels[:, None], b.gather(labels, links)
        merged = b.scatter_nd(labels, b.maximum(own, theirs)[..., None], b.minimum(own, theirs), "min")
        for _ in range(_JUMPS):
            merged = b.gather(merged, merged)
        return [b.reduce("max", b.create_cast(merged < labels, INT32)) > 0, merged]

    (labels,) = b.loop(b.scalar(True, BOOL), [b.arange(links.shape[0])], trip)
    return labels
