"""Detectors that leave the making of their boxes to the application."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Annotated, ClassVar, Literal

from pydantic import Field, PositiveInt

from canon.builder import Builder
from canon.ir import sizes
from canon.ir.dtypes import FLOAT32, INT32
from canon.ir.graph import Value
from canon.ir.sizes import Size
from canon.pictures.frame import along
from canon.postprocessing.boxes import Detector, suppressed
from canon.postprocessing.decoder import Context, Parts, Types, are_floats
from canon.postprocessing.text_boxes import Share
from canon.primitives.nms import MultiClassNms
from canon.primitives.ragged import best

_Limit = Annotated[int, Field(ge=-1, lt=2**31)]


class PicoDetHeads(Detector):
    """For each stride, scores [images, cells, classes]; and then for each, logits [images, cells, 4 * distances].

    The logits tell how many strides the left, top, right and bottom sides lie from the middle of a cell.
    """

    decoder: Literal["picodet"] = "picodet"
    open_axes: ClassVar = {3: (1,)}
    strides: Annotated[tuple[PositiveInt, ...], Field(min_length=1)] = (8, 16, 32, 64)
    score_threshold: Share = 0.3
    nms_threshold: Share = 0.5
    nms_top_k: _Limit = 1000
    keep_top_k: _Limit = 100

    def operands(self, outputs: Types, metadata: Mapping[str, str]) -> Sequence[int]:
        levels = len(self.strides)
        if not are_floats(outputs, *[3] * 2 * levels):
            return []
        for scores, logits in zip(outputs[:levels], outputs[levels:], strict=True):
            if any(map(sizes.differ, scores.shape, (*logits.shape[:2], outputs[0].shape[2]))):
                return []
            if sizes.differ(logits.shape[2] % 4, 0):
                return []
        return range(2 * levels)

    def decode(self, b: Builder, context: Context, *operands: Value) -> Parts:
        size, levels = context.input_size(), len(self.strides)
        pairs = zip(self.strides, operands[levels:], strict=True)
        boxes = b.concat([_corners(b, logits, stride, size) for stride, logits in pairs], 1)
        nms = MultiClassNms(**self.model_dump(exclude={"decoder", "strides"}))
        parts = suppressed(b, context, nms, boxes, b.transpose(b.concat(operands[:levels], 1), [0, 2, 1]))
        return parts | {"boxes": b.minimum(b.maximum(parts["boxes"], 0), along(b, size, boxes))}


def _corners(b: Builder, logits: Value, stride: int, input_size: Value) -> Value:
    (images, cells, width), grid = logits.shape, b.ceil(input_size / stride)
    assumption = f"the head of the stride {stride} has a cell for each {stride} by {stride} pixels"
    logits = b.require(logits, b.equal(grid[0] * grid[1], b.scalar(cells, FLOAT32)), assumption)
    chances = b.create_softmax(b.reshape(logits, [images, cells, 4, width // 4]))
    distances = b.reduce("sum", chances * b.arange(width // 4, dtype=FLOAT32), [3])
    numbers = b.arange(cells, dtype=FLOAT32) + 0.5
    rows = b.floor(numbers / grid[1])
    middles = b.stack([numbers - rows * grid[1], rows + 0.5] * 2, 1)
    return (middles + distances * b.create_const([-1, -1, 1, 1], FLOAT32)) * stride


class DetrQueries(Detector):
    """Logits [images, queries, classes], and for each query a middle, a width and a height, as shares of the input."""

    decoder: Literal["detr"] = "detr"
    # With a softmax, the last class is "no object", and each query gives one box. With a sigmoid, any classes may.
    activation: Literal["softmax", "sigmoid"] = "softmax"

    def operands(self, outputs: Types, metadata: Mapping[str, str]) -> Sequence[int]:
        if not are_floats(outputs[:2], 3, 3) or (self.activation == "softmax" and outputs[0].shape[2] == 1):
            return []
        return [] if any(map(sizes.differ, outputs[1].shape, (*outputs[0].shape[:2], 4))) else [0, 1]

    def decode(self, b: Builder, context: Context, *operands: Value) -> Parts:
        logits, shares = operands
        images, count, _ = logits.shape
        scores, queries, classes = self._chosen(b, logits, count)
        rows = queries + b.arange(images)[:, None] * count
        chosen = b.gather(b.reshape(shares, [images * count, 4]), b.flatten(rows))
        corners = b.concat([chosen[:, :2] - chosen[:, 2:] / 2, chosen[:, :2] + chosen[:, 2:] / 2], 1)
        return {
            "boxes": corners * along(b, context.input_size(), corners),
            "scores": b.flatten(scores),
            "classes": b.create_cast(b.flatten(classes), INT32),
            "counts": b.full([images], count, INT32),
        }

    def _chosen(self, b: Builder, logits: Value, count: Size) -> tuple[Value, Value, Value]:
        """Give the best scores of each image, with their queries and classes."""
        if self.activation == "softmax":
            chances = b.create_softmax(logits)[..., :-1]
            scores, queries = best(b, b.reduce("max", chances, [2]), None)
            return scores, queries, b.gather_elements(b.arg_reduce("max", chances, 2), queries, 1)
        images, _, classes = logits.shape
        top, places = b.top_k(b.reshape(logits, [images, count * classes]), count)
        return b.sigmoid(top), places // classes, places % classes
