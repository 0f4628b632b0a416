"""Writes an assembled model, streaming each weight from its source so that no copy of them all is ever held."""

from __future__ import annotations

import os
import re
import zlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from canon.files.atomic_write import Draft, drafting
from canon.files.protobuf import field_header
from canon.formats.base import Progress
from canon.formats.onnx.assembly import Assembly, tensor_header
from canon.formats.suffixes import check_suffix
from canon.ir.weights import chunks

# Protobuf's limit on a message, less room for the graph.
LARGEST_INLINE = 2**31 - 2**26
# A multiple of every platform's mapping granularity, so that a runtime can map the weights.
_ALIGNMENT = 64 << 10
_GRAPH, _INITIALIZER, _RAW_DATA, _EXTERNAL = 7, 5, 9, 1


def save(assembly: Assembly, path: Path, protected: frozenset[Path], progress: Progress | None = None) -> list[Path]:
    """Write the model and any small files beside it, whole or not at all, and give the files."""
    companions = assembly.scripts(path)
    with drafting(path, protected) as draft:
        check_suffix(path, ".onnx")
        check_suffix(draft.real_path, ".onnx")
        name = draft.real_path.name
        draft.supersede([*_data_files(draft.real_path), *_earlier_versions(path, companions)])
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
    if sum(array.nbytes for _, array in assembly.weights) <= LARGEST_INLINE:
        write(assembly, file, progress)
        return []
    with output.beside(f"{name}.data") as data:
        _write_external(assembly, data, progress)
    write(assembly, file)
    return [data.path]


def write(assembly: Assembly, file: BinaryIO, progress: Progress | None = None) -> None:
    graph = assembly.graph.SerializeToString()
    headers = []
    for name, array in assembly.weights:
        fields = tensor_header(name, array).SerializeToString() + field_header(_RAW_DATA, array.nbytes)
        headers.append(field_header(_INITIALIZER, len(fields) + array.nbytes) + fields)
    length = len(graph) + sum(map(len, headers)) + sum(array.nbytes for _, array in assembly.weights)
    file.write(assembly.model.SerializeToString() + field_header(_GRAPH, length) + graph)
    written = len(graph)
    for header, (_, array) in zip(headers, assembly.weights, strict=True):
        written += file.write(header)
        for chunk in chunks(array):
            written += file.write(chunk)
            if progress:
                progress(written, length)


def _write_external(assembly: Assembly, data: Draft, progress: Progress | None) -> None:
    """Move the weights into a file that is named after its content.

    The old model keeps its own data file until the new model has replaced it, so a kill in between breaks nothing.
    """
    total = sum(array.nbytes for _, array in assembly.weights)
    checksum, offsets = 0, []
    for _, array in assembly.weights:
        if array.nbytes >= _ALIGNMENT:
            data.file.write(bytes(-data.file.tell() % _ALIGNMENT))
        offsets.append(data.file.tell())
        for chunk in chunks(array):
            data.file.write(chunk)
            checksum = zlib.crc32(chunk, checksum)
            if progress:
                progress(data.file.tell(), total)
    data.name_by_content(f"{data.path.stem}.{checksum:08x}.data")
    for (name, array), offset in zip(assembly.weights, offsets, strict=True):
        tensor = tensor_header(name, array, data_location=_EXTERNAL)
        for key, value in (("location", data.path.name), ("offset", offset), ("length", array.nbytes)):
            tensor.external_data.add(key=key, value=str(value))
        assembly.graph.initializer.append(tensor)
    assembly.weights.clear()
