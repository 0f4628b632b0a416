"""The target: bridge what can be bridged, place every op, and write the parts."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from canon import registry
from canon.errors import OptionError
from canon.formats.base import Progress
from canon.formats.onnx.signatures import dtype_name
from canon.ir.graph import Graph, Node
from canon.legalization.bridges import arithmetic, constants, movement, products, ranks, windows
from canon.legalization.fit import Fit
from canon.legalization.input_sizes import holds_sizes
from canon.legalization.legalizer import legalize_at_best_opset
from canon.legalization.partition import Part, boundary, partition, split
from canon.legalization.profile import Profile, read_profile
from canon.legalization.profile_rules import ProfileRules, has_empty_tensor
from canon.legalization.sigmoid_tails import keep_sigmoid_tails
from canon.legalization.target import DEFAULT_OPSET
from canon.primitives.conv import Convolution
from canon.primitives.linalg import Gemm, MatMul
from canon.targets.npu import manifest, paddle_lite
from canon.targets.npu.folder import drafting_bundle
from canon.targets.npu.legalization import TentativeLegalizer
from canon.targets.npu.report import describe, flops, side
from canon.targets.npu.runtime import BundleRuntime
from canon.targets.npu.shapes import estimate
from canon.targets.onnxruntime import Target

if TYPE_CHECKING:
    from canon.options import Options

BUILT_IN = Path(__file__).with_name("default.toml")

_NOT_WORTH_IT = "the device takes it, but there is too little work here to be worth a transfer"
# The share of the FLOPs from which light ops alone are a reason to use the device.
_NOTABLE_SHARE = 0.1
_PIECE = "it is a piece of an op that the device does not take"


@dataclass
class Placement(Fit):
    order: list[Part] = field(default_factory=list)
    # The host's ops may need a later opset than the device has.
    host_opset: int = DEFAULT_OPSET


@registry.target("npu")
class Npu(Target):
    """A device that takes part of a model, after Paddle-Lite's Huawei NPU or a TOML profile. Writes a folder."""

    name = "npu"
    int8_scheme = None
    bridges = (
        *(products.matmul_without_broadcasting, windows.padding_first, windows.one_axis_as_two),
        *(windows.crop_after_transposing, windows.instance_norm_on_an_image),
        *(windows.reduce_by_mean_or_pooling, arithmetic.small_power, arithmetic.abs_by_relu, arithmetic.prelu_by_relu),
        *(movement.squeeze_as_reshape, movement.slice_as_split, movement.tile_as_concat),
        *(constants.float_weights, ranks.without_high_ranks),
    )
    suffix = None
    runtime = BundleRuntime
    stands_in_for = "Paddle-Lite's Huawei NPU bridges"
    # A part with dynamic sizes is built anew for each shape that it meets.
    needs_fixed_inputs = False

    def __init__(self, profile: Profile, opset: int | None = None) -> None:
        if opset not in (None, *profile.opset_range):
            raise OptionError(f"the profile is for opset {profile.opset}, not {opset}", "leave out --opset")
        self.profile, self.narrowed_by = profile, [ProfileRules(profile)]
        super().__init__(opset)

    @classmethod
    def from_options(cls, options: Options) -> Npu:
        cls.refuse_options(options)
        assert isinstance(options.target, str | os.PathLike)
        if os.fspath(options.target) == cls.name:
            return BuiltInNpu(read_profile(BUILT_IN), options.opset)
        return cls(read_profile(Path(options.target)), options.opset)

    def objection(self, node: Node) -> str | None:
        return self.veto(node) or super().objection(node)

    def veto(self, node: Node) -> str | None:
        if node.op.regions:
            return "branches and loops run on the host"
        if self.profile.fixed_sizes and any(holds_sizes(node.graph, value.type) for value in node.outputs):
            return "it computes sizes, which the device needs fixed"
        for value in node.outputs:
            if not self.profile.takes_dtype(dtype_name(value.dtype)):
                return f"{self.profile.name} has no {value.dtype.name}"
        if has_empty_tensor(node):
            return "it has an empty tensor"
        return self.profiles[0].size_objection(node)

    def fit(self, graph: Graph) -> Placement:
        keep_sigmoid_tails(graph)
        fit, work = Placement(), functools.cache(flops)
        legalizer = TentativeLegalizer(graph, self)
        legalizer.apply_bridges()
        parts = _place(graph, {node for node in _ops(graph) if legalizer.objection(node) is None}, work)
        on_device = {node for part in parts if part.on_device for node in part.nodes}
        fit.bridged = legalizer.undo_bridges(on_device)
        reasons = {node: legalizer.objection(node) or _NOT_WORTH_IT for node in _ops(graph) if node not in on_device}

        host = Target(None).at(max(self.opset, DEFAULT_OPSET)) if self.may_raise_opset else Target(self.opset)
        fit.host_opset, fit.illegal = legalize_at_best_opset(graph, host)
        fit.order = _place(graph, on_device, work)

        inherited = {node.origin: reason for node, reason in reasons.items() if not node.is_alive}
        for number, part in enumerate(fit.order):
            fit.parts |= dict.fromkeys(part.nodes, f"{side(part)} {number}")
            for node in [] if part.on_device else [node for node in part.nodes if node not in reasons]:
                own = self.veto(node) or inherited.get(node.origin, _PIECE)
                reasons[node] = _NOT_WORTH_IT if node in on_device else own
        fit.on_host = {node: reasons[node] for part in fit.order if not part.on_device for node in part.nodes}
        fit.summary, fit.report = describe(graph, fit.order, reasons, work)
        return fit

    def save(self, graph: Graph, fit: Fit, output: Path, progress: Progress | None = None) -> list[Path]:
        assert isinstance(fit, Placement)
        host = Target(fit.host_opset)
        pieces, results = split(graph, fit.order)
        with drafting_bundle(output, graph.provenance.paths) as draft:
            entries: list[manifest.Part] = []
            for part, piece in zip(fit.order, pieces, strict=True):
                if not part.on_device:
                    host.finish(piece, fit)
                assembly = (self if part.on_device else host).assemble(piece)
                file, *data = draft.add(f"{len(entries):02}-{side(part)}", assembly)
                inputs = dict(zip(piece.input_names, piece.inputs, strict=True))
                is_dynamic = any(v.type.fixed_shape is None or holds_sizes(graph, v.type) for v in piece.inputs)
                rebuilt = part.on_device and self.profile.fixed_sizes and is_dynamic
                entries.append(
                    manifest.Part(
                        file=file,
                        device=side(part),
                        inputs=piece.input_names,
                        outputs=piece.output_names,
                        rebuilt=rebuilt,
                        sizes=[name for name, value in inputs.items() if rebuilt and holds_sizes(graph, value.type)],
                        data=data,
                    )
                )
                if progress:
                    progress(len(entries), len(pieces))
            return draft.publish(manifest.Manifest.of(graph, entries, results))


class BuiltInNpu(Npu):
    def objection(self, node: Node) -> str | None:
        return super().objection(node) or paddle_lite.objection(node)


def _ops(graph: Graph) -> list[Node]:
    return [node for node in graph.ordered() if node.is_computation]


def _place(graph: Graph, eligible: Collection[Node], work: Callable[[Node], int]) -> list[Part]:
    ops = _ops(graph)
    candidates = [node for node in ops if node in eligible]
    is_notable = sum(map(work, candidates)) > _NOTABLE_SHARE * sum(map(work, ops))
    busiest = max(candidates, key=work) if is_notable else None

    def is_worthwhile(island: Collection[Node]) -> bool:
        """Products always are. So is the busiest op, or a model of light ops would not reach the device at all."""
        if any(isinstance(node.op, Convolution | Gemm | MatMul) or node is busiest for node in island):
            return True
        moved = sum(estimate(value.type.numel) for values in boundary(island) for value in values)
        return sum(map(work, island)) > moved

    return partition(graph, candidates, is_worthwhile)
