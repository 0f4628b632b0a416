"""Arithmetic, comparisons, activations and random numbers."""

from __future__ import annotations

import math

from canon.errors import NoLowering
from canon.formats.litert.emitter import Emitter, form
from canon.formats.litert.primitives import UpdateSlice
from canon.formats.litert.program import Tensor
from canon.ir.dtypes import FLOAT16, INT32, is_float
from canon.ir.weights import load
from canon.primitives import activation, elementwise as ew
from canon.primitives.base import Primitive
from canon.primitives.bits import Bitwise
from canon.primitives.random import Random
from canon.primitives.transcendental import Transcendental

_SAME_MEANING: dict[type, str] = {
    ew.Add: "ADD", ew.Sub: "SUB", ew.Mul: "MUL", ew.Div: "DIV", ew.FloorDiv: "FLOOR_DIV", ew.Mod: "FLOOR_MOD",
    ew.Max: "MAXIMUM", ew.Min: "MINIMUM", ew.Neg: "NEG", ew.Abs: "ABS", ew.Sign: "SIGN", ew.Floor: "FLOOR",
    ew.Ceil: "CEIL", ew.Round: "ROUND", ew.Sqrt: "SQRT", ew.Log: "LOG", ew.Sin: "SIN", ew.Cos: "COS",
    ew.Tanh: "TANH", ew.Sigmoid: "LOGISTIC", ew.Relu: "RELU", ew.Equal: "EQUAL", ew.Less: "LESS",
    ew.LessOrEqual: "LESS_EQUAL", ew.And: "LOGICAL_AND", ew.Or: "LOGICAL_OR", ew.Not: "LOGICAL_NOT",
    ew.Where: "SELECT_V2", ew.Exp: "EXP", activation.HardSwish: "HARD_SWISH",
    activation.PRelu: "PRELU", ew.Pow: "POW", UpdateSlice: "DYNAMIC_UPDATE_SLICE",
}  # fmt: skip
_CLAMPS: dict[tuple[float | None, ...], str] = {(0, math.inf): "RELU", (0, 6): "RELU6", (-1, 1): "RELU_N1_TO_1"}


@form(*_SAME_MEANING)
def same_meaning(op: Primitive, out: Emitter, *operands: Tensor) -> Tensor:
    return out.op(_SAME_MEANING[type(op)], *operands)


@form(ew.Cast)
def cast(op: ew.Cast, out: Emitter, x: Tensor) -> Tensor:
    """Once its inputs are resized, tflite-runtime 2.14 loses the float16 operand of every operator but DEQUANTIZE."""
    if out.sizes.may_change and x.dtype == FLOAT16 and x.weight is None:
        return out.cast(out.dequantize(x), op.dtype)
    return out.op("CAST", x)


@form(ew.Clip)
def clip(op: ew.Clip, out: Emitter, x: Tensor, low: Tensor, high: Tensor) -> Tensor:
    if is_float(x.dtype) and (code := clamp_code(op, (_number(low), _number(high)))):
        return out.op(code, x)
    return out.op("MINIMUM", out.op("MAXIMUM", x, low), high)


def clamp_code(op: Primitive | None, bounds: tuple[float | None, ...]) -> str | None:
    return "RELU" if isinstance(op, ew.Relu) else _CLAMPS.get(bounds)


@form(activation.Gelu)
def gelu(op: activation.Gelu, out: Emitter, x: Tensor) -> Tensor:
    return out.op("GELU", x, approximate=op.approximate)


@form(activation.LeakyRelu)
def leaky_relu(op: activation.LeakyRelu, out: Emitter, x: Tensor) -> Tensor:
    return out.op("LEAKY_RELU", x, alpha=op.alpha) if op.alpha else out.op("RELU", x)


@form(activation.Elu)
def elu(op: activation.Elu, out: Emitter, x: Tensor) -> Tensor:
    if op.alpha != 1:
        raise NoLowering("LiteRT's ELU has no alpha")
    return out.op("ELU", x)


@form(Transcendental)
def transcendental(op: Transcendental, out: Emitter, x: Tensor) -> Tensor:
    if op.name != "atan":
        raise NoLowering(f"LiteRT has no {op.name}")
    one = out.const(1, x.dtype)
    return out.op("ATAN2", x, out.op("BROADCAST_TO", one, out.shape_of(x)) if x.rank else one)


@form(Bitwise)
def bitwise(op: Bitwise, out: Emitter, x: Tensor, y: Tensor) -> Tensor:
    if op.how != "xor":
        raise NoLowering(f"LiteRT has no bitwise {op.how}")
    return out.op("BITWISE_XOR", x, y)


@form(Random)
def random(op: Random, out: Emitter, shape: Tensor) -> Tensor:
    """With both seeds 0, LiteRT draws its own."""
    code = "RANDOM_UNIFORM" if op.distribution == "uniform" else "RANDOM_STANDARD_NORMAL"
    return out.op(code, out.cast(shape, INT32), seed=(op.seed or 0) % 2**63, second_seed=int(op.seed is not None))


def _number(x: Tensor) -> float | None:
    return None if x.weight is None or x.weight.size != 1 else float(load(x.weight).item())
