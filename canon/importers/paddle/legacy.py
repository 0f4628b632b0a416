"""Reads a legacy program: the protobuf that Paddle 1 and 2 save."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

from canon import limits
from canon.files.source import Source
from canon.frontend import quirks
from canon.frontend.codes import DTYPE_NAMES
from canon.importers.damage import Damage
from canon.importers.paddle.branches import pair_branches
from canon.importers.paddle.framework import framework
from canon.importers.paddle.program import (
    IF,
    WHILE,
    Block,
    Program,
    Slot,
    Statement,
    Variable,
    damaged,
    recorded_type,
)
from canon.importers.paddle.sequences import mark_sequences
from canon.importers.paddle.weights import read_weights
from canon.importers.recognise import is_legacy_program
from canon.ir.graph import Graph, Origin, Provenance
from canon.ir.ops import LEGACY
from canon.ir.types import UNTYPED, TensorType
from canon.registry import importer

_TENSOR, _TENSOR_ARRAY = 7, 13
# Persistable, and yet not in the weights file: the feed and fetch lists, readers and raw variables.
_NOT_SAVED = (9, 10, 15, 17)
# The field that holds an attribute's value, by the attribute's type.
_FIELDS = [
    "int",
    "float",
    "string",
    "ints",
    "floats",
    "strings",
    "bool",
    "bools",
    "block",
    "long",
    "blocks",
    "longs",
    "doubles",
    "var",
    "vars",
    "double",
    "scalar",
    "scalars",
]
# Long, and about the author's machine and training run.
_UNREAD = frozenset({"op_callstack", "op_role", "op_role_var", "op_device", "with_quant_attr"})


@importer("legacy", is_legacy_program)
def read_legacy(source: Source) -> Graph:
    from google.protobuf.message import DecodeError

    name = source.program.name
    limits.check_program(name, len(source.program.data))
    reader = _Reader(Program(name))
    try:
        version = reader.read_message(bytes(source.program.data))
    except DecodeError:
        raise damaged(name, Damage("it is not a whole protobuf message"), 0) from None
    except (ValueError, LookupError, TypeError) as error:
        raise damaged(name, error, reader.count) from None
    program = reader.program
    program.check_is_for_inference()
    program.check_sizes(reader.weights)
    for variable in program.main.arguments:
        recorded = program.types.get(variable, UNTYPED)
        program.types[variable] = quirks.without_placeholder_sizes(program.names[variable], recorded, version)
    _type_padded_weights(program)
    mark_sequences(program.main, reader.with_lod)
    arrays = read_weights(source, {program.names[v]: program.types[v] for v in reader.weights})
    program.weights = {variable: arrays[program.names[variable]] for variable in reader.weights}
    graph = program.to_graph()
    graph.provenance = Provenance(name, "legacy", _release(version))
    return graph


def _type_padded_weights(program: Program) -> None:
    for statement in program.main.walk():
        if statement.attributes.get("padding_weights") and (weight := dict(statement.reads).get("W")) in program.types:
            program.types[weight] = quirks.padded_weight_type(program.types[weight])


def _release(version: int) -> str:
    return f"Paddle {version // 10**6}.{version // 1000 % 1000}.{version % 1000}" if version > 0 else "Paddle 1 or 2"


def _text(value: str | bytes) -> str:
    """The protobuf runtime gives bytes for a string that is not UTF-8."""
    return value if isinstance(value, str) else value.decode(errors="replace")


class _Reader:
    """A variable is the index of the block that declares it, with its name.

    Repeated fields are sliced before a loop: protobuf ends a loop over the field itself by raising, which is slow.
    """

    def __init__(self, program: Program) -> None:
        self.program = program
        self.blocks: list[Any] = []
        self.weights: list[Variable] = []
        # Only int32 can be offsets, and files do not always record the LoD of the rest.
        self.with_lod: set[Variable] = set()
        self.feeds: list[tuple[int, Variable]] = []
        self.fetches: list[tuple[int, Variable]] = []
        self.entered: set[int] = set()
        self.count = 0
        self._declared = functools.cache(_declared)
        self._attribute = functools.cache(_attribute)

    def read_message(self, data: bytes) -> int:
        """Fill the program, and give the version of the Paddle that wrote it."""
        message = framework().Outline.FromString(data)
        self.blocks = message.blocks[:]
        self._read_main()
        self.blocks.clear()  # The graph can use their memory.
        return int(message.version.version)

    def _read_main(self) -> None:
        limits.check_program_ops(self.program.file, sum(len(block.ops) for block in self.blocks), 0)
        # A weight is saved even if it is declared in a block that no op runs.
        self.openings = [self._declare(index, block) for index, block in enumerate(self.blocks)]
        self.program.main = main = self._block([0])
        main.arguments = [variable for _, variable in sorted(self.feeds, key=lambda entry: entry[0])]
        main.results = [variable for _, variable in sorted(self.fetches, key=lambda entry: entry[0])]
        self.program.output_names = [self.program.names[variable] for variable in main.results]

    def _declare(self, index: int, block: Any) -> list[Statement]:
        """Record a block's variables, and give the statements that make its tensor arrays."""
        statements = []
        for declaration in block.vars:
            name, declared = _text(declaration.name), self._declared(declaration.type)
            variable = index, name
            self.program.names[variable] = name
            self.program.types[variable] = declared.type
            if declared.may_have_lod:
                self.with_lod.add(variable)
            if declared.kind == _TENSOR_ARRAY:
                settings = {"dtype": declared.element_code}
                statements.append(
                    Statement("pd_op.create_array", settings, [], [(0, variable)], Origin("create_array", 0, name))
                )
            elif declaration.persistable and declared.kind not in _NOT_SAVED:
                self.weights.append(variable)
        return statements

    def _block(self, chain: list[int]) -> Block:
        """Read the first block of a chain that leads outwards to the main one."""
        limits.check_program_ops(self.program.file, 0, len(chain) - 1)
        if chain[0] in self.entered or not 0 <= chain[0] < len(self.blocks):
            raise Damage(f"block {chain[0]} is missing, or is run by two ops")
        self.entered.add(chain[0])
        statements = list(self.openings[chain[0]])
        for op in self.blocks[chain[0]].ops:
            statement = self._statement(op, chain)
            if statement.op == "legacy.feed":
                self.feeds.append((int(statement.attributes["col"]), statement.writes[0][1]))
            elif statement.op == "legacy.fetch":
                self.fetches.append((int(statement.attributes["col"]), statement.reads[0][1]))
            elif statement.op == "legacy.pylayer":
                # Its first block writes its results. The second, if it was kept, is the gradient's.
                statements += self._block([int(statement.attributes["blocks"][0]), *chain]).statements
            else:
                statements.append(statement)
        return Block(pair_branches(statements))

    def _statement(self, op: Any, chain: list[int]) -> Statement:
        kind = _text(op.type)
        attributes: dict[str, Any] = {}
        reads, writes = self._slots(op.inputs, chain), self._slots(op.outputs, chain)
        for name, field, value in filter(None, map(self._attribute, op.attrs[:])):
            if field in ("var", "vars"):
                reads += [(name, self._resolve(v, chain)) for v in ([value] if field == "var" else value)]
            else:
                attributes[name] = value.copy() if type(value) is list else value
        scope = str(attributes.pop("op_namescope", "")).strip("/")
        origin = Origin(kind, self.count, scope or self._layer(writes))
        self.count += 1
        statement = Statement(LEGACY + kind, attributes, reads, writes, origin)
        if isinstance(device := attributes.get("ipu_index"), int) and device >= 0:
            statement.device = device
        if kind == "write_to_array":
            reads.append(("Array", writes[0][1]))
        elif kind in ("while", "conditional_block", "conditional_block_infer"):
            self._attach_block(statement, self._block([int(attributes["sub_block"]), *chain]))
        elif kind == "recurrent":
            self._attach_step(statement, [int(attributes.pop("sub_block")), *chain])
        return statement

    def _attach_block(self, statement: Statement, block: Block) -> None:
        """Restate a legacy loop or branch as PIR's. The block itself shows what it reads and writes."""
        (condition,) = (variable for slot, variable in statement.reads if slot in ("Condition", "Cond"))
        if statement.op == "legacy.while":
            block.results = [condition]
            statement.op, statement.blocks = WHILE, [block]
        elif statement.attributes.get("is_scalar_condition"):
            statement.op, statement.blocks = IF, [block, Block()]
        else:
            statement.blocks = [block]
            return
        statement.attributes, statement.reads, statement.writes = {}, [(0, condition)], []

    def _attach_step(self, statement: Statement, chain: list[int]) -> None:
        """In a StaticRNN's block, one step of each input and output goes by the name of the whole."""

        def inner(slots: list[tuple[Slot, Variable]], slot: str, states: str) -> list[Variable]:
            names = [self.program.names[variable] for each, variable in slots if each == slot]
            return [self._resolve(name, chain) for name in names + statement.attributes.pop(states, [])]

        step = self._block(chain)
        step.arguments = inner(statement.reads, "inputs", "ex_states")
        step.results = inner(statement.writes, "outputs", "states")
        statement.blocks = [step]

    def _layer(self, writes: list[tuple[Slot, Variable]]) -> str:
        """A result such as `conv2d_3.tmp_0` is named after its layer."""
        name = self.program.names[writes[-1][1]] if writes else ""
        return name.partition(".tmp_")[0] if ".tmp_" in name else ""

    def _slots(self, slots: Any, chain: list[int]) -> list[tuple[Slot, Variable]]:
        filled: list[tuple[Slot, Variable]] = []
        for slot in slots[:]:
            for name in slot.variables[:]:
                if name != "@EMPTY@":
                    filled.append((_text(slot.name), self._resolve(name, chain)))
        return filled

    def _resolve(self, name: Any, chain: list[int]) -> Variable:
        name, names = _text(name), self.program.names
        for index in chain:
            if (index, name) in names:
                return index, name
        # Pruning can drop the declaration of a side output.
        names[0, name] = name
        return 0, name


