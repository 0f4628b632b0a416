"""Parses an ONNX file but for its large tensors, which stay where they are in the memory-mapped file."""

from __future__ import annotations

import re
from typing import Any

from canon import limits
from canon.errors import ModelError
from canon.files.memory_map import release_in_time
from canon.files.onnx_proto import onnx_messages
from canon.files.protobuf import field_header, fields
from canon.files.source import File

# A field up to this size is copied, whatever it holds.
_SMALL_BYTES = 2 << 10
# The ways to a tensor: for each message, the numbers and types of the fields that may hold one.
_LEADS_TO = {
    "Model": {7: "Graph", 25: "Function"},
    "Graph": {1: "Node", 5: "Tensor"},
    "Function": {7: "Node", 11: "Attribute"},
    "Node": {5: "Attribute"},
    "Attribute": {5: "Tensor", 6: "Graph"},
    "Tensor": {},
}
# `raw_data`; and `float_data` and `double_data`, whose packed bytes are the same.
RAW_FIELDS = (9, 4, 10)
# `int32_data`, `int64_data` and `uint64_data`.
_VARINT_FIELDS = (5, 7, 11)
_SPAN_FIELD = 2047
# The bytes that open that field. A message without them holds no span.
_SPAN_KEY = re.compile(b"\xf8\x7f")


def parse_outline(file: File) -> Any:
    """Give the model's message, in which a large tensor has a `span` in place of its elements."""
    pieces = _outline(file.data, "Model", 0, len(file.data))
    limits.check_program(file.name, sum(map(len, pieces)))
    outline = bytearray()
    for piece in pieces:
        outline += piece
        release_in_time(piece, len(piece))
    return onnx_messages().Model.FromString(memoryview(outline))


def _outline(data: memoryview, message: str, start: int, end: int) -> list[bytes | memoryview]:
    pieces: list[bytes | memoryview] = []
    for field in fields(data, start, end):
        length = field.end - field.content
        inner = _LEADS_TO[message].get(field.number)
        if length > _SMALL_BYTES and inner:
            content = _outline(data, inner, field.content, field.end)
            pieces += [data[start : field.start], field_header(field.number, sum(map(len, content))), *content]
            start = field.end
        elif length > _SMALL_BYTES and message == "Tensor" and field.number in (*RAW_FIELDS, *_VARINT_FIELDS):
            span = onnx_messages().Tensor(span=[field.number, field.content, field.end]).SerializeToString()
            pieces += [data[start : field.start], span]
            start = field.end
            release_in_time(data, 0)
    return [*pieces, data[start:end]]


def serialize_whole(model: Any, file: File) -> list[bytes | memoryview]:
    """Give the bytes of an outline, which may have been changed, with its tensors' elements as views of the file."""
    outline = memoryview(model.SerializeToString())
    return _whole(outline, "Model", 0, len(outline), file.data)


def _whole(outline: memoryview, message: str, start: int, end: int, data: memoryview) -> list[bytes | memoryview]:
    pieces: list[bytes | memoryview] = []
    span = []
    for field in fields(outline, start, end):
        inner = _LEADS_TO[message].get(field.number)
        if inner and _SPAN_KEY.search(outline, field.content, field.end):
            content = _whole(outline, inner, field.content, field.end, data)
            pieces += [outline[start : field.start], field_header(field.number, sum(map(len, content))), *content]
            start = field.end
        elif message == "Tensor" and field.number == _SPAN_FIELD:
            span += onnx_messages().Tensor.FromString(outline[field.start : field.end]).span
            pieces.append(outline[start : field.start])
            start = field.end
    for number, first, last in zip(span[::3], span[1::3], span[2::3], strict=True):
        pieces += [field_header(number, last - first), data[first:last]]
    return [*pieces, outline[start:end]]


def text(string: str | bytes) -> str:
    """Protobuf gives bytes for a string that is not UTF-8. Decoding those raises a ValueError."""
    return string if isinstance(string, str) else string.decode()


def domain_of(message: Any) -> str:
    return "" if message.domain == "ai.onnx" else text(message.domain)


def damaged(file: str, cause: str) -> ModelError:
    return ModelError(f"{file} is truncated or damaged: {cause}", "download it again, or export the model again")
