"""`--int8`: tries the ways that the target has, and takes the fastest that meets the goal."""

from __future__ import annotations

import functools
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from canon.errors import OptionError
from canon.ir.feeds import Feeds
from canon.ir.graph import Graph
from canon.legalization.passes import Fitting, fit_copy
from canon.options import Int8Mode
from canon.passes.int8.dynamic import DynamicQuantizer
from canon.passes.int8.float_layers import WeightQuantizer
from canon.passes.int8.quantizer import Quantizer
from canon.passes.int8.scheme import Scheme
from canon.passes.int8.shared_scale import has_gated_activations
from canon.passes.int8.stored import WithStoredWeights
from canon.passes.narrowing import Narrowing
from canon.pipeline.precision.outcome import GoalMissed, Int8Outcome, origins_of
from canon.pipeline.precision.request import choose_modes, choose_trial_target, require_scheme
from canon.pipeline.precision.samples import split_samples
from canon.pipeline.precision.study import CALIBRATED, Found, Study
from canon.pipeline.precision.trials import Trials
from canon.pipeline.stages import Compilation
from canon.primitives.quantize import Dequantize
from canon.runtimes.isolation import Isolated
from canon.samples import feeds_of
from canon.support.progress import part_of

_SEARCHED = 0.9
# A file of at most this share of the float one's size is preferred to a faster one.
_SMALL = 0.45
# A further way is searched only if it starts out this much faster, since each layer left in float slows it.
_CLEARLY = 1.05


class _Way(NamedTuple):
    mode: Int8Mode
    scheme: Scheme


class _Candidate(NamedTuple):
    mode: Int8Mode
    found: Found
    graph: Graph
    size: int
    # Its own and the float file's. None where this machine's clock says nothing of the file.
    seconds: tuple[float, float] | None


def quantize(work: Compilation) -> None:
    """Quantize the graph. One that does not fit the target even in float stays, for the target to refuse."""
    graph, options, target = work.graph, work.options, work.target
    require_scheme(graph, options, target)
    modes, trial_target = choose_modes(graph, options, target), choose_trial_target(target)
    assert options.int8 is not None
    samples = split_samples(options.int8, graph)
    if fit_copy(graph, target, options).fit.illegal:
        return
    study = Study(work, samples, options.int8_agreement)
    stands_in_for = target.stands_in_for or (None if trial_target is target else target.name)
    with tempfile.TemporaryDirectory(prefix="canon-") as folder, Isolated(trial_target.require_runtime()) as process:
        trials = Trials(trial_target, options, process, Path(folder), part_of(work.progress, CALIBRATED, _SEARCHED))
        timed = None if stands_in_for else feeds_of(samples.held_out[0], graph)[0]
        _, float_size = trials.write(graph, target)
        mode, found, result, size, seconds = _best(work, study, trials, modes, timed, float_size)
    narrowing = found.narrowing
    work.explanation.fired += narrowing.explanation.fired
    work.graph = result
    work.int8 = Int8Outcome(
        mode=mode,
        agreement=found.agreement,
        goal=found.goal,
        calibrated_on=len(samples.calibration),
        judged_on=len(samples.held_out),
        unseen=study.unseen(found.agreement),
        layers=len(narrowing.layers) + len(narrowing.unbounded) + len(narrowing.faster_in_float),
        float_layers=origins_of([*narrowing.unbounded, *found.kept, *narrowing.faster_in_float]),
        faster_in_float=len(narrowing.faster_in_float),
        runtime=process.runtime.name,
        stands_in_for=stands_in_for,
        size=size,
        float_size=float_size,
        seconds=seconds and seconds[0],
        float_seconds=seconds and seconds[1],
    )


