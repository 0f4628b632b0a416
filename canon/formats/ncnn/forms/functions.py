"""Functions that ncnn's vector code gets wrong at 0 or at an infinity, each with its way round.

Seen on x86-64 in 1.0.20261020: x / 0, log(0) and atan(inf) are NaN, and a power is right only for a positive base.
"""

from __future__ import annotations

import numpy as np

from canon.formats.ncnn.forms.arithmetic import aligned
from canon.formats.ncnn.layers import UNARY, Layers
from canon.formats.ncnn.net import Blob, NoLayer
from canon.formats.ncnn.writer import NcnnWriter, form, number
from canon.ir.dtypes import is_float, is_integer
from canon.ir.graph import Value
from canon.patterns.matching import made_by
from canon.primitives import elementwise as ew
from canon.primitives.transcendental import Transcendental

# As good as infinite, while its reciprocal is still a normal number.
_HUGE = 1e37
_LARGEST_EXPONENT = 88


def _avoids_zero(value: Value) -> bool:
    """Tell whether the model keeps a value away from 0, as it does with an epsilon or a lower bound."""
    operands = value.producer.inputs
    if value.constant is not None:
        return bool(value.constant.all() and np.isfinite(value.constant).all())
    if made_by(value, ew.Sqrt):
        (square,) = operands
        has_epsilon = made_by(square, ew.Add) and any((number(term) or 0) > 0 for term in square.producer.inputs)
        return has_epsilon or _avoids_zero(square)
    bounds = operands[1:2] if made_by(value, ew.Clip) else operands if made_by(value, ew.Max) else ()
    return any((number(bound) or 0) > 0 for bound in bounds)


def _zero_as_one(out: Layers, x: Blob) -> tuple[Blob, Blob]:
    """Give x with 1 in place of each 0, and a mask of those places."""
    is_zero = out.binary("sub", 1, out.is_nonzero(x))
    return out.binary("add", x, is_zero), is_zero


def _with_nans(out: Layers, x: Blob, mask: Blob) -> Blob:
    return out.binary("add", x, out.unary("sqrt", out.unary("neg", mask)))


def _quotient(out: Layers, x: Blob | float, y: Blob) -> Blob:
    bounded = out.binary("max", out.binary("min", y, _HUGE), -_HUGE)
    is_nan = out.binary("sub", 1, out.exceeds(out.unary("abs", y), -1))  # In some releases, a minimum drops a NaN.
    divisor, is_zero = _zero_as_one(out, _with_nans(out, bounded, is_nan))
    return out.binary("mul", out.binary("div", x, divisor), out.binary("max", out.infinities(is_zero), 1))


@form(ew.Div)
def divide(out: NcnnWriter, op: ew.Div, x: Value, y: Value) -> Blob:
    if not is_float(x.dtype):
        raise NoLayer("ncnn has no division of integers")
    dividend, divisor = aligned(out, x, y)
    if isinstance(divisor, Blob):
        return out.binary("div", dividend, divisor) if _avoids_zero(y) else _quotient(out, dividend, divisor)
    if abs(divisor) > 1 / _HUGE:  # ncnn would only estimate the reciprocal.
        return out.binary("mul", dividend, 1 / divisor)
    return _quotient(out, dividend, out.blob(y, (1,) * out.blob(x).rank))


@form(ew.FloorDiv, ew.Mod)
def divide_integers(out: NcnnWriter, op: ew.FloorDiv | ew.Mod, x: Value, y: Value) -> Blob:
    divisor = number(y)
    if not is_integer(x.dtype) or divisor is None or divisor <= 0:
        raise NoLayer("ncnn's remainders are exact only for integers and a positive constant")
    # From a few millions on, the first quotient may be off by one or two. So its remainder is divided again.
    estimate, rest = _divided(out, out.blob(x), divisor)
    correction, remainder = _divided(out, rest, divisor)
    return out.binary("add", estimate, correction) if isinstance(op, ew.FloorDiv) else remainder


def _divided(out: Layers, x: Blob, divisor: float) -> tuple[Blob, Blob]:
    """The half keeps a rounded quotient on the right side of a whole number."""
    quotient = out.unary("floor", out.binary("mul", out.binary("add", x, 0.5), 1 / divisor))
    return quotient, out.binary("sub", x, out.binary("mul", quotient, divisor))


@form(ew.Exp)
def exponential(out: NcnnWriter, op: ew.Exp, x: Value) -> Blob:
    """UnaryOp's exp is faster, but stops at 2.4e38."""
    blob = out.blob(x)
    ceiling = number(x.producer.inputs[-1]) if made_by(x, ew.Clip, ew.Min) else None
    is_bounded = ceiling is not None and ceiling <= _LARGEST_EXPONENT
    return out.unary("exp", blob) if is_bounded else out.each("Exp", blob)


@form(ew.Log)
def logarithm(out: NcnnWriter, op: ew.Log, x: Value) -> Blob:
    if _avoids_zero(x):
        return out.unary("log", out.blob(x))
    safe, is_zero = _zero_as_one(out, out.blob(x))
    result = out.binary("sub", out.unary("log", safe), out.binary("max", out.infinities(is_zero), 0))
    # This term is next to nothing, unless x is infinite or NaN, for which ncnn's logarithm is finite.
    return out.binary("add", result, out.binary("mul", out.binary("mul", safe, 1 / _HUGE), 1 / _HUGE))


@form(Transcendental)
def transcendental(out: NcnnWriter, op: Transcendental, x: Value) -> Blob:
    if op.name not in UNARY:
        raise NoLayer(f"ncnn's {op.name} is not accurate enough")
    blob = out.blob(x)
    if op.name == "atan":
        blob = out.each("Clip", blob, {0: -_HUGE, 1: _HUGE})
    if op.name in ("asin", "acos"):  # On Arm, these give a number outside their domain.
        return _with_nans(out, out.unary(op.name, blob), out.exceeds(out.unary("abs", blob), 1))
    return out.unary(op.name, blob)


@form(ew.Pow)
def power(out: NcnnWriter, op: ew.Pow, x: Value, y: Value) -> Blob:
    base, exponent = number(x), number(y)
    if not is_float(x.dtype):
        raise NoLayer("ncnn has no powers of integers")
    if base is not None and base > 0:
        return out.binary("pow", *aligned(out, x, y))
    if not exponent:
        raise NoLayer("ncnn's power needs a positive constant base, or a constant exponent")
    result = _positive_power(out, out.blob(x), abs(exponent))
    return result if exponent > 0 else _quotient(out, 1, result)


def _positive_power(out: Layers, x: Blob, exponent: float) -> Blob:
    if exponent == 1:
        return x
    if exponent.is_integer():
        even = out.unary("square", _positive_power(out, x, exponent // 2))
        return out.binary("mul", even, x) if exponent % 2 else even
    root = out.unary("sqrt", x)
    if exponent == 0.5:
        return root
    # The last factor is 0 for a base of 0, and NaN for a negative one.
    safe, is_zero = _zero_as_one(out, out.unary("abs", x))
    factor = out.binary("add", out.binary("mul", root, 0), out.binary("sub", 1, is_zero))
    return out.binary("mul", out.binary("pow", safe, exponent), factor)
