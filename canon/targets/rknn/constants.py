"""The constants that float16 cannot hold, or that rknn-toolkit2 mistreats."""

from __future__ import annotations

import numpy as np

from canon.analysis.reach import only, readers
from canon.builder import Builder
from canon.ir import weights
from canon.ir.dtypes import FLOAT32, DType, is_float
from canon.ir.graph import Node, Value
from canon.legalization.rules import Rules
from canon.patterns.matching import made_by, number
from canon.patterns.rewriting import NO_MATCH, Replacement
from canon.patterns.weights import stored
from canon.primitives.base import Primitive
from canon.primitives.elementwise import (
    Add,
    Div,
    Elementwise,
    Equal,
    Max,
    Mul,
    Sigmoid,
    Sub,
    Where,
)
from canon.primitives.indexing import Gather, GatherElements, GatherND
from canon.primitives.linalg import Gemm, MatMul
from canon.primitives.pool import MaxPool
from canon.primitives.reduce import Reduce, Softmax
from canon.primitives.shape import Expand, Reshape, Transpose, Unsqueeze
from canon.primitives.slicing import Pad, Slice
from canon.targets.rknn.powers import LARGEST

RULES = Rules()
_MASK = 1e4
_WITH_CONSTANTS = (Add, Sub, Mul, Div, Where)


@RULES.rule(_WITH_CONSTANTS, "RKNN computes in float16, which cannot hold a constant here")
def huge_constant(node: Node) -> bool:
    return any(map(_overflows, node.inputs))


@huge_constant.cure
def mask_within_float16(b: Builder, node: Node[Primitive]) -> Replacement:
    """A mask's -1e9 would become infinite, and its product with 0 no number. To a softmax, -1e4 is as good.

    So it is to a sigmoid, for which RT-DETR gives the anchors outside the image float32's largest number.
    """
    if isinstance(node.op, Div) or not (_only_masks(node) or _only_saturates(node)):
        return NO_MATCH
    return b.create_base_op(node.op, [b.clip(x, -_MASK, _MASK) if _overflows(x) else x for x in node.inputs])


def _only_masks(node: Node) -> bool:
    ends = [user.op for user, _ in readers(node.output, only(Add, Sub, Where, Expand, Reshape, Transpose, Unsqueeze))]
    return all(isinstance(op, Softmax) and not op.log for op in ends)


def _only_saturates(node: Node) -> bool:
    """Tell whether a chosen constant is only added to, moved, and given to a sigmoid."""
    kinds = (Add, Where, Gather, GatherElements, GatherND, Expand, Reshape, Transpose, Unsqueeze)
    ends = readers(node.output, lambda user, at: isinstance(user.op, kinds) and not _takes_only_nan(user, at))
    return isinstance(node.op, Where) and all(isinstance(u.op, Sigmoid) or _takes_only_nan(u, at) for u, at in ends)


def _takes_only_nan(node: Node, position: int) -> bool:
    """where(x == x, 0, x) is how a NaN gets past an op that may lose it."""
    test = node.inputs[0].producer if isinstance(node.op, Where) and position == 2 else node
    return isinstance(test.op, Equal) and set(test.inputs) == {node.inputs[position]}


@RULES.rule(_WITH_CONSTANTS, "RKNN takes an infinite constant for 10,000", seen_on="2.5.0")
def infinite_constant(node: Node) -> bool:
    return any(map(_is_infinite, node.inputs)) and not _only_masks(node)


@infinite_constant.cure
def infinity_by_logarithm(b: Builder, node: Node[Primitive]) -> Replacement:
    """An infinity that is computed stays one."""
    if (computed := next((x for x in node.inputs if not x.is_constant), None)) is None:
        return NO_MATCH
    zero = computed_zero(b, computed, node.output.dtype)

    def rebuilt(x: Value) -> Value:
        array = weights.load(stored(x))
        total = b.create_const(np.where(np.isinf(array), 0, array), x.dtype)
        for sign in (1, -1):
            if (is_there := array == sign * np.inf).any():
                total -= b.log(zero + b.create_const(~is_there, x.dtype)) * sign
        return total

    return b.create_base_op(node.op, [rebuilt(x) if _is_infinite(x) else x for x in node.inputs])


def computed_zero(b: Builder, x: Value, dtype: DType) -> Value:
    """Give a zero of x's rank that the toolkit does not take for a constant."""
    corner = b.create_cast(b.slice(x, dict.fromkeys(range(x.rank), slice(1))), dtype)
    return b.create_cast(corner < corner, dtype)


@RULES.rule((MatMul, Gemm), "RKNN's optimizer fails on a MatMul with a matrix of zeros", seen_on="2.5.0")
def zero_matrix(node: Node) -> bool:
    return any(map(is_folded_to_zeros, node.inputs[:2]))


def is_folded_to_zeros(x: Value) -> bool:
    """The toolkit makes a constant of a product with zero."""
    factors = x.producer.inputs if made_by(x, Mul) else [x]
    return any(each.weight is not None and weights.holds_only(each.weight, 0) for each in factors)


@zero_matrix.cure
def zeros(b: Builder, node: Node) -> Replacement:
    return b.full(node.output.shape, 0, node.output.dtype) if isinstance(node.op, MatMul) else NO_MATCH


@RULES.rule((Add, Sub, Mul, Div), "RKNN's optimizer drops an Add or a Mul that only broadcasts", seen_on="2.5.0")
def idle_constant(node: Node[Elementwise]) -> bool:
    return _only_broadcast(node) is not None


def _only_broadcast(node: Node[Elementwise]) -> Value | None:
    """Give the operand that the node makes larger, if the other holds only the op's neutral element."""
    neutral = node.op.neutral
    assert neutral is not None
    for x, y in [node.inputs, node.inputs[::-1]] if node.op.commutative else [node.inputs]:
        if x.shape != node.output.shape and y.weight is not None and weights.holds_only(y.weight, neutral):
            return x
    return None


@idle_constant.cure
def expanded(b: Builder, node: Node[Elementwise]) -> Replacement:
    x = _only_broadcast(node)
    return NO_MATCH if x is None else b.expand(x, node.output.shape)


@RULES.rule(Pad, "RKNN computes in float16, which cannot hold this padding")
def huge_padding(node: Node[Pad]) -> bool:
    return _overflows(node.inputs[2])


@huge_padding.cure
def padding_within_float16(b: Builder, node: Node[Pad]) -> Replacement:
    """To a maximum, the lowest float16 is as good."""
    x, pads, fill = node.inputs
    ends = [user.op for user, _ in readers(node.output, only(Gather, Reshape, Slice, Transpose))]
    if not all(isinstance(op, MaxPool | Max) or (isinstance(op, Reduce) and op.how == "max") for op in ends):
        return NO_MATCH
    return b.create_base_op(node.op, [x, pads, b.maximum(fill, -LARGEST)]) if (number(fill) or 0) < 0 else NO_MATCH


def _overflows(x: Value) -> bool:
    if x.weight is None or x.dtype != FLOAT32:
        return False
    return any((np.isfinite(block) & (np.abs(block) > LARGEST)).any() for block in weights.blocks(x.weight))


def _is_infinite(x: Value) -> bool:
    if x.weight is None or not is_float(x.dtype):
        return False
    return any(np.isinf(block).any() for block in weights.blocks(x.weight))
