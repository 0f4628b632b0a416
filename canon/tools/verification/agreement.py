"""How far a file's answers agree with the model's, and the first layer of a float16 or int8 file that loses one."""

from __future__ import annotations

import bisect
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from canon.answers import Agreement, AnyReader, Result, Runnable, agreement, pooled, reader_against, wanted_from
from canon.errors import RunError
from canon.ir.dtypes import Array, is_float
from canon.ir.graph import Graph
from canon.metadata import DECODED_KEY, stored_goal
from canon.passes.int8 import EQUALIZED
from canon.pictures.frame import Framing
from canon.primitives.interpreter import run as interpret
from canon.samples import Sample
from canon.tools.verification.comparison import SINGLE
from canon.tools.verification.decoding import check_decoding
from canon.tools.verification.judge import Judge
from canon.tools.verification.references import as_runnable
from canon.tools.verification.results import Check, Run, answer_check, worst_first
from canon.tools.verification.tracing import Arrays


class _Sample(NamedTuple):
    agreement: float
    name: str
    feeds: Arrays
    wanted: list[Array]
    frame: Framing | None

    def agreement_with(self, reader: AnyReader, got: list[Array], metadata: Mapping[str, str] | None = None) -> float:
        frames = (self.frame, self.frame) if self.frame else None
        return reader.agreement(self.wanted, got, metadata, frames, is_one_picture=False).value


class _DoesNotRun(Exception):
    pass


