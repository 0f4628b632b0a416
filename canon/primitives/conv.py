"""Convolutions over any number of spatial axes. Channels come first, and weights and pads are laid out as in ONNX."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from canon.errors import InvalidOp
from canon.ir import sizes
from canon.ir.dtypes import FLOAT32, Array, is_inexact
from canon.ir.graph import Value
from canon.ir.sizes import Size
from canon.ir.types import Shape, TensorType, common_dtype
from canon.primitives.base import NoOnnxForm, Primitive
from canon.primitives.onnx import Name, NodeWriter
from canon.primitives.windows import (
    Window,
    counts,
    interior,
    pad_widths,
    padded,
    patches,
    same_pads,
    window_view,
    windows_of,
)

if TYPE_CHECKING:
    from canon.builder import Builder


class Convolution(Primitive):
    """Its operands are x, the weight, and an optional bias with one element for each output channel."""

    strides: tuple[int, ...]
    pads: tuple[int, ...]
    dilations: tuple[int, ...]
    groups: int = 1

    def _result(self, operands: Sequence[TensorType], inputs: Size, outputs: Size, spatial: Shape) -> TensorType:
        x, weight, *bias = operands
        sizes.agree(x.shape[1], inputs, f"the channels of {x}, and those that the weight {weight} takes,")
        if not is_inexact(x.dtype) or self.groups < 1 or sizes.differ(weight.shape[0] % self.groups, 0):
            raise InvalidOp(f"the weight {weight} must hold floats, and split into {self.groups} groups")
        if bias and (bias[0].rank != 1 or sizes.differ(bias[0].shape[0], outputs)):
            raise InvalidOp(f"the bias must have the shape [{outputs}], but is {bias[0]}")
        return TensorType(common_dtype(*operands), (x.shape[0], outputs, *spatial))

    def _onnx_attributes(self, weight: Name) -> dict[str, Any]:
        return {
            "kernel_shape": weight.shape[2:],
            "strides": self.strides,
            "dilations": self.dilations,
            "group": self.groups,
        }


class Conv(Convolution):
    """Correlate x with a weight of shape [outputs, inputs / groups, *kernel]."""

    # Pad as the size at run time requires for ceil(size / stride) results. `pads` is then all 0, and is not used.
    same: bool = False

    def windows(self, x: Shape, weight: Shape) -> list[Window]:
        pads = same_pads(x[2:], weight[2:], self.strides) if self.same else self.pads
        return windows_of(weight[2:], self.strides, pads, self.dilations)

    def infer(self, x: TensorType, weight: TensorType, *bias: TensorType) -> TensorType:
        if self.same and (any(self.pads) or set(self.dilations) != {1}):
            raise InvalidOp("`same` goes with neither pads nor dilations")
        spatial = counts(x.shape, self.windows(x.shape, weight.shape))
        if self.same:
            spatial = tuple(map(sizes.ceil_divide, x.shape[2:], self.strides))
        return self._result((x, weight, *bias), weight.shape[1] * self.groups, weight.shape[0], spatial)

    def evaluate(self, x: Array, weight: Array, bias: Array | None = None) -> Array:
        x, weight = _widened(x), _widened(weight)
        windows = self.windows(x.shape, weight.shape)
        if x.ndim == 4 and weight.shape[1] == 1 and windows[0].dilation == 1:
            return _add_bias(_depthwise(padded(x, windows), weight, *windows), bias)
        view = window_view(padded(x, windows), windows)
        spatial, depth = view.shape[x.ndim :], math.prod(weight.shape[1:])
        columns = np.ascontiguousarray(view).reshape(len(x), self.groups, depth, math.prod(spatial))
        result = (weight.reshape(self.groups, -1, depth) @ columns).reshape(len(x), len(weight), *spatial)
        return _add_bias(result, bias)

    def to_onnx(self, out: NodeWriter, x: Name, weight: Name, bias: Name | None = None) -> Name:
        if self.same and not all(map(sizes.at_most, self.strides, weight.shape[2:])):
            raise NoOnnxForm("runtimes disagree on auto_pad where the stride exceeds the kernel")
        padding: dict[str, Any] = {"auto_pad": "SAME_UPPER"} if self.same else {"pads": self.pads}
        return out.node("Conv", x, weight, bias, **padding, **self._onnx_attributes(weight))

    def decompose(self, b: Builder, x: Value, weight: Value, *bias: Value) -> Value:
        windows = self.windows(x.shape, weight.shape)
        if self.same:
            x = b.pad(x, pad_widths(windows))
            return b.create_base_op(self, [x, weight, *bias], same=False)
        return _plus_bias(b, contract(b, patches(b, x, windows), weight, self.groups), bias)

    def flops(self, operands: Sequence[TensorType], results: Sequence[TensorType]) -> Size:
        return 2 * results[0].numel * sizes.product(operands[1].shape[1:])


class ConvTranspose(Convolution):
    """The gradient of `Conv`, with a weight of shape [inputs, outputs / groups, *kernel].

    `pads` are cut off the result, and `output_padding` is put back at the end of each axis.
    """

    output_padding: tuple[int, ...]

    def _spatial(self, x: Shape, windows: Sequence[Window]) -> Shape:
        axes = zip(x[2:], windows, self.output_padding, strict=True)
        return tuple((size - 1) * w.stride + w.span - w.before - w.after + extra for size, w, extra in axes)

    def infer(self, x: TensorType, weight: TensorType, *bias: TensorType) -> TensorType:
        windows = windows_of(weight.shape[2:], self.strides, self.pads, self.dilations)
        if not x.rank - 2 == len(windows) == len(self.output_padding) or min(self.output_padding) < 0:
            raise InvalidOp(f"{x} does not go with {weight} and the output padding {list(self.output_padding)}")
        spatial = self._spatial(x.shape, windows)
        return self._result((x, weight, *bias), weight.shape[0], weight.shape[1] * self.groups, spatial)

    def evaluate(self, x: Array, weight: Array, bias: Array | None = None) -> Array:
        x, weight = _widened(x), _widened(weight)
        windows = windows_of(weight.shape[2:], self.strides, self.pads, self.dilations)
        leading, depth = (len(x), weight.shape[1] * self.groups), len(weight) // self.groups
        rows = x.reshape(len(x), self.groups, depth, math.prod(x.shape[2:]))
        columns = weight.reshape(self.groups, depth, -1).swapaxes(1, 2) @ rows
        columns = columns.reshape(*leading, *weight.shape[2:], *x.shape[2:])
        axes = zip(x.shape[2:], windows, self.output_padding, strict=True)
        result = np.zeros((*leading, *((size - 1) * w.stride + w.span + extra for size, w, extra in axes)), x.dtype)
        view = window_view(result, windows)[(slice(None),) * x.ndim + tuple(map(slice, x.shape[2:]))]
        for tap in np.ndindex(weight.shape[2:]):
            key = (slice(None), slice(None), *tap)
            view[key] += columns[key]
        return _add_bias(interior(result, windows), bias)

    def to_onnx(self, out: NodeWriter, x: Name, weight: Name, bias: Name | None = None) -> Name:
        if any(map(sizes.at_most, self.strides, self.output_padding)):
            raise NoOnnxForm("ConvTranspose needs an output padding below the stride")
        extra = self.output_padding if any(self.output_padding) else None
        attributes = self._onnx_attributes(weight)
        return out.node("ConvTranspose", x, weight, bias, pads=self.pads, output_padding=extra, **attributes)

    def decompose(self, b: Builder, x: Value, weight: Value, *bias: Value) -> Value:
        """Spread x out with zeros, and convolve it with the mirrored weight."""
        windows = windows_of(weight.shape[2:], self.strides, self.pads, self.dilations)
        spatial, ones = self._spatial(x.shape, windows), (1,) * len(windows)
        spread = b.unsqueeze(x, range(3, 2 * x.rank - 2, 2))
        spread = b.pad(spread, {3 + 2 * i: (0, stride - 1) for i, stride in enumerate(self.strides)})
        x = b.reshape(spread, (*x.shape[:2], *(n * w.stride for n, w in zip(x.shape[2:], windows, strict=True))))

        (inputs, outputs), kernel = weight.shape[:2], weight.shape[2:]
        weight = b.slice(weight, dict.fromkeys(range(2, x.rank), slice(None, None, -1)))
        weight = b.swap_axes(b.reshape(weight, (self.groups, inputs // self.groups, outputs, *kernel)), 1, 2)
        weight = b.reshape(weight, (self.groups * outputs, inputs // self.groups, *kernel))

        after = [w.span - 1 + extra for w, extra in zip(windows, self.output_padding, strict=True)]
        pads = (*(w.span - 1 for w in windows), *after)
        conv = Conv(strides=ones, pads=pads, dilations=self.dilations, groups=self.groups)
        whole = b.create_base_op(conv, [x, weight, *bias])
        cuts = (slice(w.before, w.before + size) for w, size in zip(windows, spatial, strict=True))
        return b.slice(whole, dict(enumerate(cuts, 2)))

    def flops(self, operands: Sequence[TensorType], results: Sequence[TensorType]) -> Size:
        return 2 * operands[0].numel * sizes.product(operands[1].shape[1:])


def contract(b: Builder, windows: Value, weight: Value, groups: int) -> Value:
    """Multiply [batch, inputs, *kernel, *counts] by a convolution's weight, into [batch, outputs, *counts]."""
    batch, spatial = windows.shape[0], windows.shape[weight.rank :]
    outputs, depth = weight.shape[0], sizes.product(weight.shape[1:])
    columns = b.reshape(windows, (batch, groups, depth, sizes.product(spatial)))
    return b.reshape(b.reshape(weight, (groups, outputs // groups, depth)) @ columns, (batch, outputs, *spatial))


def _depthwise(x: Array, weight: Array, down: Window, across: Window) -> Array:
    """Copy out only the taps across. Those down then lie in consecutive rows, which BLAS reads in place."""
    shifted = np.ascontiguousarray(window_view(x, [Window(1), across])[:, :, 0].swapaxes(2, 3))
    (batch, channels, height, _, width), taps = shifted.shape, down.kernel * across.kernel
    rows = shifted.reshape(batch, channels, height * across.kernel, width)
    windows = sliding_window_view(rows, taps, axis=2)[:, :, :: down.stride * across.kernel].swapaxes(3, 4)
    result: Array = (weight.reshape(channels, 1, -1, taps) @ windows).swapaxes(2, 3)
    return result.reshape(batch, len(weight), *result.shape[3:])


def _plus_bias(b: Builder, result: Value, bias: Sequence[Value]) -> Value:
    return result + b.unsqueeze(bias[0], range(1, result.rank - 1)) if bias else result


def _add_bias(result: Array, bias: Array | None) -> Array:
    if bias is not None:
        result += bias.reshape(-1, *[1] * (result.ndim - 2))
    return result


def _widened(x: Array) -> Array:
    """BLAS has no half precision."""
    return x.astype(FLOAT32) if x.itemsize < FLOAT32.itemsize else x
