"""The discrete Fourier transform."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from canon.errors import InvalidOp
from canon.ir import sizes
from canon.ir.dtypes import FLOAT64, INT64, Array, DType, is_float
from canon.ir.graph import Value
from canon.ir.sizes import Size
from canon.ir.types import TensorType, check_axes, common_dtype
from canon.primitives.base import Primitive
from canon.primitives.onnx import Name, NodeWriter

if TYPE_CHECKING:
    from canon.builder import Builder

# A matrix with more elements than this is computed by the model, and not stored in it.
_STORED = 1 << 20


class Dft(Primitive):
    """The forward transform along an axis, unscaled, of a signal that zeros extend to `length` samples.

    Operands: the length, the real part, and the imaginary part if there is one. Results: the spectrum's two parts.
    """

    axis: int
    # Whether to leave out the upper half, which mirrors the lower when the signal is real.
    onesided: bool = False

    def infer(self, length: TensorType, real: TensorType, *imaginary: TensorType) -> tuple[TensorType, TensorType]:
        check_axes([self.axis], real.rank)
        if not is_float(common_dtype(real, *imaginary)) or (self.onesided and imaginary):
            raise InvalidOp(f"a Fourier transform takes floats, and a one-sided one no imaginary part, but has {real}")
        if length.dtype != INT64 or length.rank:
            raise InvalidOp(f"the length must be an int64 scalar, not {length}")
        count = sizes.unknown() if length.elements[0] is None else length.elements[0]
        if sizes.at_most(count, 0) or sizes.at_most(count + 1, real.shape[self.axis]):
            raise InvalidOp(f"axis {self.axis} of {real} has no Fourier transform of length {count}")
        spectrum = real.with_size(self.axis, self._bins(count))
        return spectrum, spectrum

    def evaluate(self, length: Array, real: Array, imaginary: Array | float = 0.0) -> tuple[Array, Array]:
        if self.onesided:
            spectrum = np.fft.rfft(real.astype(FLOAT64), int(length), self.axis)
        else:
            spectrum = np.fft.fft(real.astype(FLOAT64) + 1j * imaginary, int(length), self.axis)
        return spectrum.real, spectrum.imag

    def to_onnx(self, out: NodeWriter, length: Name, *parts: Name) -> tuple[Name, ...]:
        # ONNX wants a batch axis first, and the parts side by side on a last axis.
        batch = [] if self.axis else [0]
        last = len(batch) + out.results[0].rank
        columns = [out.node("Unsqueeze", part, axes=[*batch, last]) for part in parts]
        signal = out.node("Concat", *columns, axis=last) if len(columns) > 1 else columns[0]
        spectrum = out.node("DFT", signal, length, axis=len(batch) + self.axis, onesided=self.onesided)
        halves = out.nodes("Split", spectrum, count=2, axis=last, split=[1, 1])
        return tuple(out.node("Squeeze", half, axes=[*batch, last]) for half in halves)

    def decompose(self, b: Builder, length: Value, *parts: Value) -> list[Value]:
        """Multiply by the transform's matrix."""
        (count,) = b.integers(length)
        x, *imaginary = (b.move_axis(part, self.axis, -1) for part in parts)
        cos, sin = _waves(b, count, x.shape[-1], self._bins(count), x.dtype)
        spectrum = [x @ cos, x @ sin]
        for y in imaginary:
            spectrum = [spectrum[0] - y @ sin, spectrum[1] + y @ cos]
        return [b.move_axis(part, -1, self.axis) for part in spectrum]

    def flops(self, operands: Sequence[TensorType], results: Sequence[TensorType]) -> Size:
        """The usual 5 n log2(n). A dynamic length counts as 1024 within the logarithm."""
        (count,) = operands[0].elements
        return 5 * results[0].numel * ((count - 1).bit_length() if isinstance(count, int) else 10)

    def _bins(self, length: Size) -> Size:
        return length // 2 + 1 if self.onesided else length


def _waves(b: Builder, length: Size, samples: Size, bins: Size, dtype: DType) -> tuple[Value, Value]:
    """Reducing the phase as an integer keeps it exact for long signals."""
    if isinstance(length, int) and isinstance(samples, int) and isinstance(bins, int) and samples * bins <= _STORED:
        angles = np.outer(range(samples), range(bins)) % length * (-2 * math.pi / length)
        return b.create_const(np.cos(angles), dtype), b.create_const(np.sin(angles), dtype)
    angle = b.arange(length, dtype=FLOAT64) * (-2 * math.pi) / length
    phase = b.arange(samples)[:, None] * b.arange(bins) % length
    return b.gather(b.create_cast(b.cos(angle), dtype), phase), b.gather(b.create_cast(b.sin(angle), dtype), phase)
