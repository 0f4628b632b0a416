"""Whether a model fits a target, and with which flags."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from canon.errors import CanonError, CompileError, Problem, grouped
from canon.ir.graph import Graph
from canon.legalization.input_sizes import DynamicInputs
from canon.legalization.target import BaseTarget
from canon.options import Options
from canon.pipeline.stages import Compilation
from canon.pipeline.ways_round import Attempt, Way, attempt, way_or_obstacle


@dataclass
class TargetVerdict:
    name: str
    fits: bool
    summary: list[str] = field(default_factory=list)
    problems: Sequence[Problem] = ()
    report: dict[str, Any] = field(default_factory=dict)
    # For a model that does not fit as it is, the flags with which it does.
    flags: str | None = None

    @property
    def verdict(self) -> str:
        if self.fits:
            return "fits"
        return f"fits with {self.flags}" if self.flags else "does not fit"

    @property
    def in_one_line(self) -> str:
        if self.fits or self.flags:
            return self.verdict
        obstacle = self.problems[0].in_one_line if self.problems else self.summary[0].splitlines()[0]
        return f"{self.verdict}: {obstacle}"


def verdict_of(frontend: Graph, options: Options) -> TargetVerdict:
    asked = attempt(Way(frontend, options))
    best = None if asked.fits or options.target is None else way_or_obstacle(frontend, options)
    if best is None:
        return _describe(asked)
    if isinstance(best, Way):
        return _with_flags(asked, best.flags)
    # What flags would cure is not what is in the way.
    is_more_telling = isinstance(best.outcome, Compilation) or isinstance(asked.outcome, DynamicInputs)
    return _describe(best if is_more_telling else asked)


def _with_flags(asked: Attempt, flags: str) -> TargetVerdict:
    """The flags that were tried take the place of every other hint."""
    found = _describe(asked)
    refusal = asked.outcome
    summary = [str(DynamicInputs(refusal.message, flags))] if isinstance(refusal, DynamicInputs) else found.summary
    problems = [replace(problem, hint=flags) for problem in found.problems]
    return replace(found, flags=flags, summary=summary, problems=problems)


def _describe(tried: Attempt) -> TargetVerdict:
    options, done = tried.way.options, tried.outcome
    if options.target is None:
        name = f"opset {options.opset}"
    else:
        name = options.target.name if isinstance(options.target, BaseTarget) else str(options.target)
    if isinstance(done, CompileError):
        return TargetVerdict(name, False, [] if done.problems else [str(done)], done.problems)
    if isinstance(done, CanonError):
        if options.target is None:
            raise done
        return TargetVerdict(name, False, [str(done)])
    problems = grouped(done.target.problems(done.graph, done.fit))
    return TargetVerdict(name, not problems, list(done.fit.notes()), problems, done.fit.report)