class _Declared(NamedTuple):
    kind: int
    type: TensorType = UNTYPED
    may_have_lod: bool = False
    # Paddle's code for the dtype of a tensor array's elements.
    element_code: int = 0


def _declared(data: bytes) -> _Declared:
    message = framework().VarType.FromString(data)
    tensor = message.tensor
    if message.kind != _TENSOR or (dtype_name := DTYPE_NAMES.get(tensor.desc.data_type)) is None:
        return _Declared(message.kind, element_code=message.tensor_array.desc.data_type)
    may_have_lod = dtype_name != "int32" or tensor.lod_level != 0
    return _Declared(_TENSOR, recorded_type(dtype_name, tensor.desc.dims), may_have_lod)


def _attribute(data: bytes) -> tuple[str, str, Any] | None:
    """Give its name, the field that holds its value, and that value."""
    attribute = framework().Attr.FromString(data)
    if attribute.name in _UNREAD:
        return None
    field = _FIELDS[attribute.type]
    return _text(attribute.name), field, _value(field, getattr(attribute, field))


def _value(field: str, raw: Any) -> Any:
    if field in ("string", "var"):
        return _text(raw)
    if field == "scalar":
        return _scalar(raw)
    if field in ("strings", "vars", "scalars"):
        return [_value(field.removesuffix("s"), item) for item in raw]
    return raw[:] if field.endswith("s") else raw


def _scalar(raw: Any) -> Any:
    by_type = (raw.bool, raw.long, raw.double, complex(raw.complex.real, raw.complex.imaginary))
    return by_type[raw.type - 1]
