"""Takes the guards of `passes/nan.py` off the ops through which onnxruntime carries a NaN by itself."""

from __future__ import annotations

from canon.builder import Builder
from canon.ir.graph import Graph, Node
from canon.passes.nan import guarded_result
from canon.patterns.matching import made_by
from canon.patterns.rewriting import NO_MATCH, Replacement, replace_node
from canon.primitives import elementwise as ew

# Its optimizer fuses none of these into a kernel that clamps, as it does a Clip.
KEEP_NAN = (ew.Sqrt, ew.Pow, ew.Exp, ew.Log, ew.Floor, ew.Ceil, ew.Round)


def drop_nan_guards(graph: Graph) -> None:
    """Leave a NaN to the kernels that keep it."""
    for node in [node for node in graph.nodes_of(ew.Add) if guarded_result(node) is not None]:
        replace_node(node, _unguarded)


def _unguarded(b: Builder, node: Node) -> Replacement:
    result = guarded_result(node)
    return result if result is not None and made_by(result, *KEEP_NAN) else NO_MATCH
