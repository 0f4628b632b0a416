"""Writes graphs as temporary files, and runs them on samples."""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from canon.answers import Runnable
from canon.ir.dtypes import Array
from canon.ir.feeds import Feeds, check_feeds
from canon.ir.graph import Graph
from canon.legalization.passes import fit_copy
from canon.legalization.target import BaseTarget
from canon.options import Options
from canon.pipeline.destination import total_size
from canon.runtimes.isolation import Isolated
from canon.runtimes.timing import time_in_turns
from canon.support.progress import StageProgress

# After so many runs, the bar shows the search half done. Nobody knows how many it will take.
_USUAL_RUNS = 300
_SECONDS_OF_TIMING = 1.0


@dataclass
class Trials:
    target: BaseTarget
    options: Options
    process: Isolated
    # Private and temporary.
    folder: Path
    progress: StageProgress
    runs: int = 0
    _written: dict[tuple[Graph, BaseTarget], tuple[Path, int]] = field(default_factory=dict)

    def write(self, graph: Graph, target: BaseTarget) -> tuple[Path, int]:
        """Give the file and its size. It is written only once, so the graph must not change afterwards."""
        if (graph, target) not in self._written:
            self._written[graph, target] = self._write_anew(graph, target)
        return self._written[graph, target]

    def _write_anew(self, graph: Graph, target: BaseTarget) -> tuple[Path, int]:
        done = fit_copy(graph, target, self.options)
        folder = Path(tempfile.mkdtemp(dir=self.folder))
        path = folder / f"model{done.target.suffix}"
        return path, total_size(done.target.write(done.graph, done.fit, path))

    def times(self, graph: Graph, float_graph: Graph, feeds: Feeds) -> tuple[float, float]:
        """Give the seconds that each takes for one sample, on one thread."""
        runtime = self.process.runtime
        with Isolated(runtime, threads=1) as first, Isolated(runtime, threads=1) as second:
            first.load(self.write(graph, self.target)[0])
            second.load(self.write(float_graph, self.target)[0])
            seconds, float_seconds = time_in_turns([first, second], feeds, _SECONDS_OF_TIMING)
        return seconds, float_seconds

    @contextmanager
    def loaded(self, graph: Graph) -> Iterator[Runnable]:
        """One file is loaded at a time."""

        def run(feeds: Feeds) -> list[Array]:
            self.runs += 1
            self.progress("trying int8 files", self.runs / (self.runs + _USUAL_RUNS))
            return self.process.run(check_feeds(graph.input_types, feeds))

        path, _ = self._write_anew(graph, self.target if graph.provenance.is_pipeline else self.target.for_networks)
        self.process.load(path)
        yield replace(Runnable.of(graph), run=run)
        shutil.rmtree(path.parent, ignore_errors=True)  # Windows keeps a file that is mapped.
