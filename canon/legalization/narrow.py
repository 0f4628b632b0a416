"""The base of targets whose runtime reads int64 and float64, but holds them in 32 bits.

Nearly every model has int64, for sizes, indices and tokens, and those fit. Where one may not, the run checks it. No
run can tell what float64 would have given, so a model that computes with that is refused.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from canon.analysis.reach import downstream
from canon.errors import Problem
from canon.frontend.lowering import problem_at
from canon.ir import weights
from canon.ir.dtypes import BOOL, FLOAT32, FLOAT64, INT32, INT64, highest, is_float, lowest
from canon.ir.graph import Graph, Node, Value
from canon.legalization.fit import Fit
from canon.legalization.legalizer import legalize_graph as legalize
from canon.legalization.onnx_target import OnnxTarget
from canon.legalization.settings import Settings, validated
from canon.passes.narrow_integers import keep_integers_right
from canon.passes.upper_bits import readers_of_wide_inputs
from canon.primitives import elementwise as ew
from canon.primitives.base import Primitive
from canon.primitives.bits import Bitwise
from canon.primitives.detection_nms import NonMaxSuppression
from canon.primitives.indexing import TopK
from canon.primitives.nms import DetectorNms
from canon.primitives.reduce import ArgReduce
from canon.primitives.shape import ShapeOf
from canon.primitives.slicing import Slice
from canon.primitives.unique import Unique

if TYPE_CHECKING:
    from canon.options import Options

_WAY_ROUND = "--target-option narrow=true, if 32 bits are enough for your inputs"
_WIDE_CONSTANT = "int64 in 32 bits, and a constant here needs more"
# A constant that is saturated to int32 means the same to these.
_BOUNDED_BY = (Slice, ew.Clip, ew.Max, ew.Min, ew.Less, ew.LessOrEqual)
_DECIDING = (ArgReduce, TopK, Unique, NonMaxSuppression, DetectorNms, ew.Floor, ew.Ceil, ew.Round)


class TooWide(Fit):
    """The outcome for a model that may need more than 32 bits."""

    @property
    def problems(self) -> list[Problem]:
        return [problem_at(node, reason, _WAY_ROUND) for node, reason in self.illegal.items()]


class NarrowSettings(Settings):
    narrow: bool = False
    fast_math: bool = False


class NarrowTarget(OnnxTarget):
    # Whether the user has said that 32 bits are enough.
    narrow = False
    # Whether the user lets the runtime trade digits for speed, as it does by default.
    fast_math = False
    # Whether any op can tell that an int64 input was cut to 32 bits.
    sees_whole_inputs: ClassVar[bool] = False
    # The primitives whose integer kernels go through float32.
    through_float32: ClassVar[tuple[type[Primitive], ...]] = ()
    # Each of its options becomes the attribute of that name.
    settings: ClassVar[type[NarrowSettings]] = NarrowSettings

    @classmethod
    def from_options(cls, options: Options) -> NarrowTarget:
        settings = validated(cls.settings, options.target_options, f"the options of the target {cls.name!r}")
        return cls(options.opset).replace(**dict(settings))

    @property
    def _runtime_name(self) -> str:
        return self.profiles[0].profile.name

    def objection(self, node: Node) -> str | None:
        if not self.narrow and _has_wide_constant(node):  # A decomposition may bring one.
            return f"{self._runtime_name} holds {_WIDE_CONSTANT}"
        return super().objection(node)

    def veto(self, node: Node) -> str | None:
        if isinstance(node.op, Bitwise):  # Its decomposition needs all of int64.
            return f"{self._runtime_name} has no bitwise ops at opset {self.opset}"
        return super().veto(node)

    def fit(self, graph: Graph) -> Fit:
        losses = {} if self.narrow else dict(_losses(graph, self.sees_whole_inputs))
        if losses:
            return TooWide(illegal={node: f"{self._runtime_name} holds {loss}" for node, loss in losses.items()})
        return super().fit(graph)

    def problems(self, graph: Graph, fit: Fit) -> list[Problem]:
        return fit.problems if isinstance(fit, TooWide) else super().problems(graph, fit)

    def finish(self, graph: Graph, fit: Fit) -> None:
        keep_integers_right(graph, self.through_float32)
        fit.illegal = legalize(graph, self)
        if any(value.dtype == INT64 for value in (*graph.inputs, *graph.outputs)):
            fit.summary.append(f"{self.name}: int64 is held as int32, and a run fails on values that need more")


def _has_wide_constant(node: Node) -> bool:
    return node.is_computation and not isinstance(node.op, _BOUNDED_BY) and any(map(_is_beyond_int32, node.inputs))


def _is_beyond_int32(value: Value) -> bool:
    if value.dtype != INT64 or value.weight is None:
        return False
    return any(np.any((block < lowest(INT32)) | (block > highest(INT32))) for block in weights.blocks(value.weight))


def _losses(graph: Graph, sees_whole_inputs: bool) -> Iterator[tuple[Node, str]]:
    """Yield the ops at which the upper 32 bits would be lost, and no run could tell."""
    for value in filter(_is_beyond_int32, graph.outputs):
        yield value.producer, "int64 in 32 bits, and this output needs more"
    for node in filter(_has_wide_constant, graph.walk()):
        yield node, _WIDE_CONSTANT
    if not sees_whole_inputs:
        for node in readers_of_wide_inputs(graph):
            yield node, "int64 in 32 bits, and the result here depends on an input that may need more"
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
