"""Special functions, for which ONNX has no op. They are computed in float64, since their series cancel."""

from __future__ import annotations

import functools
import itertools
import math
import operator

from canon.builder import Builder
from canon.frontend.spelling import Spelling
from canon.ir.dtypes import FLOAT32, FLOAT64, is_float
from canon.ir.graph import Value
from canon.registry import fixed, handler, legacy, pir

# B2, B4, ...: with arguments moved up by `_SHIFT`, these terms of Stirling's series reach float64's precision.
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6)
_SHIFT = 10
# Below this, a Bessel function comes from its power series, and above it from its asymptotic one.
_BESSEL_SEAM = 18


def _series(x: Value, coefficients: list[float]) -> Value:
    """c[0] * x + c[1] * x ** 2 + ..."""
    return functools.reduce(lambda total, c: (total + c) * x, reversed(coefficients[:-1]), x * coefficients[-1])


def _like(b: Builder, result: Value, x: Value) -> Value:
    return b.create_cast(result, x.dtype if is_float(x.dtype) else FLOAT32)


@handler("pd_op.lgamma", "pd_op.gammaln", legacy("lgamma"))
def lgamma(b: Builder, x: Value) -> Value:
    wide = b.create_cast(x, FLOAT64)
    positive = b.where(wide > 0, wide, 1 - wide)
    z = positive + _SHIFT
    tail = z * _series(1 / (z * z), [c / (2 * n * (2 * n - 1)) for n, c in enumerate(_BERNOULLI, 1)])
    steps = b.reduce("sum", b.log(b.unsqueeze(positive, [-1]) + b.arange(_SHIFT, dtype=FLOAT64)), [-1])
    direct = (z - 0.5) * b.log(z) - z + math.log(2 * math.pi) / 2 + tail - steps
    reflected = b.log(math.pi / b.abs(b.sin((wide - b.round(wide)) * math.pi))) - direct
    return _like(b, b.where(b.equal(b.abs(wide), math.inf), math.inf, b.where(wide > 0, direct, reflected)), x)


@handler("pd_op.digamma", legacy("digamma"))
def digamma(b: Builder, x: Value) -> Value:
    wide = b.create_cast(x, FLOAT64)
    positive = b.where(wide < 0, 1 - wide, wide)
    z = positive + _SHIFT
    tail = _series(1 / (z * z), [c / (2 * n) for n, c in enumerate(_BERNOULLI, 1)])
    steps = b.reduce("sum", 1 / (b.unsqueeze(positive, [-1]) + b.arange(_SHIFT, dtype=FLOAT64)), [-1])
    direct = b.log(z) - 0.5 / z - tail - steps
    angle = (wide - b.round(wide)) * math.pi
    reflected = b.where(b.equal(angle, 0), math.nan, direct - math.pi * b.cos(angle) / b.sin(angle))
    return _like(b, b.where(wide < 0, reflected, direct), x)


@handler("pd_op.erfinv", legacy("erfinv"))
def erfinv(b: Builder, x: Value) -> Value:
    wide = b.create_cast(x, FLOAT64)
    # Winitzki's formula is good to three digits, and each of Halley's steps triples them.
    log = b.log((1 - wide) * (1 + wide))
    middle = 2 / (math.pi * 0.147) + log * 0.5
    root = b.sign(wide) * b.sqrt(b.abs(b.sqrt(middle * middle - log / 0.147) - middle))
    for _ in range(2):
        step = (b.erf(root) - wide) * b.exp(root * root) * (math.sqrt(math.pi) / 2)
        root -= step / (root * step + 1)
    return _like(b, b.where(b.equal(b.abs(wide), 1), wide * math.inf, root), x)


def _bessel_spellings(op: str, order: int, scaled: bool) -> tuple[Spelling, Spelling]:
    places = {"order": fixed(order), "scaled": fixed(scaled)}
    return pir(f"pd_op.{op}", ignore=(), **places), legacy(op, outputs=["out"], ignore=(), **places)


def _from_ratios(x: Value, ratios: list[float]) -> Value:
    """The series that begins with 1, in which each term is the one before it times x and a ratio."""
    return _series(x, list(itertools.accumulate(ratios, operator.mul))) + 1


@handler(
    *_bessel_spellings("i0", order=0, scaled=False),
    *_bessel_spellings("i0e", order=0, scaled=True),
    *_bessel_spellings("i1", order=1, scaled=False),
    *_bessel_spellings("i1e", order=1, scaled=True),
)
def bessel(b: Builder, x: Value, *, order: int, scaled: bool) -> Value:
    """The modified Bessel function of the first kind, divided by exp(|x|) if it is `scaled`."""
    wide = b.create_cast(x, FLOAT64)
    size = b.abs(wide)
    near = _from_ratios(wide * wide, [1 / (4 * k * (k + order)) for k in range(1, 32)])
    far = _from_ratios(1 / size, [((2 * k - 1) ** 2 - 4 * order) / (8 * k) for k in range(1, 20)])
    far /= b.sqrt(size * (2 * math.pi))
    if order:
        near, far = near * wide * 0.5, far * b.sign(wide)
    near, far = (near * b.exp(-size), far) if scaled else (near, far * b.exp(size))
    return _like(b, b.where(size < _BESSEL_SEAM, near, far), x)
