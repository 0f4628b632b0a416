"""Ops that give the same elements another shape, or repeat them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from canon.errors import InvalidOp
from canon.ir import sizes
from canon.ir.dtypes import INT64, Array, is_integer
from canon.ir.graph import Value
from canon.ir.sizes import Size
from canon.ir.types import Shape, TensorType, broadcast_shapes, check_axes, common_dtype
from canon.primitives.base import Primitive, SameInOnnx
from canon.primitives.onnx import Name, NodeWriter

if TYPE_CHECKING:
    from canon.builder import Builder

FIRST, ALL = slice(0, 1), slice(None)


def counts(operand: TensorType) -> Shape:
    """Read a 1-d int64 operand that holds sizes."""
    if operand.dtype != INT64 or operand.rank != 1:
        raise InvalidOp(f"a list of sizes must be a 1-d int64 tensor, not {operand}")
    if any(isinstance(e, int) and e < 0 for e in operand.elements):
        raise InvalidOp(f"the sizes {list(operand.elements)} must not be negative")
    return tuple(sizes.unknown() if e is None else e for e in operand.elements)


def check_shape(operand: TensorType, shape: Shape, what: str) -> None:
    if operand.rank != len(shape) or any(map(sizes.differ, operand.shape, shape)):
        raise InvalidOp(f"the {what} must be {operand.with_shape(shape)}, not {operand}")


class ShapeOf(Primitive):
    def infer(self, x: TensorType) -> TensorType:
        return TensorType(INT64, (x.rank,), x.shape)

    def evaluate(self, x: Array) -> Array:
        return np.array(x.shape, INT64)

    def to_onnx(self, out: NodeWriter, x: Name) -> Name:
        return out.node("Shape", x)


class Reshape(Primitive):
    """In the target shape, -1 is what remains, and 0 keeps x's size at that position unless `allow_zero`."""

    allow_zero: bool = False
    moves = FIRST

    def infer(self, x: TensorType, shape: TensorType) -> TensorType:
        target: list[Size] = []
        for axis, size in enumerate(shape.elements):
            if size == 0 and not self.allow_zero:
                if axis >= x.rank:
                    raise InvalidOp(f"the 0 at position {axis} of the shape has no counterpart in {x}")
                size = x.shape[axis]
            elif isinstance(size, int) and size < -1:
                raise InvalidOp(f"{size} is not a size")
            elif size is None or not (size == -1 or sizes.is_count(size)):
                size = sizes.unknown()
            target.append(size)
        return x.with_shape(resolve_shape(x.shape, target))

    def evaluate(self, x: Array, shape: Array) -> Array:
        target = [x.shape[i] if n == 0 and not self.allow_zero else n for i, n in enumerate(shape.tolist())]
        if x.size == 0 and -1 in target and 0 in target:  # The empty axes cancel.
            target[target.index(-1)] = -math.prod(filter(None, x.shape)) // math.prod(filter(None, target))
        return x.reshape(target)

    def to_onnx(self, out: NodeWriter, x: Name, shape: Name) -> Name:
        return out.node("Reshape", x, shape, allowzero=1 if self.allow_zero else None)

    def decompose(self, b: Builder, x: Value, shape: Value) -> Value | None:
        """Do without `allow_zero`: a size that x has in the same place is copied, and any other 0 is what remains."""
        if not self.allow_zero:
            return None
        target = self.infer(x.type, shape.type).shape
        if 0 in target:
            return b.full(target, 0, x.dtype)
        stand_ins = [0 if x.shape[axis : axis + 1] == (size,) else -1 for axis, size in enumerate(target)]
        return b.create_base_op(Reshape, [x, b.where(b.equal(shape, 0), np.array(stand_ins), shape)])


def resolve_shape(source: Shape, target: Sequence[Size]) -> Shape:
    """Check that a reshape keeps the number of elements, and work out the -1 in its target."""
    if list(target).count(-1) > 1:
        raise InvalidOp(f"the shape {list(target)} has more than one -1")
    have, known = list(source), []
    for size in target:
        if size in have and size != 0:
            have.remove(size)
        elif size != -1:
            known.append(size)
    total, part = sizes.product(have), sizes.product(known)
    if -1 not in target:
        if 0 not in source or 0 not in target:
            sizes.agree(total, part, f"the element counts of {list(source)} and {list(target)}")
        return tuple(target)
    if part == 0:
        total, part = (sizes.product(s for s in side if s != 0) for side in (have, known))
    rest = total // part
    if isinstance(total, int) and isinstance(part, int) and total % part:
        dynamic = [size for size in source if not isinstance(size, int)]
        raise InvalidOp(f"{list(source)} cannot be reshaped to {list(target)}" + " for every size" * bool(dynamic))
    loosened = sorted({str(symbol) for symbol in sizes.symbols(total) if symbol.loosened})
    if loosened and rest * part != total:
        raise InvalidOp(
            f"{list(source)} cannot be reshaped to {list(target)} for every size",
            f"keep {' and '.join(loosened)} fixed in --input-shape",
        )
    return tuple(rest if size == -1 else size for size in target)


