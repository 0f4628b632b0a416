"""The graphs that Graphcore's PopART takes. All but the matmuls are legalized, then those, then the integers."""

from __future__ import annotations

from pathlib import Path

from canon import registry
from canon.ir.graph import Graph, Node
from canon.legalization.bridges.indexing import indices_from_start
from canon.legalization.passes import Fitting, legalize, target_pass
from canon.legalization.sigmoid_tails import keep_sigmoid_tails
from canon.options import Options
from canon.primitives.base import Primitive
from canon.primitives.indexing import Gather, ScatterElements
from canon.targets.ipu.float8 import FLOAT8_OPSET, Pow2ScaledMatMul
from canon.targets.ipu.int32 import TO_INT32, refuse_wide_results
from canon.targets.ipu.options import IpuOptions, check_patterns
from canon.targets.ipu.plans import group_matmuls
from canon.targets.ipu.writer import IpuOnnx
from canon.targets.onnxruntime import OnnxRuntimeBase

__all__ = ["IpuTarget", "Pow2ScaledMatMul"]

POPART_OPSET = 11
# Grouping takes vectors as they are.
RULES = OnnxRuntimeBase.rules.without("product_with_a_vector")
# `popx/op/gatherx.cpp` and `scatterutilx.cpp`
RULES.rewrite((Gather, ScatterElements), "PopART reads an index as unsigned")(indices_from_start)


@RULES.rule(Primitive, "its result is empty")
def empty_result(node: Node) -> bool:
    return bool(node.outputs) and all(0 in value.shape for value in node.outputs)


@target_pass
def assign_devices(work: Fitting) -> None:
    """Put each op on the device that the options name. The patterns merge no work across devices."""
    options = work.target.settings
    if any(each.device is not None for _, each in options.rules):
        for node in work.graph.walk():
            if node.is_computation and (device := options.of(node).device) is not None:
                node.device = device
    spread_devices.run(work)


@target_pass
def spread_devices(work: Fitting) -> None:
    """Give a device to every op, or to none. An op without one follows the last of its operands'."""
    if any(node.device is not None for node in work.graph.walk()):
        _spread(work.graph, 0)


def _spread(graph: Graph, default: int) -> None:
    for node in graph.ordered():
        if node.device is None and (node.inputs or node.is_computation):
            sources = (value.producer.device for value in node.inputs)
            node.device = max((device for device in sources if device is not None), default=default)
        for region in node.op.regions:
            _spread(region, node.device or 0)


@registry.target("ipu")
class IpuTarget(OnnxRuntimeBase):
    """What Graphcore's PopART takes: opset 11, fixed sizes, and every matmul grouped to rank 3."""

    name = "ipu"
    holds_pipelines = False
    advice = "cut the model before it with --outputs, and run the rest on the host"
    settings = IpuOptions()
    profile_file = Path(__file__).with_name("popart.toml")
    rules = RULES
    format = IpuOnnx()
    passes = (
        assign_devices.on("canonical"),
        check_patterns,
        refuse_wide_results,
        keep_sigmoid_tails,
        legalize,
        group_matmuls,
        *TO_INT32,
        spread_devices,
    )
    stands_in_for = "PopART"
    int8_scheme = None

    def __init__(self) -> None:
        super().__init__(POPART_OPSET)

    @classmethod
    def from_options(cls, options: Options) -> IpuTarget:
        """Its settings choose the opset."""
        target = cls().with_settings(options)
        return target.at(FLOAT8_OPSET) if any(each.is_fp8 for _, each in target.settings.rules) else target
