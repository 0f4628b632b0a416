"""Paddle's NMS by LiteRT's built-in one, which takes one list of boxes at a time.

A loop visits the classes that have a candidate. No size depends on the data until the spare rows are dropped.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from canon.builder import Builder
from canon.formats.litert.primitives import GreedyNms, SegmentReduce, UpdateSlice
from canon.formats.litert.program import follow_inputs
from canon.ir import sizes
from canon.ir.dtypes import BOOL, FLOAT32, INT32
from canon.ir.graph import Node, Value
from canon.legalization.bridging import bridging
from canon.patterns.rewriting import Declined, Replacement
from canon.primitives.base import as_tuple
from canon.primitives.detection_nms import NonMaxSuppression, count_coordinates
from canon.primitives.nms import MultiClassNms
from canon.primitives.nms.candidates import rank_candidates
from canon.primitives.ragged import count_rows, places

_NOT_FIXED = Declined("the number of its boxes depends on the data")


@bridging(MultiClassNms)
def multiclass_by_kernel(b: Builder, node: Node[MultiClassNms]) -> Replacement:
    op, (boxes, scores, *shares) = node.op, node.inputs
    is_fixed = all(x.type.fixed_shape is not None for x in node.inputs)
    is_bounded = follow_inputs(size for x in node.inputs for size in x.shape) and op.keep_top_k > 0
    if not (is_fixed or is_bounded):
        return _NOT_FIXED
    if count_coordinates(boxes.type) != 4:
        return Declined("LiteRT's NMS takes upright boxes")
    # Most scores fail. Made equal, they cost the sort far less.
    levelled = b.maximum(scores, op.score_threshold)
    found = rank_candidates(b, op.model_copy(update={"form": "fixed"}), op.score_threshold, boxes, levelled, *shares)
    kept = _kept(b, op.suppression, lambda row: b.gather(found.all_boxes, b.gather(found.index, row)), found.eligible)
    top, picks = found.best_of_each_image(b, b.where(kept, found.scores, -np.inf), op.keep_top_k or 1)
    fixed = op.model_copy(update={"form": "fixed", "keep_top_k": sizes.maximum(op.keep_top_k, picks.shape[1])})
    rows, index, counts = fixed.results(b, found, top, picks, shared=scores.rank == 3)
    if op.form == "fixed":
        return rows, index, counts
    used = b.flatten(places(b, b.flatten(index) >= 0))
    return op.marked(b, b.gather(rows, used)), b.gather(index, used), counts


@bridging(NonMaxSuppression)
def suppression_by_kernel(b: Builder, node: Node[NonMaxSuppression]) -> Replacement:
    boxes, eligible = node.inputs
    if boxes.type.fixed_shape is None and not follow_inputs(boxes.shape):
        return _NOT_FIXED
    return places(b, _kept(b, node.op, lambda row: b.gather(boxes, row), eligible))


def _kept(b: Builder, op: NonMaxSuppression, boxes_of: Callable[[Value], Value], eligible: Value) -> Value:
    """Give a mask [lists, n] of the boxes that stay. `boxes_of` gives those of the list that an index [1] names."""
    is_live = b.create_cast(count_rows(b, eligible) > 0, INT32)
    live_first, count = b.create_cast(b.top_k(is_live, eligible.shape[0])[1], INT32), b.reduce("sum", is_live)

    def trip(done: Value, kept: Value) -> list[Value]:
        row = b.gather(live_first, done[None])
        own = _kept_of_one(b, op, boxes_of(row), b.gather(eligible, row))
        return [done + 1 < count, done + 1, b.create_base_op(UpdateSlice, [kept, own, b.pad(row, {0: (0, 1)})])]

    return b.loop(count > 0, [b.scalar(0, INT32), b.full(eligible.shape, False, BOOL)], trip)[1]


def _kept_of_one(b: Builder, op: NonMaxSuppression, boxes: Value, eligible: Value) -> Value:
    """The kernel has another rule than Paddle for a box that has no area, so a list with one takes a slower way."""
    limit = min(op.limit or math.inf, sizes.bounds(boxes.shape[1])[1])
    if not op.suits_kernel(boxes) or op.threshold >= 1 or op.limit == 0 or limit == math.inf:
        return op.kept_by_loop(b, boxes, eligible)
    widened, usual = op.for_kernel(b, boxes)
    has_odd = count_rows(b, eligible & ~usual) > 0
    (kept,) = b.cond(
        has_odd,
        lambda: [op.kept_by_loop(b, boxes, eligible)],
        lambda: [_by_kernel(b, op, widened, eligible, int(limit))],
    )
    return kept


def _by_kernel(b: Builder, op: NonMaxSuppression, boxes: Value, eligible: Value, limit: int) -> Value:
    length = boxes.shape[1]
    # Scores that fall along the list leave no ties for the kernel to break.
    scores = b.create_cast(b.flatten(eligible), FLOAT32) * b.arange(length, 0, -1, dtype=FLOAT32)
    picks, count = as_tuple(
        b.create_base_op(GreedyNms, [b.squeeze(boxes, [0]), scores], threshold=op.threshold, limit=limit)
    )
    are_real = b.create_cast(b.arange(limit, dtype=INT32) < count, INT32)
    return b.create_base_op(SegmentReduce, [are_real, picks, b.size_tensor([length])], how="add")[None] > 0
