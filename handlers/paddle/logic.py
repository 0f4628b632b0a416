"""Comparisons, tests of floats, and logic."""

from __future__ import annotations

import math

import numpy as np

from canon.builder import Builder
from canon.frontend.complex.parts import parts
from canon.frontend.parameters import Scalar
from canon.frontend.spelling import Spelling
from canon.handlers.paddle.binary import binary
from canon.handlers.shared.floats import is_nan
from canon.ir import sizes
from canon.ir.dtypes import BOOL, FLOAT32, FLOAT64, is_complex, is_float, is_inexact, part_dtype
from canon.ir.graph import Value
from canon.registry import fixed, handler, legacy

# Legacy Paddle takes floats that are closer than this for equal.
_LEGACY_TOLERANCE = 1e-8


@binary("pd_op.equal")
def equal(b: Builder, x: Value, y: Value) -> Value:
    return b.equal(x, y)


@binary("pd_op.not_equal")
def not_equal(b: Builder, x: Value, y: Value) -> Value:
    return ~b.equal(x, y)


@binary(legacy("equal"))
def nearly_equal(b: Builder, x: Value, y: Value) -> Value:
    if x.dtype not in (FLOAT32, FLOAT64):
        return b.equal(x, y)
    known = y.constant if x.constant is None else x.constant
    if known is not None and (np.spacing(np.abs(known) / 2) > _LEGACY_TOLERANCE).all():
        return b.equal(x, y)  # No other float is that close.
    close = b.abs(x - y) < _LEGACY_TOLERANCE
    return close if known is not None and np.isfinite(known).all() else close | b.equal(x, y)


@binary(legacy("not_equal"))
def not_nearly_equal(b: Builder, x: Value, y: Value) -> Value:
    return ~nearly_equal(b, x, y)


@binary("pd_op.less_than", legacy("less_than"))
def less_than(b: Builder, x: Value, y: Value) -> Value:
    return ~x & y if x.dtype == BOOL else x < y


@binary("pd_op.less_equal", legacy("less_equal"))
def less_equal(b: Builder, x: Value, y: Value) -> Value:
    return ~x | y if x.dtype == BOOL else x <= y


@binary("pd_op.greater_than", legacy("greater_than"))
def greater_than(b: Builder, x: Value, y: Value) -> Value:
    return less_than(b, y, x)


@binary("pd_op.greater_equal", legacy("greater_equal"))
def greater_equal(b: Builder, x: Value, y: Value) -> Value:
    return less_equal(b, y, x)


@handler("pd_op.logical_and", legacy("logical_and"))
def logical_and(b: Builder, x: Value, y: Value) -> Value:
    return b.create_cast(x, BOOL) & b.create_cast(y, BOOL)


@handler("pd_op.logical_or", legacy("logical_or"))
def logical_or(b: Builder, x: Value, y: Value) -> Value:
    return b.create_cast(x, BOOL) | b.create_cast(y, BOOL)


@handler("pd_op.logical_xor", legacy("logical_xor"))
def logical_xor(b: Builder, x: Value, y: Value) -> Value:
    return ~b.equal(b.create_cast(x, BOOL), b.create_cast(y, BOOL))


@handler("pd_op.logical_not", legacy("logical_not"))
def logical_not(b: Builder, x: Value) -> Value:
    return ~b.create_cast(x, BOOL)


@handler("pd_op.isnan", legacy("isnan_v2"))
def isnan(b: Builder, x: Value) -> Value:
    return is_nan(b, x)


@handler("pd_op.isinf", legacy("isinf_v2"))
def isinf(b: Builder, x: Value) -> Value:
    if is_complex(x.dtype):
        return b.logical_or(*(isinf(b, part) for part in parts(b, x)))
    return b.equal(b.abs(x), math.inf) if is_float(x.dtype) else b.full(x.shape, False, BOOL)


@handler("pd_op.isfinite", legacy("isfinite_v2"))
def isfinite(b: Builder, x: Value) -> Value:
    if is_complex(x.dtype):
        return b.logical_and(*(isfinite(b, part) for part in parts(b, x)))
    return b.abs(x) < math.inf if is_float(x.dtype) else b.full(x.shape, True, BOOL)


# Paddle 1.x tests the whole tensor at once.


@handler(legacy("isnan"))
def has_nan(b: Builder, x: Value) -> Value:
    return b.reshape(b.reduce("max", isnan(b, x)), [1])


@handler(legacy("isinf"))
def has_inf(b: Builder, x: Value) -> Value:
    return b.reshape(b.reduce("max", isinf(b, x)), [1])


@handler(legacy("isfinite"))
def all_finite(b: Builder, x: Value) -> Value:
    return b.reshape(b.reduce("min", isfinite(b, x)), [1])


def _closeness(op: str) -> Spelling:
    return legacy(op, x="Input", y="Other", rtol=("Rtol", "rtol"), atol=("Atol", "atol"))


@handler("pd_op.isclose", _closeness("isclose"))
def isclose(
    b: Builder, x: Value, y: Value, rtol: Scalar | str = 1e-5, atol: Scalar | str = 1e-8, *, equal_nan: bool = False
) -> Value:
    x, y = (value if is_inexact(value.dtype) else b.create_cast(value, FLOAT64) for value in (x, y))
    # Legacy files hold the tolerances as text.
    relative, absolute = (b.scalar(float(t) if isinstance(t, str) else t, part_dtype(x.dtype)) for t in (rtol, atol))
    close = b.equal(x, y) | (b.abs(x - y) <= absolute + relative * b.abs(y))
    return close | (is_nan(b, x) & is_nan(b, y)) if equal_nan else close


@handler("pd_op.allclose", _closeness("allclose"))
def allclose(
    b: Builder, x: Value, y: Value, rtol: Scalar | str = 1e-5, atol: Scalar | str = 1e-8, *, equal_nan: bool = False
) -> Value:
    return b.reduce("min", isclose(b, x, y, rtol, atol, equal_nan=equal_nan))


@handler("pd_op.equal_all", legacy("equal_all", exact=fixed(False)))
def equal_all(b: Builder, x: Value, y: Value, *, exact: bool = True) -> Value:
    """Tensors of different shapes are unequal."""

    def compare() -> list[Value]:
        return [b.reduce("min", b.equal(x, y) if exact else nearly_equal(b, x, y))]

    if x.rank != y.rank or any(map(sizes.differ, x.shape, y.shape)):
        return b.scalar(False, BOOL)
    if x.shape == y.shape:
        return compare()[0]
    same_shape = b.reduce("min", b.equal(b.size_tensor(x.shape), b.size_tensor(y.shape)))
    return b.cond(same_shape, compare, lambda: [b.scalar(False, BOOL)])[0]
