"""Fourier transforms and mel filters. A signal's last axis holds its real part, and any imaginary one."""

from __future__ import annotations

from collections.abc import Sequence

from canon.builder import Builder
from canon.errors import InvalidOp, Unsupported
from canon.handlers.onnx.parameters import ElementType
from canon.handlers.shared.floats import widened
from canon.handlers.shared.reductions import over_axes
from canon.handlers.shared.spectral import cut_frames, dft, is_own_mirror
from canon.ir.dtypes import FLOAT32, FLOAT64
from canon.ir.graph import Value
from canon.ir.sizes import Size
from canon.ir.types import normalize_axis
from canon.registry import handler, onnx


def _parts(b: Builder, x: Value) -> list[Value]:
    count = x.shape[-1]
    if not isinstance(count, int):
        raise Unsupported("a dynamic shape decides whether the signal is real or complex", "set a fixed --input-shape")
    if count not in (1, 2):
        raise InvalidOp(f"the last size of the signal {x.type} must be 1 or 2")
    return [b.squeeze(part, [-1]) for part in b.split(widened(b, x), [1] * count, -1)]


@handler(onnx("DFT"))
def fourier_transform(
    b: Builder, x: Value, length: Size | None, axis: Size = -2, *, inverse: bool = False, onesided: bool = False
) -> Value:
    signal = _parts(b, x)

    def along(axes: list[int]) -> Value:
        transform = _to_real if inverse and onesided else _backward if inverse else _forward
        samples = x.shape[axes[0]]
        usual = 2 * (samples - 1) if inverse and onesided else samples
        return b.stack(transform(b, signal, axes[0], usual if length is None else length, onesided), -1)

    if isinstance(axis, int) and normalize_axis(axis, x.rank) == x.rank - 1:
        raise InvalidOp("the last axis holds the parts of a number, and cannot be transformed")
    return b.create_cast(over_axes(b, signal[0], [axis % x.rank], along), x.dtype)


@handler(onnx("DFT", until=19))
def fourier_transform_of_batch(
    b: Builder, x: Value, length: Size | None, *, axis: int = 1, inverse: bool = False, onesided: bool = False
) -> Value:
    return fourier_transform(b, x, length, axis, inverse=inverse, onesided=onesided)


def _first(b: Builder, signal: Sequence[Value], axis: int, count: Size) -> list[Value]:
    return [b.slice(part, {axis: slice(count)}) for part in signal]


def _forward(b: Builder, signal: Sequence[Value], axis: int, length: Size, onesided: bool) -> Sequence[Value]:
    signal = _first(b, signal, axis, length)
    if onesided and len(signal) == 2:
        return _first(b, dft(b, signal, axis, length), axis, length // 2 + 1)
    return dft(b, signal, axis, length, onesided)


def _backward(b: Builder, spectrum: Sequence[Value], axis: int, length: Size, onesided: bool) -> Sequence[Value]:
    """The inverse transform is the forward one, conjugated before and after."""
    real, imaginary = _forward(b, [spectrum[0], *(-part for part in spectrum[1:])], axis, length, onesided)
    return real / length, -imaginary / length


def _to_real(b: Builder, spectrum: Sequence[Value], axis: int, length: Size, onesided: bool) -> Sequence[Value]:
    """A bin and its mirror image add the same to the real part, so the lower half counts twice."""
    half = _first(b, spectrum, axis, length // 2 + 1)
    counts = 2 - b.create_cast(is_own_mirror(b, half[0], axis, length), half[0].dtype)
    return _backward(b, [part * counts for part in half], axis, length, onesided=False)[:1]


@handler(onnx("STFT"))
def stft(
    b: Builder, x: Value, step: Size, window: Value | None, length: Size | None, *, onesided: bool = True
) -> Value:
    if window is not None:
        length = window.shape[0]
    elif length is None:
        length = x.shape[1]
    # PyTorch leaves out the last axis of a real signal.
    signal = [widened(b, x)] if x.rank == 2 else _parts(b, x)
    frames = [cut_frames(b, part, length, step, 1) for part in signal]
    if window is not None:
        frames = [part * widened(b, window) for part in frames]
    return b.create_cast(b.stack(_forward(b, frames, 2, length, onesided), -1), x.dtype)


@handler(onnx("MelWeightMatrix", dtype="output_datatype"))
def mel_weight_matrix(
    b: Builder, filters: Size, length: Size, rate: Size, low: Value, high: Value, *, dtype: ElementType = FLOAT32
) -> Value:
    """Each column is a triangle. The corners are spaced evenly in log(1 + hertz / 700), and rounded down to bins."""
    first, last = (b.log(1 + b.scalar(hertz, FLOAT64) / 700) for hertz in (low, high))
    hertz = 700 * (b.exp(first + b.arange(filters + 2, dtype=FLOAT64) * ((last - first) / (filters + 2))) - 1)
    corners = b.floor(hertz * (length + 1) / rate)
    left, peak, right = (b.slice(corners, {0: slice(i, filters + i)}) for i in range(3))
    bins = b.arange(length // 2 + 1, dtype=FLOAT64)[:, None]
    rising, falling = 1 - (peak - bins) / b.maximum(peak - left, 1), 1 - (bins - peak) / b.maximum(right - peak, 1)
    return b.create_cast(b.maximum(b.minimum(rising, falling), 0), dtype)
