"""What floats can hold, and the dtype in which to compute on them."""

from __future__ import annotations

from typing import Any

import numpy as np

from canon.builder import Builder
from canon.ir.dtypes import FLOAT32, DType, is_float
from canon.ir.graph import Value


def is_nan(b: Builder, x: Value) -> Value:
    return ~b.equal(x, x)


def widened(b: Builder, x: Value) -> Value:
    """Give a narrow float as float32, for a formula whose steps would overflow or lose too many digits."""
    return b.create_cast(x, FLOAT32) if is_float(x.dtype) and x.dtype.itemsize < 4 else x


def float_info(dtype: DType) -> Any:
    """`numpy.finfo`, for the floats that numpy lacks too."""
    if dtype.type in (np.float16, np.float32, np.float64):
        return np.finfo(dtype)
    import ml_dtypes

    return ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]
