"""Reductions, the indices of extremes, and running results."""

from __future__ import annotations

import functools
import typing
from collections.abc import Callable, Sequence
from typing import Literal, TypeAlias

from canon.builder import Builder
from canon.handlers.shared.cumulative import running, running_log_sum_exp
from canon.handlers.shared.floats import widened
from canon.handlers.shared.reductions import log_sum_exp, over_axes, reduced
from canon.ir.dtypes import FLOAT64, is_float
from canon.ir.graph import Value
from canon.ir.sizes import Size
from canon.ir.types import normalize_axis
from canon.primitives.reduce import Reduction
from canon.primitives.scan import running_product
from canon.registry import fixed, handler, onnx

# A function of the builder, the tensor, its axes, and whether to keep those.
Formula: TypeAlias = Callable[[Builder, Value, Sequence[int], bool], Value]


def _plain(how: Reduction) -> Formula:
    return lambda b, x, axes, keep: reduced(b, how, x, axes, keep)


def _in_floats(formula: Formula) -> Formula:
    def widely(b: Builder, x: Value, axes: Sequence[int], keep: bool) -> Value:
        real = widened(b, x) if is_float(x.dtype) else b.create_cast(x, FLOAT64)
        return b.create_cast(formula(b, real, axes, keep), x.dtype)

    return widely


_FORMULAS: dict[str, Formula] = {
    **{how.title(): _plain(how) for how in typing.get_args(Reduction)},
    "SumSquare": lambda b, x, axes, keep: reduced(b, "sum", x * x, axes, keep),
    "L1": lambda b, x, axes, keep: reduced(b, "sum", b.abs(x), axes, keep),
    "L2": _in_floats(lambda b, x, axes, keep: b.sqrt(b.reduce("sum", x * x, axes, keep))),
    "LogSum": _in_floats(lambda b, x, axes, keep: b.log(b.reduce("sum", x, axes, keep))),
    "LogSumExp": _in_floats(log_sum_exp),
}


@handler(*(onnx(f"Reduce{name}", name=fixed(name)) for name in _FORMULAS))
def reduce(
    b: Builder,
    x: Value,
    axes: list[Size] | None,
    *,
    name: str,
    keepdims: bool = True,
    noop_with_empty_axes: bool = False,
) -> Value:
    """With no axis to reduce, the rest of a formula still applies."""
    formula = _FORMULAS[name]
    if noop_with_empty_axes and not axes:
        return formula(b, x, [], keepdims)
    return over_axes(b, x, axes, lambda chosen: formula(b, x, chosen, keepdims))


@handler(onnx("ArgMax", how=fixed("max")), onnx("ArgMin", how=fixed("min")))
def arg_extreme(
    b: Builder,
    x: Value,
    *,
    how: Literal["max", "min"],
    axis: int = 0,
    keepdims: bool = True,
    select_last_index: bool = False,
) -> Value:
    if not select_last_index:
        return b.arg_reduce(how, x, axis, keepdims)
    from_the_end = b.arg_reduce(how, b.slice(x, {axis: slice(None, None, -1)}), axis, keepdims)
    return b.sub(x.shape[axis] - 1, from_the_end)


@handler(onnx("CumSum"))
def cumsum(b: Builder, x: Value, axis: Size, *, exclusive: bool = False, reverse: bool = False) -> Value:
    return over_axes(b, x, [axis], lambda axes: b.cumsum(x, axes[0], exclusive=exclusive, reverse=reverse))


@handler(onnx("CumProd"))
def cumprod(b: Builder, x: Value, axis: Size, *, exclusive: bool = False, reverse: bool = False) -> Value:
    forwards, start = functools.partial(running_product, b), 1 if exclusive else None
    products = over_axes(b, x, [axis], lambda axes: running(b, forwards, widened(b, x), axes[0], start, reverse))
    return b.create_cast(products, x.dtype)


@handler(onnx("LogCumSumExp"))
def log_cumsum_exp(b: Builder, x: Value, *, axis: int = 0) -> Value:
    return b.create_cast(running_log_sum_exp(b, widened(b, x), normalize_axis(axis, x.rank)), x.dtype)
