"""The target, and its passes over the whole graph."""

from __future__ import annotations

import functools
from pathlib import Path

from canon import registry
from canon.analysis.sensitivity import mark_sensitive
from canon.builder import Builder
from canon.formats.onnx.writer import Name, OnnxWriter
from canon.ir import sizes
from canon.ir.dtypes import INT64, DType
from canon.ir.graph import Graph, Node
from canon.ir.sizes import Size
from canon.legalization.bridges.reductions import keep_infinite_extremes
from canon.legalization.passes import graph_pass, legalize, legalize_again, rewrite_once, tidy
from canon.legalization.sigmoid_tails import keep_sigmoid_tails
from canon.legalization.target import OnnxTarget
from canon.primitives.conv import Conv
from canon.primitives.pool import Pool
from canon.runtimes.tract import Tract
from canon.targets.tract.rules import RULES


def check_outputs(graph: Graph) -> dict[Node, str]:
    """Refuse an output that is an input. tract forgets an output's type as it loads, and so the input's."""
    inputs = dict(zip(graph.input_names, graph.inputs, strict=True))
    outputs = zip(graph.output_names, graph.output_nodes, strict=True)
    return {
        node: f"tract cannot give the input {name!r} as an output too, so leave it out of --outputs"
        for name, node in outputs
        if inputs.get(name) is node.inputs[0]
    }


def require_windows_to_fit(graph: Graph) -> None:
    """Put one check of all the windows ahead of the first that needs it."""
    doubts = {node: counts for node in graph.ordered() if (counts := _doubtful_counts(node))}
    if not doubts:
        return
    first = next(iter(doubts))
    fewest = functools.reduce(sizes.minimum, (count for counts in doubts.values() for count in counts))
    with Builder.replacing(first) as b:
        graph.set_input(first, 0, b.require_at_least(first.inputs[0], fewest, 1, "each window fits its map"))


def _doubtful_counts(node: Node) -> list[Size]:
    """Give the dynamic sizes of a result, on the axes where a window may be wider than a padded map."""
    op = node.op
    if not isinstance(op, Conv | Pool) or op.same:
        return []
    shape = node.inputs[0].shape
    windows = op.windows(shape) if isinstance(op, Pool) else op.windows(shape, node.inputs[1].shape)
    axes = zip(windows, node.output.shape[2:], strict=True)
    return [count for w, count in axes if not isinstance(count, int) and not sizes.at_most(1, w.count(1))]


class TractWriter(OnnxWriter):
    def cast(self, x: Name, dtype: DType) -> Name:
        """A Cast to int64 gives tract's type for symbolic sizes (onnx/src/ops/cast.rs), which few of its ops take."""
        if dtype == INT64 != x.dtype and x.weight is None:
            return self.node("CastLike", x, self.const(0), dtype=INT64)
        return super().cast(x, dtype)


@registry.target("tract")
class TractTarget(OnnxTarget):
    """ONNX for tract, the inference engine in Rust."""

    name = "tract"
    profile_file = Path(__file__).with_name("tract.toml")
    onnx_writer = TractWriter
    rules = RULES
    passes = (
        keep_sigmoid_tails.because("tract's Sigmoid is right only to within 1e-7", seen_on="0.23.9"),
        legalize,
        graph_pass(check_outputs),
        graph_pass(require_windows_to_fit).because(
            "tract gives an empty result, or crashes, where a window does not fit a map of dynamic size",
            seen_on="0.23.9",
        ),
        legalize_again,
        tidy,
        graph_pass(keep_infinite_extremes).because(
            "tract's ReduceMax never gives -inf, nor its ReduceMin inf", seen_on="0.23.9"
        ),
        graph_pass(mark_sensitive),
        rewrite_once,
    )
    runtime = Tract
