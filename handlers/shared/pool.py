"""Pooling over windows whose pads may be dynamic."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, TypeAlias

from canon.builder import Builder
from canon.ir import sizes
from canon.ir.dtypes import INT32
from canon.ir.graph import Value
from canon.ir.sizes import all_fixed
from canon.primitives.pool import AveragePool, MaxPool, empty_maximum
from canon.primitives.windows import Window, gather_windows, pad_widths

Kind: TypeAlias = Literal["max", "avg"]


def pool_windows(
    b: Builder, x: Value, windows: Sequence[Window], kind: Kind, *, include_pads: bool = False, same: bool = False
) -> Value:
    kernel, strides = tuple(w.kernel for w in windows), tuple(w.stride for w in windows)
    pads = all_fixed([*(w.before for w in windows), *(w.after for w in windows)])
    if pads is None and not same:
        x = b.pad(x, pad_widths(windows), empty_maximum(x.dtype) if kind == "max" else 0)
        pads = (0, 0) * len(windows)
    same, pads = pads is None, pads or (0, 0) * len(windows)
    window = {"kernel": kernel, "strides": strides, "pads": pads, "same": same}
    if kind == "max":
        return b.create_base_op(MaxPool, [x], **window)
    return b.create_base_op(AveragePool, [x], **window, include_pads=include_pads and any(pads))


def maxima(b: Builder, x: Value, positions: Sequence[Value]) -> tuple[Value, Value]:
    """Give the largest element of each window, and its index."""

    def by_tap(image: Value) -> Value:
        read = gather_windows(b, image, positions)
        return b.reshape(read, (*read.shape[:2], sizes.product(read.shape[2 : x.rank]), *read.shape[x.rank :]))

    values = by_tap(x)
    numbers = by_tap(b.reshape(b.arange(sizes.product(x.shape[2:]), dtype=INT32), (1, 1, *x.shape[2:])))
    best = b.arg_reduce("max", values, 2, keepdims=True)
    return b.reduce("max", values, [2]), b.squeeze(b.gather_elements(b.expand(numbers, values.shape), best, 2), [2])
