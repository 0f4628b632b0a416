"""The steps that prepare a picture, in no toolkit's terms. Their fields are a stored format."""

from __future__ import annotations

import functools
from typing import Annotated, Literal, TypeAlias

import pydantic
from pydantic import Field, FiniteFloat

from canon.errors import OptionError
from canon.ir import sizes
from canon.ir.abbreviation import abbreviated
from canon.ir.dtypes import INT64
from canon.ir.sizes import Size
from canon.pictures.canvas import Canvas, Sizing
from canon.pictures.ratios import Ratio, Scale, scale_by_formula
from canon.pictures.records import Record
from canon.pictures.resampling import Method, to_bytes

LONGEST = 1 << 16
Length: TypeAlias = Annotated[int, Field(gt=0, le=LONGEST)]
# One number for all channels, or one for each.
Numbers: TypeAlias = Annotated[tuple[FiniteFloat, ...], Field(min_length=1, max_length=3)]

# ITU-R BT.601, as in OpenCV.
_LUMA = (0.299, 0.587, 0.114)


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
            weights = canvas.per_channel(_LUMA[::-1] if canvas.is_bgr else _LUMA)
            canvas.pixels = to_bytes(b, b.reduce("sum", canvas.pixels * weights, [1], keepdims=True))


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


class Resizing(Record):
    method: Method = "linear"

    def apply(self, canvas: Canvas) -> None:
        canvas.resize(functools.partial(self.sizing, canvas), self.method)

    def sizing(self, canvas: Canvas, scale: Scale) -> Sizing:
        raise NotImplementedError


class Resize(Resizing):
    """Stretch to a size."""

    step: Literal["resize"] = "resize"
    height: Length
    width: Length

    def sizing(self, canvas: Canvas, scale: Scale) -> Sizing:
        return Sizing(self.height, self.width)


class ResizeSide(Resizing):
    """Keep the shape, and bring the short or the long side between two lengths."""

    step: Literal["resize_side"] = "resize_side"
    side: Literal["short", "long"]
    least: Length = 1
    most: Length = LONGEST

    def sizing(self, canvas: Canvas, scale: Scale) -> Sizing:
        side = canvas.short if self.side == "short" else canvas.long
        factor = Ratio(_clip(side, self.least, self.most), side)
        height, width = (scale(size, factor, "round") for size in canvas.size)
        # These bounds change nothing. They let a later crop or pad prove its size.
        if self.side == "short":
            return Sizing(sizes.maximum(height, self.least), sizes.maximum(width, self.least))
        return Sizing(sizes.minimum(height, self.most), sizes.minimum(width, self.most))


