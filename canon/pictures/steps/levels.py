"""Steps that change each pixel by itself."""

from __future__ import annotations

from typing import Literal

import pydantic
from pydantic import FiniteFloat

from canon.ir.dtypes import INT64
from canon.pictures.canvas import Canvas
from canon.pictures.records import Record
from canon.pictures.resampling import to_bytes
from canon.pictures.steps.lengths import Numbers

# ITU-R BT.601, as in OpenCV.
LUMA = (0.299, 0.587, 0.114)


class Colours(Record):
    """Turn RGB into BGR, or into one grey channel."""

    step: Literal["colours"] = "colours"
    to: Literal["bgr", "grey"]

    def apply(self, canvas: Canvas) -> None:
        b = canvas.b
        if canvas.pixels.shape[1] == 1 or (canvas.is_bgr and self.to == "bgr"):
            return
        if self.to == "bgr":
            canvas.pixels = b.gather(canvas.pixels, b.create_const([2, 1, 0], INT64), 1)
            canvas.is_bgr = True
        else:
            weights = canvas.per_channel(LUMA[::-1] if canvas.is_bgr else LUMA)
            canvas.pixels = to_bytes(b, b.reduce("sum", canvas.pixels * weights, [1], keepdims=True))


class Mix(Record):
    """Make one channel, as a weighted sum of those that there are."""

    step: Literal["mix"] = "mix"
    weights: Numbers

    def apply(self, canvas: Canvas) -> None:
        mixed = canvas.b.reduce("sum", canvas.pixels * canvas.per_channel(self.weights), [1], keepdims=True)
        canvas.pixels = to_bytes(canvas.b, mixed) if canvas.is_bytes else mixed


class Clip(Record):
    """Keep each channel between two levels."""

    step: Literal["clip"] = "clip"
    low: Numbers
    high: Numbers

    def apply(self, canvas: Canvas) -> None:
        raised = canvas.b.maximum(canvas.pixels, canvas.per_channel(self.low))
        canvas.pixels = canvas.b.minimum(raised, canvas.per_channel(self.high))


class Normalize(Record):
    """(x * scale - mean) / std."""

    step: Literal["normalize"] = "normalize"
    scale: FiniteFloat = 1
    mean: Numbers = (0,)
    std: Numbers = (1,)

    @pydantic.field_validator("std")
    @classmethod
    def _divides(cls, std: tuple[float, ...]) -> tuple[float, ...]:
        if 0 in std:
            raise ValueError("it cannot hold 0")
        return std

    def apply(self, canvas: Canvas) -> None:
        mean, std = canvas.per_channel(self.mean), canvas.per_channel(self.std)
        canvas.pixels = canvas.pixels * (self.scale / std) - mean / std
        canvas.is_bytes = False


class Unrounded(Record):
    """From here on, nothing is rounded to whole levels."""

    step: Literal["unrounded"] = "unrounded"

    def apply(self, canvas: Canvas) -> None:
        canvas.is_bytes = False
