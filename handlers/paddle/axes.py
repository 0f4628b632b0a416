"""Axes that are known only at run time."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from canon.builder import Builder
from canon.errors import InvalidOp
from canon.ir.dtypes import INT64
from canon.ir.graph import Value
from canon.ir.sizes import Size
from canon.ir.types import normalize_axis


def on_axis(
    b: Builder,
    axis: Size,
    rank: int,
    compute: Callable[[int], Sequence[Value]],
    fits: Callable[[int], bool] = lambda axis: True,
) -> list[Value]:
    """Give `compute(axis)`. An axis that is not a constant chooses, at run time, among those that fit."""
    if isinstance(axis, int):
        return list(compute(normalize_axis(axis, rank)))

    def among(first: int, *others: int) -> Sequence[Value]:
        if not others:
            return compute(first)
        chosen = b.equal(b.scalar(axis, INT64) % rank, first)
        return b.cond(chosen, functools.partial(compute, first), functools.partial(among, *others))

    if not (candidates := list(filter(fits, range(rank)))):
        raise InvalidOp("the operands' shapes fit no axis")
    return list(among(*candidates))
