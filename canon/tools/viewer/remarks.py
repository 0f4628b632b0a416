"""What a conversion has to say of single ops: which were refused, bridged, moved, or left on the host or in float."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

from canon.errors import Problem
from canon.ir.graph import Graph, Node, Origin
from canon.legalization.fit import Fit
from canon.tools.viewer.ends import is_loop

_Loops = frozenset[Origin | None]

_IN_FLOAT = "int8 would cost too much agreement here, be slower, or meet an infinity"
_MOVED = "it runs once, for all the trips"


def collect_remarks(
    frontend: Graph, result: Graph | None, fit: Fit, in_float: Collection[Origin], problems: Sequence[Problem]
) -> dict[tuple[str, str], list[Node]]:
    """Give the ops that each remark is about, which are either all the model's or all canon's.

    A remark is a kind, for which the page has a heading and a colour, and a reason.
    """
    found: dict[tuple[str, str], list[Node]] = defaultdict(list)
    for kind, reasons in (("refused", fit.illegal), ("host", fit.on_host)):
        for node, reason in reasons.items():
            found[kind, reason].append(node)
    ops = defaultdict(list)
    for node in frontend.walk():
        if node.origin is None or not node.is_computation:
            continue
        ops[str(node.origin)].append(node)
        if node.origin in fit.bridged:
            found["bridged", fit.bridged[node.origin]].append(node)
        if node.origin in in_float:
            found["float", _IN_FLOAT].append(node)
    for problem in problems:
        nodes = [node for origin in problem.origins for node in ops[origin]]
        reason = problem.reason if nodes else f"{problem.place}: {problem.reason}"
        found["unconverted", f"{reason}\nTry: {problem.hint}" if problem.hint else reason] += nodes
    if result is not None and (moved := _moved_out_of_loops(frontend, result)):
        found["moved", _MOVED] = moved
    return found


def _moved_out_of_loops(frontend: Graph, result: Graph) -> list[Node]:
    """A loop that was unrolled has no ops outside it."""
    before = {node.origin: loops for node, loops in _loops_around(frontend) if node.origin}
    after = dict(_loops_around(result))
    kept = {node.origin for node in after if is_loop(node)}
    return [node for node, loops in after.items() if node.origin and kept & (before.get(node.origin, loops) - loops)]


def _loops_around(graph: Graph, outer: _Loops = frozenset()) -> Iterator[tuple[Node, _Loops]]:
    for node in graph.ordered():
        if node.is_computation:
            yield node, outer
        for region in node.op.regions:
            yield from _loops_around(region, outer | {node.origin} if is_loop(node) else outer)
