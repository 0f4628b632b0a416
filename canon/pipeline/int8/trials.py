"""Writes graphs as temporary files, and runs them on samples."""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from canon.answers import Runnable
from canon.ir.dtypes import Array
from canon.ir.feeds import Feeds, check_feeds
from canon.ir.graph import Graph
from canon.legalization.passes import fit_copy
from canon.legalization.target import BaseTarget
from canon.options import Options
from canon.pipeline.destination import total_size
from canon.runtimes.isolation import Isolated


class Written(NamedTuple):
    path: Path
    size: int


class Trials:
    def __init__(
        self, target: BaseTarget, options: Options, process: Isolated, folder: Path, on_run: Callable[[], None]
    ) -> None:
        """`folder` is private and temporary, and `on_run` hears of each run of a sample."""
        self.target, self.process, self._folder, self._on_run = target, process, folder, on_run
        self._options = options

    def write(self, graph: Graph, target: BaseTarget | None = None) -> Written:
        done = fit_copy(graph, target or self.target, self._options)
        folder = Path(tempfile.mkdtemp(dir=self._folder))
        path = folder / f"model{done.target.suffix}"
        return Written(path, total_size(done.target.write(done.graph, done.fit, path)))

    @contextmanager
    def loaded(self, graph: Graph) -> Iterator[Runnable]:
        """One file is loaded at a time."""

        def run(feeds: Feeds) -> list[Array]:
            self._on_run()
            return self.process.run(check_feeds(graph.input_types, feeds))

        path = self.write(graph).path
        self.process.load(path)
        yield replace(Runnable.of(graph), run=run)
        shutil.rmtree(path.parent, ignore_errors=True)  # Windows keeps a file that is mapped.
