"""Activations, alone or as the parameters of the layer that they are fused with."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from canon.analysis.axes import AxisGroups, at_rank
from canon.errors import NoLowering
from canon.formats.ncnn.lowerings.arithmetic import aligned
from canon.formats.ncnn.net import Blob, Stored
from canon.formats.ncnn.writer import NcnnWriter, lowering, number
from canon.ir.graph import Value
from canon.primitives.activation import Elu, Gelu, HardSigmoid, HardSwish, LeakyRelu, PRelu, Softplus
from canon.primitives.base import Primitive
from canon.primitives.conv import Convolution
from canon.primitives.elementwise import Clip, Erf, Relu, Sigmoid, Tanh
from canon.primitives.fused import Fused, unwrapped
from canon.primitives.linalg import Gemm, MatMul

# The numbers by which a convolution or an InnerProduct knows its activation.
_FUSED_TYPES: dict[type, int] = {Relu: 1, LeakyRelu: 2, Clip: 3, Sigmoid: 4, HardSwish: 6}


def _layer_for(op: Primitive, bounds: Sequence[float] = ()) -> tuple[Any, ...]:
    """Give the kind of an activation's layer, and then its parameters."""
    match op:
        case Relu():
            return ("ReLU",)
        case LeakyRelu() if math.isfinite(op.alpha):
            return "ReLU", op.alpha
        case Clip() if all(map(math.isfinite, bounds)) and bounds[0] <= bounds[1]:
            return "Clip", *map(float, bounds)
        case HardSwish():
            return "HardSwish", 1 / 6, 0.5
        case HardSigmoid() if op.alpha > 0:
            return "HardSigmoid", op.alpha, op.beta
        case Sigmoid() | Erf():
            return (op.kind,)
        case Tanh():
            return ("TanH",)
        case Gelu():
            return "GELU", op.approximate
        case Elu():
            return "ELU", op.alpha
        case Softplus():  # ncnn's own Softplus overflows.
            return ("BNLL",)
    raise NoLowering(f"ncnn's {op.kind} needs a positive slope, and finite bounds in their order")


@lowering(Relu, LeakyRelu, HardSwish, HardSigmoid, Sigmoid, Erf, Tanh, Gelu, Elu, Softplus)
def activation(op: Primitive, out: NcnnWriter, x: Value) -> Blob:
    kind, *parameters = _layer_for(op)
    return out.each(kind, out.blob(x), dict(enumerate(parameters)))


@lowering(Fused)
def fused(op: Fused, out: NcnnWriter, *operands: Value) -> Any:
    """A product takes the bias as its third operand, and the host's layer takes the parameters of the activation."""
    hosts = (Gemm, MatMul) if op.has_bias else (Gemm, MatMul, Convolution)
    host = lowering.find(type(op.op)) if isinstance(unwrapped(op), hosts) and not isinstance(op.op, Fused) else None
    if host is None or len(operands) > 3 or (op.activation and type(op.activation) not in _FUSED_TYPES):
        raise NoLowering(f"ncnn has no layer for {op.kind}")
    result = host(op.op, out, *operands)
    if op.activation:
        if result.layer.kind in ("Gemm", "MatMul"):
            raise NoLowering(f"ncnn's {result.layer.kind} has no activation")
        _, *parameters = _layer_for(op.activation, op.bounds)
        result.layer.params |= {9: _FUSED_TYPES[type(op.activation)]} | ({10: parameters} if parameters else {})
    return result


@lowering(Clip)
def clip(op: Clip, out: NcnnWriter, x: Value, low: Value, high: Value) -> Blob:
    least, most = number(low), number(high)
    if least is not None and most is not None and least <= most:
        return out.each("Clip", out.blob(x), {0: least, 1: most})
    data, floor, ceiling = aligned(out, x, low, high)
    raised = out.binary("max", data, floor) if isinstance(data, Blob) or isinstance(floor, Blob) else max(data, floor)
    return out.binary("min", raised, ceiling)


@lowering(PRelu)
def prelu(op: PRelu, out: NcnnWriter, x: Value, slope: Value) -> Blob:
    slopes, frame = out.weight(slope, "a slope"), AxisGroups.along(x.shape)
    shape, spread = frame.shape(x.shape), frame.shape(at_rank(slope.shape, x.rank))
    if len(shape) > 3 or slopes.size == 1 or not spread[0] == shape[0] == slopes.size:
        raise NoLowering("ncnn's PReLU has one slope for each of several channels")
    return out.layer("PReLU", [out.blob(x, shape)], shape, {0: slopes.size}, [Stored(slopes)])
