"""The target, which joins the profile, the faults, the bridges and the guards on fusions."""

from __future__ import annotations

from pathlib import Path

from canon import registry
from canon.ir.graph import Graph, Node
from canon.legalization.fit import Fit
from canon.legalization.narrow import NarrowTarget
from canon.passes.rounding import mend_quotients
from canon.primitives.elementwise import Mul
from canon.primitives.indexing import ScatterElements
from canon.primitives.quantize import Dequantize
from canon.primitives.reduce import ArgReduce
from canon.primitives.shape import Range
from canon.runtimes.mnn import Mnn
from canon.targets.mnn import bridges as own
from canon.targets.mnn.faults import fault, fault_within_region
from canon.targets.mnn.fusions import guard_erf, guard_fusions
from canon.targets.mnn.quantized import merge_quantizers
from canon.targets.mnn.trial_sizes import hide_from_trial
from canon.targets.mnn.writer import MnnWriter

# What the `mnnconvert` command does before it uploads a usage log.
CONVERT_COMMAND = 'python -c "import sys, _tools; _tools.mnnconvert(sys.argv)"'


@registry.target("mnn")
class MnnTarget(NarrowTarget):
    """ONNX for MNN's converter, round its faults."""

    name = "mnn"
    profile_file = Path(__file__).with_name("mnn.toml")
    onnx_writer = MnnWriter
    bridges = (
        own.bias_apart,
        own.by_alternate_rows,
        own.gelu_that_stays_exact,
        own.slice_by_gather,
        own.with_neutral_element,
    )
    runtime = Mnn
    through_float32 = (Mul, ArgReduce, ScatterElements, Range)

    def objection(self, node: Node) -> str | None:
        if not self.fast_math and own.suits_winograd(node):
            return "MNN's Winograd convolution loses four digits"
        found = fault(node) if node.inputs else None
        return super().objection(node) if found is None else f"MNN's {found}"

    def legalize(self, graph: Graph, fit: Fit) -> None:
        if any(isinstance(node.op, Dequantize) for node in graph.walk()):
            fit.summary.append("mnn: quantized layers run in floats")
            merge_quantizers(graph)
        super().legalize(graph, fit)
        for node in graph.walk():
            if node.graph is not graph and (reason := fault_within_region(node)):
                fit.illegal[node] = reason
        for value in graph.outputs:
            if value.is_constant and 0 in value.shape:
                fit.illegal[value.producer] = "MNN's converter dies on an output that is always empty"

    def finish(self, graph: Graph, fit: Fit) -> None:
        super().finish(graph, fit)
        mend_quotients(graph, by_reciprocal=lambda node: node.inputs[1].is_constant)
        guard_fusions(graph)
        if not self.fast_math:
            guard_erf(graph)
        hide_from_trial(graph)
        fit.summary.append(f"mnn: next, {CONVERT_COMMAND} -f ONNX --modelFile FILE.onnx --MNNModel FILE.mnn")
