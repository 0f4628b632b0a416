"""Text from a recogniser's scores, by greedy CTC. Class 0 is the blank, and a space follows the characters."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from canon.builder import Builder
from canon.ir.dtypes import FLOAT32, INT32
from canon.ir.graph import Value
from canon.ir.sizes import Size
from canon.postprocessing.right_to_left import has_right_to_left, in_reading_order
from canon.postprocessing.spelling import mean_where, spelt, zeros_last


class Best(NamedTuple):
    """The likeliest class at each step, as int32, and its score."""

    classes: Value
    scores: Value


def best_of(b: Builder, scores: Value) -> Best:
    classes = b.arg_reduce("max", scores, -1, keepdims=True)
    return Best(b.create_cast(classes[..., 0], INT32), b.gather_elements(scores, classes, -1)[..., 0])


def collapsed(b: Builder, best: Best) -> tuple[Value, Value]:
    """From [lines, steps], give the classes with blanks in place of repeats, and the mean score of the others."""
    classes = best.classes
    is_new = ~b.equal(classes, b.pad(classes, {1: (1, 0)})[:, :-1]) & (classes > 0)
    return classes * b.create_cast(is_new, INT32), mean_where(b, is_new, best.scores)


def spell(b: Builder, best: Best, characters: Sequence[str]) -> tuple[Value, Value]:
    """From [lines, steps], give the text as UTF-8 in uint8[lines, bytes] with zeros after it, and its mean score."""
    (classes, score), pieces = collapsed(b, best), ["", *characters, " "]
    if has_right_to_left(pieces):
        classes, pieces = in_reading_order(b, zeros_last(b, classes), pieces)
    return spelt(b, classes, pieces), score


def seam(b: Builder, left: Value, right: Value, first: Size) -> Size:
    """Choose the step from which a piece of a line counts. Its classes start at the step `first` of those before it.

    Where both read the same on either side, no character is lost or doubled. The middle is furthest from a cut one.
    """
    count, shared = right.shape[0], left.shape[0] - first
    steps = b.arange(count)
    differs = b.create_cast(~b.equal(b.gather(b.pad(left, {0: (0, count)}), steps + first), right), FLOAT32)
    places = b.create_cast(steps, FLOAT32)
    badness = (differs + b.pad(differs[:-1], {0: (1, 0)})) * count + b.abs(places - b.scalar(shared, FLOAT32) / 2)
    is_between = (places > 0) & (places < shared)
    return b.integers(b.arg_reduce("min", b.where(is_between, badness, 4 * count), 0))[0]
