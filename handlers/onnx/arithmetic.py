"""Arithmetic, element by element."""

from __future__ import annotations

from canon.builder import Builder
from canon.ir.graph import Value
from canon.registry import handler, onnx


@handler(onnx("Add"))
def add(b: Builder, x: Value, y: Value) -> Value:
    return x + y


@handler(onnx("Sub"))
def sub(b: Builder, x: Value, y: Value) -> Value:
    return x - y


@handler(onnx("Mul"))
def mul(b: Builder, x: Value, y: Value) -> Value:
    return x * y
