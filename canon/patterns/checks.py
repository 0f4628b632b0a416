"""A run-time check that was read back from a file."""

from __future__ import annotations

from canon.builder import Builder
from canon.ir.graph import Node
from canon.patterns.matching import made_by, number
from canon.patterns.rewriting import NO_MATCH, Replacement
from canon.primitives.elementwise import And, Cast, Mul
from canon.primitives.require import Require
from canon.registry import rewrite


@rewrite(root=(Mul, And))
def check_the_operand(b: Builder, node: Node) -> Replacement:
    """x * require(1) -> require(x)"""
    for x, one in (node.inputs, node.inputs[::-1]):
        check = one.producer.inputs[0] if made_by(one, Cast) else one
        if made_by(check, Require) and not check.rank and number(check.producer.inputs[0]) == 1:
            assert isinstance(check.producer.op, Require)
            return b.create_base_op(check.producer.op, [x, check.producer.inputs[1]])
    return NO_MATCH
