"""Paddle holds quantized codes as floats. These helpers turn them into Quantize and Dequantize on int8.

A *step* is the value of the code 1: a 0-d tensor, or a vector along an axis. Paddle's *scale* is the value of the
largest code.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from canon import limits
from canon.builder import Builder
from canon.errors import Unsupported
from canon.ir import weights
from canon.ir.dtypes import FLOAT32, INT8, INT16, UINT8, Array, DType, highest, lowest
from canon.ir.graph import Value
from canon.primitives.activation import HardSigmoid, HardSwish
from canon.primitives.elementwise import Cast, Clip, Relu, Sigmoid
from canon.primitives.norm import along, working_dtype
from canon.primitives.pool import GlobalAveragePool, MaxPool
from canon.primitives.quantize import Dequantize, Quantize
from canon.primitives.reduce import Softmax
from canon.primitives.shape import Reshape, Transpose

# Multiplying a float32 by this gives the one just below it.
_JUST_UNDER_ONE = 1 - 2**-24


@dataclass(frozen=True)
class CodeRange:
    """The codes that a quantizer may give, and how it rounds."""

    low: int
    top: int
    halves_away: bool

    @classmethod
    def of(cls, bit_length: int, round_type: int, qmax: int | None = None) -> CodeRange:
        top = largest_code(bit_length) if qmax is None else qmax
        if top != largest_code(top.bit_length() + 1):
            raise Unsupported(f"qmax={qmax} stands for a float8 format, and only integer codes are supported")
        return cls(-top if round_type else -top - 1, top, halves_away=bool(round_type))

    @property
    def dtype(self) -> DType:
        return INT8 if self.top <= highest(INT8) else INT16


def largest_code(bit_length: int) -> int:
    if not 2 <= bit_length <= 16:
        raise Unsupported(f"bit_length={bit_length} is not between 2 and 16")
    return (1 << (bit_length - 1)) - 1


def per_axis(b: Builder, scale: Value, axis: int | None) -> Value:
    return b.reshape(scale, () if axis is None else (-1,))


def spread(b: Builder, step: Value, axis: int | None, rank: int) -> Value:
    return step if axis is None else along(b, step, axis, rank)


def _zero_point(b: Builder, step: Value, dtype: DType) -> Value:
    """Runtimes want a stored one, even where it is too long for the builder to fold."""
    shape = step.type.fixed_shape
    if shape is None:
        return b.full(step.shape, 0, dtype)
    limits.check_table(math.prod(shape))
    return b.create_const(np.zeros(shape, dtype))


def quantize(
    b: Builder, x: Value, scale: Value, axis: int | None, grid: CodeRange, *, within_scale: bool = False
) -> Value:
    """Give x's codes in x's dtype. `within_scale` promises that no magnitude in x is above its scale."""
    wide = b.create_cast(x, working_dtype(x.dtype))
    scale = per_axis(b, b.create_cast(scale, wide.dtype), axis)
    divisor = b.where(scale <= 1e-30, scale + 1e-6, scale)
    if x.is_constant and scale.is_constant:
        return b.create_cast(_rounded_weights(b, wide, spread(b, divisor, axis, x.rank), scale, axis, grid), x.dtype)
    step = divisor / grid.top
    if grid.halves_away:
        # Quantize takes halves to even, but a step that is one bit smaller leaves no halves.
        step = step * (_JUST_UNDER_ONE if wide.dtype == FLOAT32 else 1 - 2**-53)
    stays_above = scale.constant is not None and _lower_bound(x) >= -scale.constant.min()
    saturates = grid.top == highest(grid.dtype) and (grid.low == lowest(grid.dtype) or stays_above)
    if not (within_scale or saturates):
        high = spread(b, scale if grid.halves_away else divisor, axis, x.rank)
        low = high * (grid.low / grid.top)
        wide = b.clip(wide, low, high) if axis is None else b.minimum(b.maximum(wide, low), high)
    return b.create_cast(b.create_base_op(Quantize, [wide, step, _zero_point(b, step, grid.dtype)], axis=axis), x.dtype)


def _lower_bound(x: Value) -> float:
    """What the op before says of x. After most activations, the clamp that keeps out the code -128 can go."""
    while isinstance(x.producer.op, GlobalAveragePool | MaxPool | Reshape | Transpose):
        x = x.producer.inputs[0]
    node = x.producer
    if isinstance(node.op, Clip) and all(bound.constant is not None for bound in node.inputs[1:]):
        return min(float(np.min(bound.constant)) for bound in node.inputs[1:] if bound.constant is not None)
    if isinstance(node.op, HardSwish):
        return -0.375
    return 0.0 if isinstance(node.op, Relu | Sigmoid | HardSigmoid | Softmax) else -np.inf


def _rounded_weights(b: Builder, x: Value, divisor: Value, scale: Value, axis: int | None, grid: CodeRange) -> Value:
    """In Paddle's own order of operations, since a weight on the other side of a half is a whole step off."""
    floats, divisors, limits = x.weight, divisor.constant, spread(b, scale, axis, x.rank).constant
    assert floats is not None and divisors is not None and limits is not None

    def rounded(block: Array, factor: Array, limit: Array) -> Any:
        if not grid.halves_away:
            return np.clip(np.rint(factor * block), grid.low, grid.top)
        steps = factor * np.clip(block, -limit, limit)
        whole = np.trunc(steps)
        return whole + np.trunc(2 * (steps - whole))

    factors = np.asarray(x.dtype.type(grid.top) * np.reciprocal(divisors))
    return b.graph.add_constant(weights.elementwise(rounded, floats, factors, limits, dtype=x.dtype), origin=b.origin)


def integer_codes(b: Builder, x: Value) -> Value | None:
    """Give x as narrow integers, if it is known to hold nothing else."""
    while isinstance(x.producer.op, Cast) and np.can_cast(x.producer.inputs[0].dtype, x.dtype):
        x = x.producer.inputs[0]
    if x.dtype in (INT8, UINT8, INT16):
        return x
    if (weight := x.weight) is not None:
        for dtype in (INT8, INT16):
            with np.errstate(invalid="ignore"):
                is_exact = all(np.array_equal(block.astype(dtype), block) for block in weights.blocks(weight))
            if is_exact:
                return b.graph.add_constant(weights.astype(weight, dtype), x.name, b.origin)
    return None


def step_of(codes: Value) -> Value | None:
    """Give the step with which these integer codes were made, if that is known."""
    node = codes.producer
    return node.inputs[1] if isinstance(node.op, Quantize) else None


def dequantize(b: Builder, x: Value, step: Value, axis: int | None) -> Value:
    """x * step, in the step's dtype."""
    if (codes := integer_codes(b, x)) is None:
        return b.create_cast(x, step.dtype) * spread(b, step, axis, x.rank)
    wide = b.create_cast(step, working_dtype(step.dtype))
    # Runtimes take the two ops for a pair only if their steps agree to the last bit.
    if (own := step_of(codes)) is not None and _differ_by_rounding(own, wide):
        wide = own
    restored = b.create_base_op(Dequantize, [codes, wide, _zero_point(b, wide, codes.dtype)], axis=axis)
    return b.create_cast(restored, step.dtype)


def _differ_by_rounding(first: Value, second: Value) -> bool:
    if first.constant is None or second.constant is None or first.type != second.type:
        return False
    return bool(np.allclose(first.constant, second.constant, rtol=2 * np.finfo(first.dtype).eps, atol=0))
