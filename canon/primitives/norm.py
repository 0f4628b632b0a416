"""Normalisation. Each op works in at least float32, since a variance overflows float16."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from canon import limits
from canon.errors import InvalidOp
from canon.ir import sizes
from canon.ir.dtypes import FLOAT32, FLOAT64, Array, DType, is_float
from canon.ir.graph import Value
from canon.ir.sizes import Size
from canon.ir.types import TensorType, check_axes, common_dtype
from canon.primitives.base import NoOnnxForm, Primitive
from canon.primitives.onnx import Name, NodeWriter

if TYPE_CHECKING:
    from canon.builder import Builder


def working_dtype(dtype: DType) -> DType:
    return FLOAT64 if dtype == FLOAT64 else FLOAT32


def widened(dtype: DType) -> DType:
    """Narrower floats are summed and multiplied as float32. BLAS has none of them."""
    return FLOAT32 if is_float(dtype) and dtype.itemsize < 4 else dtype


def along(b: Builder, vector: Value, axis: int, rank: int) -> Value:
    """Shape a vector so that it broadcasts along one axis of a tensor of this rank."""
    return b.unsqueeze(vector, range(1, rank - axis))


def on_channels(vector: Array, x: Array) -> Array:
    return vector.reshape(-1, *(1,) * (x.ndim - 2))


def standardize(b: Builder, x: Value, axes: Sequence[int], epsilon: float) -> Value:
    """(x - mean) / sqrt(variance + epsilon), spelt as runtimes look for it when they fuse."""
    wide = b.create_cast(x, working_dtype(x.dtype))
    centred = wide - b.reduce("mean", wide, axes, keepdims=True)
    variance = b.reduce("mean", centred**2, axes, keepdims=True)
    if x.dtype == FLOAT64:  # A fused LayerNormalization would keep its epsilon in float32.
        return centred * (variance + epsilon) ** -0.5
    return b.create_cast(centred / b.sqrt(variance + epsilon), x.dtype)


def divide_by_rms(b: Builder, x: Value, axes: Sequence[int], epsilon: float) -> Value:
    """x / sqrt(mean(x ** 2) + epsilon), in at least float32, and spelt as runtimes look for it."""
    wide = b.create_cast(x, working_dtype(x.dtype))
    return wide / b.sqrt(b.reduce("mean", wide**2, axes, keepdims=True) + epsilon)


def _standardized(x: Array, axes: Sequence[int], epsilon: float) -> Array:
    if x.size == 0:
        return x.copy()
    centred: Array = x - x.mean(tuple(axes), working_dtype(x.dtype), keepdims=True)
    centred /= np.sqrt(np.square(centred).mean(tuple(axes), keepdims=True) + epsilon)
    return centred


def _channel_rule(x: TensorType, vectors: Sequence[TensorType], lowest_rank: int) -> TensorType:
    if not is_float(common_dtype(x, *vectors)) or x.rank < lowest_rank:
        raise InvalidOp(f"floats of rank {lowest_rank} or more are needed, not {x}")
    channels = x.shape[1]
    for vector in vectors:
        if vector.rank != 1:
            raise InvalidOp(f"one value for each channel of {x} is needed, not {vector}")
        channels = sizes.agree(channels, vector.shape[0], "the numbers of channels")
    return x.with_size(1, channels)


class BatchNorm(Primitive):
    """(x - mean) / sqrt(variance + epsilon) * scale + bias, with one of each for every index of axis 1."""

    epsilon: float

    def infer(self, x: TensorType, *vectors: TensorType) -> TensorType:
        if len(vectors) != 4:
            raise InvalidOp("batch normalisation takes a scale, a bias, a mean and a variance")
        return _channel_rule(x, vectors, 2)

    def evaluate(self, x: Array, *vectors: Array) -> Any:
        scale, bias, mean, variance = (on_channels(v.astype(working_dtype(x.dtype)), x) for v in vectors)
        factor = scale / np.sqrt(variance + self.epsilon)
        y = x * factor
        y += bias - mean * factor
        return y

    def to_onnx(self, out: NodeWriter, x: Name, *vectors: Name) -> Name:
        return out.node("BatchNormalization", x, *vectors, epsilon=out.exact(self.epsilon, x.dtype))

    def decompose(self, b: Builder, x: Value, *vectors: Value) -> Value:
        wide = working_dtype(x.dtype)
        scale, bias, mean, variance = (along(b, b.create_cast(v, wide), 1, x.rank) for v in vectors)
        factor = scale / b.sqrt(variance + self.epsilon)
        return b.create_cast(b.create_cast(x, wide) * factor + (bias - mean * factor), x.dtype)


class RowNorm(Primitive):
    """A norm over all the axes from `axis` on. The scale and the bias have the shape of those axes."""

    axis: int
    epsilon: float

    def infer(self, x: TensorType, scale: TensorType, bias: TensorType | None = None) -> TensorType:
        check_axes([self.axis], x.rank)
        inner = x.shape[self.axis :]
        for weight in (scale, bias or scale):
            if not is_float(common_dtype(x, weight)) or weight.rank != len(inner):
                raise InvalidOp(f"{weight} cannot scale the last {len(inner)} axes of {x}")
            inner = tuple(sizes.agree(*pair, "the normalised sizes") for pair in zip(inner, weight.shape, strict=True))
        return x.with_shape(x.shape[: self.axis] + inner)


class LayerNorm(RowNorm):
    """(x - mean) / sqrt(variance + epsilon) * scale + bias, over all the axes from `axis` on."""

    def evaluate(self, x: Array, scale: Array, bias: Array | None = None) -> Array:
        y = _standardized(x, range(self.axis, x.ndim), self.epsilon)
        y *= scale
        if bias is not None:
            y += bias
        return y

    def to_onnx(self, out: NodeWriter, x: Name, scale: Name, bias: Name | None = None) -> Name:
        if x.dtype == FLOAT64:
            raise NoOnnxForm("LayerNormalization takes its statistics in float32")
        return out.node("LayerNormalization", x, scale, bias, axis=self.axis - len(x.shape), epsilon=self.epsilon)

    def decompose(self, b: Builder, x: Value, scale: Value, bias: Value | None = None) -> Value:
        y = standardize(b, x, range(self.axis, x.rank), self.epsilon) * scale
        return y if bias is None else y + bias


class RmsNorm(RowNorm):
    """x / sqrt(mean(x ** 2) + epsilon) * scale, over all the axes from `axis` on."""

    def evaluate(self, x: Array, scale: Array) -> Any:
        if x.size == 0:
            return x.copy()
        squares = np.square(x, dtype=working_dtype(x.dtype))
        return x / np.sqrt(squares.mean(tuple(range(self.axis, x.ndim)), keepdims=True) + self.epsilon) * scale

    def to_onnx(self, out: NodeWriter, x: Name, scale: Name) -> Name:
        if x.dtype == FLOAT64:
            raise NoOnnxForm("RMSNormalization takes its statistics in float32")
        return out.node("RMSNormalization", x, scale, axis=self.axis - len(x.shape), epsilon=self.epsilon)

    def decompose(self, b: Builder, x: Value, scale: Value) -> Value:
        return b.create_cast(divide_by_rms(b, x, range(self.axis, x.rank), self.epsilon), x.dtype) * scale


class InstanceNorm(Primitive):
    """Standardize over all the axes from 2 on, then scale and shift each index of axis 1."""

    epsilon: float

    def infer(self, x: TensorType, scale: TensorType, bias: TensorType) -> TensorType:
        return _channel_rule(x, (scale, bias), 3)

    def evaluate(self, x: Array, scale: Array, bias: Array) -> Array:
        y = _standardized(x, range(2, x.ndim), self.epsilon)
        y *= on_channels(scale, x)
        y += on_channels(bias, x)
        return y

    def to_onnx(self, out: NodeWriter, x: Name, scale: Name, bias: Name) -> Name:
        return out.node("InstanceNormalization", x, scale, bias, epsilon=out.exact(self.epsilon, x.dtype))

    def decompose(self, b: Builder, x: Value, scale: Value, bias: Value) -> Value:
        y = standardize(b, x, range(2, x.rank), self.epsilon)
        return y * along(b, scale, 1, x.rank) + along(b, bias, 1, x.rank)


class LocalResponseNorm(Primitive):
    """x / (bias + alpha * s) ** beta, where s is the mean square of `size` neighbours along axis 1."""

    size: int
    alpha: float
    beta: float
    bias: float

    @property
    def _margins(self) -> tuple[int, int]:
        return (self.size - 1) // 2, self.size // 2

    def infer(self, x: TensorType) -> TensorType:
        if self.size < 1:
            raise InvalidOp(f"a window cannot have size {self.size}")
        return _channel_rule(x, (), 2)

    def evaluate(self, x: Array) -> Any:
        widths = [self._margins if axis == 1 else (0, 0) for axis in range(x.ndim)]
        squares = np.pad(np.square(x, dtype=working_dtype(x.dtype)), widths)
        total = sum(squares[:, start : start + x.shape[1]] for start in range(self.size))
        return x / (self.bias + self.alpha / self.size * total) ** self.beta

    def to_onnx(self, out: NodeWriter, x: Name) -> Name:
        if len(x.shape) < 3:
            raise NoOnnxForm("LRN needs a spatial axis")
        alpha, beta, bias = (out.exact(number, x.dtype) for number in (self.alpha, self.beta, self.bias))
        return out.node("LRN", x, size=self.size, alpha=alpha, beta=beta, bias=bias)

    def decompose(self, b: Builder, x: Value) -> Value:
        limits.check_parts(self.size, "channels in its window")
        wide = b.create_cast(x, working_dtype(x.dtype))
        squares = b.pad(wide * wide, {1: self._margins})
        first, *others = (squares[:, start : start + x.shape[1]] for start in range(self.size))
        return b.create_cast(wide / (sum(others, first) * (self.alpha / self.size) + self.bias) ** self.beta, x.dtype)

    def flops(self, operands: Sequence[TensorType], results: Sequence[TensorType]) -> Size:
        return results[0].numel * (2 * self.size + 3)
