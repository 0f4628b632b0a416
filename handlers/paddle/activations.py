"""Activations."""

from __future__ import annotations

import math
from typing import Literal

import numpy as np

from canon.builder import Builder
from canon.errors import InvalidOp, Unsupported
from canon.ir.dtypes import FLOAT64
from canon.ir.graph import Value
from canon.ir.types import normalize_axis
from canon.primitives.activation import Elu, Gelu, HardSigmoid, HardSwish, LeakyRelu, PRelu, Softplus
from canon.registry import fixed, handler, legacy, pir


@handler("pd_op.relu", legacy("relu"))
def relu(b: Builder, x: Value) -> Value:
    return b.relu(x)


@handler("pd_op.relu6", legacy("relu6"))
def relu6(b: Builder, x: Value, *, threshold: float = 6.0) -> Value:
    return b.clip(x, 0, threshold)


@handler("pd_op.hardtanh", legacy("brelu"))
def hardtanh(b: Builder, x: Value, *, t_min: float = 0.0, t_max: float = 24.0) -> Value:
    return b.clip(x, t_min, t_max)


@handler("pd_op.leaky_relu", legacy("leaky_relu", negative_slope="alpha"))
def leaky_relu(b: Builder, x: Value, *, negative_slope: float = 0.02) -> Value:
    return b.create_base_op(LeakyRelu, [x], alpha=negative_slope)


@handler("pd_op.rrelu", legacy("rrelu"))
def rrelu(b: Builder, x: Value, *, lower: float = 1 / 8, upper: float = 1 / 3, is_test: bool = False) -> Value:
    if not is_test:
        raise Unsupported("with is_test=False the slopes are random", "call model.eval() before saving the model")
    return b.create_base_op(LeakyRelu, [x], alpha=(lower + upper) / 2)


@handler("pd_op.prelu", legacy("prelu"))
def prelu(
    b: Builder, x: Value, alpha: Value, *, data_format: str = "NCHW", mode: Literal["all", "channel", "element"] = "all"
) -> Value:
    if mode == "element":
        slope = b.reshape(alpha, x.shape[1:])
    elif mode == "channel":
        slope = b.reshape(alpha, [-1] + [1] * (x.rank - 2 if data_format == "NCHW" else 0))
    else:
        slope = b.reshape(alpha, [1] * min(x.rank, 1))
    return b.create_base_op(PRelu, [x, slope])


@handler("pd_op.thresholded_relu", legacy("thresholded_relu"))
def thresholded_relu(b: Builder, x: Value, *, threshold: float = 1.0, value: float = 0.0) -> Value:
    return b.where(x > threshold, x, value)


@handler("pd_op.elu", legacy("elu"))
def elu(b: Builder, x: Value, *, alpha: float = 1.0) -> Value:
    return b.create_base_op(Elu, [x], alpha=alpha)


@handler("pd_op.selu", legacy("selu"))
def selu(b: Builder, x: Value, *, scale: float = 1.0507009873554805, alpha: float = 1.6732632423543772) -> Value:
    return b.create_base_op(Elu, [x], alpha=alpha) * scale


@handler("pd_op.celu", legacy("celu"))
def celu(b: Builder, x: Value, *, alpha: float = 1.0) -> Value:
    return b.where(x < 0, (b.exp(x / alpha) - 1) * alpha, x)


@handler("pd_op.gelu", legacy("gelu"))
def gelu(b: Builder, x: Value, *, approximate: bool = False) -> Value:
    return b.create_base_op(Gelu, [x], approximate=approximate)


@handler("pd_op.sigmoid", legacy("sigmoid"))
def sigmoid(b: Builder, x: Value) -> Value:
    return b.sigmoid(x)


@handler("pd_op.logsigmoid", legacy("logsigmoid"))
def log_sigmoid(b: Builder, x: Value) -> Value:
    return -b.create_base_op(Softplus, [-x])


@handler("pd_op.hardsigmoid", legacy("hard_sigmoid"))
def hard_sigmoid(b: Builder, x: Value, *, slope: float = 0.2, offset: float = 0.5) -> Value:
    return b.create_base_op(HardSigmoid, [x], alpha=slope, beta=offset)


