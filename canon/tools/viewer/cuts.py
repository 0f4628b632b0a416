"""Where a model can be cut, and where the part before the cut also converts."""

from __future__ import annotations

import functools
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from canon.errors import CanonError, CompileError, Problem
from canon.frontend.lowering import FAILED, Lowered
from canon.ir.dtypes import is_complex
from canon.ir.graph import Graph, Node, Value
from canon.options import Options
from canon.passes.interface import named_tensors
from canon.pipeline.stages import compile_graph, load_shaped
from canon.pipeline.ways_round import without_warnings
from canon.tools.viewer.blocks import flows, is_literal


class Names:
    """`--outputs` and `--inputs` are read against the whole model, whatever part of it is shown."""

    def __init__(self, whole: Graph, lowered: Mapping[Value, Any]) -> None:
        self._lowered = lowered
        self._known = named_tensors(whole)
        self._writes = Counter(value.name for node in whole.throughout() for value in node.outputs)

    def obstacle(self, value: Value) -> str | None:
        """Say why the model cannot be cut at this tensor of a main graph, or give None if its name does that."""
        node = value.producer
        if value.name is None:
            return "made by canon: cut at the model's op that it came from"
        if node.op.kind == "builtin.combine":
            return "a list of tensors"
        if (result := self._lowered.get(value, value)) is not FAILED and not isinstance(result, Value):
            return "canon does not compute it as one tensor"
        if value.name not in self._known:
            return "not a tensor of the model's main graph"
        last_writer = self._known[value.name].producer.origin
        if self._writes[value.name] > 1 and last_writer not in {node.origin, *node.absorbed}:
            return "a later op writes this name again"
        return None


class Blocker(NamedTuple):
    """Why a model that ends at some tensor does not convert."""

    reason: str
    # The model's op that is in the way, if it is one.
    op: Node | None = None


# Why ops are refused, by their origins as those print.
_Reasons = dict[str, str]

_COMPLEX = Blocker("runtimes have no complex tensors")
_UNTRIED = Blocker("no output needs it, so canon has not converted it")


def find_blockers(frontend: Graph, options: Options, lowered: Lowered) -> dict[Value, Blocker]:
    """A conversion for each tensor would take too long. A few tell which ops fail, and which kinds of output do."""
    values = [value for node in frontend.ordered() for value in node.outputs if flows(value)]
    results = {value: result for value in values if isinstance(result := lowered.results.get(value), Value)}
    # Runtimes have no complex tensors, and a part that ends in one would tell nothing of its ops.
    unusable = {value: _COMPLEX for value in results if is_complex(results[value].dtype)}
    unusable |= {value: _UNTRIED for value in values if value not in results}
    try_ending = functools.partial(_try_ending, frontend, options)
    blockers = unusable | _after_failures(frontend, _reasons(lowered.problems), unusable, try_ending)
    kinds = defaultdict(list)
    for name, value in named_tensors(frontend).items():
        if value in results and value not in blockers and value.is_used:
            result = results[value]
            kinds[result.dtype, result.rank, value.producer.is_computation].append((name, value))
    computed = [alike[0][0] for (*_, is_computed), alike in kinds.items() if is_computed]
    all_fit = len(computed) > 1 and _ends_are_independent(options) and not try_ending(computed)
    for (*_, is_computed), alike in kinds.items():
        if is_computed and all_fit:
            continue
        if refused := try_ending([alike[0][0]]):
            # Later ones may do: `--nms`, for one, needs the part that has the NMS.
            count = bisect_left(alike, True, lo=1, key=lambda pair: not try_ending([pair[0]]))
            blockers |= {value: Blocker(next(iter(refused.values()))) for _, value in alike[:count]}
    return blockers


def _ends_are_independent(options: Options) -> bool:
    """Tell whether ends that fit together also fit alone. Some targets and flags need a certain op or output."""
    needs_a_part = options.nms != "exact" or options.with_preprocessing or options.with_postprocessing
    return options.target is None and not needs_a_part


def _after_failures(
    frontend: Graph, failed: _Reasons, unusable: Collection[Value], try_ending: Callable[[list[str]], _Reasons]
) -> dict[Value, Blocker]:
    """A target sees only a model whose ops all convert. So what comes before the failures is tried, until it fits."""
    blockers = _spread(frontend, failed)
    while ends := _last_tensors(frontend, {*unusable, *blockers}):
        failed = try_ending(ends) | failed
        known, blockers = blockers, _spread(frontend, failed)
        if len(blockers) == len(known):
            break
    return blockers


def _reasons(problems: Iterable[Problem]) -> _Reasons:
    return {origin: problem.reason for problem in problems for origin in problem.origins or [problem.place]}


def _spread(frontend: Graph, failed: _Reasons) -> dict[Value, Blocker]:
    """Give each tensor the first of the failing ops that it depends on."""
    found: dict[Value, Blocker] = {}
    for node in frontend.ordered():
        ops = [node, *(inner for region in node.op.regions for inner in region.walk())]
        own = [Blocker(failed[str(op.origin)], op) for op in ops if str(op.origin) in failed]
        if blockers := [*(found[value] for value in node.inputs if value in found), *own]:
            found |= dict.fromkeys(node.outputs, blockers[0])
    return found


def _last_tensors(frontend: Graph, blocked: Collection[Value]) -> list[str]:
    """Name the tensors that end the largest part of the model in which none is blocked."""
    names = {value: name for name, value in named_tensors(frontend).items()}
    ends: list[str] = []
    # The ops that the ends so far need, and those that the model's outputs need.
    kept, wanted = set[Node](), set(frontend.output_nodes)
    for node in reversed(frontend.ordered()):
        if node in wanted and node not in kept and node.is_computation and not is_literal(node):
            own = [names[value] for value in node.outputs if value in names and value.is_used and value not in blocked]
            ends += own
            kept.update([node] if own else [])
        for group in (kept, wanted):
            if node in group:
                group.update(value.producer for value in node.inputs)
    return ends


def _try_ending(frontend: Graph, options: Options, ends: list[str]) -> _Reasons:
    """Give what is refused, with the reasons. What fits in float is taken to fit in int8."""
    with without_warnings():
        try:
            part = load_shaped(frontend, Options(outputs=ends))
            done = compile_graph(part, replace(options.without_search(), outputs=ends))
        except CanonError as error:
            return _reasons(error.problems if isinstance(error, CompileError) else ()) or {"": error.message}
        return _reasons(done.target.problems(done.graph, done.fit))
