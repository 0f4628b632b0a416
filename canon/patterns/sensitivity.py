"""Where the last digit of a float matters.

x * 0.7 * 10 and x * 7 differ in their last digit, and a floor any number of ops later turns that into 63 against 64.
So whatever flows into a discontinuous op is marked, and patterns that round differently leave it alone.

The marks end at a trained layer. Every runtime adds up its products in another order, so the last digits are lost
there anyway. That keeps the folds of a network that ends in an argmax or in NMS.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from canon.ir.dtypes import is_float
from canon.ir.graph import Graph, Node, Value
from canon.ir.weights import first_elements
from canon.patterns.matching import made_by, number
from canon.patterns.rewriting import Declined, Rewrite
from canon.primitives import elementwise as ew
from canon.primitives.conv import Conv, ConvTranspose
from canon.primitives.custom import Custom
from canon.primitives.detection_roi import MaxRoiPool, RoiAlign
from canon.primitives.linalg import Gemm, MatMul
from canon.primitives.resize import GridSample, Resize
from canon.primitives.shape import Range, ShapeOf
from canon.primitives.transcendental import Transcendental

LAST_DIGIT_MATTERS = Declined("a later op rounds or compares the result, so its last digit matters")

LAYERS = (Conv, ConvTranspose, MatMul, Gemm)
# From float to float, with jumps. Any op from floats to another kind of dtype has them too.
_STEPPED = (ew.Floor, ew.Ceil, ew.Round, ew.Sign, ew.Mod, Range, Custom)
# These round their second operand to pixels.
_SAMPLING = (Resize, GridSample, RoiAlign, MaxRoiPool)
# One digit past the end of their domain, these give NaN.
_BOUNDED = (ew.Sqrt, ew.Log, ew.Pow, Transcendental)
_LARGEST_EPSILON = 0.01
# How many weights are read, and how many different ones among them a layer that was set by hand may have.
_SAMPLE, _FEW = 4096, 16


def is_sensitive(node: Node) -> bool:
    """Tell whether a change in the last digit of a node's result could make a later one jump."""
    return node.id in _marks(node.graph)


def mark_sensitive(graph: Graph) -> None:
    """Mark what flows into the discontinuous ops of a graph and its sub-graphs, and nothing else."""
    _marks(graph).clear()
    _mark_ahead_of(graph.unordered())


def carry_marks(rewrite: Rewrite) -> None:
    """Mark the nodes that take over from a rewritten one."""
    _mark_ahead_of(node for node in rewrite.added if node.is_alive)
    if is_sensitive(rewrite.node):
        _mark([new for _, new in rewrite.pairs()])


def _mark_ahead_of(nodes: Iterable[Node]) -> None:
    nodes = list(nodes)
    regions = [(node, region) for node in nodes for region in node.op.regions]
    for _, region in regions:
        mark_sensitive(region)
    for node, region in regions:
        # A loop hands its results to its next trip, so they are marked along with the operands.
        if any(is_sensitive(value.producer) for value in region.inputs):
            _marks(node.graph).add(node.id)
            _mark(_sources(node))
    for node in nodes:
        if node.inputs and (operands := _jumps_in(node)):
            _mark(operands)


def _marks(graph: Graph) -> set[int]:
    marks: set[int] = graph.graph.setdefault("sensitive", set())
    return marks


def _mark(values: Sequence[Value]) -> None:
    waiting = list(values)
    while waiting:
        value = waiting.pop()
        node = value.producer
        if is_float(value.dtype) and not is_sensitive(node) and not is_trained_layer(node):
            _marks(node.graph).add(node.id)
            waiting += _sources(node)


def _sources(node: Node) -> list[Value]:
    return [*node.inputs, *(value for region in node.op.regions for value in region.outputs)]


def _jumps_in(node: Node) -> Sequence[Value]:
    """Give the operands in which an op is not continuous."""
    kind = type(node.op)
    if kind is ShapeOf or node.op.regions:
        return ()
    if kind in _STEPPED:
        return node.inputs
    for value in node.outputs:
        if not is_float(value.type.dtype):
            return node.inputs
    if kind is ew.Cast and node.output.dtype.itemsize < node.inputs[0].dtype.itemsize:
        return node.inputs
    if kind in _SAMPLING:
        return node.inputs[1:]
    if kind in _BOUNDED and not _stays_in_domain(node):
        return node.inputs[:1]
    return ()


def _stays_in_domain(node: Node) -> bool:
    """Tell whether an op is a whole power, or takes x + epsilon as a norm's root does."""
    x = node.inputs[0]
    if type(node.op) is ew.Pow and (number(node.inputs[1]) or 0.5) % 1 == 0:
        return True
    terms = x.producer.inputs if made_by(x, ew.Add) else ()
    return any(0 < (number(term) or 0) <= _LARGEST_EPSILON for term in terms)


def is_trained_layer(node: Node) -> bool:
    """A filter that was set by hand has few different weights, or round ones, and its sums can be exact."""
    if type(node.op) not in LAYERS or (weight := node.inputs[1].weight) is None:
        return False
    with np.errstate(all="ignore"):
        sample = np.asarray(first_elements(weight, _SAMPLE), np.float64)
        return len(set(sample[sample * 256 % 1 != 0].tolist())) > _FEW
