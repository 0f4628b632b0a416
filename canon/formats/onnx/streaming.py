"""Writes an assembled model, streaming each weight from its source so that no copy of them all is ever held."""

from __future__ import annotations

import copy
import os
import re
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias

from canon.files.atomic_write import Draft, drafting
from canon.files.protobuf import field_header
from canon.formats.base import Progress
from canon.formats.onnx.assembly import Assembly, LargeWeight, tensor_header
from canon.formats.suffixes import check_suffix
from canon.ir.weights import Weight, chunks

# Protobuf's limit on a message, less room for the graph.
LARGEST_INLINE = 2**31 - 2**26
# A multiple of every platform's mapping granularity, so that a runtime can map the weights.
_ALIGNMENT = 64 << 10
_GRAPH, _NODE, _ATTRIBUTE, _BODY, _INITIALIZER, _RAW_DATA, _EXTERNAL = 7, 1, 5, 6, 5, 9, 1

# The bytes of a message, among which its weights are still to be read.
_Pieces: TypeAlias = list[bytes | Weight]


def save(
    assembly: Assembly,
    path: Path,
    protected: frozenset[Path],
    progress: Progress | None = None,
    older: Iterable[Path] = (),
) -> list[Path]:
    """Write the model and any small files beside it, whole or not at all, and give the files.

    `older` are further files of the model that this one replaces.
    """
    companions = assembly.scripts(path)
    with drafting(path, protected) as draft:
        check_suffix(path, ".onnx")
        check_suffix(draft.real_path, ".onnx")
        name = draft.real_path.name
        draft.supersede([*_data_files(draft.real_path), *_earlier_versions(path, companions), *older])
        write_with_data(assembly, draft.file, draft, name, progress)
        for companion_name, content in companions.items():
            with draft.beside(companion_name) as companion:
                companion.file.write(content)
    return draft.paths


def _data_files(model: Path) -> list[Path]:
    """Give those that an existing model refers to. A model that was renamed keeps the data of its old name."""
    pattern = re.compile(rf"{re.escape(model.name)}\.[0-9a-f]{{8}}\.data")
    with suppress(OSError):  # There is no such model yet, or its folder cannot be listed.
        named = [path for path in model.parent.iterdir() if pattern.fullmatch(path.name)]
        return [path for path in named if os.fsencode(path.name) in model.read_bytes()]
    return []


def _earlier_versions(model: Path, companions: Mapping[str, bytes]) -> Iterator[Path]:
    """A companion is a script that users may edit. It is known by the line on which it names its model."""
    quoted_name = repr(model.name).encode()
    for name, content in companions.items():
        path = model.with_name(name)
        naming = next((line for line in content.splitlines() if quoted_name in line), None)
        if path.is_file() and naming in path.read_bytes().splitlines():
            yield path


def write_with_data(
    assembly: Assembly, file: BinaryIO, output: Draft, name: str, progress: Progress | None = None
) -> list[Path]:
    """Write the model. Weights past protobuf's limit go into a further file of `output`, whose path is given."""
    if sum(weight.array.nbytes for weight in assembly.weights) <= LARGEST_INLINE:
        write(assembly, file, progress)
        return []
    with output.beside(f"{name}.data") as data:
        _write_external(assembly, data, progress)
    write(assembly, file)
    return [data.path]


def write(assembly: Assembly, file: BinaryIO, progress: Progress | None = None) -> None:
    weights = defaultdict(list)
    for weight in assembly.weights:
        weights[weight.home.name].append(weight)
    pieces = [assembly.model.SerializeToString(), *_field(_GRAPH, _graph_pieces(assembly.graph, weights))]
    length, written = _length(pieces), 0
    for piece in pieces:
        for chunk in [piece] if isinstance(piece, bytes) else chunks(piece):
            written += file.write(chunk)
            if progress:
                progress(written, length)


def _graph_pieces(graph: Any, weights: dict[str, list[LargeWeight]]) -> _Pieces:
    """Give a graph's message with its weights, and those of its sub-graphs, which are taken out of `weights`."""
    own = weights.pop(graph.name, [])
    if weights:
        pieces = [piece for node in graph.node for piece in _field(_NODE, _node_pieces(node, weights))]
        pieces.append(_without(graph, "node"))
    else:
        pieces = [graph.SerializeToString()]
    for weight in own:
        header = tensor_header(weight.name, weight.array).SerializeToString()
        pieces += _field(_INITIALIZER, [header, *_field(_RAW_DATA, [weight.array])])
    return pieces


def _node_pieces(node: Any, weights: dict[str, list[LargeWeight]]) -> _Pieces:
    if not any(attribute.HasField("g") for attribute in node.attribute):
        return [node.SerializeToString()]
    pieces: _Pieces = [_without(node, "attribute")]
    for attribute in node.attribute:
        body = _field(_BODY, _graph_pieces(attribute.g, weights)) if attribute.HasField("g") else []
        pieces += _field(_ATTRIBUTE, [_without(attribute, "g"), *body])
    return pieces


def _without(message: Any, field: str) -> bytes:
    rest = copy.copy(message)
    rest.ClearField(field)
    data: bytes = rest.SerializeToString()
    return data


def _field(number: int, content: _Pieces) -> _Pieces:
    return [field_header(number, _length(content)), *content]


def _length(pieces: _Pieces) -> int:
    return sum(len(piece) if isinstance(piece, bytes) else piece.nbytes for piece in pieces)


def _write_external(assembly: Assembly, data: Draft, progress: Progress | None) -> None:
    """Move the weights into a file that is named after its content.

    The old model keeps its own data file until the new model has replaced it, so a kill in between breaks nothing.
    """
    arrays = [weight.array for weight in assembly.weights]
    total = sum(array.nbytes for array in arrays)
    checksum, offsets = 0, []
    for array in arrays:
        if array.nbytes >= _ALIGNMENT:
            data.file.write(bytes(-data.file.tell() % _ALIGNMENT))
        offsets.append(data.file.tell())
        for chunk in chunks(array):
            data.file.write(chunk)
            checksum = zlib.crc32(chunk, checksum)
            if progress:
                progress(data.file.tell(), total)
    data.name_by_content(f"{data.path.stem}.{checksum:08x}.data")
    for weight, offset in zip(assembly.weights, offsets, strict=True):
        tensor = tensor_header(weight.name, weight.array, data_location=_EXTERNAL)
        for key, value in (("location", data.path.name), ("offset", offset), ("length", weight.array.nbytes)):
            tensor.external_data.add(key=key, value=str(value))
        weight.home.initializer.append(tensor)
    assembly.weights.clear()