class Squeeze(SameInOnnx):
    axes: tuple[int, ...]
    moves = FIRST

    def infer(self, x: TensorType) -> TensorType:
        check_axes(self.axes, x.rank)
        for axis in self.axes:
            sizes.agree(x.shape[axis], 1, "a squeezed size and 1")
        return x.with_shape(size for axis, size in enumerate(x.shape) if axis not in self.axes)

    def evaluate(self, x: Array) -> Array:
        return x.squeeze(self.axes)

    def shortcut(self, x: Value) -> Value | None:
        return None if self.axes else x


class Unsqueeze(SameInOnnx):
    """Insert axes of size 1, at these positions of the result."""

    axes: tuple[int, ...]
    moves = FIRST

    def infer(self, x: TensorType) -> TensorType:
        rank, rest = x.rank + len(self.axes), iter(x.shape)
        check_axes(self.axes, rank)
        return x.with_shape(1 if axis in self.axes else next(rest) for axis in range(rank))

    def evaluate(self, x: Array) -> Array:
        return np.expand_dims(x, self.axes)

    def shortcut(self, x: Value) -> Value | None:
        return None if self.axes else x


class Transpose(SameInOnnx):
    """Reorder axes: axis i of the result is axis perm[i] of x."""

    perm: tuple[int, ...]
    moves = FIRST

    def infer(self, x: TensorType) -> TensorType:
        if sorted(self.perm) != list(range(x.rank)):
            raise InvalidOp(f"perm {list(self.perm)} must name each of the {x.rank} axes of {x} once")
        return x.with_shape(x.shape[axis] for axis in self.perm)

    def evaluate(self, x: Array) -> Array:
        return x.transpose(self.perm)

    def shortcut(self, x: Value) -> Value | None:
        return x if self.perm == tuple(range(x.rank)) else None


class Expand(SameInOnnx):
    """Broadcast x against a shape."""

    moves = FIRST

    def infer(self, x: TensorType, shape: TensorType) -> TensorType:
        return x.with_shape(broadcast_shapes(x.shape, counts(shape)))

    def evaluate(self, x: Array, shape: Array) -> Array:
        return np.broadcast_to(x, np.broadcast_shapes(x.shape, tuple(shape.tolist())))

    def shortcut(self, x: Value, shape: Value) -> Value | None:
        return x if self.infer(x.type, shape.type).shape == x.shape else None


class Tile(SameInOnnx):
    moves = FIRST

    def infer(self, x: TensorType, repeats: TensorType) -> TensorType:
        if len(repeats.elements) != x.rank:
            raise InvalidOp(f"{x} needs {x.rank} repeat counts, not {len(repeats.elements)}")
        return x.with_shape(size * count for size, count in zip(x.shape, counts(repeats), strict=True))

    def evaluate(self, x: Array, repeats: Array) -> Array:
        return np.tile(x, repeats.tolist())

    def shortcut(self, x: Value, repeats: Value) -> Value | None:
        return x if all(count == 1 for count in repeats.type.elements) else None


class Range(SameInOnnx):
    """start, start + step, ... up to but without stop. The operands are scalars."""

    def infer(self, start: TensorType, stop: TensorType, step: TensorType) -> TensorType:
        dtype = common_dtype(start, stop, step)
        if start.rank or stop.rank or step.rank:
            raise InvalidOp("the operands of Range must be scalars")
        (first,), (last,), (stride,) = start.elements, stop.elements, step.elements
        if stride == 0:
            raise InvalidOp("the step must not be 0")
        if first is None or last is None or not isinstance(stride, int):
            return TensorType(dtype, (sizes.unknown(),))
        span = last - first if stride > 0 else first - last
        whole = first == 0 and stride > 0 and sizes.is_count(span)
        return TensorType(dtype, (sizes.ceil_divide(span if whole else sizes.maximum(span, 0), abs(stride)),))

    def evaluate(self, start: Array, stop: Array, step: Array) -> Array:
        if is_integer(start.dtype):
            return np.arange(start.item(), stop.item(), step.item(), dtype=start.dtype)
        count = max(int(np.ceil(float(stop - start) / float(step))), 0)
        return np.asarray(start + np.arange(count).astype(start.dtype) * step)
