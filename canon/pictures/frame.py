"""Where a picture lies in a model's input: as values of a graph, and as numbers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from canon.builder import Builder
from canon.ir.dtypes import FLOAT32
from canon.ir.graph import Value
from canon.ir.sizes import Size
from canon.pictures.canvas import Canvas
from canon.pictures.preprocessing import Preprocessing


class Frame(NamedTuple):
    """Each field is (rows, columns), and each value is float32[2]."""

    picture_size: Sequence[Size]
    input_size: Value
    # The whole picture's first corner and its extent, in the input's pixels.
    corner: Value
    extent: Value
    # What a detector divides its boxes by.
    scale_factor: Value

    @classmethod
    def of(cls, b: Builder, preprocessing: Preprocessing, pixels: Value, *, by_formula: bool = False) -> Frame:
        """`pixels` are those of the picture, as `Preprocessing.apply` takes them."""
        canvas = preprocessing.apply(b, pixels, by_formula=by_formula)
        factor = canvas.box_unit(preprocessing.inputs)
        return cls(pixels.shape[2:], canvas.pair(*canvas.size), canvas.corner, canvas.extent, factor)

    def picture(self, b: Builder) -> Value:
        return b.create_cast(b.size_tensor(self.picture_size), FLOAT32)

    def in_picture(self, b: Builder, corners: Value) -> Value:
        """Give the input's x, y, x, y and so on, along the last axis, in the picture's own pixels."""
        return (corners - along(b, self.corner, corners)) * along(b, self.picture(b) / self.extent, corners)

    def canvas(self, b: Builder, values: Value) -> Canvas:
        """Give the canvas of a map, float32[height, width], that covers the input."""
        canvas = Canvas(b, values[None, None])
        growth = canvas.pair(*values.shape) / self.input_size
        canvas.picture_size, canvas.corner, canvas.extent = self.picture(b), self.corner * growth, self.extent * growth
        return canvas


def along(b: Builder, pair: Value, corners: Value) -> Value:
    """Lay (rows, columns) out as x, y, x, y and so on, to go with the last axis of some corners."""
    return b.gather(pair, 1 - b.arange(corners.shape[-1]) % 2)


class Framing(NamedTuple):
    """The fields of a `Frame`, for one picture."""

    picture_size: tuple[int, ...]
    input_size: tuple[float, ...]
    corner: tuple[float, ...]
    extent: tuple[float, ...]
    scale_factor: tuple[float, ...]

    @classmethod
    def of(cls, preprocessing: Preprocessing, picture_size: Sequence[int]) -> Framing:
        # On a picture of known size, the values fold into constants.
        with Builder() as b:
            _, *pairs = Frame.of(b, preprocessing, b.input("pixels", "float32", [1, 3, *picture_size]))
        return cls(tuple(picture_size), *(tuple(np.asarray(pair.constant).tolist()) for pair in pairs))

    @classmethod
    def whole(cls, size: Sequence[int]) -> Framing:
        """Give the framing in which the input is the picture."""
        return cls(tuple(size), tuple(size), (0, 0), tuple(size), (1, 1))
