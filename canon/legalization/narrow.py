"""Rules and passes for a runtime that reads int64 and float64, but holds them in 32 bits.

Nearly every model has int64, for sizes, indices and tokens, and those fit. Where one may not, the run checks it. No
run can tell what float64 would have given, so a model that computes with that is refused.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from canon.analysis.reach import downstream
from canon.analysis.upper_bits import readers_of_wide_inputs
from canon.ir import weights
from canon.ir.dtypes import BOOL, FLOAT32, FLOAT64, INT32, INT64, highest, is_float, lowest
from canon.ir.graph import Graph, Node, Value
from canon.legalization.fit import Objection
from canon.legalization.passes import Fitting, target_pass
from canon.legalization.rules import Rules
from canon.legalization.settings import Settings
from canon.legalization.target import BaseTarget
from canon.primitives import elementwise as ew
from canon.primitives.base import Primitive
from canon.primitives.bits import Bitwise
from canon.primitives.detection_nms import NmsByScore, NonMaxSuppression
from canon.primitives.indexing import TopK
from canon.primitives.nms import DetectorNms
from canon.primitives.reduce import ArgReduce
from canon.primitives.shape import ShapeOf
from canon.primitives.slicing import Slice
from canon.primitives.unique import Unique

WAY_ROUND = "--target-option narrow=true, if 32 bits are enough for your inputs"
_WIDE_CONSTANT = "int64 in 32 bits, and a constant here needs more"
# A constant that is saturated to int32 means the same to these.
_BOUNDED_BY = (Slice, ew.Clip, ew.Max, ew.Min, ew.Less, ew.LessOrEqual)
_DECIDING = (ArgReduce, TopK, Unique, NonMaxSuppression, NmsByScore, DetectorNms, ew.Floor, ew.Ceil, ew.Round)


class NarrowSettings(Settings):
    # Whether the user has said that 32 bits are enough.
    narrow: bool = False
    # Whether the user lets the runtime trade digits for speed, as it does by default.
    fast_math: bool = False


def too_wide(target: BaseTarget, loss: str) -> Objection:
    """`loss` reads as "int64 in 32 bits, and this output needs more"."""
    return Objection(f"{target.profiles[0].profile.name} holds {loss}", hint=WAY_ROUND)


NARROW_RULES = Rules()


@NARROW_RULES.rule(Primitive, f"the runtime holds {_WIDE_CONSTANT}", hint=WAY_ROUND)
def wide_constant(node: Node, target: BaseTarget) -> str | bool:
    """The model's own are refused beforehand, but a decomposition may bring one."""
    return not target.settings.narrow and _has_wide_constant(node) and too_wide(target, _WIDE_CONSTANT)


@NARROW_RULES.rule(Bitwise, "the runtime has no bitwise ops", is_final=True)
def bitwise(node: Node, target: BaseTarget) -> str | bool:
    """Their decomposition needs all of int64."""
    has_kernel = target.opset >= 18 and target.has("BitwiseAnd")
    return not has_kernel and f"{target.profiles[0].profile.name} has no bitwise ops at opset {target.opset}"


@target_pass
def refuse_wide_values(work: Fitting) -> None:
    """Refuse the constants and the float64 arithmetic that need more than 32 bits."""
    if not work.target.settings.narrow:
        work.fit.illegal = {node: too_wide(work.target, loss) for node, loss in _losses(work.graph)}


@target_pass
def refuse_wide_inputs(work: Fitting) -> None:
    """Refuse a result that depends on the upper half of an int64 input, which no op can see."""
    if not work.target.settings.narrow:
        reason = too_wide(work.target, "int64 in 32 bits, and the result here depends on an input that may need more")
        work.fit.illegal = dict.fromkeys(readers_of_wide_inputs(work.graph), reason)


@target_pass
def note_int64(work: Fitting) -> None:
    """Say so in the summary if an input or an output is int64."""
    if any(value.dtype == INT64 for value in (*work.graph.inputs, *work.graph.outputs)):
        work.fit.summary.append(f"{work.target.name}: int64 is held as int32, and a run fails on values that need more")


def _has_wide_constant(node: Node) -> bool:
    return node.is_computation and not isinstance(node.op, _BOUNDED_BY) and any(map(_is_beyond_int32, node.inputs))


def _is_beyond_int32(value: Value) -> bool:
    if value.dtype != INT64 or value.weight is None:
        return False
    return any(np.any((block < lowest(INT32)) | (block > highest(INT32))) for block in weights.blocks(value.weight))


def _losses(graph: Graph) -> Iterator[tuple[Node, str]]:
    """Yield the ops at which the upper 32 bits would be lost, and no run could tell."""
    for value in filter(_is_beyond_int32, graph.outputs):
        yield value.producer, "int64 in 32 bits, and this output needs more"
    for node in filter(_has_wide_constant, graph.walk()):
        yield node, _WIDE_CONSTANT
    precise = _beyond_float32(graph)
    for value in precise.intersection(graph.outputs):
        yield value.producer, "float64 in 32 bits, and this output needs more"
    for node in graph.walk():
        if not node.is_computation or _moves(node) or precise.isdisjoint(node.inputs):
            continue
        if isinstance(node.op, _DECIDING) or (isinstance(node.op, ew.Cast) and not is_float(node.op.dtype)):
            yield node, "float64 in 32 bits, and here the last digits decide the result"
        # Only the model's own tensors have names. canon computes a few steps of other ops in float64, for a last digit.
        elif any(value.name and value.dtype in (FLOAT64, BOOL) for value in node.outputs):
            yield node, "float64 in 32 bits, and the model computes with more here"


def _moves(node: Node) -> bool:
    return isinstance(node.op, ew.Where | ShapeOf) or (isinstance(node.op, Primitive) and bool(node.op.moves))


def _beyond_float32(graph: Graph) -> set[Value]:
    """Give the float64 values that may have more digits than float32 holds."""
    doubles = [value for node in graph.throughout() for value in node.outputs if value.dtype == FLOAT64]
    return set(doubles) & downstream(graph, filter(_adds_digits, doubles), lambda node, _: _moves(node))


def _adds_digits(value: Value) -> bool:
    node = value.producer
    if value.weight is not None:
        with np.errstate(all="ignore"):
            return any((abs(block.astype(FLOAT32) - block) > 0).any() for block in weights.blocks(value.weight))
    return not _moves(node) and not (isinstance(node.op, ew.Cast) and node.inputs[0].dtype.itemsize <= 4)
