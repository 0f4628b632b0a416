"""How much of a model is on the device, and why the rest is not."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import Any

from canon.legalization.passes import Fitting, target_pass
from canon.targets.npu.placement import Placement
from canon.targets.npu.shapes import ASSUMED_SIZE, flops

REPORT_VERSION = 1
_REASONS_SHOWN = 5


@target_pass
def describe(work: Fitting) -> None:
    """Say how much is on the device, and why the rest is not."""
    graph, fit = work.graph, work.fit
    assert isinstance(fit, Placement)
    parts = fit.order
    rows: list[dict[str, Any]] = [
        {"device": part.side, "ops": len(part.nodes), "flops": sum(map(flops, part.nodes))} for part in parts
    ]
    report = fit.report
    report["version"] = REPORT_VERSION
    for key in ("ops", "flops"):
        total, on_device = sum(row[key] for row in rows), sum(row[key] for row in rows if row["device"] == "npu")
        report[key] = {"total": total, "device": on_device, "device_share": on_device / total if total else 0.0}
    numbers = {node: number for number, part in enumerate(parts) for node in part.nodes}
    is_dynamic = any(value.type.fixed_shape is None for node in graph.walk() for value in node.outputs)
    report |= {
        "assumed_size": ASSUMED_SIZE if is_dynamic else None,
        "parts": rows,
        "host_ops": [
            {"op": node.op.kind, "origin": node.origin and str(node.origin), "part": numbers[node], "reason": why}
            for node, why in fit.on_host.items()
        ],
    }
    _summarize(fit)


def _summarize(fit: Placement) -> None:
    parts, report = fit.order, fit.report
    count = sum(part.on_device for part in parts)
    noun = "part" if len(parts) == 1 else "parts"
    assumption = f" (with dynamic dimensions set to {ASSUMED_SIZE})" if report["assumed_size"] else ""
    fit.summary = [
        f"{len(parts)} {noun}: {count} on the device, {len(parts) - count} on the host",
        f"on the device: {report['ops']['device']} of {report['ops']['total']} ops ({_percent(report['ops'])}), "
        f"{_percent(report['flops'])} of the FLOPs{assumption}",
    ]
    tally = Counter(fit.on_host.values())
    for reason, times in tally.most_common(_REASONS_SHOWN):
        kinds = list(dict.fromkeys(node.op.kind for node, why in fit.on_host.items() if why == reason))
        shown = kinds if len(kinds) <= 3 else [*kinds[:3], "..."]
        fit.reasons.append(f"on the host: {times} x {', '.join(shown)}: {reason}")
    if len(tally) > _REASONS_SHOWN:
        fit.reasons.append("--report FILE.json gives the other reasons")


def _percent(counts: Mapping[str, int]) -> str:
    """Round down, so that 100% means all."""
    return f"{counts['device'] * 10_000 // max(counts['total'], 1) / 100:g}%"
