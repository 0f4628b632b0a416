"""Ops that compute nothing."""

from __future__ import annotations

from typing import Any, NoReturn

from canon.builder import Builder
from canon.errors import Unsupported
from canon.registry import handler, onnx


@handler(onnx("Identity"))
def identity(b: Builder, x: Any) -> Any:
    return x


@handler(onnx("Constant"))
def constant(b: Builder) -> NoReturn:
    """The importer makes a weight of every constant that holds numbers."""
    raise Unsupported("it holds strings, and canon computes only on numbers", "start the model after it, with --inputs")
