"""Layers that compute in float on int8 weights, which are rounded so that their errors cancel on the samples."""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np

from canon.builder import Builder
from canon.ir.dtypes import FLOAT32, Array
from canon.ir.feeds import Feeds
from canon.ir.graph import Graph, Node, Value
from canon.passes.int8.calibration import Observed, observe
from canon.passes.int8.layers import FloatLayer, as_layer, channel_axis
from canon.passes.int8.scheme import Scheme, Storage
from canon.passes.int8.stored import holders, scales_by_input
from canon.passes.int8.weight_codes import Rounded, round_weight
from canon.passes.narrowing import InPlace
from canon.patterns.rewriting import replace_node
from canon.primitives.conv import ConvTranspose
from canon.primitives.quantize import Int8Weight


class WeightQuantizer(InPlace):
    def __init__(self, graph: Graph, scheme: Scheme, samples: Iterable[Feeds]) -> None:
        super().__init__(graph)
        nodes = [] if scheme.storage == "table" else holders(graph, scheme)  # A table is fitted to the weights alone.
        found = (as_layer(node) for node in nodes if node.graph is graph)
        layers = [layer for layer in found if layer and _can_be_calibrated(layer)]
        observed = observe(graph, {layer.x for layer in layers}, layers, samples) if layers else {}
        finite = [layer for layer in layers if observed[layer.x].is_finite]
        self._rounded = {layer.node: _rounded(layer, observed[layer.x], scheme.storage) for layer in finite}
        self.layers = list(self._rounded)

    def rewrite(self, copy: Graph, twins: dict[Node, Node], layers: Collection[Node]) -> None:
        for node in layers:
            replace_node(twins[node], functools.partial(_restated, *self._rounded[node]))


def _can_be_calibrated(layer: FloatLayer) -> bool:
    is_plain = layer.weight.has_one_use and not isinstance(layer.node.op, ConvTranspose)
    return is_plain and channel_axis(layer.x) == layer.input_axis


def _rounded(layer: FloatLayer, seen: Observed, storage: Storage) -> tuple[Rounded, Array | None]:
    weight, bias = layer.read_weight(), layer.read_bias()
    by_input = scales_by_input(weight, (2, 3)) if layer.groups == 1 and storage == "any_scales" else None
    factors = np.ones_like(seen.low) if by_input is None else by_input.ravel()
    moments = seen.covariance(centred=bias is not None)
    covariance = None if moments is None else moments * np.outer(factors, factors)
    scaled = weight / factors.reshape(layer.groups, 1, -1, 1)
    rounded = round_weight(scaled, bias, 127, None, seen.mean * factors, covariance)
    return (rounded if storage == "any_scales" else _with_full_range(rounded, scaled)), by_input


def _with_full_range(rounded: Rounded, weight: Array) -> Rounded:
    """Making up for other errors may have taken an output's largest weight off 127, by which its scale is known."""
    steps = weight.reshape(len(rounded.scales), -1) / rounded.scales[:, None]
    largest = np.arange(len(steps)), np.abs(steps).argmax(1)
    codes = rounded.codes.reshape(steps.shape).copy()
    codes[largest] = np.rint(steps[largest])
    return rounded._replace(codes=codes.reshape(weight.shape))


def _restated(rounded: Rounded, by_input: Array | None, b: Builder, node: Node[Any]) -> Value:
    layer = as_layer(node)
    assert layer is not None
    stored = layer.as_stored(rounded.codes)

    def along(axis: int, vector: Array) -> Value:
        return b.create_const(vector.reshape(-1, *[1] * (stored.ndim - axis - 1)), FLOAT32)

    weight = b.create_base_op(Int8Weight, [b.graph.add_constant(stored), along(layer.output_axis, rounded.scales)])
    if by_input is not None:
        weight = weight * along(1 - layer.output_axis, by_input)
    biases = [] if rounded.bias is None else [b.create_const(rounded.bias, FLOAT32)]
    return b.create_base_op(node.op, [layer.x, weight, *biases])
