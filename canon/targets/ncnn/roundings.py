"""ncnn divides by an estimate of the reciprocal. Where a quotient picks a pixel or a code, its last digit counts."""

from __future__ import annotations

from canon.formats.ncnn.lowerings.resampling import takes_same_pixels
from canon.ir.graph import Graph, Node
from canon.legalization.whole_results import corrected_quotient, mend_quotients
from canon.patterns.rewriting import replace_node
from canon.primitives.dynamic_quantization import DynamicQuantize
from canon.primitives.quantize import Quantize
from canon.primitives.resize import Resize


def exact_quotients(graph: Graph) -> None:
    """Spell out the ops that round a quotient of two computed numbers, and make each such quotient exact."""
    for node in [node for node in graph.throughout() if _rounds_a_quotient(node)]:
        replace_node(node, lambda b, node: node.op.decompose(b, *node.inputs))
    mend_quotients(graph, corrected_quotient)


def _rounds_a_quotient(node: Node) -> bool:
    op = node.op
    if isinstance(op, Resize):
        spatial = node.inputs[0].shape[2:], node.output.shape[2:]
        is_interp = node.output.rank <= 4 and op.rounding is not None and takes_same_pixels(op, *spatial)
        return op.rounds_at_run_time(*spatial) and not is_interp
    return isinstance(op, DynamicQuantize) or (isinstance(op, Quantize) and not node.inputs[1].is_constant)
