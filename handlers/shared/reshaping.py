"""Reshapes that rest on what is known only at run time."""

from __future__ import annotations

import warnings
from collections.abc import Sequence

from canon.builder import Builder
from canon.errors import CanonWarning, InvalidOp
from canon.ir import sizes
from canon.ir.dtypes import INT64
from canon.ir.graph import Value
from canon.ir.sizes import Size
from canon.primitives.shape import Reshape


def are_plain(shape: Sequence[Size]) -> bool:
    """Tell whether a reshape's target has no number that may turn out to be a flag, such as -1, at run time."""
    return all(isinstance(size, int) or sizes.is_count(size) for size in shape)


def reshape_copying_zeros(b: Builder, x: Value, shape: Sequence[Size]) -> Value:
    """A 0 copies x's size at that position, and -1 is what remains."""
    if not are_plain(shape):
        return b.create_base_op(Reshape, [x, b.size_tensor(shape)])
    if 0 in shape[x.rank :]:
        raise InvalidOp(f"a 0 in the shape {shape} has no counterpart in {x.type}")
    return b.reshape(x, [x.shape[axis] if size == 0 else size for axis, size in enumerate(shape)])


def squeeze_all(b: Builder, x: Value) -> Value:
    """Drop every axis of size 1. Ranks are fixed, so a dynamic size stays, and the run fails if that is 1."""
    if kept := [size for size in x.shape if size != 1 and not sizes.differ(size, 1)]:
        warn_of_sizes(f"{b.origin} has no axes, so the converted model fails where a dynamic size of {x.type} is 1")
        ones = sum(sizes.maximum(2 - size, 0) * sizes.minimum(size, 1) for size in kept)
        x = b.require_at_least(x, 0, ones, "no dynamic size is 1 where squeeze has no axes")
    return b.squeeze(x, [axis for axis, size in enumerate(x.shape) if size == 1])


def squeeze_at_run_time(b: Builder, x: Value, axes: Sequence[Size]) -> Value:
    left = b.nonzero(b.equal(_times_listed(b, axes, x.rank), 0))
    shape = b.gather(b.size_tensor(x.shape), b.reshape(left, [x.rank - len(axes)]))
    return b.create_base_op(Reshape, [x, shape], allow_zero=True)


def unsqueeze_at_run_time(b: Builder, x: Value, axes: Sequence[Size]) -> Value:
    is_old = 1 - _times_listed(b, axes, x.rank + len(axes))
    shape = b.gather(b.size_tensor([1, *x.shape]), b.cumsum(is_old, 0) * is_old)
    return b.create_base_op(Reshape, [x, shape], allow_zero=True)


def _times_listed(b: Builder, axes: Sequence[Size], rank: int) -> Value:
    listed = b.equal(b.arange(rank)[:, None], b.size_tensor(axes) % rank)
    return b.reduce("sum", b.create_cast(listed, INT64), [1])


def warn_of_sizes(message: str) -> None:
    warnings.warn(f"{message}; fix those sizes with --input-shape if they can be", CanonWarning, stacklevel=1)
