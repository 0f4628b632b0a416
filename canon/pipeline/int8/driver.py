"""Calibrates, searches and measures, in that order."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from canon.answers import Agreement
from canon.errors import OptionError
from canon.ir.feeds import Feeds
from canon.ir.graph import Graph, Node, Origin
from canon.legalization.passes import fit_copy
from canon.legalization.target import BaseTarget
from canon.metadata import GOAL_KEY
from canon.options import Options
from canon.passes.int8.quantizer import Quantizer
from canon.patterns.driver import Explanation
from canon.pipeline.int8.judging import AgreementMeter, DistortionMeter
from canon.pipeline.int8.outcome import GoalMissed, Int8Outcome
from canon.pipeline.int8.request import choose_trial_target, require_scheme, split_samples
from canon.pipeline.int8.search import fewest_in_float, most_sensitive_first
from canon.pipeline.int8.trials import Trials, Written
from canon.pipeline.reference import reference_for
from canon.runtimes.base import Runtime
from canon.runtimes.isolation import Isolated
from canon.runtimes.timing import time_in_turns
from canon.samples import Sample, feeds_of
from canon.support.progress import StageProgress

_CALIBRATED, _SEARCHED = 0.3, 0.9
# After so many runs, the bar shows the search half done. Nobody knows how many it will take.
_USUAL_RUNS = 300


def quantize(
    graph: Graph, model: Graph, options: Options, target: BaseTarget, progress: StageProgress, explanation: Explanation
) -> tuple[Graph, Int8Outcome | None]:
    """Give the quantized graph. One that does not fit the target even in float comes back, for the target to refuse.

    `model` is what the graph was made from, and gives the right answers. `explanation` gains the patterns that fire.
    """
    scheme = require_scheme(graph, options, target)
    trial_target, samples = choose_trial_target(target), split_samples(options, graph)
    if fit_copy(graph, target, options).fit.illegal:
        return graph, None
    quantizer = Quantizer(graph, scheme, _announced(samples.calibration, graph, progress), options)
    explanation.fired += quantizer.explanation.fired
    if not quantizer.layers and quantizer.unbounded:
        message = "on these samples every layer meets a value that is not finite, which no integer can hold"
        raise OptionError(message, "samples in the range that the model takes, or --fp16 in place of --int8")
    with tempfile.TemporaryDirectory(prefix="canon-") as folder, Isolated(trial_target.require_runtime()) as process:
        trials = Trials(trial_target, options, process, Path(folder), _counting_runs(progress))
        answers = AgreementMeter(quantizer, trials, reference_for(model, options.nms), samples.held_out)
        goal = answers.reader.usual_goal if options.int8_agreement is None else float(options.int8_agreement)
        floats = DistortionMeter(quantizer, trials, samples.calibration)
        kept, agreement = _search(quantizer.layers, answers, floats, goal)
        result = quantizer.corrected([node for node in quantizer.layers if node not in kept])
        result.metadata[GOAL_KEY] = repr(goal)
        progress("timing int8", _SEARCHED)
        files = [trials.write(each, target) for each in (result, graph)]
        stands_in_for = target.stands_in_for or (None if trial_target is target else target.name)
        timed = feeds_of(samples.held_out[0], graph)[0]
        times = (None, None) if stands_in_for else _time(process.runtime, files, timed)
    return result, Int8Outcome(
        agreement=agreement,
        goal=goal,
        calibrated_on=len(samples.calibration),
        judged_on=len(samples.held_out),
        unseen=samples.unseen,
        layers=len(quantizer.layers) + len(quantizer.unbounded) + len(quantizer.stem),
        float_layers=tuple(
            node.origin or Origin(node.op.kind, node.id) for node in (*quantizer.unbounded, *kept, *quantizer.stem)
        ),
        faster_in_float=len(quantizer.stem),
        runtime=process.runtime.name,
        stands_in_for=stands_in_for,
        size=files[0].size,
        float_size=files[1].size,
        seconds=times[0],
        float_seconds=times[1],
    )


def _search(
    layers: Sequence[Node], answers: AgreementMeter, floats: DistortionMeter, goal: float
) -> tuple[list[Node], Agreement]:
    """Give the layers that must stay in float, and the agreement of that file."""

    def agreement(kept: Sequence[Node]) -> Agreement:
        return answers.agreement([node for node in layers if node not in kept])

    # With more than half of its layers in float, a file is hardly what was asked for.
    kept, reached = fewest_in_float(most_sensitive_first(layers, floats.distortion), len(layers) // 2, agreement, goal)
    if reached.value < goal:
        raise GoalMissed.of(reached, goal, in_float=agreement(layers))
    return kept, reached


def _time(runtime: type[Runtime], files: Sequence[Written], feeds: Feeds) -> list[float]:
    with Isolated(runtime, threads=1) as first, Isolated(runtime, threads=1) as second:
        first.load(files[0].path)
        second.load(files[1].path)
        return time_in_turns([first, second], feeds)


def _announced(samples: Sequence[Sample], graph: Graph, progress: StageProgress) -> Iterator[Feeds]:
    for done, sample in enumerate(samples):
        progress("calibrating int8", _CALIBRATED * done / len(samples))
        yield from feeds_of(sample, graph)


def _counting_runs(progress: StageProgress) -> Callable[[], None]:
    runs = 0

    def count() -> None:
        nonlocal runs
        runs += 1
        progress("trying int8 files", _CALIBRATED + (_SEARCHED - _CALIBRATED) * runs / (runs + _USUAL_RUNS))

    return count
