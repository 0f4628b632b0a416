"""From numbered pieces of text to UTF-8."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from canon.builder import Builder
from canon.ir.dtypes import FLOAT32, INT32, UINT8
from canon.ir.graph import Value


def spelt(b: Builder, numbers: Value, pieces: Sequence[str]) -> Value:
    """Join the pieces that each row of [lines, steps] names, into uint8[lines, bytes] with zeros after the text."""
    encoded = np.array([piece.encode() for piece in pieces])
    table = b.create_const(encoded.view(UINT8).reshape(len(encoded), -1))
    codes = b.create_cast(b.gather(table, numbers), INT32)
    rows = b.reshape(codes, [codes.shape[0], codes.shape[1] * codes.shape[2]])
    return b.create_cast(zeros_last(b, rows), UINT8)


def zeros_last(b: Builder, rows: Value) -> Value:
    return b.gather_elements(rows, flagged_last(b, b.equal(rows, 0)), 1)


def flagged_last(b: Builder, flags: Value) -> Value:
    """Give the places of each row in their order, but with those that are flagged after the others."""
    count = flags.shape[1]
    places = b.arange(count, dtype=FLOAT32) + b.create_cast(flags, FLOAT32) * count
    return b.top_k(places, count, largest=False)[1]


def mean_where(b: Builder, flags: Value, scores: Value) -> Value:
    """Give the mean score of the flagged steps of each row, or 0."""
    weights = b.create_cast(flags, FLOAT32)
    return b.reduce("sum", scores * weights, [1]) / b.maximum(b.reduce("sum", weights, [1]), 1)
