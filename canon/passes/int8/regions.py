"""Decides which ops compute on integers, and so which values are quantized."""

from __future__ import annotations

from collections.abc import Collection

from canon.analysis.reach import readers
from canon.ir.dtypes import FLOAT32
from canon.ir.graph import Graph, Node, Value
from canon.passes.int8.layers import as_layer, channel_axis
from canon.passes.int8.scheme import Scheme
from canon.patterns.algebra import channel_affine
from canon.patterns.matching import affine, clamp_of, made_by
from canon.primitives.activation import Gelu, HardSwish
from canon.primitives.elementwise import Add, Clip, Mul, Sigmoid
from canon.primitives.linalg import MatMul
from canon.primitives.pool import GlobalAveragePool
from canon.primitives.resize import Resize
from canon.primitives.slicing import Concat


class Regions:
    """Integers start at the given layers, and spread through the ops that lead from one of them to another."""

    def __init__(self, graph: Graph, scheme: Scheme, layers: Collection[Node]) -> None:
        self._scheme, self._layers = scheme, layers
        self._everywhere = scheme.everywhere and bool(layers)
        # The ops that a kernel applies to its sums, before it rounds them.
        self.tails: set[Node] = set()
        reached = self._spread(graph)
        self.ops: set[Node] = set()
        for node in reversed(reached):
            is_wanted = any(user in self.ops for user in node.output.users) or self._pools_for_gate(node)
            if node in layers or self._everywhere or is_wanted:
                self.ops.add(node)
        for node in reached:
            if node in self.tails and data(node)[0].producer in self.ops:
                self.ops.add(node)
        self.tails &= self.ops

    @property
    def values(self) -> set[Value]:
        """Those that are quantized."""
        operands = {value for node in self.ops - self.tails for value in data(node)}
        return operands | {node.output for node in self.ops if self.gives_codes(node)}

    def gives_codes(self, node: Node) -> bool:
        if node not in self.ops or node.op.kind in self._scheme.float_results:
            return False
        return not any(user in self.tails for user in node.output.users)

    def _spread(self, graph: Graph) -> list[Node]:
        """Give, in order, the ops whose operands could all be had as integers."""
        reached: list[Node] = []
        codes: set[Value] = set()
        for node in graph.ordered():
            if node not in self._layers:
                operands = [value for value in data(node) if not self._is_float_gate(value, node)]
                has_codes = bool(operands) and codes.issuperset(operands)
                if has_codes and _is_tail(node, self._scheme):
                    self.tails.add(node)
                elif not (has_codes and self._has_kernel(node)) and not (self._everywhere and _is_plain(node)):
                    continue
            reached.append(node)
            if node.op.kind not in self._scheme.float_results:
                codes.add(node.output)
        return reached

    def _is_float_gate(self, value: Value, reader: Node) -> bool:
        """It is so small that it may be quantized just for its product."""
        return self._scheme.float_gates and _is_pixel(value) and _applies_gate(reader)

    def _pools_for_gate(self, node: Node) -> bool:
        return self._scheme.float_gates and isinstance(node.op, GlobalAveragePool) and leads_to_gate(node)

    def _has_kernel(self, node: Node) -> bool:
        # An affine step becomes a depthwise convolution, and so does the gate of a hard-swish.
        if channel_affine(node):
            return is_on_images(node) and bool(self._scheme.between_layers)
        if node.op.kind not in self._scheme.between_layers:
            return False
        if isinstance(node.op, Add | Mul | Concat):
            return not any(value.is_constant for value in node.inputs)
        if isinstance(node.op, Gelu | HardSwish):
            return is_on_images(node)
        if isinstance(node.op, Resize):
            return node.op.mode.startswith("nearest")
        return not isinstance(node.op, Clip) or clamp_of(node) is not None


def data(node: Node) -> list[Value]:
    """Give the operands that are computed floats."""
    return [value for value in node.inputs if value.dtype == FLOAT32 and not value.is_constant]


def is_on_images(node: Node) -> bool:
    return all(value.rank > 2 and channel_axis(value) == 1 for value in (*data(node), *node.outputs))


def _is_plain(node: Node) -> bool:
    """Whether an op without weights makes one tensor of floats from others."""
    gives_floats = [value.dtype for value in node.outputs] == [FLOAT32]
    return node.is_computation and gives_floats and bool(data(node)) and not node.op.regions and not as_layer(node)


def is_gate(value: Value) -> bool:
    """Whether a value is bounded by its own nature, as the one that a squeeze-excite block multiplies by."""
    step = affine(value.producer)
    return made_by(value if step is None else step.x, Sigmoid, Clip)


def leads_to_gate(node: Node) -> bool:
    """Whether an op gives one number for each channel, which only ever comes to scale the channels of an image."""
    if not _gives_a_pixel(node):
        return False
    return all(_applies_gate(end) for end, _ in readers(node.output, lambda user, _: _gives_a_pixel(user)))


def _gives_a_pixel(node: Node) -> bool:
    return len(node.outputs) == 1 and _is_pixel(node.output)


def _applies_gate(node: Node) -> bool:
    return isinstance(node.op, Mul) and not _is_pixel(node.output)


def _is_pixel(value: Value) -> bool:
    return value.rank > 2 and set(value.shape[2:]) == {1}


def is_swish_gate(node: Node) -> bool:
    """Whether this is the sigmoid of x * sigmoid(x)."""
    if not isinstance(node.op, Sigmoid) or not node.output.has_one_use:
        return False
    (user,) = node.output.users
    return isinstance(user.op, Mul) and node.inputs[0] in user.inputs


def swish_operand(node: Node) -> Value | None:
    """Give the x of x * sigmoid(x)."""
    gates = (value.producer for value in node.inputs if isinstance(node.op, Mul))
    return next((gate.inputs[0] for gate in gates if is_swish_gate(gate)), None)


def _is_tail(node: Node, scheme: Scheme) -> bool:
    x = data(node)[0]
    if not x.has_one_use:
        return False
    if isinstance(x.producer.op, MatMul) and isinstance(node.op, Add):
        step = affine(node)
        return scheme.products_take_bias and step is not None and step.along(x.rank - 1) is not None
    is_computed = x.producer.op.kind in ("Conv", "ConvTranspose", "Gemm", "MatMul", "Add", "Mul", "BatchNorm")
    return is_computed and clamp_of(node) is not None
