"""Pooling over any number of spatial axes. Channels come first, and pads are laid out as in ONNX.

There is no ceil mode, on which runtimes and opsets disagree: more padding after an axis has the same effect.
"""

from __future__ import annotations

import functools
import math
from typing import TYPE_CHECKING, Any

import numpy as np

from canon.errors import InvalidOp
from canon.ir import sizes
from canon.ir.dtypes import FLOAT32, Array, DType, is_float
from canon.ir.graph import Value
from canon.ir.types import Shape, TensorType
from canon.primitives.base import NoOnnxForm, Primitive, SameInOnnx
from canon.primitives.onnx import Name, NodeWriter
from canon.primitives.windows import Window, counts, padded, patches, same_pads, windows_of, with_overhang

if TYPE_CHECKING:
    from canon.builder import Builder


class Pool(Primitive):
    kernel: tuple[int, ...]
    strides: tuple[int, ...]
    pads: tuple[int, ...]
    # As in `Conv`.
    same: bool = False

    def windows(self, x: Shape) -> list[Window]:
        pads = same_pads(x[2:], self.kernel, self.strides) if self.same else self.pads
        return windows_of(self.kernel, self.strides, pads)

    def infer(self, x: TensorType) -> TensorType:
        if not is_float(x.dtype) or (self.same and any(self.pads)):
            raise InvalidOp(f"pooling takes floats, and either pads or `same`, not {x} and {list(self.pads)}")
        spatial = counts(x.shape, self.windows(x.shape), same=self.same)
        return x.with_shape((*x.shape[:2], *spatial))

    def shortcut(self, x: Value) -> Value | None:
        return x if {*self.kernel, *self.strides} == {1} and not any(self.pads) else None

    def flops(self, operands: Any, results: Any) -> sizes.Size:
        return sizes.product((*results[0].shape, *self.kernel))

    def _fold(self, combine: np.ufunc, x: Array, fill: float) -> Array:
        """Combine each window's elements, one axis at a time."""
        # A dynamic size may turn out a little smaller than the window. Paddle then pools what is there.
        windows = with_overhang(x.shape, self.windows(x.shape))
        x = padded(x, windows, fill)
        for axis, w in enumerate(windows, 2):
            if (room := x.shape[axis] - w.kernel + 1) < 1:
                raise ValueError("the window is larger than the input")
            taps = (x[(slice(None),) * axis + (slice(tap, tap + room, w.stride),)] for tap in range(w.kernel))
            x = functools.reduce(combine, taps)
        return x

    def to_onnx(self, out: NodeWriter, x: Name) -> Name:
        return out.node(self.kind, x, **self.onnx_attributes())

    def onnx_attributes(self) -> dict[str, Any]:
        if self.same and not all(map(sizes.at_most, self.strides, self.kernel)):
            raise NoOnnxForm("runtimes disagree on auto_pad where the stride exceeds the kernel")
        if any(map(sizes.at_most, self.kernel * 2, self.pads)):
            raise NoOnnxForm("ONNX does not say what a window of padding alone gives")
        return {
            "kernel_shape": self.kernel,
            "strides": self.strides,
            "count_include_pad": getattr(self, "include_pads", False) or None,
            "pads": self.pads if any(self.pads) else None,
            "auto_pad": "SAME_UPPER" if self.same else None,
        }


class MaxPool(Pool):
    """The largest element of each window. The padding holds `empty_maximum`, and a NaN counts as padding."""

    def evaluate(self, x: Array) -> Array:
        least = empty_maximum(x.dtype)
        return self._fold(np.maximum, np.where(np.isnan(x), x.dtype.type(least), x), least)

    def decompose(self, b: Builder, x: Value) -> Value:
        return b.reduce("max", patches(b, x, self.windows(x.shape), empty_maximum(x.dtype)), range(2, x.rank))


class AveragePool(Pool):
    """The mean of each window. The padding counts, as zeros, only with `include_pads`."""

    include_pads: bool = False

    def evaluate(self, x: Array) -> Any:
        x = x.astype(np.promote_types(x.dtype, FLOAT32), copy=False)
        ones = np.ones((1, 1, *x.shape[2:]), x.dtype)
        return self._fold(np.add, x, 0) / (math.prod(self.kernel) if self.include_pads else self._fold(np.add, ones, 0))

    def decompose(self, b: Builder, x: Value) -> Value:
        def total(image: Value) -> Value:
            return b.reduce("sum", patches(b, image, self.windows(x.shape)), range(2, x.rank))

        if self.include_pads:
            return total(x) / math.prod(self.kernel)
        return total(x) / total(b.full((1, 1, *x.shape[2:]), 1, x.dtype))


class GlobalAveragePool(SameInOnnx):
    """The mean over all spatial axes, which are kept."""

    def infer(self, x: TensorType) -> TensorType:
        if x.rank < 3 or not is_float(x.dtype):
            raise InvalidOp(f"pooling takes floats with a batch, channels and a spatial axis, not {x}")
        return x.with_shape(x.shape[:2] + (1,) * (x.rank - 2))

    def evaluate(self, x: Array) -> Any:
        return x.mean(tuple(range(2, x.ndim)), np.promote_types(x.dtype, FLOAT32), keepdims=True)

    def decompose(self, b: Builder, x: Value) -> Value:
        return b.reduce("mean", x, range(2, x.rank), keepdims=True)

    def shortcut(self, x: Value) -> Value | None:
        return x if set(x.shape[2:]) == {1} else None

    def flops(self, operands: Any, results: Any) -> sizes.Size:
        return sizes.product(operands[0].shape)


def empty_maximum(dtype: DType) -> float:
    """Give the maximum of a window that holds only padding. It is the same for float64 as for float32."""
    return float(np.finfo(np.float16 if dtype.itemsize == 2 else np.float32).min)
