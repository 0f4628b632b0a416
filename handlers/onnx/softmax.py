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
    return b.reshape(b.create_softmax(_rows(b, x, axis), log=log), x.shape)


@handler(onnx("Hardmax"))
def hardmax(b: Builder, x: Value, *, axis: int = -1) -> Value:
    axis = normalize_axis(axis, x.rank)
    positions = b.unsqueeze(b.arange(x.shape[axis]), range(1, x.rank - axis))
    return b.create_cast(b.equal(b.arg_reduce("max", x, axis, keepdims=True), positions), x.dtype)


@handler(onnx("Hardmax", until=12))
def hardmax_of_rows(b: Builder, x: Value, *, axis: int = 1) -> Value:
    return b.reshape(hardmax(b, _rows(b, x, axis)), x.shape)


def _rows(b: Builder, x: Value, axis: int) -> Value:
    axis = normalize_axis(axis, x.rank)
    return b.reshape(x, [*x.shape[:axis], sizes.product(x.shape[axis:])])
