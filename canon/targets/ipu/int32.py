"""PopART has no int64, so the graph computes in int32. Its inputs and outputs change too."""

from __future__ import annotations

import json
from dataclasses import replace

import numpy as np

from canon.analysis.upper_bits import readers_of_overflows, readers_of_wide_inputs
from canon.formats.onnx.signatures import dtype_name
from canon.ir.dtypes import INT32, INT64
from canon.ir.graph import Graph, Node
from canon.legalization.fences import add_unfolded
from canon.legalization.narrow import too_wide
from canon.legalization.onnx_steps import WrittenOps
from canon.legalization.passes import Fitting, legalize_again, rewrite_once, target_pass
from canon.legalization.target import BaseTarget
from canon.metadata import NARROWED_KEY, narrowed_names
from canon.primitives.base import Primitive
from canon.primitives.detection_roi import RegionPool
from canon.primitives.elementwise import Cast, Clip, Max, Min
from canon.primitives.indexing import GatherND, NonZero, ScatterND, TopK
from canon.primitives.random import Random
from canon.primitives.reduce import ArgReduce
from canon.primitives.resize import Resize
from canon.primitives.shape import Expand, Reshape, ShapeOf, Tile
from canon.primitives.slicing import Pad, Slice

# The operands that are int64 by the op's definition, and the ops whose integer results are.
_WIDE_OPERANDS: dict[type, tuple[int, ...]] = {
    **dict.fromkeys((Expand, GatherND, Pad, Reshape, Resize, ScatterND, Tile, TopK), (1,)),
    Random: (0,),
    RegionPool: (2,),
    Slice: (1, 2, 3),
}
_WIDE_RESULTS = (ArgReduce, NonZero, ShapeOf, TopK)
_RANGE = np.iinfo(INT32)
_GIVE_POSITIONS = ("ArgMax", "ArgMin", "TopK")


@target_pass
def refuse_wide_results(work: Fitting) -> None:
    """Refuse a result that depends on the upper half of an int64."""
    if not any(source.narrow for source in work.target.settings.sources):
        reason = too_wide(work.target, "int64 in 32 bits, and the result here depends on a value that may need more")
        wide = [*readers_of_wide_inputs(work.graph), *readers_of_overflows(work.graph)]
        work.fit.illegal = dict.fromkeys(wide, reason)


@target_pass
def to_int32(work: Fitting) -> None:
    """Compute in int32 where the model has int64, and refuse the constants that need more.

    An op that gives int64 by definition is followed by a cast, and one that takes it is preceded by one.
    """
    graph = work.graph
    ports = zip((*graph.input_names, *graph.output_names), (*graph.inputs, *graph.outputs), strict=True)
    if names := [name for name, value in ports if value.dtype == INT64]:
        graph.metadata[NARROWED_KEY] = json.dumps(list(dict.fromkeys(names)))
    work.fit.illegal = _narrow(graph)
    work.checked.clear()  # The ops are the same, but their dtypes are not.


def _narrow(graph: Graph) -> dict[Node, str]:
    too_wide: dict[Node, str] = {}
    for node in graph.ordered():
        if not node.inputs and node.output.is_constant:  # Its readers each take what they need.
            continue
        for region in node.op.regions:
            too_wide |= _narrow(region)
        if reason := _narrow_operands(node):
            too_wide[node] = reason
        _narrow_results(node)
    graph.remove_dead()
    return too_wide


def _narrow_operands(node: Node) -> str | None:
    wide = next((_WIDE_OPERANDS[kind] for kind in type(node.op).__mro__ if kind in _WIDE_OPERANDS), ())
    for position, value in enumerate(node.inputs):
        if position in wide:
            if value.dtype == INT32 and not isinstance(node.op, Slice):
                node.graph.set_input(node, position, add_unfolded(node, Cast(dtype=INT64), value))
        elif value.dtype == INT64 and (array := value.constant) is not None:
            clipped = np.asarray(array.clip(_RANGE.min, _RANGE.max))
            # A bound past int32 binds no more than int32's own.
            if (clipped != array).any() and not isinstance(node.op, Clip | Max | Min):
                return "it has a constant past int32"
            node.graph.set_input(node, position, node.graph.add_constant(clipped.astype(INT32), value.name))
    return None


def _narrow_results(node: Node) -> None:
    if isinstance(node.op, Primitive) and getattr(node.op, "dtype", INT32) == INT64:
        node.op = node.op.model_copy(update={"dtype": INT32})
    for position, value in enumerate(node.outputs):
        if value.dtype != INT64:
            continue
        is_topk_value = isinstance(node.op, TopK) and position == 0
        if is_topk_value or not isinstance(node.op, _WIDE_RESULTS):
            value.type = replace(value.type, dtype=INT32)
        elif uses := [(user, index) for user, index in value.uses() if not isinstance(user.op, Cast)]:
            narrow = add_unfolded(node, Cast(dtype=INT32), value)
            for user, index in uses:
                node.graph.set_input(user, index, narrow)
    if isinstance(node.op, Cast) and node.inputs[0].dtype == node.output.dtype:
        node.graph.replace(node.output, node.inputs[0])


@target_pass
def check_dtypes(work: Fitting) -> None:
    """Refuse what still needs int64, and inputs and outputs of a dtype that PopART lacks."""
    graph, popart = work.graph, work.target.profiles[0].profile
    wide = (node for node in graph.walk() if _needs_int64(node, work.target))
    work.fit.illegal = dict.fromkeys(wide, "its ONNX form needs int64, which PopART lacks")
    for value in (*graph.inputs, *graph.outputs):
        if not popart.takes_dtype(dtype_name(value.dtype)):
            work.fit.illegal[value.producer] = f"PopART has no {value.dtype.name}"
    if names := ", ".join(narrowed_names(graph.metadata)):
        work.fit.summary.append(f"the IPU has no int64, so these are int32, and all integers must fit that: {names}")


def _needs_int64(node: Node, target: BaseTarget) -> bool:
    """The positions that ArgMax and TopK give are int64 only on paper: PopART makes them int32."""
    if not node.is_computation or (isinstance(node.op, Cast) and node.output.dtype != INT64):
        return False
    steps = [step for step in WrittenOps(node, target.writer, target.opset) if step.op_type not in _GIVE_POSITIONS]
    return any(name.dtype == INT64 and name.weight is None for step in steps for name in step.data)


# This comes last, since bridges and patterns compute their indices in int64. What opset 11 has for int64 and not for
# int32 is decomposed, and that may bring int64 back, so it narrows twice.
TO_INT32 = (rewrite_once, to_int32, legalize_again, to_int32, legalize_again, check_dtypes)
