"""Paddle's codes and names for element types."""

from __future__ import annotations

from typing import Any

from canon.errors import Unsupported
from canon.ir.dtypes import DType, as_dtype

DTYPE_NAMES = {
    0: "bool",
    1: "int16",
    2: "int32",
    3: "int64",
    4: "float16",
    5: "float32",
    6: "float64",
    19: "uint64",
    20: "uint8",
    21: "int8",
    22: "bfloat16",
    23: "complex64",
    24: "complex128",
    32: "float8_e4m3fn",
    33: "float8_e5m2",
    36: "uint16",
    37: "uint32",
    38: "uint64",
}

# How each dialect writes "no dtype".
UNSET = (-1, "Undefined(ALL_DTYPE)", "")


def paddle_dtype(spec: Any) -> DType:
    """Give the dtype for a legacy code or a PIR name."""
    name = DTYPE_NAMES.get(spec) if isinstance(spec, int) else str(spec)
    if name not in DTYPE_NAMES.values():
        raise Unsupported(f"{spec!r} is not a dtype that canon knows")
    return as_dtype(name)
