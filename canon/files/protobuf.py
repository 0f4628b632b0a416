"""Protobuf message classes from a few lines of schema, so that neither Paddle nor `onnx` has to be imported."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from types import SimpleNamespace
from typing import NamedTuple

# The bytes that a field takes, by its wire type.
_FIXED_WIDTHS = {1: 8, 5: 4}


def messages(package: str, schema: Mapping[str, str]) -> SimpleNamespace:
    """Make a proto2 class for each entry, whose fields read `NUMBER TYPE NAME, ...`; `TYPE*` is repeated."""
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    proto = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name=f"{package}.proto", package=package)
    for message_name, fields in schema.items():
        message = file.message_type.add(name=message_name)
        for number, type_, name in map(str.split, fields.split(",")):
            label = proto.LABEL_REPEATED if type_.endswith("*") else proto.LABEL_OPTIONAL
            field = message.field.add(name=name, number=int(number), label=label)
            if (type_ := type_.removesuffix("*")) in schema:
                field.type, field.type_name = proto.TYPE_MESSAGE, f".{package}.{type_}"
            else:
                field.type = getattr(proto, f"TYPE_{type_.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    descriptors = {name: pool.FindMessageTypeByName(f"{package}.{name}") for name in schema}
    return SimpleNamespace(**{name: message_factory.GetMessageClass(d) for name, d in descriptors.items()})


def field_header(number: int, length: int) -> bytes:
    """Give the bytes that open a length-delimited field, so that its content can be streamed after them."""
    header = bytearray()
    for value in (number << 3 | 2, length):
        while value > 0x7F:
            header.append(value & 0x7F | 0x80)
            value >>= 7
        header.append(value)
    return bytes(header)


class Field(NamedTuple):
    """Where one field of a message lies."""

    number: int
    start: int
    # Where its content starts, if it is length-delimited, and otherwise its end.
    content: int
    end: int


def fields(data: memoryview, start: int, end: int) -> Iterator[Field]:
    """Find the fields of the message in `data[start:end]`, without reading their content."""
    while start < end:
        key, content = _varint(data, start)
        wire_type = key & 7
        if wire_type == 2:
            length, content = _varint(data, content)
        elif wire_type == 0:
            length, content = 0, _varint(data, content)[1]
        elif wire_type in _FIXED_WIDTHS:
            length, content = 0, content + _FIXED_WIDTHS[wire_type]
        else:
            raise ValueError(f"there is no wire type {wire_type}")
        if content + length > end:
            raise ValueError("a field runs past the end of its message")
        yield Field(key >> 3, start, content, content + length)
        start = content + length


def _varint(data: memoryview, start: int) -> tuple[int, int]:
    """Give the number at `start`, and the position after it."""
    value = 0
    for count, byte in enumerate(data[start : start + 10]):
        value |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return value, start + count + 1
    raise ValueError("a number does not end")
