"""Steps that read the picture through an affine map, with black round it."""

from __future__ import annotations

import functools
from typing import Annotated, Literal

from pydantic import Field

from canon.pictures.canvas import Canvas, Sizing
from canon.pictures.ratios import Ratio, Scale, scale_by_formula
from canon.pictures.records import Record
from canon.pictures.resampling import Stride
from canon.pictures.steps.lengths import Length, chosen, clip, up_to_multiple


class Zoom(Record):
    """Keep the shape and the middle, and make the picture's width, or its long side, span a frame's width."""

    step: Literal["zoom"] = "zoom"
    height: Length
    width: Length
    side: Literal["width", "long"]

    def apply(self, canvas: Canvas) -> None:
        span = canvas.size[1] if self.side == "width" else canvas.long
        frame, step = (self.height, self.width), Ratio(span, self.width)
        canvas.warp([Stride.about(size, count, step) for size, count in zip(canvas.size, frame, strict=True)])


class ZoomShort(Record):
    """Keep the shape and the middle pixel, and bring the short side to a length. The other goes up to a multiple."""

    step: Literal["zoom_short"] = "zoom_short"
    short: Length
    multiple: Length

    def apply(self, canvas: Canvas) -> None:
        frame, step = canvas.settled(functools.partial(self._sizing, canvas))[:2], Ratio(canvas.short, self.short)
        middles = [scale_by_formula(size, Ratio(1, 2), "round") for size in canvas.size]
        canvas.warp([Stride.about(2 * middle, count, step) for middle, count in zip(middles, frame, strict=True)])

    def _sizing(self, canvas: Canvas, scale: Scale) -> Sizing:
        height, width = canvas.size
        long = up_to_multiple(scale(canvas.long, Ratio(self.short, canvas.short), "ceil"), self.multiple)
        is_tall = clip(height - width, 0, 1)
        return Sizing(chosen(is_tall, long, self.short), chosen(is_tall, self.short, long))


class Span(Record):
    """Stretch from the first pixel, so that the picture's far edge falls on a frame's last pixel."""

    step: Literal["span"] = "span"
    height: Annotated[Length, Field(gt=1)]
    width: Annotated[Length, Field(gt=1)]

    def apply(self, canvas: Canvas) -> None:
        pairs = zip(canvas.size, (self.height, self.width), strict=True)
        canvas.warp([Stride(count, Ratio(size, count - 1), start=0) for size, count in pairs])
