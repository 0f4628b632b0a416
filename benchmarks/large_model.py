"""A PIR model with 3 GB of weights, written without Paddle: a chain of `relu(x @ w)`."""

from __future__ import annotations

import json
import struct
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.cases import Case

FLOAT32 = 5  # Paddle's code for the dtype.


def large_case(work: Path, layers: int = 48, width: int = 4096) -> Case:
    """Write the case, with the answer that numpy gives, unless it is there already."""
    folder = work / "generated" / f"matmul_{layers}x{width}.pir"
    case = Case(folder, folder / "model")
    spec = folder / "case.json"
    if spec.exists():  # It is written last.
        return case

    case.model.mkdir(parents=True, exist_ok=True)
    (case.model / "inference.json").write_text(json.dumps(_program(layers, width)), encoding="utf-8")
    random = np.random.default_rng(0)
    x = y = random.standard_normal((1, width), np.float32)
    with case.weights.open("wb") as file:
        for _ in range(layers):
            # No two are equal, so none can be merged away. This spread keeps the activations near 1.
            weight = (random.random((width, width), np.float32) - 0.5) * (24 / width) ** 0.5
            file.write(_record_header(weight.shape))
            file.write(weight.astype("<f4", copy=False).data)
            y = np.maximum(y @ weight, 0)
    np.savez(folder / "run0.npz", in0=x, out0=y)
    spec.write_text(json.dumps({"inputs": ["x"], "rtol": 1e-3, "atol": 1e-3}), encoding="utf-8")
    return case


def _record_header(shape: tuple[int, ...]) -> bytes:
    description = b"\x08" + _varint(FLOAT32) + b"".join(b"\x10" + _varint(size) for size in shape)
    return struct.pack("<IQIi", 0, 0, 0, len(description)) + description


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _varint(number >> 7)


def _program(layers: int, width: int) -> dict[str, Any]:
    ops: list[dict[str, Any]] = []

    def next_result(*shape: int) -> dict[str, Any]:
        tensor = {"#": "0.t_dtensor", "D": [{"#": "0.t_f32"}, shape, "NCHW", [], 0]}
        return {"%": len(ops) + 1, "TT": tensor}

    def parameter(name: str) -> int:
        ops.append({"#": "p", "A": [0, 1, 1, name], "O": next_result(width, width), "OA": [1, 0, 1]})
        return len(ops)

    def op(kind: str, *operands: int, **attributes: tuple[str, object]) -> int:
        named = [{"N": name, "AT": {"#": tag, "D": value}} for name, (tag, value) in attributes.items()]
        inputs = [{"%": operand} for operand in operands]
        ops.append({"#": kind, "A": named, "I": inputs, "O": [next_result(-1, width)], "OA": []})
        return len(ops)

    # Records follow the sorted names, so the numbers are padded.
    weights = [parameter(f"w_{layer:06}") for layer in range(layers)]
    x = op(
        "1.data",
        name=("0.a_str", "x"),
        shape=("1.a_intarray", [-1, width]),
        dtype=("1.a_dtype", "float32"),
        place=("1.a_place", [0, 0, ""]),
    )
    no = ("0.a_bool", False)
    for weight in weights:
        x = op("1.relu", op("1.matmul", x, weight, transpose_x=no, transpose_y=no))
    op("1.fetch", x, name=("0.a_str", "y"), col=("0.a_i32", 0))
    region = {"#": "region_0", "blocks": [{"#": "block_0", "args": [], "ops": ops}]}
    return {"base_code": {"magic": "pir", "version": 4, "trainable": True}, "program": {"regions": [region]}}
