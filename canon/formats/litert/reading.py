"""Reads a file's tables and its interface, without LiteRT."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from flatbuffers import number_types
from flatbuffers.table import Table

from canon.formats.base import Interface, Port
from canon.formats.litert.schema import IDENTIFIER, TABLES, TENSOR_TYPES, slots
from canon.ir.dtypes import FLOAT32, as_dtype
from canon.metadata import CHANNELS_LAST_KEY, GOAL_KEY, TARGET_KEY

# In JSON, the scale and the zero point of each input and output that is float32 in the model, and 8 bits in the file.
QUANTIZED_KEY = "canon.quantized_io"
_DTYPES = {code: name for name, code in TENSOR_TYPES.items()}


class Record:
    """One table, whose fields have the names of `schema.TABLES`."""

    def __init__(self, data: Any, position: int, kind: str) -> None:
        self._table, self._slots = Table(data, position), slots(TABLES[kind])

    @classmethod
    def root(cls, data: Any) -> Record:
        return cls(data, Table(data, 0).Indirect(0), "Model")

    def _offset(self, name: str) -> int:
        offset: int = self._table.Offset(4 + 2 * self._slots[name][0])
        return offset

    def has(self, name: str) -> bool:
        return self._offset(name) != 0

    def number(self, name: str) -> int:
        flags = getattr(number_types, f"{self._slots[name][1]}Flags")
        return int(self._table.Get(flags, self._table.Pos + offset)) if (offset := self._offset(name)) else 0

    def bytes(self, name: str) -> bytes:
        return bytes(self._table.String(self._table.Pos + offset)) if (offset := self._offset(name)) else b""

    def integers(self, name: str) -> list[int]:
        offset = self._offset(name)
        return list(self._table.GetVectorAsNumpy(number_types.Int32Flags, offset).tolist()) if offset else []

    def count(self, name: str) -> int:
        return int(self._table.VectorLen(offset)) if (offset := self._offset(name)) else 0

    def item(self, name: str, index: int, kind: str) -> Record:
        start = self._table.Vector(self._offset(name))
        return Record(self._table.Bytes, self._table.Indirect(start + 4 * index), kind)


def read_interface(data: Any) -> Interface:
    if bytes(data[4:8]) != IDENTIFIER:
        raise ValueError("the identifier is missing")
    model = Record.root(data)
    entries = (model.item("metadata", i, "Metadata") for i in range(model.count("metadata")))
    metadata = {entry.bytes("name").decode(): _text(data, model, entry.number("buffer")) for entry in entries}
    main, moved = model.item("subgraphs", 0, "SubGraph"), moved_ports(metadata)

    def ports(side: str) -> list[Port]:
        found = (_port(main.item("tensors", index, "Tensor")) for index in main.integers(side))
        found = (replace(port, dtype=FLOAT32) if port.name in quantized_ports(metadata) else port for port in found)
        return [_channels_first(port) if port.name in moved else port for port in found]

    graphs = (model.item("subgraphs", i, "SubGraph") for i in range(model.count("subgraphs")))
    tensors = (graph.item("tensors", i, "Tensor") for graph in graphs for i in range(graph.count("tensors")))
    # No tensor shows that `--int8` has rounded only the weights.
    precisions = frozenset(filter(None, [*map(_precision, tensors), "quantized" if GOAL_KEY in metadata else None]))
    return Interface(ports("inputs"), ports("outputs"), metadata, precisions, is_canons=TARGET_KEY in metadata)


def _precision(tensor: Record) -> str | None:
    """Quantized weights alone leave the arithmetic exact."""
    dtype = _DTYPES[tensor.number("type")]
    if tensor.has("quantization") and not tensor.number("buffer") and dtype.endswith("int8"):
        return "quantized"
    return dtype if dtype.startswith("float") else None


def _text(data: Any, model: Record, index: int) -> str:
    buffer = model.item("buffers", index, "Buffer")
    start = buffer.number("offset")
    return (buffer.bytes("data") or bytes(data[start : start + buffer.number("size")])).decode(errors="replace")


def _port(tensor: Record) -> Port:
    shape = tuple(None if size < 0 else size for size in tensor.integers("shape_signature") or tensor.integers("shape"))
    return Port(tensor.bytes("name").decode(), as_dtype(_DTYPES[tensor.number("type")]), shape)


def _channels_first(port: Port) -> Port:
    batch, *spatial, channels = port.shape or ()
    return replace(port, shape=(batch, channels, *spatial))


def moved_ports(metadata: Mapping[str, str]) -> list[str]:
    return list(json.loads(metadata.get(CHANNELS_LAST_KEY, "[]")))


def quantized_ports(metadata: Mapping[str, str]) -> dict[str, tuple[float, int]]:
    return {name: (scale, zero) for name, (scale, zero) in json.loads(metadata.get(QUANTIZED_KEY, "{}")).items()}
