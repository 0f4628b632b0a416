"""How far two arrays may be apart, and how far they are."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from canon.errors import OptionError
from canon.ir.dtypes import Array, DType, is_float
from canon.ir.types import TensorType
from canon.tools.verification.results import Check


@dataclass(frozen=True)
class Precision:
    """The arithmetic that a result went through."""

    name: str
    rtol: float
    atol: float
    # The relative error that one op's rounding may bring.
    rounding: float


DOUBLE = Precision("float64", 1e-8, 1e-9, 2e-15)
SINGLE = Precision("float32", 1e-3, 1e-4, 2e-6)
HALF = Precision("float16", 1e-2, 1e-2, 5e-4)
QUANTIZED = Precision("quantized", 2e-2, 2e-2, 1e-4)
BRAIN = Precision("bfloat16", 5e-2, 5e-2, 4e-3)
# Every op's result is rounded. That alone moves the map of PP-OCRv4's detector by 0.055.
PURE_HALF = Precision("pure float16", 6e-2, 6e-2, 5e-4)
QUARTER = Precision("float8", 1e-1, 1e-1, 3e-2)


def precision_named(name: str) -> Precision:
    known = {precision.name: precision for precision in (DOUBLE, SINGLE, HALF, QUANTIZED, BRAIN, PURE_HALF)}
    return known.get(name, QUARTER)


def precision_of(dtype: DType) -> Precision:
    return precision_named(dtype.name) if is_float(dtype) else DOUBLE


def coarsest(*precisions: Precision) -> Precision:
    return max(precisions, key=lambda precision: precision.rtol)


@dataclass(frozen=True)
class Tolerance:
    # The coarsest arithmetic inside the file.
    inner: Precision
    rtol: float | None = None
    atol: float | None = None

    def __post_init__(self) -> None:
        for name, given in (("rtol", self.rtol), ("atol", self.atol)):
            if given is not None and not (isinstance(given, int | float) and 0 <= given < math.inf):
                raise OptionError(f"{name} is {given!r}", "a number that is 0 or more")

    @property
    def is_given(self) -> bool:
        return self.rtol is not None or self.atol is not None

    def of(self, dtype: DType) -> Precision:
        usual = coarsest(self.inner, precision_of(dtype))
        rtol = usual.rtol if self.rtol is None else self.rtol
        atol = usual.atol if self.atol is None else self.atol
        return replace(usual, rtol=rtol, atol=atol)

    def describe(self, dtype: DType) -> str:
        if not is_float(dtype):
            return "integers and bools: exact"
        used = self.of(dtype)
        why = "" if used.name == dtype.name else f" (the file has {used.name} arithmetic)"
        return f"{dtype.name}: rtol {used.rtol:g}, atol {used.atol:g} x max(1, largest value){why}"


def differences(got: Array, want: Array) -> Array:
    """Give 0 where the two are the same, NaN and infinity included, and infinity where only one is finite."""
    with np.errstate(all="ignore"):
        gaps: Array = np.abs(got.astype(np.float64) - want.astype(np.float64))
    if is_float(want.dtype) and np.isfinite(gaps).all():
        return gaps
    same = (got == want) | ((got != got) & (want != want))
    gaps = np.nan_to_num(gaps, nan=np.inf, posinf=np.inf)
    # Large integers that differ may be equal as floats.
    return np.where(same, 0.0, gaps if is_float(want.dtype) else np.maximum(gaps, 1))


def finite_magnitudes(array: Array) -> Array:
    """NaN and infinity count as 0."""
    magnitudes: Array = np.abs(array)
    return magnitudes if np.isfinite(magnitudes).all() else np.nan_to_num(magnitudes, posinf=0)


def distance(got: Array, want: Array) -> float:
    return float(differences(got, want).max(initial=0)) if got.shape == want.shape else math.inf


def compare(name: str, got: Array, want: Array, tolerance: Tolerance) -> Check:
    found, expected = TensorType(got.dtype, got.shape), TensorType(want.dtype, want.shape)
    if found != expected:
        return Check(name, "mismatch", None, f"it is {found}, but should be {expected}")
    if not want.size:
        return Check(name, "unchecked", None, f"{found}, empty on both sides")
    gaps, used = differences(got, want), tolerance.of(want.dtype)
    magnitudes = finite_magnitudes(want.astype(np.float64))
    error, largest = float(gaps.max()), float(magnitudes.max())

    def count_wrong(scale: float) -> int:
        allowed = used.atol * scale + used.rtol * magnitudes if is_float(want.dtype) else 0
        return int(np.count_nonzero(gaps > allowed))

    detail = f"{found}, max error {error:.2g} on values up to {largest:.3g}"
    if wrong := count_wrong(max(1.0, largest)):
        return Check(name, "mismatch", error, f"{detail}; {wrong} of {want.size} are out of tolerance")
    if (want != want).all():
        return Check(name, "unchecked", None, f"{found}, all NaN on both sides")
    if largest < used.atol and count_wrong(largest):
        return Check(name, "unchecked", error, f"{detail}, which are too small to check with this tolerance")
    return Check(name, "ok", error, detail)
