"""Shifts and the complement, by arithmetic. A shift by an amount out of range moves every bit out."""

from __future__ import annotations

import numpy as np

from canon.builder import Builder
from canon.ir.dtypes import BOOL, INT64, highest
from canon.ir.graph import Value


def complement(b: Builder, x: Value) -> Value:
    return ~x if x.dtype == BOOL else (-1 if x.dtype.kind == "i" else highest(x.dtype)) - x


def _by_amount(b: Builder, table: list[int], amount: Value) -> Value:
    """Look up int64 numbers, wrapped, by a shift's amount. The last one serves every amount that is out of range."""
    amount, width = b.create_cast(amount, INT64), len(table) - 1
    index = b.where((amount < 0) | (amount > width), width, amount)
    return b.gather(b.create_const(np.array([n % 2**64 for n in table], np.uint64).view(INT64)), index)


def shifted_left(b: Builder, x: Value, y: Value) -> Value:
    factors = [2**n for n in range(8 * x.dtype.itemsize + 1)]
    return b.create_cast(b.create_cast(x, INT64) * _by_amount(b, factors, y), x.dtype)


def shifted_right(b: Builder, x: Value, y: Value, *, is_arithmetic: bool = True) -> Value:
    amounts, wide = range(8 * x.dtype.itemsize + 1), b.create_cast(x, INT64)
    # In two divisions, since 2 ** 63 is no int64.
    shifted = wide // _by_amount(b, [2 ** (n // 2) for n in amounts], y)
    shifted //= _by_amount(b, [2 ** (n - n // 2) for n in amounts], y)
    if not is_arithmetic and x.dtype.kind == "i":
        # Carry away the ones that the sign has brought in.
        shifted += b.where(wide < 0, _by_amount(b, [2**n for n in reversed(amounts)], y), 0)
    return b.create_cast(shifted, x.dtype)
