"""Element types are numpy's. Those that numpy lacks come from `ml_dtypes`, which is slow to import."""

from __future__ import annotations

from typing import Annotated, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from canon.errors import InvalidOp

Array: TypeAlias = NDArray[Any]

BOOL = np.dtype(np.bool_)
INT8, INT16, INT32, INT64 = map(np.dtype, ("int8", "int16", "int32", "int64"))
UINT8, UINT16, UINT32, UINT64 = map(np.dtype, ("uint8", "uint16", "uint32", "uint64"))
FLOAT16, FLOAT32, FLOAT64 = map(np.dtype, ("float16", "float32", "float64"))

_EXTENDED = ("bfloat16", "float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz")
# Files store weights and scales as these. No primitive computes on them.
_STORAGE_ONLY = ("int4", "uint4", "int2", "uint2", "float4_e2m1fn", "float8_e8m0fnu")


def as_dtype(spec: Any) -> np.dtype[Any]:
    """Return the dtype for a dtype, a numpy scalar type or a name."""
    if isinstance(spec, np.dtype):
        return spec
    if spec in _EXTENDED or spec in _STORAGE_ONLY:
        import ml_dtypes

        spec = getattr(ml_dtypes, spec)
    if not isinstance(spec, type) and not (isinstance(spec, str) and spec in np.sctypeDict):
        raise InvalidOp(f"{spec!r} is not a dtype")
    return np.dtype(spec)


class _ReadAsDType:
    """Has pydantic read a field with `as_dtype`. A runtime's process needs dtypes, and not pydantic."""

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> Any:
        from pydantic import PlainValidator

        return PlainValidator(as_dtype).__get_pydantic_core_schema__(source, handler)


DType: TypeAlias = Annotated[np.dtype[Any], _ReadAsDType()]


def is_float(dtype: DType) -> bool:
    return dtype.kind == "f" or dtype.type.__name__ in _EXTENDED


def is_integer(dtype: DType) -> bool:
    return dtype.kind in "iu"


def is_complex(dtype: DType) -> bool:
    return dtype.kind == "c"


def is_inexact(dtype: DType) -> bool:
    return is_float(dtype) or is_complex(dtype)


def part_dtype(dtype: DType) -> DType:
    """Return the dtype of the real and imaginary parts. A real dtype is its own."""
    return np.dtype(f"f{dtype.itemsize // 2}") if is_complex(dtype) else dtype


def lowest(dtype: DType) -> float:
    """Return the value that no other of this dtype is below."""
    if dtype == BOOL:
        return False
    return int(np.iinfo(dtype).min) if is_integer(dtype) else -np.inf


def highest(dtype: DType) -> float:
    """Return the value that no other of this dtype is above."""
    if dtype == BOOL:
        return True
    return int(np.iinfo(dtype).max) if is_integer(dtype) else np.inf
