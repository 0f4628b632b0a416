"""The order of work: legalize all but the matmuls, plan those, lower them, and clean up."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

from canon import registry
from canon.builder import Builder
from canon.errors import Problem
from canon.formats.onnx.assembly import Assembly
from canon.formats.onnx.signatures import dtype_name
from canon.ir.graph import Graph, Node, Value
from canon.legalization.bridges.grouping import grouped_matmul, unexpanded
from canon.legalization.fit import Fit
from canon.legalization.legalizer import legalize_graph as legalize
from canon.legalization.narrow import TooWide
from canon.legalization.sigmoid_tails import keep_sigmoid_tails
from canon.metadata import narrowed_names
from canon.passes.int32 import to_int32
from canon.passes.upper_bits import readers_of_overflows, readers_of_wide_inputs
from canon.patterns.rewriting import Replacement
from canon.primitives.linalg import MatMul
from canon.targets.ipu.float8 import FLOAT8_OPSET, float8_matmul
from canon.targets.ipu.integers import count_indices_from_start, needs_int64
from canon.targets.ipu.options import IpuOptions
from canon.targets.ipu.plans import PlanCache
from canon.targets.ipu.writer import GroupedMatMul, IpuWriter
from canon.targets.onnxruntime import Target

if TYPE_CHECKING:
    from canon.options import Options

REPORT_VERSION = 1
POPART_OPSET = 11
_TOO_WIDE = "PopART holds int64 in 32 bits, and the result here depends on a value that may need more"


@registry.target("ipu")
class IpuTarget(Target):
    """What Graphcore's PopART takes: opset 11, fixed sizes, and every matmul grouped to rank 3."""

    name = "ipu"
    int8_scheme = None
    advice = "cut the model before it with --outputs, and run the rest on the host"
    profile_file = Path(__file__).with_name("popart.toml")
    tidies = True
    stands_in_for = "PopART"
    # Set only on the twin that lowers one graph's matmuls. Until they are planned, they are left alone.
    plans: PlanCache | None = None

    def __init__(self, options: IpuOptions | None = None) -> None:
        self.options = options or IpuOptions()
        super().__init__(FLOAT8_OPSET if self.options.uses_fp8 else POPART_OPSET)

    @classmethod
    def from_options(cls, options: Options) -> IpuTarget:
        return cls(IpuOptions.read(options.target_options))

    def objection(self, node: Node) -> str | None:
        if node.outputs and all(0 in value.shape for value in node.outputs):
            return "its result is empty"
        if type(node.op) is MatMul and (self.plans is not None or _needs_no_plan_yet(node)):
            return "a matmul must be grouped"
        return super().objection(node)

    def prepare(self, graph: Graph) -> None:
        """The patterns merge no work across devices, so they must know them."""
        _assign_devices(graph, self.options)
        _spread_devices(graph)

    def fit(self, graph: Graph) -> Fit:
        self.options.check(graph)
        if not self.options.narrow and (wide := [*readers_of_wide_inputs(graph), *readers_of_overflows(graph)]):
            return TooWide(illegal=dict.fromkeys(wide, _TOO_WIDE))
        keep_sigmoid_tails(graph, self.objection)
        fit = Fit()
        plans = PlanCache(graph, self.options, skip=legalize(graph, self, fit.bridged))
        planned = self.replace(plans=plans)
        legalize(graph, planned, fit.bridged)
        tidy(graph, planned, self.patterns)
        fit.illegal = legalize(graph, planned) or planned._use_its_integers(graph) or self._foreign_interface(graph)
        _spread_devices(graph)
        entries = [plans.lowered[node] | {"device": node.device} for node in graph.walk() if node in plans.lowered]
        fit.summary, fit.report = _summary(graph, entries), _report(plans, entries)
        return fit

    def problems(self, graph: Graph, fit: Fit) -> list[Problem]:
        return fit.problems if isinstance(fit, TooWide) else super().problems(graph, fit)

    def _use_its_integers(self, graph: Graph) -> dict[Node, str]:
        """This comes last, since bridges and patterns compute their indices in int64."""
        count_indices_from_start(graph)
        if illegal := legalize(graph, self) or to_int32(graph):
            return illegal
        # What opset 11 has for int64 and not for int32 is decomposed, and that may bring int64 back.
        if illegal := legalize(graph, self) or to_int32(graph) or legalize(graph, self):
            return illegal
        wide = (node for node in graph.walk() if needs_int64(node, self.onnx_writer, self.opset))
        return dict.fromkeys(wide, "its ONNX form needs int64, which PopART lacks")

    def _foreign_interface(self, graph: Graph) -> dict[Node, str]:
        popart = self.profiles[0].profile
        foreign = [
            value for value in (*graph.inputs, *graph.outputs) if not popart.takes_dtype(dtype_name(value.dtype))
        ]
        return {value.producer: f"{popart.name} has no {value.dtype.name}" for value in foreign[:1]}

    def assemble(self, graph: Graph) -> Assembly:
        return Assembly(graph, IpuWriter(self.opset, self.options))


