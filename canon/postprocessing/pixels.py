"""Answers with something for each pixel: a mask, or a new picture."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import ClassVar, Literal

from pydantic import FiniteFloat

from canon.builder import Builder
from canon.ir.dtypes import FLOAT32, INT32, INT64, UINT8, is_float
from canon.ir.graph import Value
from canon.pictures.frame import Frame
from canon.pictures.preprocessing import Kind
from canon.postprocessing.decoder import Context, Decoder, Parts, Types, are_floats


class PixelClasses(Decoder):
    """From classes or their scores, give `mask` as int32[images, height, width]. Class 0 is the background."""

    decoder: Literal["mask"] = "mask"
    kind: ClassVar[Kind] = "mask"
    open_axes: ClassVar = {3: (1, 2), 4: (2, 3)}
    # Where a pixel has one score, it is of class 1 above this.
    threshold: FiniteFloat = 0.5

    def operands(self, outputs: Types, metadata: Mapping[str, str]) -> Sequence[int]:
        if len(outputs) == 2 and not is_float(outputs[0].dtype) and are_floats(outputs[1:], 4):
            # PaddleX 1 and 2 give classes and scores. The first has its classes in four axes, and its channels first.
            return {3: [0], 4: [1]}.get(outputs[0].rank, [])
        if len(outputs) != 1 or outputs[0].numel == 0:
            return []
        return [0] if outputs[0].rank == 3 or (outputs[0].rank == 4 and isinstance(outputs[0].shape[1], int)) else []

    def decode(self, b: Builder, context: Context, *operands: Value) -> Parts:
        (mask,) = operands
        if mask.rank == 4:
            mask = mask[:, 0] if mask.shape[1] == 1 else b.arg_reduce("max", mask, 1)
        return {"mask": b.create_cast(mask > self.threshold if is_float(mask.dtype) else mask, INT32)}

    def place(self, b: Builder, frame: Frame, parts: Parts) -> Parts:
        """The mask covers the input, of which padding is no part of the picture. What was cropped away has class 0."""
        mask = parts["mask"]
        for side, count in enumerate(frame.picture_size):
            axis, size = side + 1, mask.shape[side + 1]
            middles = (b.arange(count, dtype=FLOAT32) + 0.5) / count
            places = (middles * frame.extent[side] + frame.corner[side]) / frame.input_size[side] * size
            rimmed = b.minimum(b.maximum(b.floor(places), -1), size) + 1
            mask = b.gather(b.pad(mask, {axis: (1, 1)}), b.create_cast(rimmed, INT64), axis)
        return {"mask": mask}


class NewPicture(Decoder):
    """From BGR between 0 and 1, as an unwarping model gives it, to RGB in uint8[images, height, width, 3]."""

    decoder: Literal["picture"] = "picture"
    open_axes: ClassVar = {4: (2, 3)}

    def operands(self, outputs: Types, metadata: Mapping[str, str]) -> Sequence[int]:
        return [0] if are_floats(outputs, 4) and outputs[0].shape[1] == 3 else []

    def decode(self, b: Builder, context: Context, *operands: Value) -> Parts:
        levels = b.floor(b.clip(operands[0][:, ::-1] * 255, 0, 255))
        return {"picture": b.create_cast(b.transpose(levels, [0, 2, 3, 1]), UINT8)}