@handler("pd_op.swish", "pd_op.silu", legacy("swish"), legacy("silu"))
def swish(b: Builder, x: Value, *, beta: float = 1.0) -> Value:
    return x * b.sigmoid(x * beta)


@handler("pd_op.swiglu")
def swiglu(b: Builder, x: Value, y: Value | None) -> Value:
    if y is None:
        x, y = b.split(x, [x.shape[-1] // 2] * 2, -1)
    return swish(b, x) * y


@handler("pd_op.hardswish", legacy("hard_swish"))
def hard_swish(b: Builder, x: Value, *, threshold: float = 6.0, scale: float = 6.0, offset: float = 3.0) -> Value:
    if (threshold, scale, offset) == (6, 6, 3):
        return b.create_base_op(HardSwish, [x])
    return x * b.clip(x + offset, 0, threshold) / scale


@handler("pd_op.softplus", legacy("softplus"))
def softplus(b: Builder, x: Value, *, beta: float = 1.0, threshold: float = 20.0) -> Value:
    scaled = x * beta
    smooth = b.create_base_op(Softplus, [scaled]) / beta
    # From here on softplus rounds to the identity anyway.
    straight = -math.log(np.finfo(FLOAT64 if x.dtype == FLOAT64 else np.float32).eps)
    return smooth if threshold >= straight else b.where(scaled > threshold, x, smooth)


@handler(pir("pd_op.mish", threshold="lambda"), legacy("mish"))
def mish(b: Builder, x: Value, *, threshold: float = 20.0) -> Value:
    return x * b.tanh(softplus(b, x, threshold=threshold))


@handler("pd_op.soft_relu", legacy("soft_relu"))
def soft_relu(b: Builder, x: Value, *, threshold: float = 40.0) -> Value:
    return b.create_base_op(Softplus, [b.clip(x, -threshold, threshold)])


@handler("pd_op.softsign", legacy("softsign"))
def softsign(b: Builder, x: Value) -> Value:
    return x / b.create_cast(b.abs(x) + 1, x.dtype)


@handler("pd_op.stanh", legacy("stanh"))
def scaled_tanh(b: Builder, x: Value, *, scale_a: float = 0.67, scale_b: float = 1.7159) -> Value:
    return b.tanh(x * scale_a) * scale_b


@handler("pd_op.tanh_shrink", legacy("tanh_shrink"))
def tanh_shrink(b: Builder, x: Value) -> Value:
    return x - b.tanh(x)


@handler("pd_op.softshrink", legacy("softshrink", threshold="lambda"))
def soft_shrink(b: Builder, x: Value, *, threshold: float = 0.5) -> Value:
    return x - b.clip(x, -threshold, threshold)


@handler("pd_op.hardshrink", legacy("hard_shrink", keeps_threshold=fixed(False)))
def hard_shrink(b: Builder, x: Value, *, threshold: float = 0.5, keeps_threshold: bool = True) -> Value:
    return b.where(b.abs(x) < threshold if keeps_threshold else b.abs(x) <= threshold, 0, x)


@handler("pd_op.maxout", legacy("maxout"))
def maxout(b: Builder, x: Value, *, groups: int, axis: int = 1) -> Value:
    axis = normalize_axis(axis, x.rank)
    if groups < 1:
        raise InvalidOp(f"groups is {groups}, and must be positive")
    grouped = b.reshape(x, (*x.shape[:axis], x.shape[axis] // groups, groups, *x.shape[axis + 1 :]))
    return b.reduce("max", grouped, [axis + 1])


@handler(
    "pd_op.softmax",
    legacy("softmax"),
    pir("pd_op.log_softmax", log=fixed(True)),
    legacy("log_softmax", log=fixed(True)),
)
def softmax(b: Builder, x: Value, *, axis: int = -1, log: bool = False) -> Value:
    if not x.rank:
        return b.scalar(0 if log else 1, x.dtype)
    return b.create_softmax(x, axis, log=log)
