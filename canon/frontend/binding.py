"""Turns a frontend op into the arguments of its handler. The handler's signature is the op's schema."""

from __future__ import annotations

import functools
import inspect
import types
import typing
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from pydantic import ConfigDict, TypeAdapter, ValidationError

from canon.builder import Builder
from canon.builder.core import describe
from canon.errors import InvalidOp, Unsupported
from canon.frontend import codes
from canon.frontend.bookkeeping import is_bookkeeping
from canon.frontend.parameters import Call, PaddleDType, Region, Unavailable
from canon.frontend.spelling import Fixed, Spelling
from canon.ir.dtypes import is_complex
from canon.ir.graph import Node, Value
from canon.ir.ops import CAPTURED, ONNX, FrontendOp
from canon.ir.sizes import Expr
from canon.ir.types import UNTYPED, TensorType

_ABSENT: Any = object()
_PLAIN = (bool, int, float, str)
_NOUNS: dict[Any, str] = {
    Value: "tensor",
    Expr: "integer",
    Region: "block",
    PaddleDType: "dtype",
    bool: "boolean",
    int: "integer",
    float: "number",
    complex: "number",
    str: "string",
}
# What handlers pass to one another in place of a tensor.
_TENSOR_ARRAY = "tensor array"
_OTHER_HANDLER = "register a handler that does, with replace=True; see docs/adding-an-op.md"


class Parameter(NamedTuple):
    name: str
    annotation: Any
    default: Any
    # Its place among the PIR operands, or None for an attribute.
    position: int | None
    # The classes that it, or its items, may have.
    leaves: frozenset[Any]
    takes_list: bool
    takes_single: bool
    # The classes whose instances it takes just as they are.
    exact: frozenset[Any]


class Schema(NamedTuple):
    parameters: tuple[Parameter, ...]
    # The name of a `*operands` parameter.
    rest: str | None
    # Whether it has `**attributes`.
    takes_any_attribute: bool
    takes_call: bool


def call_handler(
    b: Builder,
    function: Callable[..., Any],
    spelling: Spelling,
    node: Node,
    operands: Sequence[Any],
    regions: Sequence[Region],
    call: Call,
) -> Any:
    schema = schema_of(function)
    given = _Given(node, operands)
    unclaimed = list(regions)
    raw: dict[str, Any] = {}
    for parameter in schema.parameters:
        if Region in parameter.leaves:
            found = unclaimed.pop(0) if unclaimed else _ABSENT
        elif Call in parameter.leaves:
            found = call
        else:
            found = given.take(b, parameter, spelling)
        if found is not _ABSENT:
            raw[parameter.name] = found
    rest = given.take_remaining() if schema.rest else []
    others = given.take_remaining_attributes() if schema.takes_any_attribute else {}
    given.refuse_leftovers(spelling)
    if unclaimed and not given.has_bookkeeping:
        raise Unsupported("its handler does not support its sub-graph", _OTHER_HANDLER)
    arguments = {p.name: _validated(p, raw.get(p.name, _ABSENT)) for p in schema.parameters}
    positional = [arguments.pop(p.name) for p in schema.parameters if p.position is not None]
    return function(b, *positional, *rest, **arguments, **others)


def _validated(parameter: Parameter, argument: Any) -> Any:
    if argument is _ABSENT:
        if parameter.default is _ABSENT:
            raise InvalidOp(f"{parameter.name!r} is missing")
        return parameter.default
    if type(argument) in parameter.exact or isinstance(argument, Call):
        return argument
    try:
        return _validator(parameter.annotation).validate_python({parameter.name: argument})[parameter.name]
    except ValidationError as error:
        raise InvalidOp(_explain(error, parameter, argument)) from None


@functools.cache
def _validator(annotation: Any) -> TypeAdapter[dict[str, Any]]:
    """Handlers share a few annotations, and building a validator is slow. The key names the argument in an error."""
    return TypeAdapter(dict[str, annotation], config=ConfigDict(arbitrary_types_allowed=True))


