"""What an op gives on single elements that stem from sizes: integers, floats and truth values.

An element is a number, an `Expr`, a `Ratio`, or None if it is unknown. Each rule gives None where it cannot tell.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from canon.ir import sizes
from canon.ir.dtypes import BOOL, FLOAT32, FLOAT64, INT32, INT64, DType, is_integer
from canon.ir.sizes import Expr, Size
from canon.primitives import elementwise as ew
from canon.primitives.base import Primitive

# float32 holds 24 bits. A dynamic size may take 16 of them, and what it is multiplied by the other 8.
_LARGEST_FACTOR, _LARGEST_CONSTANT = 2**8, 2**16


@dataclass(frozen=True)
class Ratio:
    """A float that is a quotient of sizes, with a positive denominator."""

    numerator: Size
    denominator: Size = 1

    @property
    def is_exact(self) -> bool:
        """Any other is rounded, but never as far as the next integer."""
        return isinstance(self.denominator, int) and self.denominator.bit_count() == 1


Element: TypeAlias = bool | int | float | Expr | Ratio | None
# Tells whether `0 <= size` is proved.
SignTest: TypeAlias = Callable[[Size], bool]


def is_number(element: Element) -> bool:
    return isinstance(element, int | float)


def apply(op: Primitive, dtypes: Sequence[DType], row: Sequence[Element], never_negative: SignTest) -> Element:
    """Give the result of `Cast`, `Where` or an `Elementwise` on one element of each operand."""
    if all(map(is_number, row)):
        with np.errstate(all="ignore"):
            number: Element = np.asarray(op.evaluate(*map(np.asarray, row, dtypes))).item()
        return number
    if isinstance(op, ew.Where):
        condition, x, y = row
        return x if condition or x == y else None if condition is None else y
    if isinstance(op, ew.And | ew.Or):
        deciding = isinstance(op, ew.Or)
        return deciding if deciding in row else None
    if isinstance(op, ew.Clip):
        return _clip(dtypes[0], row, never_negative)
    ratios = [ratio for element in row if (ratio := _as_ratio(element)) is not None]
    if len(ratios) < len(row):
        return None
    if isinstance(op, ew.Cast):
        return _cast(ratios[0], op.dtype, never_negative)
    if isinstance(op, ew.Floor | ew.Ceil):
        divide = operator.floordiv if isinstance(op, ew.Floor) else sizes.ceil_divide
        return _float(divide(ratios[0].numerator, ratios[0].denominator))
    if not isinstance(op, ew.Elementwise) or not all(ratio.is_exact for ratio in ratios):
        return None
    # Powers of two, so the largest is a multiple of each.
    unit = max(ratio.denominator for ratio in ratios if isinstance(ratio.denominator, int))
    numerators = [ratio.numerator * (unit // ratio.denominator) for ratio in ratios]
    if op.gives_bool:
        return _compare(op, numerators[1] - numerators[0], never_negative)
    if dtypes[0] in (INT32, INT64):
        return _on_integers(op, numerators, never_negative)
    return _on_floats(op, numerators, unit, never_negative)


def _clip(dtype: DType, row: Sequence[Element], never_negative: SignTest) -> Element:
    """Exporters write the largest number of the dtype for a limit that is not there."""
    x, low, high = row
    extremes = np.iinfo(dtype) if is_integer(dtype) else np.finfo(np.float32)
    if not (isinstance(low, int | float) and low <= float(extremes.min)):
        x = apply(ew.Max(), [dtype, dtype], [x, low], never_negative)
    if not (isinstance(high, int | float) and float(high) >= float(extremes.max)):
        x = apply(ew.Min(), [dtype, dtype], [x, high], never_negative)
    return x


def _as_ratio(element: Element) -> Ratio | None:
    if isinstance(element, float):
        return Ratio(*element.as_integer_ratio()) if math.isfinite(element) else None
    return Ratio(element) if isinstance(element, int | Expr) else element


def _float(numerator: Size, denominator: Size = 1) -> Element:
    """Give the quotient, if float32 has the bits to work it out."""
    if not (_fits_float32(numerator) and _fits_float32(denominator)):
        return None
    ratio = Ratio(numerator, denominator)
    if isinstance(numerator, int) and isinstance(denominator, int) and ratio.is_exact:
        return numerator / denominator
    return ratio


def _fits_float32(size: Size) -> bool:
    """A run-time integer that is no size may be of any length. A power of two takes no bits."""
    if any(symbol.bounds[0] < 0 for symbol in sizes.symbols(size)):
        return False
    terms = size.terms if isinstance(size, Expr) else {(): size}
    common = math.gcd(*terms.values())
    twos = common & -common
    return all(abs(n) <= twos * (_LARGEST_FACTOR if atoms else _LARGEST_CONSTANT) for atoms, n in terms.items())


def _cast(x: Ratio, dtype: DType, never_negative: SignTest) -> Element:
    if dtype in (INT32, INT64):
        return _truncated(x.numerator, x.denominator, never_negative)
    if dtype == BOOL:
        return True if never_negative(x.numerator - 1) else None
    return _float(x.numerator, x.denominator) if dtype in (FLOAT32, FLOAT64) and x.is_exact else None


def _truncated(x: Size, divisor: Size, never_negative: SignTest) -> Size:
    """Divide by a positive size, rounding towards zero."""
    quotient = x // divisor
    if never_negative(x) or quotient * divisor == x:
        return quotient
    return sizes.maximum(x, 0) // divisor - sizes.maximum(-x, 0) // divisor


def _compare(op: ew.Elementwise, gap: Size, never_negative: SignTest) -> bool | None:
    """`gap` is the second operand less the first."""
    if isinstance(op, ew.Equal):
        return True if gap == 0 else False if never_negative(gap - 1) or never_negative(-gap - 1) else None
    least = {ew.Less: 1, ew.LessOrEqual: 0}.get(type(op))
    if least is None:
        return None
    return True if never_negative(gap - least) else False if never_negative(least - 1 - gap) else None


def _on_integers(op: ew.Elementwise, row: Sequence[Size], never_negative: SignTest) -> Size | None:
    match op, row:
        case ew.Div(), [x, y]:
            return _truncated(x, y, never_negative) if y != 0 and never_negative(y) else None
        case ew.Abs(), [x]:
            return x if never_negative(x) else sizes.maximum(x, 0) + sizes.maximum(-x, 0)
        case ew.Sign(), [x]:
            return sizes.minimum(x if never_negative(x) else sizes.maximum(x, -1), 1)
        case ew.Relu(), [x]:
            return sizes.maximum(x, 0)
        case ew.Pow(), [x, 2]:
            return x * x
    on_sizes: Any = type(op).on_sizes
    return on_sizes(*row) if on_sizes else None


def _on_floats(op: ew.Elementwise, row: Sequence[Size], unit: int, never_negative: SignTest) -> Element:
    """Each operand is given as a multiple of 1 / unit."""
    match op, row:
        case ew.Mul(), [x, y]:
            return _float(x * y, unit * unit)
        case ew.Div(), [x, y]:
            return _float(x, y) if y != 0 and never_negative(y) else None
        case ew.Add() | ew.Sub() | ew.Neg() | ew.Abs() | ew.Min() | ew.Max() | ew.Relu(), _:
            result = _on_integers(op, row, never_negative)
            return None if result is None else _float(result, unit)
    return None