class Answers:
    """Judges samples, and pools the agreement over them. Only the worst is kept."""

    def __init__(self, judge: Judge, metadata: Mapping[str, str], model: Runnable | None, *, generated: bool) -> None:
        """`model` gives the right answers, where it takes pictures at other sizes than the file does.

        `generated` says that the inputs are noise, for which no quantized file was calibrated.
        """
        self._judge, self._generated = judge, generated
        # The model at the file's sizes.
        self._reference = as_runnable(judge.reference, judge.match.graph)
        self._twin = replace(self._reference, metadata=metadata, run=self.wanted)
        self._model, self._is_resized = model or self._twin, False
        if judge.match.is_decoded:
            self._model = replace(self._model, metadata=_without_decoder(self._model.metadata))
        self._last: tuple[Arrays, list[Array]] | None = None
        self._reader: AnyReader | None = None
        self._agreements: list[Agreement] = []
        self._worst: _Sample | None = None
        # The file's own promise. A tolerance that the user gave comes before it.
        self._promised = None if judge.tolerance.is_given else stored_goal(judge.candidate.metadata)

    @property
    def is_coarse(self) -> bool:
        """Whether the file computes in less than float32."""
        return self._judge.candidate.precision.rtol > SINGLE.rtol

    @property
    def agreement(self) -> Agreement | None:
        return pooled(self._agreements) if self._agreements else None

    @property
    def goal(self) -> float | None:
        """The agreement that decides the result, where the tolerance does not."""
        return None if self._generated else self._promised

    @property
    def resized_goal(self) -> float | None:
        """The agreement that is needed beside the tolerance, where the file's fixed sizes changed a picture."""
        return self._reader.usual_goal if self._reader and self._is_resized and self._promised is None else None

    def wanted(self, feeds: Arrays) -> list[Array]:
        """Give the reference's outputs. It is slow, so the same feeds do not run twice in a row."""
        if self._last is None or not _are_equal(self._last[0], feeds):
            self._last = feeds, self._reference.run(dict(feeds))
        return self._last[1]

    def judge(self, sample: Sample, *, shown: Arrays | None = None, looks_closer: bool = True) -> Run:
        """`shown` is what a file's own steps made of the picture. Of a long line's pieces, the worst is reported."""
        want = wanted_from(self._model, sample)
        self._reader = reader = self._reader or self._choose_reader(want)
        runs: list[Run] = []
        file = replace(self._twin, run=lambda feeds: self._run_file(sample, shown or feeds, runs, looks_closer))
        try:
            found = agreement(reader, [want], file)
        except _DoesNotRun:
            self._agreements.append(Agreement(reader.measure, 0))
            return runs[-1]
        self._agreements.append(found)
        is_resized = want.frame != self._twin.frame(sample)
        self._is_resized |= is_resized
        run = worst_first(runs)[0]
        if len(runs) > 1:
            run = replace(run, notes=(*run.notes, f"the line was read in {len(runs)} overlapping pieces"))
        if self._promised is None:
            answer = [answer_check(found, reader.usual_goal)] if is_resized and found.weight else []
            return replace(run, checks=(*run.checks, *answer))
        if self._generated:
            return replace(run, checks=tuple(map(_excused, run.checks)))
        return replace(run, checks=(answer_check(found, self._promised),))

    def _choose_reader(self, want: Result) -> AnyReader:
        own = self._model.reader(want)
        reader = reader_against(own, self._twin.metadata)
        if self._promised is not None and reader.measure != own.measure:  # The promise was made in another measure.
            self._promised = min(self._promised, reader.usual_goal)
        return reader

    def _run_file(self, sample: Sample, feeds: Arrays, runs: list[Run], looks_closer: bool) -> list[Array]:
        """Give the file's outputs, and add the verdict on them to `runs`."""
        assert self._reader is not None
        names, wanted = self._twin.output_names, self.wanted(feeds)
        want = dict(zip(names, wanted, strict=True))
        run, got = self._judge.judge_and_keep(feeds, want, looks_closer=looks_closer and self._promised is None)
        runs.append(run)
        if not got:
            raise _DoesNotRun
        match, metadata, frame = self._judge.match, self._twin.metadata, self._twin.frame(sample)
        own = {ours: got[theirs] for theirs, ours in match.outputs.items() if theirs in got}
        outputs = [(want | own)[name] for name in names]
        if match.is_decoded:
            answer = {name: got[name] for name in self._judge.candidate.output_names}
            checks = check_decoding(self._reader, outputs, answer, metadata, frame, self._judge.tolerance)
            runs[-1], outputs = replace(run, checks=(*run.checks, *checks)), list(answer.values())
        judged = _Sample(1, sample.name, feeds, wanted, frame)
        on_same_feeds = judged.agreement_with(self._reader, outputs, metadata)
        if self._worst is None or on_same_feeds < self._worst.agreement:
            self._worst = judged._replace(agreement=on_same_feeds)
        return outputs

    def first_loss(self) -> str | None:
        """Take the file's tensors up to a layer, and the model from there on. Bisect for where the answer goes."""
        worst, reader, interpreter = self._worst, self._reader, self._judge.interpreter
        if not (self.is_coarse and worst and reader and interpreter):
            return None
        goal = reader.usual_goal if self._promised is None else self._promised
        if worst.agreement >= goal or (self._generated and self._promised is not None):
            return None
        self._judge.progress("looking for the first layer that loses accuracy")
        if not (theirs := self._inner_tensors(worst.feeds)):
            return f"on {worst.name}; the layer can be found only in canon's own files, on onnxruntime"
        nodes = [node for node in interpreter.graph.ordered() if any(value.name in theirs for value in node.outputs)]

        def is_lost_by(index: int) -> bool:
            taken = {v.name: theirs[v.name] for node in nodes[: index + 1] for v in node.outputs if v.name in theirs}
            return worst.agreement_with(reader, _run_from(interpreter.graph, taken, worst.feeds)) < goal

        with suppress(RunError):
            index = bisect.bisect_left(range(len(nodes)), True, key=is_lost_by)
            place, node = ("first at", nodes[index]) if index < len(nodes) else ("only after", nodes[-1])
            return f"on {worst.name}, {place} {node.origin or node.op.kind}"
        return None

    def _inner_tensors(self, feeds: Arrays) -> dict[str, Array]:
        """Give the file's float tensors as the model has them."""
        judge = self._judge
        assert judge.interpreter is not None
        in_file = {name.removesuffix(EQUALIZED): name for name in judge.candidate.tensor_names}
        names = judge.inner_tensors(judge.match.graph.output_names, in_file)
        if not names:
            return {}
        probed = judge.candidate.probe(judge.match.for_file(feeds), [in_file[name] for name in names])
        found = {}
        for name, want in judge.interpreter.run(feeds, names).items():
            got = probed.get(in_file.get(name, ""))
            if got is not None and got.shape == want.shape and is_float(want.dtype):
                found[name] = (got if in_file[name] == name else _without_factors(got, want)).astype(want.dtype)
        return found


def _without_decoder(metadata: Mapping[str, str]) -> dict[str, str]:
    return {key: text for key, text in metadata.items() if key != DECODED_KEY}


def _are_equal(first: Arrays, second: Arrays) -> bool:
    return first.keys() == second.keys() and all(np.array_equal(first[name], second[name]) for name in first)


def _excused(check: Check) -> Check:
    if check.status != "mismatch":
        return check
    return replace(
        check, status="unchecked", detail="this file can be checked only on real inputs: give --input NAME=FOLDER"
    )


def _without_factors(got: Array, want: Array) -> Array:
    """Undo channel equalization, by least squares. Negative numbers may have been cut off, so they count for little."""
    axes = tuple(axis for axis in range(want.ndim) if axis != 1)
    weighted = got * np.where(want > 0, 1, 1e-9)
    squares = (weighted * got).sum(axes, keepdims=True)
    restored: Array = got * (weighted * want).sum(axes, keepdims=True) / np.where(squares > 0, squares, 1)
    return restored


def _run_from(model: Graph, taken: Arrays, feeds: Arrays) -> list[Array]:
    graph = model.clone()
    for value in [value for node in graph.ordered() for value in node.outputs]:
        if value.name is not None and value.name in taken:
            graph.replace(value, graph.add_constant(taken[value.name]))
    graph.remove_dead()
    return interpret(graph, feeds)
