"""Chooses the reference and the inputs, and has each run judged."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from canon.analysis.typical_sizes import Shapes, format_shapes
from canon.answers import Runnable
from canon.errors import CompileError, OptionError, RunError
from canon.files import PathLike
from canon.files.source import Source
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
from canon.tools.verification.candidate import Candidate, EmbeddedCandidate, candidate_for
from canon.tools.verification.comparison import Tolerance
from canon.tools.verification.feeds import generate_feeds
from canon.tools.verification.judge import Judge
from canon.tools.verification.matching import given_feeds, match_interface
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
    options = Options.from_arguments(locals())
    return verify_with(options, Checking(feeds or {}, against, paddle_python, rtol, atol), model, Path(converted))


def verify_with(
    options: Options,
    checking: Checking,
    model: PathLike | bytes,
    converted: Path,
    progress: Callable[[str], None] = lambda step: None,
) -> Verification:
    progress("loading the model and the file")
    source = open_source(model, options.params)
    saved = read(source)
    with open_converted(converted, options) as file:
        return _compare(source, saved, candidate_for(file), options, checking, progress)


def _compare(
    source: Source,
    saved: Graph,
    candidate: Candidate,
    options: Options,
    checking: Checking,
    progress: Callable[[str], None],
) -> Verification:
    tolerance = Tolerance(candidate.precision, checking.rtol, checking.atol)
    frontend = saved.clone()
    if isinstance(candidate, EmbeddedCandidate):
        options = candidate.options_for_model(options)
    match = match_interface(frontend, candidate, options)
    arrays, pictures = split_inputs(checking.feeds)
    if match.graph is frontend:
        interpreter = _interpreter_for(frontend, is_needed=checking.against == "interpreter")
    elif checking.against == "paddle":
        raise OptionError("Paddle has only the exact form of NMS", "leave out --against, or check an exact file")
    else:
        interpreter = Interpreter(match.graph)

    with ExitStack() as stack:
        reference: Reference | None = interpreter
        if checking.against == "paddle":
            scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="canon-")))
            reference = Paddle(source, saved, checking.paddle_python, scratch)
        assert reference is not None
        judge = Judge(match.graph, interpreter, reference, candidate, match, tolerance, progress)
        has_samples = pictures is not None or isinstance(candidate, EmbeddedCandidate)
        metadata = metadata_for(source, saved, frontend, candidate, options) if has_samples else candidate.metadata
        is_resized = has_samples and OWN_STEPS_KEY in metadata
        model = _at_own_size(frontend, metadata, match.nms, reference) if is_resized else None
        answers = Answers(judge, metadata, model, generated=not checking.feeds)
        if has_samples:
            runs, notes = SampleRuns(judge, answers, metadata, arrays).run(pictures), list[str]()
        else:
            runs, notes = _run_twice(judge, answers, given_feeds(frontend, match, arrays))
    dtypes = [value.dtype for value in (interpreter.graph if interpreter else frontend).outputs]
    tolerances = tuple(dict.fromkeys(map(tolerance.describe, dtypes)))
    return Verification(
        reference.description,
        tolerances if answers.goal is None else (),
        tuple(runs),
        (*match.notes, *notes),
        judge.departure,
        candidate.file.runtime.name,
        answers.agreement if has_samples or answers.is_coarse else None,
        answers.goal,
        answers.first_loss(),
        answers.resized_goal,
    )


def _at_own_size(frontend: Graph, metadata: Mapping[str, str], nms: str, reference: Reference) -> Runnable:
    graph = frontend.clone()
    graph.metadata |= metadata
    if isinstance(reference, Interpreter):
        return reference_for(graph, nms)
    return as_runnable(reference, at_own_size(graph))


def _interpreter_for(frontend: Graph, *, is_needed: bool) -> Interpreter | None:
    try:
        return Interpreter(canonicalize(frontend))
    except CompileError as error:
        if is_needed:
            summary = f"{error.args[0]}, so only --against paddle can judge the file"
            raise CompileError(summary, error.problems) from None
        return None


def _run_twice(judge: Judge, answers: Answers, given: Mapping[str, Array]) -> tuple[list[Run], list[str]]:
    graph = judge.interpreter.graph if judge.interpreter else judge.frontend
    accepted: list[Shapes] = []

    def attempt(shapes: Shapes, number: int) -> Sample:
        judge.progress(f"run {number + 1}: running the model on {format_shapes(shapes)}")
        feeds = {**generate_feeds(graph, shapes, number), **given}
        answers.wanted(feeds)
        accepted.append(shapes)
        return Sample(f"run {number + 1}", feeds)

    search = Search(graph, {name: array.shape for name, array in given.items()}, attempt)
    runs = [answers.judge(sample) for sample in search.two_runs()]
    notes = [_describe_rejections(search.rejections)] if search.rejections else []
    if not given:
        notes += _describe_unvaried(graph, accepted)
    return runs, notes


def _describe_rejections(rejections: Sequence[tuple[Shapes, RunError]]) -> str:
    listed = [format_shapes(shapes) for shapes, _ in rejections[:2]]
    if len(rejections) > 2:
        listed.append(f"and {len(rejections) - 2} more")
    return f"the model itself rejects {'; '.join(listed)}"


def _describe_unvaried(graph: Graph, accepted: Sequence[Shapes]) -> list[str]:
    unvaried = [
        f"axis {axis} of {name}"
        for name, type_ in graph.input_types.items()
        for axis, size in enumerate(type_.shape)
        if not isinstance(size, int) and accepted[0][name][axis] == accepted[-1][name][axis]
    ]
    return [f"dynamic, but checked at one size only: {', '.join(unvaried)}"] if unvaried else []
