"""Convolutions over any number of spatial axes. Channels come first, and weights and pads are laid out as in ONNX."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from canon.errors import InvalidOp
from canon.ir import sizes
from canon.ir.dtypes import Array, is_inexact
from canon.ir.graph import Value
from canon.ir.sizes import Size
from canon.ir.types import Shape, TensorType, common_dtype
from canon.primitives.base import NoOnnxForm, Primitive
from canon.primitives.norm import along, on_channels, widened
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

# Windows are copied out about so many elements at a time, which are still in the cache when BLAS reads them.
_BLOCK = 1 << 20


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

    def _onnx_node(self, out: NodeWriter, x: Name, weight: Name, bias: Name | None, **own: Any) -> Name:
        window = {"kernel_shape": weight.shape[2:], "strides": self.strides, "dilations": self.dilations}
        return out.node(self.kind, x, weight, bias, **own, **window, group=self.groups)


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
        spatial = counts(x.shape, self.windows(x.shape, weight.shape), same=self.same)
        return self._result((x, weight, *bias), weight.shape[1] * self.groups, weight.shape[0], spatial)

    def evaluate(self, x: Array, weight: Array, bias: Array | None = None) -> Array:
        x, weight = (array.astype(widened(x.dtype), copy=False) for array in (x, weight))
        windows = self.windows(x.shape, weight.shape)
        if x.ndim == 4 and weight.shape[1] == 1 and windows[0].dilation == 1:
            return _add_bias(_depthwise(padded(x, windows), weight, *windows), bias)
        view = window_view(padded(x, windows), windows)
        return _add_bias(_dense(view, weight, self.groups), bias)

    def to_onnx(self, out: NodeWriter, x: Name, weight: Name, bias: Name | None = None) -> Name:
        if self.same and not all(map(sizes.at_most, self.strides, weight.shape[2:])):
            raise NoOnnxForm("runtimes disagree on auto_pad where the stride exceeds the kernel")
        padding: dict[str, Any] = {"auto_pad": "SAME_UPPER"} if self.same else {"pads": self.pads}
        return self._onnx_node(out, x, weight, bias, **padding)

    def decompose(self, b: Builder, x: Value, weight: Value, *bias: Value) -> Value:
        windows = self.windows(x.shape, weight.shape)
        if self.same:
            x = b.pad(x, pad_widths(windows))
            return b.create_base_op(self, [x, weight, *bias], same=False)
        result = contract(b, patches(b, x, windows), weight, self.groups)
        return result + along(b, bias[0], 1, x.rank) if bias else result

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
        x, weight = (array.astype(widened(x.dtype), copy=False) for array in (x, weight))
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
        return self._onnx_node(out, x, weight, bias, pads=self.pads, output_padding=extra)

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


def _blocks(count: int, elements: int, least: int = 0) -> Iterator[slice]:
    """Cut an axis of an array that has so many elements in all."""
    step = max(1, count * max(_BLOCK, least) // max(elements, 1))
    return (slice(start, start + step) for start in range(0, count, step))


def _dense(view: Array, weight: Array, groups: int) -> Array:
    """Multiply windows [batch, inputs, *kernel, *counts] by the weight."""
    batch, (rows, *rest), depth = len(view), view.shape[weight.ndim :], math.prod(weight.shape[1:])
    matrices, width = weight.reshape(groups, -1, depth), math.prod(rest)
    result = np.empty((batch, groups, len(weight) // groups, rows * width), view.dtype)
    # Each block reads the whole weight, so none is smaller than a few of it.
    for block in [slice(0, rows)] if view.flags.c_contiguous else _blocks(rows, view.size, 4 * batch * weight.size):
        part = result[..., block.start * width : block.stop * width]
        columns = np.ascontiguousarray(view[(slice(None),) * weight.ndim + (block,)])
        np.matmul(matrices, columns.reshape(batch, groups, depth, part.shape[3]), out=part)
    return result.reshape(batch, len(weight), rows, *rest)


def _depthwise(x: Array, weight: Array, down: Window, across: Window) -> Array:
    """Copy out only the taps across. Those down then lie in consecutive rows, which BLAS reads in place."""
    shifted = window_view(x, [Window(1), across])[:, :, 0].swapaxes(2, 3)
    (batch, channels, height, _, width), taps = shifted.shape, down.kernel * across.kernel
    matrices, count = weight.reshape(channels, 1, -1, taps), window_view(x, [down, across]).shape[4]
    result = np.empty((batch, channels, count, matrices.shape[2], width), x.dtype)
    for block in _blocks(channels, shifted.size):
        part = np.ascontiguousarray(shifted[:, block])
        rows = part.reshape(batch, part.shape[1], height * across.kernel, width)
        windows = sliding_window_view(rows, taps, axis=2)[:, :, :: down.stride * across.kernel].swapaxes(3, 4)
        np.matmul(matrices[block], windows, out=result[:, block])
    return result.swapaxes(2, 3).reshape(batch, len(weight), count, width)


def _add_bias(result: Array, bias: Array | None) -> Array:
    if bias is not None:
        result += on_channels(bias, result)
    return result
