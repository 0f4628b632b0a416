"""What ncnn takes: an op is legal if it has a lowering, and its tensors are ones that a blob can hold."""

from __future__ import annotations

from canon.formats.ncnn.ports import DTYPES
from canon.formats.ncnn.writer import follows_from_inputs, is_sizes
from canon.ir.graph import Node, Value
from canon.legalization.rules import Rules
from canon.primitives.base import Primitive

RULES = Rules()


def _blobs(node: Node) -> list[Value]:
    """An op that only works out sizes has none."""
    return [] if all(map(is_sizes, node.outputs)) else [*node.inputs, *node.outputs]


@RULES.rule(Primitive, "ncnn has no sizes that depend on data", is_final=True)
def no_such_blob(node: Node) -> str | bool:
    for value in () if node.op.regions else _blobs(node):  # Unrolling may settle a loop's sizes.
        if value.dtype not in DTYPES:
            return f"ncnn computes in float32, which cannot stand for {value.dtype.name}"
        if not all(map(follows_from_inputs, value.shape)):
            return True
    return False


@RULES.rule(Primitive, "ncnn has no empty blobs")
def empty_blob(node: Node) -> bool:
    return any(0 in value.shape and not is_sizes(value) for value in _blobs(node))
