"""What the registry supports, as rows for a listing."""

from __future__ import annotations

import re

from canon import registry
from canon.ir.ops import LEGACY, ONNX

# The ops that need no handler, since the importers restate them as inputs, outputs, weights and blocks.
_IMPORTED = {
    "control_flow": ("legacy.conditional_block", "legacy.conditional_block_infer", "legacy.pylayer", "legacy.while"),
    "structure": (
        "legacy.feed",
        "legacy.fetch",
        "builtin.parameter",
        "cf.yield",
        "pd_op.data",
        "pd_op.feed",
        "pd_op.fetch",
    ),
}
# The handlers of the first only say why their ops cannot be converted, and no model's file has the op of the second.
_UNLISTED = ("canon.handlers.onnx.refused", "canon.handlers.ocr")


def _row(name: str, family: str, handler: str) -> dict[str, str]:
    prefix = next((prefix for prefix in (LEGACY, ONNX) if name.startswith(prefix)), "")
    return {
        "op": name.removeprefix(prefix),
        "dialect": prefix.rstrip(".") or "pir",
        "family": family,
        "handler": handler,
    }


def supported_ops() -> list[dict[str, str]]:
    """Give each op's name as its files spell it, its dialect, and its handler's family and name."""
    rows = [
        _row(name, re.sub(r"^canon\.handlers\.\w+\.", "", found.function.__module__), found.function.__name__)
        for name, found in registry.handlers.items()
        if found.spelling.until is None and found.function.__module__ not in _UNLISTED
    ]
    for family, names in _IMPORTED.items():
        rows += [_row(name, family, "importer") for name in names if name not in registry.handlers]
    return sorted(rows, key=lambda row: (row["family"], row["dialect"], row["op"]))


def ops_by_family() -> dict[str, dict[str, list[str]]]:
    families: dict[str, dict[str, list[str]]] = {}
    for row in supported_ops():
        families.setdefault(row["family"], {"legacy": [], "pir": [], "onnx": []})[row["dialect"]].append(row["op"])
    return families
