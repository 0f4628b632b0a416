"""A program as both of Paddle's formats have it, and its passage into a graph.

In a program, a variable may be written many times, and a block reads and writes its ancestors' variables. In a
graph, a value is written once and a sub-graph is closed. So what a block writes becomes a result of its op, or a
carried value of its loop, and what it reads becomes a captured operand.
"""

from __future__ import annotations

import functools
import itertools
import json
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from canon import limits
from canon.errors import ModelError
from canon.frontend import quirks
from canon.importers.damage import Damage
from canon.ir import sizes
from canon.ir.dtypes import Array, as_dtype
from canon.ir.graph import Graph, Origin, Value
from canon.ir.ops import CAPTURED, FrontendOp
from canon.ir.types import UNTYPED, TensorType

IF, WHILE = "pd_op.if", "pd_op.while"
# Stands for a variable on a path that never writes it.
UNDEFINED = "builtin.undefined"

EXPORT_AGAIN = "export the model again with paddle.jit.save or paddle.static.save_inference_model"

Variable: TypeAlias = Hashable
Slot: TypeAlias = str | int


@dataclass(slots=True)
class Statement:
    """One op, with the variables that it reads and writes."""

    op: str
    attributes: dict[str, Any]
    reads: list[tuple[Slot, Variable]]
    writes: list[tuple[Slot, Variable]]
    origin: Origin
    blocks: list[Block] = field(default_factory=list)
    device: int | None = None
    # The recorded types of the first results. The others have their variables'.
    types: Sequence[TensorType] = ()


@dataclass
class Block:
    statements: list[Statement] = field(default_factory=list)
    arguments: list[Variable] = field(default_factory=list)
    results: list[Variable] = field(default_factory=list)

    def walk(self) -> Iterator[Statement]:
        for statement in self.statements:
            yield statement
            for block in statement.blocks:
                yield from block.walk()

    def reads(self) -> Iterator[Variable]:
        yield from self.results
        for statement in self.walk():
            yield from (variable for _, variable in statement.reads)
            yield from (variable for block in statement.blocks for variable in block.results)

    def writes(self) -> Iterator[Variable]:
        return (variable for statement in self.walk() for _, variable in statement.writes)


@dataclass
class Program:
    """The main block's arguments are the model's inputs, and its results the outputs."""

    file: str
    main: Block = field(default_factory=Block)
    output_names: list[str] = field(default_factory=list)
    weights: dict[Variable, Array] = field(default_factory=dict)
    names: dict[Variable, str] = field(default_factory=dict)
    types: dict[Variable, TensorType] = field(default_factory=dict)

    @functools.cached_property
    def read_counts(self) -> Counter[Variable]:
        """How often each variable is read. Ask only once the program is complete."""
        return Counter(self.main.reads())

    def check_is_for_inference(self) -> None:
        trains = next((s.origin.op for s in self.main.walk() if s.op.endswith(("_grad", "_grad_"))), None)
        if trains or not self.main.results:
            sign = f"the gradient op {trains}" if trains else "no outputs"
            raise ModelError(f"{self.file} is a training program, not an inference model: it has {sign}", EXPORT_AGAIN)

    def check_sizes(self, weights: Iterable[Variable]) -> None:
        """The recorded shapes of the inputs and the weights are binding, and so must be possible."""
        for variable in (*self.main.arguments, *weights):
            if (type_ := self.types.get(variable, UNTYPED)).is_too_large:
                problem = f"{self.names[variable]!r} is declared as {type_}, over canon's limit on a tensor's size"
                raise ModelError(f"{self.file} is damaged: {problem}", f"download it again, or {EXPORT_AGAIN}")

    def to_graph(self) -> Graph:
        graph = Graph()
        values = {variable: self._add_model_input(graph, variable) for variable in self.main.arguments}
        values |= {v: graph.add_constant(array, self.names.get(v)) for v, array in self.weights.items()}
        results = _Renaming(self, graph, values).run(self.main, self.main.results)
        for name, value in zip(self.output_names, results, strict=True):
            graph.add_output(name, value)
        return graph

    def _add_model_input(self, graph: Graph, variable: Variable) -> Value:
        name, type_ = self.names[variable], self.types.get(variable, UNTYPED)
        if type_ == UNTYPED or name in graph.input_names:
            raise ModelError(f"the input {name!r} of {self.file} is not a tensor, or is declared twice", EXPORT_AGAIN)
        shape = (s if isinstance(s, int) else sizes.of_input(name, i) for i, s in enumerate(type_.shape))
        return graph.add_input(name, type_.with_shape(shape))


