"""Steps that add to the picture's edges, or cut them off."""

from __future__ import annotations

from typing import Literal

from canon.errors import OptionError
from canon.ir import sizes
from canon.ir.abbreviation import abbreviated
from canon.ir.sizes import Size
from canon.pictures.canvas import Canvas
from canon.pictures.records import Record
from canon.pictures.steps.lengths import Length, Numbers, clip, up_to_multiple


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
            raise OptionError(message, "a larger image, or preprocessing that resizes it first")
        canvas.crop(self.height, self.width)


class CutTop(Record):
    """Drop the first rows."""

    step: Literal["cut_top"] = "cut_top"
    rows: Length

    def apply(self, canvas: Canvas) -> None:
        height, width = canvas.size
        if sizes.at_most(height, self.rows):
            raise OptionError(f"it is {height} high, and its first {self.rows} rows are cut off", "a larger image")
        assumption = f"the image is more than {self.rows} high"
        canvas.pixels = canvas.b.require_at_least(canvas.pixels, height, self.rows + 1, assumption)
        canvas.take((self.rows, 0), (sizes.maximum(height - self.rows, 1), width))


class Padding(Record):
    """Extend to at least a size, and to a multiple."""

    height: Length = 1
    width: Length = 1
    multiple: Length = 1
    fill: Numbers = (0,)

    def missing(self, canvas: Canvas) -> tuple[Size, Size]:
        height, width = canvas.size
        rows = up_to_multiple(sizes.maximum(height, self.height), self.multiple) - height
        columns = up_to_multiple(sizes.maximum(width, self.width), self.multiple) - width
        return rows, columns


class Pad(Padding):
    """Extend downwards and to the right."""

    step: Literal["pad"] = "pad"
    # Pad only a picture whose height and width add up to less than this.
    below: Length | None = None

    def apply(self, canvas: Canvas) -> None:
        rows, columns = self.missing(canvas)
        if self.below is not None:
            once_if_small = clip(self.below - sum(canvas.size), 0, 1)
            rows, columns = abbreviated(rows * once_if_small), abbreviated(columns * once_if_small)
        canvas.pad((0, rows), (0, columns), self.fill)


class Place(Padding):
    """Extend, so that the picture lies in the middle, or in the lower right corner."""

    step: Literal["place"] = "place"
    at: Literal["middle", "end"]

    def apply(self, canvas: Canvas) -> None:
        rows, columns = self.missing(canvas)
        top, left = (rows // 2, columns // 2) if self.at == "middle" else (rows, columns)
        canvas.pad((top, rows - top), (left, columns - left), self.fill)
