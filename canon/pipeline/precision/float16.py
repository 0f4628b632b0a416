"""`--fp16`. Few processors compute in float16, so the interpreter judges, and rounds after every op."""

from __future__ import annotations

import contextlib
import functools

from canon.answers import Runnable
from canon.ir.graph import Graph
from canon.metadata import GOAL_KEY
from canon.passes.float16_layers import Halver, origins_in_half, share_of_work
from canon.pipeline.precision.networks import OfNetworks
from canon.pipeline.precision.outcome import Fp16Outcome, GoalMissed, origins_of
from canon.pipeline.precision.request import require_goal
from canon.pipeline.precision.samples import split_samples
from canon.pipeline.precision.study import Study
from canon.pipeline.stages import Compilation


def halve_by_samples(work: Compilation) -> Graph:
    """Give the graph in float16. For a format whose graphs stay in float32, the fit says the same."""
    options = work.options
    assert options.fp16_samples is not None
    require_goal(options.fp16_agreement, "float16")
    study = Study(work, split_samples(options.fp16_samples, work.graph), options.fp16_agreement)
    narrowing = study.calibrated(functools.partial(Halver, can_keep_weights=work.target.format.computes_in_half))
    work.progress("trying float16", 0.4)
    found = study.search(narrowing, lambda graph: contextlib.nullcontext(Runnable.of(graph)))
    if not found.meets_goal:
        raise GoalMissed.of("fp16", found.agreement, found.goal, in_float=found.measure(narrowing.layers))
    halved = found.graph()
    parts = narrowing.parts.values() if isinstance(narrowing, OfNetworks) else [narrowing]
    halvers = [part for part in parts if isinstance(part, Halver)]
    work.fit.in_half = origins_in_half(halved)
    work.graph.metadata[GOAL_KEY] = halved.metadata[GOAL_KEY]
    work.fp16 = Fp16Outcome(
        agreement=found.agreement,
        goal=found.goal,
        calibrated_on=len(study.samples.calibration),
        judged_on=len(study.samples.held_out),
        unseen=study.unseen(found.agreement),
        layers=len(narrowing.layers) + len(narrowing.unbounded),
        float_layers=origins_of([*narrowing.unbounded, *found.kept]),
        runtime="canon's interpreter",
        out_of_range=len(narrowing.unbounded),
        share_of_work=share_of_work(halvers, work.fit.in_half),
    )
    return halved
