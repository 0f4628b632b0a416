"""Steps that resize the whole picture."""

from __future__ import annotations

import functools
from typing import Literal

from canon.ir import sizes
from canon.ir.abbreviation import abbreviated
from canon.pictures.canvas import Canvas, Sizing
from canon.pictures.ratios import Ratio, Scale, scale_by_formula
from canon.pictures.records import Record
from canon.pictures.resampling import Method
from canon.pictures.steps.lengths import LONGEST, Length, clip, either, smaller, up_to_multiple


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
        factor = Ratio(clip(side, self.least, self.most), side)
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
            factor = smaller(Ratio(self.short, canvas.short), Ratio(self.long, canvas.long))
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
        if self.by_factor:
            factor = _factor_within(canvas, scale, self.short, self.long)
        else:
            factor = smaller(Ratio(self.short, canvas.short), Ratio(self.long, canvas.long))
        sides = (sizes.minimum(scale(size, factor, "round"), self.long) for size in canvas.size)
        height, width = (up_to_multiple(side, self.multiple) for side in sides)
        return Sizing(height, width, factor if self.by_factor else None)


class ResizeCapped(Resizing):
    """Bring the short side to `short`, unless the long one would pass `long`. A detector is told one factor."""

    step: Literal["resize_capped"] = "resize_capped"
    short: Length
    long: Length

    def apply(self, canvas: Canvas) -> None:
        factor = _factor_within(canvas, scale_by_formula, self.short, self.long)
        told = canvas.scale_factor * factor.value(canvas.b)
        super().apply(canvas)
        canvas.scale_factor = told

    def sizing(self, canvas: Canvas, scale: Scale) -> Sizing:
        factor = _factor_within(canvas, scale, self.short, self.long)
        height, width = (sizes.minimum(scale(size, factor, "round"), self.long) for size in canvas.size)
        return Sizing(height, width)


def _factor_within(canvas: Canvas, scale: Scale, short: int, long: int) -> Ratio:
    by_short, by_long = Ratio(short, canvas.short), Ratio(long, canvas.long)
    is_too_long = clip(scale(canvas.long, by_short, "round") - long, 0, 1)
    return either(is_too_long, by_long, by_short)


class _Fitting(Resizing):
    height: Length
    width: Length

    def sizing(self, canvas: Canvas, scale: Scale) -> Sizing:
        height, width = (scale(size, self._factor(canvas), "round") for size in canvas.size)
        return Sizing(sizes.minimum(height, self.height), sizes.minimum(width, self.width))

    def _factor(self, canvas: Canvas) -> Ratio:
        return smaller(Ratio(self.height, canvas.size[0]), Ratio(self.width, canvas.size[1]))


class ResizeToFit(_Fitting):
    """Keep the shape, at the largest size that fits."""

    step: Literal["resize_to_fit"] = "resize_to_fit"


class Letterbox(_Fitting):
    """Keep the shape, at the largest size that fits, in the middle of a grey ground."""

    step: Literal["letterbox"] = "letterbox"

    def apply(self, canvas: Canvas) -> None:
        factor = self._factor(canvas).value(canvas.b)
        super().apply(canvas)
        canvas.scale_factor = canvas.pair(factor, factor)
        rows, columns = self.height - canvas.size[0], self.width - canvas.size[1]
        grey = 128 if canvas.is_bytes else 127.5
        canvas.pad((rows // 2, rows - rows // 2), (columns // 2, columns - columns // 2), [grey])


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
            return Sizing(up_to_multiple(sides[0], 128), up_to_multiple(sides[1], 128))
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
        return Sizing(self.height, clip(sizes.minimum(scale(self.height, aspect, "ceil"), room), 1, self.widest))
