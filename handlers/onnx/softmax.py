"""Softmax and its relatives. Up to opset 12 they work on all the axes from `axis` on, taken as one."""

from __future__ import annotations

from canon.builder import Builder
from canon.ir import sizes
from canon.ir.graph import Value
from canon.ir.types import normalize_axis
from canon.registry import fixed, handler, onnx


@handler(onnx("Softmax", log=fixed(False)), onnx("LogSoftmax", log=fixed(True)))
def softmax(b: Builder, x: Value, *, axis: int = -1, log: bool) -> Value:
    return b.create_softmax(x, axis, log=log)


@handler(onnx("Softmax", until=12, log=fixed(False)), onnx("LogSoftmax", until=12, log=fixed(True)))
def softmax_of_rows(b: Builder, x: Value, *, axis: int = 1, log: bool) -> Value:
    axis = normalize_axis(axis, x.rank)
    rows = b.reshape(x, [*x.shape[:axis], sizes.product(x.shape[axis:])])
    return b.reshape(b.create_softmax(rows, log=log), x.shape)
