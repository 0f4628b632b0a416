"""Steps that leave the pixels alone, and say how a detector measures."""

from __future__ import annotations

from typing import Literal

from canon.pictures.canvas import Canvas
from canon.pictures.records import Record


class Tell(Record):
    """Tell a detector the size with its padding, or the picture's before it was rounded."""

    step: Literal["tell"] = "tell"
    size: Literal["padded", "unrounded"]

    def apply(self, canvas: Canvas) -> None:
        canvas.im_shape = canvas.pair(*canvas.size) if self.size == "padded" else canvas.extent


class BoxesInFractions(Record):
    """The detector gives its boxes from 0 to 1."""

    step: Literal["boxes_in_fractions"] = "boxes_in_fractions"

    def apply(self, canvas: Canvas) -> None:
        canvas.boxes_are_fractions = True
