"""Cuts a line of text out of its page. The work is in proportion to the line, however large the page is."""

from __future__ import annotations

from canon.builder import Builder
from canon.ir import sizes
from canon.ir.dtypes import FLOAT32, INT64
from canon.ir.graph import Value
from canon.ir.sizes import Size
from canon.pictures.resampling import to_bytes
from canon.primitives.interpolation import tap_weights

# A line that is this many times as high as it is wide runs downwards.
_UPRIGHT = 1.5


def crop(b: Builder, picture: Value, corners: Value) -> Value:
    """Give what lies within four corners, straight and at its own size. An upright line is turned to the left.

    The picture is uint8[height, width, 3], and the line float32[1, 3, height, width].
    """
    sides = b.gather(corners, b.size_tensor([1, 2, 3, 0])) - corners
    lengths = b.reduce("max", b.reshape(b.sqrt(b.reduce("sum", sides * sides, [1])), [2, 2]), [0])
    # The corners are whole numbers, so the hundredth only makes up for a rough square root.
    lengths = b.floor(lengths + 0.01)
    turn = b.create_cast(lengths[1] >= _UPRIGHT * lengths[0], INT64)
    corners, lengths = b.gather(corners, (b.arange(4) + turn) % 4), b.gather(lengths, (b.arange(2) + turn) % 2)
    width, height = (sizes.maximum(length, 1) for length in b.integers(b.create_cast(lengths, INT64)))

    top_left, top_right, bottom_right, bottom_left = (corners[i][:, None, None] for i in range(4))
    along, down = (b.arange(count, dtype=FLOAT32) / count for count in (width, height))
    top, bottom = top_left + (top_right - top_left) * along, bottom_left + (bottom_right - bottom_left) * along
    points = b.reshape(top + (bottom - top) * down[:, None], [2, height * width])
    return to_bytes(b, b.reshape(_sampled(b, picture, points[0], points[1]), [1, 3, height, width]))


def _sampled(b: Builder, picture: Value, x: Value, y: Value) -> Value:
    """Give float32[3, points] by cubic interpolation. Beyond the picture, its outer pixels repeat."""
    height, width, channels = picture.shape
    (rows, row_weights), (columns, column_weights) = _taps(b, y, height), _taps(b, x, width)
    places = (rows * width)[:, None] + columns
    pixels = b.gather(b.reshape(picture, [height * width, channels]), places)
    weighted = b.create_cast(b.move_axis(pixels, 3, 0), FLOAT32) * (row_weights[:, None] * column_weights)
    return b.reduce("sum", weighted, [1, 2])


def _taps(b: Builder, places: Value, size: Size) -> tuple[Value, Value]:
    """Give the pixels to read along one axis, and their weights, as [taps, points]."""
    first = b.floor(places)
    weights = tap_weights("cubic", places - first)
    pixels = b.clip(first + b.create_const(list(weights), FLOAT32)[:, None], 0, size - 1)
    return b.create_cast(pixels, INT64), b.stack(list(weights.values()))


def upside_down(b: Builder, line: Value, is_turned: Value) -> Value:
    (turned,) = b.cond(is_turned, lambda: [line[..., ::-1, ::-1]], lambda: [line])
    return turned
