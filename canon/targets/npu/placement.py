"""Bridges what can be bridged, and places every op on the device or on the host."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection
from dataclasses import dataclass, field

from canon.bundles.folder import Piece
from canon.ir.graph import Graph, Node
from canon.legalization.fit import Fit
from canon.legalization.partition import Segment, boundary, partition
from canon.legalization.passes import Fitting, target_pass
from canon.legalization.target import DEFAULT_OPSET, BaseTarget
from canon.primitives.conv import Convolution
from canon.primitives.linalg import Gemm, MatMul
from canon.targets.npu.legalization import TentativeLegalizer
from canon.targets.npu.shapes import estimate, flops
from canon.targets.onnxruntime import Target

_NOT_WORTH_IT = "the device takes it, but there is too little work here to be worth a transfer"
_PIECE = "it is a piece of an op that the device does not take"
# The share of the FLOPs from which light ops alone are a reason to use the device.
_NOTABLE_SHARE = 0.1


@dataclass
class Placement(Fit):
    order: list[Segment] = field(default_factory=list)
    # The host's ops may need a later opset than the device has.
    host_opset: int | None = None
    # What the bundle holds.
    pieces: list[Piece] = field(default_factory=list)
    results: list[str] = field(default_factory=list)


def host_of(device: BaseTarget) -> Target:
    return Target(None).at(max(device.opset, DEFAULT_OPSET)) if device.may_raise_opset else Target(device.opset)


@target_pass
def place(work: Fitting) -> None:
    """Bridge each op that can reach the device, and legalize the rest for the host."""
    graph, cost = work.graph, functools.cache(flops)
    work.fit = fit = Placement()
    legalizer = TentativeLegalizer(graph, work.target)
    legalizer.apply_bridges()
    parts = _parts(graph, {node for node in _ops(graph) if legalizer.objection(node) is None}, cost)
    on_device = {node for part in parts if part.on_device for node in part.nodes}
    fit.bridged = legalizer.undo_bridges(on_device)
    reasons = {node: legalizer.objection(node) or _NOT_WORTH_IT for node in _ops(graph) if node not in on_device}

    on_host = host_of(work.target).fit(graph)
    fit.host_opset, fit.illegal = on_host.opset, on_host.illegal
    fit.order = _parts(graph, on_device, cost)
    work.take_as_checked()

    reasons |= dict.fromkeys(on_device, _NOT_WORTH_IT)
    inherited = {node.origin: reason for node, reason in reasons.items() if not (node.is_alive or node in on_device)}
    for number, part in enumerate(fit.order):
        fit.parts |= dict.fromkeys(part.nodes, f"{part.side} {number}")
        for node in [] if part.on_device else part.nodes:
            fit.on_host[node] = reasons.get(node) or work.target.veto(node) or inherited.get(node.origin, _PIECE)


def _ops(graph: Graph) -> list[Node]:
    return [node for node in graph.ordered() if node.is_computation]


def _parts(graph: Graph, eligible: Collection[Node], cost: Callable[[Node], int]) -> list[Segment]:
    ops = _ops(graph)
    candidates = [node for node in ops if node in eligible]
    is_notable = sum(map(cost, candidates)) > _NOTABLE_SHARE * sum(map(cost, ops))
    busiest = max(candidates, key=cost) if is_notable else None

    def is_worthwhile(island: Collection[Node]) -> bool:
        """Products always are. So is the busiest op, or a model of light ops would not reach the device at all."""
        if any(isinstance(node.op, Convolution | Gemm | MatMul) or node is busiest for node in island):
            return True
        moved = sum(estimate(value.type.numel) for values in boundary(island) for value in values)
        return sum(map(cost, island)) > moved

    return partition(graph, candidates, is_worthwhile)
