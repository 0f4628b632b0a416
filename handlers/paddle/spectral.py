"""Fourier transforms, and the overlapping frames of short-time ones."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Literal, TypeAlias

from canon.builder import Builder
from canon.errors import InvalidOp
from canon.frontend.complex.parts import from_parts, parts
from canon.handlers.shared.reductions import reduced
from canon.handlers.shared.spectral import cut_frames, dft, is_own_mirror
from canon.ir import sizes
from canon.ir.dtypes import FLOAT64
from canon.ir.graph import Value
from canon.ir.sizes import Size
from canon.ir.types import normalize_axis
from canon.registry import handler, legacy

Normalization: TypeAlias = Literal["backward", "ortho", "forward"]


def _along(b: Builder, signal: Sequence[Value], axes: Sequence[int], forward: bool) -> Sequence[Value]:
    """The inverse transform is the forward one with the parts swapped, before and after."""
    order = 1 if forward else -1
    for axis in axes:
        signal = dft(b, signal[::order], axis, signal[0].shape[axis])[::order]
    return signal


def _scaled(b: Builder, x: Value, lengths: Sequence[Size], normalization: Normalization, forward: bool) -> Value:
    if normalization == ("backward" if forward else "forward"):
        return x
    count = b.scalar(sizes.product(lengths), FLOAT64)
    return x * b.create_cast(1 / (b.sqrt(count) if normalization == "ortho" else count), x.dtype)


@handler("pd_op.fft_c2c", legacy("fft_c2c"))
def fft(b: Builder, x: Value, *, axes: list[int], normalization: Normalization, forward: bool) -> Value:
    x = _scaled(b, x, [x.shape[axis] for axis in axes], normalization, forward)
    return from_parts(b, *_along(b, parts(b, x), axes, forward))


@handler("pd_op.fft_r2c", legacy("fft_r2c"))
def fft_of_real(
    b: Builder, x: Value, *, axes: list[int], normalization: Normalization, forward: bool, onesided: bool
) -> Value:
    """With `onesided`, only the lower half of the last listed axis is kept."""
    *others, last = axes
    x = _scaled(b, x, [x.shape[axis] for axis in axes], normalization, forward)
    real, imaginary = _along(b, dft(b, [x], last, x.shape[last], onesided), others, forward=True)
    # Rounding must not give these bins an imaginary part: its sign would turn an angle of pi into -pi.
    # A difference leaves +0 there, where a product with 0 could leave -0.
    mirrors = functools.reduce(b.logical_and, [is_own_mirror(b, real, axis, x.shape[axis]) for axis in axes])
    noise = imaginary * b.create_cast(mirrors, x.dtype)
    return from_parts(b, real, imaginary - noise if forward else noise - imaginary)


@handler("pd_op.fft_c2r", legacy("fft_c2r"))
def fft_to_real(
    b: Builder, x: Value, *, axes: list[int], normalization: Normalization, forward: bool, last_dim_size: int = 0
) -> Value:
    """The last listed axis holds the lower half of a spectrum whose upper half mirrors it."""
    *others, last = axes
    length = last_dim_size or 2 * (x.shape[last] - 1)
    if last_dim_size:
        x = b.slice(x, {last: slice(length // 2 + 1)})
    real, imaginary = _along(b, parts(b, x), others, forward)
    # A bin and its mirror image add the same to the real part, so the lower half counts twice.
    counts = 2 - b.create_cast(is_own_mirror(b, x, last, length), real.dtype)
    weights = _scaled(b, counts, [*(x.shape[axis] for axis in others), length], normalization, forward)
    return dft(b, [real * weights, imaginary * (weights if forward else -weights)], last, length)[0]


@handler("pd_op.frame", legacy("frame"))
def frame(b: Builder, x: Value, *, frame_length: int, hop_length: int, axis: Literal[0, -1] = -1) -> Value:
    """The axis that counts the frames is the outermost: the first or the last."""
    frames = cut_frames(b, x, frame_length, hop_length, normalize_axis(axis, x.rank))
    return b.swap_axes(frames, -2, -1) if axis else frames


@handler("pd_op.overlap_add", legacy("overlap_add"))
def overlap_add(b: Builder, x: Value, *, hop_length: int, axis: Literal[0, -1] = -1) -> Value:
    if hop_length < 1:
        raise InvalidOp(f"hop_length is {hop_length}, and must be positive")
    frames = b.swap_axes(x, -2, -1) if axis else b.transpose(x, [*range(2, x.rank), 0, 1])
    *batch, count, length = frames.shape
    # Cut each frame into pieces one hop long. Row k then holds every frame's piece k, and belongs k hops later.
    pieces = sizes.ceil_divide(length, hop_length)
    frames = b.pad(frames, {-1: (0, pieces * hop_length - length)})
    rows = b.swap_axes(b.reshape(frames, [*batch, count, pieces, hop_length]), -3, -2)
    # Padded rows that are read back one hop shorter each begin one hop further in.
    width = (count + pieces - 1) * hop_length
    line = b.reshape(b.pad(rows, {-2: (0, pieces)}), [*batch, pieces * (width + hop_length)])
    shifted = b.reshape(line[..., : pieces * width], [*batch, pieces, width])
    signal = reduced(b, "sum", shifted, [len(batch)])[..., : (count - 1) * hop_length + length]
    return b.move_axis(signal, -1, axis)


@handler("pd_op.stft", legacy("stft"))
def stft(
    b: Builder, x: Value, window: Value, *, n_fft: int, hop_length: int, normalized: bool, onesided: bool
) -> Value:
    frames = cut_frames(b, x, n_fft, hop_length, x.rank - 1) * window
    normalization: Normalization = "ortho" if normalized else "backward"
    spectra = fft_of_real(b, frames, axes=[-1], normalization=normalization, forward=True, onesided=onesided)
    return b.swap_axes(spectra, -2, -1)
