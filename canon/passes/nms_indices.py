"""`--nms` for ONNX's NonMaxSuppression, which gives indices, and leaves it to later ops to pick the boxes."""

from __future__ import annotations

import math
import shlex
from collections.abc import Collection, Iterable

from canon.analysis.ranges import value_ranges
from canon.analysis.reach import behind, downstream
from canon.builder import Builder
from canon.errors import OptionError
from canon.ir import sizes
from canon.ir.graph import Node, Value
from canon.primitives.detection_nms import NmsByScore
from canon.primitives.indexing import TopK
from canon.primitives.nms import MultiClassNms
from canon.primitives.shape import Reshape, Squeeze, Transpose, Unsqueeze


def ends_before(node: Node, mode: str) -> tuple[list[tuple[str, Value]], MultiClassNms]:
    """Give the outputs of a model that ends before this op, and the NMS that is left to its user."""
    graph, (boxes, scores, _, *thresholds) = node.graph, node.inputs
    later = _results_of(node)
    if further := _further_operands(node, later):
        message = f"the ops after {node.origin} pick from more than its boxes and scores, which --nms {mode} would lose"
        raise OptionError(message, _cut_at([boxes, scores, *further]))
    numbers = [float(each.constant) for each in thresholds if each.constant is not None]
    if len(numbers) < len(thresholds):
        message = f"--nms {mode} needs the thresholds of {node.origin} to be constant"
        raise OptionError(message, _cut_at([boxes, scores]))
    overlap, least = [*numbers, -math.inf][:2]
    others = [
        (name, value) for name, value in zip(graph.output_names, graph.outputs, strict=True) if value not in later
    ]
    nms = MultiClassNms(score_threshold=least, nms_threshold=overlap, nms_top_k=-1, keep_top_k=-1)
    return [("boxes", _corners(node)), ("scores", scores), *others], nms


def most_rows(node: Node) -> int:
    """Give the most boxes that a class keeps, or that a TopK after the op keeps of all."""
    ranges, later = value_ranges(node.graph), _results_of(node)
    tops = (user for user in node.graph.ordered() if isinstance(user.op, TopK) and user.inputs[0] in later)
    most = min(ranges[limit].high for limit in (node.inputs[2], *(top.inputs[1] for top in tops)))
    _, classes, count = node.inputs[1].shape
    return int(min(most, sizes.bounds(classes * count)[1]))


def _results_of(node: Node) -> Collection[Value]:
    return downstream(node.graph, node.outputs, lambda user, position: True)


def _further_operands(node: Node, later: Collection[Value]) -> list[Value]:
    """Give the data that the later ops read besides the boxes and the scores, such as classes or masks."""
    known = {_unshaped(operand) for operand in node.inputs[:2]}
    users = (user for user in node.graph.ordered() if user is not node and any(x in later for x in user.inputs))
    operands = dict.fromkeys(x for user in users for x in user.inputs if x not in later)
    return [x for x in operands if not x.is_constant and x.type.content is None and _unshaped(x) not in known]


def _unshaped(value: Value) -> Value:
    return behind(value, Reshape, Squeeze, Transpose, Unsqueeze)


def _corners(node: Node) -> Value:
    """The op takes any two opposite corners, and other NMS only the low one and then the high one."""
    assert isinstance(node.op, NmsByScore)
    with Builder.replacing(node) as b:
        return b.concat(node.op.corners(b, *b.split(node.inputs[0], [2, 2], 2)), 2)


def _cut_at(values: Iterable[Value]) -> str:
    names = [value.name or "" for value in dict.fromkeys(values)]
    return f"--outputs {shlex.quote(','.join(names))}" if all(names) else "cut the model with --outputs"
