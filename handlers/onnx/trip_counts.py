"""How often a loop runs, where its condition only counts. TensorFlow writes every loop with a condition."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from canon.ir import sizes
from canon.ir.dtypes import FLOAT32, FLOAT64, INT32, INT64
from canon.ir.graph import Value
from canon.ir.sizes import Size
from canon.primitives.elementwise import Add, Cast, Less

# Exporters write "no limit" as the largest integer.
ENDLESS = 2**63 - 1
# tf2onnx compares its counters as floats.
_HOLD_A_COUNT = (INT32, INT64, FLOAT32, FLOAT64)


def is_true(condition: Value) -> bool:
    return condition.constant is not None and bool(condition.constant)


def trips_allowed(starts: Value, again: Value, variables: Iterable[tuple[Any, Any, Any]]) -> Size | None:
    """Give None if that is not known. `variables` has each one's first value, and those before and after a trip."""
    if is_true(starts) and is_true(again):
        return ENDLESS
    if type(again.producer.op) is not Less:
        return None
    counter, end = _uncast(again.producer.inputs[0]), _size(again.producer.inputs[1])
    counters = (first for first, before, after in variables if after is counter and _is_next(counter, before))
    start = next(map(_size, counters), None)
    if start is None or end is None:
        return None
    if is_true(starts):
        return sizes.maximum(end - start, 1)
    is_same_test = type(starts.producer.op) is Less and list(map(_size, starts.producer.inputs)) == [start, end]
    return end - start if is_same_test else None


def _is_next(after: Value, before: Any) -> bool:
    operands = after.producer.inputs
    return type(after.producer.op) is Add and before in operands and any(_size(x) == 1 for x in operands)


def _uncast(value: Value) -> Value:
    while (
        type(value.producer.op) is Cast and value.dtype in _HOLD_A_COUNT and value.producer.inputs[0].dtype.kind == "i"
    ):
        value = value.producer.inputs[0]
    return value


def _size(value: Value) -> Size | None:
    value = _uncast(value)
    if value.type.numel != 1:
        return None
    if (known := value.constant) is not None:
        return int(known.item()) if float(known.item()).is_integer() else None
    return value.type.content[0] if value.type.content else None
