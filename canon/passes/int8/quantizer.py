"""Calibrates once, and then gives the graph with any choice of its layers on integers."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

import numpy as np

from canon.analysis.quantization import is_depthwise
from canon.ir.dtypes import FLOAT32
from canon.ir.feeds import Feeds
from canon.ir.graph import Graph, Node, Value
from canon.options import Options
from canon.passes.int8.bias_correction import channel_means, correct_biases
from canon.passes.int8.calibration import observe
from canon.passes.int8.equalization import add_scaling_step, equalize
from canon.passes.int8.layers import FloatLayer, as_layer, channel_axis
from canon.passes.int8.ranges import ChannelRange, choose_grids, useful_range
from canon.passes.int8.regions import Regions, leads_to_gate
from canon.passes.int8.rewriting import Rewriter, scaled_constants
from canon.passes.int8.scheme import Scheme
from canon.passes.int8.shared_scale import share_scales
from canon.passes.int8.weight_codes import Rounded, round_weight
from canon.patterns.convolution import average_by_convolution
from canon.patterns.driver import Explanation, apply_patterns, named_patterns
from canon.patterns.rewriting import replace_node
from canon.primitives.activation import HardSigmoid
from canon.primitives.conv import Conv, ConvTranspose
from canon.primitives.pool import AveragePool

# Bias correction has all its samples in memory at once, so it stops taking them at either of these.
_FEW_SAMPLES, _FEW_ELEMENTS = 16, 4_000_000
# The share of all weights that may stay in float for the sake of speed.
_STEM_WEIGHTS = 0.005


def quantizable_layers(graph: Graph, scheme: Scheme) -> dict[Node, FloatLayer]:
    """Give them in the graph's order. Those in loops and branches are not among them."""
    found = (as_layer(node) for node in graph.ordered() if node.op.kind in scheme.layers)
    return {layer.node: layer for layer in found if layer and not (scheme.float_gates and leads_to_gate(layer.node))}


def narrow_stem(graph: Graph, layers: Mapping[Node, FloatLayer], scheme: Scheme) -> list[Node]:
    """Give the first convolutions, as far as they are narrow, and hold too few weights for their size to matter."""
    allowance = _STEM_WEIGHTS * sum(layer.size for layer in layers.values())
    stem: list[Node] = []
    past_it: set[Node] = set()
    for node in graph.ordered():
        if any(value.producer in past_it for value in node.inputs):
            past_it.add(node)
        elif (layer := layers.get(node)) is not None:
            allowance -= layer.size
            is_light = layer.size <= scheme.narrow**2 or layer.x in graph.inputs
            if isinstance(node.op, Conv) and layer.channels <= scheme.narrow and is_light and allowance > 0:
                stem.append(node)
            else:
                past_it.add(node)
    return stem


def _restate(graph: Graph, scheme: Scheme, options: Options) -> Explanation:
    """Say a float graph in the ops that suit integers. It computes the same afterwards, but for rounding."""
    for node in graph.ordered():
        # A layer takes in a hard sigmoid's line, and its quantizer does the clipping.
        if isinstance(node.op, HardSigmoid) and node.output.dtype == FLOAT32:
            replace_node(node, lambda b, gate: gate.op.decompose(b, *gate.inputs))
        # As a layer, an average has a grid of its own without a float op to keep it from its operand's.
        elif scheme.everywhere and isinstance(node.op, AveragePool):
            replace_node(node, average_by_convolution)
    names = ["fold_into_conv", "one_affine_step", *(["one_channel_by_depthwise"] if scheme.between_layers else [])]
    return apply_patterns(graph, named_patterns([*names, *scheme.patterns], options))


