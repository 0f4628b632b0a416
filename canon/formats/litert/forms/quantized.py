"""In LiteRT the scale and the zero point belong to the integer tensor, and not to the operator."""

from __future__ import annotations

from dataclasses import replace

from canon.errors import NoLowering
from canon.formats.litert.emitter import Emitter, form, known
from canon.formats.litert.program import Quantization, Tensor
from canon.ir.dtypes import FLOAT32, INT8, UINT8
from canon.primitives.quantize import Dequantize, Quantize


@form(Quantize)
def quantize(op: Quantize, out: Emitter, x: Tensor, scale: Tensor, zero_point: Tensor) -> Tensor:
    if op.axis is not None:
        raise NoLowering("LiteRT quantizes only weights by channel")
    codes = out.op("QUANTIZE", x)
    codes.quantization = _quantization(op, scale, zero_point)
    return codes


@form(Dequantize)
def dequantize(op: Dequantize, out: Emitter, x: Tensor, scale: Tensor, zero_point: Tensor) -> Tensor:
    """Codes that are computed must come from a Quantize with the same operands. The target sees to that."""
    quantization = _quantization(op, scale, zero_point)
    if x.weight is None:
        return out.dequantize(x)
    if quantization.axis is not None and (any(quantization.zero_points) or x.dtype != INT8):
        raise NoLowering("LiteRT's scales by channel are for symmetric int8")
    return out.dequantize(replace(x, quantization=quantization))


def _quantization(op: Quantize | Dequantize, scale: Tensor, zero_point: Tensor) -> Quantization:
    scales, zero_points = known(scale, "the scale").ravel(), known(zero_point, "the zero point").ravel()
    if scales.dtype != FLOAT32 or zero_points.dtype not in (INT8, UINT8):
        raise NoLowering("LiteRT quantizes float32 to 8 bits")
    if not ((scales > 1e-30) & (scales < 1e30)).all():
        raise NoLowering("LiteRT's scales are positive and finite")
    return Quantization(tuple(scales.tolist()), tuple(zero_points.tolist()), op.axis if scales.size > 1 else None)
