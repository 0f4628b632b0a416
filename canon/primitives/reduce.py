"""Ops that combine the elements along axes."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import numpy as np

from canon.errors import InvalidOp
from canon.ir import sizes
from canon.ir.dtypes import BOOL, INT32, INT64, Array, DType, highest, is_float, is_inexact, lowest
from canon.ir.graph import Value
from canon.ir.sizes import Size
from canon.ir.types import Shape, TensorType, check_axes
from canon.primitives.base import NoOnnxForm, Primitive
from canon.primitives.norm import widened
from canon.primitives.onnx import Name, NodeWriter
from canon.primitives.scan import running_product

if TYPE_CHECKING:
    from canon.builder import Builder

Reduction: TypeAlias = Literal["sum", "mean", "max", "min", "prod"]

_ON_SIZES: dict[str, Callable[[Size, Size], Size]] = {
    "sum": operator.add,
    "prod": operator.mul,
    "max": sizes.maximum,
    "min": sizes.minimum,
}


def _reduced(x: TensorType, axes: Sequence[int], keepdims: bool) -> TensorType:
    check_axes(axes, x.rank)
    return x.with_shape(1 if i in axes else s for i, s in enumerate(x.shape) if keepdims or i not in axes)


class Reduce(Primitive):
    """Reduce the listed axes, in x's own dtype."""

    how: Reduction
    axes: tuple[int, ...]
    keepdims: bool = False
    # Whether an integer sum or product may wrap, or pass the 2 ** 53 up to which a float64 is exact.
    huge: bool = False

    def infer(self, x: TensorType) -> TensorType:
        if (self.how == "mean" and not is_inexact(x.dtype)) or (x.dtype == BOOL and self.how in ("sum", "prod")):
            raise InvalidOp(f"the {self.how} of {x} is not defined")
        result = _reduced(x, self.axes, self.keepdims)
        known = [element for element in x.content or () if element is not None]
        if known and len(known) == x.numel and result.numel == 1 and x.dtype in (INT32, INT64):
            return replace(result, content=(functools.reduce(_ON_SIZES[self.how], known),))
        return result

    def evaluate(self, x: Array) -> Any:
        if self.how == "max":
            return x.max(self.axes, keepdims=self.keepdims, initial=lowest(x.dtype))
        if self.how == "min":
            return x.min(self.axes, keepdims=self.keepdims, initial=highest(x.dtype))
        combine: Any = np.multiply if self.how == "prod" else np.add
        total = combine.reduce(x, self.axes, widened(x.dtype), keepdims=self.keepdims)
        return total / math.prod(x.shape[axis] for axis in self.axes) if self.how == "mean" else total

    def may_average_nothing(self, shape: Shape) -> bool:
        """Tell whether this is a mean along an axis that may be empty, which gives NaN."""
        return self.how == "mean" and not all(sizes.at_most(1, shape[axis]) for axis in self.axes)

    def to_onnx(self, out: NodeWriter, x: Name) -> Name:
        if self.how == "mean" and any(x.shape[axis] == 0 for axis in self.axes):
            raise NoOnnxForm("ONNX does not say what the mean of nothing is")
        return out.node(f"Reduce{self.how.title()}", x, axes=self.axes, keepdims=self.keepdims)

    def decompose(self, b: Builder, x: Value) -> Value | None:
        if self.how == "mean":
            total = b.reduce("sum", b.create_cast(x, widened(x.dtype)), self.axes, self.keepdims)
            return b.create_cast(total / sizes.product(x.shape[axis] for axis in self.axes), x.dtype)
        if not self.huge or self.how in ("max", "min"):
            return None
        return self.by_running_results(b, x)

    def extended(self, b: Builder, x: Value, axis: int, held: DType | None = None) -> Value:
        """Give x with a neutral element at the end of an axis. `held` is the dtype that a runtime keeps x in."""
        dtype = x.dtype if held is None else held
        neutral = {"sum": 0, "prod": 1, "max": lowest(dtype), "min": highest(dtype)}[self.how]
        return b.concat([x, b.full(x.type.with_size(axis, 1).shape, neutral, x.dtype)], axis)

    def by_running_results(self, b: Builder, x: Value) -> Value:
        """Take the last running sum or product, which is exact."""
        for axis in reversed(self.axes):
            if not sizes.at_most(1, x.shape[axis]):
                x = self.extended(b, x, axis)
            running = b.cumsum(x, axis) if self.how == "sum" else running_product(b, x, axis)
            x = b.gather(running, b.create_const([-1] if self.keepdims else -1, INT64), axis)
        return x

    def shortcut(self, x: Value) -> Value | None:
        return None if self.axes else x

    def flops(self, operands: Sequence[TensorType], results: Sequence[TensorType]) -> Size:
        return operands[0].numel


