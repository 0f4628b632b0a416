"""Non-maximum suppression. Each pair of an image and a class is one row of candidates, best first."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from canon.builder import Builder
from canon.errors import InvalidOp, Unsupported
from canon.handlers.boxes import check_rank, halves
from canon.handlers.ragged import ascending, best, count_rows, images_of, membership, places
from canon.ir import sizes
from canon.ir.dtypes import BOOL, INT32, INT64
from canon.ir.graph import Value
from canon.ir.sizes import Size
from canon.primitives.detection_nms import NonMaxSuppression, overlap
from canon.primitives.indexing import ScatterElements
from canon.registry import fixed, handler, legacy


@dataclass(frozen=True)
class _Candidates:
    """Each row's boxes, by their index among all `boxes`. Those that are not eligible come last."""

    batch: Size
    labels: Value  # [classes], without the background
    boxes: Value  # [all, 4]
    scores: Value  # [rows, n]
    index: Value  # [rows, n]
    eligible: Value  # [rows, n]

    def images(self, b: Builder, rows: Value) -> Value:
        return membership(b, b.div(rows, self.labels.shape[0]), self.batch)

    def detections(self, b: Builder, picks: Value, scores: Value) -> tuple[Value, Value]:
        """Give Paddle's rows of label, score and corners, and the index, for these pairs of row and position."""
        index = b.gather_nd(self.index, picks)
        labels = b.gather(b.tile(b.cast(self.labels, scores.dtype), [self.batch]), picks[:, :1])
        return b.concat([labels, scores[:, None], b.gather(self.boxes, index)], 1), b.cast(index, INT32)[:, None]


def _candidates(
    b: Builder, boxes: Value, scores: Value, counts: Value | None, background: int, threshold: float, limit: int
) -> _Candidates:
    """Scores are [images, classes, boxes], or else [boxes, classes] with a box for each class."""
    check_rank(boxes, 3, "the boxes")
    if scores.rank not in (2, 3):
        raise InvalidOp(f"the scores must have rank 2 or 3, but are {scores.type}")
    if sizes.differ(boxes.shape[2], 4):
        raise Unsupported(
            f"the boxes are polygons of {boxes.shape[2]} coordinates, and only upright rectangles are supported",
            "cut the model at this op's boxes and scores with --outputs",
        )
    classes, shared = scores.shape[1], scores.rank == 3
    labels = b.arange(classes)
    if (classes, background) == (1, 0):
        threshold = np.inf  # Dropping the only class would leave an empty axis, which old opsets cannot reshape.
    elif background >= 0:
        labels = b.nonzero(~b.equal(labels, background))[0]
        scores = b.gather(scores, labels, 1)
    if not shared:
        batch = 1 if counts is None else counts.type.numel
        own = membership(b, images_of(b, counts, scores.shape[0]), batch)
        scores = b.where(own[:, None], b.transpose(scores, [1, 0]), -np.inf)
    batch, kept_classes, count = scores.shape
    scores = b.reshape(scores, [batch * kept_classes, count])
    # Sorting costs by the length kept, and few scores pass the threshold.
    (most,) = b.integers(b.reduce("max", b.pad(count_rows(b, scores > threshold), {0: (0, 1)})))
    scores, index = b.top_k(scores, most if limit < 0 else sizes.minimum(most, limit))
    if not shared:
        index = index * classes + b.tile(labels, [batch])[:, None]
    elif batch != 1:
        index = index + b.reshape(
            b.expand(b.arange(0, batch)[:, None] * count, [batch, kept_classes]), [batch * kept_classes, 1]
        )
    return _Candidates(batch, labels, b.reshape(boxes, [-1, 4]), scores, index, scores > threshold)


def _best_of_each_image(b: Builder, scores: Value, own: Value, limit: int) -> Value:
    """Give [batch, at most limit] indices of scores, best first. An image's own come before any others."""
    return best(b, b.where(own, scores, -np.inf), None if limit < 0 else limit)[1]


_NMS3 = ("Out", "Index", "NmsRoisNum")


