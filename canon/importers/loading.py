"""From a path, or from bytes, to a frontend graph."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path

from canon import registry
from canon.errors import ModelError
from canon.files import PathLike
from canon.files.source import File, Source
from canon.importers.locate import locate
from canon.importers.recognise import explain
from canon.ir.graph import Graph
from canon.metadata import TOKEN_INPUTS, TOKENIZER_KEY
from canon.ocr.model import Ocr
from canon.support.garbage import rare_collections


def load(model: PathLike | bytes, params: PathLike | bytes | None = None) -> Graph:
    """Read a Paddle or ONNX model as it was saved.

    `model` is its folder, its program or ONNX file, its weights file, their common prefix, an archive, or the bytes of
    the program or ONNX file.
    `params` gives weights that lie elsewhere, as a path or as bytes.
    """
    return read(open_source(model, params))


def open_source(model: PathLike | bytes, params: PathLike | bytes | None = None) -> Source:
    if isinstance(params, bytes | bytearray | memoryview):
        return replace(open_source(model), weights=File("the given weights", memoryview(params).toreadonly()))
    if not isinstance(model, bytes | bytearray | memoryview):
        return locate(model, lambda file: _importer_for(file) is not None, params)
    if params is not None:
        raise ModelError("the program is given as bytes, but its weights as a path", "give both in the same way")
    return Source(File("the given program", memoryview(model).toreadonly()))


@rare_collections
def read(source: Source) -> Graph:
    file = source.program
    if (importer := _importer_for(file)) is None:
        raise explain(file)
    graph = importer.read(source)
    if TOKENIZER_KEY not in graph.metadata and not set(TOKEN_INPUTS).isdisjoint(graph.input_names):
        from canon.importers.toolkits.tokenizer_files import tokenizer_among

        if tokenizer := tokenizer_among(lambda name: source.sibling(name) or source.above(name)):
            graph.metadata |= tokenizer.as_metadata()
    known = graph.provenance
    graph.provenance = replace(
        known, name=file.name, format=known.format or importer.name, paths=frozenset(source.paths), stem=source.stem
    )
    return graph


def _importer_for(file: File) -> registry.Importer | None:
    # The latest first, so that a plugin can claim a file that a built-in importer would also take.
    return next((i for i in reversed(list(registry.importers.values())) if i.recognises(file)), None)


def as_pipeline(model: object) -> Ocr | None:
    """Give the pipeline that a model stands for, if it is one."""
    if isinstance(model, str | os.PathLike) and Path(model).suffix.lower() in (".yaml", ".yml"):
        from canon.importers.toolkits.ocr_pipeline import is_pipeline_file

        return Ocr(file=model) if is_pipeline_file(Path(model)) else None
    return model if isinstance(model, Ocr) else None
