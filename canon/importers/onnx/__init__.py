"""Reads an ONNX file. Its modules are imported only for such a file, and none of them needs the `onnx` package."""

from __future__ import annotations

from canon.files.source import Source
from canon.importers.recognise import is_onnx_model
from canon.ir.graph import Graph
from canon.registry import importer


@importer("onnx", is_onnx_model)
def read_onnx(source: Source) -> Graph:
    from canon.importers.onnx.model import read_model

    return read_model(source)
