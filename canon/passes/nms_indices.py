"""`--nms none` for ONNX's NonMaxSuppression, which gives indices, and leaves it to later ops to pick the boxes."""

from __future__ import annotations

import math
import shlex
from collections.abc import Collection, Iterable

from canon.analysis.reach import behind, downstream
from canon.builder import Builder
from canon.errors import OptionError
from canon.ir.graph import Node, Value
from canon.primitives.detection_nms import NmsByScore
from canon.primitives.nms import MultiClassNms
from canon.primitives.shape import Reshape, Squeeze, Transpose, Unsqueeze


def ends_before(node: Node) -> tuple[list[tuple[str, Value]], MultiClassNms]:
    """Give the outputs of a model that ends before this op, and the NMS that is left to its user."""
    graph, (boxes, scores, _, *thresholds) = node.graph, node.inputs
    later = downstream(graph, node.outputs, lambda user, position: True)
    if further := _further_operands(node, later):
        message = f"the ops after {node.origin} pick from more than its boxes and scores, which --nms none would lose"
        raise OptionError(message, _cut_at([boxes, scores, *further]))
    numbers = [float(each.constant) for each in thresholds if each.constant is not None]
    if len(numbers) < len(thresholds):
        raise OptionError(
            f"--nms none cannot record the thresholds of {node.origin}, which vary", _cut_at([boxes, scores])
        )
    overlap, least = [*numbers, -math.inf][:2]
    others = [
        (name, value) for name, value in zip(graph.output_names, graph.outputs, strict=True) if value not in later
    ]
    nms = MultiClassNms(score_threshold=least, nms_threshold=overlap, nms_top_k=-1, keep_top_k=-1)
    return [("boxes", _corners(node)), ("scores", scores), *others], nms


def _further_operands(node: Node, later: Collection[Value]) -> list[Value]:
    """Give the data that the later ops read besides the boxes and the scores, such as classes or masks."""
    known = {_unshaped(operand) for operand in node.inputs[:2]}
    users = (user for user in node.graph.ordered() if user is not node and any(x in later for x in user.inputs))
    operands = dict.fromkeys(x for user in users for x in user.inputs if x not in later)
    return [x for x in operands if not x.is_constant and x.type.content is None and _unshaped(x) not in known]


def _unshaped(value: Value) -> Value:
    return behind(value, Reshape, Squeeze, Transpose, Unsqueeze)


def _corners(node: Node) -> Value:
    assert isinstance(node.op, NmsByScore)
    if not node.op.centred:
        return node.inputs[0]
    with Builder.replacing(node) as b:
        centre, sides = b.split(node.inputs[0], [2, 2], 2)
        return b.concat([centre - sides / 2, centre + sides / 2], 2)


def _cut_at(values: Iterable[Value]) -> str:
    names = [value.name or "" for value in dict.fromkeys(values)]
    return f"--outputs {shlex.quote(','.join(names))}" if all(names) else "cut the model with --outputs"
