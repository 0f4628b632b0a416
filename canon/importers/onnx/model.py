"""From an ONNX file to a frontend graph: its interface, its metadata, and what to say if it is damaged."""

from __future__ import annotations

import re
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from google.protobuf.message import DecodeError

from canon import limits
from canon.errors import CanonWarning, ModelError
from canon.files.onnx_proto import onnx_messages
from canon.files.source import File, Source
from canon.frontend.builder import FrontendBuilder
from canon.importers.damage import Damage
from canon.importers.onnx.nodes import Attribute, NodeReader, Scope
from canon.importers.onnx.opsets import check_opset, opsets_of
from canon.importers.onnx.order import check_calls
from canon.importers.onnx.outline import damaged, parse_outline, text
from canon.importers.onnx.tensors import element_dtype
from canon.ir.graph import Graph, Provenance, Value
from canon.ir.types import ANY_RANK, UNTYPED
from canon.metadata import OF_ONE_CONVERSION

# What exporters write for a size that may be anything, and so promises nothing about another.
_NO_NAME = re.compile(r"[\W\d_]*|dyn|dynamic|unk|unknown|any|none|null", re.IGNORECASE)


def read_model(source: Source) -> Graph:
    try:
        return _read(source)
    except Damage as damage:
        cause = str(damage)
    except UnicodeError:
        cause = "it holds a name that is not valid text"
    except (DecodeError, ValueError, LookupError, ArithmeticError, RecursionError):
        cause = "it breaks off, or an entry is not of the form that ONNX has"
    raise damaged(source.program.name, cause)


def read_function(function: bytes, operands: Sequence[bool], attributes: Sequence[bytes], opset: int) -> Graph:
    """Give the graph of one call of a function. `operands` says which of them the call has."""
    messages, model = onnx_messages(), FrontendBuilder()
    arguments = [model.graph.add_input(None, UNTYPED) if is_given else None for is_given in operands]
    scope = Scope({"": opset})
    given = {message.name: Attribute(message, scope) for message in map(messages.Attribute.FromString, attributes)}
    reader = NodeReader(model, Source(File("an op's function", memoryview(function))))
    for result in reader.call(messages.Function.FromString(function), arguments, replace(scope, attributes=given)):
        model.output("", result)
    return model.graph


def _read(source: Source) -> Graph:
    name, message = source.program.name, parse_outline(source.program)
    if not message.graph.output or not message.opset_import:
        raise Damage("it has no outputs, or names no opset")
    scope, model = Scope(opsets_of(message)), FrontendBuilder()
    # Old files list every weight as an input too.
    weights = {tensor.name for tensor in message.graph.initializer}
    weights |= {tensor.values.name for tensor in message.graph.sparse_initializer}
    inputs = {text(info.name): _tensor_type(info, name) for info in message.graph.input if info.name not in weights}
    if "" in inputs:
        raise Damage("an input has no name")
    shapes = _input_shapes(inputs)
    for input_name, tensor in inputs.items():
        scope.values[input_name] = _add_input(model, input_name, tensor, shapes[input_name], name)
    reader = NodeReader(model, source, message.functions)
    check_calls(name, message.graph.node, reader.functions)
    results = reader.graph(message.graph, scope)
    for opset, op_types in reader.op_types.items():
        check_opset(name, opset, op_types)
    for info, value in zip(message.graph.output, results, strict=True):
        model.output(text(info.name), value)
    graph = model.graph
    entries = [entry for entry in message.metadata_props if entry.key not in OF_ONE_CONVERSION]
    graph.metadata = {_lenient(entry.key): _lenient(entry.value) for entry in entries}
    producer = f"{_lenient(message.producer_name)} {_lenient(message.producer_version)}".strip()
    named = frozenset(size for shape in shapes.values() for size in shape if isinstance(size, str))
    format_ = f"ONNX opset {scope.opsets['']}" if "" in scope.opsets else "ONNX"
    graph.provenance = Provenance(name, format_, producer, named_sizes=named)
    return graph


def _lenient(string: str | bytes) -> str:
    return string if isinstance(string, str) else string.decode(errors="replace")


def _tensor_type(info: Any, file: str) -> Any:
    if not info.type.HasField("optional_type"):
        return info.type.tensor_type
    warnings.warn(f"the optional input {info.name!r} of {file} must now always be given", CanonWarning, stacklevel=1)
    return info.type.optional_type.elem_type.tensor_type


def _input_shapes(inputs: Mapping[str, Any]) -> dict[str, list[int | str | None]]:
    """Give a name, or None, for each dynamic size."""
    shapes = {name: list(map(_size, tensor.shape.dim)) for name, tensor in inputs.items()}
    # Some exporters give a height and a width one name, and runtimes let them differ. Such a name ties nothing.
    loose = {size for shape in shapes.values() for size in shape if isinstance(size, str) and shape.count(size) > 1}
    seen = set()
    for shape in shapes.values():
        for axis, size in enumerate(shape):
            # A batch of 0 is how some old tools write a dynamic one.
            if (size in loose and size in seen) or (size == 0 and axis == 0 and len(shape) > 1):
                shape[axis] = None
            seen.add(size)
    return shapes


def _size(dim: Any) -> int | str | None:
    if dim.HasField("dim_value"):
        return int(dim.dim_value) if dim.dim_value >= 0 else None
    return None if _NO_NAME.fullmatch(name := text(dim.dim_param)) else name


def _add_input(model: FrontendBuilder, name: str, tensor: Any, shape: Sequence[int | str | None], file: str) -> Value:
    if (dtype := element_dtype(tensor.elem_type)) is None:
        raise ModelError(
            f"the input {name!r} of {file} is not a tensor of numbers. canon takes no strings, sequences or maps",
            "export the part of the model that computes on tensors",
        )
    value = model.input(name, dtype, shape)
    if value.rank > limits.MAX_RANK or value.type.is_too_large:
        raise Damage(f"the input {name!r} is over canon's limit on a tensor's rank or size")
    if not tensor.HasField("shape"):
        value.type = value.type.with_shape(ANY_RANK)
    return value
