"""Reading and writing slices: `x[a:b:c]` and `x[a:b:c] = value`."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, TypeAlias, cast

from canon.builder import Builder
from canon.errors import InvalidOp
from canon.handlers.paddle.creation import LEGACY_VALUES, literal
from canon.handlers.paddle.scattering import put_slices
from canon.handlers.paddle.tensor_array import slice_array
from canon.handlers.shared.slicing import of_known_sign
from canon.handlers.shared.tensor_arrays import TensorArray
from canon.ir import sizes
from canon.ir.dtypes import INT64
from canon.ir.graph import Value
from canon.ir.sizes import Expr, Size
from canon.ir.types import normalize_axis
from canon.primitives.slicing import FAR
from canon.registry import fixed, handler, legacy, pir

# What is chosen on each axis: a range, or one position.
Key: TypeAlias = dict[int, "slice | Size"]

_BOUNDS: dict[str, Any] = {
    name: (f"{name.title()}Tensor", f"{name.title()}TensorList", name) for name in ("starts", "ends")
}


def _key(
    b: Builder,
    x: Value,
    axes: Sequence[int],
    bounds: tuple[Sequence[Size], Sequence[Size], Sequence[Size] | None],
    dropped: Sequence[int] | None,
    minus_one_is_open: bool = False,
) -> Key:
    starts, ends, steps = bounds
    if not len(axes) == len(starts) == len(ends) == len(steps or axes):
        raise InvalidOp(f"the axes {list(axes)} need one start, end and step each")
    single = {normalize_axis(axis, x.rank) for axis in dropped or ()}
    key: dict[int, slice | Size] = {}
    for listed, start, end, step in zip(axes, starts, ends, steps or [1] * len(axes), strict=True):
        axis = normalize_axis(listed, x.rank)
        size = x.shape[axis]
        if axis in single:
            key[axis] = start
        elif sizes.at_most(0, step):
            stop = None if sizes.at_most(FAR, end) else of_known_sign(b, end, size)
            key[axis] = slice(of_known_sign(b, start, size), stop, step)
        else:
            stop = _backward_end(b, size, start, end, step, minus_one_is_open)
            key[axis] = slice(of_known_sign(b, start, size), of_known_sign(b, stop, size, -1), step)
    return dict.fromkeys(single, 0) | key


def _backward_end(b: Builder, size: Size, start: Size, end: Size, step: Size, minus_one_is_open: bool) -> Size:
    """Give the end at which `Slice` selects what Paddle does, for a step that may be negative."""
    backward = b.less(step, 0)
    # The largest integers stand for "no end", even going backwards.
    last = b.tensor(sizes.minimum(end, FAR - 1), INT64)
    if minus_one_is_open:
        last = b.where(backward & b.equal(last, -1), -FAR, last)
    elif not sizes.at_most(-sizes.maximum(size, 1), start) and start != -1:
        last = b.where(backward & b.less(start, -size), FAR - 1, last)  # It starts before element 0: nothing.
    return b.integers(last)[0]


def _read(b: Builder, x: Value, key: Key) -> Value:
    return b.index(x, tuple(key.get(axis, slice(None)) for axis in range(x.rank)))


@handler(
    pir("pd_op.slice", ignore=["infer_flags"]),
    legacy("slice", x="Input", ignore=["infer_flags"], **_BOUNDS),
)
def slice_(
    b: Builder,
    x: Value | TensorArray,
    starts: list[Size],
    ends: list[Size],
    *,
    axes: list[int],
    decrease_axis: list[int] | None = None,
) -> Value | TensorArray:
    if isinstance(x, TensorArray):
        return slice_array(b, x, starts, ends, bool(decrease_axis))
    return _read(b, x, _key(b, x, axes, (starts, ends, None), decrease_axis))


@handler(
    "pd_op.strided_slice",
    legacy(
        "strided_slice",
        x="Input",
        strides=("StridesTensor", "StridesTensorList", "strides"),
        minus_one_is_open=fixed(True),
        ignore=["infer_flags"],
        **_BOUNDS,
    ),
)
def strided_slice(
    b: Builder,
    x: Value,
    starts: list[Size],
    ends: list[Size],
    strides: list[Size],
    *,
    axes: list[int],
    decrease_axis: list[int] | None = None,
    minus_one_is_open: bool = False,
) -> Value:
    """With `minus_one_is_open`, a backward slice that ends at -1 goes through element 0."""
    return _read(b, x, _key(b, x, axes, (starts, ends, strides), decrease_axis, minus_one_is_open))


@handler("pd_op.set_value_with_tensor")
def set_value_with_tensor(
    b: Builder,
    x: Value,
    value: Value,
    starts: list[Size],
    ends: list[Size],
    steps: list[Size],
    *,
    axes: list[int],
    decrease_axes: list[int] | None = None,
    none_axes: list[int] | None = None,
    minus_one_is_open: bool = False,
) -> Value:
    key = _key(b, x, axes, (starts, ends, steps), decrease_axes, minus_one_is_open)
    # The axis of x behind each axis of the selection, which is what the value is broadcast to.
    selection: list[int | None] = []
    for axis in range(x.rank + 1):
        selection += [None for new in none_axes or () if min(new, x.rank) == axis]
        if axis < x.rank and isinstance(key.get(axis, slice(None)), slice):
            selection.append(axis)
    spread = dict(zip(selection[::-1], value.shape[::-1], strict=False))
    value = b.reshape(b.create_cast(value, x.dtype), [spread.get(axis, 1) for axis in range(x.rank)])
    stops = {normalize_axis(axis, x.rank): end for axis, end in zip(axes, ends, strict=True)}
    guards = []
    for axis, position in key.items():
        if isinstance(position, Expr):
            key[axis], is_written = _written_position(b, x.shape[axis], position, stops[axis])
            guards.append(is_written)
    if guards:
        value = b.where(functools.reduce(b.logical_and, guards), value, _selected(b, x, key))
    return _write(b, x, key, value)


def _selected(b: Builder, x: Value, key: Key) -> Value:
    """Give what the key selects, with x's rank."""
    for axis, chosen in key.items():
        x = b.slice(x, {axis: chosen}) if isinstance(chosen, slice) else b.gather(x, b.size_tensor([chosen]), axis)
    return x


