"""`--int8`: which layers ncnn is to compute on integers, and the passes that make its own int8 layers of them."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from canon.analysis.quantization import is_depthwise, quantization_of, quantized_layer
from canon.builder import Builder
from canon.formats.ncnn.lowerings.int8 import GIVES_CODES, INT8_TERM
from canon.formats.ncnn.net import WINOGRAD, Layer
from canon.ir import sizes, weights
from canon.ir.graph import Node, Value
from canon.legalization.bridges.windows import on_two_axes
from canon.legalization.passes import Fitting, target_pass
from canon.passes.int8.expansion import expand_weights
from canon.passes.int8.layers import FloatLayer
from canon.passes.int8.scheme import HOLDERS, LAYERS, Scheme
from canon.patterns.algebra import channel_affine
from canon.patterns.rewriting import Replacement, replace_node
from canon.patterns.weights import stored
from canon.primitives.base import Primitive
from canon.primitives.control import While
from canon.primitives.conv import Conv
from canon.primitives.fused import Int8Layer
from canon.targets.ncnn.rules import RULES

# Each number that goes in is rounded, and each that comes out is scaled. That is paid for by this many products.
_PRODUCTS_A_NUMBER = 32
# Winograd's int32 holds 576 times a sum. It cannot overflow if an output's weights add up to no more than this.
_LARGEST_WINOGRAD_WEIGHTS = 2**31 // (576 * 127)


def scheme(*, depthwise: bool) -> Scheme:
    """ncnn has no zero points, and only its layers take integers."""
    return Scheme(
        symmetric=True,
        layers=LAYERS - {"ConvTranspose"},
        float_results=LAYERS,
        stores=HOLDERS,
        storage="table",
        between_layers=frozenset(),
        gains=lambda layer: _has_a_kernel(layer) and (depthwise if is_depthwise(layer.node) else _is_dense(layer)),
    )


def _has_a_kernel(layer: FloatLayer) -> bool:
    is_refused = any(rule.objection(layer.node, None) for rule in RULES.about(layer.node))
    is_volume = isinstance(layer.node.op, Conv) and layer.x.rank > 4
    # Such a product may become part of a recurrent layer, which takes it in only as floats.
    feeds_a_loop = any(isinstance(user.op, While) for user in layer.node.output.users)
    return not (is_refused or is_volume or feeds_a_loop) and (layer.groups == 1 or is_depthwise(layer.node))


def _is_dense(layer: FloatLayer) -> bool:
    one, other, *_ = stored(layer.weight).shape
    return layer.size >= _PRODUCTS_A_NUMBER * (one + other)


@target_pass
def use_int8_layers(work: Fitting) -> None:
    """Make one op of each layer that `--int8` has quantized. The other weights are stored as tables or float16.

    A model's own quantization is left in float: ncnn's layers lack the code -128, and round halves another way.
    """
    if work.options.int8 is None:
        return
    for node in work.graph.ordered():
        if quantized_layer(node):
            replace_node(node, _as_int8_layer, work.target.objection)
    work.fit.was_quantized |= expand_weights(work.graph)
    work.fit.half_weights = work.fit.was_quantized


def _as_int8_layer(b: Builder, node: Node[Primitive]) -> Replacement:
    op, (rounded, weight, *bias) = node.op, node.inputs
    grid, of_weight = quantization_of(rounded.producer), quantization_of(weight.producer)
    assert grid is not None and of_weight is not None
    x, codes = rounded.producer.inputs[0].producer.inputs[0], weight.producer.inputs[0]
    layer = Int8Layer(op=op, weight=of_weight, steps=grid.scales)
    if not isinstance(op, Conv):
        is_one_row = sizes.product(x.shape[:-1]) == 1
        return b.create_base_op(layer, [x, codes, *bias], steps=grid.scales if is_one_row else ())
    x, layer = _with_equalization(x, layer)
    if x.rank == 3:
        image = b.create_base_op(layer, [b.unsqueeze(x, [2]), b.unsqueeze(codes, [2]), *bias], op=on_two_axes(op))
        return b.squeeze(image, [2])
    return b.create_base_op(layer, [x, codes, *bias])


def _with_equalization(x: Value, layer: Int8Layer) -> tuple[Value, Int8Layer]:
    """An image's channels are multiplied by their factors as they are rounded, which costs nothing."""
    match channel_affine(x.producer):
        case (source, factors, shifts) if len(factors) > 1 and factors.all() and not shifts.any():
            if set(x.shape[2:]) != {1}:
                (step,) = layer.steps
                weight = replace(layer.weight, scales=tuple(step * scale for scale in layer.weight.scales))
                return source, Int8Layer(op=layer.op, weight=weight, steps=tuple((step / factors).tolist()))
    return x, layer


@target_pass
def requantize(work: Fitting) -> None:
    """Have an int8 convolution give codes, where only another one reads it."""
    for layer in work.fit.program.layers:
        if _is_int8_convolution(layer) and _is_int8_convolution(source := layer.inputs[0].layer):
            source.params[INT8_TERM] = GIVES_CODES
            source.weights.append(layer.weights[-1])


def _is_int8_convolution(layer: Layer) -> bool:
    return layer.kind in ("Convolution", "ConvolutionDepthWise") and INT8_TERM in layer.params


@target_pass
def keep_sums_in_range(work: Fitting) -> None:
    for layer in work.fit.program.layers:
        if _is_int8_convolution(layer) and layer.may_use_winograd:
            codes = weights.load(layer.weights[0].weight).astype(np.int32)
            if np.abs(codes).sum((1, 2, 3)).max() > _LARGEST_WINOGRAD_WEIGHTS:
                layer.switch_off(WINOGRAD)