class ArgReduce(Primitive):
    """The int64 index of the first largest or smallest element along an axis."""

    how: Literal["max", "min"]
    axis: int
    keepdims: bool = False

    def infer(self, x: TensorType) -> TensorType:
        return _reduced(x, [self.axis], self.keepdims).with_dtype(INT64)

    def evaluate(self, x: Array) -> Any:
        return (x.argmax if self.how == "max" else x.argmin)(self.axis, keepdims=self.keepdims)

    def to_onnx(self, out: NodeWriter, x: Name) -> Name:
        return out.node(f"Arg{self.how.title()}", x, axis=self.axis, keepdims=self.keepdims)

    def flops(self, operands: Sequence[TensorType], results: Sequence[TensorType]) -> Size:
        return operands[0].numel


class CumSum(Primitive):
    axis: int
    exclusive: bool = False
    reverse: bool = False

    def infer(self, x: TensorType) -> TensorType:
        check_axes([self.axis], x.rank)
        return x.with_shape(x.shape)

    def evaluate(self, x: Array) -> Array:
        rows = np.moveaxis(x, self.axis, 0)[:: -1 if self.reverse else 1]
        sums = np.cumsum(rows, 0, widened(x.dtype))
        if self.exclusive:
            sums = np.concatenate([np.zeros_like(sums[:1]), sums[:-1]])
        return np.moveaxis(sums[:: -1 if self.reverse else 1], 0, self.axis)

    def to_onnx(self, out: NodeWriter, x: Name) -> Name:
        return out.node("CumSum", x, out.const(self.axis), exclusive=self.exclusive, reverse=self.reverse)


class Softmax(Primitive):
    """Softmax along one axis, or its logarithm."""

    axis: int
    log: bool = False

    def infer(self, x: TensorType) -> TensorType:
        check_axes([self.axis], x.rank)
        if not is_float(x.dtype):
            raise InvalidOp(f"softmax takes floats, not {x}")
        return x.with_shape(x.shape)

    def evaluate(self, x: Array) -> Any:
        shifted = x.astype(widened(x.dtype), copy=False)
        shifted = shifted - shifted.max(self.axis, keepdims=True, initial=-np.inf)
        powers = np.exp(shifted)
        total = powers.sum(self.axis, keepdims=True)
        return shifted - np.log(total) if self.log else np.divide(powers, total, out=powers)

    def to_onnx(self, out: NodeWriter, x: Name) -> Name:
        if out.opset < 13 and any(size != 1 for size in x.shape[self.axis + 1 :]):
            raise NoOnnxForm("before opset 13, Softmax takes all the axes from `axis` on as one")
        return out.node("LogSoftmax" if self.log else "Softmax", x, axis=self.axis)

    def decompose(self, b: Builder, x: Value) -> Value:
        if self.axis != x.rank - 1:
            return b.swap_axes(b.create_softmax(b.swap_axes(x, self.axis, -1), -1, log=self.log), self.axis, -1)
        shifted = x - b.reduce("max", x, [-1], keepdims=True)
        powers = b.exp(shifted)
        total = b.reduce("sum", powers, [-1], keepdims=True)
        return shifted - b.log(total) if self.log else powers / total
