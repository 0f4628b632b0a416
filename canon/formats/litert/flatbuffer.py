"""Writes a program as a file, streaming each weight from its source so that no copy of them all is ever held.

The tables come first, and the weights follow. An offset in a flatbuffer only points forwards, so it may as well point
past the last table.
"""

from __future__ import annotations

import struct
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, BinaryIO

import flatbuffers
import numpy as np

from canon.formats.base import Progress
from canon.formats.litert.known_sizes import LONGEST
from canon.formats.litert.program import Operator, Program, Subgraph, Tensor
from canon.formats.litert.schema import BUILTINS, IDENTIFIER, TABLES, TENSOR_TYPES, VERSION, slots
from canon.formats.litert.versions import version_of
from canon.ir import sizes, weights
from canon.ir.dtypes import FLOAT32, INT32, INT64, UINT8, DType
from canon.ir.evaluation import evaluate
from canon.ir.sizes import Size
from canon.ir.weights import Weight
from canon.primitives.fused import Quantization

SIGNATURE = "serving_default"
# A flatbuffer's limit, less room for the tables. Past it, buffers give their place in the file as a number.
LARGEST_INLINE = 2**31 - 2**26
_ALIGNMENT = 16
_LENGTH = struct.Struct("<I")


def write(program: Program, file: BinaryIO, progress: Progress | None = None) -> None:
    tables = _Tables(program)
    if tables.weight_bytes > LARGEST_INLINE:
        tables = _Tables(program, weights_start=len(tables.head))
    file.write(tables.head)
    start = len(tables.head)
    for place, weight in tables.placed:
        file.write(bytes(start + place - _LENGTH.size - file.tell()) + _LENGTH.pack(min(weight.nbytes, 2**32 - 1)))
        for chunk in weights.chunks(weight):
            file.write(chunk)
            if progress:
                progress(file.tell(), start + tables.weight_bytes)
    file.write(bytes(_ALIGNMENT))  # XNNPACK's kernels may read a little past a tensor's end.