def _best(
    work: Compilation, study: Study, trials: Trials, modes: list[Int8Mode], timed: Feeds | None, float_size: int
) -> _Candidate:
    """Without a clock, the first way that meets the goal is taken. Weights alone are small, and as fast as float."""

    def times(graph: Graph) -> tuple[float, float] | None:
        work.progress("timing int8", _SEARCHED)
        return None if timed is None else trials.times(graph, work.graph, timed)

    def merit(candidate: _Candidate) -> tuple[bool, float]:
        return candidate.size <= _SMALL * float_size, _speedup(candidate.seconds)

    by_clock = timed is not None and len(work.target.for_networks.int8_modes) > 1
    met: list[_Candidate] = []
    missed: list[Found] = []
    too_slow: set[Int8Mode] = set()
    for way in _ways(work, modes):
        mode, (is_small, speedup) = way.mode, max(map(merit, met), default=(False, 1))
        if met and (not by_clock or (mode == "weights" and is_small and speedup > 1)):
            break
        if mode in too_slow or any(candidate.mode == mode for candidate in met):
            continue
        narrowing = study.calibrated(functools.partial(_narrowing, work, way), functools.partial(_gains, mode))
        _require_finite(narrowing)
        has_fallback = by_clock and mode != "weights" and "weights" in modes
        to_beat = _CLEARLY * speedup if is_small else 1
        if has_fallback and _speedup(times(narrowing.quantized(narrowing.layers))) < to_beat:
            too_slow.add(mode)
            continue
        if (found := study.search(narrowing, trials.loaded, _most_in_float(way, has_fallback))).meets_goal:
            graph = found.graph()
            candidate = _Candidate(mode, found, graph, trials.write(graph, work.target)[1], times(graph))
            if not has_fallback or _speedup(candidate.seconds) >= 1:
                met.append(candidate)
        else:
            missed.append(found)
    if not met:
        best = max(missed, key=lambda found: found.agreement.value)
        raise GoalMissed.of("int8", best.agreement, best.goal, in_float=best.measure(best.narrowing.layers))
    return max(met, key=merit)


def _ways(work: Compilation, modes: Iterable[Int8Mode]) -> Iterator[_Way]:
    """Shared scales are faster and coarser, so they get one try before every channel gets its own."""
    scheme = work.target.int8_scheme
    assert scheme is not None
    for mode in modes:
        if mode == "static" and scheme.shares_scales and has_gated_activations(work.graph):
            yield _Way(mode, scheme)
        yield _Way(mode, scheme.finer)


def _most_in_float(way: _Way, has_fallback: bool) -> float:
    """A device may have no floats. And where a finer way or weights alone are still to be tried, those win sooner."""
    return 0 if way.scheme.everywhere or way.scheme.shares_scales else 0.2 if has_fallback else 0.5


def _speedup(seconds: tuple[float, float] | None) -> float:
    return seconds[1] / seconds[0] if seconds and all(seconds) else 1


def _gains(mode: Int8Mode, role: str, network: Graph) -> bool:
    """A pipeline's classifier is too small to gain by integers."""
    return not network.nodes_of(Dequantize) and (role != "cls" or mode == "weights")


def _narrowing(work: Compilation, way: _Way, graph: Graph, samples: Iterable[Feeds]) -> Narrowing:
    (mode, scheme), target = way, work.target.for_networks
    if mode == "static":
        return WithStoredWeights(Quantizer(graph, scheme, samples, work.options), scheme)
    # The rewrites that make float layers fast must see their weights as constants.
    sped_up = Fitting(graph.clone(), target, work.options)
    for step in target.passes:
        if step.name == "speedups":
            step.run(sped_up)
    if mode == "dynamic":
        return WithStoredWeights(DynamicQuantizer(sped_up.graph, scheme, samples), scheme)
    return WithStoredWeights(WeightQuantizer(sped_up.graph, scheme, samples), scheme)


def _require_finite(narrowing: Narrowing) -> None:
    if narrowing.unbounded and not narrowing.layers:
        message = "on these samples every layer meets a value that is not finite, which no integer can hold"
        raise OptionError(message, "samples in the range that the model takes, or --fp16 in place of --int8")
