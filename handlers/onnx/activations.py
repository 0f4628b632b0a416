"""Activations."""

from __future__ import annotations

from typing import Literal, TypeAlias

from canon.builder import Builder
from canon.handlers.shared.floats import widened
from canon.ir.dtypes import FLOAT64, is_float
from canon.ir.graph import Value
from canon.primitives.activation import Elu, Gelu, HardSigmoid, HardSwish, LeakyRelu, PRelu, Softplus
from canon.primitives.elementwise import Relu
from canon.registry import handler, onnx

Approximation: TypeAlias = Literal["none", "tanh"]


@handler(onnx("Relu"))
def relu(b: Builder, x: Value) -> Value:
    return b.create_base_op(Relu, [x], keeps_nan=True)


@handler(onnx("LeakyRelu"))
def leaky_relu(b: Builder, x: Value, *, alpha: float = 0.01) -> Value:
    return b.create_base_op(LeakyRelu, [x], alpha=alpha)


@handler(onnx("PRelu"))
def prelu(b: Builder, x: Value, slope: Value) -> Value:
    # Runtimes let the slope have more axes than x.
    if is_float(x.dtype) and slope.rank <= x.rank:
        return b.create_base_op(PRelu, [x, slope])
    return b.where(x < 0, x * slope, x)


@handler(onnx("ThresholdedRelu"))
def thresholded_relu(b: Builder, x: Value, *, alpha: float = 1.0) -> Value:
    return b.where(x > alpha, x, 0)


@handler(onnx("Elu"))
def elu(b: Builder, x: Value, *, alpha: float = 1.0) -> Value:
    return b.create_base_op(Elu, [x], alpha=alpha)


@handler(onnx("Selu"))
def selu(b: Builder, x: Value, *, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323) -> Value:
    return elu(b, x, alpha=alpha) * gamma


@handler(onnx("Celu"))
def celu(b: Builder, x: Value, *, alpha: float = 1.0) -> Value:
    if alpha > 0:
        return elu(b, x / alpha) * alpha
    return b.maximum(x, 0) + b.minimum((b.exp(x / alpha) - 1) * alpha, 0)


@handler(onnx("Gelu"))
def gelu(b: Builder, x: Value, *, approximate: Approximation = "none") -> Value:
    return b.create_base_op(Gelu, [x], approximate=approximate == "tanh")


@handler(onnx("GeGLU"))
def geglu(b: Builder, gate: Value, x: Value, *, approximate: Approximation = "none") -> Value:
    return b.create_cast(gelu(b, widened(b, gate), approximate=approximate) * widened(b, x), x.dtype)


@handler(onnx("Sigmoid"))
def sigmoid(b: Builder, x: Value) -> Value:
    return b.sigmoid(x)


@handler(onnx("HardSigmoid"))
def hard_sigmoid(b: Builder, x: Value, *, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return b.create_base_op(HardSigmoid, [x], alpha=alpha, beta=beta)


@handler(onnx("Swish"))
def swish(b: Builder, x: Value, *, alpha: float = 1.0) -> Value:
    return x * b.sigmoid(x * alpha)


@handler(onnx("SwiGLU"))
def swiglu(b: Builder, gate: Value, x: Value, *, alpha: float = 1.0) -> Value:
    return swish(b, gate, alpha=alpha) * x


@handler(onnx("HardSwish"))
def hard_swish(b: Builder, x: Value) -> Value:
    return b.create_base_op(HardSwish, [x])


@handler(onnx("Softplus"))
def softplus(b: Builder, x: Value) -> Value:
    return b.create_base_op(Softplus, [x])


@handler(onnx("Mish"))
def mish(b: Builder, x: Value) -> Value:
    return x * b.tanh(softplus(b, x))


@handler(onnx("Softsign"))
def softsign(b: Builder, x: Value) -> Value:
    return x / (b.abs(x) + 1)


@handler(onnx("Shrink"))
def shrink(b: Builder, x: Value, *, bias: float = 0.0, lambd: float = 0.5) -> Value:
    real = x if is_float(x.dtype) else b.create_cast(x, FLOAT64)
    return b.create_cast(b.where(real < -lambd, real + bias, b.where(real > lambd, real - bias, 0)), x.dtype)
