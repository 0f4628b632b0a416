"""The one way to add a node: validate, infer types, fold, and record the origin."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import Token
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, TypeVar, cast

import numpy as np
from pydantic import ValidationError

from canon import limits
from canon.builder.folding import Folder, can_fold
from canon.builder.inference import result_types
from canon.errors import InvalidOp
from canon.ir import sizes
from canon.ir.dtypes import Array, DType, as_dtype
from canon.ir.graph import Graph, Node, Origin, Value
from canon.ir.operators import active_builder
from canon.ir.sizes import Expr, Size
from canon.ir.types import TensorType
from canon.primitives.base import Primitive, as_tuple

if TYPE_CHECKING:
    from canon.builder import Builder

Self = TypeVar("Self", bound="Core")


@dataclass
class Scope:
    """A graph that is being built, and what the builder remembers about it."""

    graph: Graph
    # For each value of the enclosing graph that was read here, the input that stands for it.
    captures: dict[Value, Value] = field(default_factory=dict)
    # A value whose shape, or else whose content, holds each dynamic size.
    holders: dict[Expr, Value] = field(default_factory=dict)
    # The least that some dynamic sizes can be, or else an op fails.
    floors: dict[Expr, int] = field(default_factory=dict)
    # Tensors that were already made from sizes.
    size_tensors: dict[tuple[Size, ...], Value] = field(default_factory=dict)

    def note(self, value: Value) -> None:
        for size in value.type.shape:
            if isinstance(size, Expr):
                self.holders.setdefault(size, value)
        for element in value.type.content or ():
            if isinstance(element, Expr) and isinstance(element.atom, sizes.Symbol):
                self.holders.setdefault(element, value)


def share_captures(scopes: Sequence[Scope]) -> list[Value]:
    """Give the outer values that any of one op's sub-graphs reads, and make them the last inputs of each."""
    captured = list(dict.fromkeys(value for scope in scopes for value in scope.captures))
    for scope in scopes:
        graph, own = scope.graph, scope.captures
        arguments = graph.inputs[: len(graph.inputs) - len(own)]
        graph.inputs = [*arguments, *(own[v] if v in own else graph.add_input(None, v.type) for v in captured)]
    return captured


class Core:
    def __init__(self, graph: Graph | None = None) -> None:
        self._scopes = [Scope(Graph() if graph is None else graph)]
        self._tokens: list[Token[Builder]] = []
        self._rewritten: Node | None = None
        self.origin: Origin | None = None
        self.device: int | None = None
        # How many ops were asked for in a row on behalf of one op of the model.
        self._counted: Origin | None = None
        self._count = 0
        self._folder: Folder | None = None

    @classmethod
    def replacing(cls: type[Self], node: Node) -> Self:
        """Give a builder for what will stand in place of a node. New ops take its origin and device."""
        builder = cls(node.graph)
        builder.turn_to(node)
        return builder

    def turn_to(self, node: Node) -> None:
        """Serve for another node of the graph, and forget what was built so far. A new builder costs more."""
        self.origin, self.device, self._rewritten = node.origin, node.device, node
        self._counted, self._count, self._folder = None, 0, None
        self._scopes[0].holders.clear()
        self._scopes[0].size_tensors.clear()

    def __enter__(self: Self) -> Self:
        """Make Python's operators on values add their ops through this builder."""
        self._tokens.append(active_builder.set(cast("Builder", self)))
        return self

    def __exit__(self, *exception: object) -> None:
        active_builder.reset(self._tokens.pop())

    @contextmanager
    def at(self, origin: Origin | None, device: int | None = None) -> Iterator[None]:
        outer = self.origin, self.device
        self.origin, self.device = origin, device
        try:
            yield
        finally:
            self.origin, self.device = outer

    @property
    def graph(self) -> Graph:
        """The graph that new ops go into: inside a branch or a loop, its sub-graph."""
        return self._scopes[-1].graph

    def input(self, name: str | None, dtype: DType | str, shape: Sequence[Size | str | None]) -> Value:
        """Add an input. A string in the shape names a dynamic size, and -1 or None is one that equals no other."""
        dims = tuple(_declared_size(name, axis, size) for axis, size in enumerate(shape))
        value = self.graph.add_input(name, TensorType(as_dtype(dtype), dims))
        self._scopes[-1].note(value)
        return value

    def output(self, name: str, value: Value) -> None:
        self.graph.add_output(name, self.local(value))

    def create_const(self, value: Any, dtype: DType | str | None = None) -> Value:
        """Add a constant. An array of the right dtype is not copied."""
        array = np.asarray(value)
        if dtype is not None and array.dtype != (dtype := as_dtype(dtype)):
            with np.errstate(all="ignore"):
                array = array.astype(dtype)
        return self.graph.add_constant(array, origin=self.origin)

    def create_base_op(
        self, primitive: type[Primitive] | Primitive, inputs: Iterable[Value], **attributes: Any
    ) -> Value:
        """Add a primitive with these attributes. Of an op that is already made, they replace its own.

        For an op with several results this gives a tuple of them, which `as_tuple` tells the type checker.
        """
        if isinstance(primitive, type):
            op = _made(primitive, attributes) if attributes else _plain(primitive)
        else:
            op = primitive.model_copy(update=attributes) if attributes else primitive
        results = self._add(op, tuple(inputs))
        return results[0] if len(results) == 1 else cast(Value, results)

    def _add(self, op: Primitive, inputs: Sequence[Value]) -> tuple[Value, ...]:
        self._count_op()
        types = result_types(op, [value.type for value in inputs])
        if (same := op.shortcut(*inputs)) is not None:
            return (same,)
        if can_fold(op, inputs) and (constants := self._fold(op, inputs, types)) is not None:
            return constants
        if op.moves:
            types = _with_moved_content(op, inputs, types)
        if types and all(t.content is not None and all(type(e) is int for e in t.content) for t in types):
            return tuple(self.create_const(np.reshape(_integers(t), t.fixed_shape or ())) for t in types)
        node = self.graph.add_op(op, [self.local(value) for value in inputs], types, self.origin, self.device)
        for value in node.outputs:
            self._scopes[-1].note(value)
        return node.outputs

    @contextmanager
    def _counting(self, *, times: int) -> Iterator[None]:
        """Have each op that is added count so many times against the limit for one op of the model."""
        before = self._count
        yield
        self._count = before + times * (self._count - before)
        limits.check_ops_for_one(self._count)

    def _count_op(self) -> None:
        if self.origin is None or self.origin is not self._counted:
            self._counted, self._count = self.origin, 0
        self._count += 1
        limits.check_ops_for_one(self._count)

    def _fold(self, op: Primitive, inputs: Sequence[Value], types: Sequence[TensorType]) -> tuple[Value, ...] | None:
        self._folder = self._folder or Folder()
        if (weights := self._folder.fold(op, inputs, types)) is None:
            return None
        constants = tuple(self.graph.add_constant(weight, origin=self.origin) for weight in weights)
        self._folder.charge(op, inputs, constants)
        return constants

    def local(self, value: Value, depth: int = -1) -> Value:
        """Give the value as the current graph sees it, capturing it if it is an outer one."""
        scope = self._scopes[depth]
        if value.producer.graph is scope.graph:
            return value
        if (weight := value.weight) is not None:
            return scope.graph.add_constant(weight, value.name, value.producer.origin)
        if scope is self._scopes[0]:
            raise InvalidOp(f"{value} belongs to another graph, or to a branch or loop that has ended")
        outer = self.local(value, depth - 1)
        if outer not in scope.captures:
            scope.captures[outer] = scope.graph.add_input(None, outer.type)
        return scope.captures[outer]


