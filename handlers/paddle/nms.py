"""Non-maximum suppression. Each kind stays one primitive, so that `--nms` and the targets can see it."""

from __future__ import annotations

from canon.builder import Builder
from canon.handlers.paddle.boxes import check_rank, halves
from canon.ir.dtypes import BOOL
from canon.ir.graph import Value
from canon.primitives.base import as_tuple
from canon.primitives.detection_nms import NonMaxSuppression
from canon.primitives.nms import MatrixNms, MultiClassNms
from canon.registry import fixed, handler, legacy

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
) -> tuple[Value, ...]:
    op = MultiClassNms(
        score_threshold=score_threshold,
        nms_top_k=nms_top_k,
        keep_top_k=keep_top_k,
        background_label=background_label,
        normalized=normalized,
        nms_threshold=nms_threshold,
        nms_eta=nms_eta,
        mark_empty=mark_empty,
    )
    shares = [rois_num] if rois_num is not None and scores.rank == 2 else []
    return as_tuple(b.create_base_op(op, [bboxes, scores, *shares]))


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
) -> tuple[Value, ...]:
    check_rank(scores, 3, "the scores")
    op = MatrixNms(
        score_threshold=score_threshold,
        nms_top_k=nms_top_k,
        keep_top_k=keep_top_k,
        background_label=background_label,
        normalized=normalized,
        post_threshold=post_threshold,
        use_gaussian=use_gaussian,
        gaussian_sigma=gaussian_sigma,
    )
    return as_tuple(b.create_base_op(op, [bboxes, scores]))


@handler("pd_op.nms", legacy("nms", x="Boxes", threshold="iou_threshold", outputs=("KeepBoxesIdxs",)))
def nms(b: Builder, x: Value, *, threshold: float = 1.0) -> Value:
    """The boxes come best first. One that is inside out meets no other."""
    check_rank(x, 2, "the boxes")
    low, high = halves(b, x[None])
    boxes = b.concat([low, b.maximum(low, high)], -1)
    eligible = b.full(boxes.shape[:2], True, BOOL)
    return b.create_base_op(NonMaxSuppression, [boxes, eligible], threshold=threshold, plain=True)[:, 1]
