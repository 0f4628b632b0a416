"""Chooses the reference and the inputs, and has each run judged."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from canon.analysis.typical_sizes import Shapes, format_shapes
from canon.answers import Runnable
from canon.errors import CompileError, OptionError
from canon.files import PathLike
from canon.frontend.lowering import canonicalize
from canon.importers.loading import open_source, read
from canon.ir.dtypes import Array
from canon.ir.graph import Graph
from canon.legalization.target import BaseTarget
from canon.metadata import OWN_STEPS_KEY
from canon.options import Options
from canon.pictures.aiming import at_own_size
from canon.pipeline.reference import reference_for
from canon.samples import Sample, split_inputs
from canon.tools.converted import open_converted
from canon.tools.verification.agreement import Answers
from canon.tools.verification.candidate import EmbeddedCandidate, candidate_for
from canon.tools.verification.comparison import Tolerance
from canon.tools.verification.feeds import generate_feeds
from canon.tools.verification.judge import Judge
from canon.tools.verification.matching import Match
from canon.tools.verification.references import Interpreter, Paddle, Reference, as_runnable
from canon.tools.verification.results import Run, Verification
from canon.tools.verification.samples import SampleRuns, metadata_for
from canon.tools.verification.sizing import Search


@dataclass(frozen=True)
class Checking:
    """How a file is to be checked. `verify` documents the fields."""

    feeds: Mapping[str, Any]
    against: str
    paddle_python: PathLike | None
    rtol: float | None
    atol: float | None

    def __post_init__(self) -> None:
        if self.against not in ("interpreter", "paddle"):
            raise OptionError(f"there is no reference named {self.against!r}", "interpreter or paddle")
        if self.paddle_python is not None and self.against != "paddle":
            raise OptionError("a Python with Paddle is given, but Paddle is not the reference", "add --against paddle")


def verify(
    model: PathLike | bytes,
    converted: PathLike,
    *,
    params: PathLike | bytes | None = None,
    input_shapes: Mapping[str, Sequence[int | str | None]] | None = None,
    outputs: Sequence[str] | None = None,
    rename: Mapping[str, str] | None = None,
    nms: Literal["exact", "fixed", "none"] = "exact",
    inputs: Mapping[str, Any] | Sequence[str] | None = None,
    feeds: Mapping[str, Any] | None = None,
    against: Literal["interpreter", "paddle"] = "interpreter",
    paddle_python: PathLike | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    target: PathLike | BaseTarget | None = None,
    preprocess: PathLike | None = None,
) -> Verification:
    """Run a Paddle model and its conversion on the same inputs, and compare them. The result is true if all agree.

    `model`, `params`, `input_shapes`, `outputs`, `rename`, `nms` and `preprocess` are as in `canon.convert`. A file
    that canon wrote tells its own `nms` and preprocessing.

    Args:
        converted: A file that canon wrote, an ONNX file from any converter, or a bundle's folder.
        inputs: The tensors at which the model starts; a file that canon wrote tells those itself. A mapping is `feeds`.
        feeds: Arrays by input name. The others are generated, at two sizes. For the image, the path of a picture, or
            of a folder of pictures or .npz feeds.
        against: What runs the model. Only Paddle checks canon's handlers.
        paddle_python: A Python that has Paddle; by default this one.
        rtol: In place of the relative tolerance that suits the file.
        atol: In place of the absolute one, which is scaled by an output's largest value if that is above 1.
        target: The target on whose runtime the file runs. By default the one that it records, or else onnxruntime.
    """
    if isinstance(inputs, Mapping):
        if feeds is not None:
            raise OptionError("arrays are given both as inputs and as feeds", "give them all as feeds")
        feeds, inputs = inputs, None
    checking = Checking(feeds or {}, against, paddle_python, rtol, atol)
    return verify_with(Options.from_arguments(locals()), checking, model, Path(converted), lambda step: None)


def verify_with(
    options: Options, checking: Checking, model: PathLike | bytes, converted: Path, progress: Callable[[str], None]
) -> Verification:
    progress("loading the model and the file")
    source = open_source(model, options.params)
    saved = read(source)
    with open_converted(converted, options) as file, tempfile.TemporaryDirectory(prefix="canon-") as scratch:
        candidate = candidate_for(file)
        tolerance = Tolerance(candidate.precision, checking.rtol, checking.atol)
        if isinstance(candidate, EmbeddedCandidate):
            options = candidate.options_for_model(options)
        match = Match(saved.clone(), candidate, options)
        reference: Reference | None
        reference = interpreter = _interpreter_for(match, checking.against)
        if reference is None or checking.against == "paddle":
            reference = Paddle(source, saved, checking.paddle_python, Path(scratch))
        judge = Judge(interpreter, reference, candidate, match, tolerance, progress)
        return _conclude(judge, checking.feeds, lambda: metadata_for(source, saved, match.frontend, candidate, options))


def _conclude(judge: Judge, feeds: Mapping[str, Any], with_steps: Callable[[], Mapping[str, str]]) -> Verification:
    """`with_steps` gives the metadata by which pictures are prepared."""
    (arrays, pictures), candidate = split_inputs(feeds), judge.candidate
    has_samples = pictures is not None or isinstance(candidate, EmbeddedCandidate)
    metadata = with_steps() if has_samples else candidate.metadata
    model = _at_own_size(judge, metadata) if has_samples and OWN_STEPS_KEY in metadata else None
    answers = Answers(judge, metadata, model, generated=not feeds)
    graph = judge.interpreter.graph if judge.interpreter else judge.match.graph
    if has_samples:
        runs, notes = SampleRuns(judge, answers, metadata, arrays).run(pictures), list[str]()
    else:
        runs, notes = _run_twice(graph, answers, judge.match.own_feeds(arrays), judge.progress)
    tolerances = tuple(dict.fromkeys(judge.tolerance.describe(value.dtype) for value in graph.outputs))
    return Verification(
        judge.reference.description,
        tolerances if answers.goal is None else (),
        tuple(runs),
        (*judge.match.notes, *notes),
        judge.departure,
        candidate.file.runtime.name,
        answers.agreement if has_samples or answers.is_coarse else None,
        answers.goal,
        answers.first_loss(),
        answers.resized_goal,
    )


def _at_own_size(judge: Judge, metadata: Mapping[str, str]) -> Runnable:
    graph = judge.match.frontend.clone()
    graph.metadata |= metadata
    if judge.reference is judge.interpreter:
        return reference_for(graph, judge.match.nms)
    return as_runnable(judge.reference, at_own_size(graph))


def _interpreter_for(match: Match, against: str) -> Interpreter | None:
    """None if canon cannot convert the model, and Paddle is to run it."""
    if against == "paddle" and match.nms != "exact":
        raise OptionError("Paddle has only the exact form of NMS", "leave out --against, or check an exact file")
    try:
        return Interpreter(canonicalize(match.graph) if match.nms == "exact" else match.graph)
    except CompileError as error:
        if against == "paddle":
            return None
        raise CompileError(f"{error.args[0]}, so only --against paddle can judge the file", error.problems) from None


def _run_twice(
    graph: Graph, answers: Answers, given: Mapping[str, Array], progress: Callable[[str], None]
) -> tuple[list[Run], list[str]]:
    def attempt(shapes: Shapes, number: int) -> Sample:
        progress(f"run {number + 1}: running the model on {format_shapes(shapes)}")
        feeds = {**generate_feeds(graph, shapes, number), **given}
        answers.wanted(feeds)
        return Sample(f"run {number + 1}", feeds)

    search = Search(graph, {name: array.shape for name, array in given.items()}, attempt)
    return [answers.judge(sample) for sample in search.two_runs()], list(search.notes())
