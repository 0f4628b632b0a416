"""Which opsets canon reads."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from canon.errors import ModelError
from canon.importers.onnx.outline import domain_of

OLDEST_OPSET, NEWEST_OPSET = 7, 29
_OTHER_OPSET = "export it again at one of those, or change its opset with onnx.version_converter"


def opsets_of(message: Any) -> dict[str, int]:
    return {domain_of(opset): opset.version for opset in message.opset_import}


def check_opset(file: str, opset: int, op_types: Collection[str]) -> None:
    """Refuse these standard ops, unless canon knows what they mean in this opset."""
    nearest = min(max(opset, OLDEST_OPSET), NEWEST_OPSET)
    if opset == nearest:
        return
    from onnx import defs

    def meaning(op: str, version: int) -> int | None:
        return defs.get_schema(op, version).since_version if version > 0 and defs.has(op, version) else None

    problem = f"{file} is of opset {opset}, and canon reads opsets {OLDEST_OPSET} to {NEWEST_OPSET}"
    if opset > defs.onnx_opset_version():
        raise ModelError(problem, f"{_OTHER_OPSET}; after `pip install --upgrade onnx`, canon takes the unchanged ops")
    if changed := sorted(op for op in op_types if meaning(op, opset) != meaning(op, nearest)):
        raise ModelError(f"{problem}. These ops are different there: {', '.join(changed)}", _OTHER_OPSET)
