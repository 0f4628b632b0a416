"""Reductions, and the indices of extremes."""

from __future__ import annotations

from typing import Literal

from canon.builder import Builder
from canon.errors import Unsupported
from canon.frontend.parameters import PaddleDType
from canon.frontend.spelling import Place, Spelling
from canon.handlers.shared.floats import is_nan
from canon.handlers.shared.reductions import log_sum_exp, over_axes, reduced
from canon.ir.dtypes import BOOL, INT32, INT64
from canon.ir.graph import Value
from canon.ir.sizes import Size
from canon.primitives.reduce import Reduction
from canon.registry import fixed, handler, legacy, pir


def legacy_reduction(op: str, **places: Place) -> Spelling:
    axis = ("AxisTensor", "AxisTensorList", "dim")
    unread = ["in_dtype"] if "dtype" in places else ["in_dtype", "out_dtype"]
    return legacy(op, outputs=["Out"], ignore=unread, axis=axis, keepdim="keep_dim", **places)


def _both(name: str, how: Reduction) -> tuple[Spelling, Spelling]:
    return pir(f"pd_op.{name}", how=fixed(how)), legacy_reduction(f"reduce_{name}", how=fixed(how), dtype="out_dtype")


@handler(
    *_both("mean", "mean"),
    *_both("prod", "prod"),
    *_both("max", "max"),
    *_both("amax", "max"),
    *_both("min", "min"),
    *_both("amin", "min"),
    pir("pd_op.mean_all", how=fixed("mean")),
    legacy("mean", how=fixed("mean")),
)
def reduce(
    b: Builder,
    x: Value,
    axis: list[Size] | None,
    *,
    how: Reduction,
    keepdim: bool = False,
    reduce_all: bool = False,
    dtype: PaddleDType | None = None,
) -> Value:
    x = x if dtype is None else b.create_cast(x, dtype)
    return over_axes(b, x, None if reduce_all else axis, lambda axes: reduced(b, how, x, axes, keepdim))


@handler("pd_op.sum", legacy_reduction("reduce_sum", dtype="out_dtype"))
def reduce_sum(
    b: Builder,
    x: Value,
    axis: list[Size] | None,
    *,
    keepdim: bool = False,
    reduce_all: bool = False,
    dtype: PaddleDType | None = None,
) -> Value:
    if dtype is None:
        dtype = INT64 if x.dtype in (BOOL, INT32) else x.dtype
    return reduce(b, x, axis, how="sum", keepdim=keepdim, reduce_all=reduce_all, dtype=dtype)


@handler("pd_op.nansum")
def nansum(
    b: Builder, x: Value, *, axis: list[Size] | None, keepdim: bool = False, dtype: PaddleDType | None = None
) -> Value:
    return reduce_sum(b, b.where(is_nan(b, x), 0, x), axis, keepdim=keepdim, dtype=dtype)


@handler(
    pir("pd_op.all", how=fixed("min")),
    pir("pd_op.any", how=fixed("max")),
    legacy_reduction("reduce_all", how=fixed("min")),
    legacy_reduction("reduce_any", how=fixed("max")),
)
def reduce_truth(
    b: Builder, x: Value, *, axis: list[Size] | None, how: Reduction, keepdim: bool = False, reduce_all: bool = False
) -> Value:
    return reduce(b, x, axis, how=how, keepdim=keepdim, reduce_all=reduce_all, dtype=BOOL)


@handler("pd_op.logsumexp", legacy("logsumexp"))
def logsumexp(
    b: Builder, x: Value, *, axis: list[Size] | None, keepdim: bool = False, reduce_all: bool = False
) -> Value:
    return over_axes(b, x, None if reduce_all else axis, lambda axes: log_sum_exp(b, x, axes, keepdim))


@handler("pd_op.reduce_as")
def reduce_as(b: Builder, x: Value, target: Value) -> Value:
    """Sum over the axes along which the target would broadcast to x."""
    extra = x.rank - target.rank
    pairs = list(enumerate(zip(x.shape[extra:], target.shape, strict=True)))
    if any(size != own and not isinstance(size, int) for _, (own, size) in pairs):
        raise Unsupported("the target's dynamic shapes decide which axes are summed", "set a fixed --input-shape")
    axes = [*range(extra), *(extra + axis for axis, (_, size) in pairs if size == 1)]
    x = b.create_cast(x, INT64) if x.dtype in (BOOL, INT32) else x
    return b.squeeze(reduced(b, "sum", x, axes, keepdim=True), range(extra))


@handler(
    pir("pd_op.argmax", how=fixed("max")),
    pir("pd_op.argmin", how=fixed("min")),
    legacy("arg_max", how=fixed("max")),
    legacy("arg_min", how=fixed("min")),
)
def arg_extreme(
    b: Builder,
    x: Value,
    axis: Size = 0,
    *,
    how: Literal["max", "min"],
    keepdims: bool = False,
    flatten: bool = False,
    dtype: PaddleDType = INT64,
) -> Value:
    if flatten or not x.rank:
        kept = x.rank if flatten else 1
        index = b.reshape(b.arg_reduce(how, b.flatten(x), 0), [1] * kept if keepdims else [])
    else:
        index = over_axes(b, x, [axis], lambda axes: b.arg_reduce(how, x, axes[0], keepdims))
    return b.create_cast(index, dtype)


@handler(pir("pd_op.max_with_index", how=fixed("max")), pir("pd_op.min_with_index", how=fixed("min")))
def extreme_with_index(
    b: Builder, x: Value, dim: Size, *, how: Literal["max", "min"], keepdim: bool = False, flatten: bool = False
) -> tuple[Value, Value]:
    values = reduce(b, x, [dim], how=how, keepdim=keepdim, reduce_all=flatten)
    return values, arg_extreme(b, x, dim, how=how, keepdims=keepdim and x.rank > 0, flatten=flatten)
