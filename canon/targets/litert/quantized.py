"""Clears what stands between a quantized layer and the quantizer of its result, so that the layer can run on int8."""

from __future__ import annotations

import numpy as np

from canon.builder import Builder
from canon.ir.dtypes import INT8
from canon.ir.graph import Graph, Node
from canon.passes.quantized_scales import fold_into_scales, is_zero
from canon.patterns.driver import apply_patterns
from canon.patterns.matching import made_by, number
from canon.patterns.rewriting import NO_MATCH, Replacement
from canon.primitives.elementwise import Clip
from canon.primitives.quantize import Dequantize, Quantize
from canon.registry import Pattern


def prepare_for_integers(graph: Graph) -> None:
    """Clear the way from each quantized layer to the quantizer of its result."""
    if any(isinstance(node.op, Quantize) for node in graph.throughout()):
        fold_into_scales(graph)
        apply_patterns(graph, [Pattern("clip_by_saturation", clip_by_saturation, (Dequantize,), True, True)])


def clip_by_saturation(b: Builder, node: Node) -> Replacement:
    """Paddle clips to the codes from -127 to 127. With a zero point of -1, -127 is where int8 itself ends.

    requantize(clip(x), 0) -> requantize(requantize(x, 0), -1), whose second step never leaves int8.
    """
    codes, scale, zero_point = node.inputs
    if not (made_by(codes, Quantize) and made_by(codes.producer.inputs[0], Clip)) or codes.dtype != INT8:
        return NO_MATCH
    clipped, own_scale, own_zero_point = codes.producer.inputs
    x, low, high = clipped.producer.inputs
    step, bounds = number(scale), [bound for bound in map(number, (low, high)) if bound is not None]
    if not step or step != number(own_scale) or scale.rank or not (is_zero(zero_point) and is_zero(own_zero_point)):
        return NO_MATCH
    if [np.rint(bound / step) for bound in bounds] != [-127, 127]:
        return NO_MATCH
    for offset in (0, -1):
        operands = scale, b.scalar(offset, INT8)
        x = b.create_base_op(Dequantize, [b.create_base_op(Quantize, [x, *operands]), *operands])
    return x
