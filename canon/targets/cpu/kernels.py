"""[G, M, K] x [G, K, N]: on floats, and on integers by exact int32 sums and gemmlowp's fixed-point output stage."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from canon.ir.dtypes import Array
from canon.targets.cpu.info import Activation, TensorInfo

UNBOUNDED = Activation(-math.inf, math.inf)
INT32 = np.iinfo(np.int32)
FLOAT32_EXACT = 2**24  # float32 holds every integer up to here
BLOCK = 2**15  # sums requantized at a time, so that the passes over them stay in the cache


def float_product(lhs: Array, rhs: Array, activation: Activation, in_bfloat16: bool) -> Array:
    """Sum in float32, and round once to the operands' dtype."""
    a, b = (np.ascontiguousarray(x, np.float32) for x in (lhs, rhs))
    with np.errstate(over="ignore", invalid="ignore"):  # infinity and NaN are results, not faults
        if in_bfloat16:
            import ml_dtypes

            a, b = (x.astype(ml_dtypes.bfloat16).astype(np.float32) for x in (a, b))
        result: Array = a @ b
        if activation != UNBOUNDED:
            result.clip(np.float32(activation.lower), np.float32(activation.upper), out=result)
        return result.astype(lhs.dtype, copy=False)


def largest_product(lhs: TensorInfo, rhs: TensorInfo) -> int:
    """The greatest magnitude of one term of a sum, whatever the data."""
    limits = np.iinfo(lhs.dtype)
    return math.prod(max(limits.max - x.zero_point, x.zero_point - limits.min) for x in (lhs, rhs))


@dataclass(frozen=True, eq=False)
class OutputStage:
    """Turns int32 sums into 8 bits, scaling by multiplier * 2**(left_shift - right_shift - 31)."""

    multiplier: Array  # one, or one for each column
    left_shift: Array
    right_shift: Array
    offset: int
    lower: int
    upper: int
    dtype: np.dtype[Any]

    @classmethod
    def of(cls, lhs: TensorInfo, rhs: TensorInfo, out: TensorInfo, activation: Activation) -> OutputStage:
        lhs_scale, rhs_scale, out_scale = (np.asarray(x.scale, np.float64) for x in (lhs, rhs, out))
        fraction, exponent = np.frexp(lhs_scale * rhs_scale / out_scale)
        multiplier = np.floor(fraction * 2**31 + 0.5).astype(np.int64)
        carry = multiplier >> 31  # a fraction just under 1 rounds up to 32 bits
        multiplier, exponent = multiplier >> carry, exponent + carry
        shifts = np.clip(exponent, 0, 31), np.clip(-exponent, 0, 32)  # past these, all is saturated or zero
        bounds = _quantize(activation.lower, out), _quantize(activation.upper, out)
        return cls(multiplier, *shifts, out.zero_point, *bounds, out.dtype)

    def __call__(self, sums: Array) -> Array:
        result = np.empty(sums.shape, self.dtype)
        if result.size:
            source, target = (x.reshape(-1, sums.shape[-1]) for x in (sums, result))
            rows = math.ceil(BLOCK / sums.shape[-1])
            for start in range(0, len(source), rows):
                target[start : start + rows] = self._requantize(source[start : start + rows])
        return result

    def _requantize(self, sums: Array) -> Array:
        x = sums.astype(np.int64)
        if self.left_shift.any():
            x <<= self.left_shift
            x.clip(INT32.min, INT32.max, out=x)

        # SaturatingRoundingDoublingHighMul: ties go up.
        x *= self.multiplier
        x += 1 << 30
        x >>= 31

        # RoundingDivideByPOT: ties go away from zero.
        x += (x >> 63) & -np.sign(self.right_shift)  # one less if negative, unless nothing is shifted out
        x += (1 << self.right_shift) >> 1
        x >>= self.right_shift

        x += self.offset
        return x.clip(self.lower, self.upper, out=x)


def integer_sums(lhs: Array, rhs: Array, lhs_info: TensorInfo, rhs_info: TensorInfo) -> Array:
    """[G, M, K] x [G, K, N] in int32, less the zero points."""
    exact_depth = FLOAT32_EXACT // largest_product(lhs_info, rhs_info)

    def sum_slice(start: int) -> Array:
        """Within one slice of K no partial sum can be rounded, in whatever order BLAS adds."""
        depth = slice(start, start + exact_depth)
        product: Array = np.matmul(
            np.subtract(lhs[:, :, depth], lhs_info.zero_point, dtype=np.float32),
            np.subtract(rhs[:, depth], rhs_info.zero_point, dtype=np.float32),
        )
        return product.astype(np.int32)

    sums = sum_slice(0)
    for start in range(exact_depth, lhs.shape[2], exact_depth):
        sums += sum_slice(start)
    return sums


def _quantize(bound: float, out: TensorInfo) -> int:
    """The nearest level, with ties away from zero."""
    limits = np.iinfo(out.dtype)
    with np.errstate(over="ignore"):
        steps = float(np.float32(bound) / np.asarray(out.scale, np.float32))
    steps = min(max(steps, limits.min - out.zero_point), limits.max - out.zero_point)
    return out.zero_point + math.trunc(steps + math.copysign(0.5, steps))
