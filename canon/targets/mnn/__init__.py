"""ONNX for MNN. The target joins the profile, the rules and the guards on fusions."""

from __future__ import annotations

from pathlib import Path

from canon import registry
from canon.legalization.narrow import NarrowSettings, note_int64, refuse_wide_inputs, refuse_wide_values
from canon.legalization.narrow_integers import keep_integers_right
from canon.legalization.passes import Fitting, graph_pass, legalize, rewrite_once, target_pass, tidy
from canon.legalization.target import OnnxTarget
from canon.legalization.whole_results import mend_quotients
from canon.primitives.elementwise import Mul
from canon.primitives.indexing import ScatterElements
from canon.primitives.quantize import Int8Weight
from canon.primitives.reduce import ArgReduce
from canon.primitives.shape import Range
from canon.runtimes.mnn import Mnn, compression_file
from canon.targets.mnn.converter import (
    by_a_computed_divisor,
    declare_region_inputs,
    guard_erf,
    guard_norms,
    guard_outputs,
    hide_from_trial,
    refuse_empty_halves,
    refuse_unrolled_in_regions,
    softmax_last_in_regions,
)
from canon.targets.mnn.int8 import SCHEME, OnnxWithCompression, default_bits, expand_int8_weights, restore_int8_weights
from canon.targets.mnn.quantized import merge_quantizers
from canon.targets.mnn.rules import RULES, gelu_that_stays_exact
from canon.targets.mnn.writer import MnnWriter

# What the `mnnconvert` command does before it uploads a usage log.
CONVERT_COMMAND = 'python -c "import sys, _tools; _tools.mnnconvert(sys.argv)"'


@target_pass
def note_next_step(work: Fitting) -> None:
    """Give the command that makes the .mnn file."""
    flags = "-f ONNX --modelFile FILE.onnx --MNNModel FILE.mnn"
    if work.graph.nodes_of(Int8Weight):
        flags += f" --compressionParamsFile {compression_file(Path('FILE.onnx'))}"
        if bits := default_bits(work.graph):
            flags += f" --weightQuantBits {bits} --weightQuantAsymmetric=false"
        work.fit.summary.append("mnn: the weights are int8; MNN computes on integers if the app sets its memory to low")
    work.fit.summary.append(f"mnn: next, {CONVERT_COMMAND} {flags}")


@registry.target("mnn")
class MnnTarget(OnnxTarget):
    """ONNX for MNN's converter, with workarounds for its known bugs."""

    name = "mnn"
    settings = NarrowSettings()
    profile_file = Path(__file__).with_name("mnn.toml")
    rules = RULES
    bridges = (gelu_that_stays_exact,)
    onnx_writer = MnnWriter
    runtime, format, int8_scheme = Mnn, OnnxWithCompression(), SCHEME
    int8_modes = ("weights",)
    passes = (
        refuse_wide_values,
        refuse_wide_inputs,
        expand_int8_weights,
        merge_quantizers,
        legalize,
        graph_pass(refuse_unrolled_in_regions).because(
            "MNN's converter takes the first size of a recurrent op or NMS in a branch or a loop for 1", seen_on="3.6.1"
        ),
        graph_pass(refuse_empty_halves).because("MNN's converter crashes on an empty float16 output", seen_on="3.6.1"),
        tidy,
        graph_pass(keep_integers_right, through_float32=(Mul, ArgReduce, ScatterElements, Range)).because(
            "MNN wraps int64 at 32 bits, and rounds integers in Mul, ArgMax, ScatterElements and Range", seen_on="3.6.1"
        ),
        graph_pass(mend_quotients, cure=by_a_computed_divisor).because(
            "MNN's Div multiplies by the reciprocal of a constant, which a Floor shows", seen_on="3.6.1"
        ),
        rewrite_once,
        graph_pass(guard_norms).because(
            "MNN fuses LayerNormalization wrongly for other axes or weights", seen_on="3.6.1"
        ),
        graph_pass(guard_outputs).because(
            "MNN fuses an op into the next one, though it is a model output", seen_on="3.6.1"
        ),
        guard_erf.because("MNN fuses Gelu's Erf formula into the tanh one, which is off by 5e-4", seen_on="3.6.1"),
        graph_pass(hide_from_trial).because(
            "MNN's converter assumes a batch of 1, and folds constants with that", seen_on="3.6.1"
        ),
        graph_pass(softmax_last_in_regions).because(
            "MNN's Softmax in a branch or a loop may take several axes as one", seen_on="3.6.1"
        ),
        graph_pass(declare_region_inputs).because(
            "MNN's converter treats each input of an If or a Loop as an int32 vector", seen_on="3.6.1"
        ),
        restore_int8_weights,
        note_int64,
        note_next_step,
    )
