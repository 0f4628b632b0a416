"""Ops on codes. Each is its float op between Dequantize and Quantize, which a target joins again where it can."""

from __future__ import annotations

from typing import Any, Literal

from canon.builder import Builder
from canon.errors import InvalidOp
from canon.frontend.spelling import Spelling
from canon.handlers.onnx.activations import leaky_relu
from canon.handlers.onnx.conv import conv, conv_op, with_kernel
from canon.handlers.onnx.parameters import MICROSOFT
from canon.handlers.onnx.pool import average_pool, global_average_pool
from canon.handlers.onnx.quantization import dequantize, quantize
from canon.handlers.onnx.recurrent import recurrent
from canon.handlers.onnx.softmax import softmax_of_rows
from canon.handlers.onnx.windows import AutoPad
from canon.ir.dtypes import FLOAT32
from canon.ir.graph import Value
from canon.primitives.dynamic_quantization import DynamicRounding, IntegerProduct
from canon.primitives.linalg import MatMul
from canon.primitives.norm import along
from canon.registry import fixed, handler, onnx


def _microsoft(op: str, **places: Any) -> Spelling:
    return onnx(op, domain=MICROSOFT, **places)


def floats(b: Builder, codes: Value, scale: Value, zero_point: Value | None, axis: int = -1) -> Value:
    """Dequantize to float32. The scale is one number, a vector along the axis, or a tensor that broadcasts."""
    scale = b.create_cast(scale, FLOAT32)
    if all(each is None or each.rank <= 1 or each.type.numel == 1 for each in (scale, zero_point)):
        return dequantize(b, codes, scale, zero_point, axis=axis)
    return (b.create_cast(codes, FLOAT32) - b.create_cast(_or_zero(b, zero_point, codes), FLOAT32)) * scale


def _codes(b: Builder, y: Value, scale: Value, zero_point: Value | None, like: Value) -> Value:
    return quantize(b, y, b.create_cast(scale, FLOAT32), _or_zero(b, zero_point, like))


def _or_zero(b: Builder, zero_point: Value | None, codes: Value) -> Value:
    if zero_point is None:
        return b.scalar(0, codes.dtype)
    return b.reshape(zero_point, []) if zero_point.type.numel == 1 else zero_point


def _bias(b: Builder, bias: Value | None, x_scale: Value, w_scale: Value) -> Value | None:
    """An int32 bias counts in steps of the product."""
    return None if bias is None else b.create_cast(bias, FLOAT32) * (b.scalar(x_scale, FLOAT32) * w_scale)


def _channels_first(b: Builder, x: Value, channels_last: bool) -> Value:
    return b.move_axis(x, -1, 1) if channels_last else x


def _channels_back(b: Builder, y: Value, channels_last: bool) -> Value:
    return b.move_axis(y, 1, -1) if channels_last else y


# Products that give int32


@handler(onnx("MatMulInteger"))
def matmul_integer(b: Builder, x: Value, w: Value, x_zero: Value | None, w_zero: Value | None) -> Value:
    x_zero, w_zero = _or_zero(b, x_zero, x), _or_zero(b, w_zero, w)
    by_row = b.unsqueeze(x_zero, [1]) if x_zero.rank == 1 else x_zero
    return b.create_base_op(IntegerProduct(op=MatMul()), [x, w, by_row, w_zero])


@handler(onnx("ConvInteger"))
def conv_integer(
    b: Builder,
    x: Value,
    w: Value,
    x_zero: Value | None,
    w_zero: Value | None,
    *,
    kernel_shape: list[int] | None = None,
    strides: list[int] | None = None,
    pads: list[int] | None = None,
    dilations: list[int] | None = None,
    auto_pad: AutoPad = "NOTSET",
    group: int = 1,
) -> Value:
    x_zero, w_zero = _or_zero(b, x_zero, x), _or_zero(b, w_zero, w)
    w = with_kernel(b, w, kernel_shape)
    op, widths = conv_op(x, w, strides, pads, dilations, auto_pad, group)
    by_channel = along(b, w_zero, 0, w.rank) if w_zero.rank else w_zero
    return b.create_base_op(IntegerProduct(op=op), [b.pad(x, widths, x_zero) if widths else x, w, x_zero, by_channel])


# Products that give floats


@handler(_microsoft("MatMulIntegerToFloat"))
def matmul_integer_to_float(
    b: Builder,
    x: Value,
    w: Value,
    x_scale: Value,
    w_scale: Value,
    x_zero: Value | None,
    w_zero: Value | None,
    bias: Value | None,
) -> Value:
    """The optimizer may have swapped the two scales, since only their product counts."""
    if x_scale.type.numel != 1 and w_scale.type.numel == 1 and x_scale.shape[-1] != 1:
        x_scale, w_scale = w_scale, x_scale
    product = b.create_cast(floats(b, x, x_scale, x_zero) @ floats(b, w, w_scale, w_zero), x_scale.dtype)
    return product if bias is None else product + bias


