"""Sums that overflow float16, and are then divided."""

from __future__ import annotations

from canon.analysis.ranges import value_ranges
from canon.builder import Builder
from canon.ir import sizes
from canon.ir.dtypes import is_float
from canon.ir.graph import Graph, Node, Value
from canon.patterns.matching import made_by
from canon.patterns.rewriting import replace_node
from canon.primitives import elementwise as ew
from canon.primitives.reduce import Reduce
from canon.primitives.shape import Reshape, Squeeze
from canon.targets.rknn.powers import LARGEST


def sums_as_means(graph: Graph) -> None:
    """sum(x) / count -> mean(x), where the sum may overflow."""
    scalings = [node for node in graph.walk() if isinstance(node.op, ew.Mul | ew.Div) and _scaled_sum(node)]
    ranges = value_ranges(graph) if scalings else {}
    for node in [node for node in scalings if ranges[node.inputs[0]].magnitude > LARGEST]:
        replace_node(node, _as_mean)


def _scaled_sum(node: Node) -> Node | None:
    x, constant = node.inputs
    while made_by(x, Reshape, Squeeze):
        x = x.producer.inputs[0]
    is_sum = isinstance(op := x.producer.op, Reduce) and op.how == "sum" and is_float(x.dtype)
    if not is_sum or constant.constant is None or not x.producer.inputs[0].type.nbytes:
        return None
    shrinks = abs(constant.constant) < 1 if isinstance(node.op, ew.Mul) else abs(constant.constant) >= 1
    return x.producer if shrinks.all() else None


def _as_mean(b: Builder, node: Node) -> Value:
    reduction, (total, constant) = _scaled_sum(node), node.inputs
    assert reduction is not None and isinstance(reduction.op, Reduce)
    op, (x,) = reduction.op, reduction.inputs
    count = sizes.product(x.shape[axis] for axis in op.axes)
    mean = b.reshape(b.reduce("mean", x, op.axes, op.keepdims), total.shape)
    return mean * (constant * count if isinstance(node.op, ew.Mul) else count / constant)
