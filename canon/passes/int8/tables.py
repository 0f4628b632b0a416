"""Weights as one byte each, which picks one of 256 floats. That serves a runtime that has no scale for each channel."""

from __future__ import annotations

import numpy as np

from canon.ir.dtypes import FLOAT32, UINT8, Array

ENTRIES = 256
# With no more weights than a table has bytes, float16 is as small.
TOO_FEW_FOR_A_TABLE = ENTRIES * FLOAT32.itemsize
# The table is fitted to at most about this many weights, in so many rounds.
_FITTED, _ROUNDS = 1 << 18, 8
# A channel counts as at least this share of a typical one, so that dead ones do not take up the table.
_FAINTEST, _DEAD = 1 / 16, 1e-6


def codes_and_table(weight: Array, peaks: Array) -> tuple[Array, Array]:
    """Each channel's error counts against its own largest weight, which `peaks` gives. Zeros stay exact."""
    typical = np.median(peaks[peaks >= _DEAD * peaks.max()])
    peaks = np.maximum(peaks, _FAINTEST * typical).astype(np.float64)
    drawn = np.random.default_rng(0).integers(weight.size, size=_FITTED) if weight.size > _FITTED else slice(None)
    numbers, importance = weight.ravel()[drawn], np.broadcast_to(peaks**-2, weight.shape).flat[drawn]
    order = np.argsort(numbers)
    inner = _levels(numbers[order].astype(np.float64), importance[order], ENTRIES - 3)
    table = np.unique(np.array([weight.min(), 0, *inner, weight.max()], FLOAT32))
    return _nearest(table, weight).astype(UINT8), table


def _levels(numbers: Array, importance: Array, count: int) -> Array:
    """Lloyd's algorithm on sorted numbers. It starts near its end: as dense as the cube root of their density."""
    lengths = np.cumsum(np.cbrt(importance * np.diff(numbers, prepend=numbers[0]) ** 2))
    levels = np.unique(numbers[np.searchsorted(lengths, (np.arange(count) + 0.5) / count * lengths[-1])])
    for _ in range(_ROUNDS):
        cells = _nearest(levels, numbers)
        masses, moments = np.bincount(cells, importance), np.bincount(cells, importance * numbers)
        levels = moments[masses > 0] / masses[masses > 0]
    return levels


def _nearest(levels: Array, numbers: Array) -> Array:
    return np.searchsorted(levels[:-1] / 2 + levels[1:] / 2, numbers)