@handler(_microsoft("DynamicQuantizeMatMul"))
def dynamic_quantize_matmul(
    b: Builder, x: Value, w: Value, w_scale: Value, w_zero: Value | None, bias: Value | None
) -> Value:
    product = b.create_base_op(DynamicRounding, [x]) @ floats(b, w, w_scale, w_zero)
    return product if bias is None else product + bias


@handler(_microsoft("DynamicQuantizeLSTM"))
def dynamic_quantize_lstm(
    b: Builder,
    x: Value,
    w: Value,
    r: Value,
    bias: Value | None,
    lengths: Value | None,
    initial_h: Value | None,
    initial_c: Value | None,
    peepholes: Value | None,
    w_scale: Value,
    w_zero: Value,
    r_scale: Value,
    r_zero: Value,
    *,
    hidden_size: int,
    direction: Literal["forward", "reverse", "bidirectional"] = "forward",
    activations: list[str] | None = None,
    activation_alpha: list[float] | None = None,
    activation_beta: list[float] | None = None,
    clip: float | None = None,
    input_forget: bool = False,
) -> tuple[Value, ...]:
    """The input is rounded as onnxruntime rounds it. The state stays in floats, so that this is still one layer."""
    return recurrent(
        b,
        b.create_base_op(DynamicRounding, [x]),
        *(_gate_weights(b, w, w_scale, w_zero), _gate_weights(b, r, r_scale, r_zero)),
        *(bias, lengths, initial_h, initial_c, peepholes),
        kind="lstm",
        hidden_size=hidden_size,
        direction=direction,
        activations=activations,
        activation_alpha=activation_alpha,
        activation_beta=activation_beta,
        clip=clip,
        input_forget=input_forget,
    )


def _gate_weights(b: Builder, codes: Value, scale: Value, zero_point: Value) -> Value:
    """The codes are [directions, inputs, gates], with a scale for each direction, or for each of its gates."""
    directions, inputs, gates = codes.shape
    rows = b.reshape(b.swap_axes(codes, 1, 2), [directions * gates, inputs])
    scale, zero_point = (b.expand(b.reshape(x, [directions, -1]), [directions, gates]) for x in (scale, zero_point))
    return b.reshape(dequantize(b, rows, scale, zero_point, axis=0), [directions, gates, inputs])


# Layers from codes to codes


@handler(onnx("QLinearMatMul"))
def quantized_matmul(
    b: Builder,
    x: Value,
    x_scale: Value,
    x_zero: Value,
    w: Value,
    w_scale: Value,
    w_zero: Value,
    y_scale: Value,
    y_zero: Value,
) -> Value:
    product = floats(b, x, x_scale, x_zero, axis=-2) @ floats(b, w, w_scale, w_zero)
    return _codes(b, product, y_scale, y_zero, x)


@handler(_microsoft("QGemm", transpose_x="transA", transpose_y="transB"))
def quantized_gemm(
    b: Builder,
    x: Value,
    x_scale: Value,
    x_zero: Value,
    w: Value,
    w_scale: Value,
    w_zero: Value,
    bias: Value | None,
    y_scale: Value | None,
    y_zero: Value | None,
    *,
    alpha: float = 1.0,
    transpose_x: bool = False,
    transpose_y: bool = False,
) -> Value:
    """Without a scale of its own, the result is in floats."""
    w_scale = w_scale * alpha
    operands = floats(b, x, x_scale, x_zero), floats(b, w, w_scale, w_zero, axis=0 if transpose_y else 1)
    y = b.create_gemm(*operands, _bias(b, bias, x_scale, w_scale), transpose_x=transpose_x, transpose_y=transpose_y)
    return y if y_scale is None else _codes(b, y, y_scale, y_zero, x)


@handler(onnx("QLinearConv", channels_last=fixed(False)), _microsoft("QLinearConv"))
def quantized_conv(
    b: Builder,
    x: Value,
    x_scale: Value,
    x_zero: Value,
    w: Value,
    w_scale: Value,
    w_zero: Value,
    y_scale: Value,
    y_zero: Value,
    bias: Value | None,
    *,
    kernel_shape: list[int] | None = None,
    strides: list[int] | None = None,
    pads: list[int] | None = None,
    dilations: list[int] | None = None,
    auto_pad: AutoPad = "NOTSET",
    group: int = 1,
    channels_last: bool = False,
) -> Value:
    y = conv(
        b,
        floats(b, _channels_first(b, x, channels_last), x_scale, x_zero),
        floats(b, w, w_scale, w_zero, axis=0),
        _bias(b, bias, x_scale, w_scale),
        kernel_shape=kernel_shape,
        strides=strides,
        pads=pads,
        dilations=dilations,
        auto_pad=auto_pad,
        group=group,
    )
    return _channels_back(b, _codes(b, y, y_scale, y_zero, x), channels_last)


