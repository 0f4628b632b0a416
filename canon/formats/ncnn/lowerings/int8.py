"""ncnn's int8 layers, which take floats and give floats. What ncnn calls a scale is the reciprocal of a step."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from canon.errors import NoLowering
from canon.formats.ncnn.lowerings.products import BIAS_SHAPE, NO_BIAS, ONE_COLUMN, is_plain
from canon.formats.ncnn.lowerings.windows import convolution_layout, is_one_pixel
from canon.formats.ncnn.net import Blob, Params, Stored
from canon.formats.ncnn.writer import NcnnWriter, lowering
from canon.ir import sizes, weights
from canon.ir.graph import Value
from canon.primitives.conv import Conv
from canon.primitives.fused import Int8Layer
from canon.primitives.linalg import Gemm, MatMul

# The parameter that makes an int8 layer of a convolution or an InnerProduct, and its values for each kind of result.
INT8_TERM, GIVES_FLOATS, GIVES_CODES = 8, 1, 101


@lowering(Int8Layer)
def int8_layer(whole: Int8Layer, out: NcnnWriter, x: Value, weight: Value, bias: Value | None = None) -> Blob:
    op = whole.op
    is_dense = (isinstance(op, MatMul) and weight.rank == 2) or (isinstance(op, Gemm) and is_plain(op, bias))
    if not is_dense and not isinstance(op, Conv):
        raise NoLowering(f"ncnn has no int8 layer for this {op.kind}")
    stored = _stored(whole, out, weight, bias)
    if isinstance(op, Conv) and not is_one_pixel(op, x, weight, out.result):
        return _convolution(op, out, x, weight, whole.steps, stored, has_bias=bias is not None)
    outputs, inputs = stored[0].weight.shape[:2]
    rows = x.shape[0] if isinstance(op, Conv) else sizes.product(x.shape[:-1])
    if rows == 1 and len(whole.steps) == 1:
        params: Params = {0: outputs, 1: bias is not None, 2: outputs * inputs, INT8_TERM: GIVES_FLOATS}
        return out.layer("InnerProduct", [out.blob(x, (inputs,))], (outputs,), params, stored)
    if whole.steps:
        raise NoLowering("ncnn's int8 Gemm computes its own input scale")
    # Only a weight on the left has a scale for each output, so this is (weight @ x.T).T.
    params = {
        3: 1,
        4: 1,
        6: 1,
        7: outputs,
        9: inputs,
        14: 1,
        18: 2,
        BIAS_SHAPE: NO_BIAS if bias is None else ONE_COLUMN,
    }
    return out.layer("Gemm", [out.blob(x, (rows, inputs))], (rows, outputs), params, stored)


def _stored(op: Int8Layer, out: NcnnWriter, weight: Value, bias: Value | None) -> list[Stored]:
    """Give the codes with the outputs first, any bias, the scales of the codes, and any scale of the operand."""
    by_columns = isinstance(op.op, MatMul) or (isinstance(op.op, Gemm) and not op.op.transpose_y)
    if op.weight.axis not in (None, int(by_columns)) or any(op.weight.zero_points):
        raise NoLowering("ncnn's int8 weights are symmetric, with a scale for each output")
    codes = out.weight(weight, "a weight")
    codes = weights.transpose(codes, (1, 0)) if by_columns else codes
    outputs, stored = codes.shape[0], [Stored(codes, tagged=True, as_int8=True)]
    if (offsets := out.bias(bias)) is not None:
        stored.append(Stored(np.broadcast_to(weights.load(offsets).ravel(), outputs), tagged=not op.steps))
    stored.append(Stored(1 / np.broadcast_to(op.weight.scales, outputs)))
    if op.steps:
        stored.append(Stored(1 / np.array(op.steps) if len(op.steps) == 1 else np.ones(1)))
    return stored


def _convolution(
    op: Conv, out: NcnnWriter, x: Value, weight: Value, steps: Sequence[float], stored: list[Stored], *, has_bias: bool
) -> Blob:
    if x.rank != 4 or x.shape[0] != 1 or not steps:
        raise NoLowering("ncnn's int8 Conv needs a batch of 1 and a constant input scale")
    if op.groups > 1 and weight.shape[:2] != (op.groups, 1):
        raise NoLowering("ncnn's int8 Conv has one scale for a whole group")
    image = out.blob(x, x.shape[1:])
    if len(steps) > 1:
        image = out.layer("Quantize", [image], image.shape, {0: len(steps)}, [Stored(1 / np.array(steps))])
    kind, params = convolution_layout(op, x, weight, out.result)
    return out.layer(kind, [image], out.result.shape[1:], params | {5: has_bias, INT8_TERM: GIVES_FLOATS}, stored)
