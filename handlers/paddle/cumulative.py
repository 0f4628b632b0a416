"""Running sums, products and extremes."""

from __future__ import annotations

import numpy as np

from canon.builder import Builder
from canon.frontend.parameters import PaddleDType
from canon.handlers.shared.cumulative import running, running_log_sum_exp
from canon.handlers.shared.floats import is_nan
from canon.handlers.shared.reductions import over_axes
from canon.ir import sizes
from canon.ir.dtypes import INT64, is_float
from canon.ir.graph import Value
from canon.ir.sizes import Size
from canon.ir.types import normalize_axis
from canon.primitives.scan import running_product, scan
from canon.registry import fixed, handler, legacy, pir


def _unless_single(b: Builder, x: Value, sums: Value) -> Value:
    """Paddle hands back a tensor of one element as it is, even where the sum should exclude that element."""
    if any(sizes.differ(size, 1) for size in x.shape):
        return sums
    return b.where(b.equal(x.type.numel, 1), x, sums)


@handler("pd_op.cumsum", legacy("cumsum"))
def cumsum(
    b: Builder, x: Value, axis: Size = -1, *, flatten: bool = False, exclusive: bool = False, reverse: bool = False
) -> Value:
    if flatten:
        x, axis = b.flatten(x), 0
    if not x.rank:
        return x
    sums = over_axes(b, x, [axis], lambda axes: b.cumsum(x, axes[0], exclusive=exclusive, reverse=reverse))
    return _unless_single(b, x, sums) if exclusive else sums


@handler("pd_op.cumprod", legacy("cumprod"))
def cumprod(b: Builder, x: Value, *, dim: int, exclusive: bool = False, reverse: bool = False) -> Value:
    return running(b, lambda x, axis: running_product(b, x, axis), x, dim, 1 if exclusive else None, reverse)


@handler("pd_op.logcumsumexp", legacy("logcumsumexp"))
def logcumsumexp(
    b: Builder, x: Value, *, axis: int = -1, flatten: bool = False, exclusive: bool = False, reverse: bool = False
) -> Value:
    if flatten:
        x, axis = b.flatten(x), 0
    start = float(np.finfo(x.dtype).min) if exclusive else None
    sums = running(b, lambda x, axis: running_log_sum_exp(b, x, axis), x, axis, start, reverse)
    return _unless_single(b, x, sums) if exclusive else sums


@handler(
    pir("pd_op.cummax", largest=fixed(True)),
    pir("pd_op.cummin", largest=fixed(False)),
    legacy("cummax", outputs=["out", "indices"], largest=fixed(True)),
    legacy("cummin", outputs=["out", "indices"], largest=fixed(False)),
)
def running_extreme(
    b: Builder, x: Value, *, largest: bool, axis: int = -1, dtype: PaddleDType = INT64
) -> tuple[Value, Value]:
    """The last of equal values wins, and NaN beats any number."""
    if not x.rank:
        return x, b.scalar(0, dtype)

    def better(old: Value, old_index: Value, new: Value, new_index: Value) -> list[Value]:
        wins = old <= new if largest else new <= old
        if is_float(x.dtype):
            wins |= is_nan(b, new)
        return [b.where(wins, new, old), b.where(wins, new_index, old_index)]

    axis = normalize_axis(axis, x.rank)
    positions = b.expand(b.unsqueeze(b.arange(x.shape[axis]), range(1, x.rank - axis)), x.shape)
    values, indices = scan(b, better, [x, positions], axis)
    return values, b.create_cast(indices, dtype)
