"""Activations. One that alone reads a convolution's result moves into that layer."""

from __future__ import annotations

import math

from canon.errors import NoLowering
from canon.formats.ncnn.forms.arithmetic import aligned
from canon.formats.ncnn.frames import Frame
from canon.formats.ncnn.net import Blob, Stored
from canon.formats.ncnn.writer import NcnnWriter, form, number
from canon.ir.graph import Value
from canon.primitives.activation import Elu, Gelu, HardSigmoid, HardSwish, LeakyRelu, PRelu
from canon.primitives.elementwise import Clip, Erf, Relu, Sigmoid, Tanh

_HOSTS = ("Convolution", "Deconvolution", "InnerProduct")
# A host's parameters for its activation's number and settings.
_TYPE, _SETTINGS = 9, 10


def _activate(out: NcnnWriter, x: Value, kind: str, fused_type: int, *settings: float) -> Blob:
    blob = out.blob(x)
    host = blob.layer
    if blob.is_shared or not host.kind.startswith(_HOSTS) or _TYPE in host.params:
        return out.each(kind, blob, dict(enumerate(settings)))
    host.params[_TYPE] = fused_type
    if settings:
        host.params[_SETTINGS] = settings
    return blob


def _alone(out: NcnnWriter, x: Value, kind: str, *settings: float) -> Blob:
    return out.each(kind, out.blob(x), dict(enumerate(settings)))


@form(Relu)
def relu(op: Relu, out: NcnnWriter, x: Value) -> Blob:
    return _activate(out, x, "ReLU", 1)


@form(LeakyRelu)
def leaky_relu(op: LeakyRelu, out: NcnnWriter, x: Value) -> Blob:
    return _activate(out, x, "ReLU", 2, op.alpha)


@form(Clip)
def clip(op: Clip, out: NcnnWriter, x: Value, low: Value, high: Value) -> Blob:
    least, most = number(low), number(high)
    if least is not None and most is not None and least <= most:
        return _activate(out, x, "Clip", 3, least, most)
    data, floor, ceiling = aligned(out, x, low, high)
    raised = out.binary("max", data, floor) if isinstance(data, Blob) or isinstance(floor, Blob) else max(data, floor)
    return out.binary("min", raised, ceiling)


@form(Sigmoid)
def sigmoid(op: Sigmoid, out: NcnnWriter, x: Value) -> Blob:
    return _activate(out, x, "Sigmoid", 4)


@form(HardSwish)
def hard_swish(op: HardSwish, out: NcnnWriter, x: Value) -> Blob:
    return _activate(out, x, "HardSwish", 6, 1 / 6, 0.5)


@form(HardSigmoid)
def hard_sigmoid(op: HardSigmoid, out: NcnnWriter, x: Value) -> Blob:
    if op.alpha <= 0:
        raise NoLowering("ncnn's HardSigmoid needs a positive slope")
    return _alone(out, x, "HardSigmoid", op.alpha, op.beta)


@form(Tanh, Erf)
def odd_function(op: Tanh | Erf, out: NcnnWriter, x: Value) -> Blob:
    return _alone(out, x, "TanH" if isinstance(op, Tanh) else "Erf")


@form(Gelu)
def gelu(op: Gelu, out: NcnnWriter, x: Value) -> Blob:
    return _alone(out, x, "GELU", op.approximate)


@form(Elu)
def elu(op: Elu, out: NcnnWriter, x: Value) -> Blob:
    return _alone(out, x, "ELU", op.alpha)


@form(PRelu)
def prelu(op: PRelu, out: NcnnWriter, x: Value, slope: Value) -> Blob:
    if (alpha := number(slope)) is not None:
        return _activate(out, x, "ReLU", 2, alpha)
    slopes, frame = out.weight(slope, "a slope"), Frame.along(x.shape)
    shape, spread = frame.shape(x.shape), frame.shape((1,) * (x.rank - slope.rank) + slope.shape)
    if len(shape) > 3 or not spread[0] == shape[0] == math.prod(slopes.shape):
        raise NoLowering("ncnn's PReLU has one slope for each channel")
    return out.layer("PReLU", [out.blob(x, shape)], shape, {0: slopes.size}, [Stored(slopes)])
