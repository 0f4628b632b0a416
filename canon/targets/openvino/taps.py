"""Gives a tensor one more reader, which OpenVINO cannot drop. That keeps it from fusing the ops on either side."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from canon.builder import Builder
from canon.ir.dtypes import FLOAT32, INT32, is_integer
from canon.ir.graph import Graph, Value
from canon.legalization.passes import Fitting, target_pass
from canon.primitives.linalg import MatMul
from canon.primitives.reduce import Softmax


@target_pass
def unfuse_dynamic_attention(work: Fitting) -> None:
    """Tap attention's weights. Without `fast_math`, `keep_float32` does so."""
    if work.target.settings.fast_math:
        for inner in graphs_within(work.graph):
            tap(inner, [x for x in attention_weights(inner) if x.type.fixed_shape is None])


def attention_weights(graph: Graph) -> list[Value]:
    has_products = any(isinstance(node.op, MatMul) for node in graph.unordered())
    return [node.output for node in graph.ordered() if has_products and isinstance(node.op, Softmax)]


def graphs_within(graph: Graph) -> list[Graph]:
    return [graph, *(region for node in graph.walk() for region in node.op.regions)]


def tap(
    graph: Graph,
    values: Sequence[Value],
    check: Callable[[Builder, Value], Value] | None = None,
    assumption: str = "no number is below itself",
) -> None:
    """Make the smallest result wait for a sample of each value. `check` gets a false that follows from them all."""
    values = [x for x in dict.fromkeys(values) if _has_samples(x)]
    results = [node for node in graph.output_nodes if _has_samples(node.inputs[0])]
    if not values or not results:
        return
    smallest = min(results, key=lambda node: _rough_size(node.inputs[0]))
    with Builder(graph) as b:
        total = b.reduce("sum", b.concat([_sample(b, x) for x in values], 0))
        never = total < total
        holds = ~never if check is None else ~never & check(b, never)
        (result,) = smallest.inputs
        # A short integer has no product here.
        wide = b.create_cast(result, INT32) if is_integer(result.dtype) and result.dtype.itemsize < 4 else result
        graph.set_input(smallest, 0, b.create_cast(b.require(wide, holds, assumption), result.dtype))


def _has_samples(x: Value) -> bool:
    return not x.is_constant and 0 not in x.shape


def _sample(b: Builder, x: Value) -> Value:
    """Read a few elements. Cutting between the channels of an image would take it out of its layout."""
    axes = [axis for axis in range(x.rank) if axis != 1 or x.rank < 4]
    return b.flatten(b.create_cast(b.slice(x, dict.fromkeys(axes, slice(1))), FLOAT32))


def _rough_size(x: Value) -> int:
    return math.prod(size if isinstance(size, int) else 128 for size in x.shape)
