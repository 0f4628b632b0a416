"""Keeps what wasm hands to the GPU from overwriting a tensor that a shader has yet to read.

onnxruntime gives a tensor the buffer of a dead one of the same shape. The WebGPU provider fills a buffer at once, but
runs shaders in batches, so the dead tensor may still be wanted. A tensor whose sizes onnxruntime cannot infer always
gets a new buffer, and it cannot infer those of an element of a sequence whose elements differ.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from canon.formats.onnx.assembly import Assembly
from canon.formats.onnx.signatures import signature
from canon.formats.onnx.writer import Name, OnnxGraph, OnnxNode
from canon.ir.dtypes import BOOL, FLOAT32, INT32, INT64
from canon.ir.graph import Graph
from canon.ir.types import TensorType
from canon.legalization.onnx_steps import SETTINGS
from canon.legalization.passes import Fitting, target_pass
from canon.targets.onnxruntime.kernels import OnnxRuntimeWriter
from canon.targets.web.webgpu import is_on_webgpu

_TAKE_BOOL = ("Cast", "Expand", "Gather", "Not", "Where")
# What follows from sizes is left to wasm, unless it reads a constant with more elements than this.
_SMALL_CONSTANT = 8


@target_pass
def hide_sizes_of_uploads(work: Fitting) -> None:
    """Uploads also lie between the ONNX nodes of one primitive, so only a writer sees them all."""
    target = work.target
    work.fit.program = Assembly(work.graph, target.rules.writer(_HidingWriter)(target.opset), target.metadata)


class _HidingWriter(OnnxRuntimeWriter):
    def subgraph(self, graph: Graph, captured: Sequence[Name], leading: Sequence[TensorType] = ()) -> OnnxGraph:
        written = super().subgraph(graph, captured, leading)
        _hide_sizes(written, self.opset)
        return written


def _hide_sizes(graph: OnnxGraph, opset: int) -> None:
    placement = _Placement(graph, opset)
    nodes: list[OnnxNode] = []
    hidden: dict[Name, Name] = {}
    for node in graph.nodes:
        for position in placement.uploads(node):
            name = node.inputs[position]
            assert name is not None
            if name not in hidden:
                nodes += _through_a_sequence(name, node.label)
                hidden[name] = nodes[-1].outputs[0]
            node.inputs[position] = hidden[name]
        nodes.append(node)
    graph.nodes = nodes


def _through_a_sequence(x: Name, label: str) -> list[OnnxNode]:
    # Beside an empty tensor of the same rank, x keeps its rank.
    other = Name(x.dtype, weight=np.zeros((0,) * (x.type.rank if x.type else 0), x.dtype))
    both = OnnxNode("SequenceConstruct", [x, other], (Name(x.dtype),), {}, label)
    first = [both.outputs[0], Name(INT64, weight=np.zeros((), INT64))]
    return [both, OnnxNode("SequenceAt", [*first], (Name(x.dtype, x.type),), {}, label)]


class _Placement:
    """Where onnxruntime puts each node, as far as that can be foreseen."""

    def __init__(self, graph: OnnxGraph, opset: int) -> None:
        self._opset = opset
        self._folded: set[Name] = set()
        self._from_sizes: set[Name] = set()
        self._on_wasm: set[Name] = set()
        computed = {name for node in graph.nodes for name in node.outputs}
        for node in graph.nodes:
            operands = [name for name in node.inputs if name is not None]
            if operands and all(map(self._is_constant, operands)) and node.op_type not in ("If", "Loop"):
                self._folded.update(node.outputs)
            elif node.op_type == "Shape" or all(map(self._is_about_sizes, operands)):
                self._from_sizes.update(node.outputs)
            elif not self._must_be_on_gpu(node):
                # An input that only the GPU reads is uploaded before any shader runs.
                self._on_wasm.update(node.outputs, set(operands) - computed)

    def uploads(self, node: OnnxNode) -> list[int]:
        """Give the positions of the operands that may be copied to the GPU in mid-run. Scalars share no buffers."""
        if not self._may_be_on_gpu(node) or node.outputs[0] in self._from_sizes:
            return []
        return [
            position
            for position, name in self._data(node).items()
            if (name in self._on_wasm or name in self._from_sizes)
            and not self._is_constant(name)
            and (name.type is None or name.type.rank)
        ]

    def _is_constant(self, name: Name) -> bool:
        return name.weight is not None or name in self._folded

    def _is_about_sizes(self, name: Name) -> bool:
        return name in self._from_sizes or (name.weight is not None and name.weight.size <= _SMALL_CONSTANT)

    def _data(self, node: OnnxNode) -> dict[int, Name]:
        form = signature(node.op_type, self._opset)
        settings = {position for position, (slot, _) in enumerate(form.inputs if form else ()) if slot in SETTINGS}
        return {position: name for position, name in enumerate(node.inputs) if name and position not in settings}

    def _may_be_on_gpu(self, node: OnnxNode) -> bool:
        if node.domain or node.op_type in ("If", "Identity") or not is_on_webgpu(node.op_type, self._opset):
            return False
        dtypes = (FLOAT32, INT32, BOOL) if node.op_type in _TAKE_BOOL else (FLOAT32, INT32)
        return self._data(node)[0].dtype in dtypes and node.outputs[0].dtype in (FLOAT32, INT32, BOOL)

    def _must_be_on_gpu(self, node: OnnxNode) -> bool:
        """Only some of the shaders take int32."""
        return self._may_be_on_gpu(node) and self._data(node)[0].dtype != INT32
