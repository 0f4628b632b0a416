"""Dynamic quantization: a matrix product measures its operand's range in each run, and so clips nothing.

A few of a transformer's channels are many times as loud as the rest, which would leave those a few codes. So part of
each channel's scale first moves into the weights, as in SmoothQuant.
"""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterable

import numpy as np

from canon.builder import Builder
from canon.ir.dtypes import FLOAT32, INT8, Array
from canon.ir.feeds import Feeds
from canon.ir.graph import Graph, Node, Value
from canon.passes.int8.calibration import Observed, observe
from canon.passes.int8.layers import FloatLayer, as_layer, channel_axis
from canon.passes.int8.scheme import Scheme
from canon.passes.int8.weight_codes import Rounded, round_weight
from canon.passes.narrowing import InPlace
from canon.patterns.rewriting import replace_node
from canon.primitives.dynamic_quantization import DynamicRounding
from canon.primitives.linalg import Gemm, MatMul
from canon.primitives.quantize import Dequantize

# The extra product is worth its time if the loudest channel is this many times as loud as a typical one.
_OUTLIER = 5
# How much of a channel's loudness always moves. Weights have fewer bits, but make up for one another's errors.
_MOVED = 0.6


def products(graph: Graph) -> list[FloatLayer]:
    layers = (as_layer(node) for node in graph.ordered() if isinstance(node.op, MatMul | Gemm))
    return [layer for layer in layers if layer and channel_axis(layer.x) == layer.input_axis]


class DynamicQuantizer(InPlace):
    def __init__(self, graph: Graph, scheme: Scheme, samples: Iterable[Feeds]) -> None:
        super().__init__(graph)
        layers = products(graph)
        observed = observe(graph, {layer.x for layer in layers}, layers, samples)
        self.unbounded = [layer.node for layer in layers if not observed[layer.x].is_finite]
        self.layers = [layer.node for layer in layers if observed[layer.x].is_finite]
        self._factors = {
            x: _smoothing(seen, [layer for layer in layers if layer.x is x])
            for x, seen in observed.items()
            if seen.is_finite
        }
        self._rounded = {
            layer.node: _rounded(layer, observed[layer.x], self._factors[layer.x], scheme)
            for layer in layers
            if layer.x in self._factors
        }

    def rewrite(self, copy: Graph, twins: dict[Node, Node], layers: Collection[Node]) -> None:
        operands: dict[Value, Value] = {}
        for node in layers:
            replace_node(twins[node], functools.partial(self._restated, node, operands))

    def _restated(self, original: Node, operands: dict[Value, Value], b: Builder, node: Node[MatMul | Gemm]) -> Value:
        """Layers that read one value share its rounding."""
        layer, (codes, scales, _), factors = as_layer(node), self._rounded[original], self._factors[original.inputs[0]]
        assert layer is not None
        if original.inputs[0] not in operands:
            x = layer.x if factors is None else layer.x * (1 / factors)
            operands[original.inputs[0]] = b.create_base_op(DynamicRounding, [x])
        constants = map(b.graph.add_constant, (layer.as_stored(codes), scales, np.zeros(len(scales), INT8)))
        weight = b.create_base_op(Dequantize, list(constants), axis=layer.output_axis)
        return b.create_base_op(node.op, [operands[original.inputs[0]], weight, *node.inputs[2:]])


def _smoothing(seen: Observed, readers: Iterable[FloatLayer]) -> Array | None:
    """Give what to divide each channel by, which is more where its weights are small."""
    loudness = np.maximum(-seen.low, seen.high)
    typical = np.median(loudness)
    if not 0 < _OUTLIER * typical < loudness.max():
        return None
    peaks = np.max([np.abs(layer.read_weight()).max((0, 1, 3)) for layer in readers], 0)
    excess, room = np.maximum(loudness / typical, 1), np.maximum(peaks.mean() / np.maximum(peaks, 1e-20), 1)
    return np.asarray(excess**_MOVED * np.minimum(room, excess) ** (1 - _MOVED), FLOAT32)


def _rounded(layer: FloatLayer, seen: Observed, factors: Array | None, scheme: Scheme) -> Rounded:
    factors = np.ones_like(seen.low) if factors is None else factors
    moments = seen.covariance(centred=False)
    covariance = None if moments is None else moments / np.outer(factors, factors)
    return round_weight(layer.read_weight() * factors[:, None], None, scheme.largest_weight, None, None, covariance)
