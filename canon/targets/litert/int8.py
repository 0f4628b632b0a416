"""`--int8`: which layers LiteRT is to compute on integers, and how the others keep their weights as int8."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace

import numpy as np

from canon.builder import Builder
from canon.formats.litert.program import LAYERS, Operator, Subgraph, Tensor
from canon.ir import weights
from canon.ir.dtypes import FLOAT32, INT8
from canon.ir.graph import Node
from canon.legalization.passes import Fitting, target_pass
from canon.passes.int8.expansion import expand_weights, find_codes
from canon.passes.int8.scheme import HOLDERS, Scheme
from canon.patterns.matching import made_by
from canon.patterns.rewriting import NO_MATCH, Replacement, replace_node
from canon.primitives.dynamic_quantization import DynamicRounding, HybridMatMul
from canon.primitives.fused import Quantization
from canon.primitives.linalg import Gemm, MatMul
from canon.primitives.quantize import Dequantize, Quantize

# With fewer weights in all, or for each scale, float16 is as small.
_LEAST_WEIGHTS, _LEAST_FOR_A_SCALE = 256, 8


def scheme(*, has_floats: bool) -> Scheme:
    return Scheme(
        sigmoid_result=(1 / 256, -128), quantized_io=not has_floats, stores=HOLDERS, storage="scale_by_output"
    )


@target_pass
def take_int8(work: Fitting) -> None:
    """Restate what `--int8` has made of the layers. Weights that it has left in float are stored as float16."""
    if work.options.int8 is None:
        return
    work.fit.half_weights = expand_weights(work.graph) or bool(work.graph.nodes_of(Quantize, DynamicRounding))
    for node in work.graph.ordered():
        if isinstance(node.op, MatMul | Gemm) and made_by(node.inputs[0], DynamicRounding):
            replace_node(node, _as_hybrid)


def _as_hybrid(b: Builder, node: Node[MatMul | Gemm]) -> Replacement:
    """The layer rounds each row by its own range, which is finer. Older runtimes take only one scale for the weight."""
    rounded, weight, *bias = node.inputs
    if not made_by(weight, Dequantize):
        return NO_MATCH
    codes, scales, _ = weight.producer.inputs
    columns = b.transpose(codes, (1, 0)) if isinstance(node.op, Gemm) and node.op.transpose_y else codes
    counts = b.create_base_op(Dequantize, [columns, b.scalar(1, FLOAT32), b.scalar(0, INT8)])
    return sum(bias, start=b.create_base_op(HybridMatMul, [rounded.producer.inputs[0], counts]) * scales)


@target_pass
def store_codes(work: Fitting) -> None:
    """Store as int8 each weight of a float layer that loses nothing by it. LiteRT widens it as it loads the file."""
    if work.options.int8 is not None and work.fit.half_weights:
        found: dict[Hashable, Tensor | None] = {}
        for subgraph in work.fit.program.main.walk():
            _store_codes(subgraph, found)


def _store_codes(subgraph: Subgraph, found: dict[Hashable, Tensor | None]) -> None:
    """Sub-graphs share the codes of a weight, but each widens them for itself."""
    stand_ins: dict[Tensor, Tensor] = {}
    for layer in (operator for operator in subgraph.operators if operator.code in LAYERS):
        floats, axis = layer.inputs[1], LAYERS[layer.code]
        if floats.weight is None or floats.dtype != FLOAT32:
            continue
        if (key := (weights.identity(floats.weight), axis)) not in found:
            found[key] = _as_codes(floats, axis)
        if codes := found[key]:
            layer.inputs[1] = stand_ins.setdefault(codes, Tensor(FLOAT32, floats.shape, codes=codes))
    subgraph.operators[:0] = [Operator("DEQUANTIZE", [codes], [floats]) for codes, floats in stand_ins.items()]


def _as_codes(floats: Tensor, axis: int) -> Tensor | None:
    assert floats.weight is not None
    if floats.weight.size < max(_LEAST_WEIGHTS, _LEAST_FOR_A_SCALE * floats.weight.shape[axis]):
        return None
    if (found := find_codes(floats.weight, [other for other in range(floats.rank) if other != axis])) is None:
        return None
    codes, scales = found
    scaling = Quantization.of(scales, np.zeros_like(scales, INT8), axis)
    return replace(floats, dtype=INT8, weight=codes, quantization=scaling)
