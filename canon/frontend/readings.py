"""Where a file leaves a rank open, finds the one way to read it in which its ops make sense.

Nearly every model has nothing to choose, and is lowered once.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

from canon import limits
from canon.errors import Problem
from canon.ir.graph import Graph

Answer = TypeVar("Answer")
Result = TypeVar("Result")


@dataclass
class Reading:
    """One lowering of a model: what it chose, and how well that went."""

    answers: dict[Hashable, Any]
    # What to say of each question, if several answers turn out to be as good.
    doubts: dict[Hashable, Problem] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)
    # The branches that cannot be right for their types.
    dropped_branches: set[Graph] = field(default_factory=set)
    # How many outputs have another rank than the file records.
    unexpected_ranks: int = 0
    # The answers that were passed over, each with the earlier answers, and with the flaws that those already had.
    untried: list[tuple[Mapping[Hashable, Any], tuple[int, ...]]] = field(default_factory=list)

    def choose(self, question: Hashable, options: Sequence[Answer], doubt: Problem) -> Answer:
        self.doubts[question] = doubt
        if question not in self.answers:
            if not self.problems:
                self.untried += [({**self.answers, question: option}, self.flaws) for option in options[1:]]
            self.answers[question] = options[0]
        return cast(Answer, self.answers[question])

    @property
    def flaws(self) -> tuple[int, ...]:
        """The gravest kind comes first."""
        return len(self.problems), len(self.dropped_branches), self.unexpected_ranks


def best_reading(lower: Callable[[Reading], Result]) -> tuple[Result, Sequence[Problem]]:
    """Give the lowering with the fewest flaws, and its problems. That another is as good is a problem too."""
    best = Reading({})
    result, rival = lower(best), None
    untried, left = list(best.untried), limits.MAX_READINGS
    while untried and not (rival and not any(best.flaws)):
        answers, flaws = untried.pop()
        if flaws > best.flaws:  # No answer mends what came before its question.
            continue
        reading = Reading(dict(answers))
        if not left:
            rival = rival or reading
            break
        other, left = lower(reading), left - 1
        untried += reading.untried
        if reading.flaws < best.flaws:
            best, result, rival = reading, other, None
        elif reading.flaws == best.flaws:
            rival = rival or reading
    if best.problems or rival is None:
        return result, best.problems
    disputed = [doubt for key, doubt in best.doubts.items() if rival.answers.get(key) != best.answers[key]]
    return result, disputed or list(best.doubts.values())