def _explain(error: ValidationError, parameter: Parameter, argument: Any) -> str:
    """Say how an argument is wrong in the model's own terms: pydantic would name canon's classes."""
    if parameter.leaves.issubset(_PLAIN) and _is_plain(argument):
        return describe(error)
    nouns = " or ".join(sorted({_NOUNS.get(leaf, _TENSOR_ARRAY) for leaf in parameter.leaves}))
    wanted = [f"one {nouns}"] if parameter.takes_single else []
    if parameter.takes_list:
        wanted.append("a list of them" if wanted else f"a list in which each item is one {nouns}")
    return f"{parameter.name!r} is {_spoken(argument):.80}, but should be {', or '.join(wanted)}"


def _is_plain(argument: Any) -> bool:
    if isinstance(argument, list | tuple):
        return all(map(_is_plain, argument))
    return isinstance(argument, (*_PLAIN, complex, dict, types.NoneType))


def _spoken(argument: Any) -> str:
    if isinstance(argument, list | tuple):
        return f"[{', '.join(map(_spoken, argument))}]"
    if isinstance(argument, Value | Expr):
        return str(argument.type if isinstance(argument, Value) else argument)
    return repr(argument) if _is_plain(argument) else f"a {_TENSOR_ARRAY}"


@functools.cache
def schema_of(function: Callable[..., Any]) -> Schema:
    hints = typing.get_type_hints(function, include_extras=True)
    parameters: list[Parameter] = []
    rest, takes_any_attribute = None, False
    for position, declared in enumerate(list(inspect.signature(function).parameters.values())[1:]):
        if declared.kind is declared.VAR_POSITIONAL:
            rest = declared.name
        elif declared.kind is declared.VAR_KEYWORD:
            takes_any_attribute = True
        else:
            parameters.append(_parameter(declared, position, hints.get(declared.name, Any)))
    return Schema(tuple(parameters), rest, takes_any_attribute, any(Call in p.leaves for p in parameters))


def _parameter(declared: inspect.Parameter, position: int, annotation: Any) -> Parameter:
    options = list(_alternatives(annotation))
    lists = [option for option in options if typing.get_origin(option) in (list, tuple, Sequence)]
    singles = {option for option in options if option not in lists} - {types.NoneType}
    items = {leaf for option in lists for leaf in _alternatives(typing.get_args(option)[0])}
    default = declared.default
    if default is declared.empty:
        default = None if types.NoneType in options else _ABSENT
    return Parameter(
        declared.name,
        annotation,
        default,
        position=None if declared.kind is declared.KEYWORD_ONLY else position,
        leaves=frozenset(singles | items) - {types.NoneType},
        takes_list=bool(lists),
        takes_single=bool(singles),
        exact=frozenset(_members(annotation)) & {Value, *_PLAIN},
    )


def _members(annotation: Any) -> tuple[Any, ...]:
    is_union = typing.get_origin(annotation) in (typing.Union, types.UnionType)
    return typing.get_args(annotation) if is_union else (annotation,)


def _alternatives(annotation: Any) -> Iterator[Any]:
    for member in _members(annotation):
        if typing.get_origin(member) is typing.Literal:
            yield from map(type, typing.get_args(member))
        else:
            yield member


