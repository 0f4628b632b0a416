"""The boxes of lines of text, from a map of where text is. These are the steps of PaddleOCR's `DBPostProcess`."""

from __future__ import annotations

from typing import Annotated, Literal

from pydantic import Field

from canon.builder import Builder
from canon.ir.dtypes import INT32
from canon.ir.graph import Value
from canon.pictures.canvas import Canvas
from canon.pictures.records import Record
from canon.postprocessing.rectangles import mean_inside, smallest_rectangles
from canon.postprocessing.regions import find_regions
from canon.primitives.ragged import ascending, flagged_or_first

Share = Annotated[float, Field(ge=0, le=1)]
UnclipRatio = Annotated[float, Field(ge=0, le=100)]

# The least side of a box in the map, before and after it has grown. The hundredth is for rounding errors.
_THINNEST, _THINNEST_GROWN = 2.99, 5
# Boxes whose first corners are less than this far apart in height are read from left to right.
_SAME_ROW = 10


class TextBoxes(Record):
    decoder: Literal["text_boxes"] = "text_boxes"
    # A pixel above this is text, and a box is kept if the mean inside it reaches `box_threshold`.
    threshold: Share = 0.3
    box_threshold: Share = 0.6
    # A detector marks only the core of a line. Its box grows on each side by this times its area over its perimeter.
    unclip_ratio: UnclipRatio = 1.5
    # Whether each pixel of text first spreads to the right and downwards.
    dilation: bool = False

    def find(self, b: Builder, chances: Value, canvas: Canvas) -> tuple[Value, Value]:
        """Give the corners, in whole pixels of the picture, and the score of each line, in reading order.

        `chances` is float32[height, width], and covers the canvas.
        """
        marked = _dilated(b, chances) if self.dilation else chances
        cores = smallest_rectangles(b, find_regions(b, marked > self.threshold))
        scores, thickness = mean_inside(b, cores, chances), b.minimum(cores.width, cores.height)
        growth = self.unclip_ratio * cores.width * cores.height / b.maximum(cores.width + cores.height, 1)
        is_line = (thickness >= _THINNEST) & (thickness + growth >= _THINNEST_GROWN) & (scores >= self.box_threshold)
        kept = flagged_or_first(b, is_line)
        grown = cores._replace(width=cores.width + growth, height=cores.height + growth).at(b, kept)
        corners = _in_picture(b, grown.corners(b), chances, canvas)
        # The stray region lies at the picture's first corner, so it stays ahead of all lines.
        order = _reading_order(b, corners[:, 0, 0], corners[:, 0, 1])[1:]
        return b.gather(corners, order), b.gather(scores, b.gather(kept, order))


def _dilated(b: Builder, chances: Value) -> Value:
    chances = b.maximum(chances, b.pad(chances[:-1], {0: (1, 0)}))
    return b.maximum(chances, b.pad(chances[:, :-1], {1: (1, 0)}))


def _in_picture(b: Builder, points: Value, chances: Value, canvas: Canvas) -> Value:
    moved = canvas.in_picture(points * (canvas.pair(*canvas.size) / canvas.pair(*chances.shape))[::-1])
    return b.minimum(b.maximum(b.round(moved), 0), canvas.picture_size[::-1])


def _reading_order(b: Builder, x: Value, y: Value) -> Value:
    """Take the boxes from the top, and move each ahead of those just before it that lie in its row, to its right."""
    by_x = ascending(b, x)
    from_the_top, count = b.gather(by_x, ascending(b, b.gather(y, by_x))), x.shape[0]

    def trip(placed: Value) -> list[Value]:
        done = placed.shape[0]
        box = b.gather(from_the_top, b.size_tensor([done]))
        stays = (b.gather(y, box) - b.gather(y, placed) >= _SAME_ROW) | (b.gather(x, placed) <= b.gather(x, box))
        (place,) = b.integers(b.reduce("max", b.create_cast(stays, INT32) * b.arange(1, done + 1, dtype=INT32)))
        return [b.less(done + 1, count), b.concat([placed[:place], box, placed[place:]], 0)]

    (order,) = b.loop(b.less(1, count), [from_the_top[:1]], trip)
    return order
