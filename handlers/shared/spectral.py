"""Fourier transforms of signals that are given by their parts, and overlapping frames."""

from __future__ import annotations

import math
from collections.abc import Sequence

from canon.builder import Builder
from canon.errors import InvalidOp
from canon.ir import sizes
from canon.ir.dtypes import INT64
from canon.ir.graph import Value
from canon.ir.sizes import Size
from canon.ir.types import normalize_axis
from canon.primitives.base import as_tuple
from canon.primitives.fourier import Dft


def dft(b: Builder, signal: Sequence[Value], axis: int, length: Size, onesided: bool = False) -> Sequence[Value]:
    op = Dft(axis=normalize_axis(axis, signal[0].rank), onesided=onesided)
    return as_tuple(b.create_base_op(op, [b.scalar(length, INT64), *signal]))


def is_own_mirror(b: Builder, spectrum: Value, axis: int, length: Size) -> Value:
    """Mark bin 0 and, if the length is even, the middle bin. A real signal's spectrum is real there."""
    marks = b.equal(b.arange(spectrum.shape[axis]) * 2 % length, 0)
    return b.unsqueeze(marks, range(1, spectrum.rank - normalize_axis(axis, spectrum.rank)))


def cut_frames(b: Builder, x: Value, length: Size, hop: Size, axis: int) -> Value:
    """Put two axes in the place of this one: the frames, and the samples of each."""
    before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    if sizes.at_most(length, 0) or sizes.at_most(hop, 0) or sizes.at_most(size + 1, length):
        raise InvalidOp(f"{size} samples cannot be cut into frames of {length}, {hop} apart")
    count = (size - length) // hop + 1
    # Whole blocks are copied faster than single samples, and need a smaller index.
    block = math.gcd(length, hop) if isinstance(length, int) and isinstance(hop, int) else 1
    if block > 1:
        whole = b.slice(x, {axis: slice(size // block * block)})
        x = b.reshape(whole, [*before, size // block, block, *after])
    index = b.arange(count)[:, None] * (hop // block) + b.arange(length // block)
    return b.reshape(b.gather(x, index, axis), [*before, count, length, *after])
