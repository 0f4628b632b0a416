"""Takes a shift, a bias and an activation into a layer. A target's pass `fusions` keeps what its runtime has."""

from __future__ import annotations

import numpy as np

from canon.analysis.sensitivity import LAYERS
from canon.builder import Builder
from canon.ir.dtypes import is_float
from canon.ir.graph import Node
from canon.patterns.cancellation import check_term
from canon.patterns.matching import (
    NEEDED_ELSEWHERE,
    check_merge,
    is_read_once,
    made_by,
    number,
    with_constant,
)
from canon.patterns.reshapes import RESHAPES, reshaped
from canon.patterns.rewriting import NO_MATCH, Replacement
from canon.patterns.weights import readable, redone
from canon.primitives.activation import HardSwish, LeakyRelu
from canon.primitives.base import Primitive
from canon.primitives.conv import Conv
from canon.primitives.dynamic_quantization import HybridMatMul
from canon.primitives.elementwise import Add, Clip, Relu, Sigmoid
from canon.primitives.fused import Fused, Int8Layer, Shifted, unwrapped
from canon.primitives.linalg import Gemm, MatMul
from canon.registry import rewrite

_ACTIVATIONS = (Relu, Clip, LeakyRelu, Sigmoid, HardSwish)
_PRODUCTS = (MatMul, Gemm, HybridMatMul)
# A larger shift would cost too many digits where the layer computes in float16.
_LARGEST_SHIFT = 16


@rewrite(root=Add, default=False)
def fuse_bias(b: Builder, node: Node) -> Replacement:
    """x @ y + row -> one op"""
    if (pair := with_constant(node)) is None:
        return NO_MATCH
    y, row = pair
    op, operands = y.producer.op, y.producer.inputs
    if not isinstance(op, Primitive) or not isinstance(op.op if isinstance(op, Int8Layer) else op, _PRODUCTS):
        return NO_MATCH
    if not y.has_one_use or len(operands) > 2 or set(row.shape[:-1]) - {1}:
        return NO_MATCH
    return redone(b, y, Fused(op=op, has_bias=True), *operands, b.flatten(row) if row.rank else row)


@rewrite(root=_ACTIVATIONS, default=False)
def fuse_activation(b: Builder, node: Node[Primitive]) -> Replacement:
    """activation(layer(x)) -> one op"""
    y, host, bounds = node.inputs[0], node.inputs[0].producer, tuple(map(number, node.inputs[1:]))
    if not isinstance(host.op, Primitive) or host.op.regions or len(host.outputs) > 1 or not y.has_one_use:
        return NO_MATCH
    keeps_dtype = bool(host.inputs) and host.inputs[0].dtype == y.dtype
    if None in bounds or not is_float(y.dtype) or not keeps_dtype or not host.op.deterministic:
        return NO_MATCH
    fused = host.op if isinstance(host.op, Fused) and not host.op.activation else Fused(op=host.op)
    return redone(b, y, fused.model_copy(update={"activation": node.op, "bounds": bounds}), *host.inputs)


@rewrite(root=Conv, default=False)
def fuse_shift(b: Builder, node: Node[Conv]) -> Replacement:
    """conv(x + number) -> one op, which pads with minus that number and has a term more in its bias"""
    total, weight, *bias = node.inputs
    pair = with_constant(total.producer) if made_by(total, Add) else None
    if pair is None or (shift := number(pair[1])) is None or not abs(shift) <= _LARGEST_SHIFT:
        return NO_MATCH
    if not is_read_once(total):
        return NEEDED_ELSEWHERE
    check_merge(node)
    check_term(shift * readable(weight).sum(tuple(range(1, weight.rank)), np.float64), node.output)
    return b.create_base_op(Shifted(op=node.op, shift=shift), [pair[0], weight, *bias])


@rewrite(root=_ACTIVATIONS, default=False)
def activate_before_reshape(b: Builder, node: Node[Primitive]) -> Replacement:
    """activation(reshape(layer(x))) -> reshape(activation(layer(x)))"""
    y, *bounds = node.inputs
    while made_by(y, *RESHAPES) and y.has_one_use:
        y = y.producer.inputs[0]
    if y is node.inputs[0] or not y.has_one_use or type(unwrapped(y.producer.op)) not in LAYERS:
        return NO_MATCH
    return reshaped(b, b.create_base_op(node.op, [y, *bounds]), node.output.shape)
