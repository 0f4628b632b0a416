"""Reads the tables of a file, without LiteRT."""

from __future__ import annotations

from typing import Any

from flatbuffers import number_types
from flatbuffers.table import Table

from canon.formats.litert.schema import TABLES, slots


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
