"""Identities of arithmetic and logic that span two ops."""

from __future__ import annotations

import numpy as np

from canon.builder import Builder
from canon.ir.dtypes import BOOL, FLOAT32, FLOAT64, Array, is_integer
from canon.ir.graph import Node, Value
from canon.patterns.matching import (
    AFFINE_STEPS,
    affine,
    check_merge,
    is_power_of_two,
    made_by,
    with_constant,
)
from canon.patterns.rewriting import NO_MATCH, Declined, Replacement
from canon.patterns.weights import as_batch_norm
from canon.primitives import elementwise as ew
from canon.primitives.activation import HardSigmoid
from canon.primitives.base import Primitive
from canon.registry import rewrite

_OWN_INVERSE = (ew.Neg, ew.Not)
_IDEMPOTENT = (ew.Abs, ew.Relu, ew.Floor, ew.Ceil, ew.Round, ew.Sign)
# Factors within this range neither overflow nor vanish on a value that the two steps would have kept.
_MODERATE = 2.0**20


@rewrite(root=(*_OWN_INVERSE, *_IDEMPOTENT))
def repeated_op(b: Builder, node: Node) -> Replacement:
    """-(-x) -> x, not not x -> x, relu(relu(x)) -> relu(x), and the like."""
    (x,) = node.inputs
    if not made_by(x, type(node.op)):
        return NO_MATCH
    return x.producer.inputs[0] if type(node.op) in _OWN_INVERSE else x


@rewrite(root=ew.Where)
def simplify_where(b: Builder, node: Node) -> Replacement:
    """where(not c, x, y) -> where(c, y, x); where(true, x, y) -> x; where(c, true, y) -> c or y"""
    condition, x, y = node.inputs
    if made_by(condition, ew.Not):
        return b.where(condition.producer.inputs[0], y, x)
    if x.dtype == BOOL and x.rank == 0 and x.constant is not None:
        return condition | y if x.constant else ~condition & y
    if y.dtype == BOOL and y.rank == 0 and y.constant is not None:
        return ~condition | x if y.constant else condition & x
    known = condition.constant
    if known is None or (known.any() and not known.all()):
        return NO_MATCH
    chosen = x if known.all() else y
    if chosen.shape == node.output.shape:
        return chosen
    shape = node.output.type.fixed_shape
    return NO_MATCH if shape is None else b.expand(chosen, shape)


@rewrite(root=(ew.Add, ew.Mul), after=(ew.Add, ew.Mul))
def merge_scalar_steps(b: Builder, node: Node[Primitive]) -> Replacement:
    """(x * a) * c -> x * (a * c); and for integers, (x + a) + c -> x + (a + c)"""
    outer = with_constant(node)
    if outer is None or not made_by(outer[0], type(node.op)) or (inner := with_constant(outer[0].producer)) is None:
        return NO_MATCH
    factors = [array for _, value in (inner, outer) if (array := value.constant) is not None]
    if min(array.size for array in factors) != 1:
        return NO_MATCH
    if not is_integer(dtype := node.output.dtype):
        # Float sums stay apart: in (1 - x) + 1e-10 the second step would be rounded away.
        if type(node.op) is ew.Add or dtype not in (FLOAT32, FLOAT64) or max(a.size for a in factors) != 1:
            return NO_MATCH
        if not all(1 / _MODERATE < np.abs(array).item() < _MODERATE for array in factors):
            return Declined("an overflow could matter")
    check_merge(node, outer[0], is_exact=is_integer(dtype) or any(map(is_power_of_two, factors)))
    return b.create_base_op(node.op, [inner[0], b.create_base_op(node.op, [inner[1], outer[1]])])


@rewrite(root=ew.Add, after=ew.Mul)
def residual_gate(b: Builder, node: Node) -> Replacement:
    """x + x * gate -> x * (gate + 1), for a gate that is broadcast, as in squeeze-and-excitation."""
    for x, gated in (node.inputs, node.inputs[::-1]):
        if not made_by(gated, ew.Mul) or x not in gated.producer.inputs or x.dtype not in (FLOAT32, FLOAT64):
            continue
        first, second = gated.producer.inputs
        gate = second if first is x else first
        # These are never negative, so nothing cancels in gate + 1.
        if not made_by(gate, ew.Sigmoid, HardSigmoid) or x.shape != gated.shape or gate.shape == x.shape:
            continue
        check_merge(node, gated)
        return x * (gate + 1)
    return NO_MATCH


@rewrite(root=AFFINE_STEPS, default=False)
def one_affine_step(b: Builder, node: Node) -> Replacement:
    """(x * a + c) * d + e -> one step by channel, which a batch norm stands for."""
    if (second := channel_affine(node)) is None or not second[0].has_one_use:
        return NO_MATCH
    if (first := channel_affine(second[0].producer)) is None:
        return NO_MATCH
    check_merge(node)
    return as_batch_norm(b, first[0], first[1] * second[1], first[2] * second[1] + second[2], epsilon=0)


def channel_affine(node: Node) -> tuple[Value, Array, Array] | None:
    """Read an op on images as x * scale + shift, with one number of each for a channel."""
    step = affine(node)
    if step is None or step.x.dtype != FLOAT32 or step.x.rank < 3 or (vectors := step.along(1)) is None:
        return None
    return step.x, *vectors
