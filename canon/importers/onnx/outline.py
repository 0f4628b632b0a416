"""Parses an ONNX file but for its large tensors, which stay where they are in the memory-mapped file."""

from __future__ import annotations

from typing import Any

from canon import limits
from canon.files.memory_map import release_in_time
from canon.files.onnx_proto import onnx_messages
from canon.files.protobuf import field_header, fields
from canon.files.source import File

# A field up to this size is copied, whatever it holds.
_SMALL_BYTES = 16 << 10
# The ways to a tensor: for each message, the numbers and types of the fields that may hold one.
_LEADS_TO = {
    "Model": {7: "Graph", 25: "Function"},
    "Graph": {1: "Node", 5: "Tensor"},
    "Function": {7: "Node"},
    "Node": {5: "Attribute"},
    "Attribute": {5: "Tensor", 6: "Graph"},
    "Tensor": {},
}
# `raw_data`; and `float_data` and `double_data`, whose packed bytes are the same.
_ELEMENT_FIELDS = (9, 4, 10)


def parse_outline(file: File) -> Any:
    """Give the model's message, in which a large tensor has a `span` in place of its elements."""
    outline = _outline(file.data, "Model", 0, len(file.data))
    limits.check_program(file.name, sum(map(len, outline)))
    return onnx_messages().Model.FromString(b"".join(outline))


def _outline(data: memoryview, message: str, start: int, end: int) -> list[bytes | memoryview]:
    pieces: list[bytes | memoryview] = []
    for field in fields(data, start, end):
        length = field.end - field.content
        inner = _LEADS_TO[message].get(field.number)
        if length > _SMALL_BYTES and inner:
            content = _outline(data, inner, field.content, field.end)
            pieces += [data[start : field.start], field_header(field.number, sum(map(len, content))), *content]
            start = field.end
        elif length > _SMALL_BYTES and message == "Tensor" and field.number in _ELEMENT_FIELDS:
            span = onnx_messages().Tensor(span=[field.content, field.end]).SerializeToString()
            pieces += [data[start : field.start], span]
            start = field.end
            release_in_time(data, 0)
    return [*pieces, data[start:end]]
