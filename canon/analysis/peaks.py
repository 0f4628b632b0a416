"""The largest magnitude of each float: as far as it can be proved for any input, or as it is on samples."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from canon.analysis.ranges import Interval, RangeAnalysis
from canon.ir import sizes, weights
from canon.ir.dtypes import FLOAT32, Array
from canon.ir.feeds import Feeds
from canon.ir.graph import Graph, Node, Value
from canon.ir.types import TensorType
from canon.primitives.base import Primitive
from canon.primitives.conv import Conv
from canon.primitives.interpreter import Schedule
from canon.primitives.linalg import Gemm, MatMul
from canon.primitives.norm import RowNorm
from canon.primitives.pool import MaxPool


def proven_peaks(graph: Graph) -> dict[Value, float]:
    """A layer's bound holds for each part of its sums too."""
    analysis = _ThroughLayers()
    analysis.visit(graph, [Interval.of(value.dtype) for value in graph.inputs])
    return {value: interval.magnitude for value, interval in analysis.ranges.items()}


class _ThroughLayers(RangeAnalysis):
    """It reads a layer's weights, but only if the layer's operand is bounded."""

    def result(self, node: Node, operands: Sequence[Interval]) -> Interval | None:
        x, *constants = node.inputs
        match node.op:
            case MaxPool():
                return operands[0]
            case RowNorm(axis=axis) if isinstance(count := sizes.product(x.shape[axis:]), int):
                peak = math.sqrt(count) * operands[1].magnitude
            case Conv() | MatMul() | Gemm(alpha=1, beta=1) if (weight := constants[0].weight) is not None:
                peak = operands[0].magnitude
                peak *= _largest_sum(node, weights.load(weight)) if math.isfinite(peak) else 1
            case _:
                return super().result(node, operands)
        peak += sum(bias.magnitude for bias in operands[2:])
        return Interval(-peak, peak) if math.isfinite(peak) else None


def _largest_sum(layer: Node, weight: Array) -> float:
    is_by_row = isinstance(layer.op, Conv) or (isinstance(layer.op, Gemm) and layer.op.transpose_y)
    axes = tuple(range(1, weight.ndim)) if is_by_row else max(weight.ndim - 2, 0)
    return float(np.abs(weight).sum(axes).max(initial=0))


class Seen(NamedTuple):
    """Of the ops outside loops and branches."""

    peaks: dict[Value, float]
    flops: Counter[Node]


def seen_peaks(graph: Graph, samples: Iterable[Feeds]) -> Seen:
    """A NaN counts as an infinity."""
    seen, schedule = Seen({}, Counter()), Schedule(graph)
    types = {value: value.type for value in schedule.constants}

    def note(values: Sequence[Value], arrays: Sequence[Array]) -> None:
        for value, array in zip(values, arrays, strict=True):
            types[value] = TensorType(array.dtype, array.shape)
            if array.dtype == FLOAT32:
                peak = float(np.maximum(array.max(initial=0), -array.min(initial=0)))
                seen.peaks[value] = max(seen.peaks.get(value, 0), math.inf if math.isnan(peak) else peak)

    def watch(node: Node, results: Sequence[Array]) -> None:
        assert isinstance(node.op, Primitive)
        note(node.outputs, results)
        flops = node.op.flops([types[value] for value in node.inputs], [types[value] for value in node.outputs])
        seen.flops[node] += flops if isinstance(flops, int) else 0

    for feeds in samples:
        arguments = [feeds[name] for name in graph.input_names]
        note(graph.inputs, arguments)
        schedule.run(arguments, watch)
    return seen
