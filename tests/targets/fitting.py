"""Takes a small graph through a target, as the pipeline does."""

from dataclasses import dataclass
from pathlib import Path

import canon
from canon.ir.graph import Origin
from canon.legalization.fit import Fit
from canon.metadata import narrowed_feeds, narrowed_names
from canon.options import Options
from canon.pipeline.stages import compile_graph
from tests.support.graphs import assert_same, onnx_runner, random_feeds


@dataclass
class Fitted:
    original: canon.Graph
    graph: canon.Graph
    fit: Fit
    path: Path

    def assert_unchanged(self, feeds=None, **tolerance):
        """The interpreter and onnxruntime both give what the original graph gives."""
        feeds = feeds or random_feeds(self.original)
        want = canon.run(self.original, feeds)
        feeds, narrowed = narrowed_feeds(self.graph.metadata, feeds), narrowed_names(self.graph.metadata)
        named = zip(self.graph.output_names, want, strict=True)
        want = [array.astype("int32") if name in narrowed else array for name, array in named]
        assert_same(canon.run(self.graph, feeds), want, **tolerance)
        assert_same(onnx_runner(self.path)(feeds), want, **tolerance)


def fitted(original, folder, target, opset=None, **settings):
    options = Options(target=target, opset=opset, target_options=settings)
    done = compile_graph(original, options, first="prepared", last="prepared")
    done = compile_graph(done.graph, options, first="fitted")
    done.target.write(done.graph, done.fit, folder / "model.onnx")
    return Fitted(original, done.graph, done.fit, folder / "model.onnx")


def layer(b, name, index=0):
    return b.at(Origin("matmul", index, name))
