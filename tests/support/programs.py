"""Writes small PIR models without Paddle."""

import json
import struct

import numpy as np

from canon.frontend.codes import DTYPE_NAMES
from canon.importers.paddle.framework import framework

CODES = {name: code for code, name in DTYPE_NAMES.items()}


def record(array):
    """One tensor of a weights file."""
    description = framework().TensorDesc(data_type=CODES[array.dtype.name], dims=array.shape).SerializeToString()
    return struct.pack("<IQIi", 0, 0, 0, len(description)) + description + array.tobytes()


def _type(dtype, shape):
    element = "bool" if np.dtype(dtype).kind == "b" else f"{np.dtype(dtype).kind}{np.dtype(dtype).itemsize * 8}"
    return {"#": "0.t_dtensor", "D": [{"#": f"0.t_{element}"}, list(shape), "NCHW", [], 0]}


def _attribute(value):
    if isinstance(value, list):
        return {"#": "0.a_array", "D": [_attribute(item) for item in value]}
    return {"#": {bool: "0.a_bool", int: "0.a_i64", float: "0.a_f32", str: "0.a_str"}[type(value)], "D": value}


class Pir:
    """Each method gives the id of the value that it defines."""

    def __init__(self):
        self.ops, self.weights, self.fetched = [], {}, 0

    def op(self, op, /, *operands, type_=("float32", [-1]), **attributes):
        self.ops.append(
            {
                "#": op if "." in op else f"1.{op}",
                "I": [{"%": operand} for operand in operands],
                "O": [{"%": len(self.ops) + 1, "TT": _type(*type_)}],
                "A": [{"N": name, "AT": _attribute(value)} for name, value in attributes.items()],
            }
        )
        return len(self.ops)

    def input(self, name, shape, dtype="float32"):
        return self.op("data", type_=(dtype, shape), name=name)

    def weight(self, name, array):
        self.weights[name] = array
        result = {"%": len(self.ops) + 1, "TT": _type(array.dtype, array.shape)}
        self.ops.append({"#": "p", "A": [0, 1, 1, name], "O": result})
        return len(self.ops)

    def ints(self, *values):
        return self.op("full_int_array", value=list(values), dtype="int64")

    def output(self, value, name=None):
        self.op("fetch", value, name=name or f"fetch_name_{self.fetched}", col=self.fetched)
        self.fetched += 1
        return self

    def save(self, folder):
        folder.mkdir(parents=True, exist_ok=True)
        program = {"regions": [{"#": "region_0", "blocks": [{"#": "block_0", "args": [], "ops": self.ops}]}]}
        document = {"base_code": {"magic": "pir", "version": 1, "trainable": True}, "program": program}
        (folder / "inference.json").write_text(json.dumps(document), encoding="utf-8")
        if self.weights:
            (folder / "inference.pdiparams").write_bytes(
                b"".join(record(self.weights[n]) for n in sorted(self.weights))
            )
        return folder


def linear_model(folder, inner=3, batch=-1):
    """relu(x @ w + b), with the outputs `y` and weights of ones."""
    model = Pir()
    product = model.op("matmul", model.input("x", [batch, inner]), model.weight("w", np.ones((inner, 2), np.float32)))
    total = model.op("add", product, model.weight("b", np.ones(2, np.float32)))
    return model.output(model.op("relu", total), "y").save(folder)
