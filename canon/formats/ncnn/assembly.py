"""A whole graph as a net: its inputs, each op's layers, and its outputs."""

from __future__ import annotations

import numpy as np

from canon.errors import NoLowering
from canon.formats.ncnn import forms, ports  # noqa: F401 (importing the forms registers them)
from canon.formats.ncnn.forms.checks import with_one_sample
from canon.formats.ncnn.net import Layer, Stored, by_axis, needed, with_sinks, with_splits
from canon.formats.ncnn.ports import PortRecord
from canon.formats.ncnn.writer import NcnnWriter
from canon.ir.dtypes import is_integer
from canon.ir.graph import Graph, Node, Value


class Assembly:
    """`layers` is the net. A `NoLowering` names the op that has no layers after all."""

    def __init__(self, graph: Graph, traits: frozenset[str] = frozenset(), *, has_batch: bool) -> None:
        self._out, self._traits, self._has_batch = NcnnWriter(), traits, has_batch
        self._ends: list[Layer] = []
        try:
            self._write(graph)
        except NoLowering as error:
            error.node = self._out.node
            raise
        outputs = {layer.outputs[0] for layer in self._ends if layer.kind != "Input"}
        self.layers = with_splits(with_sinks(needed(self._out.written, self._ends), outputs))

    def _write(self, graph: Graph) -> None:
        for name, value in zip(graph.input_names, graph.inputs, strict=True):
            self._input(name, value)
        for node in graph.ordered():
            if node.is_computation:
                self._out.write(node)
        for name, node in zip(graph.output_names, graph.output_nodes, strict=True):
            self._output(name, node)

    def _input(self, name: str, value: Value) -> None:
        out = self._out
        out.node, out.label = value.producer, name
        batch_axis = 0 if self._has_batch and value.shape[:1] == (1,) else None
        record = PortRecord.of(value.type, batch_axis, self._traits)
        shape = record.blob_shape(value.shape)
        blob = out.layer("Input", [], shape, {ports.PARAMETER: record.encode()})
        blob.name = name
        self._ends.append(blob.layer)
        if value.type.fixed_shape is not None:
            blob.layer.params |= by_axis(record.blob_shape(value.type.fixed_shape))
        if batch_axis is not None:
            blob = with_one_sample(out, blob)
        if is_integer(value.dtype):  # It comes as int32, which is what Embed reads.
            blob = out.each("Dequantize", blob, {0: 1}, [Stored(np.ones(1))])
        out.bind(value, blob)

    def _output(self, name: str, node: Node) -> None:
        out, (value,) = self._out, node.inputs
        out.node, out.label = node, name
        # An output may have its batch on a later axis, as a recurrent layer's has.
        batch_axis = value.shape.index(1) if self._has_batch and 1 in value.shape else None
        record = PortRecord.of(value.type, batch_axis, self._traits)
        blob = out.blob(value, record.blob_shape(value.shape))
        port = out.layer("Split", [blob], blob.shape, {ports.PARAMETER: record.encode()})
        port.name = name
        self._ends.append(port.layer)
