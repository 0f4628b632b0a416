"""What a verification found."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

from canon.answers import Agreement
from canon.support.text import format_rows

Status = Literal["ok", "mismatch", "unchecked"]
_WORST_FIRST = ("mismatch", "unchecked", "ok")
_MOST_SHOWN = 3
# What a check names in place of an output, where a file is judged by its answers.
ANSWER = "the answer"


@dataclass(frozen=True)
class Check:
    """One output, in one run."""

    output: str
    status: Status
    # The largest absolute difference, where the two arrays can be subtracted.
    error: float | None
    detail: str


def answer_check(found: Agreement, goal: float) -> Check:
    status: Status = "ok" if found.value >= goal else "mismatch"
    return Check(ANSWER, status if found.weight else "unchecked", None, str(found))


@dataclass(frozen=True)
class Run:
    # Each input's name with its type, such as "float32[2, 3, 48, 96]".
    inputs: Mapping[str, str]
    checks: tuple[Check, ...]
    notes: tuple[str, ...] = ()
    # The picture or file that the inputs came from.
    sample: str = ""

    @property
    def status(self) -> Status:
        return min((check.status for check in self.checks), key=_WORST_FIRST.index, default="ok")

    def rows(self, number: int) -> list[tuple[str, str]]:
        inputs = ", ".join(f"{name}: {type_}" for name, type_ in self.inputs.items())
        rows = [(f"run {number}", f"{self.sample}, as {inputs}" if self.sample else inputs)]
        rows += [("", f"{check.status:<9}  {check.output}: {check.detail}") for check in self.checks]
        return rows + [("", note) for note in self.notes]


def worst_first(runs: Iterable[Run]) -> list[Run]:
    return sorted(runs, key=lambda run: _WORST_FIRST.index(run.status))


@dataclass(frozen=True)
class Verification:
    """`str(verification)` is what the command prints."""

    reference: str
    tolerances: tuple[str, ...]
    runs: tuple[Run, ...]
    notes: tuple[str, ...] = ()
    # The first op of the model whose result departs, if there is a mismatch and it can be traced.
    departure: str | None = None
    # What ran the file.
    runtime: str = "onnxruntime"
    # How far the answers agree over all runs, if those were on samples or the file computes in less than float32.
    agreement: Agreement | None = None
    # For a file that `--int8` made, the agreement that it must reach. That takes the place of the tolerances.
    goal: float | None = None
    # For a file in less than float32, the sample whose answer is furthest off, and the first layer that loses it.
    loss: str | None = None
    # Where the file's fixed sizes changed a picture, the agreement that it must reach with the model at its own size.
    resized_goal: float | None = None

    @property
    def status(self) -> Status:
        """This is "ok" only if no output differs, or the answers reach the goal; and each was checked in some run."""
        if self._misses_goal or self._has_wrong_output:
            return "mismatch"
        return "unchecked" if self.unchecked else "ok"

    @property
    def _has_wrong_output(self) -> bool:
        return any(check.status == "mismatch" for run in self.runs for check in run.checks if check.output != ANSWER)

    @property
    def _misses_goal(self) -> bool:
        goal = self.resized_goal if self.goal is None else self.goal
        return goal is not None and self.agreement is not None and self.agreement.value < goal

    @property
    def unchecked(self) -> tuple[str, ...]:
        """The outputs that no run could judge."""
        columns = zip(*(run.checks for run in self.runs), strict=False)
        return tuple(checks[0].output for checks in columns if all(c.status == "unchecked" for c in checks))

    def __bool__(self) -> bool:
        return self.status == "ok"

    def __str__(self) -> str:
        rows = [("reference", self.reference), ("runtime", self.runtime)]
        rows += [("tolerance", text) for text in self.tolerances]
        rows += [("note", note) for note in self.notes]
        rows += self._run_rows()
        findings = {"agreement": self.agreement, "lost": self.loss, "differs": self.departure}
        rows += [(label, str(finding)) for label, finding in findings.items() if finding]
        rows.append(("result", self._verdict()))
        return format_rows(rows, 11)

    def _verdict(self) -> str:
        if self._misses_goal and self.goal is None and not self._has_wrong_output:
            return (
                f"MISMATCH: at the file's fixed shapes, the results agree less than {self.resized_goal:.1%} with those "
                "that the model gives at its own; try an --input-shape that suits the images"
            )
        if self._misses_goal and self.goal is not None:
            return f"MISMATCH: the agreement is below the {self.goal:.1%} that the file was made for"
        if self.goal is not None and self.status == "ok":
            return f"ok: the agreement reaches the {self.goal:.1%} that the file was made for"
        if self.status == "unchecked":
            return f"unchecked: no run could check {', '.join(self.unchecked)}; give real inputs with --input"
        return "ok: every output agrees" if self else "MISMATCH: the file's outputs differ from the model's"

    def _run_rows(self) -> list[tuple[str, str]]:
        """Of many runs, show the few that went worst."""
        numbered = sorted(enumerate(self.runs, 1), key=lambda pair: _WORST_FIRST.index(pair[1].status))
        rows = [row for number, run in sorted(numbered[:_MOST_SHOWN]) for row in run.rows(number)]
        if len(self.runs) > _MOST_SHOWN:
            rows.append(("runs", f"{sum(run.status == 'ok' for run in self.runs)} of {len(self.runs)} are ok"))
        return rows
