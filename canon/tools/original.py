"""A copy of an ONNX model for onnxruntime, since the model may lie in an archive or in memory, or be cut."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from canon.errors import ModelError
from canon.files.onnx_proto import ELEMENT_NAMES
from canon.files.source import Source
from canon.formats.onnx.reading import subgraphs
from canon.importers.onnx.outline import parse_outline, serialize_whole
from canon.ir.dtypes import UINT8, DType
from canon.ir.graph import Graph
from canon.ir.weights import chunks

_ELEMENT_CODES = {name: code for code, name in ELEMENT_NAMES.items()}


def copy_original(source: Source, folder: Path, ends: Graph | None = None) -> Path:
    """With `ends`, the copy has that graph's inputs and outputs, at any sizes."""
    model = parse_outline(source.program)
    if ends is not None:
        _cut(model.graph, ends)
    copies: dict[str, str] = {}
    for entry in _locations(model):
        if entry.value not in copies:
            copies[entry.value] = f"original.onnx.{len(copies)}.data"
            if file := source.weights or source.sibling(entry.value):
                _write(folder / copies[entry.value], [file.data])
        entry.value = copies[entry.value]
    path = folder / "original.onnx"
    _write(path, serialize_whole(model, source.program))
    return path


def _write(path: Path, pieces: Iterable[bytes | memoryview]) -> None:
    """The weights pass through memory a few megabytes at a time."""
    with path.open("wb") as file:
        for piece in pieces:
            file.writelines(chunks(np.frombuffer(piece, UINT8)))


def _locations(model: Any) -> Iterator[Any]:
    """Yield each entry that names a file of weights."""
    for graph in (inner for outer in (model.graph, *model.functions) for inner in subgraphs(outer)):
        held = [attribute.t for node in graph.node for attribute in node.attribute]
        for tensor in (*getattr(graph, "initializer", ()), *held):
            yield from (entry for entry in tensor.external_data if entry.key == "location")


def _cut(graph: Any, ends: Graph) -> None:
    starts = set(ends.input_names)
    for node in graph.node:
        for place, name in enumerate(node.output):
            if name in starts:  # The node may still be needed for another result.
                node.output[place] = f"{name}.earlier"
    _keep(graph.initializer, lambda tensor: tensor.name not in starts)
    needed = _needed(graph, ends.output_names)
    _keep(graph.node, lambda node: not needed.isdisjoint(node.output))
    _keep(graph.initializer, lambda tensor: tensor.name in needed)
    _keep(graph.input, lambda info: info.name in needed)
    _keep(graph.output, lambda info: info.name in ends.output_names)
    for name, value in zip(ends.input_names, ends.inputs, strict=True):
        _declare(graph.input, name, value.dtype)
    known = {name for node in graph.node for name in node.output}
    known.update(each.name for each in (*graph.input, *graph.initializer))
    for name, value in zip(ends.output_names, ends.outputs, strict=True):
        if name not in known:
            raise ModelError(f"the original has {name!r} only inside a function")
        _declare(graph.output, name, value.dtype)
    for each in subgraphs(graph):
        del each.value_info[:]


def _needed(graph: Any, outputs: list[str]) -> set[str]:
    """A branch or a loop may read any name outside it."""
    producers = {name: node for node in graph.node for name in node.output}
    needed, pending = set(), list(outputs)
    while pending:
        if (name := pending.pop()) and name not in needed:
            needed.add(name)
            pending += _read_by(producers[name]) if name in producers else ()
    return needed


def _read_by(node: Any) -> Iterator[str]:
    yield from node.input
    for attribute in node.attribute:
        yield from (info.name for info in attribute.g.output)
        for inner in attribute.g.node:
            yield from _read_by(inner)


def _keep(entries: Any, is_wanted: Callable[[Any], bool]) -> None:
    for place in reversed(range(len(entries))):
        if not is_wanted(entries[place]):
            del entries[place]


def _declare(infos: Any, name: str, dtype: DType) -> None:
    """List a tensor as an input or an output of any shape."""
    info = next((info for info in infos if info.name == name), None)
    if info is None:
        infos.add(name=name).type.tensor_type.elem_type = _ELEMENT_CODES[dtype.name]
    elif info.type.HasField("tensor_type"):
        info.type.tensor_type.ClearField("shape")
