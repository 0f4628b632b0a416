"""Chooses the reference and the inputs, and has each run judged."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from canon.analysis.typical_sizes import Shapes, format_shapes
from canon.answers import Runnable
from canon.errors import CompileError, ModelError, OptionError
from canon.files import PathLike
from canon.files.source import Source
from canon.frontend.lowering import canonicalize
from canon.importers.loading import as_pipeline, open_source, read
from canon.ir.dtypes import Array
from canon.ir.graph import Graph
from canon.legalization.target import BaseTarget
from canon.metadata import OWN_STEPS_KEY
from canon.ocr.model import Ocr
from canon.options import Options
from canon.pictures.aiming import at_own_size
from canon.pictures.embedded import picture_input
from canon.pipeline.reference import reference_for
from canon.runtimes.isolation import Isolated
from canon.runtimes.onnxruntime import AsWritten
from canon.samples import Sample, split_inputs
from canon.tools.converted import open_converted
from canon.tools.verification.agreement import Answers
from canon.tools.verification.candidate import Candidate, EmbeddedCandidate, candidate_for
from canon.tools.verification.comparison import Tolerance, coarsest
from canon.tools.verification.feeds import generate_feeds
from canon.tools.verification.judge import Judge
from canon.tools.verification.matching import Match
from canon.tools.verification.pages import verify_pages
from canon.tools.verification.references import Interpreter, Original, Paddle, Reference, as_runnable, own_runtime
from canon.tools.verification.results import Run, Verification
from canon.tools.verification.samples import SampleRuns, metadata_for
from canon.tools.verification.sizing import Search

_INSPECT = "`canon inspect` lists the ops that are in the way"


@dataclass(frozen=True)
class Checking:
    """How a file is to be checked. `verify` documents the fields."""

    feeds: Mapping[str, Any]
    against: str | None
    paddle_python: PathLike | None
    rtol: float | None
    atol: float | None

    def __post_init__(self) -> None:
        if self.against not in (None, "interpreter", "onnxruntime", "paddle"):
            raise OptionError(f"there is no reference named {self.against!r}", "interpreter, onnxruntime or paddle")
        if self.paddle_python is not None and self.against != "paddle":
            raise OptionError("a Python with Paddle is given, but Paddle is not the reference", "add --against paddle")


def verify(
    model: PathLike | bytes | Ocr,
    converted: PathLike,
    *,
    params: PathLike | bytes | None = None,
    input_shapes: Mapping[str, Sequence[int | str | None]] | None = None,
    outputs: Sequence[str] | None = None,
    rename: Mapping[str, str] | None = None,
    nms: Literal["exact", "fixed", "none"] = "exact",
    inputs: Mapping[str, Any] | Sequence[str] | None = None,
    feeds: Mapping[str, Any] | None = None,
    against: Literal["interpreter", "onnxruntime", "paddle"] | None = None,
    paddle_python: PathLike | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    target: PathLike | BaseTarget | None = None,
    preprocess: PathLike | None = None,
    metadata: Mapping[str, str] | None = None,
) -> Verification:
    """Run a model and its conversion on the same inputs, and compare them. The result is true if all agree.

    `model`, `params`, `input_shapes`, `outputs`, `rename`, `nms`, `preprocess` and `metadata` are as in
    `canon.convert`. A file that canon wrote tells its own `nms` and preprocessing.

    Args:
        converted: A file that canon wrote, an ONNX file from any converter, or a bundle's folder.
        inputs: The tensors at which the model starts; a file that canon wrote tells those itself. A mapping is `feeds`.
        feeds: Arrays by input name. The others are generated, at two sizes. For the image, the path of a picture, or
            of a folder of pictures or .npz feeds.
        against: What runs the model. By default onnxruntime for an ONNX model, where it can, and otherwise the
            interpreter, which does not check canon's handlers.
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
    options: Options,
    checking: Checking,
    model: PathLike | bytes | Ocr,
    converted: Path,
    progress: Callable[[str], None],
) -> Verification:
    progress("loading the model and the file")
    if pipeline := as_pipeline(model):
        if checking.against not in (None, "interpreter") or (checking.rtol, checking.atol) != (None, None):
            message = "an OCR pipeline is checked against the text that canon's interpreter reads"
            raise OptionError(message, "leave out --against, --rtol and --atol; or verify each model alone")
        with open_converted(converted, options) as file:
            return verify_pages(pipeline, file, options, checking.feeds, progress)
    assert not isinstance(model, Ocr)
    source = open_source(model, options.params)
    saved = read(source)
    with open_converted(converted, options) as file, ExitStack() as stack:
        # Where the model holds the steps too, both take the picture as it is.
        candidate = Candidate(file) if picture_input(saved) else candidate_for(file)
        tolerance = Tolerance(candidate.precision, checking.rtol, checking.atol)
        if isinstance(candidate, EmbeddedCandidate):
            options = candidate.options_for_model(options)
        match = Match(saved.clone(), candidate, options)
        interpreter, reference = _references(source, saved, match, checking, stack)
        if isinstance(reference, Original):  # Its own rounding counts as much as the file's.
            candidate.precision = coarsest(candidate.precision, reference.precision)
            tolerance = replace(tolerance, inner=candidate.precision)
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


def _references(
    source: Source, saved: Graph, match: Match, checking: Checking, stack: ExitStack
) -> tuple[Interpreter | None, Reference]:
    """Give the interpreter, if canon can convert the model, and the reference."""
    against = checking.against or ("onnxruntime" if saved.provenance.is_onnx else "interpreter")
    if against == "onnxruntime" and not saved.provenance.is_onnx:
        raise OptionError("onnxruntime cannot be the reference, since the model is not ONNX", "leave out --against")
    interpreter = _interpreter_for(match, against)
    scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="canon-")))
    if against == "paddle":
        return interpreter, Paddle(source, saved, checking.paddle_python, scratch)
    if against == "onnxruntime":
        try:
            return interpreter, _original(
                source, interpreter.graph if interpreter else match.graph, match, scratch, stack
            )
        except ModelError as obstacle:
            if interpreter is None:
                raise ModelError(f"canon cannot convert the model, and {obstacle.message}", _INSPECT) from None
            if checking.against is not None:
                raise OptionError(obstacle.message, "--against interpreter") from None
            interpreter.remark = obstacle.message
    assert interpreter is not None
    return interpreter, interpreter


def _original(source: Source, ends: Graph, match: Match, scratch: Path, stack: ExitStack) -> Original:
    """Raise `ModelError` with the reason why onnxruntime cannot be the reference."""
    if not AsWritten.is_installed():
        raise ModelError("onnxruntime is not installed")
    if match.nms != "exact":
        raise ModelError(f"the original has no form like that of --nms {match.nms}")
    return Original(source, ends, stack.enter_context(Isolated(AsWritten)), scratch)


def _interpreter_for(match: Match, against: str) -> Interpreter | None:
    """None if canon cannot convert the model, and its own runtime is to run it."""
    if against == "paddle" and match.nms != "exact":
        raise OptionError("Paddle has only the exact form of NMS", "leave out --against, or check an exact file")
    try:
        return Interpreter(canonicalize(match.graph) if match.nms == "exact" else match.graph)
    except CompileError as error:
        if against != "interpreter":
            return None
        message = f"{error.args[0]}, so only --against {own_runtime(match.frontend)} can check the file"
        raise CompileError(message, error.problems) from None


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
