"""Spells matrix products so that OpenVINO keeps the mark that holds them in float32. See `precision`."""

from __future__ import annotations

from canon.analysis.quantization import dequantizer_of
from canon.analysis.reach import sources
from canon.builder import Builder
from canon.ir import sizes
from canon.ir.dtypes import is_float
from canon.ir.graph import Graph, Node, Value
from canon.legalization.bridges.products import as_matrices
from canon.patterns.matching import made_by
from canon.patterns.rewriting import NO_MATCH, Replacement, replace_node
from canon.primitives import elementwise as ew
from canon.primitives.conv import Conv
from canon.primitives.fence import Fence
from canon.primitives.linalg import Gemm, MatMul
from canon.primitives.quantize import Dequantize, Quantize
from canon.primitives.shape import Reshape, Squeeze, Transpose, Unsqueeze

POINTWISE = Conv(strides=(1, 1), pads=(0,) * 4, dilations=(1, 1))


def respell_products(graph: Graph) -> None:
    for node in graph.throughout():
        if isinstance(node.op, ew.Add) and is_float(node.output.dtype):
            replace_node(node, _layer_with_its_bias)
    for node in graph.throughout():
        if isinstance(node.op, MatMul | Gemm) and is_float(node.output.dtype):
            replace_node(node, _product_that_stays_marked)


def is_fixed(x: Value) -> bool:
    """Tell whether OpenVINO will make a constant of this, as it does of a quantized weight."""
    return all(source.is_constant or source.producer.inputs for source in sources(x, lambda node, position: True))


def _product_that_stays_marked(b: Builder, node: Node) -> Replacement:
    """It forgets the mark on a product by weights, and on one whose operands differ in rank."""
    op, (x, y, *bias) = node.op, node.inputs
    if 0 in x.shape + y.shape:
        return NO_MATCH
    if not isinstance(op, Gemm):
        return b.reshape(_product(b, *as_matrices(x, y)), node.output.shape)
    rows, columns = b.swap_axes(x, 0, 1) if op.transpose_x else x, b.swap_axes(y, 0, 1) if op.transpose_y else y
    product = _product(b, rows, columns) * op.alpha
    return product + bias[0] * op.beta if bias else product


def _product(b: Builder, x: Value, y: Value) -> Value:
    if is_fixed(y) and sizes.product(y.shape[:-2]) == 1:
        return _by_convolution(b, x, b.reshape(y, y.shape[-2:]))

    def at_full_rank(operand: Value) -> Value:
        operand = b.unsqueeze(operand, range(max(x.rank, y.rank) - operand.rank))
        would_be_undone = isinstance(operand.producer.op, Reshape | Squeeze | Unsqueeze)
        return b.create_base_op(Fence, [operand]) if would_be_undone else operand

    return at_full_rank(x) @ at_full_rank(y)


def _by_convolution(b: Builder, x: Value, weight: Value, *bias: Value) -> Value:
    """x @ weight. OpenVINO lays the channels last, so neither transpose moves anything."""
    if x.rank > 4:
        rows = b.reshape(x, (sizes.product(x.shape[:-1]), x.shape[-1]))
        return b.reshape(_by_convolution(b, rows, weight, *bias), (*x.shape[:-1], weight.shape[-1]))
    product = b.create_base_op(POINTWISE, [_as_image(b, x), _as_kernel(b, weight), *bias])
    return b.squeeze(b.move_axis(product, 1, 3), range(4 - x.rank))


def _as_image(b: Builder, x: Value) -> Value:
    """The quantizers go behind the new steps, since OpenVINO would move them there wrongly."""
    op, operands = x.producer.op, x.producer.inputs
    if isinstance(op, Dequantize | Quantize) and op.axis is None:
        return b.create_base_op(op, [_as_image(b, operands[0]), *operands[1:]])
    image = b.move_axis(b.unsqueeze(x, range(4 - x.rank)), 3, 1)
    return image if dequantizer_of(x) is None else b.create_base_op(Fence, [image])


def _as_kernel(b: Builder, weight: Value, transposed: bool = True) -> Value:
    """The codes of a quantized weight are moved here, since OpenVINO would not move their scales with them."""
    op, operands = weight.producer.op, weight.producer.inputs
    if isinstance(op, Transpose) and op.perm == (1, 0):
        return _as_kernel(b, operands[0], not transposed)
    if isinstance(op, Dequantize):
        axis = 1 - op.axis if transposed and op.axis is not None else op.axis
        return b.create_base_op(Dequantize, [_as_kernel(b, operands[0], transposed), *operands[1:]], axis=axis)
    return b.unsqueeze(b.swap_axes(weight, 0, 1) if transposed else weight, [2, 3])


def _layer_with_its_bias(b: Builder, node: Node) -> Replacement:
    """OpenVINO would not find the bias behind the transpose."""
    product, bias = node.inputs
    if not made_by(product, MatMul) or not product.has_one_use or not bias.is_constant:
        return NO_MATCH
    x, y = product.producer.inputs
    if y.rank != 2 or not is_fixed(y) or bias.shape != y.shape[1:] or 0 in x.shape + y.shape:
        return NO_MATCH
    return _by_convolution(b, x, y, bias)
