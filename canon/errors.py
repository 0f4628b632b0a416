"""Every deliberate failure. A traceback is for canon's own bugs, never for a bad model."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from dataclasses import dataclass, replace
from textwrap import indent


class CanonError(Exception):
    """A refusal: what is wrong, and what to try next."""

    def __init__(self, message: str, hint: str | None = None) -> None:
        super().__init__(message, hint)
        self.message = message
        self.hint = hint

    def __str__(self) -> str:
        return f"{self.message}\n  try: {self.hint}" if self.hint else self.message


class CanonWarning(UserWarning):
    """Something was left out or changed, and the work went on."""


class ModelError(CanonError):
    """A model's files are missing, damaged, mismatched or past a limit."""


class OptionError(CanonError):
    """An argument does not fit the model, or is wrong in itself."""


class OutputError(CanonError):
    """A result cannot be written."""


class RunError(CanonError):
    """A graph cannot be run on the given inputs."""


class RuntimeFailure(RunError):
    """A runtime rejects a file or its inputs, crashes, or hangs."""


class InvalidOp(CanonError):
    """An op's operands or attributes break its own rules."""


class Unsupported(CanonError):
    """An op is valid, but canon cannot honour it."""


class NoLowering(Unsupported):
    """A format cannot say this op. It is then bridged or decomposed, if it can be."""

    # The node at fault, where that shows only as a whole graph is lowered.
    node: object = None


class Cause(str, enum.Enum):
    """What kind of thing stands in an op's way. Code goes by this, and never by the words of a reason."""

    UNSUPPORTED = "unsupported"
    RUNTIME_BUG = "runtime bug"


@dataclass(frozen=True)
class Problem:
    """Why one op, or every op of one kind, cannot be compiled."""

    op: str
    place: str
    reason: str
    hint: str | None = None
    count: int = 1
    cause: Cause = Cause.UNSUPPORTED
    # Each of the model's ops that has it, as its `Origin` prints. The place may say more of the first.
    origins: tuple[str, ...] = ()

    @property
    def in_one_line(self) -> str:
        return f"{self.op}: {self.reason}".splitlines()[0]

    def __str__(self) -> str:
        heading = self.place if self.count == 1 else f"{self.op}, {self.count} times; first at {self.place}"
        body = f"{self.reason}\ntry: {self.hint}" if self.hint else self.reason
        return f"{heading}\n{indent(body, '  ')}"


class CompileError(CanonError):
    """Every problem that one pass over a graph found."""

    def __init__(self, summary: str, problems: Sequence[Problem] = ()) -> None:
        self.problems = grouped(problems)
        super().__init__("\n\n".join([summary, *(indent(str(p), "  ") for p in self.problems)]))
        self.args = (summary, self.problems)


def grouped(problems: Sequence[Problem]) -> tuple[Problem, ...]:
    groups: dict[tuple[str, str], list[Problem]] = {}
    for problem in problems:
        groups.setdefault((problem.op, problem.reason), []).append(problem)
    return tuple(map(_as_one, groups.values()))


def _as_one(alike: Sequence[Problem]) -> Problem:
    origins = dict.fromkeys(origin for problem in alike for origin in problem.origins)
    return replace(alike[0], count=sum(problem.count for problem in alike), origins=tuple(origins))