@handler(_microsoft("QLinearAveragePool"))
def quantized_average_pool(
    b: Builder,
    x: Value,
    x_scale: Value,
    x_zero: Value | None,
    y_scale: Value,
    y_zero: Value | None,
    *,
    kernel_shape: list[int],
    strides: list[int] | None = None,
    pads: list[int] | None = None,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: bool = False,
    count_include_pad: bool = False,
    channels_last: bool = False,
) -> Value:
    y = average_pool(
        b,
        floats(b, _channels_first(b, x, channels_last), x_scale, x_zero),
        kernel_shape=kernel_shape,
        strides=strides,
        pads=pads,
        auto_pad=auto_pad,
        ceil_mode=ceil_mode,
        count_include_pad=count_include_pad,
    )
    return _channels_back(b, _codes(b, y, y_scale, y_zero, x), channels_last)


@handler(_microsoft("QLinearGlobalAveragePool"))
def quantized_global_average_pool(
    b: Builder, x: Value, x_scale: Value, x_zero: Value, y_scale: Value, y_zero: Value, *, channels_last: bool = False
) -> Value:
    y = global_average_pool(b, floats(b, _channels_first(b, x, channels_last), x_scale, x_zero))
    return _channels_back(b, _codes(b, y, y_scale, y_zero, x), channels_last)


@handler(_microsoft("QLinearReduceMean"))
def quantized_mean(
    b: Builder,
    x: Value,
    x_scale: Value,
    x_zero: Value | None,
    y_scale: Value,
    y_zero: Value | None,
    *,
    axes: list[int],
    keepdims: bool,
) -> Value:
    return _codes(b, b.reduce("mean", floats(b, x, x_scale, x_zero), axes or None, keepdims), y_scale, y_zero, x)


@handler(_microsoft("QLinearAdd", how=fixed("add")), _microsoft("QLinearMul", how=fixed("mul")))
def quantized_arithmetic(
    b: Builder,
    x: Value,
    x_scale: Value,
    x_zero: Value | None,
    y: Value,
    y_scale: Value,
    y_zero: Value | None,
    z_scale: Value,
    z_zero: Value | None,
    *,
    how: Literal["add", "mul"],
) -> Value:
    left, right = floats(b, x, x_scale, x_zero), floats(b, y, y_scale, y_zero)
    return _codes(b, left + right if how == "add" else left * right, z_scale, z_zero, x)


@handler(_microsoft("QLinearSigmoid"))
def quantized_sigmoid(
    b: Builder, x: Value, x_scale: Value, x_zero: Value | None, y_scale: Value, y_zero: Value | None
) -> Value:
    return _codes(b, b.sigmoid(floats(b, x, x_scale, x_zero)), y_scale, y_zero, x)


@handler(_microsoft("QLinearLeakyRelu"))
def quantized_leaky_relu(
    b: Builder,
    x: Value,
    x_scale: Value,
    x_zero: Value | None,
    y_scale: Value,
    y_zero: Value | None,
    *,
    alpha: float = 0.01,
) -> Value:
    return _codes(b, leaky_relu(b, floats(b, x, x_scale, x_zero), alpha=alpha), y_scale, y_zero, x)


@handler(_microsoft("QLinearSoftmax"))
def quantized_softmax(
    b: Builder,
    x: Value,
    x_scale: Value,
    x_zero: Value | None,
    y_scale: Value,
    y_zero: Value,
    *,
    opset: int,
    axis: int = -1,
) -> Value:
    scores = floats(b, x, x_scale, x_zero)
    y = b.create_softmax(scores, axis) if opset >= 13 else softmax_of_rows(b, scores, axis=axis, log=False)
    return _codes(b, y, y_scale, y_zero, x)


@handler(_microsoft("QLinearConcat"))
def quantized_concat(b: Builder, y_scale: Value, y_zero: Value, *operands: Value, axis: int) -> Value:
    if not operands or len(operands) % 3:
        raise InvalidOp("each part needs its codes, its scale and its zero point")
    parts = [floats(b, *part) for part in zip(operands[0::3], operands[1::3], operands[2::3], strict=True)]
    return _codes(b, b.concat(parts, axis), y_scale, y_zero, operands[0])


@handler(_microsoft("QLinearWhere"))
def quantized_where(
    b: Builder,
    condition: Value,
    x: Value,
    x_scale: Value,
    x_zero: Value,
    y: Value,
    y_scale: Value,
    y_zero: Value,
    z_scale: Value,
    z_zero: Value,
) -> Value:
    chosen = b.where(condition, floats(b, x, x_scale, x_zero), floats(b, y, y_scale, y_zero))
    return _codes(b, chosen, z_scale, z_zero, x)
