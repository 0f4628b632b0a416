"""A model with gigabytes of weights, a chain of `relu(x @ w)`, and the peak memory of its conversion.

python -m benchmarks.large_model external.onnx inline.onnx
"""

from __future__ import annotations

import argparse
import json
import struct
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import probes
from benchmarks.against import conversion
from benchmarks.cases import Case
from benchmarks.process import apart, timed
from benchmarks.tools import CHECKOUT

FLOAT32 = 5  # Paddle's code for the dtype.


def large_case(work: Path, form: str = "pir", layers: int = 48, width: int = 4096) -> Case:
    """Write the case, with the answer that numpy gives, unless it is there already."""
    folder = work / "generated" / f"matmul_{layers}x{width}.{form}"
    case = Case(folder, folder / "model")
    spec = folder / "case.json"
    if spec.exists():  # It is written last.
        return case

    case.model.mkdir(parents=True, exist_ok=True)
    random = np.random.default_rng(0)
    x = y = random.standard_normal((1, width), np.float32)

    def weights() -> Iterator[memoryview]:
        nonlocal y
        for _ in range(layers):
            # No two are equal, so none can be merged away. This spread keeps the activations near 1.
            weight = (random.random((width, width), np.float32) - 0.5) * (24 / width) ** 0.5
            y = np.maximum(y @ weight, 0)
            yield weight.astype("<f4", copy=False).data

    WRITERS[form](case.model, weights(), layers, width)
    np.savez(folder / "run0.npz", in0=x, out0=y)
    spec.write_text(json.dumps({"inputs": ["x"], "rtol": 1e-3, "atol": 1e-3}), encoding="utf-8")
    return case


def _write_pir(folder: Path, weights: Iterator[memoryview], layers: int, width: int) -> None:
    (folder / "inference.json").write_text(json.dumps(_program(layers, width)), encoding="utf-8")
    with (folder / "inference.pdiparams").open("wb") as file:
        for weight in weights:
            file.writelines([_record_header((width, width)), weight])


def _write_external(folder: Path, weights: Iterator[memoryview], layers: int, width: int) -> None:
    model, size = _onnx_model(layers, width), 4 * width**2
    for layer, tensor in enumerate(model.graph.initializer):
        tensor.data_location = tensor.EXTERNAL
        for key, value in {"location": "model.data", "offset": layer * size, "length": size}.items():
            tensor.external_data.add(key=key, value=str(value))
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    with (folder / "model.data").open("wb") as file:
        file.writelines(weights)


def _write_inline(folder: Path, weights: Iterator[memoryview], layers: int, width: int) -> None:
    model = _onnx_model(layers, width)
    for tensor, weight in zip(model.graph.initializer, weights, strict=True):
        tensor.raw_data = bytes(weight)
    (folder / "model.onnx").write_bytes(model.SerializeToString())


def _onnx_model(layers: int, width: int) -> Any:
    """Its initializers have no data yet."""
    import onnx.parser

    steps = " ".join(f"p{i} = MatMul({f'y{i}' if i else 'x'}, w{i}) y{i + 1} = Relu(p{i})" for i in range(layers))
    graph = f"chain (float[n, {width}] x) => (float[n, {width}] y{layers}) {{ {steps} }}"
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> {graph}')
    for layer in range(layers):
        model.graph.initializer.add(name=f"w{layer}", data_type=onnx.TensorProto.FLOAT, dims=(width, width))
    return model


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


WRITERS = {"pir": _write_pir, "external.onnx": _write_external, "inline.onnx": _write_inline}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.large_model", description=__doc__)
    add = parser.add_argument
    add("forms", nargs="+", choices=WRITERS, help="Paddle's files, or ONNX with the weights beside it or in it")
    add("--layers", type=int, default=30, help="of 64 MiB each (default: 30, which is 2 GB)")
    add("--work", type=Path, help="an existing folder for the files, which are removed again")
    arguments = parser.parse_args()
    for form in arguments.forms:
        with tempfile.TemporaryDirectory(dir=arguments.work) as name:
            folder = Path(name).resolve()
            case, output = apart(large_case, folder, form, arguments.layers), folder / "converted.onnx"
            usage = timed(conversion(CHECKOUT, case.model, output), folder)
            mistake = apart(probes.examine, case, output)[1]
        print(f"{form}: {usage['peak_bytes'] / 2**20:.0f} MiB at the peak, and the file is {mistake or 'right'}")


if __name__ == "__main__":
    main()
