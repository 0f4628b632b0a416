"""Restates an ONNX graph's nodes as frontend ops. A call of one of the model's own functions is inlined."""

from __future__ import annotations

import functools
import itertools
from collections import ChainMap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from canon import limits
from canon.files.onnx_proto import ATTRIBUTE_TYPES
from canon.files.source import Source
from canon.frontend.builder import FrontendBuilder
from canon.frontend.spelling import onnx_name
from canon.importers.damage import Damage
from canon.importers.onnx.opsets import opsets_of
from canon.importers.onnx.order import called, in_order
from canon.importers.onnx.outline import domain_of, text
from canon.importers.onnx.tensors import Tensors, element_dtype
from canon.ir import sizes
from canon.ir.graph import Origin, Value
from canon.ir.types import UNTYPED, TensorType
from canon.ir.weights import Weight

_ATTRIBUTE_KINDS = {code: kind for kind, code in ATTRIBUTE_TYPES.items()}
# A handler takes the sub-graphs in this order, whatever the file's is.
_LAST_REGION = "else_branch"


@dataclass(frozen=True)
class Scope:
    """What the names mean in one graph, or in one call of a function."""

    opsets: Mapping[str, int]
    # None stands for a function's input that the call does not give.
    values: ChainMap[str, Value | None] = field(default_factory=ChainMap)
    # The attributes of the call, to which those of a function's nodes may refer.
    attributes: Mapping[str, Attribute] = field(default_factory=dict)
    # The names of the calls that led here, each with a slash. They keep two calls' tensors apart.
    prefix: str = ""

    def find(self, name: str) -> Value | None:
        if name and name not in self.values:
            raise Damage(f"the tensor {name!r} is read, and nothing gives it")
        return self.values.get(name)

    def read(self, name: str) -> Value:
        if (value := self.find(name)) is None:
            raise Damage("an output has no name, or is an input that is left out")
        return value


class Attribute(NamedTuple):
    message: Any
    # Where it is written. A sub-graph that is handed to a function reads the names of that place.
    scope: Scope


