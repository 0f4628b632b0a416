"""Gauss-Jordan elimination, since runtimes have no ops for inverses, determinants and linear systems."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from canon.builder import Builder
from canon.ir.dtypes import INT64
from canon.ir.graph import Value

# Up to these sizes the steps are written out, and not looped over. On a constant they then fold away.
_UNROLLED, _UNROLLED_CONSTANT = 4, 32


def eliminate(b: Builder, x: Value) -> Sequence[Value]:
    """Turn the leading square of x into the identity. Give x, and the pivots, negated where rows were swapped."""
    n = x.shape[-2]
    rows = b.arange(n)

    def step(k: Value, x: Value, pivots: Value) -> list[Value]:
        here, is_here = b.unsqueeze(k, [0]), b.equal(rows, k)
        best = b.arg_reduce("max", b.where(rows < k, -1, b.abs(b.gather(x, k, -1))), -1, keepdims=True)
        order = b.where(is_here, best, b.where(b.equal(rows, best), k, rows))
        x = b.gather_elements(x, b.expand(b.unsqueeze(order, [-1]), x.shape), -2)
        row = b.gather(x, here, -2)
        pivot = b.gather(row, k, -1)
        row /= b.unsqueeze(b.where(b.equal(pivot, 0), 1, pivot), [-1])
        x = b.where(b.unsqueeze(is_here, [-1]), row, x - b.gather(x, here, -1) * row)
        return [x, b.where(is_here, b.where(b.equal(best, k), pivot, -pivot), pivots)]

    state = [x, b.full(x.shape[:-1], 1, x.dtype)]
    if isinstance(n, int) and n <= (_UNROLLED if x.constant is None else _UNROLLED_CONSTANT):
        return functools.reduce(lambda state, k: step(b.scalar(k, INT64), *state), range(n), state)
    first, end = b.scalar(0, INT64), b.scalar(n, INT64)
    return b.loop(first < end, [first, *state], lambda k, *state: [k + 1 < end, k + 1, *step(k, *state)])[1:]
