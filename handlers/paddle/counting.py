"""Which values occur, and how often."""

from __future__ import annotations

from canon.builder import Builder
from canon.frontend.parameters import PaddleDType
from canon.handlers.paddle.scattering import put_slices
from canon.ir import sizes
from canon.ir.dtypes import FLOAT32, FLOAT64, INT32, INT64
from canon.ir.graph import Value
from canon.ir.sizes import Size
from canon.primitives.base import as_tuple
from canon.primitives.unique import Unique
from canon.registry import handler, legacy, pir

# These say which results are wanted, and a result that nothing reads costs nothing.
_WANTED = ("return_index", "return_inverse", "return_counts")


@handler(
    pir("pd_op.unique", ignore=_WANTED), legacy("unique", outputs=("Out", "Indices", "Index", "Counts"), ignore=_WANTED)
)
def unique(
    b: Builder, x: Value, *, axis: int | None = None, dtype: PaddleDType = INT64, is_sorted: bool = False
) -> tuple[Value, ...]:
    rows = b.flatten(x) if axis is None else b.swap_axes(x, 0, axis)
    values, *positions = as_tuple(b.create_base_op(Unique, [rows], ascending=is_sorted))
    return b.swap_axes(values, 0, axis or 0), *(b.create_cast(part, dtype) for part in positions)


@handler(legacy("unique_with_counts", outputs=("Out", "Index", "Count")))
def unique_with_counts(b: Builder, x: Value, *, dtype: PaddleDType = INT64) -> tuple[Value, Value, Value]:
    values, _, inverse, counts = unique(b, x, dtype=dtype)
    return values, inverse, counts


@handler(
    pir("pd_op.unique_consecutive", ignore=_WANTED),
    legacy("unique_consecutive", outputs=("Out", "Index", "Counts"), ignore=_WANTED),
)
def unique_consecutive(
    b: Builder, x: Value, *, axis: int | None = None, dtype: PaddleDType = INT64
) -> tuple[Value, Value, Value]:
    rows = b.flatten(x) if axis is None else b.swap_axes(x, 0, axis)
    count = rows.shape[0]
    position = b.arange(count)
    changed = b.create_cast(~b.equal(rows, b.gather(rows, b.maximum(position - 1, 0))), INT32)
    starts_run = (b.reduce("sum", changed, range(1, rows.rank)) > 0) | b.equal(position, 0)
    starts = b.nonzero(starts_run)[0]
    lengths = b.concat([starts, b.size_tensor([count])], 0)[1:] - starts
    inverse = b.cumsum(b.create_cast(starts_run, INT64), 0) - 1
    return (
        b.swap_axes(b.gather(rows, starts), 0, axis or 0),
        b.create_cast(inverse, dtype),
        b.create_cast(lengths, dtype),
    )


@handler("pd_op.bincount", legacy("bincount"))
def bincount(b: Builder, x: Value, weights: Value | None = None, minlength: Size = 0) -> Value:
    if weights is None:
        amounts = b.scalar(1, INT64)
    else:
        amounts = b.create_cast(weights, FLOAT32 if weights.dtype == FLOAT32 else FLOAT64)
    (largest,) = b.integers(b.reduce("max", b.pad(x, {0: (0, 1)}, -1)))
    return put_slices(b, b.full([sizes.maximum(largest + 1, minlength)], 0, amounts.dtype), x, amounts, 0, "add")


@handler(pir("pd_op.histogram", low="min", high="max"), legacy("histogram", low="min", high="max"))
def histogram(
    b: Builder,
    x: Value,
    weight: Value | None = None,
    *,
    bins: int = 100,
    low: float = 0,
    high: float = 0,
    density: bool = False,
) -> Value:
    """Equal bounds stand for the range of the data. The last bin includes its upper edge."""
    x = b.flatten(x)
    first, last = b.scalar(low, x.dtype), b.scalar(high, x.dtype)
    if first.constant == last.constant:
        first, last = b.reduce("min", x), b.reduce("max", x)
        margin = b.create_cast(b.equal(first, last), x.dtype)
        first, last = first - margin, last + margin
    inside = (x >= first) & (x <= last)
    places = b.create_cast((b.where(inside, x, first) - first) * bins / (last - first), INT64)
    amounts = b.create_cast(inside, FLOAT32 if density else INT64)
    if weight is not None:
        amounts = b.where(inside, b.create_cast(b.flatten(weight), FLOAT32), 0)
    totals = put_slices(b, b.full([bins], 0, amounts.dtype), b.minimum(places, bins - 1), amounts, 0, "add")
    return totals * (bins / b.create_cast(last - first, FLOAT32) / b.reduce("sum", totals)) if density else totals