class NodeReader:
    def __init__(self, model: FrontendBuilder, source: Source, functions: Iterable[Any] = ()) -> None:
        self._model, self._file, self._tensors = model, source.program.name, Tensors(source)
        self.functions = {(domain_of(f), f.name, f.overload): f for f in functions}
        # The standard ops that were met in each opset.
        self.op_types: dict[int, set[str]] = {}
        self._count = self._depth = 0

    def graph(self, graph: Any, scope: Scope) -> list[Value]:
        """Add a graph whose inputs the scope holds, and give its outputs."""
        for tensor in graph.initializer:
            self._define(scope, tensor.name, self._constant(self._tensors.dense(tensor)))
        for tensor in graph.sparse_initializer:
            self._define(scope, tensor.values.name, self._constant(self._tensors.sparse(tensor)))
        self._nodes(graph.node, scope)
        for info in (*graph.value_info, *graph.output):
            value = scope.values.maps[0].get(info.name)
            if value is not None and value.producer.is_computation:
                value.type = _recorded_type(info.type.tensor_type)
        return [scope.read(info.name) for info in graph.output]

    def call(self, function: Any, operands: Sequence[Value | None], caller: Scope) -> list[Value]:
        """Add a function's body, and give its outputs. The scope has the call's attributes."""
        if len(operands) > len(function.input):
            raise Damage(f"the function {function.name!r} is called with too many inputs")
        given = dict(itertools.zip_longest(function.input, operands))
        opsets = {**caller.opsets, **opsets_of(function)}
        defaults = _resolved(function.attribute_proto, Scope(opsets))
        scope = Scope(opsets, ChainMap(given), {**defaults, **caller.attributes}, caller.prefix)
        self._nodes(function.node, scope)
        results = [scope.read(name) for name in function.output]
        for value in set(results) - set(operands):
            value.name = None  # The caller names it.
        return results

    def _nodes(self, nodes: Sequence[Any], scope: Scope) -> None:
        self._depth += 1
        for node in in_order(list(nodes)):
            self._node(node, scope)
        self._depth -= 1

    def _node(self, node: Any, scope: Scope) -> None:
        self._count += 1
        limits.check_program_ops(self._file, self._count, self._depth - 1)
        operands = [scope.find(name) for name in node.input]
        attributes = _resolved(node.attribute, scope)
        if (function := called(node, self.functions)) is not None:
            prefix = f"{scope.prefix}{text(node.name) or text(node.op_type)}/"
            inner = replace(scope, attributes=attributes, prefix=prefix)
            results: Sequence[Value] = self.call(function, operands, inner)
        elif node.op_type == "Constant" and not domain_of(node):
            results = [self._constant(self._constant_value(attributes))]
        else:
            results = self._op(node, operands, attributes, scope)
        for name, value in zip(node.output, results, strict=False):
            if name:
                self._define(scope, name, value)

    def _op(
        self, node: Any, operands: Sequence[Value | None], attributes: Mapping[str, Attribute], scope: Scope
    ) -> tuple[Value, ...]:
        domain, op_type = domain_of(node), text(node.op_type)
        if domain not in scope.opsets:
            raise Damage(f"it has an op of the domain {domain or 'ai.onnx'!r}, and imports no opset of that")
        version = scope.opsets[domain]
        if not domain:
            self.op_types.setdefault(version, set()).add(op_type)
        name = scope.prefix + text(node.name) if node.name else ""
        layer = name.rpartition("/")[0].strip("/")
        origin = Origin(f"{domain}.{op_type}".lstrip("."), self._count - 1, layer, name)
        slots: dict[str | int, Value | None] = dict(enumerate(operands))
        settings, regions = {}, []
        for key, (attribute, home) in sorted(attributes.items(), key=lambda item: item[0] == _LAST_REGION):
            if attribute.HasField("g"):
                body = functools.partial(self._subgraph, attribute.g, home)
                regions.append(self._model.region(body, len(attribute.g.input)))
            elif attribute.HasField("t"):
                slots[key] = self._constant(self._tensors.dense(attribute.t))
            else:
                settings[key] = _plain(attribute)
        return self._model.ops(
            onnx_name(op_type, domain),
            slots,
            settings,
            len(node.output),
            regions=regions,
            version=version,
            origin=origin,
        )

    def _subgraph(self, graph: Any, outer: Scope, *arguments: Value) -> list[Value]:
        scope = replace(outer, values=outer.values.new_child())
        for info, value in zip(graph.input, arguments, strict=True):
            self._define(scope, info.name, value)
        return self.graph(graph, scope)

    def _constant_value(self, attributes: Mapping[str, Attribute]) -> Weight | None:
        ((attribute, _),) = attributes.values()
        if attribute.HasField("t"):
            return self._tensors.dense(attribute.t)
        if attribute.HasField("sparse_tensor"):
            return self._tensors.sparse(attribute.sparse_tensor)
        kind = _ATTRIBUTE_KINDS[attribute.type]
        if kind.startswith("STRING"):
            return None
        return np.array(_plain(attribute), np.float32 if kind.startswith("FLOAT") else np.int64)

    def _constant(self, weight: Weight | None) -> Value:
        """One that is not of numbers stays an op, which is refused only if an output needs it."""
        if weight is None:
            return self._model.ops(onnx_name("Constant"), [], origin=Origin("Constant", self._count))[0]
        return self._model.graph.add_constant(weight)

    def _define(self, scope: Scope, name: str, value: Value) -> None:
        scope.values[name] = value
        if value.name is None:
            value.name = scope.prefix + text(name)


def _resolved(attributes: Iterable[Any], scope: Scope) -> dict[str, Attribute]:
    """Give the attributes by name. One that refers to an attribute which the call does not have is left out."""
    found = {
        text(a.name): scope.attributes.get(a.ref_attr_name) if a.ref_attr_name else Attribute(a, scope)
        for a in attributes
    }
    # ONNX leaves names with two underscores to tools, for their notes.
    return {name: attribute for name, attribute in found.items() if attribute and not name.startswith("__")}


def _plain(attribute: Any) -> Any:
    """Give a number, a string or a list of them. For anything else, give words that no handler takes."""
    match _ATTRIBUTE_KINDS.get(attribute.type):
        case "FLOAT":
            return attribute.f
        case "INT":
            return attribute.i
        case "STRING":
            return attribute.s.decode(errors="replace")
        case "FLOATS":
            return list(attribute.floats)
        case "INTS":
            return list(attribute.ints)
        case "STRINGS":
            return [string.decode(errors="replace") for string in attribute.strings]
    return f"(an attribute of type {attribute.type})"


def _recorded_type(tensor: Any) -> TensorType:
    """This is only a hint: the handlers work out each type."""
    dtype = element_dtype(tensor.elem_type)
    if dtype is None or not tensor.HasField("shape") or len(tensor.shape.dim) > limits.MAX_RANK:
        return UNTYPED
    type_ = TensorType(
        dtype, tuple(dim.dim_value if dim.dim_value > 0 else sizes.unknown() for dim in tensor.shape.dim)
    )
    return UNTYPED if type_.is_too_large else type_
