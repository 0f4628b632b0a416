"""A .tflite file: a flatbuffer, with the lists of labels packed at its end."""

from __future__ import annotations

import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from canon.files.atomic_write import drafting
from canon.formats.base import Format, Progress
from canon.formats.interface import Interface
from canon.formats.litert import (
    flatbuffer,
    forms,  # noqa: F401
)
from canon.formats.litert.emitter import Emitter, tensor_of
from canon.formats.litert.float16 import halve_weights
from canon.formats.litert.program import Operator, Subgraph, Tensor
from canon.formats.litert.reading import read_interface
from canon.ir.graph import Graph, Node, Value
from canon.primitives.quantize import Dequantize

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
        probe = Emitter(descend=False)
        probe.write(node, list(map(_stand_in, node.inputs)))
        return probe.operators

    def lower(self, graph: Graph, target: Any, fit: Any) -> Program:
        main = Emitter().subgraph(graph)
        for name, tensor in zip([*graph.input_names, *graph.output_names], [*main.inputs, *main.outputs], strict=True):
            tensor.name = name
        return Program(main, graph.metadata | target.metadata, fit.half_weights)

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


def _stand_in(value: Value) -> Tensor:
    """A form may ask whether an operand is a quantized weight."""
    tensor, node = tensor_of(value), value.producer
    if isinstance(node.op, Dequantize) and node.inputs[0].is_constant:
        tensor.codes = tensor_of(node.inputs[0])
    return tensor
