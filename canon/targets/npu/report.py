"""How much of a model is on the device, and why the rest is not."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

from canon.ir.graph import Graph, Node
from canon.legalization.partition import Part
from canon.primitives.base import Primitive
from canon.targets.npu.shapes import ASSUMED_SIZE, estimate

REPORT_VERSION = 1
_REASONS_SHOWN = 5


def side(part: Part) -> Literal["npu", "host"]:
    return "npu" if part.on_device else "host"


def flops(node: Node) -> int:
    """Both branches of a condition count, and a loop's body counts once."""
    if not isinstance(node.op, Primitive):
        return 0
    own = node.op.flops([value.type for value in node.inputs], [value.type for value in node.outputs])
    return max(estimate(own), 0) + sum(flops(inner) for region in node.op.regions for inner in region.ordered())


def describe(
    graph: Graph, parts: Sequence[Part], reasons: Mapping[Node, str], work: Callable[[Node], int]
) -> tuple[list[str], dict[str, Any]]:
    """Give the summary and the report."""
    rows: list[dict[str, Any]] = [
        {"device": side(part), "ops": len(part.nodes), "flops": sum(map(work, part.nodes))} for part in parts
    ]
    report: dict[str, Any] = {"version": REPORT_VERSION}
    for key in ("ops", "flops"):
        total, on_device = sum(row[key] for row in rows), sum(row[key] for row in rows if row["device"] == "npu")
        report[key] = {"total": total, "device": on_device, "device_share": on_device / total if total else 0.0}
    on_host = [(number, node) for number, part in enumerate(parts) if not part.on_device for node in part.nodes]
    is_dynamic = any(value.type.fixed_shape is None for node in graph.walk() for value in node.outputs)
    report |= {
        "assumed_size": ASSUMED_SIZE if is_dynamic else None,
        "parts": rows,
        "host_ops": [
            {"op": node.op.kind, "origin": node.origin and str(node.origin), "part": number, "reason": reasons[node]}
            for number, node in on_host
        ],
    }

    count = sum(part.on_device for part in parts)
    noun = "part" if len(parts) == 1 else "parts"
    assumption = f" (with dynamic sizes at {ASSUMED_SIZE})" if is_dynamic else ""
    summary = [
        f"{len(parts)} {noun}: {count} on the device, {len(parts) - count} on the host",
        f"on the device: {report['ops']['device']} of {report['ops']['total']} ops ({_percent(report['ops'])}), "
        f"{_percent(report['flops'])} of the FLOPs{assumption}",
    ]
    tally = Counter(reasons[node] for _, node in on_host)
    for reason, times in tally.most_common(_REASONS_SHOWN):
        kinds = list(dict.fromkeys(node.op.kind for _, node in on_host if reasons[node] == reason))
        shown = kinds if len(kinds) <= 3 else [*kinds[:3], "..."]
        summary.append(f"on the host: {times} x {', '.join(shown)}: {reason}")
    if len(tally) > _REASONS_SHOWN:
        summary.append("--report FILE.json gives the other reasons")
    return summary, report


def _percent(counts: Mapping[str, int]) -> str:
    """Round down, so that 100% means all."""
    return f"{counts['device'] * 10_000 // max(counts['total'], 1) / 100:g}%"