def _made(primitive: type[Primitive], attributes: dict[str, Any]) -> Primitive:
    try:
        return primitive(**attributes)
    except ValidationError as error:
        raise InvalidOp(f"{primitive.__name__}: {describe(error)}") from None


@functools.cache
def _plain(primitive: type[Primitive]) -> Primitive:
    """An op never changes, so one without attributes is made once."""
    return _made(primitive, {})


def describe(error: ValidationError, *, nested: bool = False) -> str:
    """Say in one line which attribute is wrong, and how. With `nested`, its name has all the keys that lead to it."""
    first = error.errors()[0]
    keys = first["loc"] if nested else first["loc"][:1]
    name = repr(".".join(map(str, keys))) if keys else "an attribute"
    if first["type"] == "missing":
        return f"{name} is missing"
    return f"{name} is {first['input']!r:.80}, but {first['msg'].replace('Input should', 'should', 1)}"


def _integers(type_: TensorType) -> Array:
    return np.array(type_.content, np.int64).astype(type_.dtype)


def _with_moved_content(op: Primitive, inputs: Sequence[Value], types: list[TensorType]) -> list[TensorType]:
    """Run an op that only moves elements on the symbolic content of its operands."""
    if all(value.type.content is None for value in inputs[op.moves or slice(0)]) or not all(t.is_short for t in types):
        return types
    if (results := moved_elements(op, inputs, content_of)) is None:
        return types
    return [replace(t, content=tuple(np.ravel(r).tolist())) for t, r in zip(types, results, strict=True)]


def content_of(value: Value) -> Array:
    return np.array(value.type.elements, object).reshape(value.type.fixed_shape or ())


def moved_elements(
    op: Primitive, inputs: Sequence[Value], elements_of: Callable[[Value], Array]
) -> tuple[Array, ...] | None:
    """Run an op that only moves elements on arrays of objects. Its other operands must be constant."""
    moved = range(len(inputs))[op.moves or slice(0)]
    try:
        operands = [elements_of(value) if i in moved else value.constant for i, value in enumerate(inputs)]
        return None if any(operand is None for operand in operands) else as_tuple(op.evaluate(*operands))
    except (InvalidOp, ValueError, IndexError):
        return None


def _declared_size(name: str | None, axis: int, size: Size | str | None) -> Size:
    if size is None or sizes.is_nameless(size):
        return sizes.of_input(name, axis) if name else sizes.unknown()
    return sizes.symbol(size) if isinstance(size, str) else size
