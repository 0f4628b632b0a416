"""Takes a bias and an activation into the op before them. A target's pass `fusions` keeps what its runtime has."""

from __future__ import annotations

from canon.builder import Builder
from canon.ir.dtypes import is_float
from canon.ir.graph import Node
from canon.patterns.matching import number, with_constant
from canon.patterns.rewriting import NO_MATCH, Replacement
from canon.patterns.weights import redone
from canon.primitives.activation import HardSwish, LeakyRelu
from canon.primitives.base import Primitive
from canon.primitives.elementwise import Add, Clip, Relu, Sigmoid
from canon.primitives.fused import Fused
from canon.primitives.linalg import Gemm, MatMul
from canon.registry import rewrite


@rewrite(root=Add, default=False)
def fuse_bias(b: Builder, node: Node) -> Replacement:
    """x @ y + row -> one op"""
    if (pair := with_constant(node)) is None:
        return NO_MATCH
    y, row = pair
    op, operands = y.producer.op, y.producer.inputs
    if not isinstance(op, MatMul | Gemm) or not y.has_one_use or len(operands) > 2 or set(row.shape[:-1]) - {1}:
        return NO_MATCH
    return redone(b, y, Fused(op=op, has_bias=True), *operands, b.flatten(row) if row.rank else row)


@rewrite(root=(Relu, Clip, LeakyRelu, Sigmoid, HardSwish), default=False)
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
