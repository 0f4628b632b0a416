"""Builds the quantized graph. An op on integers is a float op between Dequantize and Quantize, which runtimes fuse."""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from canon.builder import Builder
from canon.ir.dtypes import FLOAT32, INT8, Array
from canon.ir.graph import Graph, Node, Value
from canon.passes.int8 import EQUALIZED
from canon.passes.int8.layers import FloatLayer, along_channels, as_layer
from canon.passes.int8.ranges import Grid
from canon.passes.int8.regions import Regions, is_on_images, is_swish_gate
from canon.passes.int8.scheme import Scheme
from canon.passes.int8.weight_codes import Rounded, round_weight
from canon.patterns.algebra import channel_affine
from canon.patterns.few_channels import one_tap
from canon.patterns.matching import Affine, affine, clamp_of
from canon.primitives.activation import Gelu, HardSigmoid, HardSwish
from canon.primitives.base import Primitive
from canon.primitives.elementwise import Sigmoid
from canon.primitives.quantize import Dequantize, Quantize

_SIGMOID_OPERAND = (-8.0, 8.0)
# x * sigmoid(slope * x) is within 0.02 of a GELU, and 0.007 on average, which is less than rounding x to a code does.
_GELU_SLOPE = 1.72

Factors = Mapping[Value, Array]


def scaled_constants(layer: FloatLayer, factors: Factors) -> tuple[Array, Array | None]:
    """Give the weight and the bias of a layer whose operand and result are divided by their factors."""
    weight, bias = layer.read_weight(), layer.read_bias()
    if layer.x in factors:
        weight = weight * factors[layer.x].reshape(layer.groups, 1, -1, 1)
    if (divisors := factors.get(layer.node.output)) is not None:
        assert bias is not None
        weight, bias = weight / divisors.reshape(layer.groups, -1, 1, 1), bias / divisors
    return weight, bias