class _Tables:
    """`head` is all but the weights. `placed` has those, each with its distance from the head's end."""

    def __init__(self, program: Program, weights_start: int = 0) -> None:
        main, self._usual_sizes = program.main, program.usual_sizes
        self.placed: list[tuple[int, Weight]] = []
        self.weight_bytes = 0
        self._builder = flatbuffers.Builder()
        self._builder.ForceDefaults(True)
        self._builder.Prep(_ALIGNMENT, 0)
        self._subgraphs = {subgraph: index for index, subgraph in enumerate(main.walk())}
        self._codes: dict[tuple[str, int], int] = {}
        self._buffers: dict[Hashable, int] = {}
        self._vectors: dict[Hashable, int] = {}

        subgraphs = [self._subgraph(subgraph) for subgraph in self._subgraphs]
        entries = [self._entry(key, text) for key, text in program.metadata.items()]
        model = self._table(
            TABLES["Model"],
            version=VERSION,
            subgraphs=self._list(subgraphs),
            operator_codes=self._list([self._operator_code(*code) for code in self._codes]),
            description=self._builder.CreateString("canon"),
            buffers=self._list([self._table(""), *(self._buffer(*entry, weights_start) for entry in self.placed)]),
            metadata=self._list(entries),
            signature_defs=self._list([self._signature(main)]),
        )
        self._builder.Finish(model, IDENTIFIER)
        self.head = self._builder.Output()

    def _subgraph(self, subgraph: Subgraph) -> int:
        places = _numbered(subgraph)
        return self._table(
            TABLES["SubGraph"],
            tensors=self._list([self._tensor(tensor, place) for tensor, place in places.items()]),
            inputs=self._vector([places[tensor] for tensor in subgraph.inputs]),
            outputs=self._vector([places[tensor] for tensor in subgraph.outputs]),
            operators=self._list([self._operator(operator, places) for operator in subgraph.operators]),
            name=self._builder.CreateString(f"region_{index}" if (index := self._subgraphs[subgraph]) else "main"),
        )

    def _tensor(self, tensor: Tensor, place: int) -> int:
        signature = [size if isinstance(size, int) else -1 for size in tensor.shape]
        return self._table(
            TABLES["Tensor"],
            shape=self._vector(list(map(self._usual, tensor.shape))),
            type=TENSOR_TYPES[tensor.dtype.name],
            buffer=None if tensor.weight is None else self._place(tensor.weight),
            name=self._builder.CreateString(tensor.name or f"%{place}", errors="replace"),
            quantization=tensor.quantization and self._quantization(tensor.quantization),
            shape_signature=self._vector(signature) if -1 in signature else None,
            has_rank=True,
        )

    def _usual(self, size: Size) -> int:
        """Give what a size is until an app resizes the inputs. One that the data decides starts as 1."""
        if isinstance(size, int):
            return size
        if not all(symbol.name in self._usual_sizes for symbol in sizes.symbols(size)):
            return 1
        return min(max(evaluate(size, lambda symbol: self._usual_sizes[str(symbol)]), 0), LONGEST)

    def _quantization(self, quantization: Quantization) -> int:
        scales, zero_points = self._vector(quantization.scales, FLOAT32), self._vector(quantization.zero_points, INT64)
        return self._table(TABLES["Quantization"], scale=scales, zero_point=zero_points, axis=quantization.axis)

    def _operator(self, operator: Operator, places: Mapping[Tensor, int]) -> int:
        builtin = BUILTINS[operator.code]
        options = {name: self._subgraphs.get(option, option) for name, option in operator.options.items()}
        return self._table(
            TABLES["Operator"],
            code_index=self._codes.setdefault((operator.code, version_of(operator)), len(self._codes)),
            inputs=self._vector([places[tensor] for tensor in operator.inputs]),
            outputs=self._vector([places[tensor] for tensor in operator.outputs]),
            options_type=builtin.options_type,
            options=self._table(builtin.options, **options) if builtin.options_type else None,
        )

    def _operator_code(self, name: str, version: int) -> int:
        code = BUILTINS[name].code
        return self._table(TABLES["OperatorCode"], short_code=min(code, 127), version=version, code=code)

    def _signature(self, main: Subgraph) -> int:
        places = _numbered(main)

        def port(tensor: Tensor) -> int:
            name = self._builder.CreateString(tensor.name, errors="replace")
            return self._table(TABLES["TensorMap"], name=name, tensor=places[tensor])

        inputs, outputs = (self._list(list(map(port, side))) for side in (main.inputs, main.outputs))
        key = self._builder.CreateString(SIGNATURE)
        return self._table(TABLES["SignatureDef"], inputs=inputs, outputs=outputs, key=key, subgraph=0)

    def _entry(self, key: str, text: str) -> int:
        buffer = self._place(np.frombuffer(text.encode(errors="replace"), UINT8))
        return self._table(TABLES["Metadata"], name=self._builder.CreateString(key, errors="replace"), buffer=buffer)

    def _place(self, weight: Weight) -> int:
        """Give the number of the buffer that holds a weight. Buffer 0 is empty."""
        if not weight.size:
            return 0
        key = weights.load(weight).tobytes() if weight.nbytes <= 64 else weights.identity(weight)
        if key not in self._buffers:
            place = self.weight_bytes + _LENGTH.size
            place += -place % _ALIGNMENT
            self.placed.append((place, weight))
            self.weight_bytes, self._buffers[key] = place + weight.nbytes, len(self.placed)
        return self._buffers[key]

    def _buffer(self, place: int, weight: Weight, weights_start: int) -> int:
        if self.weight_bytes > LARGEST_INLINE:
            return self._table(TABLES["Buffer"], offset=weights_start + place, size=weight.nbytes)
        # The builder counts from the head's end. The offset starts at the field, and ends at the vector's length.
        self._builder.Prep(_LENGTH.size, 0)
        return self._table(TABLES["Buffer"], data=self._builder.Offset() + place)

    def _table(self, fields: str, /, **values: Any) -> int:
        """A field that is None is left out."""
        builder, layout = self._builder, slots(fields)
        builder.StartObject(len(fields.split()))
        for name, value in values.items():
            if value is not None:
                slot, kind = layout[name]
                getattr(builder, f"Prepend{kind}Slot")(slot, value, 0)
        offset: int = builder.EndObject()
        return offset

    def _vector(self, numbers: Sequence[float], dtype: DType = INT32) -> int:
        key = dtype, tuple(numbers)
        if key not in self._vectors:
            self._vectors[key] = self._builder.CreateNumpyVector(np.array(numbers, dtype))
        return self._vectors[key]

    def _list(self, tables: Sequence[int]) -> int:
        self._builder.StartVector(_LENGTH.size, len(tables), _LENGTH.size)
        for table in reversed(tables):
            self._builder.PrependUOffsetTRelative(table)
        offset: int = self._builder.EndVector()
        return offset


def _numbered(subgraph: Subgraph) -> dict[Tensor, int]:
    inner = (tensor for operator in subgraph.operators for tensor in (*operator.inputs, *operator.outputs))
    return {tensor: place for place, tensor in enumerate(dict.fromkeys([*subgraph.inputs, *inner]))}
