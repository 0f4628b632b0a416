"""The ONNX nodes that one op becomes, with what a rule may ask about each."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from canon.formats.onnx.assembly import Assembly, tensor_header
from canon.formats.onnx.signatures import signature
from canon.formats.onnx.writer import Name, OnnxNode, OnnxWriter
from canon.ir import sizes
from canon.ir.graph import Graph, Node
from canon.ir.types import TensorType

# The inputs that set an op up, as its attributes do. They are not data, so the rules on dtypes are not for them.
SETTINGS = {"shape", "axes", "axis", "split", "starts", "ends", "steps", "pads", "repeats", "sizes", "scales", "roi"}
SETTINGS |= {"K", "k"}
# ONNX's schemas give these defaults only in prose.
_IMPLIED: dict[str, float] = {"strides": 1, "dilations": 1, "steps": 1, "pads": 0, "output_padding": 0, "k": 0}
_IMPLIED |= {"constant_value": 0, "min": -np.inf, "max": np.inf}


class WrittenOp:
    """One ONNX node."""

    def __init__(self, written: OnnxNode, owner: WrittenOps) -> None:
        self.op_type, self.domain, self._written, self._owner = written.op_type, written.domain, written, owner
        self._form = signature(written.op_type, owner.opset)
        slots = [name for name, _ in self._form.inputs] if self._form else [""]
        # The last of the signature's inputs stands for any further ones.
        slots += slots[-1:] * len(written.inputs)
        self.inputs = [(slot, name) for slot, name in zip(slots, written.inputs, strict=False) if name is not None]
        self.data = [name for slot, name in self.inputs if slot not in SETTINGS] + list(written.outputs)

    def type_of(self, name: Name) -> TensorType | None:
        if name.type is None:
            self._owner.infer_types()
        return name.type

    @property
    def rank(self) -> int | None:
        """That of the first operand."""
        type_ = self.type_of(self.data[0])
        return None if type_ is None else type_.rank

    def is_computed(self, slot: str) -> bool:
        return any(name.weight is None for own, name in self.inputs if own == slot)

    def attribute(self, key: str) -> Any:
        """Give an attribute, a constant input or the default; or None where only the run can tell."""
        if key in self._written.attributes:
            return self._written.attributes[key][1]
        for slot, name in self.inputs:
            if slot == key:
                return name.constant
        return _IMPLIED.get(key, self._form and self._form.defaults.get(key))


class WrittenOps(list[WrittenOp]):
    """Raises `NoOnnxForm` if there are none."""

    def __init__(self, node: Node, writer: type[OnnxWriter], opset: int) -> None:
        self.opset = opset
        probe = writer(opset, descend=False)
        results = probe.write(node, [Name.of(value) for value in node.inputs])
        # A result that no node gives may need an Identity to be an output.
        made = {name for written in probe.written for name in written.outputs}
        copies = [OnnxNode("Identity", [name], (name,), {}, "") for name in results if name not in made]
        super().__init__(WrittenOp(written, self) for written in (*probe.written, *copies))
        # This imports `onnx`, so it waits for a rule that needs it.
        self.infer_types = functools.cache(lambda: _infer_types(node, [*probe.written, *copies], writer(opset)))


def _infer_types(node: Node, written: Sequence[OnnxNode], writer: OnnxWriter) -> None:
    """Give types to the tensors between a primitive's ONNX nodes, which only ONNX's own inference knows."""
    import onnx

    alone = Graph()
    operands = [
        alone.add_input(None, value.type)
        if value.weight is None or value.weight.nbytes > 1024
        else alone.add_constant(value.weight)
        for value in node.inputs
    ]
    for position, value in enumerate(alone.add_copy(node, operands).outputs):
        alone.add_output(f"output_{position}", value)
    assembly = Assembly(alone, writer)
    # A small constant may have been widened into a weight.
    for weight in assembly.weights:
        weight.home.initializer.append(tensor_header(weight.name, weight.array))
    assembly.model.graph.CopyFrom(assembly.graph)
    inferred = onnx.shape_inference.infer_shapes(assembly.model.SerializeToString(), data_prop=True).graph
    if [step.op_type for step in inferred.node] != [step.op_type for step in written]:
        return
    tensors = {info.name: info.type.tensor_type for info in inferred.value_info}
    for step, twin in zip(written, inferred.node, strict=True):
        for name, tensor in zip(step.outputs, map(tensors.get, twin.output), strict=True):
            if name.type is None and tensor is not None and tensor.HasField("shape"):
                shape = (d.dim_value or sizes.symbol(d.dim_param or f"{twin.name}?") for d in tensor.shape.dim)
                name.type = TensorType(name.dtype, tuple(shape))
