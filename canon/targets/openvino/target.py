"""The target, which joins the profile, the faults and the passes that keep results exact."""

from __future__ import annotations

from pathlib import Path

from canon import registry
from canon.ir.graph import Graph, Node
from canon.legalization.bridges.guards import fail_in_gather_elements
from canon.legalization.fences import fence
from canon.legalization.fit import Fit
from canon.legalization.legalizer import legalize_graph as legalize
from canon.legalization.narrow import NarrowSettings, NarrowTarget
from canon.legalization.saturation import LARGEST_SAFE_WEIGHT
from canon.passes.int8.scheme import LAYERS, Scheme
from canon.passes.narrow_integers import require_int32_inputs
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
    vnni: bool = False


@registry.target("openvino")
class OpenVinoTarget(NarrowTarget):
    """ONNX for OpenVINO, round its faults."""

    name = "openvino"
    profile_file = Path(__file__).with_name("openvino.toml")
    onnx_writer = OpenVinoWriter
    bridges = (fail_in_gather_elements, tile_by_expanding, with_four_coordinates)
    runtime = OpenVino
    settings = OpenVinoSettings
    sees_whole_inputs = True
    through_float32 = (Div, Mod, MatMul, Reduce)
    # Whether the user has said that the file runs only on processors whose integer kernels do not saturate.
    vnni = False
    # It fuses what follows a layer into its kernel.
    int8_scheme = Scheme("uint8", largest_weight=LARGEST_SAFE_WEIGHT, float_results=LAYERS, between_layers=frozenset())

    def objection(self, node: Node) -> str | None:
        found = fault(node) if node.inputs else None
        return super().objection(node) if found is None else f"OpenVINO's {found}"

    def finish(self, graph: Graph, fit: Fit) -> None:
        keep_steps_apart(graph)
        mend_quotients(graph, by_reciprocal=lambda node: True)
        pool_short_axes(graph)
        keep_infinite_extremes(graph)
        super().finish(graph, fit)
        require_int32_inputs(graph)
        if self.fast_math:
            unfuse_dynamic_attention(graph)
        else:
            keep_float32(graph)
        fit.illegal |= legalize(graph, self)
        compute_empty_results(graph)
        if not self.vnni and (layers := layers_that_saturate(graph)):
            for layer in layers:
                fence(layer, 1)
            fit.summary.append(
                f"{len(layers)} quantized layers compute in float, since their sums overflow on x86 without VNNI; "
                "--target-option vnni=true keeps them on integers"
            )
