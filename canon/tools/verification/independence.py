"""Gives different numbers to the sizes that a model leaves independent.

A file that confuses two sizes is right for as long as they are equal. No model says which of its sizes must be
equal, so the type rules are asked, which costs far less than a run.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Iterator, Mapping, Sequence

from canon.analysis.typical_sizes import Numbers
from canon.errors import CompileError
from canon.frontend.lowering import canonicalize
from canon.ir.graph import Graph
from canon.ir.sizes import Size

# For each set of sizes that start out equal.
_MOST_TRIALS = 16
# Image models need multiples of up to this.
_LARGEST_STEP = 32


def set_apart(graph: Graph, numbers: Numbers, settled: Collection[Size]) -> Numbers:
    """Move equal sizes to numbers of their own, where the model allows it. The settled ones stay."""
    sharing: dict[int, list[Size]] = {}
    for size, number in numbers.items():
        sharing.setdefault(number, []).append(size)
    groups = [group for group in sharing.values() if len(group) > 1]
    if groups and _type_checks(graph, numbers):
        for group in groups:
            numbers = _split(graph, numbers, group, settled)
    return numbers


def _split(graph: Graph, numbers: Numbers, group: Sequence[Size], settled: Collection[Size]) -> Numbers:
    together = set(group)
    for part in itertools.islice(_parts(group, settled), _MOST_TRIALS):
        if set(part) < together:
            moved = numbers | dict.fromkeys(part, _unused_number(numbers[part[0]], numbers))
            if _type_checks(graph, moved):
                numbers = moved
                together.difference_update(part)
    return numbers


def _parts(group: Sequence[Size], settled: Collection[Size]) -> Iterator[tuple[Size, ...]]:
    """Each size alone, and then several at once: a sequence can move only with its mask."""
    free = [size for size in reversed(group) if size not in settled]
    # With nothing settled, to move most of a group is the same as to move the rest.
    most = len(free) // 2 if len(free) == len(group) else len(free)
    for count in range(1, most + 1):
        yield from itertools.combinations(free, count)


def _unused_number(start: int, numbers: Numbers) -> int:
    """Give the next free number that the same powers of two divide."""
    step = math.gcd(start, _LARGEST_STEP)
    return next(number for number in itertools.count(start + step, step) if number not in numbers.values())


def _type_checks(graph: Graph, numbers: Mapping[Size, int]) -> bool:
    fixed = graph.clone()
    for value in fixed.inputs:
        value.type = value.type.with_shape(numbers.get(size, size) for size in value.shape)
    try:
        canonicalize(fixed)
    except CompileError:
        return False
    return True
