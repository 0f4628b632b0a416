"""A device that takes only part of a model. docs/target-npu.md describes it."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from canon import registry
from canon.bundles.bundle import BundleRuntime
from canon.bundles.folder import Folder, Piece
from canon.ir.graph import Graph
from canon.legalization.bridges import arithmetic, constants, movement, products, ranks, windows
from canon.legalization.input_sizes import holds_sizes
from canon.legalization.partition import split
from canon.legalization.passes import Fitting, run_passes, target_pass
from canon.legalization.profile import Profile
from canon.legalization.profile_rules import ProfileRules
from canon.legalization.rules import Rules
from canon.options import Options
from canon.targets.npu.placement import Placement, host_of, place
from canon.targets.npu.report import describe
from canon.targets.npu.rules import ANY_DEVICE, PADDLE_LITE
from canon.targets.onnxruntime import GUARDS, ROUGH_SIGMOID, OnnxRuntimeBase, Target

BUILT_IN = Path(__file__).with_name("default.toml")


def _sigmoids_for_the_host(work: Fitting) -> None:
    """The formula is written even if the device lacks its ops."""
    ROUGH_SIGMOID.run(Fitting(work.graph, host_of(work.target), work.options))


@target_pass
def cut(work: Fitting) -> None:
    """Give each part a graph of its own, and those of the host onnxruntime's last workarounds."""
    fit, device = work.fit, work.target
    assert isinstance(fit, Placement)
    host = Target(fit.host_opset).replace(passes=GUARDS)
    graphs, fit.results = split(work.graph, fit.order)
    for part, graph in zip(fit.order, graphs, strict=True):
        if part.on_device:
            fit.pieces.append(_device_piece(graph, work.graph, device))
        else:
            guarding = Fitting(graph, host, work.options)
            guarding.take_as_checked()
            run_passes(guarding, "clean")
            fit.illegal |= guarding.fit.illegal
            fit.pieces.append(Piece(graph, "host", host.writer, host.opset, rebuilt=False, sizes=[]))


def _device_piece(graph: Graph, whole: Graph, target: Npu) -> Piece:
    sizes = [name for name, type_ in graph.input_types.items() if holds_sizes(whole, type_)]
    is_dynamic = bool(sizes) or any(value.type.fixed_shape is None for value in graph.inputs)
    rebuilt = target.device.fixed_sizes and is_dynamic
    return Piece(graph, "npu", target.writer, target.opset, rebuilt, sizes if rebuilt else [])


@registry.target("npu")
class Npu(OnnxRuntimeBase):
    """A device that takes part of a model, after Paddle-Lite's Huawei NPU or a TOML profile. Writes a folder."""

    name, format, runtime = "npu", Folder(), BundleRuntime
    stands_in_for = "Paddle-Lite's Huawei NPU bridges"
    int8_scheme = None
    # A part with dynamic sizes is built anew for each shape that it meets.
    needs_fixed_inputs = False
    profile_file: Path | None = BUILT_IN
    rules = Rules(*ANY_DEVICE, *OnnxRuntimeBase.rules, *PADDLE_LITE)
    bridges = (
        *(products.matmul_without_broadcasting, windows.padding_first, windows.one_axis_as_two),
        *(windows.crop_after_transposing, windows.instance_norm_on_an_image),
        *(windows.reduce_by_mean_or_pooling, arithmetic.small_power, arithmetic.abs_by_relu, arithmetic.prelu_by_relu),
        *(movement.squeeze_as_reshape, movement.slice_as_split, movement.tile_as_concat),
        *(constants.float_weights, ranks.without_high_ranks),
    )
    passes = (replace(ROUGH_SIGMOID, run=_sigmoids_for_the_host), place, describe, cut)

    def __init__(self, opset: int | None = None, device: ProfileRules | None = None) -> None:
        """A user's profile is the whole device, in place of the built-in one."""
        if device is not None:
            self.profile_file, self.narrowed_by = None, [device]
            self.rules = Rules(*ANY_DEVICE, *OnnxRuntimeBase.rules)
        super().__init__(opset)

    @classmethod
    def from_options(cls, options: Options) -> Npu:
        path = Path(str(options.target))
        device = ProfileRules.read(path) if path.name.lower().endswith(".toml") else None
        return cls(options.opset, device).with_settings(options)

    @property
    def device(self) -> Profile:
        return self.profiles[0].profile
