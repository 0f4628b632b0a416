"""Decoding and measuring boxes. A box is its corners, x1, y1, x2, y2, along the last axis."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

import numpy as np

from canon.builder import Builder
from canon.errors import InvalidOp, Unsupported
from canon.ir import sizes
from canon.ir.dtypes import DType
from canon.ir.graph import Value
from canon.primitives.detection_roi import round_half_away
from canon.registry import handler, legacy


def check_rank(x: Value, rank: int, what: str) -> None:
    if x.rank != rank:
        raise InvalidOp(f"{what} must have rank {rank}, but is {x.type}")


def width_and_height(b: Builder, images: Value, dtype: DType) -> Value:
    check_rank(images, 4, "an image")
    return b.create_cast(b.size_tensor([images.shape[3], images.shape[2]]), dtype)


def grid(b: Builder, images: Value, axis: int) -> Value:
    """Give the column and the row of each pixel, stacked along this axis."""
    height, width = images.shape[2:]
    columns, rows = b.arange(width, dtype=images.dtype), b.arange(height, dtype=images.dtype)[:, None]
    return b.stack([b.expand(places, [height, width]) for places in (columns, rows)], axis)


def halves(b: Builder, boxes: Value) -> list[Value]:
    return b.split(boxes, [2, 2], -1)


def centres_and_sides(b: Builder, boxes: Value, inclusive: bool) -> tuple[Value, Value]:
    """`inclusive` corners are pixels that belong to the box."""
    low, high = halves(b, boxes)
    sides = high - low + 1 if inclusive else high - low
    return low + sides * 0.5, sides


def decode(b: Builder, priors: Value, shifts: Value, growth: Value, inclusive: bool) -> tuple[Value, Value]:
    """Move each prior by a share of its sides, and scale it by the exponential of `growth`. Give the two corners."""
    centres, sides = centres_and_sides(b, priors, inclusive)
    centres, reach = shifts * sides + centres, b.exp(growth) * (sides * 0.5)
    return centres - reach, centres + reach - 1 if inclusive else centres + reach


@handler("pd_op.box_coder", legacy("box_coder", outputs=("OutputBox",)))
def box_coder(
    b: Builder,
    prior_box: Value,
    prior_box_var: Value | None,
    target_box: Value,
    *,
    code_type: Literal["encode_center_size", "decode_center_size"] = "encode_center_size",
    box_normalized: bool = True,
    axis: Literal[0, 1] = 0,
    variance: Sequence[float] = (),
) -> Value:
    check_rank(prior_box, 2, "the prior boxes")
    spread = b.create_const(variance, prior_box.dtype) if prior_box_var is None and variance else prior_box_var
    if code_type == "encode_center_size":
        check_rank(target_box, 2, "the boxes to encode")
        centres, sides = centres_and_sides(b, prior_box, not box_normalized)
        low, high = halves(b, target_box[:, None])
        own_sides = high - low if box_normalized else high - low + 1
        code = b.concat([((low + high) * 0.5 - centres) / sides, b.log(b.abs(own_sides / sides))], -1)
        return code if spread is None else code / spread
    # Paddle 1.x let the deltas of a single image come without their first axis.
    code = target_box[None] if target_box.rank == 2 and axis == 0 else target_box
    check_rank(code, 3, "the boxes to decode")
    if spread is not None:
        code = code * (spread[:, None] if axis and spread.rank == 2 else spread)
    shifts, growth = halves(b, code)
    return b.concat(decode(b, prior_box[:, None] if axis else prior_box, shifts, growth, not box_normalized), -1)


@handler("pd_op.yolo_box", legacy("yolo_box", outputs=("Boxes", "Scores")))
def yolo_box(
    b: Builder,
    x: Value,
    img_size: Value,
    *,
    anchors: list[int],
    class_num: int = 1,
    conf_thresh: float = 0.01,
    downsample_ratio: int = 32,
    clip_bbox: bool = True,
    scale_x_y: float = 1.0,
    iou_aware: bool = False,
    iou_aware_factor: float = 0.5,
) -> tuple[Value, Value]:
    check_rank(x, 4, "the head's output")
    batch, channels, height, width = x.shape
    count = len(anchors) // 2
    if len(anchors) % 2 or sizes.differ(channels, count * (5 + class_num + iou_aware)):
        raise InvalidOp(f"the channels of {x.type} do not fit anchors={anchors} and class_num={class_num}")
    fields = b.reshape(x[:, count:] if iou_aware else x, [batch, count, 5 + class_num, height, width])
    shifts, growth, objectness, classes = b.split(fields, [2, 2, 1, class_num], 2)
    confidence = b.sigmoid(objectness)
    if iou_aware:
        confidence = confidence ** (1 - iou_aware_factor) * b.sigmoid(x[:, :count, None]) ** iou_aware_factor
    doubtful = confidence < conf_thresh

    extent = b.unsqueeze(b.create_cast(b.gather(img_size, b.size_tensor([1, 0]), 1), x.dtype), [1, 3, 4])
    cell = extent / width_and_height(b, x, x.dtype)[:, None, None]
    centres = b.sigmoid(shifts) * scale_x_y + (grid(b, x, axis=0) - (scale_x_y - 1) / 2)
    reach = b.exp(growth) * (np.reshape(anchors, (count, 2, 1, 1)) / (2 * downsample_ratio))
    low, high = (centres - reach) * cell, (centres + reach) * cell
    if clip_bbox:
        low, high = b.relu(low), b.minimum(high, extent - 1)

    def by_box(values: Value) -> Value:
        return b.reshape(b.move_axis(values, 2, -1), [batch, count * height * width, values.shape[2]])

    boxes = b.where(doubtful, 0, b.concat([low, high], 2))
    return by_box(boxes), by_box(b.sigmoid(classes) * b.where(doubtful, 0, confidence))


@handler("pd_op.box_clip", legacy("box_clip", boxes="Input", outputs=("Output",)))
def box_clip(b: Builder, boxes: Value, im_info: Value) -> Value:
    """`im_info` is a height, a width and the scale that gave them. Boxes are clipped to the image before scaling."""
    check_one_image(im_info, "box_clip")
    extent = round_half_away(b, b.gather(im_info[0], b.size_tensor([1, 0, 1, 0])) / im_info[0, 2])
    if not isinstance(boxes.shape[-1], int):
        raise InvalidOp(f"the last size of the boxes {boxes.type} must be fixed")
    return b.relu(b.minimum(boxes, b.tile(extent - 1, [boxes.shape[-1] // 4])))


def check_one_image(batch: Value, op: str) -> None:
    """Paddle 1.x keeps each box's image in LoD, which is no part of a tensor's value. One image needs none."""
    if batch.shape[0] != 1:
        raise Unsupported(
            f"{op} finds each box's image by LoD, so the batch must be 1, and {batch.type} may hold more",
            "fix the batch size at 1 with --input-shape",
        )


@handler(legacy("iou_similarity"))
def iou_similarity(b: Builder, x: Value, y: Value, *, box_normalized: bool = True) -> Value:
    def area(sides: Value) -> Value:
        return sides[..., 0] * sides[..., 1]

    (x_low, x_high), (y_low, y_high) = halves(b, x[:, None]), halves(b, y)
    pixel = 0 if box_normalized else 1
    common = area(b.relu(b.minimum(x_high, y_high) - b.maximum(x_low, y_low) + pixel))
    return common / (area(x_high - x_low + pixel) + area(y_high - y_low + pixel) - common + float(np.float32(1e-10)))
