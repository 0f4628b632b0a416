"""Halves a graph's weights, and computes in float16 in the ops for which the caller allows it.

float16 starts at the ops that hold the weights, and spreads through those that neither sum nor square. All else stays
float32: sums, norms, softmax, powers, box arithmetic, and the inputs and outputs of every graph and sub-graph. So a
loop carries float32, and its body is halved like any other graph.
"""

from __future__ import annotations

import functools
from collections.abc import Container

import numpy as np

from canon.ir import weights
from canon.ir.dtypes import FLOAT16, FLOAT32, DType
from canon.ir.graph import Graph, Node, Value
from canon.ir.weights import Weight
from canon.primitives import activation, elementwise, pool
from canon.primitives.base import Primitive
from canon.primitives.conv import Convolution
from canon.primitives.elementwise import Cast, Mul
from canon.primitives.indexing import Gather
from canon.primitives.linalg import Gemm, MatMul
from canon.primitives.quantize import Dequantize
from canon.primitives.resize import Resize
from canon.primitives.slicing import Pad

# Recurrent layers only store their weights halved: onnxruntime 1.32 crashes as it loads a float16 one.
_HOLDS_WEIGHTS = (Convolution, MatMul, Gemm, Gather)
_FOLLOWS = (
    *(elementwise.Add, Mul, elementwise.Max, elementwise.Min, elementwise.Clip),
    *(elementwise.Relu, activation.LeakyRelu, activation.PRelu, activation.HardSigmoid, activation.HardSwish),
    *(activation.Gelu, elementwise.Sigmoid, elementwise.Tanh, pool.MaxPool, Resize, Pad),
)
LARGEST, _SMALLEST = float(np.finfo(FLOAT16).max), float(np.finfo(FLOAT16).smallest_normal)
# A constant this large is a weight, and is stored halved even for an op that computes in float32.
WEIGHT_ELEMENTS = 1024
# A layer's own smaller constant saves less than its Cast costs.
_LAYER_WEIGHT_ELEMENTS = 64


def to_half(graph: Graph, safe: Container[Node], kept: Container[Node] = ()) -> None:
    """Only `safe` ops compute in float16. The others store their weights in it, unless they are to be `kept` whole."""
    _Halving(graph, {}, safe, kept).run()


def store_weights_halved(graph: Graph) -> None:
    """Halve only the weights. Each is cast back, which a runtime does as it loads the file."""
    to_half(graph, ())


def holds_weights(node: Node) -> bool:
    """A product of two activations, as in attention, can grow without bound. A small table may hold places."""
    held = [value.weight for value in node.inputs if value.dtype == FLOAT32 and value.weight is not None]
    is_worthwhile = any(weight.size >= WEIGHT_ELEMENTS or not isinstance(node.op, Gather) for weight in held)
    return isinstance(node.op, _HOLDS_WEIGHTS) and is_worthwhile


class _Halving:
    def __init__(self, graph: Graph, halves: dict[int, Half], safe: Container[Node], kept: Container[Node]) -> None:
        self.graph, self.safe, self.kept = graph, safe, kept
        # By the identity of each float32 constant, since sub-graphs share weights.
        self.halves = halves
        # For a float32 value: the float16 value that it was widened from, or else one that was narrowed from it.
        self.widened: dict[Value, Value] = {}
        self.narrowed: dict[Value, Value] = {}

    def run(self) -> None:
        for node in self.graph.ordered():
            for region in node.op.regions:
                _Halving(region, self.halves, self.safe, self.kept).run()
            if node in self.safe and self._suits_half(node):
                self._halve(node)
            elif node.is_computation and node not in self.kept:
                self._store_weights_halved(node)
        self.graph.remove_dead()

    def _suits_half(self, node: Node) -> bool:
        floats = [value for value in node.inputs if value.dtype == FLOAT32]
        computed = [value for value in floats if not value.is_constant]
        if not floats or not isinstance(node.op, Primitive):
            return False
        if any(self._halved(value) is None for value in floats if value.is_constant):
            return False
        if isinstance(node.op, _HOLDS_WEIGHTS):
            return holds_weights(node) and not any(isinstance(value.producer.op, Dequantize) for value in computed)
        squares = isinstance(node.op, Mul) and len(computed) == 2 and computed[0] is computed[1]
        follows = bool(node.op.moves) or isinstance(node.op, _FOLLOWS)
        return follows and not squares and bool(computed) and all(value in self.widened for value in computed)

    def _halve(self, node: Node) -> None:
        operands = [self._narrow(value, node) if value.dtype == FLOAT32 else value for value in node.inputs]
        types = [v.type.with_dtype(FLOAT16) if v.dtype == FLOAT32 else v.type for v in node.outputs]
        twin = self.graph.add_op(node.op, operands, types, node.origin, node.device)
        twin.absorbed = node.absorbed
        for old, new in zip(node.outputs, twin.outputs, strict=True):
            new.name = old.name
            self.graph.replace(old, self._widen(new, node) if old.dtype == FLOAT32 else new)

    def _store_weights_halved(self, node: Node) -> None:
        is_layer = holds_weights(node) and not isinstance(node.op, Gather)
        for position, value in enumerate(node.inputs):
            if (weight := value.weight) is None or weight.dtype != FLOAT32:
                continue
            if is_layer and weight.size >= _LAYER_WEIGHT_ELEMENTS:
                bears_it = self._half(weight).weight is not None
            else:
                bears_it = weight.size >= WEIGHT_ELEMENTS and self._half(weight).keeps_meaning
            if bears_it:
                self.graph.set_input(node, position, self._cast(self._narrow(value, node), FLOAT32, node))

    def _widen(self, value: Value, node: Node) -> Value:
        wide = self._cast(value, FLOAT32, node)
        self.widened[wide] = value
        return wide

    def _narrow(self, value: Value, node: Node) -> Value:
        if value in self.widened:
            return self.widened[value]
        if value not in self.narrowed:
            array = self._halved(value)
            self.narrowed[value] = (
                self._cast(value, FLOAT16, node) if array is None else self.graph.add_constant(array, value.name)
            )
        return self.narrowed[value]

    def _cast(self, value: Value, dtype: DType, node: Node) -> Value:
        types = [value.type.with_dtype(dtype)]
        return self.graph.add_op(Cast(dtype=dtype), [value], types, node.origin, node.device).output

    def _halved(self, value: Value) -> Weight | None:
        return None if value.weight is None else self._half(value.weight).weight

    def _half(self, weight: Weight) -> Half:
        if id(weight) not in self.halves:
            self.halves[id(weight)] = Half(weight)
        return self.halves[id(weight)]


class Half:
    """A constant's float16 form. It is measured block by block, and a large one is computed only when written."""

    def __init__(self, wide: Weight) -> None:
        self.wide = wide
        extremes = [(block.min(initial=0), block.max(initial=0)) for block in weights.blocks(wide)]
        self.peak = float(np.abs(extremes).max())
        # None if it would overflow, or is all too small to keep its digits.
        fits = self.peak == 0 or _SMALLEST <= self.peak <= LARGEST
        self.weight = weights.astype(wide, FLOAT16) if fits else None

    @functools.cached_property
    def keeps_meaning(self) -> bool:
        """Learned weights are small and bear rounding. Tables of coordinates or counts are not, and must be exact."""
        if self.weight is None:
            return False
        if np.float16(self.peak) <= 16:
            return True
        return all((block.astype(FLOAT16) == block).all() for block in weights.blocks(self.wide))
