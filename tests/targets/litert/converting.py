"""Takes a small graph to a LiteRT file."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import pytest

import canon
from canon.legalization.fit import Fit
from canon.pipeline.stages import compile_graph
from canon.runtimes.litert import LiteRt
from tests.support.graphs import assert_same, random_feeds


@dataclass
class Converted:
    original: canon.Graph
    graph: canon.Graph
    fit: Fit
    path: Path

    @property
    def operators(self):
        return Counter(self.fit.report["operators"])

    def assert_unchanged(self, *runs, **tolerance):
        """The interpreter on the fitted graph, and then one LiteRT interpreter, give what the original gives."""
        runs = [(feeds, canon.run(self.original, feeds)) for feeds in runs or [random_feeds(self.original)]]
        for feeds, want in runs:
            assert_same(canon.run(self.graph, feeds), want, **tolerance)
        runtime = self.load()
        for feeds, want in runs:
            assert_same(runtime.run(feeds), want, **tolerance)

    def load(self):
        pytest.importorskip("ai_edge_litert")
        return LiteRt(self.path)


def converted(original, folder, **options):
    done = compile_graph(original, canon.Options(target="litert", **options), first="prepared")
    (path,) = done.target.write(done.graph, done.fit, folder / "model.tflite")
    return Converted(original, done.graph, done.fit, path)