def _written_position(b: Builder, size: Size, position: Expr, end: Size) -> tuple[Size, Value]:
    """Paddle writes `x[t]` as `x[t : t + 1]`, which is empty for a t of -1 or out of range.

    Give a position that is in range, and whether anything is written there.
    """
    inside = sizes.minimum(sizes.maximum(position, -size), size - 1)
    return inside, b.equal(b.size_tensor([inside]), b.size_tensor([position])) & ~b.equal(b.size_tensor([end]), 0)


@handler(
    "pd_op.set_value",
    legacy(
        "set_value",
        x="Input",
        steps=("StepsTensorList", "steps"),
        values=LEGACY_VALUES,
        ignore=["dtype"],
        minus_one_is_open=fixed(True),
        **_BOUNDS,
    ),
)
def set_value(
    b: Builder,
    x: Value,
    starts: list[Size],
    ends: list[Size],
    steps: list[Size] | None = None,
    *,
    axes: list[int],
    decrease_axes: list[int] | None = None,
    none_axes: list[int] | None = None,
    value_tensor: Value | None = None,
    values: list[bool | int | float | complex] | None = None,
    shape: list[int] | None = None,
    minus_one_is_open: bool = False,
) -> Value:
    return set_value_with_tensor(
        b,
        x,
        literal(b, values or [], shape or [], x.dtype) if value_tensor is None else value_tensor,
        starts,
        ends,
        steps or [],
        axes=axes,
        decrease_axes=decrease_axes,
        none_axes=none_axes,
        minus_one_is_open=minus_one_is_open,
    )


def _write(b: Builder, x: Value, key: Key, value: Value) -> Value:
    """Give x with the value, which has x's rank, broadcast over what the key selects. One axis is done at a time."""
    if not key:
        return b.expand(value, x.shape)
    (axis, chosen), *others = key.items()
    size = x.shape[axis]
    if chosen == slice(0, None, 1):
        return _write(b, x, dict(others), value)
    positions = b.slice(b.arange(size), {0: chosen}) if isinstance(chosen, slice) else b.size_tensor([chosen])
    if positions.shape == (0,):
        return x
    if others:
        value = _write(b, b.gather(x, positions, axis), dict(others), value)
    span = chosen if isinstance(chosen, slice) else slice(chosen, None if chosen == -1 else chosen + 1, 1)
    if span.step != 1 or not all(isinstance(n, int) for n in (size, span.start, span.stop) if n is not None):
        return put_slices(b, x, positions, value, axis)
    start, stop, _ = span.indices(cast(int, size))
    middle = b.expand(value, x.type.with_size(axis, stop - start).shape)
    parts = [b.slice(x, {axis: slice(start)}), middle, b.slice(x, {axis: slice(stop, None)})]
    return b.concat([part for part in parts if part.shape[axis] != 0], axis)
