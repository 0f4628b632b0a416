"""Arithmetic on powers, such as a sum of squares, that never computes the power itself.

The square of 256 overflows float16. So a power is held as `factor * root ** degree`, where only the root is a tensor,
and is no larger than the numbers that it was made from.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from canon.builder import Builder
from canon.ir.dtypes import FLOAT16
from canon.ir.graph import Value
from canon.primitives.base import Primitive

LARGEST = float(np.finfo(FLOAT16).max)
SMALLEST = float(np.finfo(FLOAT16).smallest_subnormal)
SMALLEST_NORMAL = float(np.finfo(FLOAT16).smallest_normal)
# The largest term of a mean is scaled to this, which leaves the most room for the small ones.
_LARGEST_TERM = 2**15


@dataclass(frozen=True)
class Power:
    # Never negative.
    root: Value
    degree: float
    factor: float = 1.0

    def scaled(self, factor: float) -> Power:
        return replace(self, factor=self.factor * factor)

    def __pow__(self, exponent: float) -> Power:
        return replace(self, degree=self.degree * exponent, factor=self.factor**exponent)

    def root_of(self, number: float) -> float:
        """Give the root at which the power is this number."""
        return math.pow(number / self.factor, 1 / self.degree)

    def computed(self, b: Builder) -> Value:
        """No step overflows unless the result does."""
        if self.degree < 0:
            return quotient(b, b.scalar(1, self.root.dtype), self**-1)
        if self.degree < 1:
            return _raised(b, self.root, self.degree) * self.factor
        return _raised(b, self.root * self.factor ** (1 / self.degree), self.degree)


def _raised(b: Builder, x: Value, exponent: float) -> Value:
    return b.sqrt(x) if exponent == 0.5 else x**exponent


def product(b: Builder, x: Power, y: Power) -> Power:
    """The root is a geometric mean. The degrees must have one sign."""
    degree = x.degree + y.degree
    root = _raised(b, x.root, x.degree / degree) * _raised(b, y.root, y.degree / degree)
    return Power(root, degree, x.factor * y.factor)


def total(b: Builder, x: Power, y: Power) -> Power:
    """The sum of two powers of one degree, as C's `hypot` takes it."""
    x, y = (x, y) if x.factor >= y.factor else (y, x)
    first, second = x.root, y.root * x.root_of(y.factor)
    if x.degree == 1:
        return Power(first + second, 1, x.factor)
    unit = b.maximum(b.maximum(first, second), SMALLEST_NORMAL)
    mean = ((first / unit) ** x.degree + (second / unit) ** x.degree) * 0.5
    return Power(_raised(b, mean, 1 / x.degree) * unit, x.degree, 2 * x.factor)


def average(b: Builder, x: Power, mean: Primitive, peak: Primitive, terms: int = 1) -> Power:
    """Apply `mean`, in a unit that comes from the largest element. `terms` of them may be added up on the way."""
    if x.degree == 1:
        return Power(b.create_base_op(mean, [x.root]), 1, x.factor)
    unit = b.maximum(b.create_base_op(peak, [x.root]) * (terms / _LARGEST_TERM) ** (1 / x.degree), SMALLEST_NORMAL)
    root = _raised(b, b.create_base_op(mean, [(x.root / unit) ** x.degree]), 1 / x.degree)
    return Power(root * (unit if unit.rank == root.rank else b.reshape(unit, root.shape)), x.degree, x.factor)


def quotient(b: Builder, y: Value, x: Power) -> Value:
    """y / x, in steps that each lie between y and the result."""
    steps = math.ceil(x.degree)
    step = x ** (1 / steps)
    if step.factor <= 1:
        divisors = [step.computed(b)]
    else:
        root = _raised(b, x.root, step.degree)
        divisors = [b.maximum(root, 1), b.clip(root, 0, 1) * step.factor]
    for divisor in divisors * steps:
        y = y / divisor
    return y
