"""Guards for folds that move a shift past a scale or a sum.

Near 10, (x - 10) * 1e4 keeps every digit. x * 1e4 - 1e5 rounds a large number first, and the error stays in the small
result. Like all refusals in a pattern, these make it decline.
"""

from __future__ import annotations

import numpy as np

from canon.analysis.sensitivity import LAYERS
from canon.errors import Unsupported
from canon.ir.dtypes import Array
from canon.ir.graph import Value
from canon.patterns.matching import affine

# A float32 of this size is rounded by less than 1e-5.
_LARGEST_TERM = 256
_FARTHEST = 8


def is_too_large(term: Array, result: Value) -> bool:
    """Tell whether digits would be lost if a term of this size cancelled on the way to a result."""
    return float(np.abs(term).max(initial=0)) * _gain(result) > _LARGEST_TERM


def check_term(term: Array, result: Value) -> None:
    if is_too_large(term, result):
        raise Unsupported("the shift is so large that precision would be lost")


def moved_bias(bias: Array | None, scale: Array, shift: Array, result: Value) -> Array:
    """Give the bias of (x + bias) * scale + shift, if it is as precise when it is added last."""
    if bias is None:
        return shift
    scaled: Array = bias * scale
    total: Array = scaled + shift
    if not bias.any():
        return total
    check_term(np.maximum(np.abs(scaled), np.abs(shift)), result)
    # In (x + 1) + 1e-10, the second step is there for when the first gives 0.
    if shift.any() and (total.astype(result.dtype) == scaled.astype(result.dtype)).all():
        raise Unsupported("the shift would be rounded away in the bias")
    return total


def _gain(value: Value) -> float:
    """Give the most that the next few ops scale a value up by, and its error with it."""
    gain = largest = 1.0
    for _ in range(_FARTHEST):
        if not value.has_one_use:
            break
        (user,) = value.users
        if type(user.op) in LAYERS or len(user.outputs) != 1:
            break
        if (step := affine(user)) is not None:
            gain *= float(np.abs(step.scale).max(initial=0))
            largest = max(largest, gain)
        value = user.output
    return largest
