"""Keeps MNN's converter from the fusions that it gets wrong. They are in its `optimizer/merge` and `postconvert`."""

from __future__ import annotations

from canon.ir.dtypes import INT64
from canon.ir.graph import Graph, Node
from canon.ir.ops import Output
from canon.legalization.fences import fence
from canon.legalization.passes import Fitting, target_pass
from canon.patterns.matching import made_by, number
from canon.primitives import elementwise as ew
from canon.primitives.reduce import Reduce

# From the variance to a norm's bias: add epsilon, take the root, invert it, multiply, scale, shift.
_NORM_STEPS = 6


def guard_norms(graph: Graph) -> None:
    for node in graph.throughout():
        if isinstance(node.op, Reduce) and _is_mean_square(node) and not _suits_its_norm(node):
            for user, position in list(node.output.uses()):
                fence(user, position)


@target_pass
def guard_erf(work: Fitting) -> None:
    """Keep apart the steps of a Gelu that the model itself writes out."""
    for node in work.graph.throughout():
        if isinstance(node.op, ew.Add) and not work.target.settings.fast_math:
            for position, x in enumerate(node.inputs):
                if made_by(x, ew.Erf) and 1 in map(number, node.inputs):
                    fence(node, position)


def guard_outputs(graph: Graph) -> None:
    """Behind an op, the writer also keeps an int64 constant from being clamped."""
    for node in graph.throughout():
        if isinstance(node.op, Output):
            (x,) = node.inputs
            is_read = x.producer.is_computation and any(user.is_computation for user in x.users)
            if is_read or (x.dtype == INT64 and x.constant is not None and (abs(x.constant) > 2**30).any()):
                fence(node, 0)


def _is_mean_square(node: Node[Reduce]) -> bool:
    (x,) = node.inputs
    operands = x.producer.inputs
    is_square = operands[0] is operands[1] if made_by(x, ew.Mul) else made_by(x, ew.Pow) and number(operands[1]) == 2
    return node.op.how == "mean" and is_square


def _suits_its_norm(mean: Node[Reduce]) -> bool:
    """Its norm runs along the last axis, with one weight for each index. It checks neither."""
    (square,) = mean.inputs
    if mean.op.axes != (square.rank - 1,) or not mean.op.keepdims:
        return False
    values = [mean.output]
    for _ in range(_NORM_STEPS):
        users = [user for value in values for user in value.users if isinstance(user.op, ew.Elementwise)]
        for user in users:
            constants = [x for x in user.inputs if x.is_constant]
            wanted = () if user.output.shape == mean.output.shape else square.shape[-1:]
            if any(x.shape != wanted for x in constants):
                return False
        values = [user.output for user in users]
    return True
