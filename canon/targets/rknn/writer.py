"""ONNX in the dtypes that RKNN computes on."""

from __future__ import annotations

import functools

from canon.formats.onnx.signatures import Signature, signature
from canon.formats.onnx.writer import OnnxWriter

_TAKE_CODES = ("Cast", "DequantizeLinear", "QuantizeLinear")
_DTYPES = ("float32", "float16", "int32", "int64", "bool")
# The compiler dies of a division by zero on a choice of int32.
_CHOOSABLE = ("float32", "float16", "int64", "bool")


@functools.cache
def _signature(op_type: str, opset: int) -> Signature | None:
    form = signature(op_type, opset)
    if form is None or op_type in _TAKE_CODES:
        return form
    return form.narrowed(_CHOOSABLE if op_type == "Where" else _DTYPES)


class RknnWriter(OnnxWriter):
    reader = "RKNN"
    signature = staticmethod(_signature)
