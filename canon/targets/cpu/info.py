"""What the operator is told before it sees any data."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from canon.errors import OptionError

if TYPE_CHECKING:
    from numpy.typing import DTypeLike


@dataclass(frozen=True, init=False)
class TensorInfo:
    """A tensor without its data. A quantized element q stands for scale * (q - zero_point).

    Scales are rounded to float32, as model files store them. A right operand may have one for each
    column of the result.
    """

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    scale: float | tuple[float, ...] | None
    zero_point: int
    constant: bool

    def __init__(
        self,
        shape: Sequence[int],
        dtype: DTypeLike,
        scale: float | Sequence[float] | None = None,
        zero_point: int = 0,
        *,
        constant: bool = False,
    ) -> None:
        fields: tuple[tuple[str, object, Callable[[Any], object], str], ...] = (
            ("shape", shape, _sizes, "a sequence of fixed sizes, none negative"),
            ("dtype", dtype, np.dtype, "a numpy dtype or its name"),
            ("scale", scale, _scales, "a positive, finite float32, or a sequence of them"),
            ("zero_point", zero_point, operator.index, "one integer"),
            ("constant", constant, bool, "True or False"),
        )
        for name, given, parse, expected in fields:
            try:
                object.__setattr__(self, name, parse(given))
            except (TypeError, ValueError, OverflowError):
                raise OptionError(f"{name} must be {expected}, not {given!r}") from None

    def __str__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


@dataclass(frozen=True)
class Activation:
    """A fused clamp of the result. The bounds are real values, even where the result is quantized."""

    lower: float
    upper: float

    def __post_init__(self) -> None:
        if not (isinstance(self.lower, Real) and isinstance(self.upper, Real) and self.lower <= self.upper):
            raise OptionError(
                f"an activation needs two numbers with lower <= upper, not {self.lower!r} and {self.upper!r}"
            )

    @classmethod
    def relu(cls) -> Activation:
        return cls(0.0, math.inf)

    @classmethod
    def bounded_relu(cls, upper: float) -> Activation:
        return cls(0.0, upper)

    @classmethod
    def clamp(cls, lower: float, upper: float) -> Activation:
        return cls(lower, upper)


def _sizes(shape: Any) -> tuple[int, ...]:
    sizes = tuple(map(operator.index, shape))
    if any(size < 0 for size in sizes):
        raise ValueError
    return sizes


def _scales(scale: Any) -> float | tuple[float, ...] | None:
    if scale is None:
        return None
    with np.errstate(over="ignore"):
        scales = np.asarray(scale, np.float32)
    if scales.ndim > 1 or not np.all((scales > 0) & np.isfinite(scales)):
        raise ValueError
    return float(scales.item()) if scales.size == 1 else tuple(scales.tolist())
