"""What each opset's ops take, by the specification. tools/generate_onnx_table.py writes the table."""

from __future__ import annotations

import functools
import json
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeAlias

from canon.ir.dtypes import DType, as_dtype

OPSETS = range(11, 24)
Signatures: TypeAlias = Callable[[str, int], "Signature | None"]

# The dtypes that hold every value of a dtype exactly, best first.
_WIDER = {
    "bool": "uint8 int32 int64 float32",
    "int8": "int32 int64 float32 float64",
    "uint8": "int32 int64 float32 float64",
    "int16": "int32 int64 float32 float64",
    "uint16": "int32 int64 float32 float64",
    "int32": "int64 float64",
    "uint32": "int64 float64",
    "float16": "float32 float64",
    "bfloat16": "float32 float64",
    "float32": "float64",
}


@dataclass(frozen=True, eq=False)
class Signature:
    """What one version of an ONNX op takes and gives."""

    # The op and the opset that last changed it, such as "Conv-11".
    version: str
    # Each input's name and type parameter. The last one stands for any further inputs.
    inputs: list[list[str]]
    outputs: list[str]
    attributes: dict[str, str]
    defaults: dict[str, Any]
    types: dict[str, list[str]]

    def input_parameter(self, position: int) -> str:
        return self.inputs[min(position, len(self.inputs) - 1)][1]

    def output_parameter(self, position: int) -> str:
        return self.outputs[min(position, len(self.outputs) - 1)]

    def carrier(self, parameter: str, dtype: DType) -> DType | None:
        """Give the dtype in which to pass a tensor: its own if that runs, or else one that loses nothing."""
        name, allowed = dtype_name(dtype), self.types[parameter]
        if name in allowed:
            return dtype
        return next((as_dtype(wider) for wider in _WIDER.get(name, "").split() if wider in allowed), None)


@functools.cache
def dtype_name(dtype: DType) -> str:
    """numpy works out `dtype.name` anew each time, slowly."""
    return dtype.name


@functools.cache
def _table() -> dict[str, Any]:
    table: dict[str, Any] = json.loads(Path(__file__).with_name("onnx_ops.json").read_bytes())
    return table


@functools.cache
def signature(op_type: str, opset: int) -> Signature | None:
    keys = (f"{op_type}-{version}" for version in range(opset, 0, -1))
    key = next((key for key in keys if key in _table()), None)
    if key is None or (row := _table()[key]) is None:
        return None
    types = {parameter: names.split() for parameter, names in row["types"].items()}
    return Signature(key, row["inputs"], row["outputs"], row["attributes"], row["defaults"], types)


def op_types() -> set[str]:
    return {key.partition("-")[0] for key, row in _table().items() if row is not None}


def narrowed(kernels: Signatures, dtypes_of: Callable[[str], Collection[str]]) -> Signatures:
    """Give the ops of a runtime with only these dtypes, so that a writer widens to none but those."""

    @functools.cache
    def own(op_type: str, opset: int) -> Signature | None:
        form, dtypes = kernels(op_type, opset), dtypes_of(op_type)
        if form is None or op_type in ("Cast", "DequantizeLinear", "QuantizeLinear"):  # These take codes too.
            return form
        types = {key: [name for name in names if name in dtypes] or names for key, names in form.types.items()}
        return replace(form, types=types)

    return own
