"""A .param and a .bin file, with the metadata beside them."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np

from canon.formats.base import Format, Interface, Port, Progress
from canon.formats.ncnn import companions, ports
from canon.formats.ncnn.files import Net, save
from canon.formats.ncnn.lowerings.checks import with_one_sample
from canon.formats.ncnn.net import Blob, Layer, Stored, by_axis, needed, with_sinks, with_splits
from canon.formats.ncnn.ports import PortRecord
from canon.formats.ncnn.reading import read_metadata, read_ports
from canon.formats.ncnn.writer import LoneOpWriter, NcnnWriter
from canon.ir.dtypes import is_integer
from canon.ir.graph import Graph, Node, Value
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
        layers = _assemble(NcnnWriter(self.without_depth), graph, traits, has_batch=target.settings.batch)
        return Net(layers, graph.metadata, fit.half_weights)

    def save(self, program: Net, output: Path, inputs: frozenset[Path], progress: Progress | None) -> list[Path]:
        return save(program, output, inputs, progress)

    def describe(self, path: Path) -> Interface:
        sides = read_ports(path)
        inputs, outputs = ([Port(name, record.dtype, record.shape) for name, record in side.items()] for side in sides)
        traits = next(iter(sides.outputs.values())).traits
        metadata = {**read_metadata(path), TARGET_KEY: "ncnn"}
        return Interface(inputs, outputs, metadata, precisions=traits & {"float16", "quantized"})

    def files(self, path: Path) -> list[Path]:
        return [path, *(companions.path_for(path, role) for role in companions.SUFFIXES)]


def _assemble(out: NcnnWriter, graph: Graph, traits: frozenset[str], *, has_batch: bool) -> list[Layer]:
    """A `NoLowering` names the op that has no layers after all."""
    inputs, outputs = [], []
    for name, value in zip(graph.input_names, graph.inputs, strict=True):
        batch_axis = 0 if has_batch and value.shape[:1] == (1,) else None
        with out.writing(value.producer, name):
            inputs.append(_input(out, value, PortRecord.of(value.type, batch_axis, traits)))
    for node in graph.ordered():
        if node.is_computation:
            out.write(node)
    for name, node, value in zip(graph.output_names, graph.output_nodes, graph.outputs, strict=True):
        # An output may have its batch on a later axis, as a recurrent layer's has.
        batch_axis = value.shape.index(1) if has_batch and 1 in value.shape else None
        with out.writing(node, name):
            outputs.append(_output(out, value, PortRecord.of(value.type, batch_axis, traits)))
    return with_splits(with_sinks(needed(out.written, [*inputs, *outputs]), outputs))


def _input(out: NcnnWriter, value: Value, record: PortRecord) -> Blob:
    fixed_sizes = {} if value.type.fixed_shape is None else by_axis(record.blob_shape(value.type.fixed_shape))
    port = out.layer("Input", [], record.blob_shape(value.shape), {**fixed_sizes, ports.PARAMETER: record.encode()})
    port.name = out.label
    blob = port if record.batch_axis is None else with_one_sample(out, port)
    # An integer comes as int32, which is what Embed reads.
    out.blobs[value] = out.each("Dequantize", blob, {0: 1}, [Stored(np.ones(1))]) if is_integer(value.dtype) else blob
    return port


def _output(out: NcnnWriter, value: Value, record: PortRecord) -> Blob:
    blob = out.blob(value, record.blob_shape(value.shape))
    port = out.layer("Split", [blob], blob.shape, {ports.PARAMETER: record.encode()})
    port.name = out.label
    return port