class _Given:
    """What an op holds, and which of it no parameter has claimed yet."""

    def __init__(self, node: Node, operands: Sequence[Any]) -> None:
        op = node.op
        assert isinstance(op, FrontendOp)
        self.recorded = {slot: value.type for slot, value in zip(op.input_slots, node.inputs, strict=True)}
        self.attributes = op.settings
        self.has_bookkeeping = not op.name.startswith(ONNX)
        self.slots: dict[str | int, list[Any]] = {}
        for slot, operand in zip(op.input_slots, operands, strict=True):
            if slot != CAPTURED:
                self.slots.setdefault(slot, []).extend(operand if isinstance(operand, list) else [operand])
        self.claimed: set[str | int] = set()

    def take(self, b: Builder, parameter: Parameter, spelling: Spelling) -> Any:
        place = spelling.places.get(parameter.name)
        if isinstance(place, Fixed):
            return place.value
        names: list[str | int] = [] if parameter.position is None else [parameter.position]
        if place is not None:
            names += [place] if isinstance(place, str) else place
        elif parameter.position in self.slots:
            pass  # An attribute of the same name is then something else, and must not be lost.
        elif parameter.name in self.attributes:
            names.append(parameter.name)
        else:
            plain = parameter.name.replace("_", "")
            names += [s for s in self.slots if isinstance(s, str) and s.lower().replace("_", "") == plain]
        self.claimed.update(names)
        empty = _ABSENT
        for name in names:
            if name in self.slots:
                return _from_tensors(b, parameter, self.slots[name], self.recorded[name])
            value = self.attributes.get(name, _ABSENT) if isinstance(name, str) else _ABSENT
            if value is _ABSENT or (PaddleDType in parameter.leaves and value in codes.UNSET):
                continue
            if value != []:
                return _shaped(parameter, value if isinstance(value, list) else [value], isinstance(value, list))
            empty = [] if parameter.takes_list else _ABSENT
        return empty

    def take_remaining(self) -> list[Any]:
        slots = [slot for slot in self.slots if isinstance(slot, int) and slot not in self.claimed]
        self.claimed.update(slots)
        return [self.slots[slot][0] if len(self.slots[slot]) == 1 else self.slots[slot] for slot in slots]

    def take_remaining_attributes(self) -> dict[str, Any]:
        remaining = {name: value for name, value in self.attributes.items() if name not in self.claimed}
        self.claimed.update(remaining)
        return remaining

    def refuse_leftovers(self, spelling: Spelling) -> None:
        known = self.claimed | spelling.ignore
        leftovers = [f"the input {slot!r}" for slot in self.slots if slot not in known]
        leftovers += [
            f"the attribute {name}={value!r:.60}"
            for name, value in self.attributes.items()
            if name not in known and not (self.has_bookkeeping and is_bookkeeping(name, value))
        ]
        if leftovers:
            raise Unsupported(
                f"its handler does not support {' or '.join(leftovers)}",
                _OTHER_HANDLER,
            )


def _from_tensors(b: Builder, parameter: Parameter, operands: list[Any], recorded: TensorType) -> Any:
    if Any in parameter.leaves:
        return _shaped(parameter, operands, len(operands) != 1)
    for operand in operands:
        if isinstance(operand, Unavailable):
            raise Unsupported(operand.reason)
    if Value in parameter.leaves or not all(isinstance(operand, Value) for operand in operands):
        return _shaped(parameter, operands, len(operands) != 1)
    if Expr in parameter.leaves:
        if any(is_complex(operand.dtype) for operand in operands):
            raise InvalidOp(f"{parameter.name!r} holds complex numbers, but should hold integers")
        # A length may be dynamic only on paper, as in n[i:i+1]. Each tensor of a list holds one integer.
        length = 1 if len(operands) > 1 or not parameter.takes_list else recorded.numel
        if isinstance(length, int) and (recorded != UNTYPED or not parameter.takes_list):
            operands = [x if x.type.fixed_shape is not None else b.reshape(x, [length]) for x in operands]
        return _shaped(parameter, [size for operand in operands for size in b.integers(operand)], True)
    if not parameter.leaves.issubset(_PLAIN):
        return _shaped(parameter, operands, len(operands) != 1)
    if any(operand.constant is None for operand in operands):
        raise Unsupported(
            f"{parameter.name!r} is known only at run time, and must be a constant",
            "if it depends on a dynamic shape, set a fixed shape with --input-shape",
        )
    return _shaped(parameter, [item for operand in operands for item in operand.constant.ravel().tolist()], True)


def _shaped(parameter: Parameter, items: list[Any], was_list: bool) -> Any:
    """Files differ on whether one item is a list, so give whichever the parameter takes."""
    single = len(items) == 1 and parameter.takes_single and not (was_list and parameter.takes_list)
    return items[0] if single else items
