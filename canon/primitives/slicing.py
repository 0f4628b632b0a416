"""Ops that cut a tensor, or join and extend tensors, along whole axes."""

from __future__ import annotations

import itertools
from typing import TYPE_CHECKING, Literal

import numpy as np

from canon.errors import InvalidOp
from canon.ir import sizes
from canon.ir.dtypes import Array
from canon.ir.graph import Value
from canon.ir.sizes import Size
from canon.ir.types import TensorType, check_axes, common_dtype
from canon.primitives.base import Primitive, SameInOnnx
from canon.primitives.onnx import Name, NodeWriter
from canon.primitives.shape import ALL, FIRST

if TYPE_CHECKING:
    from canon.builder import Builder

# A bound this far out means "to the end", whatever the size.
FAR = 2**31 - 1


class Concat(SameInOnnx):
    axis: int
    moves = ALL

    def infer(self, *parts: TensorType) -> TensorType:
        if not parts or any(part.rank != parts[0].rank for part in parts):
            raise InvalidOp(f"the parts must have one rank, but are {', '.join(map(str, parts)) or 'none'}")
        check_axes([self.axis], parts[0].rank)
        shape = list(parts[0].shape)
        for part, axis in itertools.product(parts[1:], range(len(shape))):
            if axis == self.axis:
                shape[axis] += part.shape[axis]
            else:
                shape[axis] = sizes.agree(shape[axis], part.shape[axis], f"the sizes of axis {axis}")
        return TensorType(common_dtype(*parts), tuple(shape))

    def evaluate(self, *parts: Array) -> Array:
        return np.concatenate(parts, self.axis)

    def shortcut(self, *parts: Value) -> Value | None:
        return parts[0] if len(parts) == 1 else None


class Split(Primitive):
    """Cut x into consecutive parts of these sizes."""

    axis: int
    sections: tuple[int, ...]
    moves = FIRST

    def infer(self, x: TensorType) -> list[TensorType]:
        check_axes([self.axis], x.rank)
        if min(self.sections, default=-1) < 0:
            raise InvalidOp(f"{list(self.sections)} are not the sizes of parts")
        sizes.agree(x.shape[self.axis], sum(self.sections), "the size and the sum of the sections")
        return [x.with_size(self.axis, section) for section in self.sections]

    def evaluate(self, x: Array) -> list[Array]:
        return np.split(x, list(itertools.accumulate(self.sections[:-1])), self.axis)

    def to_onnx(self, out: NodeWriter, x: Name) -> tuple[Name, ...]:
        return out.nodes("Split", x, count=len(self.sections), axis=self.axis, split=self.sections)

    def decompose(self, b: Builder, x: Value) -> list[Value]:
        edges = itertools.pairwise([0, *itertools.accumulate(self.sections)])
        return [b.slice(x, {self.axis: slice(start, stop)}) for start, stop in edges]

    def shortcut(self, x: Value) -> Value | None:
        return x if len(self.sections) == 1 else None


class Slice(Primitive):
    """x[start:end:step] on each listed axis. Negative bounds count from the end, and all are clamped.

    As in ONNX, and unlike in numpy, a backward slice that starts before element 0 starts at element 0.
    """

    axes: tuple[int, ...]
    moves = FIRST

    def infer(self, x: TensorType, starts: TensorType, ends: TensorType, steps: TensorType) -> TensorType:
        check_axes(self.axes, x.rank)
        if not len(self.axes) == len(starts.elements) == len(ends.elements) == len(steps.elements):
            raise InvalidOp(f"the axes {list(self.axes)} need one start, end and step each")
        shape = list(x.shape)
        for axis, *bounds in zip(self.axes, starts.elements, ends.elements, steps.elements, strict=True):
            shape[axis] = slice_length(shape[axis], *bounds)
        return x.with_shape(shape)

    def evaluate(self, x: Array, starts: Array, ends: Array, steps: Array) -> Array:
        key = [slice(None)] * x.ndim
        for axis, start, end, step in zip(self.axes, starts.tolist(), ends.tolist(), steps.tolist(), strict=True):
            key[axis] = slice(max(start, -x.shape[axis]), end, step)
        return x[tuple(key)]

    def to_onnx(self, out: NodeWriter, x: Name, starts: Name, ends: Name, steps: Name) -> Name:
        unit = steps.constant is not None and (steps.constant == 1).all()
        return out.node("Slice", x, starts, ends, out.const(self.axes), None if unit else steps)

    def shortcut(self, x: Value, starts: Value, ends: Value, steps: Value) -> Value | None:
        forward = all(step == 1 for step in steps.type.elements)
        return x if forward and self.infer(x.type, starts.type, ends.type, steps.type).shape == x.shape else None


