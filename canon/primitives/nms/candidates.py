"""How every decomposition starts and ends: sorting each class's boxes, and writing the chosen ones as rows."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from canon.ir import sizes
from canon.ir.dtypes import INT32
from canon.ir.graph import Value
from canon.ir.sizes import Size
from canon.primitives.detection_nms import count_coordinates
from canon.primitives.nms.base import DetectorNms, limit
from canon.primitives.ragged import best, count_rows, flagged_or_first, images_of, membership, places

if TYPE_CHECKING:
    from canon.builder import Builder


@dataclass(frozen=True)
class Candidates:
    """One list of candidates for each pair of an image and a class, best first. No list is empty.

    A candidate's place counts through all the lists, one after another.
    """

    batch: Size
    labels: Value  # [classes], without the background
    all_boxes: Value  # [all, coordinates]
    index: Value  # [lists, n], into all_boxes
    scores: Value  # [lists, n]
    eligible: Value  # [lists, n]; those that are not come last

    @property
    def classes(self) -> Size:
        return self.labels.shape[0]

    @property
    def length(self) -> Size:
        return self.scores.shape[1]

    def boxes(self, b: Builder) -> Value:
        return b.gather(self.all_boxes, self.index)

    def best_of_each_image(self, b: Builder, scores: Value, top_k: int) -> tuple[Value, Value]:
        """Give the best of the scores [lists, n] and their places, as [batch, at most top_k]."""
        top, position = best(b, b.reshape(scores, [self.batch, self.classes * self.length]), limit(top_k))
        return top, position + (b.arange(self.batch) * (self.classes * self.length))[:, None]

    def exact_results(self, b: Builder, picks: Value, scores: Value, threshold: float) -> tuple[Value, Value, Value]:
        """Give the results for those of the places [batch, m] whose scores pass the threshold."""
        valid = scores > threshold
        chosen = places(b, valid)
        picks, scores = (b.gather_nd(x, chosen)[:, None] for x in (picks, scores))
        labels, boxes, index = self._look_up(b, picks)
        return b.concat([labels, scores, boxes], 1), index, count_rows(b, valid)

    def fixed_results(
        self, b: Builder, picks: Value, scores: Value, threshold: float, top_k: int
    ) -> tuple[Value, Value, Value]:
        """The same with `top_k` rows an image. The scores that pass must come first."""
        counts = count_rows(b, scores > threshold)
        picks, scores = _column(b, picks, top_k, 0), _column(b, scores, top_k, -np.inf)
        labels, boxes, index = self._look_up(b, picks)
        used = scores > threshold
        rows = b.concat([b.where(used, labels, -1), b.where(used, scores, 0), b.where(used, boxes, 0)], 1)
        return rows, b.where(used, index, -1), counts

    def _look_up(self, b: Builder, picks: Value) -> tuple[Value, Value, Value]:
        """Give the classes, boxes and indices for a column of places."""
        column = b.create_cast(self.labels, self.scores.dtype)[:, None]
        labels = b.expand(column, [self.batch, self.classes, self.length])
        index = at(b, self.index, picks)
        return at(b, labels, picks), b.squeeze(b.gather(self.all_boxes, index), [1]), b.create_cast(index, INT32)


def _column(b: Builder, x: Value, length: int, fill: float) -> Value:
    """Fill each row of x up to this length, and lay them all in one column."""
    batch, given = x.shape
    if given != length:
        x = b.concat([x, b.full([batch, length - given], fill, x.dtype)], 1)
    return b.reshape(x, [batch * length, 1])


def at(b: Builder, x: Value, picks: Value) -> Value:
    """Give what x holds for the candidates at these places."""
    return b.squeeze(b.gather(b.reshape(x, [x.type.numel, 1]), picks), [-1])


def rank_candidates(
    b: Builder, op: DetectorNms, threshold: float, boxes: Value, scores: Value, shares: Value | None = None
) -> Candidates:
    """Sort each class's boxes. Those that pass the threshold are eligible."""
    shared, classes = scores.rank == 3, scores.shape[1]
    all_boxes = b.reshape(boxes, [boxes.shape[0] * boxes.shape[1], count_coordinates(boxes.type)])
    if 0 in (op.nms_top_k, op.keep_top_k) or (classes, op.background_label) == (1, 0):
        threshold = np.inf
    labels = _foreground(b, classes, op.background_label)
    if labels.shape != (classes,):
        scores = b.gather(scores, labels, 1)
    if not shared:
        scores = _share_out(b, scores, shares)
    batch, _, count = scores.shape
    scores = b.reshape(scores, [batch * labels.shape[0], count])
    if not sizes.at_most(1, count):  # One more box, which never passes, keeps every tensor from being empty.
        scores = b.pad(scores, {1: (0, 1)}, -np.inf)
        all_boxes = b.pad(all_boxes, {0: (0, 1 if shared else classes)})

    scores, index = _best_first(b, op, scores, threshold)
    if not shared:
        index = index * classes + b.tile(labels, [batch])[:, None]
    elif batch != 1:
        starts = b.expand(b.arange(batch)[:, None] * count, [batch, labels.shape[0]])
        index = index + b.reshape(starts, [scores.shape[0], 1])
    return Candidates(batch, labels, all_boxes, index, scores, scores > threshold)


def _foreground(b: Builder, classes: Size, background: int) -> Value:
    """Give the classes without the background, unless it is the only one."""
    if background < 0 or classes == 1:
        return b.arange(classes)
    labels = b.arange(sizes.minimum(classes, sizes.maximum(classes - 1, background)))
    return b.where(labels < background, labels, labels + 1)


def _share_out(b: Builder, scores: Value, shares: Value | None) -> Value:
    """Turn scores [n, classes] into [images, classes, n], where another image's box never passes."""
    batch = 1 if shares is None else shares.type.numel
    own = membership(b, images_of(b, shares, scores.shape[0]), batch)
    return b.where(own[:, None], b.transpose(scores, [1, 0]), -np.inf)


def _best_first(b: Builder, op: DetectorNms, scores: Value, threshold: float) -> tuple[Value, Value]:
    """Sort each list, as far as it matters. Give the scores, and where they were."""

    def limited(length: Size) -> Size:
        return sizes.minimum(length, op.nms_top_k) if op.nms_top_k > 0 else length

    if op.form != "exact":
        return b.top_k(scores, limited(scores.shape[1]))
    # Sorting takes most of the time, and few scores pass the threshold. So the boxes that have none are left out.
    passes = b.create_cast(scores > threshold, INT32)
    (most,) = b.integers(b.reduce("max", b.reduce("sum", passes, [1])))
    boxes = flagged_or_first(b, b.reduce("sum", passes, [0]) > 0)
    top, place = b.top_k(b.gather(scores, boxes, 1), limited(sizes.maximum(most, 1)))
    return top, b.gather(boxes, place)
