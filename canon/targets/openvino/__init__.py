"""ONNX for Intel's OpenVINO. The target joins the profile, the rules and the passes that keep results exact."""

from __future__ import annotations

from pathlib import Path

from canon import registry
from canon.analysis.quantization import LARGEST_SAFE_WEIGHT
from canon.legalization.bridges.reductions import keep_infinite_extremes
from canon.legalization.narrow import NarrowSettings, note_int64, refuse_wide_values
from canon.legalization.narrow_integers import keep_integers_right, require_int32_inputs
from canon.legalization.passes import graph_pass, legalize, legalize_again, rewrite_once, tidy
from canon.legalization.target import OnnxTarget
from canon.legalization.whole_results import corrected_quotient, keep_steps_apart, mend_quotients
from canon.passes.int8.scheme import HOLDERS, LAYERS, Scheme
from canon.primitives.elementwise import Div, Mod
from canon.primitives.linalg import MatMul
from canon.primitives.reduce import Reduce
from canon.runtimes.openvino import OpenVino
from canon.targets.openvino.fusions import keep_activations_in_floats, keep_off_integers, unfuse_dynamic_attention
from canon.targets.openvino.precision import keep_float32
from canon.targets.openvino.rules import RULES
from canon.targets.openvino.writer import OpenVinoWriter, compute_empty_constants


class OpenVinoSettings(NarrowSettings):
    # Whether the user has said that the file runs only on processors whose integer kernels do not saturate.
    vnni: bool = False


@registry.target("openvino")
class OpenVinoTarget(OnnxTarget):
    """ONNX for OpenVINO, with workarounds for its known bugs."""

    name = "openvino"
    holds_pipelines = True
    settings = OpenVinoSettings()
    profile_file = Path(__file__).with_name("openvino.toml")
    rules = RULES
    onnx_writer = OpenVinoWriter
    runtime = OpenVino
    # It fuses what follows a layer into its kernel.
    int8_modes = ("static", "weights")
    int8_scheme = Scheme(
        "uint8", largest_weight=LARGEST_SAFE_WEIGHT, float_results=LAYERS, between_layers=frozenset(), stores=HOLDERS
    )
    passes = (
        refuse_wide_values,
        legalize,
        tidy,
        graph_pass(keep_steps_apart).because(
            "OpenVINO merges constant Muls, which can change a later Floor", seen_on="2026.5"
        ),
        graph_pass(mend_quotients, cure=corrected_quotient).because(
            "OpenVINO's Div multiplies by the reciprocal, which can change a later Floor", seen_on="2026.5"
        ),
        graph_pass(keep_infinite_extremes).because(
            "OpenVINO's ReduceMax never gives -inf, nor its ReduceMin inf", seen_on="2026.5"
        ),
        graph_pass(keep_integers_right, through_float32=(Div, Mod, MatMul, Reduce)).because(
            "OpenVINO wraps int64 at 32 bits, and rounds integers in Div, Mod, MatMul and reductions", seen_on="2026.5"
        ),
        rewrite_once,
        note_int64,
        graph_pass(require_int32_inputs).because("OpenVINO cuts an int64 input to 32 bits", seen_on="2026.5"),
        unfuse_dynamic_attention.because(
            "OpenVINO's fused attention gets every longer run wrong after a first run of one step", seen_on="2026.5"
        ),
        keep_float32,
        legalize_again,
        graph_pass(compute_empty_constants).because("OpenVINO reads an empty constant as a scalar", seen_on="2026.5"),
        keep_off_integers.because("OpenVINO's int8 layers overflow on x86 without VNNI", seen_on="2026.5"),
        graph_pass(keep_activations_in_floats).because(
            "OpenVINO rounds a MatMul's input to 8 bits if its weights are quantized", seen_on="2026.5"
        ),
    )
