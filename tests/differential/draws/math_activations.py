"""Activations."""

import numpy as np
import paddle
import paddle.nn.functional as F

from tests.differential.drawing import FLOATS, draw

PLAIN = (
    "relu",
    "relu6",
    "sigmoid",
    "silu",
    "swish",
    "mish",
    "hardswish",
    "softsign",
    "tanhshrink",
    "log_sigmoid",
)
OPTIONS = {
    "leaky_relu": lambda d: {"negative_slope": d.real(-0.5, 2)},
    "elu": lambda d: {"alpha": d.real(-1, 2)},
    "celu": lambda d: {"alpha": d.real(0.2, 2)},
    "selu": lambda d: {"scale": d.real(1.01, 2), "alpha": d.real(0, 2)},
    "gelu": lambda d: {"approximate": d.chance()},
    "hardshrink": lambda d: {"threshold": d.pick(0.5, d.real(0, 2))},
    "softshrink": lambda d: {"threshold": d.pick(0.5, d.real(0, 2))},
    "hardsigmoid": lambda d: {"slope": d.real(0.05, 1), "offset": d.real(0, 1)},
    "hardtanh": lambda d: {"min": d.real(-3, 0), "max": d.real(0, 3)},
    "softplus": lambda d: {"beta": d.pick(1, d.real(0.3, 3)), "threshold": d.pick(20, d.real(0.5, 4))},
    "thresholded_relu": lambda d: {"threshold": d.pick(1.0, d.real(-1, 2))} | ({} if d.legacy else {"value": 0.7}),
}


def activations(d, shape=None):
    """Small values, values that saturate, or halves, which fall on thresholds."""
    shape, spread = d.shape(empty=True) if shape is None else shape, d.pick(4, 4, 8, 100)
    values = d.values(shape, d.pick(*FLOATS), -spread, spread)
    return d.feed(np.round(values * 2) / values.dtype.type(2) if d.chance(0.3) else values, shape)


@draw(*PLAIN, *OPTIONS)
def activation(d):
    return d.call(getattr(F, d.op), activations(d), **(OPTIONS[d.op](d) if d.op in OPTIONS else {}))


@draw("rrelu", only="pir")
def rrelu(d):
    return d.call(F.rrelu, activations(d), d.real(0, 0.3), d.real(0.4, 0.9), training=False)


@draw("stanh")
def stanh(d):
    return d.call(paddle.stanh, activations(d), d.real(0.1, 2), d.real(-2, 2))


@draw("mish_threshold")
def mish_threshold(d):
    x, threshold = d.input(d.shape(), "float32", -8, 8), d.real(0.5, 6)
    if d.legacy:
        return d.legacy_op("mish", {"X": x}, {"Out": x.dtype}, threshold=threshold)
    return d.call(paddle._C_ops.mish, x, threshold)


@draw("soft_relu", only="legacy")
def soft_relu(d):
    x = activations(d)
    return d.legacy_op("soft_relu", {"X": x}, {"Out": x.dtype}, threshold=d.pick(40.0, d.real(0.5, 4)))


@draw("prelu", weight=2)
def prelu(d):
    channels, dtype, last = d.integer(1, 4), d.pick(*FLOATS), d.chance()
    batch, *rest = d.shape(1, 4)
    x = d.input([batch, *rest, channels] if last else [batch, channels, *rest], dtype)
    slope = d.tensor(d.values([d.pick(1, channels, channels)], dtype))
    return d.call(F.prelu, x, slope, data_format="NHWC" if last else "NCHW")


@draw("prelu_element")
def prelu_element(d):
    rest = [d.integer(1, 4) for _ in range(d.integer(1, 3))]
    x, slope = d.input([d.size(), *rest]), d.weight(d.values([1, *rest]))
    if d.legacy:
        return d.legacy_op("prelu", {"X": x, "Alpha": slope}, {"Out": x.dtype}, mode="element")
    return d.call(paddle._C_ops.prelu, x, slope, "NCHW", "element")


@draw("maxout")
def maxout(d):
    groups, axis, shape = d.integer(2, 3), d.pick(1, -1, 3), d.shape(4, 4)
    shape[axis] = groups * d.integer(1, 3)
    return d.call(F.maxout, d.input(shape, d.pick(*FLOATS)), groups, axis)


@draw("glu")
def glu(d):
    shape = d.shape(1)
    axis = d.axis(len(shape))
    shape[axis] = d.size(step=2)
    return d.call(F.glu, activations(d, shape), axis)


@draw("swiglu", only="pir")
def swiglu(d):
    shape, dtype = [*d.shape(1, 3), d.size(step=2)], d.pick(*FLOATS)
    return d.call(paddle._C_ops.swiglu, d.input(shape, dtype), d.input(shape, dtype) if d.chance() else None)
