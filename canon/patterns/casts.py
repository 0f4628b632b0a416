"""Chains of casts."""

from __future__ import annotations

import numpy as np

from canon.builder import Builder
from canon.ir.dtypes import BOOL, DType, is_float, is_integer
from canon.ir.graph import Node
from canon.patterns.matching import FLOATS, made_by
from canon.patterns.rewriting import NO_MATCH, Declined, Replacement
from canon.primitives.elementwise import Cast
from canon.registry import rewrite


@rewrite(root=Cast)
def merge_casts(b: Builder, node: Node) -> Replacement:
    """cast(cast(x)) -> cast(x), or x, if the first cast loses nothing."""
    (middle,) = node.inputs
    if not made_by(middle, Cast):
        return NO_MATCH
    (x,), dtype = middle.producer.inputs, node.output.dtype
    if not _holds(middle.dtype, x.dtype):
        return Declined(f"{middle.dtype.name} does not hold every {x.dtype.name}")
    if is_integer(x.dtype) and is_float(middle.dtype) and is_integer(dtype) and not _holds(dtype, x.dtype):
        return Declined("an integer wraps around, but a float does not")
    return b.create_cast(x, dtype)


def _holds(wide: DType, narrow: DType) -> bool:
    if is_integer(narrow) and is_float(wide):
        return wide in FLOATS and np.iinfo(narrow).bits <= np.finfo(wide).nmant + 1
    return narrow == BOOL or bool(np.can_cast(narrow, wide, "safe"))
