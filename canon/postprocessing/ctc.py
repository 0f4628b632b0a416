"""Text from a recogniser's scores, by greedy CTC. Class 0 is the blank, and a space follows the characters."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from canon.builder import Builder
from canon.ir.dtypes import FLOAT32, INT32, UINT8
from canon.ir.graph import Value
from canon.ir.sizes import Size


class Best(NamedTuple):
    """The likeliest class at each step, as int32, and its score."""

    classes: Value
    scores: Value


def best_of(b: Builder, scores: Value) -> Best:
    classes = b.arg_reduce("max", scores, -1, keepdims=True)
    return Best(b.create_cast(classes[..., 0], INT32), b.gather_elements(scores, classes, -1)[..., 0])


def spell(b: Builder, best: Best, characters: Sequence[str]) -> tuple[Value, Value]:
    """From [lines, steps], give the text as UTF-8 in uint8[lines, bytes] with zeros after it, and its mean score."""
    classes = best.classes
    is_new = b.create_cast(~b.equal(classes, b.pad(classes, {1: (1, 0)})[:, :-1]) & (classes > 0), INT32)
    spelt = b.create_cast(b.gather(b.create_const(_spellings(characters)), classes * is_new), INT32)
    text = _zeros_last(b, b.reshape(spelt, [spelt.shape[0], spelt.shape[1] * spelt.shape[2]]))
    weights = b.create_cast(is_new, FLOAT32)
    mean = b.reduce("sum", best.scores * weights, [1]) / b.maximum(b.reduce("sum", weights, [1]), 1)
    return b.create_cast(text, UINT8), mean


def _spellings(characters: Sequence[str]) -> np.ndarray:
    encoded = np.array([text.encode() for text in ("", *characters, " ")])
    return encoded.view(UINT8).reshape(len(encoded), -1)


def _zeros_last(b: Builder, rows: Value) -> Value:
    count = rows.shape[1]
    places = b.arange(count, dtype=FLOAT32) + b.create_cast(b.equal(rows, 0), FLOAT32) * count
    return b.gather_elements(rows, b.top_k(places, count, largest=False)[1], 1)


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
