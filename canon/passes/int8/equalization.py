"""Channel equalization: each channel of a value is divided by a factor, so that all fill the one grid that they share.

A layer or an affine step takes any factors on either side, into its constants. Many other ops hand them on. So does
x * gate(x), as hard-swish and swish are, since its gate can be given the factors back. Any other op pins them to 1.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import networkx as nx
import numpy as np

from canon.ir.dtypes import Array
from canon.ir.graph import Graph, Node, Value
from canon.passes.int8.layers import FloatLayer, along_channels, as_layer, channel_axis
from canon.passes.int8.ranges import ChannelRange
from canon.passes.int8.regions import data, is_gate, is_swish_gate
from canon.passes.int8.scheme import Scheme
from canon.patterns.matching import affine, clamp_of, made_by
from canon.primitives.activation import Gelu, HardSwish, LeakyRelu
from canon.primitives.conv import Conv
from canon.primitives.elementwise import Add, Mul, Relu
from canon.primitives.linalg import MatMul
from canon.primitives.pool import GlobalAveragePool, Pool
from canon.primitives.resize import Resize
from canon.primitives.shape import ShapeOf
from canon.primitives.slicing import Concat

# A channel that the samples barely stirred may be louder on others, so none counts as less than this of the median.
_QUIETEST = 0.1
# Values are left as they are unless the step of a typical channel becomes this many times finer.
_WORTHWHILE = 1.5
# A gate has one number a channel in each sample, so others may well open it further than was seen.
_GATE_HEADROOM, _LEAST_OPENING = 1.5, 0.05
# The shares of a grid that may lie below zero.
_SHARES = np.linspace(0.02, 0.98, 25)[:, None]


class _Link(NamedTuple):
    """The channels of `part` have the same factors as those of `whole` from `start` on."""

    part: Value
    whole: Value
    start: int = 0


def add_scaling_step(layer: FloatLayer) -> None:
    """Multiply a layer's operand by ones. This float op can bring in factors where nothing earlier could."""
    x, node, graph = layer.x, layer.node, layer.node.graph
    source = x.producer.inputs[0] if made_by(x, Relu) else x
    is_step = affine(x.producer) and all(isinstance(user.op, Conv) and as_layer(user) for user in x.users)
    if made_by(source, Conv) or is_step:  # Its constants take the factors.
        return
    if channel_axis(x) == layer.input_axis:
        ones = graph.add_constant(along_channels(np.ones(np.array(x.shape[layer.input_axis]), x.dtype), x))
        graph.set_input(node, 0, graph.add_op(Mul(), [x, ones], [x.type], node.origin, node.device).output)


def equalize(graph: Graph, ranges: Mapping[Value, ChannelRange], scheme: Scheme) -> list[dict[Value, Array]]:
    """Give the factors of each group of values that must be scaled together."""
    links, pinned = _follow_channels(graph, scheme)
    joined: nx.Graph[Value] = nx.Graph()
    joined.add_nodes_from(ranges)
    joined.add_edges_from((link.part, link.whole) for link in links)
    groups = []
    for group in nx.connected_components(joined):
        if not pinned.isdisjoint(group) or any(channel_axis(value) is None for value in group):
            continue
        needs = {value: _extents(ranges[value], scheme) for value in group if value in ranges}
        factors = _least_common(needs, group, [link for link in links if link.part in group]) if needs else {}
        if factors and all(map(np.all, factors.values())) and max(map(_unevenness, factors.values())) > _WORTHWHILE:
            groups.append(factors)
    for node in graph.ordered():
        if (opening := _gate_opening(node, ranges)) is not None:
            _widen_gate(node, opening, groups)
    return groups


def _gate_opening(node: Node, ranges: Mapping[Value, ChannelRange]) -> Array | None:
    """For layer(x * clip(conv(s), 0, 1)), as squeeze-excite is, give how far each channel of the gate may open."""
    if not isinstance(node.op, Mul) or node.output not in ranges or not _handed_on(node):
        return None
    gate = max(node.inputs, key=is_gate)
    if gate not in ranges or clamp_of(gate.producer) != (0, 1) or gate.shape[1] != node.output.shape[1]:
        return None
    line = gate.producer.inputs[0]
    if not (gate.has_one_use and line.has_one_use and made_by(line, Conv)):
        return None
    if not all(as_layer(layer) for layer in (line.producer, *node.output.users)):
        return None
    return np.clip(ranges[gate].high * _GATE_HEADROOM, _LEAST_OPENING, 1)


