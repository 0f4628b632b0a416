"""The passage between a complex tensor and its two real parts.

These ops cancel one another when complex tensors are split. They remain only at a model's complex inputs and outputs.
"""

from __future__ import annotations

import numpy as np

from canon.builder import Builder
from canon.errors import InvalidOp
from canon.ir import sizes
from canon.ir.dtypes import FLOAT32, FLOAT64, Array, is_complex, part_dtype
from canon.ir.graph import Value
from canon.ir.types import TensorType, broadcast_shapes, common_dtype
from canon.primitives.base import NoOnnxForm, Primitive
from canon.primitives.onnx import Name, NodeWriter


class Complex(Primitive):
    """A complex tensor from two parts of one shape. Without the second, it is known to be real."""

    def infer(self, real: TensorType, *imaginary: TensorType) -> TensorType:
        if common_dtype(real, *imaginary) not in (FLOAT32, FLOAT64):
            raise InvalidOp(f"the parts of a complex tensor must be float32 or float64, not {real}")
        shape = real.shape
        for other in imaginary:
            shape = tuple(sizes.agree(m, n, "the parts' sizes") for m, n in zip(shape, other.shape, strict=True))
        return TensorType(np.promote_types(real.dtype, np.complex64), shape)

    def evaluate(self, real: Array, imaginary: Array | float = 0.0) -> Array:
        result = real.astype(np.promote_types(real.dtype, np.complex64))
        result.imag = imaginary
        return result

    def to_onnx(self, out: NodeWriter, *parts: Name) -> Name:
        raise NoOnnxForm(
            "an output is complex, and runtimes have no complex tensors: give float pairs, as paddle.as_real does"
        )


class Part(Primitive):
    """The real or the imaginary part."""

    imaginary: bool = False

    def infer(self, z: TensorType) -> TensorType:
        if not is_complex(z.dtype):
            raise InvalidOp(f"a complex tensor is needed, not {z}")
        return z.with_dtype(part_dtype(z.dtype))

    def evaluate(self, z: Array) -> Array:
        return z.imag if self.imaginary else z.real

    def to_onnx(self, out: NodeWriter, z: Name) -> Name:
        raise NoOnnxForm(
            "an input is complex, and runtimes have no complex tensors: take float pairs, as paddle.as_complex does"
        )

    def shortcut(self, z: Value) -> Value | None:
        given = z.producer.inputs if isinstance(z.producer.op, Complex) else ()
        return given[self.imaginary] if self.imaginary < len(given) else None


def from_parts(b: Builder, *given: Value) -> Value:
    """Give the complex tensor with this real part and, if there is one, this imaginary part. They are broadcast."""
    shape = broadcast_shapes(*(part.shape for part in given))
    return b.create_base_op(Complex, [part if part.shape == shape else b.expand(part, shape) for part in given])


def real_part(b: Builder, z: Value) -> Value:
    return b.create_base_op(Part, [z])


def imaginary_part(b: Builder, z: Value) -> Value:
    return b.create_base_op(Part, [z], imaginary=True)


def parts(b: Builder, z: Value) -> tuple[Value, Value]:
    return real_part(b, z), imaginary_part(b, z)


def conjugate(b: Builder, z: Value) -> Value:
    return from_parts(b, real_part(b, z), -imaginary_part(b, z))


def is_real(z: Value) -> bool:
    """Whether the imaginary part is known to be zero, which saves half of the work on it."""
    if (array := z.constant) is not None:
        return not array.imag.any()
    return isinstance(z.producer.op, Complex) and len(z.producer.inputs) == 1
