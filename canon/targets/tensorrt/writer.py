"""ONNX in the dtypes that TensorRT has. It is checked on onnxruntime, so it keeps to that one's kernels too."""

from __future__ import annotations

import functools

from canon.formats.onnx.signatures import Signature
from canon.formats.onnx.writer import Name, OnnxWriter
from canon.ir.dtypes import FLOAT32, is_float
from canon.primitives.indexing import NonZero
from canon.targets.onnxruntime.kernels import OnnxRuntimeWriter

_TAKE_ANY_DTYPE = ("Cast", "DequantizeLinear", "QuantizeLinear")
_TAKE_BOOL = (
    *("And", "Concat", "ConstantOfShape", "Expand", "Flatten", "Gather", "GatherElements", "GatherND", "Identity"),
    *("If", "Loop", "Not", "Or", "Reshape", "ReverseSequence", "Shape", "Size", "Slice", "Split", "Squeeze", "Tile"),
    *("Transpose", "Trilu", "Unsqueeze", "Where", "Xor"),
)
_NUMBERS = {"float32", "float16", "bfloat16", "int32", "int64"}


@functools.cache
def _signature(op_type: str, opset: int) -> Signature | None:
    """The writer then widens bools and narrow integers to a dtype that the op takes."""
    form = OnnxRuntimeWriter.signature(op_type, opset)
    if form is None or op_type in _TAKE_ANY_DTYPE:
        return form
    return form.narrowed(_NUMBERS | {"bool"} if op_type in _TAKE_BOOL else _NUMBERS)


class TensorRtWriter(OnnxRuntimeWriter):
    reader = "TensorRT"
    signature = staticmethod(_signature)


@TensorRtWriter.form(NonZero)
def _nonzero(op: NonZero, out: OnnxWriter, x: Name) -> Name:
    if is_float(x.dtype):
        return op.to_onnx(out, x)
    floats = out.cast(x, FLOAT32)
    floats.type = x.type and x.type.with_dtype(FLOAT32)
    return op.to_onnx(out, floats)