def _widen_gate(product: Node, opening: Array, groups: list[dict[Value, Array]]) -> None:
    """A gate that barely opens would leave its product a few codes. Its grid then ends short of 1."""
    gate = max(product.inputs, key=is_gate)
    group = next((group for group in groups if product.output in group), None)
    if group is None:
        groups.append(group := {})
    group[product.output] = group.get(product.output, 1) * opening
    group[gate] = group[gate.producer.inputs[0]] = opening


def _follow_channels(graph: Graph, scheme: Scheme) -> tuple[list[_Link], set[Value]]:
    links: list[_Link] = []
    pinned: set[Value] = set()
    for node in graph.ordered():
        if layer := as_layer(node):
            if channel_axis(layer.x) != layer.input_axis:
                pinned.add(layer.x)
            if isinstance(node.op, MatMul) or channel_axis(node.output) != 1:
                pinned.add(node.output)
        elif is_swish_gate(node) and node.output.rank > 2:
            pinned.add(node.output)
        elif isinstance(node.op, Gelu) and node.op.kind not in scheme.between_layers:
            pinned.update([*node.inputs, node.output])
        elif step := affine(node):
            # A product's bias must stay a plain sum, for its kernel to take it in.
            if made_by(step.x, MatMul) and step.shifts:
                pinned.add(node.output)
        elif not isinstance(node.op, ShapeOf):
            handed_on = _handed_on(node)
            links += handed_on
            pinned.update({*data(node), *node.outputs}.difference(*(link[:2] for link in handed_on)))
    return links, pinned


def _handed_on(node: Node) -> list[_Link]:
    if not data(node) or len(node.outputs) != 1 or any(channel_axis(v) != 1 for v in (node.output, *data(node))):
        return []
    result, operands = node.output, node.inputs
    match node.op:
        case Relu() | LeakyRelu() | HardSwish() | Gelu() | Pool() | GlobalAveragePool() | Resize():
            parts = [operands[0]]
        case Add() | Concat() if len(data(node)) == len(operands):
            parts = list(operands)
        case Mul() if operands[0] is not operands[1]:
            parts = [min(data(node), key=is_gate)]
        case _:
            return []
    if isinstance(node.op, Concat) and node.op.axis == 1:
        starts = np.cumsum([0, *(part.shape[1] for part in parts)]).tolist()
        return [_Link(part, result, start) for part, start in zip(parts, starts, strict=False)]
    fit = all(part.rank == result.rank and part.shape[1] == result.shape[1] for part in parts)
    return [_Link(part, result) for part in parts] if fit else []


def _extents(range_: ChannelRange, scheme: Scheme) -> Array:
    """Give the length that a grid must have for each channel, when all have their zero at the one best place."""
    shares = np.array([[0.5]]) if scheme.symmetric else _SHARES
    extents = np.maximum(-range_.low / shares, range_.high / (1 - shares))
    stirred = extents[:, extents[0] > 0]
    if not stirred.size:
        return np.ones(extents.shape[1])
    best = np.log(stirred).mean(1).argmin()
    floored: Array = np.maximum(extents[best], _QUIETEST * np.median(stirred[best]))
    return floored


def _least_common(needs: Mapping[Value, Array], group: Iterable[Value], links: list[_Link]) -> dict[Value, Array]:
    """Raise the factors on the two sides of each link to the larger, until none is left to raise."""
    factors = {value: needs[value].copy() if value in needs else np.zeros(np.array(value.shape[1])) for value in group}
    is_settled = False
    while not is_settled:
        is_settled = True
        for link in links:
            part = factors[link.part]
            within = factors[link.whole][link.start : link.start + len(part)]
            if (part != within).any():
                part[:] = within[:] = np.maximum(part, within)
                is_settled = False
    return factors


def _unevenness(factors: Array) -> float:
    return float(factors.max() / np.exp(np.log(factors).mean()))
