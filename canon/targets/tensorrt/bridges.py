"""TensorRT knows int8 only as the codes between a symmetric Quantize and Dequantize."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from canon.builder import Builder
from canon.ir.dtypes import FLOAT32, INT8
from canon.ir.graph import Node
from canon.legalization.bridging import bridging
from canon.passes.quantized_scales import rescaled_codes
from canon.patterns.matching import made_by
from canon.patterns.rewriting import NO_MATCH, Replacement
from canon.primitives.elementwise import Cast
from canon.primitives.quantize import Dequantize, Quantize

if TYPE_CHECKING:
    pass


@bridging(Dequantize)
def positive_scales(b: Builder, node: Node[Dequantize]) -> Replacement:
    """A pruned channel of weights has a scale of 0. The other channels stay quantized."""
    scale = node.inputs[1].constant
    if scale is None or (scale > 0).all():
        return NO_MATCH
    mended = rescaled_codes(b, node.output, np.ones(()), node.op.axis)
    return NO_MATCH if mended is None else mended


@bridging(Cast)
def codes_by_dequantizing(b: Builder, node: Node) -> Replacement:
    (codes,) = node.inputs
    if not made_by(codes, Quantize) or codes.dtype != INT8:
        return NO_MATCH
    return b.create_cast(
        b.create_base_op(Dequantize, [codes, b.scalar(1, FLOAT32), b.scalar(0, INT8)]), node.output.dtype
    )
