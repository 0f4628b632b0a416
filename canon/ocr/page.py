"""From a page to its lines of text, by PaddleOCR's steps. Each line is read alone, at its own width."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from canon.builder import Builder
from canon.ir import sizes
from canon.ir.dtypes import BOOL, FLOAT32, INT32, INT64, UINT8
from canon.ir.graph import Value
from canon.ocr.crops import crop, upside_down
from canon.ocr.settings import Between
from canon.pictures.canvas import pixels_of
from canon.pictures.lines import ALIGNMENT, line_step, piece_stride, with_widths
from canon.pictures.steps import Pad
from canon.postprocessing.ctc import Best, seam, spell


class Networks(NamedTuple):
    """Each takes the float32[1, channels, height, width] that its steps give."""

    # Gives the chance of text, in [height, width].
    det: Callable[[Value], Value]
    # Gives the likeliest class at each of [steps].
    rec: Callable[[Value], Best]
    # Gives the chance that a line is upside down.
    cls: Callable[[Value], Value] | None = None


def read_page(b: Builder, picture: Value, between: Between, networks: Networks) -> tuple[Value, Value, Value]:
    """From RGB in uint8[height, width, 3], give the text, the corners and the score of each line."""
    canvas = between.steps["det"].apply(b, pixels_of(b, picture))
    corners, _ = between.boxes.find(b, networks.det(canvas.pixels), canvas)
    count = corners.shape[0]

    def trip(done: Value, text: Value, lengths: Value, scores: Value) -> list[Value]:
        spelt, score = _read_line(b, crop(b, picture, b.gather(corners, done)), between, networks)
        (length,) = b.integers(b.reduce("sum", b.create_cast(b.create_cast(spelt, BOOL), INT32)))
        longer = zip((text, lengths, scores), (spelt[:length], b.size_tensor([length]), score), strict=True)
        return [done + 1 < count, done + 1, *(b.concat(pair, 0) for pair in longer)]

    # The text starts with the zero that pads every line.
    start = [b.scalar(0, INT64), b.full([1], 0, UINT8), b.full([0], 0, INT64), b.full([0], 0, FLOAT32)]
    _, text, lengths, scores = b.loop(b.less(0, count), start, trip)
    kept = b.nonzero((lengths > 0) & (scores >= between.score_threshold))[0]
    starts = b.cumsum(lengths, 0, exclusive=True) + 1
    starts, lengths, corners, scores = (b.gather(each, kept) for each in (starts, lengths, corners, scores))
    return _rows(b, text, starts, lengths), corners, scores


def _rows(b: Builder, text: Value, starts: Value, lengths: Value) -> Value:
    (longest,) = b.integers(b.reduce("max", b.pad(b.create_cast(lengths, INT32), {0: (1, 0)})))
    places = b.arange(longest)
    return b.gather(text, b.where(places < lengths[:, None], starts[:, None] + places, 0))


def _read_line(b: Builder, line: Value, between: Between, networks: Networks) -> tuple[Value, Value]:
    if networks.cls is not None:
        chance = networks.cls(between.steps["cls"].apply(b, line).pixels)
        line = upside_down(b, line, chance > between.turn_threshold)
    best = _in_pieces(b, line, between, networks.rec)
    text, score = spell(b, Best(best.classes[None], best.scores[None]), between.characters)
    return text[0], score


def _in_pieces(b: Builder, line: Value, between: Between, recognise: Callable[[Value], Best]) -> Best:
    """A line that is too long for the recogniser is read in overlapping pieces."""
    steps = between.steps["rec"]
    if (step := line_step(steps)) is None:
        return recognise(steps.apply(b, line).pixels)
    canvas = with_widths(steps, step.width).apply(b, line)
    own_width, fill = canvas.size[1], next((each.fill for each in steps.steps if isinstance(each, Pad)), (0,))
    width = step.widest if step.width == step.widest else sizes.minimum(own_width, step.widest)
    last = sizes.ceil_divide(sizes.maximum(own_width - step.widest, 0), ALIGNMENT) * ALIGNMENT
    canvas.pad((0, 0), (0, last + width - own_width), fill)
    pixels = canvas.pixels

    def trip(next_start: Value, classes: Value, scores: Value) -> list[Value]:
        (start,) = b.integers(next_start)
        piece = recognise(b.reshape(pixels[..., start : start + width], [*pixels.shape[:3], width]))
        first = (2 * start * piece.classes.shape[0] + width) // (2 * width)
        cut = seam(b, classes, piece.classes, first)
        pairs = zip((classes, scores), piece, strict=True)
        joined = (b.concat([old[: first + cut], new[cut:]], 0) for old, new in pairs)
        return [next_start < last, b.minimum(next_start + piece_stride(step), last), *joined]

    start = [b.scalar(0, INT64), b.full([0], 0, INT32), b.full([0], 0, FLOAT32)]
    return Best(*b.loop(b.scalar(True, BOOL), start, trip)[1:])
