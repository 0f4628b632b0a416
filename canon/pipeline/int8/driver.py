"""Calibrates, searches and measures, in that order."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from canon.errors import OptionError
from canon.ir.feeds import Feeds
from canon.ir.graph import Graph, Origin
from canon.legalization.passes import fit_copy
from canon.metadata import GOAL_KEY
from canon.passes.int8.quantizer import Quantizer
from canon.pipeline.int8.judging import AgreementMeter, AnyQuantizer, DistortionMeter
from canon.pipeline.int8.outcome import GoalMissed, Int8Outcome
from canon.pipeline.int8.request import choose_trial_target, require_scheme, split_samples
from canon.pipeline.int8.search import fewest_in_float, most_sensitive_first
from canon.pipeline.int8.trials import Trials
from canon.pipeline.ocr.quantizer import PipelineQuantizer
from canon.pipeline.reference import reference_for
from canon.pipeline.stages import Compilation
from canon.runtimes.base import Runtime
from canon.runtimes.isolation import Isolated
from canon.runtimes.timing import time_in_turns
from canon.samples import Sample, feeds_of
from canon.support.progress import StageProgress, part_of

_CALIBRATED, _SEARCHED = 0.3, 0.9


def quantize(work: Compilation) -> None:
    """Quantize the graph. One that does not fit the target even in float stays, for the target to refuse."""
    graph, options, target, progress = work.graph, work.options, work.target, work.progress
    scheme = require_scheme(graph, options, target)
    trial_target, samples = choose_trial_target(target), split_samples(options, graph)
    if fit_copy(graph, target, options).fit.illegal:
        return
    is_pipeline = graph.provenance.is_pipeline
    kind = PipelineQuantizer if is_pipeline else Quantizer
    quantizer = kind(graph, scheme, _announced(samples.calibration, graph, progress), options)
    work.explanation.fired += quantizer.explanation.fired
    if not quantizer.layers and quantizer.unbounded:
        message = "on these samples every layer meets a value that is not finite, which no integer can hold"
        raise OptionError(message, "samples in the range that the model takes, or --fp16 in place of --int8")
    with tempfile.TemporaryDirectory(prefix="canon-") as folder, Isolated(trial_target.require_runtime()) as process:
        trials = Trials(trial_target, options, process, Path(folder), part_of(progress, _CALIBRATED, _SEARCHED))
        answers = AgreementMeter(quantizer, trials, reference_for(work.model, options.nms), samples.held_out)
        goal = answers.reader.usual_goal if options.int8_agreement is None else float(options.int8_agreement)
        meters = _distortion_meters(quantizer, trials, samples.calibration)
        ranked = most_sensitive_first(quantizer.layers, lambda layers: sum(each.distortion(layers) for each in meters))
        # With more than half of its layers in float, a file is hardly what was asked for.
        kept, agreement = fewest_in_float(ranked, len(quantizer.layers) // 2, answers.with_in_float, goal)
        if agreement.value < goal:
            raise GoalMissed.of(agreement, goal, in_float=answers.with_in_float(quantizer.layers))
        result = quantizer.corrected([node for node in quantizer.layers if node not in kept])
        result.metadata[GOAL_KEY] = repr(goal)
        progress("timing int8", _SEARCHED)
        (file, size), (float_file, float_size) = (trials.write(each, target) for each in (result, graph))
        stands_in_for = target.stands_in_for or (None if trial_target is target else target.name)
        timed = feeds_of(samples.held_out[0], graph)[0]
        times = (None, None) if stands_in_for else _time(process.runtime, file, float_file, timed)
    in_float = (*quantizer.unbounded, *kept, *quantizer.stem)
    work.graph = result
    work.int8 = Int8Outcome(
        agreement=agreement,
        goal=goal,
        calibrated_on=len(samples.calibration),
        judged_on=len(samples.held_out),
        unseen=round(agreement.weight * samples.unseen / len(samples.held_out)) if is_pipeline else samples.unseen,
        layers=len(quantizer.layers) + len(quantizer.unbounded) + len(quantizer.stem),
        float_layers=tuple(node.origin or Origin(node.op.kind, node.id) for node in in_float),
        faster_in_float=len(quantizer.stem),
        runtime=process.runtime.name,
        stands_in_for=stands_in_for,
        size=size,
        float_size=float_size,
        seconds=times[0],
        float_seconds=times[1],
    )


def _distortion_meters(quantizer: AnyQuantizer, trials: Trials, samples: Sequence[Sample]) -> list[DistortionMeter]:
    if isinstance(quantizer, PipelineQuantizer):
        return [DistortionMeter(part, trials, quantizer.samples[role]) for role, part in quantizer.networks.items()]
    return [DistortionMeter(quantizer, trials, (feeds_of(sample, quantizer.graph)[0] for sample in samples))]


def _time(runtime: type[Runtime], file: Path, float_file: Path, feeds: Feeds) -> list[float]:
    with Isolated(runtime, threads=1) as first, Isolated(runtime, threads=1) as second:
        first.load(file)
        second.load(float_file)
        return time_in_turns([first, second], feeds)


def _announced(samples: Sequence[Sample], graph: Graph, progress: StageProgress) -> Iterator[Feeds]:
    for done, sample in enumerate(samples):
        progress("calibrating int8", _CALIBRATED * done / len(samples))
        yield from feeds_of(sample, graph)
