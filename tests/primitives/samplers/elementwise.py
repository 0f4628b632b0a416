import numpy as np

from canon.primitives import elementwise as ew
from canon.primitives.bits import Bitwise
from tests.support.sampling import DTYPES, FLOATS, INTEGERS, NUMBERS, Const, sampler

DOMAINS = {"any": DTYPES, "numeric": NUMBERS, "float": FLOATS, "integer": INTEGERS, "bool": ("bool",)}


def pair(draw, primitive):
    shape, dtype = draw.shape(), draw.choice(DOMAINS[primitive.domain])
    return draw.array(shape, dtype), draw.array(draw.broadcastable(shape), dtype)


@sampler(ew.Neg, ew.Abs, ew.Sign, ew.Floor, ew.Ceil, ew.Round, ew.Exp, ew.Sin, ew.Cos, ew.Tanh, ew.Erf)
@sampler(ew.Sqrt, ew.Log, ew.Sigmoid, ew.Not)
def unary(draw, primitive):
    return primitive(), draw.array(draw.shape(), DOMAINS[primitive.domain])


@sampler(ew.Relu)
def relu(draw, primitive):
    return primitive(keeps_nan=draw.choice([False, True])), draw.array(draw.shape(), DOMAINS[primitive.domain])


@sampler(ew.Add, ew.Sub, ew.Mul, ew.Max, ew.Min, ew.Equal, ew.Less, ew.LessOrEqual, ew.And, ew.Or)
def binary(draw, primitive):
    return primitive(), *pair(draw, primitive)


@sampler(ew.Div, ew.FloorDiv, ew.Mod)
def division(draw, primitive):
    x, y = pair(draw, primitive)
    return primitive(), x, np.where(y == 0, 3, y).astype(y.dtype)


@sampler(ew.Pow)
def power(draw, _):
    x, y = pair(draw, ew.Pow)
    return ew.Pow(), x, Const(y) if draw.flag() else y


@sampler(ew.Clip)
def clip(draw, _):
    x = draw.array(draw.shape(), NUMBERS)
    return ew.Clip(), x, Const(draw.array((), x.dtype)), draw.array((), x.dtype)


@sampler(ew.Where)
def where(draw, _):
    x, y = pair(draw, ew.Equal)
    return ew.Where(), draw.array(x.shape, "bool"), x, y


@sampler(ew.Cast)
def cast(draw, _):
    # A negative float has no defined unsigned value.
    return ew.Cast(dtype=draw.choice(DTYPES)), np.asarray(np.abs(draw.array(draw.shape(), DTYPES)))


@sampler(Bitwise)
def bitwise(draw, _):
    operands = pair(draw, Bitwise)
    limits = np.iinfo(operands[0].dtype)
    anywhere = (np.asarray(draw.rng.integers(limits.min, limits.max, x.shape), x.dtype) for x in operands)
    return Bitwise(how=draw.choice(["and", "or", "xor"])), *anywhere
