"""Greedy suppression within each class."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from canon.ir import sizes
from canon.ir.dtypes import Array
from canon.ir.graph import Value
from canon.ir.types import TensorType
from canon.primitives.base import as_tuple
from canon.primitives.detection_nms import NonMaxSuppression
from canon.primitives.indexing import TopK
from canon.primitives.nms.base import Detection, DetectorNms, limit
from canon.primitives.nms.candidates import Candidates, at, rank_candidates
from canon.primitives.nms.suppression import kept_boxes
from canon.primitives.nms.unrolled import pick_in_steps

if TYPE_CHECKING:
    from canon.builder import Builder


class MultiClassNms(DetectorNms):
    """Rows go by image, class and score; or, with a box for each class, by image, class and box."""

    takes_polygons = True

    nms_threshold: float
    nms_eta: float = 1.0
    # Give [[-1]] in place of no rows, as Paddle 1.x does.
    mark_empty: bool = False

    @property
    def suppression(self) -> NonMaxSuppression:
        """What is done to each class."""
        return NonMaxSuppression(
            threshold=self.nms_threshold,
            limit=limit(self.keep_top_k),
            inclusive=not self.normalized,
            decay=min(self.nms_eta, 1),
        )

    @property
    def _marks(self) -> bool:
        return self.mark_empty and self.form == "exact"

    def infer(self, boxes: TensorType, scores: TensorType, shares: TensorType | None = None) -> tuple[TensorType, ...]:
        rows, index, counts = super().infer(boxes, scores, shares)
        return rows.with_shape([sizes.unknown(), sizes.unknown()]) if self._marks else rows, index, counts

    def evaluate(self, boxes: Array, scores: Array, shares: Array | None = None) -> tuple[Array, Array, Array]:
        rows, index, counts = super().evaluate(boxes, scores, shares)
        return np.full((1, 1), -1) if self._marks and not len(rows) else rows, index, counts

    def survivors(self, boxes: Array, scores: Array) -> list[tuple[int, float]]:
        return [(position, scores[position]) for position in self.suppression.keep(boxes, np.ones(len(boxes), bool))]

    def arranged(self, detections: list[Detection], shared: bool) -> list[Detection]:
        return sorted(detections, key=lambda found: (found.label, 0 if shared else found.box))

    def decompose(self, b: Builder, boxes: Value, scores: Value, shares: Value | None = None) -> tuple[Value, ...]:
        found = rank_candidates(b, self, self.score_threshold, boxes, scores, shares)
        if self.form == "fixed":
            top, picks = pick_in_steps(b, self.suppression, found, self.keep_top_k)
        else:
            kept = kept_boxes(b, self.suppression, found.boxes(b), found.eligible)
            top, picks = found.best_of_each_image(b, b.where(kept, found.scores, -np.inf), self.keep_top_k or 1)
        return self.results(b, found, top, picks, shared=scores.rank == 3)

    def results(self, b: Builder, found: Candidates, top: Value, picks: Value, *, shared: bool) -> tuple[Value, ...]:
        """Give the results for each image's detections, which come best first. Spare ones score -inf."""
        order = _row_order(b, found, picks, top > self.score_threshold, shared)
        top, picks = (b.gather_elements(x, order, 1) for x in (top, picks))
        if self.form == "fixed":
            return found.fixed_results(b, picks, top, self.score_threshold, self.keep_top_k)
        rows, index, counts = found.exact_results(b, picks, top, self.score_threshold)
        return self.marked(b, rows), index, counts

    def marked(self, b: Builder, rows: Value) -> Value:
        if not self._marks:
            return rows
        count, width = rows.shape
        extended = b.concat([rows, b.full([1, width], -1, rows.dtype)], 0)
        return extended[: sizes.maximum(count, 1), : 1 + (width - 1) * sizes.minimum(count, 1)]


def _row_order(b: Builder, found: Candidates, picks: Value, valid: Value, shared: bool) -> Value:
    """Give the order of each image's picks as rows, with those that are not valid last."""
    lists, span = found.scores.shape[0], found.length if shared else found.all_boxes.shape[0]
    keys = picks if shared else at(b, b.arange(lists)[:, None] * span + found.index, picks)
    # Only those that are not valid tie.
    operands = [b.where(valid, keys, lists * span), b.size_tensor([picks.shape[1]])]
    return as_tuple(b.create_base_op(TopK, operands, axis=1, largest=False, stable=False))[1]
