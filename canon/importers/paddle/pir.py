"""Reads a PIR program: the JSON that Paddle 3 saves."""

from __future__ import annotations

import json
from typing import Any

import numpy as np

from canon import limits
from canon.errors import ModelError
from canon.files.source import Source
from canon.importers.damage import Damage
from canon.importers.paddle.program import Block, Program, Statement, damaged, recorded_type
from canon.importers.paddle.weights import read_weights
from canon.importers.recognise import is_pir_program
from canon.ir.graph import Graph, Origin, Provenance
from canon.ir.types import UNTYPED, TensorType
from canon.registry import importer

_DIALECTS = {"0": "builtin", "1": "pd_op", "2": "cf", "3": "custom_op", "4": "pd_dist"}
# Paddle Inference moves ops into this dialect to choose their kernels. They mean what `pd_op`'s do.
_ONEDNN = "onednn_op."
_FIRST_WRITTEN_BY = {1: "Paddle 3.0", 2: "Paddle 3.1", 3: "Paddle 3.2", 4: "Paddle 3.3"}
_NOT_FINITE = {"INF": "inf", "-INF": "-inf", "NaN": "nan", "NAN": "nan"}
_DTYPES = {
    **{f"0.t_i{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"0.t_ui{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    **{f"0.t_f{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"0.t_c{bits}": f"complex{bits}" for bits in (64, 128)},
    "0.t_bool": "bool",
    "0.t_bf16": "bfloat16",
    "0.t_f8e4m3fn": "float8_e4m3fn",
    "0.t_f8e5m2": "float8_e5m2",
}

# Which operand each result of an in-place op overwrites, where that is not just the first by the first.
_OVERWRITES: dict[str, dict[int, int]] = {
    "pd_op.array_pop": {0: 0},
    "pd_op.assign_out_": {0: 1},
    "pd_op.batch_norm_": {1: 1, 2: 2},
    "pd_op.sync_batch_norm_": {1: 1, 2: 2},
    "pd_op.where_": {0: 1},
    "pd_op.rnn_": {},
    "pd_op.quantize_linear_": {},
    "pd_op.dequantize_linear_": {},
    "pd_op.fake_quantize_range_abs_max_": {},
    "pd_op.fake_quantize_moving_average_abs_max_": {},
    "pd_op.fake_quantize_dequantize_moving_average_abs_max_": {},
    "pd_op.moving_average_abs_max_scale_": {},
}


@importer("pir", is_pir_program)
def read_pir(source: Source) -> Graph:
    name = source.program.name
    limits.check_program(name, len(source.program.data))
    reader = _Reader(Program(name))
    try:
        version = reader.read_document(bytes(source.program.data))
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError) as error:
        raise damaged(name, error, reader.count) from None
    program = reader.program
    program.check_is_for_inference()
    program.check_sizes(reader.parameters)
    arrays = read_weights(source, {program.names[v]: program.types[v] for v in reader.parameters})
    program.weights = {variable: arrays[program.names[variable]] for variable in reader.parameters}
    program.weights |= {variable: np.empty(0, np.uint8) for variable in reader.unsaved}
    graph = program.to_graph()
    graph.provenance = Provenance(name, f"PIR version {version}", _FIRST_WRITTEN_BY.get(version, "Paddle 3"))
    return graph


class _Reader:
    """A variable is a value's id. The result of an in-place op is the variable that it overwrites."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.parameters: list[int] = []
        # Scratch state, such as an RNN's for dropout, which the weights file does not hold.
        self.unsaved: list[int] = []
        self.storage: dict[int, int] = {}
        self.inputs: list[tuple[int, int]] = []
        self.fetches: list[tuple[int, str, int]] = []
        self.count = 0

    def read_document(self, text: bytes) -> int:
        """Fill the program, and give the version of its format."""
        # Parsed JSON takes ten times the memory of its text, so count first. Each op has one "O".
        limits.check_program_ops(self.program.file, text.count(b'"O"'), depth=0)
        if text.count(b"{") + text.count(b"[") > limits.MAX_JSON_CONTAINERS:
            problem = f"{self.program.file} has more than {limits.MAX_JSON_CONTAINERS} JSON objects, canon's limit"
            raise ModelError(problem, "save its constants as weights")
        document = json.loads(text)
        version = int(document["base_code"]["version"])
        if document["base_code"]["magic"] != "pir":
            raise Damage("it is not marked as PIR")
        self._read_main(document["program"]["regions"][0])
        return version

    def _read_main(self, region: Any) -> None:
        self.program.main = main = self._block(region, depth=0)
        main.arguments = [variable for _, variable in sorted(self.inputs, key=lambda entry: entry[0])]
        main.results = [variable for _, _, variable in sorted(self.fetches)]
        self.program.output_names = [name for _, name, _ in sorted(self.fetches)]

    def _block(self, region: Any, depth: int) -> Block:
        (body,) = region["blocks"]
        block = Block(arguments=[self._define(argument["#"], argument["TT"]) for argument in body["args"]])
        limits.check_program_ops(self.program.file, self.count + len(body["ops"]), depth)
        for op in body["ops"]:
            self.count += 1
            if op["#"] == "p":
                self._add_parameter(op)
                continue
            dialect, _, short = op["#"].partition(".")
            name = f"{_DIALECTS.get(dialect, dialect)}.{short}"
            attributes = {str(entry["N"]): _attribute(entry["AT"]) for entry in op.get("A", ())}
            reads = [(i, self.storage[operand["%"]]) for i, operand in enumerate(op.get("I", ())) if operand["%"]]
            if name in ("pd_op.data", "pd_op.feed"):
                self._add_input(op, attributes)
            elif name == "pd_op.fetch":
                self.fetches.append((int(attributes["col"]), _name(attributes["name"]), reads[0][1]))
            elif name == "cf.yield":
                block.results = [variable for _, variable in reads]
            else:
                block.statements.append(self._statement(op, name, attributes, reads, depth))
        return block

    def _add_parameter(self, op: Any) -> None:
        name = op["A"][3]
        variable = self._define(op["O"]["%"], op["O"]["TT"], name)
        persistable = op["OA"][0] if "OA" in op else not name.endswith("__non_persistable")
        if persistable:
            self.parameters.append(variable)
        else:
            self.unsaved.append(variable)

    def _add_input(self, op: Any, attributes: dict[str, Any]) -> None:
        (result,) = op["O"]
        variable = self._define(result["%"], result["TT"], attributes["name"])
        flags = {entry["N"]: _attribute(entry["AT"]) for entry in op.get("OA", ())}
        if flags.get("persistable") == [True]:
            self.parameters.append(variable)
        else:
            self.inputs.append((int(attributes.get("col", len(self.inputs))), variable))

    def _statement(
        self, op: Any, name: str, attributes: dict[str, Any], reads: list[tuple[int, int]], depth: int
    ) -> Statement:
        origin = Origin(name, self.count - 1, _name(attributes.pop("struct_name", "")).strip("/"))
        name = name.replace(_ONEDNN, "pd_op.")
        blocks = [self._block(region, depth + 1) for region in op.get("regions", ())]
        variables = [self._define(result["%"], result["TT"]) for result in op.get("O", ())]
        types = [self.program.types[variable] for variable in variables]
        if name.endswith("_") or name in _OVERWRITES:
            self._overwrite(_OVERWRITES.get(name, {0: 0}), variables, dict(reads))
        statement = Statement(name, attributes, list(reads), list(enumerate(variables)), origin, blocks, types=types)
        if isinstance(device := attributes.get("ipu_index"), int) and device >= 0:
            statement.device = device
        return statement

    def _overwrite(self, overwrites: dict[int, int], results: list[int], operands: dict[int, int]) -> None:
        """Put in the place of an in-place op's results the operands that they overwrite."""
        for position, variable in enumerate(results):
            if overwrites.get(position) in operands:
                results[position] = self.storage[variable] = operands[overwrites[position]]

    def _define(self, identifier: Any, type_: Any, name: Any = None) -> int:
        variable = int(identifier)
        self.storage[variable] = variable
        self.program.types[variable] = _type(type_)
        self.program.names[variable] = f"v{variable}".replace("-", "arg") if name is None else _name(name)
        return variable


def _name(value: Any) -> str:
    """JSON can spell half of a surrogate pair, which is not text. Encoding it raises a ValueError."""
    return str(value).encode().decode()


def _type(type_: Any) -> TensorType:
    if type_["#"] != "0.t_dtensor":
        return UNTYPED
    fields = type_["D"]
    dtype_name = _DTYPES.get(fields[0]["#"])
    return UNTYPED if dtype_name is None else recorded_type(dtype_name, fields[1])


def _attribute(attribute: Any) -> Any:
    if "VD" in attribute:
        return float(_NOT_FINITE[attribute["VD"]])
    kind, value = attribute["#"], attribute.get("D")
    if kind == "0.a_array":
        return [_attribute(item) for item in value]
    if kind == "1.a_scalar":
        return value[1] if len(value) == 2 else complex(*value[1:])
    return complex(*value) if kind in ("0.a_c64", "0.a_c128") else value
