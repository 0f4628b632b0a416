"""A float16 model on LiteRT, whose processor kernels compute in float32.

Op by op, the bridge `in_32_bits` would leave a cast on every weight and round every reshape, and XNNPACK takes no layer
whose weight is computed. So the whole graph is widened first. The format stores the weights as float16 again.
"""

from __future__ import annotations

from canon.builder import Builder
from canon.ir import weights
from canon.ir.dtypes import FLOAT16, FLOAT32
from canon.ir.graph import Graph, Node, Value
from canon.ir.weights import Weight
from canon.patterns.matching import made_by
from canon.patterns.rewriting import NO_MATCH, Replacement, replace_node
from canon.primitives.base import Primitive, as_tuple
from canon.primitives.control import Append
from canon.primitives.elementwise import Cast
from canon.primitives.quantize import Dequantize, Quantize

# A loop's stack is known by its Append, so nothing may come between the two.
_LEFT_ALONE = (Quantize, Dequantize, Append)


def widen_float16(graph: Graph) -> None:
    """Compute a model's float16 ops in float32."""
    widening = _Widening()
    for node in graph.ordered():
        if node.is_computation and node.is_alive:
            for region in node.op.regions:
                widen_float16(region)
            if not node.op.regions and any(x.dtype == FLOAT16 for x in node.inputs):
                replace_node(node, widening.rewrite)


class _Widening:
    def __init__(self) -> None:
        # The casts that this pass puts after its ops, and the float32 form of each weight.
        self.ours: set[Value] = set()
        self.wide_weights: dict[Value, Weight] = {}

    def rewrite(self, b: Builder, node: Node[Primitive]) -> Replacement:
        op, first = node.op, node.inputs[0]
        # A cast there and back is the model's own way to round.
        rounds = isinstance(op, Cast) and not (first in self.ours or first.is_constant)
        if rounds or isinstance(op, _LEFT_ALONE):
            return NO_MATCH
        operands = [self._widened(b, x) if x.dtype == FLOAT16 else x for x in node.inputs]
        results = as_tuple(b.create_base_op(op, operands))
        narrowed = [b.create_cast(new, old.dtype) for new, old in zip(results, node.outputs, strict=True)]
        self.ours.update(narrowed)
        return narrowed

    def _widened(self, b: Builder, x: Value) -> Value:
        if x.weight is None:
            return b.create_cast(x.producer.inputs[0] if made_by(x, Cast) else x, FLOAT32)
        return b.graph.add_constant(self.wide_weights.setdefault(x, weights.astype(x.weight, FLOAT32)), x.name)
