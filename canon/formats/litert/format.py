"""A .tflite file: a flatbuffer, with the lists of labels packed at its end."""

from __future__ import annotations

import zipfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from canon.files.atomic_write import drafting
from canon.files.memory_map import map_file
from canon.formats.base import Format, Interface, Progress, reading
from canon.formats.litert import flatbuffer, forms  # noqa: F401
from canon.formats.litert.emitter import Emitter, tensor_of
from canon.formats.litert.program import LAYERS, Operator, Program, Subgraph, Tensor
from canon.formats.litert.reading import read_interface
from canon.ir.dtypes import FLOAT16, FLOAT32
from canon.ir.graph import Graph, Node, Value
from canon.ir.weights import LazyArray, Weight, blocks
from canon.passes.float16 import WEIGHT_ELEMENTS, Half
from canon.primitives.quantize import Dequantize

# LiteRT's libraries for apps read these from a zip archive at the file's end.
_PACKED = ("labels", "character")
_FILTERING = {*LAYERS, "CONV_3D"}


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
        return Program(main, graph.metadata | target.metadata, fit.half_weights, fit.usual_sizes)

    def save(self, program: Program, output: Path, inputs: frozenset[Path], progress: Progress | None) -> list[Path]:
        for subgraph in program.main.walk():
            _halve_weights(subgraph, only_exact=not program.half_weights)
        with drafting(output, inputs) as draft:
            flatbuffer.write(program, draft.file, progress)
            if packed := {key: program.metadata[key] for key in _PACKED if key in program.metadata}:
                with zipfile.ZipFile(draft.file, "w") as archive:
                    for key, text in packed.items():
                        archive.writestr(zipfile.ZipInfo(f"{key}.txt"), text.encode(errors="replace"))
        return draft.paths

    def describe(self, path: Path) -> Interface:
        with reading(path, "a LiteRT file"):
            return read_interface(map_file(path))


def _stand_in(value: Value) -> Tensor:
    """A form may ask whether an operand is a quantized weight."""
    tensor, node = tensor_of(value), value.producer
    if isinstance(node.op, Dequantize) and node.inputs[0].is_constant:
        tensor.codes = tensor_of(node.inputs[0])
    return tensor


def _halve_weights(subgraph: Subgraph, *, only_exact: bool) -> None:
    """Store weights as float16. LiteRT widens them as it loads the file, and computes in float32."""
    widening: list[Operator] = []
    stand_ins: dict[Tensor, Tensor] = {}
    for operator in subgraph.operators:
        if operator.code in LAYERS and operator.inputs[1].codes:
            continue  # XNNPACK takes no FULLY_CONNECTED that has int8 weights and a float16 bias.
        for position, tensor in enumerate(operator.inputs):
            if only_exact and not _came_as_float16(tensor.weight):
                continue
            if tensor not in stand_ins and (half := _halved(tensor, operator.code in _FILTERING and position == 1)):
                stand_ins[tensor] = Tensor(FLOAT32, tensor.shape, codes=half)
                widening.append(Operator("DEQUANTIZE", [half], [stand_ins[tensor]]))
            operator.inputs[position] = stand_ins.get(tensor, tensor)
    subgraph.operators[:0] = widening


def _came_as_float16(weight: Weight | None) -> bool:
    """Tell whether a weight was widened from float16, and still loses nothing by going back."""
    if not isinstance(weight, LazyArray) or not _has_float16_source(weight):
        return False
    with np.errstate(over="ignore"):
        return all((block.astype(FLOAT16) == block).all() for block in blocks(weight))


def _has_float16_source(weight: Weight) -> bool:
    return weight.dtype == FLOAT16 or (isinstance(weight, LazyArray) and any(map(_has_float16_source, weight.sources)))


def _halved(tensor: Tensor, is_filter: bool) -> Tensor | None:
    if tensor.weight is None or tensor.dtype != FLOAT32 or (tensor.weight.size < WEIGHT_ELEMENTS and not is_filter):
        return None
    half = Half(tensor.weight)
    if half.weight is None or not (is_filter or half.keeps_meaning):
        return None
    return replace(tensor, dtype=FLOAT16, weight=half.weight)