def damaged(file: str, error: Exception, ops_read: int) -> ModelError:
    """Give the refusal for whatever went wrong in reading a program. Python's own words would not help a user."""
    if isinstance(error, Damage):
        cause = str(error)
    elif isinstance(error, json.JSONDecodeError):
        cause = f"its JSON breaks off or goes wrong on line {error.lineno}, column {error.colno}"
    elif isinstance(error, UnicodeError):
        cause = "it holds characters that are not valid text"
    else:
        place = f"near op {ops_read - 1}" if ops_read else "before its first op"
        cause = f"an entry {place} is missing, or is not of the form that Paddle writes"
    return ModelError(f"{file} is truncated or damaged: {cause}", f"download it again, or {EXPORT_AGAIN}")


def recorded_type(dtype_name: str, dims: Sequence[int]) -> TensorType:
    """Give the type that a file records, in which a negative size is dynamic."""
    return _recorded_type(dtype_name, tuple(dims[: limits.MAX_RANK + 1]))


# Records are only hints, so those that read alike may share one type.
@functools.lru_cache(maxsize=1024)
def _recorded_type(dtype_name: str, dims: tuple[int, ...]) -> TensorType:
    dtype = as_dtype(dtype_name)
    type_ = TensorType(dtype, tuple(int(n) if n >= 0 else sizes.unknown() for n in dims))
    if len(dims) > limits.MAX_RANK:
        raise Damage(f"the tensor type {type_} is over canon's limit on rank")
    return type_


def _distinct(variables: Iterable[Variable]) -> list[Variable]:
    return list(dict.fromkeys(variables))


@dataclass
class _Renaming:
    """Fills one graph from one block, keeping track of the value that each variable holds."""

    program: Program
    graph: Graph
    values: dict[Variable, Value]

    def run(self, block: Block, results: Sequence[Variable]) -> list[Value]:
        for statement in block.statements:
            if statement.blocks:
                self._add_with_blocks(statement)
            else:
                self._add(statement, statement.reads, statement.writes, ())
        return [self._read(variable) for variable in results]

    def _add_with_blocks(self, statement: Statement) -> None:
        inner_reads = Counter(itertools.chain.from_iterable(block.reads() for block in statement.blocks))
        written = _distinct(itertools.chain.from_iterable(block.writes() for block in statement.blocks))
        escaping = [v for v in written if v in self.values or self.program.read_counts[v] > inner_reads[v]]
        carried = escaping if statement.op == WHILE else []
        captured = [v for v in _distinct([*inner_reads, *escaping]) if v in self.values and v not in carried]
        bodies = [self._body(block, carried + captured, escaping) for block in statement.blocks]
        reads = [*statement.reads, *enumerate(carried, len(statement.reads))]
        reads += [(CAPTURED, variable) for variable in captured]
        writes = [*statement.writes, *enumerate(escaping, len(statement.writes))]
        self._add(statement, reads, writes, tuple(bodies))

    def _body(self, block: Block, more_inputs: list[Variable], more_results: list[Variable]) -> Graph:
        body = Graph()
        values = {v: body.add_input(self.program.names.get(v), self._type(v)) for v in block.arguments + more_inputs}
        for value in _Renaming(self.program, body, values).run(block, block.results + more_results):
            body.add_output("", value)
        return body

    def _add(
        self,
        statement: Statement,
        reads: Sequence[tuple[Slot, Variable]],
        writes: Sequence[tuple[Slot, Variable]],
        bodies: tuple[Graph, ...],
    ) -> None:
        input_slots, operands = [], []
        for slot, variable in reads:
            input_slots.append(slot)
            operands.append(self._read(variable))
        output_slots, types = [], [quirks.without_stray_sizes(type_) for type_ in statement.types]
        for slot, variable in writes:
            output_slots.append(slot)
            if len(types) < len(output_slots):
                types.append(self._type(variable))
        op = FrontendOp(statement.op, statement.attributes, tuple(input_slots), tuple(output_slots), bodies)
        node = self.graph.add_op(op, operands, types, statement.origin, statement.device)
        for (_, variable), value in zip(writes, node.outputs, strict=True):
            value.name = self.program.names.get(variable)
            self.values[variable] = value

    def _read(self, variable: Variable) -> Value:
        if variable not in self.values:
            op = FrontendOp(UNDEFINED, {"variable": self.program.names.get(variable, str(variable))}, (), (0,))
            self.values[variable] = self.graph.add_op(op, (), [self._type(variable)]).output
        return self.values[variable]

    def _type(self, variable: Variable) -> TensorType:
        return quirks.without_stray_sizes(self.program.types.get(variable, UNTYPED))
