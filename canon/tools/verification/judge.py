"""Judges one run, and looks inside the model where its outputs do not settle the matter."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from canon.errors import RunError
from canon.ir.dtypes import Array
from canon.ir.graph import Value, nodes_behind
from canon.ir.types import TensorType
from canon.passes.interface import named_tensors
from canon.tools.verification.candidate import Candidate
from canon.tools.verification.comparison import Tolerance, compare
from canon.tools.verification.matching import Match
from canon.tools.verification.noise import random_tensors, spreads
from canon.tools.verification.references import Interpreter, Reference
from canon.tools.verification.results import Check, Run
from canon.tools.verification.tracing import Arrays, Trace


@dataclass
class Judge:
    """Every name here is the model's own, unless it comes from `match`."""

    # None if canon cannot convert the model, and only its own runtime can run it.
    interpreter: Interpreter | None
    reference: Reference
    candidate: Candidate
    match: Match
    tolerance: Tolerance
    # Hears what is being done.
    progress: Callable[[str], None]
    departure: str | None = None

    def judge_and_keep(self, feeds: Arrays, want: Arrays, *, looks_closer: bool = True) -> tuple[Run, Arrays]:
        """Give the run, and the file's tensors under its own names, of which there are none if it does not run."""
        given = self.match.for_file(feeds)
        inputs = {name: str(TensorType(array.dtype, array.shape)) for name, array in given.items()}
        self.progress("running the file")
        try:
            results = dict(zip(self.candidate.output_names, map(np.asarray, self.candidate.run(given)), strict=True))
        except RunError as error:
            failed = (Check(name, "mismatch", None, "the file does not run") for name in self.candidate.output_names)
            return Run(inputs, tuple(failed), (error.message.strip(),)), {}
        if self.match.is_decoded and self.match.outputs:
            results |= self.candidate.probe(given, list(self.match.outputs))
        shown = {theirs: ours for theirs, ours in self.match.outputs.items() if theirs in results}
        got = {ours: results[theirs] for theirs, ours in shown.items()}
        checks = {name: self._check(name, got[name], want[name]) for name in got}
        notes = []
        doubtful = [name for name, check in checks.items() if check.status != "ok" and name not in self._random]
        if doubtful and looks_closer:
            notes = self._look_closer(checks, self._trace(doubtful, feeds, got, want), feeds)
        named = (replace(checks[ours], output=theirs) for theirs, ours in shown.items())
        return Run(inputs, tuple(named), tuple(notes)), results

    def _check(self, name: str, got: Array, want: Array) -> Check:
        if name in self._random and got.dtype == want.dtype:
            has_steady_shape = self._random[name]
            if got.shape == want.shape or not has_steady_shape:
                return Check(name, "unchecked", None, "it depends on random numbers")
        return compare(name, got, want, self.tolerance)

    def _trace(self, doubtful: Sequence[str], feeds: Arrays, got: Arrays, want: Arrays) -> Trace:
        """Run both sides again, for the inner tensors that lead to these outputs."""
        self.progress("comparing intermediate tensors")
        inner = self.inner_tensors(doubtful, self.candidate.tensor_names)
        probed = self.candidate.probe(self.match.for_file(feeds), inner) if inner else {}
        if probed:
            with suppress(RunError):
                want = {**self.reference.run(feeds, [*probed, *got]), **want}
        return Trace(self.match.graph, doubtful, {**probed, **got}, want, self.tolerance)

    def _look_closer(self, checks: dict[str, Check], trace: Trace, feeds: Arrays) -> list[str]:
        """Excuse what rounding explains, and find the first tensor that it does not. This amends `checks`."""
        exact = self._interpret(trace, feeds)
        faults = trace.faults(self._excused(trace, feeds, exact))
        differing = [name for name in trace.differing if name in checks]
        for name in differing:
            if not trace.leading_to([name], faults):
                reason = f"{checks[name].detail}, but rounding errors alone are as large here"
                checks[name] = replace(checks[name], status="unchecked", detail=reason)
        if causes := trace.leading_to(differing, faults):
            if self.candidate.is_canons and self.departure is None:
                self.departure = self._describe_departure(causes[0], trace, exact)
            return []
        return [trace.summary()] if trace.inner else []

    def _excused(self, trace: Trace, feeds: Arrays, exact: Arrays) -> set[str]:
        excused: set[str] = set()
        if exact and self.interpreter and not self.tolerance.is_given:  # A tolerance that the user gave is final.
            self.progress("measuring rounding errors, in up to four more runs")
            for found in spreads(self.interpreter.graph, feeds, exact, self.tolerance.inner):
                if (excused := trace.excused(found)) == set(exact):
                    break
        return excused

    def _interpret(self, trace: Trace, feeds: Arrays) -> Arrays:
        """Give the tensors that differ, as far as canon's interpreter can compute them."""
        if not trace.differing or self.interpreter is None:
            return {}
        try:
            found = trace.want if self.reference is self.interpreter else self.interpreter.run(feeds, trace.differing)
        except RunError:
            return {}
        return {name: found[name] for name in trace.differing if name in found}

    def _describe_departure(self, name: str, trace: Trace, exact: Arrays) -> str:
        text = f"first at {trace.blame(name)}. {name}: {trace.checks[name].detail}"
        if self.reference is self.interpreter or name not in exact:
            return text
        if compare(name, exact[name], trace.want[name], self.tolerance).status == "mismatch":
            return f"{text}. canon's interpreter differs too, so the op's handler is the likely cause"
        return f"{text}. canon's interpreter agrees with {self.reference.name}, so the handler is right"

    def inner_tensors(self, outputs: Iterable[str], tensor_names: Iterable[str]) -> list[str]:
        """Give the names that lead to these outputs, and mean one and the same tensor in the model and the file."""
        if not self.candidate.is_canons:
            return []
        values = named_tensors(model := self.match.graph)
        interface = {*self.match.inputs, *self.candidate.output_names, *model.input_names, *model.output_names}
        in_file = set(tensor_names).difference(interface, self._random)
        causes = nodes_behind(values[name].producer for name in outputs)
        writes = Counter(value.name for node in model.walk() if node.is_computation for value in node.outputs)
        shared = {name: value for name, value in values.items() if name in in_file and value.producer in causes}
        return [name for name, value in shared.items() if writes[name] == 1 and _is_only_read(value)]

    @cached_property
    def _random(self) -> dict[str, bool]:
        """The tensors that depend on random numbers, and for each whether its shape is free of them."""
        if self.interpreter is not None:
            return random_tensors(self.interpreter.graph)
        return dict.fromkeys(self.match.graph.output_names, False) if self.candidate.is_random else {}


def _is_only_read(value: Value) -> bool:
    """In Paddle, an in-place op overwrites its operand."""
    return value.is_used and not any(user.op.kind.endswith("_") for user in value.users)
