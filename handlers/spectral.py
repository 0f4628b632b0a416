"""Fourier transforms of real signals, as products with the transform's matrix, which any opset has.

A spectrum never reaches the primitive graph: it is a pair of real tensors, until an op takes it apart.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Literal

from canon.builder import Builder
from canon.ir import sizes
from canon.ir.dtypes import FLOAT64, DType
from canon.ir.graph import Value
from canon.ir.sizes import Size
from canon.registry import handler, legacy


@dataclass(frozen=True, eq=False)
class Spectrum:
    real: Value
    imaginary: Value

    def magnitude(self, b: Builder) -> Value:
        return b.sqrt(self.real * self.real + self.imaginary * self.imaginary)


def _waves(b: Builder, length: Size, bins: Size, forward: bool, dtype: DType) -> tuple[Value, Value]:
    # Reducing the phase as an integer keeps it exact for long signals.
    phase = b.arange(length)[:, None] * b.arange(bins) % length
    angle = b.cast(phase, FLOAT64) * (-2 * math.pi if forward else 2 * math.pi) / length
    return b.cast(b.cos(angle), dtype), b.cast(b.sin(angle), dtype)


@handler("pd_op.fft_r2c", legacy("fft_r2c"))
def fft_of_real(
    b: Builder,
    x: Value,
    *,
    axes: list[int],
    normalization: Literal["backward", "ortho", "forward"],
    forward: bool,
    onesided: bool,
) -> Spectrum:
    count = b.scalar(sizes.product(x.shape[axis] for axis in axes), x.dtype)
    if normalization == "ortho":
        x = x / b.sqrt(count)
    elif (normalization == "forward") == forward:
        x = x / count
    parts = [x]
    for axis in reversed(axes):
        length, first = x.shape[axis], len(parts) == 1
        cos, sin = _waves(b, length, length // 2 + 1 if onesided and first else length, forward, x.dtype)
        real, *rest = (b.move_axis(part, axis, -1) for part in parts)
        parts = [real @ cos, real @ sin] if first else [real @ cos - rest[0] @ sin, real @ sin + rest[0] @ cos]
        parts = [b.move_axis(part, -1, axis) for part in parts]
    return Spectrum(*parts)


@handler("pd_op.real", legacy("real"))
def real(b: Builder, x: Spectrum) -> Value:
    return x.real


@handler("pd_op.imag", legacy("imag"))
def imaginary(b: Builder, x: Spectrum) -> Value:
    return x.imaginary


@handler("pd_op.as_real", legacy("as_real"))
def as_real(b: Builder, x: Spectrum) -> Value:
    return b.stack([x.real, x.imaginary], -1)
