"""Rules for a runtime that works out every shape as it loads a file, before it knows a dynamic size."""

from __future__ import annotations

from canon.errors import InvalidOp
from canon.ir.graph import Node, Value
from canon.ir.sizes import Size
from canon.legalization.rules import Rules
from canon.primitives.base import Primitive
from canon.primitives.nms.multiclass import MultiClassNms
from canon.primitives.shape import Reshape

# Stands for a dynamic size, where all that counts is that it differs from the fixed ones.
_ANY_SIZE = 7919
_MOST_NMS_STEPS = 100


def load_time_rules(runtime: str) -> Rules:
    rules = Rules()

    @rules.rule(MultiClassNms, f"{runtime} is very slow to load over {_MOST_NMS_STEPS} steps of NMS", is_final=True)
    def long_nms(node: Node[MultiClassNms]) -> bool:
        """The time to load a file grows with the square of the number of nodes."""
        return node.op.form == "fixed" and node.op.keep_top_k > _MOST_NMS_STEPS

    @rules.rule(Primitive, f"{runtime} has no empty tensors")
    def empty_operand(node: Node) -> bool:
        return any(0 in value.shape for value in node.inputs[:1])

    @rules.rule(Reshape, f"{runtime}'s Reshape must suit every value of a dynamic size")
    def reshape_for_some_sizes(node: Node) -> bool:
        return node.inputs[0].type.numel != node.output.type.numel

    return rules


def is_fixed(x: Value, *axes: int) -> bool:
    return all(isinstance(x.shape[axis], int) for axis in axes)


def needs_equal_sizes(node: Node[Primitive], *, among_dynamic: bool = False) -> bool:
    """Tell whether the op works only if a dynamic size turns out to equal a fixed one, or else another dynamic one."""
    dynamic = list(dict.fromkeys(size for x in node.inputs for size in x.shape if not isinstance(size, int)))
    if not dynamic:
        return False

    def settled(size: Size) -> int:
        if isinstance(size, int):
            return size
        return _ANY_SIZE + dynamic.index(size) if among_dynamic else _ANY_SIZE

    types = [
        x.type if x.type.fixed_shape is not None else x.type.with_shape(map(settled, x.shape)) for x in node.inputs
    ]
    try:
        node.op.infer(*types)
    except InvalidOp:
        return True
    return False
