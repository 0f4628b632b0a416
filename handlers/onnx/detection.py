"""Pooling the features under boxes, and suppressing boxes that overlap."""

from __future__ import annotations

import math
from typing import Literal

from canon.builder import Builder
from canon.errors import InvalidOp
from canon.frontend.parameters import Scalar
from canon.ir import sizes
from canon.ir.dtypes import FLOAT32, INT32, INT64, highest
from canon.ir.graph import Value
from canon.ir.sizes import Size
from canon.primitives.detection_nms import NmsByScore
from canon.primitives.detection_roi import MaxRoiPool, RoiAlign
from canon.registry import fixed, handler, onnx


@handler(onnx("NonMaxSuppression"))
def non_max_suppression(
    b: Builder,
    boxes: Value,
    scores: Value,
    limit: Scalar = 0,
    iou_threshold: Scalar = 0.0,
    score_threshold: Value | None = None,
    *,
    center_point_box: bool = False,
) -> Value:
    thresholds = [b.scalar(each, FLOAT32) for each in (iou_threshold, score_threshold) if each is not None]
    most = b.scalar(limit, INT64)
    if most.is_constant:  # Exporters write the largest int64 for "all", which a runtime of 32 bits cannot hold.
        most = b.minimum(most, highest(INT32))
    return b.create_base_op(NmsByScore, [boxes, scores, most, *thresholds], centred=center_point_box)


@handler(onnx("RoiAlign"), onnx("RoiAlign", until=15, coordinate_transformation_mode=fixed("output_half_pixel")))
def roi_align(
    b: Builder,
    x: Value,
    boxes: Value,
    images: Value,
    *,
    mode: Literal["avg", "max"] = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
    coordinate_transformation_mode: Literal["half_pixel", "output_half_pixel"] = "half_pixel",
) -> Value:
    op = RoiAlign(
        bins=(output_height, output_width),
        scale=spatial_scale,
        samples=max(sampling_ratio, 0),
        aligned=coordinate_transformation_mode == "half_pixel",
    )
    images = b.create_cast(images, INT64)
    mean = b.create_base_op(op, [x, boxes, images])
    return mean if mode == "avg" else b.reshape(_largest_terms(b, op, x, boxes, images), mean.shape)


def _largest_terms(b: Builder, op: RoiAlign, x: Value, boxes: Value, images: Value) -> Value:
    """ONNX's maximum is not over the samples, but over the four weighted pixels that each is the sum of."""
    (batch, channels, height, width), corners = x.shape, boxes * op.scale - (0.5 if op.aligned else 0)

    def taps(start: Value, stop: Value, bins: int, size: Size) -> list[Value]:
        """Give [boxes, bins, taps]: the pixels, their weights, and -inf past a box's own samples, or else 0."""
        places, shares = op.samples_along(b, start, stop if op.aligned else b.maximum(stop, start + 1), bins)
        inside = b.create_cast((places >= -1) & (places <= size), x.dtype)
        places = b.clip(places, 0, size - 1)
        first = b.floor(places)
        pixels = b.concat([first, b.minimum(first + 1, size - 1)], 2)
        weights = b.concat([(first + 1 - places) * inside, (places - first) * inside], 2)
        spare = b.where(shares > 0, b.scalar(0, x.dtype), -math.inf)
        return [b.create_cast(pixels, INT64), weights, b.concat([spare, spare], 2)]

    rows, down, spare_rows = (t[..., None, None] for t in taps(corners[:, 1], corners[:, 3], op.bins[0], height))
    columns, across, spare = (t[:, None, None] for t in taps(corners[:, 0], corners[:, 2], op.bins[1], width))
    places = (b.unsqueeze(images, [1, 2, 3, 4]) * height + rows) * width + columns
    pixels = b.gather(b.reshape(b.swap_axes(x, 0, 1), (channels, batch * height * width)), places, 1)
    largest = b.reduce("max", pixels * (down * across) + (spare_rows + spare), [3, 5])
    return b.swap_axes(b.where(b.equal(largest, -math.inf), 0, largest), 0, 1)


@handler(onnx("MaxRoiPool"))
def max_roi_pool(b: Builder, x: Value, rois: Value, *, pooled_shape: list[int], spatial_scale: float = 1.0) -> Value:
    if rois.rank != 2 or sizes.differ(rois.shape[1], 5):
        raise InvalidOp(f"each region must be an image's number and four coordinates, but they are {rois.type}")
    operands = [x, rois[:, 1:5], b.create_cast(rois[:, 0], INT64)]
    return b.create_base_op(MaxRoiPool, operands, bins=tuple(pooled_shape), scale=spatial_scale)
