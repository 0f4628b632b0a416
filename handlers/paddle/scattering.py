"""Elements written at the places that an index tensor gives."""

from __future__ import annotations

from typing import Literal

from canon.builder import Builder
from canon.errors import Unsupported
from canon.handlers.paddle.gathering import as_index
from canon.ir import sizes
from canon.ir.dtypes import BOOL, INT64, highest, is_float, lowest
from canon.ir.graph import Value
from canon.ir.types import broadcast_shapes, normalize_axis
from canon.primitives.indexing import Combination, ScatterElements
from canon.registry import fixed, handler, legacy, pir


def put_slices(b: Builder, x: Value, positions: Value, value: Value, axis: int, how: Combination = "none") -> Value:
    """Write at a vector of positions along one axis. The value is broadcast."""
    shape = x.type.with_size(axis, positions.shape[0]).shape
    value = b.expand(value, shape)
    if axis == 0 and how == "none":
        return b.scatter_nd(x, positions[:, None], value)
    index = b.expand(b.unsqueeze(positions, range(1, x.rank - axis)), shape)
    return b.create_base_op(ScatterElements, [x, index, value], axis=axis, reduction=how)


def _one_for_each(rows: Value, updates: Value) -> Value:
    """Paddle reads as many updates as there are indices, and there may be more."""
    return updates if sizes.at_most(updates.shape[0], rows.shape[0]) else updates[: rows.shape[0]]


@handler("pd_op.scatter", legacy("scatter", index="Ids"))
def scatter(b: Builder, x: Value, index: Value, updates: Value, *, overwrite: bool = True) -> Value:
    """Without `overwrite`, each indexed row becomes the sum of its updates."""
    rows = as_index(b, b.flatten(index))
    updates = _one_for_each(rows, updates[None] if updates.rank < x.rank else updates)
    if overwrite:
        return put_slices(b, x, rows, updates, 0)
    return put_slices(b, put_slices(b, x, rows, b.scalar(0, x.dtype), 0), rows, updates, 0, "add")


@handler("pd_op.scatter_nd_add", legacy("scatter_nd_add"))
def scatter_nd_add(b: Builder, x: Value, index: Value, updates: Value) -> Value:
    if index.shape[-1] == 0:
        return x + b.reduce("sum", updates, range(index.rank - 1))
    return b.scatter_nd(x, index, updates, "add")


@handler("pd_op.index_add", legacy("index_add"))
def index_add(b: Builder, x: Value, index: Value, add_value: Value, *, axis: int = 0) -> Value:
    positions, axis = b.flatten(index), normalize_axis(axis, x.rank)
    return put_slices(b, x, positions, _one_for_each(positions, add_value) if axis == 0 else add_value, axis, "add")


@handler("pd_op.index_put", legacy("index_put", outputs=["out"]))
def index_put(b: Builder, x: Value, indices: list[Value], value: Value, *, accumulate: bool = False) -> Value:
    """`x[indices] = value`, as in numpy. The indices address the leading axes."""
    if [index.dtype for index in indices] == [BOOL] and value.type.numel == 1:
        mask, number = b.unsqueeze(indices[0], range(indices[0].rank, x.rank)), b.scalar(value, x.dtype)
        return b.where(mask, x + number if accumulate else number, x)
    columns: list[Value] = []
    for index in indices:
        if index.dtype != BOOL:
            columns.append(b.create_cast(index, INT64))
        elif index.rank:
            found = b.nonzero(index)
            columns += [found[axis] for axis in range(index.rank)]
        else:
            raise Unsupported("a mask among the indices has no axes")
    batch = broadcast_shapes(*(column.shape for column in columns))
    places = b.stack([b.expand(column, batch) for column in columns], -1)
    shape = batch + x.shape[len(columns) :]
    updates = b.expand(b.squeeze(b.create_cast(value, x.dtype), range(value.rank - len(shape))), shape)
    return b.scatter_nd(x, places, updates, "add" if accumulate else "none")


@handler(
    pir("pd_op.put_along_axis", floors=fixed(True)),
    legacy("put_along_axis", x="Input", axis="Axis", reduce="Reduce", include_self="Include_self", outputs=["Result"]),
)
def put_along_axis(
    b: Builder,
    x: Value,
    index: Value,
    value: Value,
    *,
    axis: int,
    reduce: Literal["assign", "add", "mul", "multiply", "mean", "amax", "amin"] = "assign",
    include_self: bool = True,
    floors: bool = False,
) -> Value:
    """Without `include_self`, an element that is written to takes no part in its own reduction.

    A mean of integers is rounded down with `floors`, and else towards zero.
    """
    axis = normalize_axis(axis, x.rank)
    value = b.slice(value, {i: slice(size) for i, size in enumerate(index.shape) if size != value.shape[i]})

    def put(into: Value, updates: Value | float, how: Combination) -> Value:
        spread = updates if isinstance(updates, Value) else b.full(index.shape, updates, into.dtype)
        return b.create_base_op(ScatterElements, [into, index, spread], axis=axis, reduction=how)

    if reduce == "assign":
        return put(x, value, "none")
    how = _COMBINATIONS[reduce]
    neutral = {"add": 0, "mul": 1, "max": lowest(x.dtype), "min": highest(x.dtype)}[how]
    result = put(x if include_self else put(x, neutral, "none"), value, how)
    if reduce != "mean":
        return result
    counts = b.maximum(put(b.full(x.shape, int(include_self), x.dtype), 1, "add"), 1)
    return result // counts if floors and not is_float(x.dtype) else result / counts


_COMBINATIONS: dict[str, Combination] = {
    "add": "add",
    "mean": "add",
    "mul": "mul",
    "multiply": "mul",
    "amax": "max",
    "amin": "min",
}
