"""Keeps OpenVINO from fusing ops: by a fence, or by a tap, which is one more reader that it cannot drop."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from canon.analysis.quantization import dequantizer_of, is_depthwise, saturates
from canon.analysis.reach import sources
from canon.analysis.sensitivity import LAYERS
from canon.builder import Builder
from canon.ir.dtypes import FLOAT32, INT8, INT32, UINT8, is_integer
from canon.ir.graph import Graph, Node, Value
from canon.legalization.fences import fence
from canon.legalization.passes import Fitting, target_pass
from canon.primitives.linalg import MatMul
from canon.primitives.quantize import Quantize
from canon.primitives.reduce import Softmax
from canon.targets.openvino.products import is_fixed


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


@target_pass
def keep_off_integers(work: Fitting) -> None:
    """Keep the quantized layers whose sums may overflow in float."""
    nodes = work.graph.throughout()
    if work.target.settings.vnni or not any(isinstance(node.op, Quantize) for node in nodes):
        return
    if layers := [node for node in nodes if isinstance(node.op, LAYERS) and _may_saturate(node)]:
        for layer in layers:
            fence(layer, 1)
        work.fit.summary.append(
            f"{len(layers)} quantized layers compute in float, since their sums overflow on x86 without VNNI; "
            "--target-option vnni=true keeps them on integers"
        )


def keep_activations_in_floats(graph: Graph) -> None:
    """Hide that a layer's weights are quantized, where its other operand is not."""
    for layer in graph.nodes_of(*LAYERS):
        x, weight = layer.inputs[:2]
        way = sources(weight, lambda node, position: position == 0)
        if is_fixed(weight) and dequantizer_of(x) is None and any(each.dtype in (INT8, UINT8) for each in way):
            fence(layer, 1)


def _may_saturate(layer: Node) -> bool:
    """OpenVINO carries a quantizer through most ops, so one that is seen at either operand is taken for both."""
    first, second = map(dequantizer_of, layer.inputs[:2])
    if second is None:
        return first is not None and not layer.inputs[1].is_constant
    codes = second.inputs[0].weight
    return codes is None or (saturates(codes) and not is_depthwise(layer))
