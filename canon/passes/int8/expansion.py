"""Stored weights as plain floats, and back.

While a target's passes run, each such weight is a constant like any other: they may transpose it, cut it into a
recurrent layer's directions or leave it in a loop. Its codes are then found again from the floats, which loses nothing.
"""

from __future__ import annotations

from collections.abc import Collection

import numpy as np

from canon.builder import Builder
from canon.builder.folding import compute
from canon.ir import weights
from canon.ir.dtypes import FLOAT32, INT8, Array
from canon.ir.graph import Graph, Node, Value
from canon.ir.weights import Weight
from canon.patterns.rewriting import replace_node
from canon.primitives.quantize import Int8Weight, TableWeight

# A share of a step, which float32's own rounding stays far below.
_ON_THE_GRID = 1e-3


def expand_weights(graph: Graph) -> bool:
    """Put the floats in the place of each stored weight, and tell whether there was any."""
    stored = [node for node in graph.nodes_of(Int8Weight, TableWeight) if all(x.is_constant for x in node.inputs)]
    for node in stored:
        replace_node(node, _expanded)
    return bool(stored)


def _expanded(b: Builder, node: Node[Int8Weight | TableWeight]) -> Value:
    return b.graph.add_constant(compute(node.op, node.inputs, [node.output.type])[0])


def find_codes(weight: Weight, summed: Collection[int]) -> tuple[Array, Array] | None:
    """Give the int8 codes and the scales whose product a weight is, if it has one scale along all the `summed` axes."""
    array = weights.load(weight)
    scales = np.array(np.abs(array).max(tuple(summed), keepdims=True), FLOAT32)
    channels = np.moveaxis(array, list(summed), range(-len(summed), 0))
    for place, index in enumerate(np.ndindex(channels.shape[: -len(summed)])):
        if (step := _step_of(channels[index], float(scales.flat[place]))) is None:
            return None
        scales.flat[place] = step
    return np.rint(array / scales).astype(INT8), scales


def _step_of(channel: Array, peak: float) -> float | None:
    """A part of a channel may lack the code 127."""
    if not 1e-30 < peak < np.inf:
        return 1.0 if peak == 0 else None
    for largest in range(127, 0, -1):
        counts = channel * (largest / peak)
        if np.abs(counts - np.rint(counts)).max() < _ON_THE_GRID:
            return peak / largest
    return None
