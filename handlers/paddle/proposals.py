"""The first stage of a two-stage detector: proposing boxes, and sharing them among a pyramid's levels."""

from __future__ import annotations

import math
from typing import Literal

import numpy as np

from canon.builder import Builder
from canon.errors import InvalidOp
from canon.handlers.paddle.boxes import check_one_image, check_rank, decode, halves
from canon.ir.dtypes import INT32, INT64
from canon.ir.graph import Value
from canon.primitives.detection_nms import NonMaxSuppression
from canon.primitives.ragged import ascending, best, count_rows, images_of, membership, places
from canon.registry import fixed, handler, legacy, pir

_LARGEST_GROWTH = math.log(1000 / 16)
_PROPOSALS = ("RpnRois", "RpnRoiProbs", "RpnRoisNum")
_OLD_NAMES = {"pre_nms_top_n": "pre_nms_topN", "post_nms_top_n": "post_nms_topN"}


@handler(
    "pd_op.generate_proposals",
    legacy("generate_proposals_v2", outputs=_PROPOSALS, **_OLD_NAMES),
    legacy("generate_proposals", outputs=_PROPOSALS, im_shape="ImInfo", scaled=fixed(True), **_OLD_NAMES),
)
def generate_proposals(
    b: Builder,
    scores: Value,
    bbox_deltas: Value,
    im_shape: Value,
    anchors: Value,
    variances: Value,
    *,
    pre_nms_top_n: int,
    post_nms_top_n: int,
    nms_thresh: float,
    min_size: float,
    eta: float = 1.0,
    pixel_offset: bool = True,
    scaled: bool = False,
) -> tuple[Value, Value, Value]:
    """With `scaled`, `im_shape` has the image's scale as a third column, and `min_size` is measured before scaling."""
    check_rank(scores, 4, "the scores")
    check_rank(bbox_deltas, 4, "the deltas")
    batch, count = scores.shape[0], math.prod(scores.shape[1:])
    scores = b.reshape(b.move_axis(scores, 1, -1), [batch, count])
    scores, index = best(b, scores, pre_nms_top_n if pre_nms_top_n > 0 else None)
    deltas = b.gather(b.reshape(b.move_axis(bbox_deltas, 1, -1), [-1, 4]), index + (b.arange(batch) * count)[:, None])
    anchors, variances = (b.gather(b.reshape(table, [-1, 4]), index) for table in (anchors, variances))
    shifts, growth = halves(b, deltas * variances)
    corners = decode(b, anchors, shifts, b.minimum(growth, _LARGEST_GROWTH), pixel_offset)

    extent = b.gather(im_shape, b.create_const([[1, 0]], INT64), 1)
    low, high = (b.relu(b.minimum(corner, extent - int(pixel_offset))) for corner in corners)
    sides = (high - low) / im_shape[:, None, 2:3] if scaled else high - low
    eligible = b.reduce("min", sides, [2]) + int(pixel_offset) >= max(min_size, 1)
    boxes = b.concat([low, high], 2)

    # An image with no proposal gets one of zeros.
    stand_in = b.equal(count_rows(b, eligible)[:, None] + b.arange(index.shape[1], dtype=INT32), 0)
    boxes, scores, eligible = b.where(stand_in[..., None], 0, boxes), b.where(stand_in, 0, scores), eligible | stand_in
    if nms_thresh > 0:
        suppress = NonMaxSuppression(
            threshold=nms_thresh,
            limit=post_nms_top_n if post_nms_top_n > 0 else None,
            inclusive=pixel_offset,
            decay=min(eta, 1),
            plain=not pixel_offset,
        )
        picks = b.create_base_op(suppress, [boxes, eligible])
    else:
        picks = places(b, eligible)
    counts = count_rows(b, membership(b, picks[:, 0], batch))
    return b.gather_nd(boxes, picks), b.gather_nd(scores, picks)[:, None], counts


@handler(
    "pd_op.distribute_fpn_proposals",
    legacy("distribute_fpn_proposals", outputs=("MultiFpnRois", "MultiLevelRoIsNum", "RestoreIndex")),
)
def distribute_fpn_proposals(
    b: Builder,
    fpn_rois: Value,
    rois_num: Value | None,
    *,
    min_level: int,
    max_level: int,
    refer_level: int,
    refer_scale: int,
    pixel_offset: bool = True,
) -> tuple[list[Value], list[Value], Value]:
    """A box of side `refer_scale` goes to `refer_level`, and each doubling of the side is one level up."""
    check_rank(fpn_rois, 2, "the boxes")
    if not 0 <= max_level - min_level < 64:
        raise InvalidOp(f"min_level={min_level} and max_level={max_level} give no usable range of levels")
    low, high = halves(b, fpn_rois)
    sides = high - low
    width, height = b.split(sides + int(pixel_offset), [1, 1], 1)
    area = b.where(b.reduce("min", sides, [1], keepdims=True) < 0, 0, width * height)
    floors = 2.0 ** (np.arange(min_level, max_level) + 1 - refer_level)
    level = count_rows(b, b.sqrt(area) / refer_scale + 1e-6 >= floors)

    batch = 1 if rois_num is None else rois_num.type.numel
    own = membership(b, images_of(b, rois_num, fpn_rois.shape[0]), batch)
    masks = [b.equal(level, i) for i in range(max_level - min_level + 1)]
    return (
        [b.gather(fpn_rois, b.nonzero(mask)[0]) for mask in masks],
        [count_rows(b, own & mask) for mask in masks],
        b.create_cast(ascending(b, ascending(b, level)), INT32)[:, None],
    )


@handler(
    pir("pd_op.collect_fpn_proposals", limit=("post_nms_topn", "post_nms_topN")),
    legacy("collect_fpn_proposals", limit="post_nms_topN", outputs=("FpnRois", "RoisNum")),
)
def collect_fpn_proposals(
    b: Builder,
    multi_level_rois: list[Value],
    multi_level_scores: list[Value],
    multi_level_rois_num: list[Value] | None,
    *,
    limit: int,
) -> tuple[Value, Value]:
    """Keep the best of the whole batch, and put them in order of image."""
    _, order = best(b, b.concat([b.flatten(level) for level in multi_level_scores], 0), limit)
    boxes = b.concat(multi_level_rois, 0)
    if not multi_level_rois_num:
        return b.gather(boxes, order), b.create_cast(b.size_tensor(order.shape), INT32)
    levels = zip(multi_level_rois_num, multi_level_rois, strict=True)
    images = b.gather(b.concat([images_of(b, counts, level.shape[0]) for counts, level in levels], 0), order)
    own = membership(b, images, multi_level_rois_num[0].type.numel)
    return b.gather(boxes, b.gather(order, b.nonzero(own)[1])), count_rows(b, own)


@handler(legacy("sequence_expand"))
def sequence_expand(b: Builder, x: Value, y: Value, *, ref_level: Literal[-1] = -1) -> Value:
    """Paddle 1.x detectors repeat an image's row for each of its boxes, which are the rows of y."""
    check_one_image(x, "sequence_expand")
    return b.expand(x, [y.shape[0], *x.shape[1:]])
