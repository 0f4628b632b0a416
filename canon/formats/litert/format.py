"""A .tflite file: a flatbuffer, with the lists of labels packed at its end."""

from __future__ import annotations

import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from canon.files.atomic_write import drafting
from canon.formats.base import Format, Progress
from canon.formats.interface import Interface
from canon.formats.litert import flatbuffer
from canon.formats.litert.float16 import halve_weights
from canon.formats.litert.lowering import lower, operators_for
from canon.formats.litert.program import Operator, Subgraph
from canon.formats.litert.reading import read_interface
from canon.ir.graph import Graph, Node

# LiteRT's libraries for apps read these from a zip archive at the file's end.
_PACKED = ("labels", "character")


class Program(NamedTuple):
    main: Subgraph
    metadata: Mapping[str, str]
    # They are halved as they are saved, so that a report does not count the operators that widen them.
    half_weights: bool


class LiteRtFormat(Format[Program]):
    suffix = ".tflite"

    def probe(self, node: Node, target: Any) -> list[Operator]:
        return operators_for(node)

    def lower(self, graph: Graph, target: Any, fit: Any) -> Program:
        return Program(lower(graph), graph.metadata | target.metadata, fit.half_weights)

    def save(self, program: Program, output: Path, inputs: frozenset[Path], progress: Progress | None) -> list[Path]:
        for subgraph in program.main.walk() if program.half_weights else ():
            halve_weights(subgraph)
        with drafting(output, inputs) as draft:
            flatbuffer.write(program.main, program.metadata, draft.file, progress)
            if packed := {key: program.metadata[key] for key in _PACKED if key in program.metadata}:
                with zipfile.ZipFile(draft.file, "w") as archive:
                    for key, text in packed.items():
                        archive.writestr(zipfile.ZipInfo(f"{key}.txt"), text.encode(errors="replace"))
        return draft.paths

    def describe(self, path: Path) -> Interface:
        return read_interface(path)
