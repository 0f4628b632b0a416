"""Cuts an axis that is too long for the chip, such as a recogniser's classes, into pieces that it can hold."""

from __future__ import annotations

import functools

from canon.builder import Builder
from canon.ir.graph import Node, Value
from canon.legalization.bridging import bridging
from canon.patterns.rewriting import Declined, Replacement
from canon.primitives.base import Primitive
from canon.primitives.conv import Convolution
from canon.primitives.elementwise import Elementwise, Where
from canon.primitives.linalg import Gemm, MatMul
from canon.primitives.pool import Pool
from canon.primitives.quantize import Dequantize
from canon.primitives.reduce import Softmax
from canon.primitives.slicing import Concat
from canon.targets.rknn.chips import REGISTER

# Past this, the compiler overflows a register ("REGTASK: The bit width of field value exceeds the limit") and goes on,
# as 2.5.0 does for an Add or a Conv on rk3568. The simulator does not show it.
LONGEST_AXIS = 16383
_MOST_PIECES = 64
_ARITHMETIC = (Elementwise, Where, Softmax, MatMul, Gemm)


def overlong_axis(node: Node) -> int | None:
    """Give an axis of the result that the NPU cannot compute. Ops that only move data fall back to the CPU."""
    if not isinstance(node.op, (*_ARITHMETIC, Convolution, Pool)):
        return None
    shape = node.output.shape
    axes = range(0 if isinstance(node.op, _ARITHMETIC) else 2, len(shape))
    return next((axis for axis in axes if isinstance(size := shape[axis], int) and size > LONGEST_AXIS), None)


@bridging(*_ARITHMETIC)
def in_pieces(b: Builder, node: Node[Primitive]) -> Replacement:
    """The op on each piece, and then a Concat, which the next such op sees through."""
    op, axis = node.op, overlong_axis(node)
    assert axis is not None
    length = node.output.shape[axis]
    assert isinstance(length, int)
    if length > REGISTER * _MOST_PIECES:
        return Declined(f"it would take more than {_MOST_PIECES} pieces")
    lengths = [min(REGISTER, length - start) for start in range(0, length, REGISTER)]
    axes = _operand_axes(node, axis)
    operands = [_pieces(b, x, own, lengths) for x, own in zip(node.inputs, axes, strict=True)]
    if isinstance(op, Softmax) and op.axis == axis:
        return b.concat(_softmax(b, op, operands[0]), axis)
    return b.concat([b.create_base_op(op, piece) for piece in zip(*operands, strict=True)], axis)


def _operand_axes(node: Node, axis: int) -> list[int | None]:
    """Give the axis of each operand, from its end, that runs along this axis of the result."""
    op, from_end = node.op, axis - node.output.rank
    axes: list[int | None] = [from_end] * len(node.inputs)
    if isinstance(op, Gemm):
        axes[:2] = (-1 if op.transpose_x else -2, None) if axis == 0 else (None, -2 if op.transpose_y else -1)
    elif isinstance(op, MatMul):
        x, y = node.inputs
        from_end -= (y.rank == 1) + (x.rank == 1 and (y.rank == 1 or from_end < -1))  # As if vectors were matrices.
        axes = [None if from_end == -1 else from_end, None if from_end == -2 else from_end]
    return axes


def _pieces(b: Builder, x: Value, axis: int | None, lengths: list[int]) -> list[Value]:
    if axis is None or -axis > x.rank or x.shape[axis] == 1:
        return [x] * len(lengths)
    parts = x.producer.inputs
    if isinstance(x.producer.op, Concat) and [part.shape[axis] for part in parts] == lengths:
        return list(parts)
    if isinstance(op := x.producer.op, Dequantize) and parts[0].is_constant:
        # The toolkit finds a layer's scales only in the op just ahead of it.
        codes = b.split(parts[0], lengths, axis)
        is_along = op.axis == x.rank + axis
        ranges = [b.split(vector, lengths, 0) if is_along else [vector] * len(lengths) for vector in parts[1:]]
        return [b.create_base_op(op, operands) for operands in zip(codes, *ranges, strict=True)]
    return b.split(x, lengths, axis)


def _softmax(b: Builder, op: Softmax, pieces: list[Value]) -> list[Value]:
    """Each piece's own softmax, weighed by its share of the whole. No sum then outgrows float16."""
    peaks = [b.reduce("max", piece, [op.axis], keepdims=True) for piece in pieces]
    inner = [b.create_softmax(piece, op.axis) for piece in pieces]
    highest = functools.reduce(b.maximum, peaks)
    # A softmax's largest element is 1 / sum(exp(x - peak)).
    largest = [b.reduce("max", piece, [op.axis], keepdims=True) for piece in inner]
    log_sums = [peak - highest - b.log(top) for peak, top in zip(peaks, largest, strict=True)]
    shares = b.split(b.create_softmax(b.concat(log_sums, op.axis), op.axis, log=op.log), [1] * len(pieces), op.axis)
    if op.log:
        return [b.create_softmax(x, op.axis, log=True) + share for x, share in zip(pieces, shares, strict=True)]
    return [piece * share for piece, share in zip(inner, shares, strict=True)]
