"""Work that can be done before the model runs."""

from __future__ import annotations

import numpy as np

from canon import limits
from canon.builder import Builder
from canon.builder.folding import compute
from canon.ir.graph import Node
from canon.legalization.bridging import bridging
from canon.legalization.target import BaseTarget
from canon.patterns.rewriting import NO_MATCH, Replacement
from canon.primitives.base import Primitive
from canon.primitives.conv import Convolution
from canon.primitives.indexing import Gather
from canon.primitives.linalg import Gemm, MatMul
from canon.primitives.quantize import Dequantize


@bridging(Primitive)
def precompute(b: Builder, node: Node[Primitive]) -> Replacement:
    """An empty result, or one of constants alone, becomes a constant, even if that is larger than its operands."""
    types = [value.type for value in node.outputs]
    if any(type_.nbytes is None or type_.nbytes > limits.MAX_FOLDED_BYTES for type_ in types):
        return NO_MATCH
    if not any(type_.nbytes for type_ in types):
        return [b.create_const(np.empty(type_.fixed_shape or (), type_.dtype)) for type_ in types]
    is_constant = all(value.is_constant for value in node.inputs)
    if not is_constant or not node.op.deterministic or node.op.regions:
        return NO_MATCH
    try:
        return [b.graph.add_constant(weight, origin=b.origin) for weight in compute(node.op, node.inputs, types)]
    except (ValueError, IndexError, ArithmeticError):
        return NO_MATCH


@bridging(Dequantize)
def float_weights(b: Builder, node: Node[Dequantize], target: BaseTarget) -> Replacement:
    """Quantized weights -> floats, so that they lie on the device and are not sent with every run."""
    is_constant = all(value.is_constant for value in node.inputs)
    layers = all(isinstance(user.op, Convolution | Gemm | MatMul) for user in node.output.users)
    if not is_constant or not layers or all(map(target.veto, node.output.users)):
        return NO_MATCH
    return b.graph.add_constant(compute(node.op, node.inputs, [node.output.type])[0], origin=b.origin)


@bridging(Dequantize)
def float_table(b: Builder, node: Node[Dequantize]) -> Replacement:
    """dequantize(gather(codes)) -> gather(floats), for a runtime that cannot look codes up."""
    lookup = node.inputs[0].producer
    if not isinstance(lookup.op, Gather) or node.op.axis is not None:
        return NO_MATCH
    table, index = lookup.inputs
    if not all(value.is_constant for value in (table, *node.inputs[1:])):
        return NO_MATCH
    (floats,) = compute(node.op, [table, *node.inputs[1:]], [table.type.with_dtype(node.output.dtype)])
    return b.create_base_op(lookup.op, [b.graph.add_constant(floats, table.name, b.origin), index])
