"""A .param and a .bin file, with the metadata beside them."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from canon.formats.base import Format, Progress
from canon.formats.interface import Interface, Port
from canon.formats.ncnn import companions, files, side_files
from canon.formats.ncnn.assembly import Assembly
from canon.formats.ncnn.net import Layer
from canon.formats.ncnn.reading import read_metadata, read_ports
from canon.formats.ncnn.writer import Probe
from canon.ir.graph import Graph, Node
from canon.metadata import TARGET_KEY


class Net(NamedTuple):
    layers: list[Layer]
    metadata: Mapping[str, str]
    half_weights: bool


class NcnnFormat(Format[Net]):
    suffix = ".param"

    def probe(self, node: Node, target: Any) -> None:
        Probe(node)

    def lower(self, graph: Graph, target: Any, fit: Any) -> Net:
        coarseness = {"float16": fit.half_weights, "quantized": fit.was_quantized}
        traits = frozenset([*filter(coarseness.get, coarseness), *side_files.texts(graph.metadata)])
        return Net(Assembly(graph, traits, has_batch=target.settings.batch).layers, graph.metadata, fit.half_weights)

    def save(self, program: Net, output: Path, inputs: frozenset[Path], progress: Progress | None) -> list[Path]:
        layers, metadata, halved = program
        return files.save(layers, metadata, output, inputs, halved=halved, progress=progress)

    def describe(self, path: Path) -> Interface:
        ports = read_ports(path)
        inputs, outputs = ([Port(name, record.dtype, record.shape) for name, record in side.items()] for side in ports)
        traits = next(iter(ports.outputs.values())).traits
        metadata = {**read_metadata(path), TARGET_KEY: "ncnn"}
        return Interface(inputs, outputs, metadata, precisions=traits & {"float16", "quantized"})

    def files(self, path: Path) -> list[Path]:
        return [path, *(companions.path_for(path, role) for role in companions.SUFFIXES)]