class Quantizer:
    def __init__(self, graph: Graph, scheme: Scheme, samples: Iterable[Feeds], options: Options | None = None) -> None:
        """The graph is left unchanged, and the samples are read once."""
        self.graph, self.scheme = graph.clone(), scheme
        self.explanation = _restate(self.graph, scheme, options or Options())
        layers = quantizable_layers(self.graph, scheme)
        narrow = narrow_stem(self.graph, layers, scheme)
        self.faster_in_float = [node for node, layer in layers.items() if node in narrow or not scheme.gains(layer)]
        layers = {node: layer for node, layer in layers.items() if node not in self.faster_in_float}
        regions = Regions(self.graph, scheme, layers)
        for layer in layers.values():
            if scheme.quantized_io and layer.x in self.graph.inputs:
                continue
            if not scheme.everywhere and not regions.gives_codes(layer.x.producer):
                add_scaling_step(layer)
        self._calibrate(layers, samples)
        self.unbounded = self._meeting_infinity(layers)
        self.layers = [node for node in layers if node not in self.unbounded]
        self._choose_factors_and_grids()
        self._rounded = {node: self._round(layers[node]) for node in self.layers}

    def quantized(self, layers: Collection[Node], outputs: Sequence[Value] | None = None) -> Graph:
        """Give a new graph in which these layers, and the ops between them, compute on integers.

        `outputs` are values of `self.graph`, at which to cut it.
        """
        return self._rewriter(layers).rewrite(self.graph, outputs)

    def corrected(self, layers: Collection[Node], outputs: Sequence[Value] | None = None) -> Graph:
        """`quantized`, with biases that are corrected for this very choice of layers. That takes a few runs."""
        rewriter = self._rewriter(layers)
        graph = rewriter.rewrite(self.graph, outputs)
        means = {
            twin: self._means[node] / rewriter.factors.get(node.output, 1)
            for node, twin in rewriter.layers.items()
            if node in self._means and twin.is_alive
        }
        correct_biases(graph, means, self._few)
        return graph

    def _rewriter(self, layers: Collection[Node]) -> Rewriter:
        regions = Regions(self.graph, self.scheme, set(layers))
        groups = itertools.filterfalse(regions.values.isdisjoint, self._groups)
        factors = {value: by_channel for group in groups for value, by_channel in group.items()}
        return Rewriter(self.scheme, regions, factors, self._grids, self._rounded, self._as_they_are)

    def _calibrate(self, layers: Mapping[Node, FloatLayer], samples: Iterable[Feeds]) -> None:
        self._few: list[Feeds] = []
        values = Regions(self.graph, self.scheme, layers).values
        self._observed = observe(self.graph, values, layers.values(), self._keeping_a_few(samples))
        with_bias = [node for node, layer in layers.items() if layer.read_bias() is not None]
        self._means = channel_means(self.graph, with_bias, self._few)

    def _meeting_infinity(self, layers: Iterable[Node]) -> list[Node]:
        """No grid holds one, so these stay in float."""
        if not (infinite := {value for value, observed in self._observed.items() if not observed.is_finite}):
            return []
        return [node for node in layers if infinite & Regions(self.graph, self.scheme, [node]).values]

    def _choose_factors_and_grids(self) -> None:
        regions = Regions(self.graph, self.scheme, set(self.layers))
        ranges = {value: useful_range(value, self._observed[value]) for value in regions.values}
        self._as_they_are, shared_grids = share_scales(regions.ops, ranges, self._observed, self.scheme)
        self._groups = list(filter(shared_grids.keys().isdisjoint, equalize(self.graph, ranges, self.scheme)))
        self._factors = {value: factors for group in self._groups for value, factors in group.items()}
        for value in ranges.keys() & self._factors:
            ranges[value] = ChannelRange(*(end / self._factors[value] for end in ranges[value]))
        self._grids = choose_grids(ranges, regions.ops, self.scheme) | shared_grids

    def _keeping_a_few(self, samples: Iterable[Feeds]) -> Iterator[Feeds]:
        elements = 0
        for feeds in samples:
            if len(self._few) < _FEW_SAMPLES and elements < _FEW_ELEMENTS:
                self._few.append(feeds)
                elements += sum(array.size for array in feeds.values())
            yield feeds

    def _round(self, layer: FloatLayer) -> Rounded:
        weight, bias = scaled_constants(layer, self._factors)
        largest = 127 if is_depthwise(layer.node) else self.scheme.largest_weight
        observed, step = self._observed[layer.x], self._grids[layer.x].scale
        if channel_axis(layer.x) != layer.input_axis:  # Nothing is known of its channels.
            return round_weight(weight, bias, largest, step)
        factors = self._factors.get(layer.x, np.ones_like(observed.mean))
        # An element of a transposed convolution's result meets only some of the taps, so no one bias would be right.
        corrects_bias = bias is not None and not isinstance(layer.node.op, ConvTranspose)
        mean = observed.mean / factors if corrects_bias else None
        if (covariance := observed.covariance(centred=corrects_bias)) is not None:
            covariance = covariance / np.outer(factors, factors)
        return round_weight(weight, bias, largest, step, mean, covariance)
