"""Pooling the features under each box to a fixed size."""

from __future__ import annotations

from canon.builder import Builder
from canon.errors import InvalidOp
from canon.handlers.paddle.boxes import check_one_image, check_rank
from canon.ir import sizes
from canon.ir.graph import Value
from canon.ir.sizes import Size
from canon.primitives.detection_roi import MaxRoiPool, RoiAlign, round_half_away
from canon.primitives.ragged import images_of, membership
from canon.registry import handler, legacy


def _images(b: Builder, x: Value, rois: Value, rois_num: Value | None) -> Value:
    check_rank(x, 4, "the feature map")
    check_rank(rois, 2, "the boxes")
    if rois_num is None:
        check_one_image(x, "without RoisNum, the op")
    return images_of(b, rois_num, rois.shape[0])


@handler("pd_op.roi_align", legacy("roi_align"))
def roi_align(
    b: Builder,
    x: Value,
    rois: Value,
    rois_num: Value | None,
    *,
    pooled_height: int = 1,
    pooled_width: int = 1,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
) -> Value:
    op = RoiAlign(
        bins=(pooled_height, pooled_width), scale=spatial_scale, samples=max(sampling_ratio, 0), aligned=aligned
    )
    return b.create_base_op(op, [x, rois, _images(b, x, rois, rois_num)])


@handler("pd_op.roi_pool", legacy("roi_pool"))
def roi_pool(
    b: Builder,
    x: Value,
    rois: Value,
    rois_num: Value | None,
    *,
    pooled_height: int = 1,
    pooled_width: int = 1,
    spatial_scale: float = 1.0,
) -> Value:
    op = MaxRoiPool(bins=(pooled_height, pooled_width), scale=spatial_scale)
    return b.create_base_op(op, [x, rois, _images(b, x, rois, rois_num)])


@handler("pd_op.psroi_pool", legacy("psroi_pool"))
def psroi_pool(
    b: Builder,
    x: Value,
    rois: Value,
    rois_num: Value | None,
    *,
    pooled_height: int = 1,
    pooled_width: int = 1,
    output_channels: int = 1,
    spatial_scale: float = 1.0,
) -> Value:
    """The mean of each bin, which has channels of its own."""
    images = _images(b, x, rois, rois_num)
    batch, channels, height, width = x.shape
    if sizes.differ(channels, output_channels * pooled_height * pooled_width):
        raise InvalidOp(f"{x.type} must have output_channels={output_channels} channels for each bin")
    corners = round_half_away(b, rois)

    def members(axis: int, bins: int, size: Size) -> Value:
        """Whether each pixel lies in each bin of each box, as numbers [bins, boxes, size]."""
        start, stop = corners[:, axis, None] * spatial_scale, (corners[:, axis + 2, None] + 1) * spatial_scale
        edges = b.arange(bins + 1, dtype=x.dtype)[:, None, None] * (b.maximum(stop - start, 0.1) / bins) + start
        pixels = b.arange(size, dtype=x.dtype)
        return b.create_cast((pixels >= b.floor(edges[:-1])) & (pixels < b.ceil(edges[1:])), x.dtype)

    rows, columns = members(1, pooled_height, height), members(0, pooled_width, width)
    own = b.create_cast(b.transpose(membership(b, images, batch), [1, 0]), x.dtype)
    masks = (own[..., None] * rows[:, :, None])[:, None, ..., None] * columns[:, :, None, None]
    bins, pixels = [pooled_height, pooled_width], batch * height * width
    masks = b.reshape(masks, [*bins, rois.shape[0], pixels])
    planes = b.transpose(b.reshape(x, [batch, output_channels, *bins, height * width]), [2, 3, 0, 4, 1])
    sums = masks @ b.reshape(planes, [*bins, pixels, output_channels])
    return b.transpose(sums / b.maximum(b.reduce("sum", masks, [3], keepdims=True), 1), [2, 3, 0, 1])
