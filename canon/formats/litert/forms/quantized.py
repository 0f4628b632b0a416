"""In LiteRT the scale and the zero point belong to the integer tensor, and not to the operator."""

from __future__ import annotations

import numpy as np

from canon.errors import NoLowering
from canon.formats.litert.emitter import Emitter, form, known
from canon.formats.litert.program import LAYERS, MOVES, Operator, Tensor
from canon.ir.dtypes import FLOAT32, INT8, INT32, UINT8
from canon.primitives.elementwise import Cast
from canon.primitives.fused import OnCodes, Quantization
from canon.primitives.quantize import Dequantize, Quantize


@form(Quantize)
def quantize(op: Quantize, out: Emitter, x: Tensor, scale: Tensor, zero_point: Tensor) -> Tensor:
    if op.axis is not None:
        raise NoLowering("LiteRT supports per-channel quantization only for weights")
    return out.scaled(out.op("QUANTIZE", x), _quantization(op, scale, zero_point))


@form(Dequantize)
def dequantize(op: Dequantize, out: Emitter, x: Tensor, scale: Tensor, zero_point: Tensor) -> Tensor:
    """Codes that are computed must come from a Quantize with the same operands. The target sees to that."""
    quantization = _quantization(op, scale, zero_point)
    if x.weight is not None and quantization.axis is not None and (any(quantization.zero_points) or x.dtype != INT8):
        raise NoLowering("LiteRT's per-channel quantization needs symmetric int8")
    return out.dequantize(out.scaled(x, quantization))


@form(OnCodes)
def on_codes(op: OnCodes, out: Emitter, *operands: Tensor) -> Tensor:
    """The op's own form, on tensors that carry their scales. One of its operators may compute, and the rest move."""
    codes = [out.scaled(x, scaling) if scaling else x for x, scaling in zip(operands, op.quantizations, strict=True)]
    first = len(out.operators)
    (y,) = [out.op("QUANTIZE", *codes)] if isinstance(op.op, Cast) else out.apply(op.op, codes, out.results)
    # Those that only work out a dynamic size do not count.
    operators = [each for each in out.operators[first:] if not (out.sizes.may_change and each.output.dtype == INT32)]
    for operator in operators:
        scaling = operator.data.quantization
        operator.output.quantization = scaling if operator.code in MOVES else op.result
        if operator.code == "PADV2":
            operator.inputs[2].quantization = scaling
        if operator.code in LAYERS and operator.inputs[-1].dtype == FLOAT32:
            operator.inputs[-1] = _integer_bias(operator)
    takes_codes = all(each.data.quantization and all(x.dtype != FLOAT32 for x in each.inputs) for each in operators)
    if not takes_codes or y.quantization != op.result or sum(each.code not in MOVES for each in operators) > 1:
        raise NoLowering(f"LiteRT has no operator for {op.kind}")
    return y


def _integer_bias(layer: Operator) -> Tensor:
    bias, of_data, of_weight = layer.inputs[-1], layer.data.quantization, layer.inputs[1].quantization
    if of_data is None or of_weight is None or of_weight.axis not in (None, LAYERS[layer.code]):
        raise NoLowering("LiteRT's int8 layers need int8 inputs, and scales only on the output channels")
    steps = np.array(of_weight.scales, FLOAT32) * np.float32(of_data.scales[0])
    with np.errstate(all="ignore"):
        codes = np.rint(known(bias, "a bias").astype(np.float64) / steps).astype(INT32)
    scaling = Quantization(INT32, tuple(steps.tolist()), (0,) * len(steps), 0 if len(steps) > 1 else None)
    return Tensor(INT32, bias.shape, bias.name, codes, scaling)


def _quantization(op: Quantize | Dequantize, scale: Tensor, zero_point: Tensor) -> Quantization:
    scales, zero_points = known(scale, "the scale"), known(zero_point, "the zero point")
    if scales.dtype != FLOAT32 or zero_points.dtype not in (INT8, UINT8):
        raise NoLowering("LiteRT quantizes only float32, and only to 8 bits")
    if not ((scales > 1e-30) & (scales < 1e30)).all():
        raise NoLowering("LiteRT needs positive, finite quantization scales")
    return Quantization.of(scales, zero_points, op.axis)
