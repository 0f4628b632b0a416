"""A .param and a .bin file, with the metadata beside them."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from canon.formats.base import Format, Progress
from canon.formats.interface import Interface, Port
from canon.formats.ncnn import companions
from canon.formats.ncnn.assembly import assemble
from canon.formats.ncnn.files import Net, save
from canon.formats.ncnn.reading import read_metadata, read_ports
from canon.formats.ncnn.writer import LoneOpWriter, NcnnWriter
from canon.ir.graph import Graph, Node
from canon.metadata import TARGET_KEY


class NcnnFormat(Format[Net]):
    suffix = ".param"

    def __init__(self, *without_depth: str) -> None:
        """These kinds of layers never get a blob of four axes."""
        self.without_depth = without_depth

    def probe(self, node: Node, target: Any) -> None:
        LoneOpWriter(self.without_depth).write(node)

    def lower(self, graph: Graph, target: Any, fit: Any) -> Net:
        coarseness = {"float16": fit.half_weights, "quantized": fit.was_quantized}
        traits = frozenset([*filter(coarseness.get, coarseness), *companions.texts(graph.metadata)])
        layers = assemble(NcnnWriter(self.without_depth), graph, traits, has_batch=target.settings.batch)
        return Net(layers, graph.metadata, fit.half_weights)

    def save(self, program: Net, output: Path, inputs: frozenset[Path], progress: Progress | None) -> list[Path]:
        return save(program, output, inputs, progress)

    def describe(self, path: Path) -> Interface:
        ports = read_ports(path)
        inputs, outputs = ([Port(name, record.dtype, record.shape) for name, record in side.items()] for side in ports)
        traits = next(iter(ports.outputs.values())).traits
        metadata = {**read_metadata(path), TARGET_KEY: "ncnn"}
        return Interface(inputs, outputs, metadata, precisions=traits & {"float16", "quantized"})

    def files(self, path: Path) -> list[Path]:
        return [path, *(companions.path_for(path, role) for role in companions.SUFFIXES)]
