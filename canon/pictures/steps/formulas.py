"""Steps that crop a formula to its ink. So their sizes come from the pixels, and no answer points into the picture."""

from __future__ import annotations

from typing import Literal

from canon import limits
from canon.builder import Builder
from canon.ir import sizes
from canon.ir.abbreviation import abbreviated
from canon.ir.dtypes import FLOAT32, INT64
from canon.ir.graph import Value
from canon.ir.sizes import Size
from canon.pictures import resampling
from canon.pictures.canvas import Canvas
from canon.pictures.ratios import Ratio, floor_divided
from canon.pictures.records import Record
from canon.pictures.steps.lengths import Length, chosen, clip, smaller, up_to_multiple

# Pillow's grey, in 65,536ths.
_LUMA = (19595, 38470, 7471)


class FitInk(Record):
    """Crop to what is dark, and show it as large as fits, in the middle of a black ground.

    As Pillow's `thumbnail` would follow a `resize`, the short side is first brought to that of the ground.
    """

    step: Literal["fit_ink"] = "fit_ink"
    height: Length
    width: Length

    def apply(self, canvas: Canvas) -> None:
        b, size = canvas.b, (self.height, self.width)
        above, contrast = _above_darkest(canvas)
        _crop_to(canvas, b.less(above * 255, contrast * 200))
        enlarged = self._enlarged(canvas)
        pixels = resampling.resize(b, canvas.pixels, enlarged, "antialiased_linear", None, is_bytes=True)
        fitted = self._fitted(*enlarged)
        pixels = resampling.thumbnail(b, pixels, fitted)
        rows, columns = self.height - fitted[0], self.width - fitted[1]
        pixels = b.pad(pixels, {2: (rows // 2, rows - rows // 2), 3: (columns // 2, columns - columns // 2)})
        canvas.start_again(b.reshape(pixels, [*pixels.shape[:2], *size]))

    def _enlarged(self, canvas: Canvas) -> list[Size]:
        b, short = canvas.b, min(self.height, self.width)
        sides = b.size_tensor([size * short // canvas.short for size in canvas.size])
        # The picture has `short` numbers for each pixel along its new length, and the weights have the old length.
        work = b.create_cast(sides, FLOAT32) * b.scalar(sizes.maximum(canvas.long, short), FLOAT32)
        fits = b.less_equal(work, limits.MAX_PICTURE_PIXELS)
        return _sizes(b, b.require(sides, fits, "the formula is not too long and thin to be resized"), least=short)

    def _fitted(self, height: Size, width: Size) -> list[Size]:
        """Each side that does not fill the ground is rounded to what best keeps width / height."""
        columns = (2 * self.height * width + height - 1) // (2 * height)
        fewer = abbreviated(self.width * height // width)
        rows = fewer + clip(self.width * height * (2 * fewer + 1) - 2 * width * fewer * (fewer + 1), 0, 1)
        is_wide = clip(self.height * width - self.width * height, 0, 1)
        return [
            clip(sizes.minimum(chosen(is_wide, rows, self.height), height), 1, self.height),
            clip(sizes.minimum(chosen(is_wide, self.width, columns), width), 1, self.width),
        ]


class BoundInk(Record):
    """Leave a picture whose height and width are within bounds.

    Make any other grey, black on white at full contrast, crop it to its ink, and pad it to a multiple. Then shrink or
    pad it into the bounds.
    """

    step: Literal["bound_ink"] = "bound_ink"
    least: tuple[Length, Length]
    most: tuple[Length, Length]
    multiple: Length

    def apply(self, canvas: Canvas) -> None:
        b, bounds = canvas.b, zip(canvas.size, self.least, self.most, strict=True)
        is_outside = clip(sum(sizes.maximum(sizes.maximum(low - x, x - high), 0) for x, low, high in bounds), 0, 1)
        if is_outside == 0:
            return
        stays = b.equal(b.scalar(is_outside, FLOAT32), 0)
        levels, is_ink = _black_on_white(canvas)
        canvas.pixels = b.where(stays, canvas.pixels, levels)
        _crop_to(canvas, b.logical_or(is_ink, stays))
        rows, columns = ((up_to_multiple(size, self.multiple) - size) * is_outside for size in canvas.size)
        canvas.pad((0, rows), (0, columns), [255])
        canvas.pixels = resampling.resize(b, canvas.pixels, self._shrunk(canvas), "antialiased_linear", None, True)
        rows, columns = (sizes.maximum(low - size, 0) for size, low in zip(canvas.size, self.least, strict=True))
        canvas.pad((0, rows), (0, columns), [255])
        canvas.start_again(canvas.pixels)

    def _shrunk(self, canvas: Canvas) -> list[Size]:
        factors = [Ratio(high, size) for high, size in zip(self.most, canvas.size, strict=True)]
        top, bottom = smaller(smaller(*factors), Ratio(1, 1))
        return [sizes.maximum(floor_divided(canvas.b, size, Ratio(bottom, top)), 1) for size in canvas.size]


def _above_darkest(canvas: Canvas) -> tuple[Value, Value]:
    """Give how much lighter each pixel's grey is than the darkest, and the most of that."""
    b = canvas.b
    weighted = b.reduce("sum", canvas.pixels * canvas.per_channel(_LUMA), [1], keepdims=True)
    grey = b.floor(weighted * 2.0**-16 + 0.5)
    above = grey - b.reduce("min", grey)
    return above, b.reduce("max", above)


def _black_on_white(canvas: Canvas) -> tuple[Value, Value]:
    """Give the levels, and which pixels are ink. What is mostly dark is inverted."""
    b, (above, contrast) = canvas.b, _above_darkest(canvas)
    stretched = above / b.maximum(contrast, 1) * 255
    is_light = b.less(128, b.reduce("mean", stretched))
    towards_paper = b.where(is_light, above * 255 - contrast * 128, contrast * 128 - above * 255)
    levels = b.where(is_light, above, contrast - above) * 255
    return b.floor((levels + 0.5) / b.maximum(contrast, 1)), b.less(towards_paper, 0)


def _crop_to(canvas: Canvas, is_ink: Value) -> None:
    """A picture without ink stays whole."""
    b = canvas.b
    ink, starts, counts = b.create_cast(is_ink, FLOAT32), [], []
    for size, other_axis in zip(canvas.size, (3, 2), strict=True):
        has_ink = b.reduce("max", ink, [0, 1, other_axis])
        before, after = b.arg_reduce("max", has_ink, 0), b.arg_reduce("max", has_ink[::-1], 0)
        starts += _sizes(b, before, least=0)
        counts += _sizes(b, b.scalar(size, INT64) - before - after, least=1)
    canvas.take(starts, counts)


def _sizes(b: Builder, tensor: Value, least: int) -> list[Size]:
    return [sizes.maximum(size, least) for size in b.integers(tensor)]
