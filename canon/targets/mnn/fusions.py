"""Keeps MNN's converter from the fusions that it gets wrong. They are in its `optimizer/merge` and `postconvert`."""

from __future__ import annotations

from canon.ir.dtypes import INT64
from canon.ir.graph import Graph, Node, Value
from canon.legalization.fences import fence
from canon.patterns.matching import made_by, number
from canon.primitives import elementwise as ew
from canon.primitives.reduce import Reduce

# From the variance to a norm's bias: add epsilon, take the root, invert it, multiply, scale, shift.
_NORM_STEPS = 6


def guard_fusions(graph: Graph) -> None:
    for node in list(graph.walk()):
        if _is_mean_square(node) and not _suits_its_norm(node):
            for user, position in list(node.output.uses()):
                fence(user, position)
    for inner in (graph, *(region for node in graph.walk() for region in node.op.regions)):
        _shield_outputs(inner)


def guard_erf(graph: Graph) -> None:
    """Where the model itself writes out a Gelu, it would get the tanh formula too."""
    for node in list(graph.walk()):
        if isinstance(node.op, ew.Erf):
            for user, position in list(node.output.uses()):
                if isinstance(user.op, ew.Add) and 1 in map(number, user.inputs):
                    fence(user, position)


def _shield_outputs(graph: Graph) -> None:
    """It merges an op with its one user, even if the op's result is an output too. And it clamps an int64 constant."""
    for node in graph.output_nodes:
        (value,) = node.inputs
        is_read = value.producer.is_computation and any(user.is_computation for user in value.users)
        if is_read or (value.dtype == INT64 and value.constant is not None and (abs(value.constant) > 2**30).any()):
            fence(node, 0)


def _is_mean_square(node: Node) -> bool:
    if not isinstance(node.op, Reduce) or node.op.how != "mean":
        return False
    (x,) = node.inputs
    operands = x.producer.inputs
    return bool(made_by(x, ew.Mul) and operands[0] is operands[1]) or bool(
        made_by(x, ew.Pow) and number(operands[1]) == 2
    )


def _suits_its_norm(mean: Node) -> bool:
    """Its norm runs along the last axis, with one weight for each index. It checks neither."""
    assert isinstance(mean.op, Reduce)
    (square,) = mean.inputs
    if mean.op.axes != (square.rank - 1,) or not mean.op.keepdims:
        return False
    values: list[Value] = [mean.output]
    for _ in range(_NORM_STEPS):
        users = [user for value in values for user in value.users if isinstance(user.op, ew.Elementwise)]
        for user in users:
            constants = [x for x in user.inputs if x.is_constant]
            wanted = () if user.output.shape == mean.output.shape else square.shape[-1:]
            if any(x.shape != wanted for x in constants):
                return False
        values = [user.output for user in users]
    return True
