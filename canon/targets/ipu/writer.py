"""The planned matmul, and the attributes that PopART reads from a node."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from canon.formats.onnx.assembly import Assembly
from canon.formats.onnx.format import Onnx
from canon.formats.onnx.writer import Name, OnnxGraph, OnnxNode
from canon.ir.dtypes import Array, DType
from canon.ir.graph import Graph, Node
from canon.ir.types import TensorType
from canon.legalization.bridges.grouping import GroupedProduct
from canon.primitives.linalg import matmul
from canon.primitives.onnx import NodeWriter
from canon.targets.ipu.float8 import Pow2ScaledMatMul
from canon.targets.ipu.options import IpuOptions, OpOptions
from canon.targets.onnxruntime.kernels import OnnxRuntimeWriter


class GroupedMatMul(GroupedProduct):
    """Its result is rounded to `dtype`."""

    dtype: DType
    options: OpOptions

    def infer(self, x: TensorType, y: TensorType, *scales: TensorType) -> TensorType:
        return super().infer(x, y).with_dtype(self.dtype)

    def evaluate(self, x: Array, y: Array) -> Any:
        return matmul(x, y)

    def to_onnx(self, out: NodeWriter, x: Name, y: Name) -> Name:
        # For PopART the cast does nothing, since `__output_type` has done it. Other runtimes need it.
        return out.cast(out.node("MatMul", x, y), self.dtype)

    @property
    def attributes(self) -> dict[str, Any]:
        return self.options.model_dump(exclude_defaults=True)


class IpuOnnx(Onnx):
    def lower(self, graph: Graph, target: Any, fit: Any) -> Assembly:
        return Assembly(graph, target.rules.writer(IpuWriter)(target.opset, target.settings), target.metadata)


class IpuWriter(OnnxRuntimeWriter):
    def __init__(self, opset: int, options: IpuOptions) -> None:
        super().__init__(opset)
        self._options = options

    def write(self, node: Node, operands: Sequence[Name]) -> tuple[Name, ...]:
        first = len(self.written)
        results = super().write(node, operands)
        for written in self.written[first:]:
            _place(written, node.device)
            if written.op_type in ("MatMul", "Conv"):
                written.attributes |= self._settings(node)
        return results

    def subgraph(self, graph: Graph, captured: Sequence[Name], leading: Sequence[TensorType] = ()) -> OnnxGraph:
        """An output that has no node of its own gets its Identity here, since that needs a device too."""
        written = super().subgraph(graph, captured, leading)
        unclaimed = {name for node in written.nodes for name in node.outputs}
        for position, ((name, type_), output) in enumerate(zip(written.outputs, graph.output_nodes, strict=False)):
            keeps_its_name = name in written.inputs and name.hint == graph.output_names[position]
            if output.device is not None and name not in unclaimed and not keeps_its_name:
                written.nodes.append(OnnxNode("Identity", [name], (Name(name.dtype),), {}, "output"))
                _place(written.nodes[-1], output.device)
                written.outputs[position] = written.nodes[-1].outputs[0], type_
            unclaimed.discard(name)
        return written

    def _settings(self, node: Node) -> dict[str, tuple[str, Any]]:
        options = node.op.options if isinstance(node.op, GroupedMatMul) else self._options.of(node)
        output_type = options.output_type if isinstance(node.op, GroupedMatMul) else None
        partials = options.partials
        if isinstance(node.op, Pow2ScaledMatMul):
            partials = output_type = "half"
        settings = {
            "__partials_type": ("STRING", partials),
            "__available_memory": ("FLOAT", options.available_memory),
            "__output_type": ("STRING", {"half": "FLOAT16", "float": "FLOAT", None: None}[output_type]),
        }
        return {name: setting for name, setting in settings.items() if setting[1] is not None}


def _place(node: OnnxNode, device: int | None) -> None:
    if device is not None:
        node.attributes["__ipu_number"] = "INT", device
