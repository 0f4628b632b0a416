"""What primitives cannot say: empty tensors, and what hides from OpenVINO's own shape inference and optimizer."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from canon.formats.onnx.writer import Name, OnnxWriter
from canon.ir.dtypes import FLOAT32, INT64
from canon.ir.graph import Graph, Node
from canon.ir.types import TensorType
from canon.legalization.fences import fence
from canon.primitives.control import If, While
from canon.primitives.detection_nms import NonMaxSuppression
from canon.primitives.fence import Fence
from canon.primitives.shape import Expand, Reshape, Tile
from canon.primitives.slicing import Pad
from canon.targets.openvino.rules import RULES


class OpenVinoWriter(OnnxWriter):
    def write(self, node: Node, operands: Sequence[Name]) -> tuple[Name, ...]:
        """An empty result is computed from nothing, since some kernels die on one."""
        types = [value.type for value in node.outputs]
        if all(0 in (type_.fixed_shape or ()) for type_ in types):
            return tuple(map(self._nothing, types))
        return super().write(node, operands)

    def _nothing(self, type_: TensorType) -> Name:
        empty = self.node("Expand", self.const(0, type_.dtype), self.const(type_.shape))
        empty.type = type_
        return empty


def compute_empty_constants(graph: Graph) -> None:
    """Give each to an op, which the writer then computes from nothing."""
    for node in graph.throughout():
        data = node.inputs[:1] if isinstance(node.op, Reshape | Expand | Tile | Pad) else node.inputs
        for position, x in enumerate(data):
            if x.is_constant and 0 in x.shape:
                fence(node, position)


@RULES.spelling(While, "OpenVINO folds the first size of a tensor that grows in a Loop into its body", seen_on="2026.5")
def growing_tensor(op: While, out: OnnxWriter, condition: Name, *operands: Name) -> tuple[Name, ...]:
    stacks = op.stacks([x.shape for x in operands])
    varying = [
        (position, axis)
        for position in range(op.carried)
        if position not in stacks
        for axis, size in enumerate(operands[position].shape)
        if isinstance(size, int) and size != op.body.inputs[position].shape[axis]
    ]
    computed = [x for x in (*operands, condition) if x.weight is None and 0 not in x.shape]
    if not varying or not computed:
        return op.to_onnx(out, condition, *operands)
    zero, hidden = _unforeseen_zero(out, computed[0]), list(operands)
    for position, axis in varying:
        size = out.node("Add", out.const(operands[position].shape[axis]), zero)
        positions = out.node("Range", out.const(0), size, out.const(1))
        hidden[position] = out.node("Gather", hidden[position], positions, axis=axis)
        hidden[position].type = operands[position].type
    return op.to_onnx(out, condition, *hidden)


@RULES.spelling(If, "OpenVINO hands a layer garbage from an If whose result has a dynamic size", seen_on="2026.5")
def dynamic_branch(op: If, out: OnnxWriter, condition: Name, *captured: Name) -> list[Name]:
    """It does not, if that size follows from the result's own data."""

    def settled(x: Name, type_: TensorType) -> Name:
        if type_.fixed_shape is not None:
            return x
        zero = out.node("Reshape", _unforeseen_zero(out, x), out.const([1]))
        shape = [
            out.const([size]) if isinstance(size, int) else out.node("Add", _size(out, x, axis), zero)
            for axis, size in enumerate(type_.shape)
        ]
        hidden = out.node("Reshape", x, out.node("Concat", *shape, axis=0))
        # That hides the fixed sizes too, which an op such as GatherND must know.
        fixed = [size if isinstance(size, int) else 0 for size in type_.shape]
        return out.node("Reshape", hidden, out.const(fixed)) if any(fixed) else hidden

    types = out.results
    return list(map(settled, op.to_onnx(out, condition, *captured), types))


def _unforeseen_zero(out: OnnxWriter, x: Name) -> Name:
    """Shape inference works out the bounds of nearly every op's result, but not of Elu's."""
    total = out.node("ReduceSum", out.cast(x, FLOAT32), keepdims=False)
    never = out.cast(out.node("Less", total, total), FLOAT32)
    return out.cast(out.node("Elu", never), INT64)


def _size(out: OnnxWriter, x: Name, axis: int) -> Name:
    return out.node("Gather", out.node("Shape", x), out.const(axis))


@RULES.spelling(Fence, "OpenVINO drops a Sum of one term")
def fence_by_maximum(op: Fence, out: OnnxWriter, x: Name) -> Name:
    return out.node("Max", x, x)


@RULES.spelling(
    NonMaxSuppression, "OpenVINO's NonMaxSuppression drops a box whose overlap equals the threshold", seen_on="2026.5"
)
def equal_overlap(op: NonMaxSuppression, out: OnnxWriter, boxes: Name, eligible: Name) -> Name:
    if op.threshold >= 0 and not op.decays:
        next_up = max(np.nextafter(np.float32(op.threshold), np.float32(2)), np.finfo(FLOAT32).tiny)
        op = op.model_copy(update={"threshold": float(next_up), "decay": 1.0})
    return op.to_onnx(out, boxes, eligible)
