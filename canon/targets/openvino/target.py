"""The target, which joins the profile, the faults and the passes that keep results exact."""

from __future__ import annotations

from pathlib import Path

from canon import registry
from canon.analysis.quantization import LARGEST_SAFE_WEIGHT
from canon.ir.graph import Node
from canon.legalization.bridges.guards import fail_in_gather_elements
from canon.legalization.fences import fence
from canon.legalization.narrow import NARROW_RULES, NarrowSettings, note_int64, refuse_wide_values
from canon.legalization.onnx_target import OnnxTarget
from canon.legalization.passes import Fitting, graph_pass, legalize, legalize_again, target_pass, tidy
from canon.passes.int8.scheme import LAYERS, Scheme
from canon.passes.narrow_integers import keep_integers_right, require_int32_inputs
from canon.passes.rounding import keep_steps_apart, mend_quotients
from canon.primitives.elementwise import Div, Mod
from canon.primitives.linalg import MatMul
from canon.primitives.reduce import Reduce
from canon.runtimes.openvino import OpenVino
from canon.targets.openvino.bridges import tile_by_expanding, with_four_coordinates
from canon.targets.openvino.edges import compute_empty_results, keep_infinite_extremes, pool_short_axes
from canon.targets.openvino.faults import fault
from canon.targets.openvino.precision import keep_float32
from canon.targets.openvino.quantized import layers_that_saturate
from canon.targets.openvino.taps import unfuse_dynamic_attention
from canon.targets.openvino.writer import OpenVinoWriter


class OpenVinoSettings(NarrowSettings):
    # Whether the user has said that the file runs only on processors whose integer kernels do not saturate.
    vnni: bool = False


@target_pass
def stay_in_float32(work: Fitting) -> None:
    """Keep float32, or at least attention right."""
    (unfuse_dynamic_attention if work.target.settings.fast_math else keep_float32)(work.graph)


@target_pass
def keep_off_integers(work: Fitting) -> None:
    """Keep the layers that saturate in float."""
    if not work.target.settings.vnni and (layers := layers_that_saturate(work.graph)):
        for layer in layers:
            fence(layer, 1)
        work.fit.summary.append(
            f"{len(layers)} quantized layers compute in float, since their sums overflow on x86 without VNNI; "
            "--target-option vnni=true keeps them on integers"
        )


@registry.target("openvino")
class OpenVinoTarget(OnnxTarget):
    """ONNX for OpenVINO, round its faults."""

    name = "openvino"
    profile_file = Path(__file__).with_name("openvino.toml")
    onnx_writer = OpenVinoWriter
    bridges = (fail_in_gather_elements, tile_by_expanding, with_four_coordinates)
    runtime = OpenVino
    settings = OpenVinoSettings()
    rules = NARROW_RULES
    passes = (
        refuse_wide_values,
        legalize,
        tidy,
        graph_pass(keep_steps_apart),
        graph_pass(mend_quotients, by_reciprocal=lambda node: True),
        graph_pass(pool_short_axes),
        graph_pass(keep_infinite_extremes),
        graph_pass(keep_integers_right, through_float32=(Div, Mod, MatMul, Reduce)),
        legalize_again,
        note_int64,
        graph_pass(require_int32_inputs),
        stay_in_float32,
        legalize_again,
        graph_pass(compute_empty_results),
        keep_off_integers,
    )
    # It fuses what follows a layer into its kernel.
    int8_scheme = Scheme("uint8", largest_weight=LARGEST_SAFE_WEIGHT, float_results=LAYERS, between_layers=frozenset())

    def objection(self, node: Node) -> str | None:
        found = fault(node) if node.inputs else None
        return super().objection(node) if found is None else f"OpenVINO's {found}"
