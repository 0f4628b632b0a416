"""Products of uint8 and int8 overflow on x86 without VNNI. Those of two uint8 are exact everywhere, but half as fast.

So a file asks the processor that it runs on. The question is a product of constants, which onnxruntime works out as
it loads the file. It then keeps only one branch of each `If`, and so a run pays nothing for the choice.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from canon.builder import Builder
from canon.ir import sizes
from canon.ir.dtypes import INT8, INT32, UINT8
from canon.ir.graph import Graph, Node, Value
from canon.legalization.fences import add_unfolded
from canon.patterns.rewriting import replace_node
from canon.primitives.dynamic_quantization import IntegerProduct
from canon.primitives.elementwise import Cast
from canon.primitives.linalg import MatMul
from canon.primitives.quantize import Dequantize

_TERMS = 4
_SMALL_LAYER = 1024


def is_small(codes: Value) -> bool:
    """A layer with so few weights gains too little from the fastest kernel to be worth extra ops."""
    return sizes.at_most(codes.type.numel, _SMALL_LAYER)


def make_unsigned(nodes: Iterable[Node]) -> None:
    """Give each Dequantize or IntegerProduct uint8 weights in place of int8, on every processor."""
    for node in nodes:
        replace_node(node, _on_unsigned_weights)


def make_unsigned_if_needed(nodes: Iterable[Node]) -> None:
    """Do so only on a processor that needs it."""
    answers: dict[Graph, Value] = {}

    def either(b: Builder, node: Node[Dequantize | IntegerProduct]) -> Sequence[Value]:
        if is_small(node.inputs[_weight_position(node)]):
            return [_on_unsigned_weights(b, node)]
        if node.graph not in answers:
            answers[node.graph] = _sums_are_exact(b, node)
        # onnxruntime 1.24 to 1.27 cannot load a file in which they fold a large constant inside the branch that stays.
        unsigned = _unsigned_operands(b, node)
        return b.cond(
            answers[node.graph],
            lambda: [b.create_base_op(node.op, node.inputs)],
            lambda: [b.create_base_op(node.op, unsigned)],
        )

    for node in nodes:
        replace_node(node, either)


def _sums_are_exact(b: Builder, near: Node) -> Value:
    operands = np.full((2, _TERMS), 255, UINT8), np.full((_TERMS, 2), 127, INT8), UINT8.type(0), INT8.type(0)
    sums = add_unfolded(near, IntegerProduct(op=MatMul()), *map(b.create_const, operands))
    return b.equal(b.reduce("min", sums), _TERMS * 255 * 127)


def _on_unsigned_weights(b: Builder, node: Node[Dequantize | IntegerProduct]) -> Value:
    return b.create_base_op(node.op, _unsigned_operands(b, node))


def _unsigned_operands(b: Builder, node: Node[Dequantize | IntegerProduct]) -> list[Value]:
    """Large weights stay int8 in the file, and become uint8 as it loads."""
    operands, position = list(node.inputs), _weight_position(node)
    codes, zero_point = operands[position], b.create_cast(operands[-1], INT32)
    if is_small(codes):
        wide = b.create_cast(codes, INT32)
    else:
        wide = b.graph.add_op(Cast(dtype=INT32), [codes], [codes.type.with_dtype(INT32)], b.origin, b.device).output
    operands[position], operands[-1] = (b.create_cast(x + 128, UINT8) for x in (wide, zero_point))
    return operands


def _weight_position(node: Node) -> int:
    return 0 if isinstance(node.op, Dequantize) else 1
