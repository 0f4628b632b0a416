"""Running results along an axis, in either direction."""

from __future__ import annotations

import math
from collections.abc import Callable

from canon.builder import Builder
from canon.ir.graph import Value
from canon.ir.types import normalize_axis
from canon.primitives.activation import Softplus
from canon.primitives.scan import scan


def running(
    b: Builder, forwards: Callable[[Value, int], Value], x: Value, axis: int, start: float | None, reverse: bool
) -> Value:
    """Run an inclusive, forward scan either way. With a `start` it is exclusive, and begins with that."""
    if not x.rank:
        return x
    axis = normalize_axis(axis, x.rank)
    direction = {axis: slice(None, None, -1 if reverse else 1)}
    result = forwards(b.slice(x, direction), axis)
    if start is not None:
        first = b.full(result.type.with_size(axis, 1).shape, start, x.dtype)
        result = b.slice(b.concat([first, result], axis), {axis: slice(-1)})
    return b.slice(result, direction)


def running_log_sum_exp(b: Builder, x: Value, axis: int) -> Value:
    def log_add_exp(earlier: Value, later: Value) -> list[Value]:
        peak = b.maximum(earlier, later)
        return [b.where(b.abs(peak) < math.inf, peak + b.create_base_op(Softplus, [-b.abs(earlier - later)]), peak)]

    return scan(b, log_add_exp, [x], axis)[0]
