"""Activations that runtimes have kernels for. Each also says what it is in plain arithmetic."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from canon.errors import InvalidOp
from canon.ir import sizes
from canon.ir.dtypes import Array
from canon.ir.graph import Value
from canon.ir.types import TensorType
from canon.primitives.elementwise import FloatFunction
from canon.primitives.erf import erf
from canon.primitives.onnx import Name, NodeWriter
from canon.primitives.transcendental import Transcendental

if TYPE_CHECKING:
    from canon.builder import Builder

_GELU_LINEAR = math.sqrt(2 / math.pi)
_GELU_CUBIC = 0.044715


class Gelu(FloatFunction):
    """x times the normal distribution function of x, or with `approximate`, the tanh formula for it."""

    approximate: bool = False

    def evaluate(self, x: Array) -> Any:
        cubic = _GELU_LINEAR * _GELU_CUBIC
        odd = np.tanh(x * (x * x * cubic + _GELU_LINEAR)) if self.approximate else erf(x / 2**0.5)
        odd += 1
        odd *= 0.5
        odd *= x
        return odd

    def to_onnx(self, out: NodeWriter, x: Name) -> Name:
        return out.node("Gelu", x, approximate="tanh" if self.approximate else None)

    def decompose(self, b: Builder, x: Value) -> Value:
        # Runtimes recognise these two spellings, and fuse them again.
        if self.approximate:
            return x * 0.5 * twice_gelu_gate(b, x)
        return x * (b.erf(x / math.sqrt(2)) + 1) * 0.5


def twice_gelu_gate(b: Builder, x: Value) -> Value:
    """The tanh formula for twice the normal distribution function."""
    return b.tanh((x + x**3 * _GELU_CUBIC) * _GELU_LINEAR) + 1


class HardSigmoid(FloatFunction):
    """alpha * x + beta, clipped to [0, 1]."""

    alpha: float = 0.2
    beta: float = 0.5

    def evaluate(self, x: Array) -> Any:
        return _hard_sigmoid(x, self.alpha, self.beta)

    def decompose(self, b: Builder, x: Value) -> Value:
        return b.clip(x * self.alpha + self.beta, 0, 1)


class HardSwish(FloatFunction):
    """x * clip(x / 6 + 1 / 2, 0, 1)."""

    def evaluate(self, x: Array) -> Any:
        gate = _hard_sigmoid(x, 1 / 6, 0.5)
        gate *= x
        return gate

    def decompose(self, b: Builder, x: Value) -> Value:
        return x * b.create_base_op(HardSigmoid, [x], alpha=1 / 6, beta=0.5)


class LeakyRelu(FloatFunction):
    """x, but alpha * x where x is negative."""

    alpha: float = 0.01

    def evaluate(self, x: Array) -> Any:
        return np.maximum(x, x * self.alpha) if 0 < self.alpha <= 1 else _leak(x, self.alpha)

    def decompose(self, b: Builder, x: Value) -> Value:
        return b.where(x < 0, x * self.alpha, x)


class PRelu(FloatFunction):
    """x, but slope * x where x is negative. The slope broadcasts to x."""

    def infer(self, *operands: TensorType) -> TensorType:
        x, slope = operands
        shape = super().infer(x, slope).shape
        if len(shape) != x.rank or any(map(sizes.differ, shape, x.shape)):
            raise InvalidOp(f"the slope {slope} must broadcast to {x}")
        return x

    def evaluate(self, x: Array, slope: Array) -> Any:
        return _leak(x, slope)

    def decompose(self, b: Builder, x: Value, slope: Value) -> Value:
        return b.where(x < 0, x * slope, x)


class Elu(FloatFunction):
    """x, but alpha * (exp(x) - 1) where x is negative."""

    alpha: float = 1.0

    def evaluate(self, x: Array) -> Any:
        return np.maximum(x, 0) + self.alpha * np.expm1(np.minimum(x, 0))

    def decompose(self, b: Builder, x: Value) -> Value:
        return b.where(x < 0, (b.exp(x) - 1) * self.alpha, x)


class Softplus(FloatFunction):
    """log(1 + exp(x)), without overflow."""

    def evaluate(self, x: Array) -> Any:
        return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))

    def decompose(self, b: Builder, x: Value) -> Value:
        return b.relu(x) + b.create_base_op(Transcendental, [b.exp(-b.abs(x))], name="log1p")


def _hard_sigmoid(x: Array, alpha: float, beta: float) -> Any:
    line = np.asarray(x * alpha)
    line += beta
    return np.clip(line, 0, 1, out=line)


def _leak(x: Array, slope: Array | float) -> Any:
    # Several times faster than `np.where`, whose branch cannot be predicted.
    return np.maximum(x, 0) + np.minimum(x, 0) * slope
