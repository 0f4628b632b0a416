"""Reductions, and the indices of extremes."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np

from canon.builder import Builder
from canon.errors import Unsupported
from canon.frontend.parameters import PaddleDType
from canon.frontend.spelling import Place, Spelling
from canon.handlers.paddle.binary import is_nan
from canon.ir import sizes
from canon.ir.dtypes import BOOL, INT8, INT16, INT32, INT64, UINT8, is_inexact
from canon.ir.graph import Value
from canon.ir.sizes import Size
from canon.ir.types import normalize_axis
from canon.primitives.elementwise import Cast
from canon.primitives.reduce import Reduce, Reduction
from canon.registry import fixed, handler, legacy, pir


def over_axes(b: Builder, x: Value, axes: Sequence[Size] | None, function: Callable[[list[int]], Value]) -> Value:
    """Call a function with these axes of x, or all of them for none. Axes known only at run time become branches."""
    if not axes or not x.rank:
        return function(list(range(x.rank)))
    known = [normalize_axis(axis, x.rank) for axis in axes if isinstance(axis, int)]
    if len(known) == len(axes):
        return function(sorted(set(known)))
    choices = [c for c in itertools.combinations(range(x.rank), len(axes)) if set(known) <= set(c)]
    if len(axes) == 1:
        chosen = axes[0] % x.rank
    else:
        # Each set of axes is one bit mask, in whatever order they are listed.
        by_mask = np.zeros(2**x.rank, INT64)
        by_mask[[sum(2**axis for axis in choice) for choice in choices]] = range(len(choices))
        bits = b.gather(b.create_const(2 ** np.arange(x.rank), INT64), b.size_tensor(axes))
        (chosen,) = b.integers(b.gather(b.create_const(by_mask), b.reduce("sum", bits)))

    def branch(choice: Sequence[int]) -> list[Value]:
        return [function(list(choice))]

    return b.switch(chosen, [functools.partial(branch, choice) for choice in choices])[0]


def reduced(b: Builder, how: Reduction, x: Value, axes: Sequence[int], keepdim: bool = False) -> Value:
    """`b.reduce`, for integers of any size too."""
    if is_inexact(x.dtype) or how in ("max", "min"):
        return b.reduce(how, x, axes, keepdim)
    if x.dtype == BOOL:
        return b.reduce("min" if how == "prod" else "max", x, axes, keepdim)
    if how == "mean":
        return reduced(b, "sum", x, axes, keepdim) / sizes.product(x.shape[axis] for axis in axes)
    # Sizes, and sums of masks and of widened integers, are small enough for the plain op.
    widened = isinstance(x.producer.op, Cast) and x.producer.inputs[0].dtype in (BOOL, INT8, UINT8, INT16, INT32)
    huge = x.type.content is None and (how == "prod" or not (widened or x.dtype.itemsize < 4))
    return b.create_base_op(Reduce, [x], how=how, axes=tuple(axes), keepdims=keepdim, huge=huge)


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
    def along(axes: list[int]) -> Value:
        peak = b.reduce("max", x, axes, keepdims=True)
        peak = b.where(b.abs(peak) < math.inf, peak, 0)
        result = b.log(b.reduce("sum", b.exp(x - peak), axes, keepdims=True)) + peak
        return result if keepdim else b.squeeze(result, axes)

    return over_axes(b, x, None if reduce_all else axis, along)


@handler("pd_op.reduce_as")
def reduce_as(b: Builder, x: Value, target: Value) -> Value:
    """Sum over the axes along which the target would broadcast to x."""
    extra = x.rank - target.rank
    pairs = list(enumerate(zip(x.shape[extra:], target.shape, strict=True)))
    if any(size != own and not isinstance(size, int) for _, (own, size) in pairs):
        raise Unsupported("the target's dynamic sizes decide which axes are summed", "fix them with --input-shape")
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
