"""Finds the few layers that must stay in float. It knows nothing of a layer but what the two measures say."""

from __future__ import annotations

import heapq
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from canon.answers import Agreement

Item = TypeVar("Item")


def most_sensitive_first(layers: Sequence[Item], distortion: Callable[[Sequence[Item]], float]) -> Iterator[Item]:
    """Quantize a run of layers alone, and halve the run that hurts most, until it is one layer.

    A culprit among n layers thus shows in about 2 log n trials, and harmless runs are never looked into.
    """
    runs = [(0.0, 0, len(layers))]
    while runs:
        _, start, stop = heapq.heappop(runs)
        if stop - start == 1:
            yield layers[start]
            continue
        for first, last in itertools.pairwise((start, (start + stop) // 2, stop)):
            # The worst layer of a run does between 1/n and all of its harm. This is the geometric mean.
            harm = distortion(layers[first:last]) / math.sqrt(last - first)
            heapq.heappush(runs, (-harm, first, last))


def fewest_in_float(
    ranked: Iterator[Item], most: int, agreement: Callable[[Sequence[Item]], Agreement], goal: float
) -> tuple[list[Item], Agreement]:
    """Give the shortest start of `ranked` that meets the goal in float, or else the one that comes nearest."""
    kept: list[Item] = []
    tried: dict[int, Agreement] = {}

    def suffices(count: int) -> bool:
        kept.extend(itertools.islice(ranked, max(count - len(kept), 0)))
        tried[count] = agreement(kept[:count])
        return tried[count].value >= goal

    too_few, count = -1, 0
    while not suffices(count):
        if count == most:
            best = max(tried, key=lambda count: tried[count].value)
            return kept[:best], tried[best]
        too_few, count = count, min(most, count + 1 + count // 2)
    while count - too_few > 1:
        middle = (too_few + count) // 2
        too_few, count = (too_few, middle) if suffices(middle) else (middle, count)
    return kept[:count], tried[count]
