"""Makes a model's files for a benchmark: for each target, one in each precision."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from canon import registry
from canon.analysis.typical_sizes import Shapes
from canon.errors import CanonError
from canon.ir.graph import Graph
from canon.legalization.target import BaseTarget
from canon.options import Options
from canon.pipeline.choice import choose_target, target_for
from canon.pipeline.destination import total_size
from canon.pipeline.precision.outcome import GoalMissed
from canon.pipeline.stages import Compilation, compile_graph
from canon.pipeline.ways_round import Way, attempt, way_that_fits, without_warnings
from canon.runtimes.base import Runtime
from canon.support.progress import StageProgress, part_of
from canon.tools.bench.entrant import noting_failure
from canon.tools.bench.results import Row


def timed_targets() -> list[str]:
    """Name the targets whose speed can be measured here, the default first."""
    names = []
    for name in sorted(registry.targets, key=lambda name: (name != "onnxruntime", name)):
        with suppress(CanonError):  # A plugin's target may need options.
            target = choose_target(Options(target=name))
            if target.runtime is not None and not target.runtime.is_simulator and not target.stands_in_for:
                names.append(name)
    return names


def runtime_of(target: BaseTarget) -> type[Runtime]:
    """Unlike `require_runtime`, this gives one that is not installed too."""
    return target.runtime or target.require_runtime()


def convert_for_target(
    frontend: Graph, options: Options, precisions: Sequence[str], shapes: Shapes, folder: Path, progress: StageProgress
) -> Iterator[tuple[Row, Path]]:
    """Yield each row, and where its file is unless the row says why not. Sizes that must be fixed become `shapes`."""
    name, target = str(options.target), target_for(frontend, choose_target(options))
    runtime = runtime_of(target)
    if not runtime.is_installed():
        yield Row(runtime.name, target=name, why_not=f"not installed: {runtime.how_to_install()}"), folder
        return
    progress(name, 0)
    way = Way(frontend, replace(options, int8=None))
    with without_warnings():
        tried = attempt(way)
        fitted = tried.outcome if isinstance(tried.outcome, Compilation) and tried.fits else None
        if fitted is None:  # Where nothing helps, the conversion as it was asked for will say why.
            way = way_that_fits(frontend, way.options, shapes) or way
    stand_in = f", in place of {target.stands_in_for}" if target.stands_in_for else ""
    for number, precision in enumerate(precisions):
        row = Row(runtime.name + stand_in, precision, name, way.flags or None)
        path = folder / f"{precision}{target.suffix or ''}"
        asked = replace(way.options, fp16=precision == "float16", int8=options.int8 if precision == "int8" else None)
        part = part_of(progress, number / len(precisions), (number + 1) / len(precisions), f"{name} {precision}")
        with noting_failure(row, path), without_warnings():
            try:
                done = fitted if fitted and asked == way.options else compile_graph(way.frontend, asked, part)
            except GoalMissed as missed:  # The best file that can be had is still worth its row.
                done = compile_graph(way.frontend, replace(asked, int8_agreement=missed.reachable), part)
                row.flags = f"{way.flags} --int8-agreement {missed.reachable:g}".lstrip()
            row.size = total_size(done.target.write(done.graph, done.fit, path))
        yield row, path
