"""What the registry supports, as rows for a listing."""

from __future__ import annotations

from canon import registry
from canon.ir.ops import LEGACY


def supported_ops() -> list[dict[str, str]]:
    """Give each op's name as its files spell it, its dialect, and its handler's family and name."""
    rows = []
    for name, found in registry.handlers.items():
        dialect = "legacy" if name.startswith(LEGACY) else "pir"
        family = found.function.__module__.removeprefix("canon.handlers.")
        rows.append(
            {"op": name.removeprefix(LEGACY), "dialect": dialect, "family": family, "handler": found.function.__name__}
        )
    return sorted(rows, key=lambda row: (row["family"], row["dialect"], row["op"]))


def ops_by_family() -> dict[str, dict[str, list[str]]]:
    families: dict[str, dict[str, list[str]]] = {}
    for row in supported_ops():
        families.setdefault(row["family"], {"legacy": [], "pir": []})[row["dialect"]].append(row["op"])
    return families