@handler(
    "pd_op.multiclass_nms3",
    legacy("multiclass_nms3", outputs=_NMS3),
    legacy("multiclass_nms2", outputs=_NMS3),
    legacy("multiclass_nms", outputs=_NMS3, mark_empty=fixed(True)),
)
def multiclass_nms(
    b: Builder,
    bboxes: Value,
    scores: Value,
    rois_num: Value | None,
    *,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    nms_threshold: float = 0.3,
    normalized: bool = True,
    nms_eta: float = 1.0,
    background_label: int = 0,
    mark_empty: bool = False,
) -> tuple[Value, Value, Value]:
    """Rows go by image, then class, then score; or, with a box for each class, by image, class and box."""
    found = _candidates(b, bboxes, scores, rois_num, background_label, score_threshold, nms_top_k)
    suppress = NonMaxSuppression(
        threshold=nms_threshold,
        limit=None if keep_top_k < 0 else keep_top_k,
        inclusive=not normalized,
        decay=min(nms_eta, 1),
    )
    picks = b.apply(suppress, b.gather(found.boxes, found.index), found.eligible)
    if scores.rank == 2:
        picks = b.gather(picks, ascending(b, picks[:, 0] * found.boxes.shape[0] + b.gather_nd(found.index, picks)))
    kept = found.images(b, picks[:, 0])
    if keep_top_k >= 0:
        top = _best_of_each_image(b, b.gather_nd(found.scores, picks), kept, keep_top_k)
        kept = b.apply(ScatterElements(axis=1), b.full(kept.shape, False, BOOL), top, b.gather_elements(kept, top, 1))
        picks = b.gather(picks, b.nonzero(kept)[1])
    rows, index = found.detections(b, picks, b.gather_nd(found.scores, picks))
    if mark_empty:
        (rows,) = b.cond(b.equal(rows.shape[0], 0), lambda: [b.full([1, 1], -1, scores.dtype)], lambda: [rows])
    return rows, index, count_rows(b, kept)


@handler("pd_op.matrix_nms", legacy("matrix_nms", outputs=("Out", "Index", "RoisNum")))
def matrix_nms(
    b: Builder,
    bboxes: Value,
    scores: Value,
    *,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    post_threshold: float = 0.0,
    use_gaussian: bool = False,
    gaussian_sigma: float = 2.0,
    background_label: int = 0,
    normalized: bool = True,
) -> tuple[Value, Value, Value]:
    """Lower each score by its box's overlap with better ones. Rows go by image, then score."""
    check_rank(scores, 3, "the scores")
    # A positive score only falls, so one that starts below post_threshold is out already.
    threshold = max(score_threshold, post_threshold) if post_threshold >= 0 else score_threshold
    found = _candidates(b, bboxes, scores, None, background_label, threshold, nms_top_k)
    lengths = count_rows(b, found.eligible)
    busy = b.nonzero(lengths)[0]

    # A row at a time, since the matrix is square in the row's length and most rows are short.
    def trip(i: Value, factors: Value) -> list[Value]:
        row = b.gather(busy, i)
        (length,) = b.integers(b.gather(lengths, row))
        boxes = b.gather(found.boxes, b.gather(found.index, row)[:length])
        decay = _decay(b, b.split(boxes, [1] * 4, 1), not normalized, gaussian_sigma if use_gaussian else None)
        return [i + 1 < busy.shape[0], i + 1, b.concat([factors, decay], 0)]

    _, factors = b.loop(b.less(0, busy.shape[0]), [b.scalar(0, INT64), b.full([0], 0, scores.dtype)], trip)
    picks = places(b, found.eligible)
    decayed = b.gather_nd(found.scores, picks) * b.reshape(factors, [picks.shape[0]])
    own = found.images(b, picks[:, 0]) & (decayed > post_threshold)
    top = _best_of_each_image(b, decayed, own, keep_top_k)
    kept = b.gather_elements(own, top, 1)
    order = b.gather_nd(top, places(b, kept))
    return *found.detections(b, b.gather(picks, order), b.gather(decayed, order)), count_rows(b, kept)


def _decay(b: Builder, corners: Sequence[Value], inclusive: bool, sigma: float | None) -> Value:
    """Give the factor for each of a row's boxes, whose coordinates are columns."""
    position = b.arange(corners[0].shape[0])
    overlaps = overlap(b, corners, [b.transpose(column, [1, 0]) for column in corners], inclusive)
    better = position < position[:, None]
    # Comparing, unlike taking a maximum or minimum, passes over NaN as Paddle does.
    worst = b.reduce("max", b.where(better & (overlaps > 0), overlaps, 0), [1])
    factors = (1 - overlaps) / (1 - worst) if sigma is None else b.exp((worst * worst - overlaps * overlaps) * sigma)
    return b.reduce("min", b.where(better & (factors < 1), factors, 1), [1])


@handler("pd_op.nms", legacy("nms", x="Boxes", threshold="iou_threshold", outputs=("KeepBoxesIdxs",)))
def nms(b: Builder, x: Value, *, threshold: float = 1.0) -> Value:
    """The boxes come best first. One that is inside out meets no other."""
    check_rank(x, 2, "the boxes")
    low, high = halves(b, x[None])
    boxes = b.concat([low, b.maximum(low, high)], -1)
    return b.apply(NonMaxSuppression(threshold=threshold, plain=True), boxes, b.full(boxes.shape[:2], True, BOOL))[:, 1]
