"""PopART has no int64, so the graph computes in int32."""

from __future__ import annotations

from canon.analysis.upper_bits import readers_of_overflows, readers_of_wide_inputs
from canon.formats.onnx.signatures import dtype_name
from canon.ir.dtypes import INT64
from canon.ir.graph import Node
from canon.legalization.narrow import too_wide
from canon.legalization.onnx_steps import Steps
from canon.legalization.passes import Fitting, graph_pass, legalize_again, rewrite_once, target_pass
from canon.legalization.target import BaseTarget
from canon.metadata import narrowed_names
from canon.passes.int32 import to_int32
from canon.primitives.elementwise import Cast

_GIVE_POSITIONS = ("ArgMax", "ArgMin", "TopK")


@target_pass
def refuse_wide_results(work: Fitting) -> None:
    """Refuse a result that depends on the upper half of an int64."""
    if not any(source.narrow for source in work.target.settings.sources):
        reason = too_wide(work.target, "int64 in 32 bits, and the result here depends on a value that may need more")
        wide = [*readers_of_wide_inputs(work.graph), *readers_of_overflows(work.graph)]
        work.fit.illegal = dict.fromkeys(wide, reason)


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
    steps = [step for step in Steps(node, target.writer, target.opset) if step.op_type not in _GIVE_POSITIONS]
    return any(name.dtype == INT64 and name.weight is None for step in steps for name in step.data)


# This comes last, since bridges and patterns compute their indices in int64. What opset 11 has for int64 and not for
# int32 is decomposed, and that may bring int64 back, so it narrows twice.
_NARROW = (graph_pass(to_int32), legalize_again)
TO_INT32 = (rewrite_once, *_NARROW, *_NARROW, check_dtypes)
