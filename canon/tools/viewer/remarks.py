"""What a conversion has to say of single ops: which were refused, bridged, or left on the host or in float, and why."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from canon.errors import Problem
from canon.ir.graph import Graph, Node, Origin
from canon.legalization.fit import Fit

_IN_FLOAT = "int8 would cost too much agreement here, be slower, or meet an infinity"


class Remark(NamedTuple):
    # The page has a heading and a colour for each kind.
    kind: str
    reason: str


def collect_remarks(
    frontend: Graph, fit: Fit, in_float: Collection[Origin], problems: Sequence[Problem]
) -> dict[Remark, list[Node]]:
    """Give the ops that each remark is about, which are either all Paddle's or all canon's."""
    found: dict[Remark, list[Node]] = defaultdict(list)
    for node, remark in (*_of_fitted_ops(fit), *_of_paddle_ops(frontend, fit, in_float, problems)):
        found[remark].append(node)
    return found


def _of_fitted_ops(fit: Fit) -> Iterator[tuple[Node, Remark]]:
    yield from ((node, Remark("refused", reason)) for node, reason in fit.illegal.items())
    yield from ((node, Remark("host", reason)) for node, reason in fit.on_host.items())


def _of_paddle_ops(
    frontend: Graph, fit: Fit, in_float: Collection[Origin], problems: Sequence[Problem]
) -> Iterator[tuple[Node, Remark]]:
    for node in frontend.walk():
        if node.origin is None or not node.is_computation:
            continue
        if node.origin in fit.bridged:
            yield node, Remark("bridged", fit.bridged[node.origin])
        if node.origin in in_float:
            yield node, Remark("float", _IN_FLOAT)
        for problem in problems:
            if problem.origin == str(node.origin):
                yield node, Remark("unconverted", _explain(problem))


def _explain(problem: Problem) -> str:
    """A problem names only the first of the ops that have it."""
    repeats = f" This is the first of {problem.count} such ops." if problem.count > 1 else ""
    hint = f" Try: {problem.hint}" if problem.hint else ""
    return problem.reason + repeats + hint
