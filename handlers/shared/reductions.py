"""Reductions along axes that may be known only at run time."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np

from canon.builder import Builder
from canon.ir import sizes
from canon.ir.dtypes import BOOL, INT8, INT16, INT32, INT64, UINT8, is_inexact
from canon.ir.graph import Value
from canon.ir.sizes import Size
from canon.ir.types import normalize_axis
from canon.primitives.elementwise import Cast
from canon.primitives.reduce import Reduce, Reduction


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


def log_sum_exp(b: Builder, x: Value, axes: Sequence[int], keepdim: bool) -> Value:
    peak = b.reduce("max", x, axes, keepdims=True)
    peak = b.where(b.abs(peak) < math.inf, peak, 0)
    result = b.log(b.reduce("sum", b.exp(x - peak), axes, keepdims=True)) + peak
    return result if keepdim else b.squeeze(result, axes)
