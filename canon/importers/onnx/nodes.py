"""Restates an ONNX graph's nodes as frontend ops. A call of one of the model's own functions is inlined."""

from __future__ import annotations

import functools
from collections import ChainMap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from canon import limits
from canon.files.onnx_proto import ATTRIBUTE_TYPES
from canon.files.source import Source
from canon.frontend.builder import FrontendBuilder
from canon.frontend.spelling import onnx_name
from canon.importers.damage import Damage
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
    values: ChainMap[str, Value] = field(default_factory=ChainMap)
    # The attributes of the call, to which those of a function's nodes may refer.
    attributes: Mapping[str, Any] = field(default_factory=dict)
    # The names of the calls that led here, each with a slash. They keep two calls' tensors apart.
    prefix: str = ""
    # The function's inputs that the call does not give.
    left_out: frozenset[str] = frozenset()
    depth: int = 0

    def read(self, name: str) -> Value:
        if name not in self.values:
            raise Damage(f"the tensor {name!r} is read, and nothing before that gives it")
        return self.values[name]


def opsets_of(message: Any) -> dict[str, int]:
    return {_domain(opset): opset.version for opset in message.opset_import}


def text(string: str | bytes) -> str:
    """Protobuf gives bytes for a string that is not UTF-8. Decoding those raises a ValueError."""
    return string if isinstance(string, str) else string.decode()


class NodeReader:
    def __init__(self, model: FrontendBuilder, source: Source, functions: Iterable[Any] = ()) -> None:
        self._model, self._file, self._tensors = model, source.program.name, Tensors(source)
        self._functions = {(_domain(f), f.name, f.overload): f for f in functions}
        self.count = 0

    def graph(self, graph: Any, scope: Scope) -> list[Value]:
        """Add a graph whose inputs the scope holds, and give its outputs."""
        for tensor in graph.initializer:
            self._define(scope, tensor.name, self._constant(self._tensors.dense(tensor)))
        for tensor in graph.sparse_initializer:
            self._define(scope, tensor.values.name, self._constant(self._tensors.sparse(tensor)))
        for node in graph.node:
            self._node(node, scope)
        for info in (*graph.value_info, *graph.output):
            value = scope.values.maps[0].get(info.name)
            if value is not None and value.producer.is_computation:
                value.type = _recorded_type(info.type.tensor_type)
        return [scope.read(info.name) for info in graph.output]

    def call(self, function: Any, operands: Sequence[Value | None], caller: Scope) -> list[Value]:
        """Add a function's body, and give its outputs. The scope has the call's attributes."""
        given = {name: value for name, value in zip(function.input, operands, strict=False) if value is not None}
        defaults = {attribute.name: attribute for attribute in function.attribute_proto}
        scope = replace(
            caller,
            opsets={**caller.opsets, **opsets_of(function)},
            values=ChainMap(given),
            attributes={**defaults, **caller.attributes},
            left_out=frozenset(function.input) - given.keys(),
        )
        for node in function.node:
            self._node(node, scope)
        results = [scope.read(name) for name in function.output]
        for value in set(results) - set(operands):
            value.name = None  # The caller names it.
        return results

    def _node(self, node: Any, scope: Scope) -> None:
        self.count += 1
        limits.check_program_ops(self._file, self.count, scope.depth)
        operands = [scope.read(name) if name and name not in scope.left_out else None for name in node.input]
        attributes = _resolved(node.attribute, scope)
        if (function := self._functions.get((_domain(node), node.op_type, node.overload))) is not None:
            prefix = f"{scope.prefix}{text(node.name) or text(node.op_type)}/"
            inner = replace(scope, attributes=attributes, prefix=prefix, depth=scope.depth + 1)
            results: Sequence[Value] = self.call(function, operands, inner)
        elif node.op_type == "Constant" and not _domain(node):
            results = [self._constant(self._constant_value(attributes))]
        else:
            results = self._op(node, operands, attributes, scope)
        for name, value in zip(node.output, results, strict=False):
            if name:
                self._define(scope, name, value)

    def _op(
        self, node: Any, operands: Sequence[Value | None], attributes: Mapping[str, Any], scope: Scope
    ) -> tuple[Value, ...]:
        domain, op_type = _domain(node), text(node.op_type)
        if domain not in scope.opsets:
            raise Damage(f"it has an op of the domain {domain or 'ai.onnx'!r}, and imports no opset of that")
        name = scope.prefix + text(node.name) if node.name else ""
        layer = name.rpartition("/")[0].strip("/")
        origin = Origin(f"{domain}.{op_type}".lstrip("."), self.count - 1, layer, name)
        slots: dict[str | int, Value | None] = dict(enumerate(operands))
        settings, regions = {}, []
        for key, attribute in sorted(attributes.items(), key=lambda item: item[0] == _LAST_REGION):
            if attribute.HasField("g"):
                body = functools.partial(self._subgraph, attribute.g, scope)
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
            version=scope.opsets[domain],
            origin=origin,
        )

    def _subgraph(self, graph: Any, outer: Scope, *arguments: Value) -> list[Value]:
        scope = replace(outer, values=outer.values.new_child(), depth=outer.depth + 1)
        for info, value in zip(graph.input, arguments, strict=True):
            self._define(scope, info.name, value)
        return self.graph(graph, scope)

    def _constant_value(self, attributes: Mapping[str, Any]) -> Weight | None:
        (attribute,) = attributes.values()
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
            return self._model.ops(onnx_name("Constant"), [], origin=Origin("Constant", self.count))[0]
        return self._model.graph.add_constant(weight)

    def _define(self, scope: Scope, name: str, value: Value) -> None:
        scope.values[name] = value
        if value.name is None:
            value.name = scope.prefix + text(name)


def _domain(message: Any) -> str:
    return "" if message.domain == "ai.onnx" else text(message.domain)


def _resolved(attributes: Iterable[Any], scope: Scope) -> dict[str, Any]:
    """Give the attributes by name. One that refers to an attribute which the call does not have is left out."""
    found = {text(a.name): scope.attributes.get(a.ref_attr_name) if a.ref_attr_name else a for a in attributes}
    return {name: attribute for name, attribute in found.items() if attribute is not None}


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
    return f"<an attribute of type {attribute.type}>"


def _recorded_type(tensor: Any) -> TensorType:
    """This is only a hint: the handlers work out each type."""
    dtype = element_dtype(tensor.elem_type)
    if dtype is None or not tensor.HasField("shape") or len(tensor.shape.dim) > limits.MAX_RANK:
        return UNTYPED
    type_ = TensorType(
        dtype, tuple(dim.dim_value if dim.dim_value > 0 else sizes.unknown() for dim in tensor.shape.dim)
    )
    return UNTYPED if type_.is_too_large else type_
