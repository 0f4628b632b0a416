"""The types of an op's results, held to canon's limits. A model asks the same few questions at every layer."""

from __future__ import annotations

import contextlib
import functools
import re
from collections.abc import Sequence
from dataclasses import replace

from canon import limits
from canon.errors import InvalidOp
from canon.ir import sizes
from canon.ir.sizes import Expr, Size
from canon.ir.types import TensorType, symbols_in
from canon.primitives.base import Primitive, as_tuple

# Sizes whose expressions outgrow this are given up, so that inference stays linear in the graph.
_LONGEST_SIZE_KEY = 600
# So are those with a number near the end of int64, which could overflow where the file works them out.
_HUGE_NUMBER = re.compile(r"\d{19}")


def result_types(op: Primitive, operands: Sequence[TensorType]) -> list[TensorType]:
    if not op.regions:  # A sub-graph may yet change.
        with contextlib.suppress(TypeError):  # An attribute cannot be hashed.
            if (types := _repeatable_types(op, *operands)) is not None:
                return list(types)
    return _infer(op, operands)


@functools.lru_cache(maxsize=1024)
def _repeatable_types(op: Primitive, *operands: TensorType) -> list[TensorType] | None:
    """Give None for types with a new unknown size, which must be another one for each op."""
    types = _infer(op, operands)
    return types if symbols_in(types) <= symbols_in(operands) else None


def _infer(op: Primitive, operands: Sequence[TensorType]) -> list[TensorType]:
    return [_checked(type_) for type_ in as_tuple(op.infer(*operands))]


def _checked(type_: TensorType) -> TensorType:
    if type_.rank > limits.MAX_RANK or (type_.nbytes or 0) > limits.MAX_TENSOR_BYTES:
        raise InvalidOp(f"the result {type_} is over canon's limit on a tensor's rank or size")
    if any(type(size) is int and size < 0 for size in type_.shape):
        raise InvalidOp(f"the result would be {type_}")
    if any(map(is_too_long, type_.shape)):
        return type_.with_shape(sizes.unknown() if is_too_long(size) else size for size in type_.shape)
    return replace(type_, content=None) if any(map(is_too_long, type_.content or ())) else type_


def is_too_long(size: Size | None) -> bool:
    if isinstance(size, Expr):
        return len(size.key) > _LONGEST_SIZE_KEY or _HUGE_NUMBER.search(size.key) is not None
    return size is not None and abs(size) >= 2**63