class ResizeShort(Resizing):
    """Keep the shape, bring the short side to a length, and round the long side down.

    If that would pass `long`, the picture is made smaller. Both sides then go down to whole patches.
    """

    step: Literal["resize_short"] = "resize_short"
    short: Length
    long: Length | None = None
    patch: Length = 1

    def sizing(self, canvas: Canvas, scale: Scale) -> Sizing:
        height, width = canvas.size
        if self.long is None:
            sides = [sizes.maximum(abbreviated(size * self.short // canvas.short), self.short) for size in canvas.size]
        elif isinstance(height, int) and isinstance(width, int):
            short, long = self._limited(min(height, width), max(height, width), self.long, is_tall=width < height)
            sides = [long, short] if width < height else [short, long]
        else:  # This is within a pixel, and only tells that the sizes vary: see `needs_picture_size`.
            factor = _least(Ratio(self.short, canvas.short), Ratio(self.long, canvas.long))
            sides = [scale_by_formula(size, factor, "floor") for size in canvas.size]
        return Sizing(sides[0] // self.patch * self.patch, sides[1] // self.patch * self.patch)

    def _limited(self, short: int, long: int, most: int, *, is_tall: bool) -> tuple[int, int]:
        """The order of these operations counts, since float64's errors decide a pixel."""
        wanted = most * short / long if long / short * self.short > most else self.short
        if round(wanted) == short and not (is_tall and self.patch > 1):
            return short, long
        return round(wanted), int(wanted * long / short)


class ResizeWithin(Resizing):
    """Keep the shape, at the largest size whose sides are within `short` and `long`; then stretch to a multiple."""

    step: Literal["resize_within"] = "resize_within"
    short: Length
    long: Length
    multiple: Length = 1
    # Read the pixels by one factor for both axes, and prefer the short side's if the long side rounds to fit.
    by_factor: bool = False

    def sizing(self, canvas: Canvas, scale: Scale) -> Sizing:
        by_short, by_long = Ratio(self.short, canvas.short), Ratio(self.long, canvas.long)
        if self.by_factor:
            is_too_long = _clip(scale(canvas.long, by_short, "round") - self.long, 0, 1)
            factor = _either(is_too_long, by_long, by_short)
        else:
            factor = _least(by_short, by_long)
        sides = (sizes.minimum(scale(size, factor, "round"), self.long) for size in canvas.size)
        height, width = (_up_to_multiple(side, self.multiple) for side in sides)
        return Sizing(height, width, factor if self.by_factor else None)


class Letterbox(Resizing):
    """Keep the shape, at the largest size that fits, in the middle of a grey ground."""

    step: Literal["letterbox"] = "letterbox"
    height: Length
    width: Length

    def apply(self, canvas: Canvas) -> None:
        factor = self._factor(canvas).value(canvas.b)
        super().apply(canvas)
        canvas.scale_factor = canvas.pair(factor, factor)
        rows, columns = self.height - canvas.size[0], self.width - canvas.size[1]
        grey = 128 if canvas.is_bytes else 127.5
        canvas.pad((rows // 2, rows - rows // 2), (columns // 2, columns - columns // 2), [grey])

    def sizing(self, canvas: Canvas, scale: Scale) -> Sizing:
        height, width = (scale(size, self._factor(canvas), "round") for size in canvas.size)
        return Sizing(sizes.minimum(height, self.height), sizes.minimum(width, self.width))

    def _factor(self, canvas: Canvas) -> Ratio:
        return _least(Ratio(self.height, canvas.size[0]), Ratio(self.width, canvas.size[1]))


class ResizePage(Resizing):
    """Size a page for a text detector, whose sides are multiples of 32.

    By `rule`, the long side is at most `length`, the short side at least, or the long side just that. With
    "long_by_128" the sides then go up to multiples of 128. With "height" it is the height, and the width goes up.
    """

    step: Literal["resize_page"] = "resize_page"
    rule: Literal["long_at_most", "short_at_least", "long", "long_by_128", "height"]
    length: Length
    longest: Length = 4000

    def sizing(self, canvas: Canvas, scale: Scale) -> Sizing:
        height, width = canvas.size
        if self.rule == "height":
            return Sizing(self.length, sizes.ceil_divide(width * self.length, height * 32) * 32)
        sides = [scale(size, self._factor(canvas), "floor") for size in canvas.size]
        if self.rule == "long_by_128":
            return Sizing(_up_to_multiple(sides[0], 128), _up_to_multiple(sides[1], 128))
        if self.rule == "short_at_least" or self.length > self.longest:
            long = sizes.maximum(sizes.maximum(*sides), 1)
            sides = [scale(side, Ratio(sizes.minimum(long, self.longest), long), "floor") for side in sides]
        height, width = (sizes.maximum(scale_by_formula(side, Ratio(1, 32), "round"), 1) * 32 for side in sides)
        return Sizing(height, width)

    def _factor(self, canvas: Canvas) -> Ratio:
        if self.rule == "short_at_least":
            return Ratio(sizes.maximum(canvas.short, self.length), canvas.short)
        long = sizes.minimum(canvas.long, self.length) if self.rule == "long_at_most" else self.length
        return Ratio(long, canvas.long)


class ResizeLine(Resizing):
    """Bring a line of text to a height, and keep its shape unless it would be wider than `widest`.

    Up to `width`, its width is rounded up, and beyond that down.
    """

    step: Literal["resize_line"] = "resize_line"
    height: Length
    width: Length
    widest: Length

    def sizing(self, canvas: Canvas, scale: Scale) -> Sizing:
        aspect = Ratio(canvas.size[1], canvas.size[0])
        room = sizes.maximum(scale(self.height, aspect, "floor"), self.width)
        return Sizing(self.height, _clip(sizes.minimum(scale(self.height, aspect, "ceil"), room), 1, self.widest))


class Zoom(Record):
    """Keep the shape and the middle, and make the picture's width, or its long side, span a frame's width."""

    step: Literal["zoom"] = "zoom"
    height: Length
    width: Length
    side: Literal["width", "long"]

    def apply(self, canvas: Canvas) -> None:
        span = canvas.size[1] if self.side == "width" else canvas.long
        canvas.zoom(self.height, self.width, Ratio(span, self.width))


class Surround(Record):
    """Add black on all sides, up to the next larger multiple."""

    step: Literal["surround"] = "surround"
    multiple: Length

    def apply(self, canvas: Canvas) -> None:
        margins = []
        for size in canvas.size:
            whole = (size // self.multiple + 1) * self.multiple
            before = whole // 2 - size // 2
            margins.append((before, whole - size - before))
        canvas.pad(margins[0], margins[1], [0])


class Crop(Record):
    """Take the middle."""

    step: Literal["crop"] = "crop"
    height: Length
    width: Length

    def apply(self, canvas: Canvas) -> None:
        height, width = canvas.size
        if sizes.at_most(height, self.height - 1) or sizes.at_most(width, self.width - 1):
            message = f"it is {height} by {width} where {self.height} by {self.width} are to be cropped from it"
            raise OptionError(message, "a larger picture, or steps that resize it first")
        canvas.crop(self.height, self.width)


class Pad(Record):
    """Extend downwards and to the right, to at least a size, and to a multiple."""

    step: Literal["pad"] = "pad"
    height: Length = 1
    width: Length = 1
    multiple: Length = 1
    fill: Numbers = (0,)
    # Pad only a picture whose height and width add up to less than this.
    below: Length | None = None

    def apply(self, canvas: Canvas) -> None:
        height, width = canvas.size
        rows = _up_to_multiple(sizes.maximum(height, self.height), self.multiple) - height
        columns = _up_to_multiple(sizes.maximum(width, self.width), self.multiple) - width
        if self.below is not None:
            once_if_small = _clip(self.below - height - width, 0, 1)
            rows, columns = abbreviated(rows * once_if_small), abbreviated(columns * once_if_small)
        canvas.pad((0, rows), (0, columns), self.fill)


def _clip(size: Size, least: int, most: int) -> Size:
    return sizes.minimum(sizes.maximum(size, least), most)


def _up_to_multiple(size: Size, multiple: int) -> Size:
    return sizes.ceil_divide(size, multiple) * multiple


def _least(first: Ratio, second: Ratio) -> Ratio:
    return _either(_clip(first.top * second.bottom - second.top * first.bottom, 0, 1), second, first)


def _either(flag: Size, if_one: Ratio, if_zero: Ratio) -> Ratio:
    return Ratio(*(abbreviated(zero + flag * (one - zero)) for one, zero in zip(if_one, if_zero, strict=True)))


_AnyResizing: TypeAlias = Resize | ResizeSide | ResizeShort | ResizeWithin | Letterbox | ResizePage | ResizeLine
Step: TypeAlias = Annotated[
    Colours | Normalize | Unrounded | _AnyResizing | Zoom | Surround | Crop | Pad, Field(discriminator="step")
]
