"""Layers that onnxruntime's optimizers have joined with a bias, a transpose or an activation."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from canon.builder import Builder
from canon.errors import InvalidOp, Unsupported
from canon.frontend.parameters import Call
from canon.handlers.onnx import activations
from canon.handlers.onnx.conv import conv
from canon.handlers.onnx.linalg import gemm
from canon.handlers.onnx.parameters import MICROSOFT
from canon.handlers.onnx.pool import max_pool
from canon.handlers.onnx.windows import AutoPad
from canon.ir import sizes
from canon.ir.graph import Value
from canon.ir.types import normalize_axis
from canon.primitives.base import as_tuple
from canon.registry import fixed, handler, onnx

# Each takes its parameters in the order in which the fused op lists them.
_ACTIVATIONS: dict[str, Callable[..., Value]] = {
    "": lambda b, x: x,
    "Clip": lambda b, x, low, high: b.clip(x, low, high),
    "Elu": lambda b, x, alpha=1.0: activations.elu(b, x, alpha=alpha),
    "HardSigmoid": lambda b, x, alpha=0.2, beta=0.5: activations.hard_sigmoid(b, x, alpha=alpha, beta=beta),
    "HardSwish": lambda b, x, *_: activations.hard_swish(b, x),
    "LeakyRelu": lambda b, x, alpha=0.01: activations.leaky_relu(b, x, alpha=alpha),
    "Relu": activations.relu,
    "Selu": lambda b, x, alpha, gamma: activations.selu(b, x, alpha=alpha, gamma=gamma),
    "Sigmoid": activations.sigmoid,
    "Softplus": activations.softplus,
    "Softsign": activations.softsign,
    "Tanh": lambda b, x: b.tanh(x),
    "ThresholdedRelu": lambda b, x, alpha=1.0: activations.thresholded_relu(b, x, alpha=alpha),
}
_BLOCKED_OPS = "AveragePool Conv GlobalAveragePool GlobalMaxPool MaxPool ReorderInput ReorderOutput Upsample"


def _activated(b: Builder, x: Value, name: str, parameters: Sequence[float]) -> Value:
    if name not in _ACTIVATIONS:
        raise Unsupported(f"canon does not know the activation {name!r}", "convert the model before it was optimized")
    try:
        inspect.signature(_ACTIVATIONS[name]).bind(b, x, *parameters)
    except TypeError:
        raise InvalidOp(f"the activation {name!r} does not take {len(parameters)} parameters") from None
    return _ACTIVATIONS[name](b, x, *parameters)


def _biased(x: Value, bias: Value | None) -> Value:
    return x if bias is None else x + bias


@handler(
    onnx("Gelu", domain=MICROSOFT, approximate=fixed("none")),
    onnx("BiasGelu", domain=MICROSOFT, approximate=fixed("none")),
    onnx("FastGelu", domain=MICROSOFT, approximate=fixed("tanh")),
)
def bias_gelu(b: Builder, x: Value, bias: Value | None, *, approximate: activations.Approximation) -> Value:
    return activations.gelu(b, _biased(x, bias), approximate=approximate)


@handler(onnx("GemmFastGelu", domain=MICROSOFT))
def gemm_fast_gelu(b: Builder, x: Value, weight: Value, bias: Value | None) -> Value:
    return bias_gelu(b, x @ weight, bias, approximate="tanh")


@handler(onnx("QuickGelu", domain=MICROSOFT))
def quick_gelu(b: Builder, x: Value, *, alpha: float = 1.702) -> Value:
    return activations.swish(b, x, alpha=alpha)


@handler(onnx("BiasSplitGelu", domain=MICROSOFT))
def bias_split_gelu(b: Builder, x: Value, bias: Value) -> Value:
    left, gate = b.split(x + bias, [x.shape[-1] // 2] * 2, -1)
    return left * activations.gelu(b, gate)


@handler(onnx("BiasAdd", domain=MICROSOFT))
def bias_add(b: Builder, x: Value, bias: Value, skip: Value) -> Value:
    return x + bias + skip


@handler(onnx("BiasSoftmax", domain=MICROSOFT))
def bias_softmax(b: Builder, x: Value, bias: Value, *, axis: int = 1, is_inner_broadcast: bool) -> Value:
    """A row is all the axes from `axis` on. A row of the bias serves a run of rows, or else every so many."""
    axis = normalize_axis(axis, x.rank)
    rows, width = sizes.product(x.shape[:axis]), sizes.product(x.shape[axis:])
    kinds = sizes.product(bias.shape[: max(bias.rank - x.rank + axis, 0)])
    if is_inner_broadcast:
        scores = b.reshape(x, [kinds, rows // kinds, width]) + b.reshape(bias, [kinds, 1, width])
    else:
        scores = b.reshape(x, [rows // kinds, kinds, width]) + b.reshape(bias, [kinds, width])
    return b.reshape(b.create_softmax(scores), x.shape)


_TRANSPOSES: dict[str, Any] = {"transpose_x": "transA", "transpose_y": "transB"}


@handler(
    onnx("FusedMatMul", domain=MICROSOFT, rows_first_x="transBatchA", rows_first_y="transBatchB", **_TRANSPOSES),
    onnx("TransposeMatMul", domain=MICROSOFT, **_TRANSPOSES),
)
def fused_matmul(
    b: Builder,
    x: Value,
    y: Value,
    *,
    alpha: float = 1.0,
    transpose_x: bool = False,
    transpose_y: bool = False,
    rows_first_x: bool = False,
    rows_first_y: bool = False,
) -> Value:
    def arranged(operand: Value, rows_first: bool, transposed: bool) -> Value:
        operand = b.move_axis(operand, 0, -2) if rows_first else operand
        return b.swap_axes(operand, -2, -1) if transposed and operand.rank > 1 else operand

    return (arranged(x, rows_first_x, transpose_x) @ arranged(y, rows_first_y, transpose_y)) * alpha


@handler(onnx("FusedGemm", domain=MICROSOFT, **_TRANSPOSES))
def fused_gemm(
    b: Builder,
    x: Value,
    y: Value,
    bias: Value | None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transpose_x: bool = False,
    transpose_y: bool = False,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
) -> Value:
    product = gemm(
        b, x, y, bias, alpha=alpha, beta=beta, transpose_x=transpose_x, transpose_y=transpose_y, any_rank=False
    )
    parameters = [each for each in (activation_alpha, activation_beta, activation_gamma) if each is not None]
    return _activated(b, product, activation, parameters)


@handler(
    onnx("FusedConv", domain=MICROSOFT, channels_last=fixed(False)),
    onnx("NhwcConv", domain=MICROSOFT, channels_last=fixed(True)),
)
def fused_conv(
    b: Builder,
    x: Value,
    weight: Value,
    bias: Value | None,
    skip: Value | None,
    *,
    channels_last: bool,
    kernel_shape: list[int] | None = None,
    strides: list[int] | None = None,
    pads: list[int] | None = None,
    dilations: list[int] | None = None,
    auto_pad: AutoPad = "NOTSET",
    group: int = 1,
    activation: str = "",
    activation_params: list[float] | None = None,
) -> Value:
    if channels_last:
        x, weight = b.move_axis(x, -1, 1), b.move_axis(weight, -1, 1)
    y = conv(
        b,
        x,
        weight,
        bias,
        kernel_shape=kernel_shape,
        strides=strides,
        pads=pads,
        dilations=dilations,
        auto_pad=auto_pad,
        group=group,
    )
    y = b.move_axis(y, 1, -1) if channels_last else y
    return _activated(b, _biased(y, skip), activation, activation_params or [])


@handler(onnx("NhwcMaxPool", domain=MICROSOFT))
def channels_last_max_pool(
    b: Builder,
    x: Value,
    *,
    call: Call,
    kernel_shape: list[int],
    strides: list[int] | None = None,
    pads: list[int] | None = None,
    dilations: list[int] | None = None,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: bool = False,
) -> Value:
    y = max_pool(
        b,
        b.move_axis(x, -1, 1),
        call=call,
        kernel_shape=kernel_shape,
        strides=strides,
        pads=pads,
        dilations=dilations,
        auto_pad=auto_pad,
        ceil_mode=ceil_mode,
    )
    return b.move_axis(as_tuple(y)[0], 1, -1)


@handler(*(onnx(op, domain=f"{MICROSOFT}.nchwc") for op in _BLOCKED_OPS.split()))
def in_blocked_layout(b: Builder, *operands: Any, **attributes: Any) -> NoReturn:
    raise Unsupported(
        "onnxruntime saved this file in a layout of its own, for one kind of processor",
        "convert the model before it was optimized, or save it at the level ORT_ENABLE_EXTENDED",
    )
