"""What convolution and pooling share: windows that slide over the axes after the batch and the channels."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
from numpy.lib.stride_tricks import as_strided

from canon import limits
from canon.errors import InvalidOp
from canon.ir import sizes
from canon.ir.dtypes import Array
from canon.ir.graph import Value
from canon.ir.sizes import Size
from canon.ir.types import Shape

if TYPE_CHECKING:
    from canon.builder import Builder


@dataclass(frozen=True)
class Window:
    """How a window moves along one axis."""

    kernel: int
    stride: int = 1
    dilation: int = 1
    before: Size = 0
    after: Size = 0

    @property
    def span(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    def count(self, size: Size) -> Size:
        """Tell in how many places the window fits."""
        return (size + self.before + self.after - self.span) // self.stride + 1

    def overhang(self, size: Size) -> Size:
        """Tell how far a first window that does not fit may stick out: by less than a stride, it still counts.

        That is Paddle's rule, whose division rounds towards zero.
        """
        needed = self.span - self.before - self.after
        # Padding that is worked out at run time always suffices.
        if not isinstance(needed, int) or needed <= 1:
            return 0
        return sizes.minimum(sizes.maximum(needed - size, 0), self.stride - 1)

    def positions(self, b: Builder, count: Size) -> Value:
        """Give int64[count, kernel]: what each window reads, counted from the start of the padding."""
        limits.check_table(self.kernel)
        return b.arange(0, count * self.stride, self.stride)[:, None] + np.arange(self.kernel) * self.dilation


def windows_of(
    kernel: Sequence[Size], strides: Sequence[int], pads: Sequence[Size], dilations: Sequence[int] | None = None
) -> list[Window]:
    """Check attributes in ONNX's layout, where `pads` holds the counts before every axis and then those after."""
    rank = len(kernel)
    dilations = (1,) * rank if dilations is None else dilations
    fixed = [size for size in kernel if isinstance(size, int)]
    if not 0 < rank == len(fixed) == len(strides) == len(dilations) or min(*fixed, *strides, *dilations) < 1:
        raise InvalidOp(
            f"the kernel {list(kernel)}, strides {list(strides)} and dilations {list(dilations)} "
            "must each hold one fixed, positive number for every spatial axis"
        )
    if len(pads) != 2 * rank or any(sizes.at_most(pad, -1) for pad in pads):
        raise InvalidOp(f"{2 * rank} pads that are not negative are needed, not {list(pads)}")
    return list(map(Window, fixed, strides, dilations, pads[:rank], pads[rank:]))


def same_pads(shape: Sequence[Size], kernel: Sequence[Size], strides: Sequence[int]) -> list[Size]:
    """Give the pads that make room for ceil(size / stride) windows, with any odd one after."""
    totals = []
    for size, k, stride in zip(shape, kernel, strides, strict=True):
        total = 0 if k == 1 else k - 1 - (size - 1) % stride
        totals.append(total if sizes.at_most(stride, k) else sizes.maximum(total, 0))
    return [*(total // 2 for total in totals), *(total - total // 2 for total in totals)]


def with_overhang(shape: Shape, windows: Sequence[Window]) -> list[Window]:
    """Pad the end of each axis by its window's overhang, for an input of this whole shape."""
    return [replace(w, after=w.after + w.overhang(size)) for w, size in _with_sizes(shape, windows)]


def _with_sizes(shape: Shape, windows: Sequence[Window]) -> list[tuple[Window, Size]]:
    if len(shape) != len(windows) + 2:
        raise InvalidOp(f"a window of {len(windows)} axes needs an input of rank {len(windows) + 2}, not {list(shape)}")
    return list(zip(windows, shape[2:], strict=True))


def counts(shape: Shape, windows: Sequence[Window], *, same: bool = False) -> Shape:
    """Give the spatial sizes of the result, for an input of this whole shape. `same` says that the pads are such."""
    result = tuple(window.count(size) for window, size in _with_sizes(shape, windows))
    if any(sizes.at_most(count, 0) for count in result):
        raise InvalidOp(f"a window of {[window.span for window in windows]} does not fit in {list(shape[2:])}")
    return tuple(sizes.ceil_divide(size, w.stride) for w, size in _with_sizes(shape, windows)) if same else result


def padded(x: Array, windows: Sequence[Window], fill: float = 0) -> Array:
    """`numpy.pad`, without its overhead."""
    if all(window.before == window.after == 0 for window in windows):
        return x
    axes = list(zip(windows, x.shape[2:], strict=True))
    result = np.full((*x.shape[:2], *(w.before + size + w.after for w, size in axes)), fill, x.dtype)
    interior(result, windows)[...] = x
    return result


def interior(x: Array, windows: Sequence[Window]) -> Array:
    """View a padded array without its padding."""
    cuts = (slice(w.before, size - w.after) for w, size in zip(windows, x.shape[2:], strict=True))
    return x[(slice(None), slice(None), *cuts)]


def pad_widths(windows: Sequence[Window]) -> dict[int, tuple[Size, Size]]:
    """Give the padding as `Builder.pad` takes it."""
    return {axis: (window.before, window.after) for axis, window in enumerate(windows, 2)}


def window_view(x: Array, windows: Sequence[Window]) -> Array:
    """View an array that is already padded as [batch, channels, *kernel, *counts]."""
    axes = list(zip(windows, x.shape[2:], x.strides[2:], strict=True))
    if any(size < w.span for w, size, _ in axes):
        raise ValueError("the window is larger than the input")
    shape = [w.kernel for w in windows] + [(size - w.span) // w.stride + 1 for w, size, _ in axes]
    steps = [w.dilation * step for w, _, step in axes] + [w.stride * step for w, _, step in axes]
    return as_strided(x, (*x.shape[:2], *shape), (*x.strides[:2], *steps))


def gather_windows(b: Builder, x: Value, positions: Sequence[Value]) -> Value:
    """Read each spatial axis at its [count, kernel] positions. Give [batch, channels, *kernel, *counts]."""
    for axis, position in reversed(list(enumerate(positions, 2))):
        x = b.gather(x, position, axis)
    return b.transpose(x, [0, 1, *range(3, x.rank, 2), *range(2, x.rank, 2)])


def patches(b: Builder, x: Value, windows: Sequence[Window], fill: float = 0) -> Value:
    """Pad x, and give every window of it, as [batch, channels, *kernel, *counts]."""
    windows = with_overhang(x.shape, windows)
    positions = [window.positions(b, count) for window, count in zip(windows, counts(x.shape, windows), strict=True)]
    return gather_windows(b, b.pad(x, pad_widths(windows), fill), positions)
