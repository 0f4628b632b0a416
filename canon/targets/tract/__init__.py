"""Sonos's tract. docs/target-tract.md describes it."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path

from canon import registry
from canon.analysis.sensitivity import mark_sensitive
from canon.formats.onnx.assembly import Assembly
from canon.formats.onnx.format import Onnx
from canon.formats.onnx.writer import Name, OnnxWriter
from canon.ir.dtypes import INT64, DType
from canon.ir.graph import Graph, Node
from canon.legalization.bridges.reductions import keep_infinite_extremes
from canon.legalization.passes import graph_pass, legalize, legalize_again, rewrite_once, tidy
from canon.legalization.run_time_checks import require_windows_to_fit
from canon.legalization.sigmoid_tails import keep_sigmoid_tails
from canon.legalization.target import OnnxTarget
from canon.runtimes.tract import Tract
from canon.targets.tract.rules import RULES

_NOT_IN_A_NAME = re.compile(r"^[0-9.]|[^A-Za-z0-9_.]")


def check_outputs(graph: Graph) -> dict[Node, str]:
    """Refuse an output that is an input. tract forgets an output's type as it loads, and so the input's."""
    inputs = dict(zip(graph.input_names, graph.inputs, strict=True))
    outputs = zip(graph.output_names, graph.output_nodes, strict=True)
    return {
        node: f"tract cannot give the input {name!r} as an output too, so leave it out of --outputs"
        for name, node in outputs
        if inputs.get(name) is node.inputs[0]
    }


class TractWriter(OnnxWriter):
    def cast(self, x: Name, dtype: DType) -> Name:
        """A Cast to int64 gives tract's type for symbolic sizes (onnx/src/ops/cast.rs), which few of its ops take."""
        if dtype == INT64 != x.dtype and x.weight is None:
            return self.node("CastLike", x, self.const(0), dtype=INT64)
        return super().cast(x, dtype)


class TractAssembly(Assembly):
    """tract reads the name of an input's size as a formula, and loads no file in which that fails."""

    def __init__(self, graph: Graph, writer: OnnxWriter, metadata: Mapping[str, str]) -> None:
        super().__init__(graph, writer, metadata)
        for dimension in (each for port in self.graph.input for each in port.type.tensor_type.shape.dim):
            if dimension.dim_param:
                dimension.dim_param = _NOT_IN_A_NAME.sub(lambda found: f"_{ord(found[0]):x}_", dimension.dim_param)


@registry.target("tract")
class TractTarget(OnnxTarget):
    """ONNX for tract, the inference engine in Rust."""

    name = "tract"
    profile_file = Path(__file__).with_name("tract.toml")
    onnx_writer = TractWriter
    rules = RULES
    checks_ties = True
    passes = (
        keep_sigmoid_tails.because("tract's Sigmoid is right only to within 1e-7", seen_on="0.23.9"),
        legalize,
        graph_pass(check_outputs),
        graph_pass(require_windows_to_fit).because(
            "tract's Conv and pooling fail if a dynamic size is below the kernel",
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
    format = Onnx(TractAssembly)
    runtime = Tract
