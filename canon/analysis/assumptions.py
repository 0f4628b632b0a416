"""What an op takes for granted about dynamic sizes. Its type rule rejects only what is false at every size."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from canon.ir import sizes
from canon.ir.graph import Node
from canon.ir.sizes import Size
from canon.ir.types import Shape
from canon.primitives.conv import Conv, ConvTranspose
from canon.primitives.elementwise import Elementwise, Where
from canon.primitives.fused import Int8Layer
from canon.primitives.indexing import Gather
from canon.primitives.linalg import Gemm, MatMul
from canon.primitives.norm import BatchNorm, InstanceNorm, RowNorm
from canon.primitives.pool import Pool
from canon.primitives.recurrent import Recurrent
from canon.primitives.shape import Expand, Reshape, Squeeze
from canon.primitives.slicing import Concat, Pad, Split


class Assumption(NamedTuple):
    # The position of the operand that it is about.
    operand: int
    # This is 0 if it holds, and otherwise more.
    breaches: Size
    text: str


def may_be_empty(size: Size) -> bool:
    """Tell whether a size may be 0 though no input of the model is empty. Only the inputs give names to sizes."""
    return size == 0 or (not sizes.at_most(1, size) and not all(symbol.name for symbol in sizes.symbols(size)))


def at_least(operand: int, size: Size, least: Size) -> Assumption:
    breaches = 0 if sizes.at_most(least, 0) else sizes.maximum(least - size, 0)
    return Assumption(operand, breaches, f"{size} is at least {least}")


def _equal(operand: int, size: Size, other: Size) -> Assumption:
    return Assumption(operand, sizes.maximum(size - other, other - size), f"{size} equals {other}")


def size_assumptions(node: Node) -> list[Assumption]:
    """Give those that are not proved. Where one is false, the op has no result."""
    if all(value.type.fixed_shape is not None for value in (*node.inputs, *node.outputs)):
        return []
    return [each for each in _assumptions(node) if each.breaches != 0]


def _assumptions(node: Node) -> Iterator[Assumption]:
    op, shapes, result = node.op, [value.shape for value in node.inputs], node.outputs[0].shape
    x = shapes[0]
    op = op.op if isinstance(op, Int8Layer) else op
    match op:
        case Elementwise() | Where():
            for position, shape in enumerate(shapes):
                yield from _broadcast(position, shape, result)
        case Expand():
            yield from _broadcast(0, x, result)
        case MatMul():
            yield _equal(0, x[-1], shapes[1][-min(len(shapes[1]), 2)])
            if min(map(len, shapes)) > 1:
                for position, shape in enumerate(shapes):
                    yield from _broadcast(position, shape[:-2], result[:-2])
        case Gemm():
            yield _equal(0, x[0 if op.transpose_x else 1], shapes[1][1 if op.transpose_y else 0])
        case Concat():
            for position, shape in enumerate(shapes):
                yield from (_equal(position, size, result[axis]) for axis, size in enumerate(shape) if axis != op.axis)
        case Split():
            yield _equal(0, x[op.axis], sum(op.sections))
        case Squeeze():
            yield from (_equal(0, x[axis], 1) for axis in op.axes)
        case Reshape():
            yield _equal(0, sizes.product(x), sizes.product(result))
        case Gather() if (index := node.inputs[1].constant) is not None and index.size:
            yield at_least(0, x[op.axis], max(int(index.max()) + 1, -int(index.min())))
        case Pad(mode="reflect"):
            amounts = node.inputs[1].type.elements
            yield from (at_least(0, x[i % len(x)], n + 1) for i, n in enumerate(amounts) if n is not None)
        case Conv():
            yield _equal(0, x[1], shapes[1][1] * op.groups)
            if not op.same:
                for size, window in zip(x[2:], op.windows(x, shapes[1]), strict=True):
                    yield at_least(0, size, window.span - window.before - window.after)
        case ConvTranspose():
            yield _equal(0, x[1], shapes[1][0])
        case Pool(same=False):
            for size, window in zip(x[2:], op.windows(x), strict=True):  # It may stick out by less than a stride.
                yield at_least(0, size, window.span - window.before - window.after - window.stride + 1)
        case BatchNorm() | InstanceNorm():
            yield _equal(0, x[1], shapes[1][0])
        case RowNorm():
            yield _equal(0, sizes.product(x[op.axis :]), sizes.product(shapes[1]))
        case Recurrent():
            yield _equal(0, x[2], shapes[1][2])


def _broadcast(operand: int, shape: Shape, result: Shape) -> Iterator[Assumption]:
    for size, full in zip(reversed(shape), reversed(result), strict=False):
        if size not in (1, full):
            gap = _equal(operand, size, full).breaches
            yield Assumption(operand, sizes.minimum(gap, sizes.maximum(size - 1, 0)), f"{size} is 1 or {full}")
