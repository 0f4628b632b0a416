"""Greedy suppression by Paddle's rule, with no control flow wherever ONNX's kernel can do the work.

The kernel has another rule for odd boxes: those that are inside out, have no area, or are under a pixel thin. So it
gets only the usual ones, and its answer is then corrected in the lists that have an odd one. Without any, the
correction works on a single box.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from canon.ir import sizes
from canon.ir.dtypes import BOOL, FLOAT32
from canon.ir.graph import Value
from canon.primitives.activation import HardSigmoid
from canon.primitives.detection_nms import NonMaxSuppression, overlap_table
from canon.primitives.nms.candidates import at
from canon.primitives.ragged import count_rows, flagged_or_first

if TYPE_CHECKING:
    from canon.builder import Builder

# A change travels one box a round, along a chain in which each box decides the fate of the next.
ROUNDS = 16


def kept_boxes(b: Builder, op: NonMaxSuppression, boxes: Value, eligible: Value) -> Value:
    """Give a mask [lists, n] of the boxes that stay. Past the op's limit it may mark others too."""
    if not op.suits_kernel(boxes):
        # A loop does the work, and each of its trips costs by the number of lists.
        busy = flagged_or_first(b, eligible[:, 0])
        picks = b.create_base_op(op, [b.gather(boxes, busy), b.gather(eligible, busy)])
        return _marks(b, b.concat([b.gather(busy, picks[:, :1]), picks[:, 1:]], 1), eligible) > 0
    picks, odd = op.by_kernel(b, boxes, eligible)
    kept = b.flatten(_marks(b, picks, eligible))

    doubtful = _doubtful_places(b, eligible, odd)
    own_boxes = b.gather(b.reshape(boxes, [-1, 4]), doubtful)
    settled = _settle(b, op, own_boxes, at(b, eligible, doubtful), b.gather(kept, doubtful))
    return b.reshape(b.scatter_nd(kept, doubtful[..., None], settled), eligible.shape) > 0


def _marks(b: Builder, picks: Value, eligible: Value) -> Value:
    return b.scatter_nd(b.full(eligible.shape, 0, FLOAT32), picks, b.full(picks.shape[:1], 1, FLOAT32))


def _doubtful_places(b: Builder, eligible: Value, odd: Value) -> Value:
    """Give the places [some lists, m] of the candidates in lists that have an odd box."""
    has_odd = count_rows(b, odd) > 0
    (longest,) = b.integers(b.reduce("max", b.where(has_odd, count_rows(b, eligible), 1)))
    return flagged_or_first(b, has_odd)[:, None] * eligible.shape[1] + b.arange(sizes.maximum(longest, 1))


def _settle(b: Builder, op: NonMaxSuppression, boxes: Value, eligible: Value, guess: Value) -> Value:
    """Apply "a box stays unless a better one that stays overlaps it" to all at once. Its fixed point is the answer."""
    position = b.arange(boxes.shape[1])
    clear = overlap_table(b, boxes, boxes, op.inclusive) <= op.threshold
    vetoes = -b.create_cast(~clear & (position[:, None] < position), FLOAT32)
    kept = guess[:, None]
    for _ in range(ROUNDS):
        before, kept = kept, b.create_base_op(HardSigmoid, [kept @ vetoes], alpha=1, beta=1)

    moving = eligible[:, None] & b.create_cast(kept - before, BOOL)
    if op.limit is not None:
        moving = moving & (b.cumsum(before * kept, 2) < op.limit)
    settled = b.where(eligible, b.squeeze(kept, [1]), 0)
    return b.require(settled, ~moving, f"a box without area starts no chain of {ROUNDS} overlapping ones in NMS")
