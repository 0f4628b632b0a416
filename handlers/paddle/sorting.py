"""Sorting, and what is found by it."""

from __future__ import annotations

from typing import Literal

import numpy as np

from canon.builder import Builder
from canon.ir import sizes
from canon.ir.dtypes import FLOAT32, INT32, INT64, is_float
from canon.ir.graph import Value
from canon.ir.sizes import Size
from canon.ir.types import normalize_axis
from canon.registry import fixed, handler, legacy, pir

_WITH_INDICES = ("Out", "Indices")


# Sorted results will do where any order is allowed.
@handler(
    pir("pd_op.topk", ignore=["sorted"]),
    *(legacy(op, k=("K", "k"), outputs=_WITH_INDICES, ignore=["sorted"]) for op in ("top_k", "top_k_v2")),
)
def top_k(b: Builder, x: Value, k: Size = 1, *, axis: int = -1, largest: bool = True) -> tuple[Value, Value]:
    return b.top_k(x, k, axis, largest=largest) if x.rank else (x, b.scalar(0, INT64))


@handler(pir("pd_op.argsort", ignore=["stable"]), legacy("argsort", outputs=_WITH_INDICES, ignore=["stable"]))
def argsort(b: Builder, x: Value, *, axis: int = -1, descending: bool = False) -> tuple[Value, Value]:
    """Equal values always keep their order."""
    return top_k(b, x, x.shape[normalize_axis(axis, x.rank)] if x.rank else 1, axis=axis, largest=descending)


@handler("pd_op.kthvalue", legacy("kthvalue", outputs=_WITH_INDICES))
def kthvalue(b: Builder, x: Value, *, k: int = 1, axis: int = -1, keepdim: bool = False) -> tuple[Value, ...]:
    smallest = top_k(b, x, k, axis=axis, largest=False)
    last = b.create_const([k - 1] if keepdim else k - 1, INT64)
    return tuple(b.gather(part, last, axis) for part in smallest) if x.rank else smallest


@handler("pd_op.mode", legacy("mode", outputs=_WITH_INDICES))
def mode(b: Builder, x: Value, *, axis: int = -1, keepdim: bool = False) -> tuple[Value, ...]:
    """The smallest of the most frequent values, and where it last occurs."""
    if x.rank == 0:
        return argsort(b, x)
    values, order = argsort(b, b.move_axis(x, axis, -1))
    counts = b.reduce("sum", b.create_cast(b.equal(values[..., None], values[..., None, :]), INT64), [-1])
    first = b.arg_reduce("max", counts, -1, keepdims=True)
    last = first + b.gather_elements(counts, first, -1) - 1
    found = (b.gather_elements(part, last, -1) for part in (values, order))
    return tuple(b.move_axis(part, -1, axis) if keepdim else b.squeeze(part, [-1]) for part in found)


@handler("pd_op.median", pir("pd_op.nanmedian", skips_nan=fixed(True)))
def median(
    b: Builder,
    x: Value,
    *,
    axis: list[int] | None = None,
    keepdim: bool = True,
    mode: Literal["avg", "min"] = "avg",
    skips_nan: bool = False,
) -> tuple[Value, Value | None]:
    """Of an even count, "avg" takes the mean of the middle two, and "min" the lower one. NaN wins unless skipped."""
    reduced = [normalize_axis(each, x.rank) for each in axis] if axis and x.rank else list(range(x.rank))
    kept = [each for each in range(x.rank) if each not in reduced]
    size = sizes.product(x.shape[each] for each in reduced)
    rows = b.reshape(b.transpose(x, kept + reduced), [*(x.shape[each] for each in kept), size])
    if is_float(x.dtype):  # The median of nothing is NaN.
        rows = b.pad(rows, {-1: (0, sizes.maximum(1 - size, 0))}, np.nan)
    values, order = argsort(b, rows)  # NaN sorts last.
    count = b.reduce("sum", b.create_cast(b.equal(rows, rows), INT64), [-1], keepdims=True)
    lower, upper = b.maximum(count - 1, 0) / 2, count / 2
    if not skips_nan:
        lower, upper = (b.where(count < size, count, place) for place in (lower, upper))
    middle = b.gather_elements(values, lower, -1)
    if mode == "avg":
        dtype = x.dtype if is_float(x.dtype) or skips_nan else FLOAT32
        middle = (b.create_cast(middle, dtype) + b.create_cast(b.gather_elements(values, upper, -1), dtype)) / 2
    shape = [1 if each in reduced else n for each, n in enumerate(x.shape) if keepdim or each in kept]
    where = b.reshape(b.gather_elements(order, lower, -1), shape)
    return b.reshape(middle, shape), where if mode == "min" and not skips_nan else None


@handler("pd_op.searchsorted", legacy("searchsorted"))
def searchsorted(
    b: Builder, sorted_sequence: Value, values: Value, *, out_int32: bool = False, right: bool = False
) -> Value:
    """Count the edges that do not lie after each value. NaN lies after them all."""
    dtype = np.promote_types(sorted_sequence.dtype, values.dtype)
    edges, sought = b.create_cast(sorted_sequence, dtype), b.create_cast(values, dtype)[..., None]
    edges = edges[..., None, :] if edges.rank > 1 else edges
    after = b.create_cast(sought < edges if right else sought <= edges, INT32)
    return b.create_cast(edges.shape[-1] - b.reduce("sum", after, [-1]), INT32 if out_int32 else INT64)
