"""Where a picture lies in a model's input."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from canon.builder import Builder
from canon.ir.dtypes import Array
from canon.pictures.preprocessing import Preprocessing


class Framing(NamedTuple):
    """Each field is (rows, columns)."""

    picture_size: tuple[int, ...]
    input_size: tuple[int, ...]
    # The whole picture's first corner and its extent, in the input's pixels.
    corner: tuple[float, ...]
    extent: tuple[float, ...]
    # What a detector divides its boxes by.
    scale_factor: tuple[float, ...]

    @classmethod
    def of(cls, preprocessing: Preprocessing, picture_size: Sequence[int]) -> Framing:
        # On a picture of known size, these fold into constants.
        with Builder() as b:
            canvas = preprocessing.apply(b, b.input("pixels", "float32", [1, 3, *picture_size]))
        factor = canvas.scale_factor.constant if "scale_factor" in preprocessing.inputs else (1, 1)
        pairs = (picture_size, canvas.size, canvas.corner.constant, canvas.extent.constant, factor)
        return cls(*(tuple(np.asarray(pair).tolist()) for pair in pairs))

    def in_picture(self, corners: Array) -> Array:
        """Give rows of a detector's x, y, x, y and so on in the picture's own pixels."""
        points = corners.reshape(-1, 2)[:, ::-1] * self.scale_factor
        moved: Array = (points - self.corner) / self.extent * self.picture_size
        return moved[:, ::-1].reshape(corners.shape)

    def spread(self, classes: Array, grid: Sequence[int]) -> Array:
        """Lay a mask that covers the input over a grid that covers the picture. What was cropped away has class 0."""
        for axis, count in enumerate(classes.shape):
            middles = (np.arange(grid[axis]) + 0.5) / grid[axis]
            place = (middles * self.extent[axis] + self.corner[axis]) / self.input_size[axis]
            is_seen = np.expand_dims((place >= 0) & (place < 1), 1 - axis)
            classes = np.where(is_seen, classes.take((place * count).astype(np.int64), axis, mode="clip"), 0)
        return classes
