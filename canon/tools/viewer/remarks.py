"""What a conversion has to say of single ops: which were refused, bridged, or left on the host or in float, and why."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence

from canon.errors import Problem
from canon.ir.graph import Graph, Node, Origin
from canon.legalization.fit import Fit

_IN_FLOAT = "int8 would cost too much agreement here, be slower, or meet an infinity"


def collect_remarks(
    frontend: Graph, fit: Fit, in_float: Collection[Origin], problems: Sequence[Problem]
) -> dict[tuple[str, str], list[Node]]:
    """Give the ops that each remark is about, which are either all the model's or all canon's.

    A remark is a kind, for which the page has a heading and a colour, and a reason.
    """
    found = defaultdict(list)
    for kind, reasons in (("refused", fit.illegal), ("host", fit.on_host)):
        for node, reason in reasons.items():
            found[kind, reason].append(node)
    for node in frontend.walk():
        if node.origin is None or not node.is_computation:
            continue
        if node.origin in fit.bridged:
            found["bridged", fit.bridged[node.origin]].append(node)
        if node.origin in in_float:
            found["float", _IN_FLOAT].append(node)
        for problem in problems:
            if problem.origin == str(node.origin):
                found["unconverted", _explain(problem)].append(node)
    return found


def _explain(problem: Problem) -> str:
    """A problem names only the first of the ops that have it."""
    repeats = f" This is the first of {problem.count} such ops." if problem.count > 1 else ""
    hint = f" Try: {problem.hint}" if problem.hint else ""
    return problem.reason + repeats + hint
