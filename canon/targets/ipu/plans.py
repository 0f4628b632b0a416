"""Every matmul is planned before any is lowered, and equal ones share a plan."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from canon.builder import Builder
from canon.errors import OptionError, Unsupported
from canon.ir.dtypes import FLOAT16, FLOAT32, DType, is_float
from canon.ir.graph import Graph, Node, Value
from canon.ir.types import TensorType
from canon.legalization.bridges.grouping import Grouping, Layout, grouped_matmul, unexpanded
from canon.legalization.passes import Fitting, legalize_again, target_pass, tidy
from canon.legalization.rules import Rule, Rules
from canon.primitives.linalg import MatMul
from canon.targets.ipu.float8 import FLOAT8_OPSET, float8_dtype, float8_matmul
from canon.targets.ipu.options import IpuOptions, OpOptions
from canon.targets.ipu.writer import GroupedMatMul

REPORT_VERSION = 1


@target_pass
def group_matmuls(work: Fitting) -> None:
    """Plan every matmul, lower each to its grouped product, tidy up, and put the plans in the report."""
    cache = PlanCache(work.graph, work.target.settings)
    ungrouped = Rule("ungrouped", MatMul, "a matmul must be grouped", condition=lambda node, target: True)
    ungrouped.cure(cache.lower)
    strict = replace(work, target=work.target.replace(rules=Rules(*work.target.rules, ungrouped)), checked=set())
    for step in (legalize_again, tidy, legalize_again):
        step.run(strict)
    work.fit.report |= cache.report(work.graph)
    work.fit.summary += _summary(work.fit.report)


def _summary(report: dict[str, Any]) -> list[str]:
    matmuls, plans = report["matmuls"], sum(plan["uses"] > 0 for plan in report["plans"])
    lines = [f"ipu: grouped matmuls: {len(matmuls)}, plans: {plans}, matmul FLOPs: {report['flops']:,}"]
    if errors := [entry["fp8"]["product_error"] for entry in matmuls if "fp8" in entry]:
        lines.append(f"FP8 matmuls: {len(errors)}, each with an error of at most {max(errors):.1%} on random inputs")
        lines.append(f"this form, at opset {FLOAT8_OPSET}, is for checking the numbers; PopART does not load it")
    return lines


@dataclass(frozen=True)
class Plan:
    """One grouped product, [G, M, K] x [G, K, N]. It is its own key in the cache."""

    lhs: TensorType
    rhs: TensorType
    result: TensorType
    options: OpOptions

    @classmethod
    def of(cls, node: Node, options: OpOptions) -> Plan:
        x, y = unexpanded(*node.inputs)
        grouping = Grouping.of(x.shape, y.shape)
        options = _resolved(node, options)
        lhs, rhs = map(float8_dtype, options.fp8) if options.is_fp8 else (x.dtype, y.dtype)
        result: DType = {"half": FLOAT16, "float": FLOAT32, None: x.dtype}[options.output_type]
        operands = TensorType(lhs, grouping.lhs.grouped), TensorType(rhs, grouping.rhs.grouped)
        return cls(*operands, TensorType(result, grouping.result.grouped), options)

    def describe(self) -> dict[str, Any]:
        (g, m, k), n = self.lhs.shape, self.rhs.shape[2]
        tensors = {"lhs": self.lhs, "rhs": self.rhs, "result": self.result}
        return {
            "G": g,
            "M": m,
            "K": k,
            "N": n,
            "dtypes": {name: type_.dtype.name for name, type_ in tensors.items()},
            "options": self.options.model_dump(mode="json", exclude={"device", "fp8"}),
            "flops": 2 * g * m * k * n,
            "bytes": sum(type_.nbytes or 0 for type_ in tensors.values()),
        }


def _resolved(node: Node, options: OpOptions) -> OpOptions:
    """Keep what tells plans apart. The same plan serves every device."""
    options = options.model_copy(update={"device": None})
    if not is_float(node.output.dtype):
        return options.model_copy(update={"partials": None, "output_type": None, "fp8": ("off", "off")})
    if not options.is_fp8:
        return options
    for name in ("partials", "output_type"):
        if getattr(options, name) == "float":
            raise OptionError(
                f"{node.origin or 'a matmul'} has both fp8 and {name}=float",
                f"{name}=half for this op: an FP8 matmul has half partials and a half result",
            )
    return options.model_copy(update={"partials": "half", "output_type": "half"})


class PlanCache:
    """The plans of one graph, numbered in running order. None can be added afterwards."""

    def __init__(self, graph: Graph, options: IpuOptions) -> None:
        self._options = options
        matmuls = [node for node in graph.walk() if isinstance(node.op, MatMul) and not _is_empty(node)]
        distinct = dict.fromkeys(Plan.of(node, options.of(node)) for node in matmuls)
        self.numbers = {plan: number for number, plan in enumerate(distinct)}
        # Each product that was made, with its entry in the report.
        self._lowered: dict[Node, dict[str, Any]] = {}

    def lower(self, b: Builder, node: Node) -> Value:
        x, y = unexpanded(*node.inputs)
        if _is_empty(node):
            return grouped_matmul(b, x, y)
        plan = Plan.of(node, self._options.of(node))
        if plan not in self.numbers:
            raise Unsupported(f"lowering met {plan.lhs} x {plan.rhs}, for which no plan was made")
        entry = self._entry(node, plan)

        def product(lhs: Value, rhs: Value) -> Value:
            if plan.options.is_fp8:
                result, entry["fp8"] = float8_matmul(b, lhs, rhs, plan.options.fp8)
            else:
                result = b.create_base_op(GroupedMatMul, [lhs, rhs], dtype=plan.result.dtype, options=plan.options)
            self._lowered[result.producer] = entry
            return b.create_cast(result, node.output.dtype)

        return grouped_matmul(b, x, y, product)

    def report(self, graph: Graph) -> dict[str, Any]:
        products = [node for node in graph.walk() if node in self._lowered]
        entries: list[dict[str, Any]] = [self._lowered[node] | {"device": node.device} for node in products]
        plans = [
            {"plan": number, "uses": sum(entry["plan"] == number for entry in entries), **plan.describe()}
            for plan, number in self.numbers.items()
        ]
        totals = {key: sum(entry[key] for entry in entries) for key in ("flops", "bytes")}
        return {"version": REPORT_VERSION, **totals, "plans": plans, "matmuls": entries}

    def _entry(self, node: Node, plan: Plan) -> dict[str, Any]:
        """Describe a matmul for the report, before it is lowered."""
        x, y = unexpanded(*node.inputs)
        grouping = Grouping.of(x.shape, y.shape)
        return {
            "origin": node.origin.label if node.origin else None,
            "fused_with": sorted(origin.label for origin in node.absorbed),
            "plan": self.numbers[plan],
            **plan.describe(),
            "layouts": {
                "lhs": _layout(grouping.lhs, x),
                "rhs": _layout(grouping.rhs, y),
                "result": _layout(grouping.result, node.output),
            },
        }


def _is_empty(matmul: Node) -> bool:
    return any(0 in x.shape for x in matmul.inputs)


def _layout(layout: Layout, value: Value) -> dict[str, Any]:
    return {
        "shape": list(layout.shape),
        "permutation": layout.order,
        "grouped": list(layout.grouped),
        "stored_grouped": value.is_constant,
    }
