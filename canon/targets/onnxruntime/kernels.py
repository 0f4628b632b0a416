"""The ops and dtypes for which onnxruntime has a kernel."""

from __future__ import annotations

import functools
import json
from dataclasses import replace
from pathlib import Path
from typing import Any

from canon.formats.onnx.signatures import Signature, signature
from canon.formats.onnx.writer import OnnxWriter


@functools.cache
def _kernels() -> dict[str, Any]:
    """Where the CPU kernels take less than the specification. tools/generate_onnx_table.py writes the table."""
    table: dict[str, Any] = json.loads(Path(__file__).with_name("kernels.json").read_bytes())
    return table


@functools.cache
def _kernel_signature(op_type: str, opset: int) -> Signature | None:
    specified = signature(op_type, opset)
    if specified is None or (narrowed := _kernels().get(specified.version, {})) is None:
        return None
    return replace(specified, types=specified.types | {name: dtypes.split() for name, dtypes in narrowed.items()})


class OnnxRuntimeWriter(OnnxWriter):
    reader = "onnxruntime"
    # It packs and reorders only the weights of the graph that a layer is in.
    keeps_weights_in_bodies = True
    signature: staticmethod[[str, int], Signature | None] = staticmethod(_kernel_signature)
