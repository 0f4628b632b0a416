"""A detector's answer: `boxes`, `scores` and `classes`, image by image and best first, and each image's `counts`.

Rows after those that are counted have the class -1. Instance segmentation also gives `masks`.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import ClassVar, Literal

from canon.builder import Builder
from canon.errors import InvalidOp
from canon.ir import sizes
from canon.ir.dtypes import FLOAT32, INT32, is_float, is_integer
from canon.ir.graph import Value
from canon.ir.types import TensorType
from canon.metadata import NMS_KEY
from canon.pictures.frame import Frame, along
from canon.pictures.preprocessing import Kind
from canon.postprocessing.decoder import Context, Decoder, Parts, Types
from canon.primitives.base import as_tuple
from canon.primitives.nms import DetectorNms
from canon.primitives.nms.stored import stored_nms
from canon.primitives.ragged import ascending, best, count_rows, images_of, membership

# Class, score and corners. A rotated box has four corners. An upright one may be followed by its place in the
# reading order.
_UPRIGHT, _ROTATED, _WIDTHS = 6, 10, (6, 7, 8, 10)


class Detector(Decoder):
    kind: ClassVar[Kind] = "boxes"

    def place(self, b: Builder, frame: Frame, parts: Parts) -> Parts:
        return {"boxes": frame.in_picture(b, parts["boxes"])}


class Detections(Detector):
    """From a model that decodes its own boxes, in any form that `--nms` gives."""

    decoder: Literal["boxes"] = "boxes"
    open_axes: ClassVar = {2: (0,)}

    def operands(self, outputs: Types, metadata: Mapping[str, str]) -> Sequence[int]:
        if metadata.get(NMS_KEY) == "none":
            return _operands_of_nms(outputs, stored_nms(metadata, 0))
        rows = next((i for i, type_ in enumerate(outputs) if _are_rows(type_)), None)
        if rows is None:
            return []
        count = outputs[rows].shape[0]
        counts = [i for i, type_ in enumerate(outputs) if _are_counts(type_)]
        masks = [i for i, type_ in enumerate(outputs) if type_.rank == 3 and not sizes.differ(type_.shape[0], count)]
        return [rows, *counts[:1], *masks[:1]]

    def decode(self, b: Builder, context: Context, *operands: Value) -> Parts:
        if (form := context.metadata.get(NMS_KEY)) == "none":
            return suppressed(b, context, stored_nms(context.metadata, context.nms.least_score), *operands)
        by_rank = {value.rank: value for value in operands}
        return arranged(b, by_rank[2], by_rank.get(1), by_rank.get(3), is_fixed=form == "fixed")

    def place(self, b: Builder, frame: Frame, parts: Parts) -> Parts:
        boxes = parts["boxes"]
        return super().place(b, frame, {"boxes": boxes * along(b, frame.scale_factor, boxes)})


def _are_rows(type_: TensorType) -> bool:
    """Paddle 1.x gives [[-1]] in place of no rows."""
    if type_.rank != 2 or not is_float(type_.dtype):
        return False
    return type_.shape[1] in _WIDTHS or not any(sizes.differ(size, 1) for size in type_.shape)


def _are_counts(type_: TensorType) -> bool:
    return type_.rank == 1 and is_integer(type_.dtype) and type_.numel != 0


def _operands_of_nms(outputs: Types, nms: DetectorNms) -> Sequence[int]:
    """Boxes and scores, and from a two-stage detector also how many each image has."""
    if len(outputs) < 2:
        return []
    operands = outputs[: 3 if outputs[1].rank == 2 else 2]
    try:
        nms.infer(*operands)
    except InvalidOp:
        return []
    return range(len(operands))


def suppressed(b: Builder, context: Context, nms: DetectorNms, *operands: Value) -> Parts:
    is_fixed = context.nms.is_fixed and nms.keep_top_k > 0 and operands[0].shape[2] == 4
    rows, _, counts = as_tuple(b.create_base_op(nms, operands, form="fixed" if is_fixed else "exact"))
    return arranged(b, rows, counts, is_fixed=is_fixed)


def arranged(b: Builder, rows: Value, counts: Value | None, masks: Value | None = None, *, is_fixed: bool) -> Parts:
    """With `is_fixed`, each image has as many rows, whatever its count."""
    total, width = rows.shape
    if width not in _WIDTHS:
        rows = b.reshape(b.pad(rows, {1: (0, _UPRIGHT)})[:, :_UPRIGHT], [total, _UPRIGHT])
    batch = 1 if counts is None else counts.shape[0]
    images = b.arange(total) // (total // batch) if is_fixed else images_of(b, counts, total)
    is_box = rows[:, 0] >= 0
    _, order = best(b, b.where(is_box, rows[:, 1], -1), None)
    if batch != 1:
        order = b.gather(order, ascending(b, b.gather(b.where(is_box, b.create_cast(images, FLOAT32), batch), order)))
    rows = b.gather(rows, order)
    parts = {
        "boxes": rows[:, 2 : _ROTATED if width == _ROTATED else _UPRIGHT],
        "scores": rows[:, 1],
        "classes": b.create_cast(rows[:, 0], INT32),
        "counts": count_rows(b, is_box[None] if batch == 1 else membership(b, images, batch) & is_box),
    }
    return parts if masks is None else parts | {"masks": b.gather(masks, order)}
