"""Which quantizers the toolkit takes, and how it is kept from changing their ranges."""

from __future__ import annotations

import numpy as np

from canon.builder import Builder
from canon.ir import weights
from canon.ir.dtypes import INT8, highest, lowest
from canon.ir.graph import Graph, Node, Value
from canon.passes.quantized_scales import is_zero
from canon.patterns.matching import made_by
from canon.patterns.rewriting import NO_MATCH, Replacement, replace_node
from canon.patterns.weights import stored
from canon.primitives.elementwise import Clip, Relu
from canon.primitives.indexing import Gather
from canon.primitives.pool import AveragePool, GlobalAveragePool, MaxPool
from canon.primitives.quantize import Dequantize, Quantize
from canon.primitives.resize import Resize
from canon.primitives.shape import Reshape, Squeeze, Transpose, Unsqueeze
from canon.primitives.slicing import Concat, Pad, Slice, Split

# It hands a quantizer's range back through all of these. That clips what an average is then taken of.
_AVERAGES = (AveragePool, Resize)
_SELECTIONS = (Clip, Concat, Gather, MaxPool, Pad, Relu, Reshape, Slice, Split, Squeeze, Transpose, Unsqueeze)


def marks_a_range(node: Node) -> bool:
    """The toolkit reads a Quantize and its Dequantize as one tensor's range. It never computes their codes."""
    if isinstance(node.op, Dequantize):
        codes = node.inputs[0]
        return codes.is_constant or (made_by(codes, Quantize) and marks_a_range(codes.producer))
    has_quantized_weights = any(isinstance(n.op, Dequantize) and n.inputs[0].is_constant for n in node.graph.walk())
    return has_quantized_weights and all(_undoes(user, node) for user in node.output.users)


def _undoes(user: Node, quantizer: Node) -> bool:
    if not isinstance(user.op, Dequantize) or user.op.axis is not None:
        return False
    pairs = zip(user.inputs[1:], quantizer.inputs[1:], strict=True)
    return all(theirs.is_constant and own.rank == 0 and theirs.constant == own.constant for theirs, own in pairs)


def confine_ranges(graph: Graph) -> None:
    """Put a Min, which changes no code, before each quantizer whose range must go no further back."""
    quantizers = [node for node in graph.walk() if isinstance(node.op, Quantize)]
    # A Min runs on the CPU. The usual average needs none, since no range passes through a ReduceMean.
    for node in list(graph.walk()) if quantizers else ():
        if isinstance(node.op, GlobalAveragePool):
            replace_node(node, _as_mean)
    for node in quantizers:
        if _would_clip(node.inputs[0]):
            replace_node(node, _behind_minimum)


def keep_weight_scales(graph: Graph) -> None:
    """Give symmetric weights a zero point, and move their codes with it.

    Without one, the toolkit rounds them again, to steps of 128/127 of theirs. That makes most of them 0.8% larger.
    """
    for node in [node for node in graph.walk() if isinstance(node.op, Dequantize)]:
        replace_node(node, _with_offset)


def _offset_for(node: Node) -> int:
    """Give a step by which all of a symmetric weight's codes can move, or 0."""
    codes, _, zero_point = node.inputs
    if codes.weight is None or codes.dtype != INT8 or not is_zero(zero_point):
        return 0
    for offset, end in ((-1, lowest(INT8)), (1, highest(INT8))):
        if not any((block == end).any() for block in weights.blocks(codes.weight)):
            return offset
    return 0


def _with_offset(b: Builder, node: Node[Dequantize]) -> Replacement:
    (codes, scale, zero_point), offset = node.inputs, np.array(_offset_for(node), INT8)
    if not offset:
        return NO_MATCH
    moved = b.graph.add_constant(weights.elementwise(np.add, stored(codes), offset, dtype=INT8), codes.name)
    return b.create_base_op(node.op, [moved, scale, zero_point + offset])


def _as_mean(b: Builder, node: Node) -> Value:
    (x,) = node.inputs
    return b.reduce("mean", x, range(2, x.rank), keepdims=True)


def _would_clip(x: Value) -> bool:
    op = x.producer.op
    if not isinstance(op, _SELECTIONS):
        return isinstance(op, _AVERAGES)
    return any(_would_clip(source) for source in x.producer.inputs if source.has_one_use)


def _behind_minimum(b: Builder, node: Node[Quantize]) -> Value:
    x, scale, zero_point = node.inputs
    top = b.reduce("max", scale * (highest(zero_point.dtype) - b.create_cast(zero_point, scale.dtype)))
    return b.create_base_op(node.op, [b.minimum(x, top), scale, zero_point])