@registry.bridge(MatMul, "ipu")
def group(b: Builder, node: Node, target: IpuTarget) -> Replacement:
    x, y = node.inputs
    if 0 in x.shape + y.shape:
        return grouped_matmul(b, x, y)
    if (plans := target.plans) is None:
        return b.matmul(*unexpanded(x, y))
    plan, entry = plans.find(node), plans.entry(node)

    def product(lhs: Value, rhs: Value) -> Value:
        if plan.options.is_fp8:
            result, entry["fp8"] = float8_matmul(b, lhs, rhs, plan.options.fp8)
        else:
            result = b.create_base_op(GroupedMatMul, [lhs, rhs], dtype=plan.result.dtype, options=plan.options)
        plans.lowered[result.producer] = entry
        return b.create_cast(result, node.output.dtype)

    return grouped_matmul(b, x, y, product)


def _report(cache: PlanCache, entries: list[dict[str, Any]]) -> dict[str, Any]:
    plans = [
        {"plan": number, "uses": sum(entry["plan"] == number for entry in entries), **plan.describe()}
        for plan, number in cache.numbers.items()
    ]
    totals = {key: sum(entry[key] for entry in entries) for key in ("flops", "bytes")}
    return {"version": REPORT_VERSION, **totals, "plans": plans, "matmuls": entries}


def _needs_no_plan_yet(matmul: Node) -> bool:
    """An empty product is never planned, and one of an expanded operand only once that is undone."""
    x, y = matmul.inputs
    return 0 in x.shape + y.shape or unexpanded(x, y) != (x, y)


def _assign_devices(graph: Graph, options: IpuOptions) -> None:
    if any(rule.device is not None for _, rule in options.rules):
        for node in graph.walk():
            if node.is_computation and (device := options.of(node).device) is not None:
                node.device = device


def _spread_devices(graph: Graph, default: int | None = None) -> None:
    """PopART wants a device for every op or for none. An op without one follows the last of its operands'."""
    if default is None and all(node.device is None for node in graph.walk()):
        return
    for node in graph.ordered():
        if node.device is None and (node.inputs or node.is_computation):
            sources = (value.producer.device for value in node.inputs)
            node.device = max((device for device in sources if device is not None), default=default or 0)
        for region in node.op.regions:
            _spread_devices(region, node.device)


def _summary(graph: Graph, entries: list[dict[str, Any]]) -> list[str]:
    plans, flops = len({entry["plan"] for entry in entries}), sum(entry["flops"] for entry in entries)
    lines = [f"ipu: grouped matmuls: {len(entries)}, plans: {plans}, matmul FLOPs: {flops:,}"]
    if names := narrowed_names(graph.metadata):
        lines.append(f"the IPU has no int64, so these are int32, and all integers must fit that: {', '.join(names)}")
    if errors := [entry["fp8"]["product_error"] for entry in entries if "fp8" in entry]:
        lines.append(f"FP8 matmuls: {len(errors)}, each with an error of at most {max(errors):.1%} on random inputs")
        lines.append(f"this form, at opset {FLOAT8_OPSET}, is for checking the numbers; PopART does not load it")
    return lines
