"""The target, which joins the profile, the faults, the bridges and the guards on fusions."""

from __future__ import annotations

from pathlib import Path

from canon import registry
from canon.ir.graph import Node
from canon.legalization.narrow import NARROW_RULES, NarrowSettings, note_int64, refuse_wide_inputs, refuse_wide_values
from canon.legalization.onnx_target import OnnxTarget
from canon.legalization.passes import Fitting, graph_pass, legalize, legalize_again, target_pass, tidy
from canon.passes.narrow_integers import keep_integers_right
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


@target_pass
def run_in_floats(work: Fitting) -> None:
    """Merge the quantizers."""
    if any(isinstance(node.op, Dequantize) for node in work.graph.walk()):
        work.fit.summary.append("mnn: quantized layers run in floats")
        merge_quantizers(work.graph)


@target_pass
def refuse_the_rest(work: Fitting) -> None:
    """Refuse what the converter dies on."""
    for node in work.graph.walk():
        if node.graph is not work.graph and (reason := fault_within_region(node)):
            work.fit.illegal[node] = reason
    for value in work.graph.outputs:
        if value.is_constant and 0 in value.shape:
            work.fit.illegal[value.producer] = "MNN's converter dies on an output that is always empty"


@target_pass
def finish(work: Fitting) -> None:
    """Guard the written Gelus."""
    if not work.target.settings.fast_math:
        guard_erf(work.graph)
    work.fit.summary.append(f"mnn: next, {CONVERT_COMMAND} -f ONNX --modelFile FILE.onnx --MNNModel FILE.mnn")


@registry.target("mnn")
class MnnTarget(OnnxTarget):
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
    settings = NarrowSettings()
    rules = NARROW_RULES
    passes = (
        refuse_wide_values,
        refuse_wide_inputs,
        run_in_floats,
        legalize,
        tidy,
        refuse_the_rest,
        graph_pass(keep_integers_right, through_float32=(Mul, ArgReduce, ScatterElements, Range)),
        legalize_again,
        note_int64,
        graph_pass(mend_quotients, by_reciprocal=lambda node: node.inputs[1].is_constant),
        graph_pass(guard_fusions),
        finish,
        graph_pass(hide_from_trial),
    )

    def objection(self, node: Node) -> str | None:
        if not self.settings.fast_math and own.suits_winograd(node):
            return "MNN's Winograd convolution loses four digits"
        found = fault(node) if node.inputs else None
        return super().objection(node) if found is None else f"MNN's {found}"
