"""From an ONNX file to a frontend graph: its interface, its metadata, and what to say if it is damaged."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from google.protobuf.message import DecodeError

from canon.errors import ModelError
from canon.files.onnx_proto import onnx_messages
from canon.files.source import File, Source
from canon.frontend.builder import FrontendBuilder
from canon.importers.damage import Damage
from canon.importers.onnx.nodes import NodeReader, Scope, opsets_of, text
from canon.importers.onnx.outline import parse_outline
from canon.importers.onnx.tensors import element_dtype
from canon.ir.graph import Graph, Provenance, Value
from canon.ir.types import UNTYPED

OLDEST_OPSET, NEWEST_OPSET = 7, 29
_EXPORT_AGAIN = "download it again, or export the model again"


def read_model(source: Source) -> Graph:
    try:
        return _read(source)
    except Damage as damage:
        cause = str(damage)
    except UnicodeError:
        cause = "it holds a name that is not valid text"
    except (DecodeError, ValueError, LookupError, ArithmeticError, RecursionError):
        cause = "it breaks off, or an entry is not of the form that ONNX has"
    raise ModelError(f"{source.program.name} is truncated or damaged: {cause}", _EXPORT_AGAIN)


def read_function(function: bytes, operands: Sequence[bool], attributes: Sequence[bytes], opset: int) -> Graph:
    """Give the graph of one call of a function. `operands` says which of them the call has."""
    messages, model = onnx_messages(), FrontendBuilder()
    arguments = [model.graph.add_input(None, UNTYPED) if is_given else None for is_given in operands]
    given = {attribute.name: attribute for attribute in map(messages.Attribute.FromString, attributes)}
    reader = NodeReader(model, Source(File("an op's function", memoryview(function))))
    for result in reader.call(messages.Function.FromString(function), arguments, Scope({"": opset}, attributes=given)):
        model.output("", result)
    return model.graph


def _read(source: Source) -> Graph:
    name, message = source.program.name, parse_outline(source.program)
    if not message.graph.output or not message.opset_import:
        raise Damage("it has no outputs, or names no opset")
    scope, model = Scope(opsets_of(message)), FrontendBuilder()
    _check_opset(name, scope.opsets.get("", OLDEST_OPSET))
    # Old files list every weight as an input too.
    weights = {tensor.name for tensor in message.graph.initializer}
    weights |= {tensor.values.name for tensor in message.graph.sparse_initializer}
    for info in message.graph.input:
        if info.name not in weights:
            scope.values[info.name] = _add_input(model, info, name)
    results = NodeReader(model, source, message.functions).graph(message.graph, scope)
    for info, value in zip(message.graph.output, results, strict=True):
        model.output(text(info.name), value)
    graph = model.graph
    graph.metadata = {text(entry.key): text(entry.value) for entry in message.metadata_props}
    producer = f"{text(message.producer_name)} {text(message.producer_version)}".strip()
    named = frozenset(dim.dim_param for info in message.graph.input for dim in info.type.tensor_type.shape.dim)
    graph.provenance = Provenance(name, f"ONNX opset {scope.opsets.get('')}", producer, named_sizes=named)
    return graph


def _check_opset(file: str, opset: int) -> None:
    if not OLDEST_OPSET <= opset <= NEWEST_OPSET:
        raise ModelError(
            f"{file} is of opset {opset}, and canon reads opsets {OLDEST_OPSET} to {NEWEST_OPSET}",
            "export it again at one of those, or change its opset with onnx.version_converter",
        )


def _add_input(model: FrontendBuilder, info: Any, file: str) -> Value:
    name, tensor = text(info.name), info.type.tensor_type
    if (dtype := element_dtype(tensor.elem_type)) is None:
        raise ModelError(
            f"the input {name!r} of {file} is not a tensor of numbers. canon takes no strings, sequences or maps",
            "export the part of the model that computes on tensors",
        )
    shape: list[int | str | None] = []
    for dim in tensor.shape.dim:
        if dim.HasField("dim_value"):
            shape.append(dim.dim_value if dim.dim_value >= 0 else None)
        else:
            # Exporters give a height and a width one name, such as "dynamic", and runtimes let them differ.
            shape.append(text(dim.dim_param) if dim.dim_param and dim.dim_param not in shape else None)
    return model.input(name, dtype, shape)