@dataclass
class Rewriter:
    scheme: Scheme
    regions: Regions
    factors: Factors
    grids: Mapping[Value, Grid]
    rounded: Mapping[Node, Rounded]
    # Ops that need no layer to stand for them.
    as_they_are: Container[Node]
    b: Builder = field(init=False)
    # For each value of the float graph: what float ops read in its place, and what integer ops read.
    twins: dict[Value, Value] = field(init=False)
    on_grid: dict[Value, Value] = field(default_factory=dict)
    # For each layer that was given new constants, its twin.
    layers: dict[Node, Node] = field(default_factory=dict)

    def rewrite(self, graph: Graph, outputs: Sequence[Value] | None) -> Graph:
        result = graph.blank()
        self.twins = {value: result.add_input(value.name, value.type) for value in graph.inputs}
        with Builder(result) as self.b:
            self._quantize_ports(graph.inputs)
            for node in graph.ordered():
                if node.is_computation or any(value.is_constant for value in node.outputs):
                    with self.b.at(node.origin, node.device):
                        self._visit(node)
            self._quantize_ports(graph.outputs)
        names = graph.output_names if outputs is None else [f"probe_{i}" for i in range(len(outputs))]
        for name, value in zip(names, outputs or graph.outputs, strict=True):
            result.add_output(name, self.twins[value])
        result.remove_dead()
        return result

    def _quantize_ports(self, ports: Sequence[Value]) -> None:
        if self.scheme.quantized_io:
            self.twins.update({port: self._quantized(port) for port in ports if port in self.grids})

    def _visit(self, node: Node) -> None:
        first_id = self.b.graph.next_id
        new = self._on_integers(node) if node in self.regions.ops else self._in_float(node)
        if new is None:
            twin = self.b.graph.add_copy(node, [self._operand(node, value) for value in node.inputs])
            self.twins.update(zip(node.outputs, twin.outputs, strict=True))
        else:
            self.twins[node.output] = new
            if new.producer.id >= first_id:
                new.producer.absorb([node])
        if self.regions.gives_codes(node):
            self.twins[node.output].name = None
            self.twins[node.output] = self._quantized(node.output)
        for value in node.outputs:
            if value.name and self.twins[value].producer.id >= first_id:
                self.twins[value].name = value.name + EQUALIZED if value in self.factors else value.name

    def _operand(self, node: Node, value: Value) -> Value:
        reads_codes = node in self.regions.ops and node not in self.regions.tails
        return self._quantized(value) if reads_codes and value in self.grids else self.twins[value]

    def _quantized(self, value: Value) -> Value:
        if value not in self.on_grid:
            self.on_grid[value] = self._snap(self.twins[value], self.grids[value])
        return self.on_grid[value]

    def _snap(self, x: Value, grid: Grid) -> Value:
        b = self.b
        operands = b.create_const(grid.scale, FLOAT32), b.create_const(grid.zero_point, self.scheme.activations)
        return b.create_base_op(Dequantize, [b.create_base_op(Quantize, [x, *operands]), *operands])

    # Each of the next two gives None for an op that is copied as it is.

    def _in_float(self, node: Node) -> Value | None:
        if self.factors.keys().isdisjoint([*node.inputs, *node.outputs]):
            step = affine(node)
            return self.twins[step.x] if step and not (step.scales or step.shifts) else None
        if layer := as_layer(node):
            weight, bias = scaled_constants(layer, self.factors)
            return self._layer(layer, self.b.create_const(layer.as_stored(weight), FLOAT32), bias)
        if step := self._affine(node):
            y = self.twins[step.x] * step.scale
            return y + step.shift if step.shifts else y
        if not isinstance(node.op, HardSwish | Gelu) and not is_swish_gate(node):
            return None
        x, factors = self.twins[node.inputs[0]], along_channels(self.factors[node.inputs[0]], node.inputs[0])
        if isinstance(node.op, HardSwish):
            return x * self.b.create_base_op(HardSigmoid, [x * factors], alpha=1 / 6)
        if isinstance(node.op, Gelu):
            return self.b.create_base_op(node.op, [x * factors]) * (1 / factors)
        return self.b.sigmoid(x * factors)

    def _on_integers(self, node: Node) -> Value | None:
        if layer := as_layer(node):
            codes, scales, bias = self.rounded[node]
            weight = self._weight(layer.as_stored(codes), scales, layer.output_axis, layer.weight.name)
            return self._layer(layer, weight, bias)
        x = node.inputs[0]
        if node in self.regions.tails:
            bounds, grid = clamp_of(node), self.grids.get(node.output)
            return self.twins[x] if bounds and grid and grid.lies_within(*bounds, self.scheme) else None
        if isinstance(node.op, Gelu) and node.op.kind in self.scheme.between_layers:
            return self._quantized(x) * self._snap(self._sigmoid(x, _GELU_SLOPE), Grid.over(0, 1, self.scheme))
        is_by_channel = is_on_images(node) and (channel_affine(node) or not affine(node))
        if not is_by_channel or node in self.as_they_are:
            return self._in_float(node)
        if step := self._affine(node):
            return self._by_channel(step.x, step.scale.ravel(), step.shift.ravel())
        if isinstance(node.op, HardSwish):
            # The gate's grid ends at 0 and at 1, which does the clipping.
            line = self._by_channel(x, self.factors.get(x, np.ones(1)) / 6, np.full(1, 0.5))
            return self._quantized(x) * self._snap(line, Grid.over(0, 1, self.scheme))
        if isinstance(node.op, Sigmoid) and x in self.factors:
            return self._sigmoid(x, 1)
        return None

    def _sigmoid(self, x: Value, slope: float) -> Value:
        """That of x times the slope, for which x gets its factors back."""
        if x not in self.factors:
            return self.b.sigmoid(self._snap(self._quantized(x) * slope, self.grids[x].after(slope, 0)))
        true = self._by_channel(x, self.factors[x] * slope, np.zeros(1))
        return self.b.sigmoid(self._snap(true, Grid.over(*_SIGMOID_OPERAND, self.scheme)))

    def _affine(self, node: Node) -> Affine | None:
        if (step := affine(node)) is None:
            return None
        x, scale, shift = step
        if x in self.factors:
            scale = scale * along_channels(self.factors[x], x)
        if node.output in self.factors:
            divisors = along_channels(self.factors[node.output], node.output)
            scale, shift = scale / divisors, shift / divisors
        return Affine(x, scale, shift)

    def _layer(self, layer: FloatLayer, weight: Value, bias: Array | None) -> Value:
        assert isinstance(layer.node.op, Primitive)
        biases = [] if bias is None else [self.b.create_const(bias, FLOAT32)]
        result = self.b.create_base_op(layer.node.op, [self._operand(layer.node, layer.x), weight, *biases])
        self.layers[layer.node] = result.producer
        return result

    def _weight(self, codes: Array, scales: Array, axis: int, name: str | None = None) -> Value:
        zeros = self.b.create_const(np.zeros(len(scales), INT8))
        return self.b.create_base_op(
            Dequantize, [self.b.graph.add_constant(codes, name), self.b.create_const(scales), zeros], axis=axis
        )

    def _by_channel(self, x: Value, scale: Array, shift: Array) -> Value:
        """x * scale + shift, as a depthwise convolution of one tap: the integer op with exact constants by channel."""
        channels, ones = x.shape[1], (1,) * (x.rank - 2)
        assert isinstance(channels, int)
        weight, bias = np.broadcast_to(scale, channels).reshape(-1, 1, 1, 1), np.broadcast_to(shift, channels)
        codes, scales, _ = round_weight(weight, bias, self.scheme.largest_weight, self.grids[x].scale)
        constants = self._weight(codes.reshape(channels, 1, *ones), scales, 0), self.b.create_const(bias, FLOAT32)
        return self.b.create_base_op(one_tap(x.rank, channels), [self._quantized(x), *constants])
