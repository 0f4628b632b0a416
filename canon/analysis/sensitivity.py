"""Where the last digit of a float matters.

x * 0.7 * 10 and x * 7 differ in their last digit, and a floor any number of ops later turns that into 63 against 64.
So whatever flows into a discontinuous op is marked, and patterns that round differently leave it alone.

The marks end at a trained layer. Every runtime adds up its products in another order, so the last digits are lost
there anyway. That keeps the folds of a network that ends in an argmax or in NMS.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from canon.analysis.reach import moves, upstream
from canon.ir.dtypes import is_float, is_integer
from canon.ir.graph import Graph, Node, Value
from canon.ir.weights import first_elements
from canon.primitives import elementwise as ew
from canon.primitives.conv import Conv, ConvTranspose
from canon.primitives.custom import Custom
from canon.primitives.detection_roi import MaxRoiPool, RoiAlign
from canon.primitives.linalg import Gemm, MatMul
from canon.primitives.reduce import Reduce
from canon.primitives.resize import GridSample, Resize
from canon.primitives.shape import Range, ShapeOf
from canon.primitives.transcendental import Transcendental

LAYERS = (Conv, ConvTranspose, MatMul, Gemm)
_ROUNDING = (ew.Floor, ew.Ceil, ew.Round, ew.Mod, Range)
_ARITHMETIC = (ew.Add, ew.Sub, ew.Mul, ew.Div, ew.Neg, ew.Abs, ew.Min, ew.Max, ew.Clip, ew.Where, ew.Cast)
# From float to float, with jumps. Any op from floats to another kind of dtype has them too.
_STEPPED = (*_ROUNDING, ew.Sign, Custom)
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


def carry_marks(old: Node, results: Iterable[Value | None], added: Iterable[Node]) -> None:
    """Mark the nodes that take over from a rewritten one."""
    _mark_ahead_of(node for node in added if node.is_alive)
    if is_sensitive(old):
        _mark([value for value in results if value is not None])


def rounded_values(graph: Graph) -> set[Value]:
    """Give the most sensitive floats: those that are rounded after plain arithmetic alone."""
    operands = [x for node in graph.throughout() if _rounds(node) for x in node.inputs if is_float(x.dtype)]
    return upstream(graph, operands, _keeps_whole_numbers)


def _rounds(node: Node) -> bool:
    return type(node.op) in _ROUNDING or (type(node.op) is ew.Cast and is_integer(node.output.dtype))


def _keeps_whole_numbers(node: Node, position: int) -> bool:
    is_plain = type(node.op) in _ARITHMETIC or moves(node, position)
    return is_plain and is_float(node.inputs[position].dtype)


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
    """Tell whether an op is a whole power, the root of a sum of squares, or takes x + epsilon as a norm's does."""
    if type(node.op) is ew.Pow and any(exponent and exponent % 1 == 0 for exponent in _numbers(node.inputs[1:])):
        return True
    if type(node.op) is ew.Sqrt and _sums_squares(node.inputs[0].producer):
        return True
    source = node.inputs[0].producer
    return type(source.op) is ew.Add and any(0 < term <= _LARGEST_EPSILON for term in _numbers(source.inputs))


def _sums_squares(node: Node) -> bool:
    if not isinstance(node.op, Reduce) or node.op.how not in ("sum", "mean"):
        return False
    term = node.inputs[0].producer
    if type(term.op) is ew.Pow:
        return _numbers(term.inputs[1:]) == [2]
    return type(term.op) is ew.Mul and term.inputs[0] is term.inputs[1]


def _numbers(values: Iterable[Value]) -> list[float]:
    scalars = (x for x in values if x.type.numel == 1 and is_float(x.dtype))
    return [array.item() for x in scalars if (array := x.constant) is not None]


def is_trained_layer(node: Node) -> bool:
    """A filter that was set by hand has few different weights, or round ones, and its sums can be exact."""
    if type(node.op) not in LAYERS or (weight := node.inputs[1].weight) is None:
        return False
    with np.errstate(all="ignore"):
        sample = np.asarray(first_elements(weight, _SAMPLE), np.float64)
        return len(set(sample[sample * 256 % 1 != 0].tolist())) > _FEW
