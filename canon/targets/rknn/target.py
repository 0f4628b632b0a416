"""The rules that a profile cannot say, and what the user is told."""

from __future__ import annotations

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING

from canon import registry
from canon.errors import OptionError, Problem
from canon.formats.onnx.assembly import Assembly
from canon.formats.onnx.format import Float32Onnx
from canon.ir.graph import Graph, Node
from canon.legalization.fit import Fit
from canon.legalization.input_sizes import holds_sizes
from canon.legalization.onnx_steps import Steps
from canon.legalization.onnx_target import OnnxTarget
from canon.legalization.passes import Fitting, graph_pass, legalize, target_pass, tidy
from canon.legalization.settings import Settings, validated
from canon.metadata import CHIP_KEY
from canon.passes.int8.scheme import Scheme
from canon.passes.interface import drop_unused_inputs
from canon.passes.quantized_scales import fold_into_scales
from canon.primitives.nms import DetectorNms
from canon.primitives.require import Require
from canon.primitives.resize import GridSample
from canon.runtimes.base import Runtime
from canon.runtimes.rknn import DEFAULT_CHIP, Simulator
from canon.support.text import format_counts
from canon.targets.rknn import bridges as own
from canon.targets.rknn.chips import CHIPS
from canon.targets.rknn.faults import decides_on_floats, toolkit_fault
from canon.targets.rknn.interface import interface_problems
from canon.targets.rknn.overflow import keep_powers_in_range
from canon.targets.rknn.pieces import LONGEST_AXIS, in_pieces, overlong_axis
from canon.targets.rknn.quantized import confine_ranges, keep_weight_scales
from canon.targets.rknn.script import build_script, script_name
from canon.targets.rknn.sums import sums_as_means
from canon.targets.rknn.whole_numbers import count_in_integers, miscounts
from canon.targets.rknn.writer import RknnWriter

if TYPE_CHECKING:
    from canon.options import Options


class RknnSettings(Settings):
    chip: str = DEFAULT_CHIP
    # Leave dynamic sizes in the file, to be filled in when it is built.
    dynamic: bool = False


@target_pass
def finish(work: Fitting) -> None:
    graph, fit, target = work.graph, work.fit, work.target
    # The toolkit would drop them silently, and its inputs go by position.
    if unused := [name for name, value in zip(graph.input_names, graph.inputs, strict=True) if not value.is_used]:
        fit.summary.append(f"left out, since nothing reads them: the inputs {', '.join(unused)}")
        drop_unused_inputs(graph)
    sums_as_means(graph)  # Decompositions have made more.
    confine_ranges(graph)
    keep_weight_scales(graph)
    graph.metadata[CHIP_KEY] = target.chip.name
    fallbacks = [
        (node, op_type, reason)
        for node in graph.walk()
        if node.is_computation and node.inputs and not _computes_sizes(node)
        for op_type, reason in target.chip.fallbacks(node, Steps(node, target.onnx_writer, target.opset))
    ]
    fit.on_host = {node: reason for node, _, reason in fallbacks}
    on_cpu = [{"op": op, "origin": str(node.origin or ""), "reason": reason} for node, op, reason in fallbacks]
    fit.report |= {"version": 1, "chip": target.chip.name, "cpu": on_cpu}
    counts = format_counts(Counter(entry["op"] for entry in on_cpu))
    fit.summary.append(f"{target.chip.name}; expected to fall back to the CPU: {counts or 'nothing'}")
    if decisions := Counter(node.origin.op for node in graph.walk() if node.origin and decides_on_floats(node)):
        ops = format_counts(decisions)
        fit.summary.append(f"in float16, these may decide a near tie otherwise than Paddle: {ops}")

    work.take_as_checked()


class OnnxWithScript(Float32Onnx):
    """The script has the toolkit build the model. That halves the weights itself."""

    def lower(self, graph: Graph, target: Rknn, fit: object) -> Assembly:
        assembly = super().lower(graph, target, fit)
        assembly.scripts = lambda model: {script_name(model): build_script(graph, model, target.chip.name).encode()}
        return assembly


@registry.target("rknn")
class Rknn(OnnxTarget):
    """ONNX for a Rockchip NPU, with the script that builds the .rknn."""

    name = "rknn"
    profile_file = Path(__file__).with_name("rknn.toml")
    onnx_writer = RknnWriter
    bridges = (
        own.mask_within_float16,
        own.one_axis_fewer,
        in_pieces,
        own.average_by_convolution,
        own.maximum_of_padded,
        own.sum_of_rows,
        own.sum_in_stages,
        own.each_part_once,
        own.choice_by_arithmetic,
        own.choice_by_gather,
        own.or_by_and,
        own.running_sum_by_product,
    )
    passes = (
        *map(graph_pass, (fold_into_scales, count_in_integers, keep_powers_in_range, sums_as_means)),
        legalize,
        graph_pass(miscounts),
        tidy,
        finish,
    )
    runtime: type[Runtime] = Simulator
    format = OnnxWithScript()
    # The toolkit fails on a product of int8 weights whose own result has no range.
    int8_scheme = Scheme(products_take_bias=False)
    chip = CHIPS[DEFAULT_CHIP]
    keeps_dynamic_sizes = False

    @classmethod
    def from_options(cls, options: Options) -> Rknn:
        settings = validated(RknnSettings, options.target_options, "the options of the target 'rknn'")
        if (chip := CHIPS.get(settings.chip.lower())) is None:
            raise OptionError(
                f"{settings.chip!r} is not among the Rockchip NPUs that have float16", f"one of {', '.join(CHIPS)}"
            )
        return cls(options.opset).replace(chip=chip, keeps_dynamic_sizes=settings.dynamic)

    @property
    def needs_fixed_inputs(self) -> bool:
        return not self.keeps_dynamic_sizes

    def veto(self, node: Node) -> str | None:
        # Spelt out in plainer ops, these take the toolkit minutes, or it computes them wrongly (deformable_conv.*).
        if isinstance(node.op, DetectorNms):
            return "RKNN has no NMS"
        if isinstance(node.op, Require):
            return f"RKNN cannot make a run fail, and the file would rest on this: {node.op.assumption}"
        return "RKNN has no GridSample" if isinstance(node.op, GridSample) else super().veto(node)

    def objection(self, node: Node) -> str | None:
        if _computes_sizes(node):
            return None
        if (axis := overlong_axis(node)) is not None:
            return f"an axis has {node.output.shape[axis]} elements, and {self.chip.name} takes {LONGEST_AXIS}"
        return toolkit_fault(node) or super().objection(node)

    def problems(self, graph: Graph, fit: Fit) -> list[Problem]:
        return super().problems(graph, fit) or list(interface_problems(graph))


def _computes_sizes(node: Node) -> bool:
    """The toolkit works those out as it builds. So a false assumption about them fails the build."""
    values = node.inputs[1:] if isinstance(node.op, Require) else node.outputs
    return all(holds_sizes(node.graph, value.type) for value in values)
