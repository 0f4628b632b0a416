"""Writes graphs as temporary files, and runs them on samples."""

from __future__ import annotations

import itertools
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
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
        self._numbers = itertools.count()

    def write(self, graph: Graph, target: BaseTarget | None = None) -> Written:
        done, folder = fit_copy(graph, target or self.target, self._options), self._new_path()
        folder.mkdir()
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
        yield Runnable(graph.input_types, graph.output_names, graph.metadata, run)
        shutil.rmtree(path.parent, ignore_errors=True)  # Windows keeps a file that is mapped.

    def _new_path(self) -> Path:
        return self._folder / str(next(self._numbers))