def slice_length(size: Size, start: Size | None, end: Size | None, step: Size | None) -> Size:
    if step == 0:
        raise InvalidOp("a slice's step must not be 0")
    if size == 0:
        return 0
    if start is None or end is None or not isinstance(step, int):
        return sizes.unknown()
    if step > 0:
        first, last = _position(start, size, 0, size), _position(end, size, 0, size)
    else:
        first, last = _position(end, size, -1, size - 1), _position(start, size, 0, size - 1)
    if first is None or last is None:
        return sizes.unknown()
    span = last - first
    return sizes.ceil_divide(span if span == size or first == 0 < step else sizes.maximum(span, 0), abs(step))


def _position(bound: Size, size: Size, low: int, high: Size) -> Size | None:
    """Clamp a bound into [low, high]. None if even its sign is unknown."""
    if isinstance(bound, int) and abs(bound) >= FAR:
        if bound < 0 and low == 0 and high != size:  # An empty axis has no element 0 to go back from.
            return sizes.minimum(0, high)
        return high if bound > 0 else low
    if bound == 0 and high == size:
        return 0
    if sizes.is_count(bound):
        return sizes.minimum(bound, high)
    if sizes.at_most(bound, -1):
        return sizes.minimum(sizes.maximum(bound + size, low), high) if high != size else sizes.maximum(bound + size, 0)
    return None


class Pad(Primitive):
    """Extend each axis. `pads` holds the counts before every axis, then the counts after; none is negative."""

    mode: Literal["constant", "reflect", "edge", "wrap"] = "constant"

    def infer(self, x: TensorType, pads: TensorType, fill: TensorType) -> TensorType:
        amounts = [sizes.unknown() if e is None else e for e in pads.elements]
        if len(amounts) != 2 * x.rank or fill.rank or any(sizes.at_most(n, -1) for n in amounts):
            raise InvalidOp(f"{x} needs {2 * x.rank} pads that are not negative, and a scalar to fill with")
        shape = (size + amounts[axis] + amounts[axis + x.rank] for axis, size in enumerate(x.shape))
        return TensorType(common_dtype(x, fill), tuple(shape))

    def evaluate(self, x: Array, pads: Array, fill: Array) -> Array:
        widths = pads.reshape(2, -1).T
        if self.mode == "reflect" and (widths.max(1) >= np.maximum(x.shape, 1)).any():
            raise ValueError("a reflection must be shorter than its axis")
        return np.pad(x, widths, constant_values=fill) if self.mode == "constant" else np.pad(x, widths, self.mode)

    def to_onnx(self, out: NodeWriter, x: Name, pads: Name, fill: Name) -> Name:
        if self.mode == "wrap":
            out.require(19, "circular padding")
        return out.node("Pad", x, pads, fill if self.mode == "constant" else None, mode=self.mode)

    def decompose(self, b: Builder, x: Value, pads: Value, fill: Value) -> Value:
        amounts = b.integers(pads)
        for axis, size in enumerate(x.shape):
            before, after = amounts[axis], amounts[axis + x.rank]
            if before == after == 0:
                continue
            if self.mode == "constant":
                head, tail = (b.expand(fill, x.type.with_size(axis, n).shape) for n in (before, after))
                x = b.concat([head, x, tail], axis)
                continue
            index = b.arange(-before, size + after)
            if self.mode == "reflect":
                period = sizes.maximum(2 * size - 2, 1)
                index = b.minimum(index % period, period - index % period)
            x = b.gather(x, index % size if self.mode == "wrap" else b.clip(index, 0, size - 1), axis)
        return x

    def shortcut(self, x: Value, pads: Value, fill: Value) -> Value | None:
        return x if all(amount == 0 for amount in pads.type.elements) else None


class Triangle(Primitive):
    """Keep what lies on and above (or below) a diagonal of the last two axes, and make the rest zero."""

    upper: bool
    # How far the diagonal lies to the right of the main one.
    offset: int = 0

    def infer(self, x: TensorType) -> TensorType:
        if x.rank < 2:
            raise InvalidOp(f"a triangle needs a matrix, not {x}")
        return x.with_shape(x.shape)

    def evaluate(self, x: Array) -> Array:
        return (np.triu if self.upper else np.tril)(x, self.offset)

    def to_onnx(self, out: NodeWriter, x: Name) -> Name:
        return out.node("Trilu", x, out.const(self.offset) if self.offset else None, upper=self.upper)

    def decompose(self, b: Builder, x: Value) -> Value:
        return masked_triangle(b, x, self.offset, upper=self.upper)


def masked_triangle(b: Builder, x: Value, offset: Size, *, upper: bool) -> Value:
    """`Triangle`, whose offset may be dynamic."""
    diagonal, column = b.arange(offset, x.shape[-2] + offset)[:, None], b.arange(x.shape[-1])
    return b.where(column < diagonal if upper else diagonal < column, 0, x)
