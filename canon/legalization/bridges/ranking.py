"""TopK for a runtime that cannot sort, by counting how many elements come before each.

Counting is quadratic, so it is done only among a few times k candidates. The best k elements of a row lie in the k
blocks with the best leaders, and those blocks are found in the same way. So the work is about n + k * k * log(n).
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from canon.builder import Builder
from canon.ir import sizes
from canon.ir.abbreviation import abbreviated
from canon.ir.dtypes import FLOAT32, INT64, is_float
from canon.ir.graph import Node, Value
from canon.legalization.bridges.sorting import comparable
from canon.legalization.bridging import bridging
from canon.patterns.rewriting import NO_MATCH, Declined, Replacement
from canon.primitives.indexing import TopK

# How many pairs one step compares, where k leaves a choice, and how many it may compare at most.
_USUAL_PAIRS, _MOST_PAIRS = 1 << 18, 1 << 24
# What a dynamic size is planned for. A larger one only takes more work.
_MANY_ROWS, _LONG_ROW = 64, 1 << 19


@bridging(TopK)
def top_k_by_counting(b: Builder, node: Node[TopK]) -> Replacement:
    op, (x, k) = node.op, node.inputs
    (count,) = b.integers(k)
    if count == 0:
        return NO_MATCH
    if not isinstance(count, int):
        return Declined("without a kernel for it, the number of results must be fixed")
    x = b.move_axis(x, op.axis, -1)
    rows, length = sizes.product(x.shape[:-1]), x.shape[-1]
    planned_rows = rows if isinstance(rows, int) else _MANY_ROWS
    planned_length = length if isinstance(length, int) else _LONG_ROW
    if (rows if isinstance(rows, int) else 1) * min(2 * count, planned_length) ** 2 > _MOST_PAIRS:
        return Declined(f"without a kernel for it, {count} results take too much memory")
    block = max(2, math.isqrt(_USUAL_PAIRS // max(planned_rows, 1)) // count)
    table = b.require_at_least(b.reshape(x, (rows, length)), length, count, f"there are {count} elements to take")
    keys = comparable(b, table) if is_float(x.dtype) else table
    ranking = _Ranking(b, count, block, op.largest)
    chosen = ranking.best(keys, planned_length)
    index = b.gather_elements(chosen, ranking.order(b.gather_elements(keys, chosen, 1)), 1)
    results = b.gather_elements(table, index, 1), index
    return [b.move_axis(b.reshape(result, (*x.shape[:-1], count)), -1, op.axis) for result in results]


@dataclass(frozen=True)
class _Ranking:
    """Keys are [rows, length], and of equal ones the first is the better. Counts are held in float32."""

    b: Builder
    count: int
    # The number of elements in a block.
    block: int
    largest: bool

    def best(self, keys: Value, planned_length: int) -> Value:
        """Give the positions of the best keys, from left to right."""
        b, (rows, length) = self.b, keys.shape
        if planned_length <= self.count * self.block:
            return self._best_of_few(keys)
        # The blocks are filled up with the worst key, which from the right beats no other.
        blocks = sizes.maximum(abbreviated(length) // self.block + 1, self.count)
        worst = b.reduce("min" if self.largest else "max", keys, [1], keepdims=True)
        keys = b.concat([keys, b.expand(worst, (rows, self.count * self.block))], 1)
        keys = b.gather(keys, b.arange(blocks * self.block), 1)
        leaders = b.reduce("max" if self.largest else "min", b.reshape(keys, (rows, blocks, self.block)), [2])
        starts = self.best(leaders, max(planned_length // self.block + 1, self.count)) * self.block
        candidates = b.reshape(starts[:, :, None] + b.arange(self.block), (rows, self.count * self.block))
        return b.gather_elements(candidates, self._best_of_few(b.gather_elements(keys, candidates, 1)), 1)

    def order(self, keys: Value) -> Value:
        """Give the positions of `count` keys, from the best to the worst."""
        b, steps = self.b, self._steps()
        distinct = self._betters(keys) * self.count + steps
        places = self._how_many(distinct[:, None, :] < distinct[:, :, None])
        return b.arg_reduce("min", b.abs(places[:, None, :] - steps[:, None]), 2)

    def _best_of_few(self, keys: Value) -> Value:
        b, betters = self.b, self._betters(keys)
        # The keys that tie with the last one to be taken have this many betters. The first of them fill what is left.
        last = b.reduce("max", betters * b.create_cast(betters < self.count, FLOAT32), [1], keepdims=True)
        sure, tied = b.create_cast(betters < last, FLOAT32), b.create_cast(b.equal(betters, last), FLOAT32)
        taken_so_far = b.cumsum(sure, 1) + b.minimum(b.cumsum(tied, 1), self.count - last)
        passed = self._how_many(taken_so_far[:, None, :] < self._steps()[:, None] + 1)
        return b.create_cast(b.clip(passed, 0, b.scalar(keys.shape[1] - 1, FLOAT32)), INT64)

    def _betters(self, keys: Value) -> Value:
        own, others = keys[:, :, None], keys[:, None, :]
        return self._how_many(own < others if self.largest else others < own)

    def _how_many(self, holds: Value) -> Value:
        return self.b.reduce("sum", self.b.create_cast(holds, FLOAT32), [2])

    def _steps(self) -> Value:
        return self.b.arange(self.count, dtype=FLOAT32)
