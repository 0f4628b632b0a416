"""ONNX as tract reads it. The file still means to any other runtime what the graph does."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from canon.formats.onnx.writer import Name, OnnxWriter
from canon.ir import sizes
from canon.ir.dtypes import BOOL, FLOAT16, FLOAT32, INT32, INT64, DType, is_integer
from canon.ir.types import TensorType
from canon.ir.weights import first_elements, holds_only
from canon.primitives import elementwise as ew
from canon.primitives.base import NoOnnxForm
from canon.primitives.indexing import GatherND, ScatterND
from canon.primitives.recurrent import Recurrent
from canon.primitives.reduce import Reduce


class TractWriter(OnnxWriter):
    def cast(self, x: Name, dtype: DType) -> Name:
        """A Cast to int64 gives tract's type for symbolic sizes (onnx/src/ops/cast.rs), which few of its ops take."""
        if dtype == INT64 != x.dtype and x.weight is None:
            return self.node("CastLike", x, self.const(0), dtype=INT64)
        return super().cast(x, dtype)


form = TractWriter.form


def _uniform(x: Name) -> float | None:
    """Give the one number that a constant holds."""
    if x.weight is None or not x.weight.size:
        return None
    number: float = first_elements(x.weight, 1).item()
    return number if holds_only(x.weight, number) else None


@form(ew.Mul)
def _multiply(op: ew.Mul, out: OnnxWriter, x: Name, y: Name) -> Name:
    """x * x becomes a square, which takes no integers, and whose mean is taken in float32."""
    if x is y and (is_integer(x.dtype) or x.dtype.itemsize == 8):
        zero = out.const(0, x.dtype)
        return out.node("Sub", zero, out.node("Mul", x, out.node("Sub", zero, x)))
    return op.to_onnx(out, x, y)


@form(ew.Pow)
def _power(op: ew.Pow, out: OnnxWriter, x: Name, y: Name) -> Name:
    if x.dtype.itemsize == 8 and _uniform(y) == 2:
        raise NoOnnxForm("tract takes the mean of squares in float32")
    return op.to_onnx(out, x, y)


@form(ew.Div)
def _divide(op: ew.Div, out: OnnxWriter, x: Name, y: Name) -> Name:
    """It shifts integers where it can, which rounds down."""
    divisor = _uniform(y)
    if divisor and is_integer(x.dtype) and int(divisor).bit_count() == 1:
        x = out.node("Sub", x, out.node("Mod", x, y, fmod=1))
    return op.to_onnx(out, x, y)


def _like(old: Name, new: Name) -> Name:
    """Let a step's result stand for an operand, whose shape a primitive's form may ask for."""
    new.type = TensorType(new.dtype, old.shape)
    return new


@form(Recurrent)
def _recurrent(op: Recurrent, out: OnnxWriter, *operands: Name) -> Sequence[Name]:
    """Its first state is float32 whatever the rest is."""
    if operands[0].dtype != FLOAT16:
        return op.to_onnx(out, *operands)
    wide = [_like(x, out.cast(x, FLOAT32)) if x.dtype == FLOAT16 else x for x in operands]
    return [out.cast(result, FLOAT16) for result in op.to_onnx(out, *wide)]


@form(Reduce)
def _reduce(op: Reduce, out: OnnxWriter, x: Name) -> Name:
    """A sum along the last axis ends the process if that is empty."""
    rank = len(x.shape)
    if op.how == "sum" and op.axes == (rank - 1,) and not sizes.at_most(1, x.shape[-1]):
        x = out.node("Pad", x, out.const([0] * (2 * rank - 1) + [1]))
    return op.to_onnx(out, x)


@form(ew.Equal)
def _equal(op: ew.Equal, out: OnnxWriter, x: Name, y: Name) -> Name:
    """It compares no bools."""
    return op.to_onnx(out, *(out.cast(operand, INT32) if x.dtype == BOOL else operand for operand in (x, y)))


@form(GatherND)
@form(ScatterND)
def _by_rows(op: GatherND | ScatterND, out: OnnxWriter, x: Name, index: Name, *updates: Name) -> Name:
    """A negative index ends the process."""
    depth = index.shape[-1]
    assert isinstance(depth, int)
    if index.constant is None or (index.constant < 0).any():
        if not all(isinstance(size, int) for size in x.shape[:depth]):
            raise NoOnnxForm(f"tract's {op.kind} takes no index that may count from the end of a dynamic size")
        index = out.node("Mod", index, out.const(np.array(x.shape[:depth]), index.dtype))
    return op.to_onnx(out, x, index, *updates)
