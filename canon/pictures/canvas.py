"""A picture on its way through the steps, and the few things that a step can do to it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

import numpy as np

from canon import limits
from canon.builder import Builder, Operand
from canon.errors import OptionError
from canon.ir import sizes
from canon.ir.dtypes import FLOAT32
from canon.ir.graph import Value
from canon.ir.sizes import Size
from canon.pictures import resampling
from canon.pictures.ratios import Ratio, Scale, scale_at_run_time, scale_by_formula


class Sizing(NamedTuple):
    """What a picture is resized to."""

    height: Size
    width: Size
    # If there is one, pixels are read by it on both axes, and not by the ratios of the sizes, which are rounded.
    factor: Ratio | None = None


def pixels_of(b: Builder, picture: Value) -> Value:
    """Give uint8[height, width, 3] as float32[1, 3, height, width]."""
    return b.create_cast(b.transpose(picture[None], [0, 3, 1, 2]), FLOAT32)


class Canvas:
    def __init__(self, b: Builder, pixels: Value, *, by_formula: bool = False) -> None:
        """`pixels` are RGB, as `pixels_of` gives them. With `by_formula`, no size is read from a tensor."""
        self.b, self._by_formula = b, by_formula
        self.pixels = pixels
        # Whether the toolkit would hold uint8 here, and so round what it computes.
        self.is_bytes = True
        self.is_bgr = False
        self.picture_size = self.pair(*self.size)
        # Where the whole picture lies among the pixels: its first corner and its extent, each as (rows, columns).
        self.corner, self.extent = self.pair(0, 0), self.picture_size
        # What a detector is told.
        self.im_shape, self.scale_factor = self.extent, self.pair(1, 1)
        self.boxes_are_fractions = False

    @property
    def size(self) -> tuple[Size, Size]:
        return self.pixels.shape[2], self.pixels.shape[3]

    @property
    def long(self) -> Size:
        return sizes.maximum(*self.size)

    @property
    def short(self) -> Size:
        return sizes.minimum(*self.size)

    def pair(self, rows: Operand, columns: Operand) -> Value:
        return self.b.stack([self.b.scalar(rows, FLOAT32), self.b.scalar(columns, FLOAT32)])

    def told(self, role: str) -> Value:
        """Give the numbers that a detector's input takes. Static graphs have the last four roles."""
        b = self.b
        match role:
            case "im_shape":
                return self.im_shape
            case "scale_factor":
                return self.scale_factor
            case "im_size":
                return self.picture_size
            case "im_size_and_1":
                return b.concat([self.picture_size, b.full([1], 1, FLOAT32)], 0)
            case "im_info":
                return b.concat([self.im_shape, self.scale_factor[1:]], 0)
            case _:
                return b.tile(self.scale_factor[::-1], [2])

    def box_unit(self, roles: Collection[str]) -> Value:
        """Give the rows and the columns that 1 stands for, in the boxes of a detector with such inputs."""
        if self.boxes_are_fractions:
            return self.pair(*self.size)
        if "scale_factor" in roles or "box_scale" in roles:
            return self.scale_factor
        if "im_info" in roles:
            return self.pair(self.scale_factor[1], self.scale_factor[1])
        return self.pair(*self.size) / self.picture_size if "im_size" in roles else self.pair(1, 1)

    def in_picture(self, points: Value) -> Value:
        """Give points on the canvas, as x and y along the last axis, in the picture's own pixels."""
        return (points - self.corner[::-1]) * (self.picture_size / self.extent)[::-1]

    def per_channel(self, numbers: Sequence[float]) -> Value:
        channels = self.pixels.shape[1]
        if channels != 1 and len(numbers) not in (1, channels):
            raise OptionError(f"a step has {len(numbers)} numbers for {channels} channels", "give one for each")
        return self.b.create_const(np.reshape(numbers, (1, -1, 1, 1)), FLOAT32)

    def resize(self, sizing: Callable[[Scale], Sizing], method: resampling.Method) -> None:
        """`sizing` works out the new size, with the `Scale` that it is given."""
        height, width, factor = self.settled(sizing)
        target, before = [sizes.maximum(height, 1), sizes.maximum(width, 1)], self.pair(*self.size)
        _check_size(*target)
        self.pixels = resampling.resize(self.b, self.pixels, target, method, factor, self.is_bytes)
        self.im_shape = self.pair(*target)
        growth = self.im_shape / before if factor is None else factor.value(self.b)
        self.corner, self.extent = self.corner * growth, self.extent * growth
        self.scale_factor = self.scale_factor * growth

    def settled(self, sizing: Callable[[Scale], Sizing]) -> Sizing:
        """Work out a new size in the way that the target can."""
        b = self.b
        found = sizing(functools.partial(scale_at_run_time, b))
        if not self._by_formula or (formulas := sizing(scale_by_formula)) == found:
            return found
        listed, formulated = (
            b.create_cast(b.size_tensor([height, width, *(factor or ())]), FLOAT32)
            for height, width, factor in (found, formulas)
        )
        assumption = "the image's new size does not depend on a rounding error of float64"
        self.pixels = b.require(self.pixels, b.equal(listed, formulated), assumption)
        return formulas

    def warp(self, strides: Sequence[resampling.Stride]) -> None:
        """Read the rows and the columns at even distances. A detector is not told."""
        b, (rows, columns) = self.b, strides
        _check_size(rows.length, columns.length)
        start = self.pair(rows.first_position(b), columns.first_position(b))
        distance = self.pair(rows.step.value(b), columns.step.value(b))
        pixels = resampling.warp(b, resampling.warp(b, self.pixels, 2, rows), 3, columns)
        self.pixels = resampling.to_bytes(b, pixels) if self.is_bytes else pixels
        self.corner, self.extent = (self.corner - start) / distance, self.extent / distance

    def pad(self, rows: tuple[Size, Size], columns: tuple[Size, Size], fill: Sequence[float]) -> None:
        """Add (before, after) on each axis, of one value or of one for each channel."""
        b, widths = self.b, {2: rows, 3: columns}
        _check_size(self.size[0] + sum(rows), self.size[1] + sum(columns))
        if len(set(fill)) == 1:
            self.pixels = b.pad(self.pixels, widths, fill[0])
        else:
            colour = self.per_channel(fill)
            self.pixels = b.pad(self.pixels - colour, widths) + colour
        self.corner = self.corner + self.pair(rows[0], columns[0])

    def crop(self, height: int, width: int) -> None:
        """Take the middle."""
        starts = []
        for size, count in zip(self.size, (height, width), strict=True):
            starts.append(sizes.maximum(size - count, 0) // 2)
            assumption = f"the image is at least {height} by {width}"
            self.pixels = self.b.require_at_least(self.pixels, size, count, assumption)
        self.take(starts, (height, width))

    def take(self, starts: Sequence[Size], counts: Sequence[Size]) -> None:
        """Keep some rows and columns."""
        for axis, start, count in zip((2, 3), starts, counts, strict=True):
            if count != self.pixels.shape[axis]:
                self.pixels = self.b.gather(self.pixels, self.b.arange(count) + start, axis)
        self.corner = self.corner - self.pair(*starts)

    def start_again(self, pixels: Value) -> None:
        """Go on with pixels whose place in the picture is of no use to an answer."""
        self.pixels, self.corner, self.extent = pixels, self.pair(0, 0), self.picture_size


def _check_size(height: Size, width: Size) -> None:
    if isinstance(height, int) and isinstance(width, int) and height * width > limits.MAX_PICTURE_PIXELS:
        raise OptionError(
            f"it would become {height} by {width}, and canon's limit is {limits.MAX_PICTURE_PIXELS:,} pixels",
            "check the sizes in the preprocessing config, and crop an image that is very long and thin",
        )
