"""Reads an ONNX file's interface, without `onnx` or any runtime."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from canon.errors import ModelError
from canon.files.memory_map import map_file
from canon.files.onnx_proto import ELEMENT_NAMES, onnx_messages
from canon.files.source import File
from canon.formats.base import Interface, Port
from canon.ir.dtypes import as_dtype
from canon.metadata import GOAL_KEY

_DTYPE_NAMES = {code: name for code, name in ELEMENT_NAMES.items() if name != "string"}
# How the names of the ops begin that round a tensor to integers.
_QUANTIZED_OPS = ("QuantizeLinear", "DynamicQuantize", "QLinear", "QAttention")


def read_onnx(path: Path) -> Any:
    """Fields that canon's own messages lack are kept as they are."""
    return _read(path, lambda data: onnx_messages().Model.FromString(data))


def _read(path: Path, parse: Callable[[memoryview], Any]) -> Any:
    from google.protobuf.message import DecodeError

    hint = "give a file that a converter wrote; `canon verify` takes it after the model"
    try:
        model = parse(map_file(path))
    except OSError as error:
        raise ModelError(f"cannot read {path}: {error.strerror}", hint) from None
    except (DecodeError, ValueError, RecursionError):
        model = onnx_messages().Model()
    if not model.graph.output:
        raise ModelError(f"{path} is not an ONNX file, or is damaged", hint)
    return model


def read_onnx_interface(path: Path) -> Interface:
    from canon.importers.onnx.outline import parse_outline

    model = _read(path, lambda data: parse_outline(File(path.name, data)))
    graphs = list(subgraphs(model.graph))
    weights = {tensor.name for tensor in model.graph.initializer}
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    precisions = {"float64"}.union(*map(_precisions, graphs))
    if GOAL_KEY in metadata and "float16" not in precisions:  # No op shows that only its weights are int8.
        precisions.add("quantized")
    return Interface(
        inputs=[_port(info, path) for info in model.graph.input if info.name not in weights],
        outputs=[_port(info, path) for info in model.graph.output],
        metadata=metadata,
        precisions=frozenset(precisions),
        is_canons=model.producer_name == "canon",
        is_random=any(node.op_type.startswith("Random") for graph in graphs for node in graph.node),
        tensor_names=frozenset(name for node in model.graph.node for name in node.output),
    )


def _port(info: Any, path: Path) -> Port:
    tensor = info.type.tensor_type
    if tensor.elem_type not in _DTYPE_NAMES:
        raise ModelError(f"{info.name!r} of {path} is not a tensor of numbers", "convert the model with canon")
    dims = tensor.shape.dim
    shape = tuple(dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else None for dim in dims)
    dtype, names = as_dtype(_DTYPE_NAMES[tensor.elem_type]), tuple(dim.dim_param for dim in dims)
    return Port(info.name, dtype, shape if tensor.HasField("shape") else None, names)


def subgraphs(graph: Any) -> Iterator[Any]:
    yield graph
    for attribute in (attribute for node in graph.node for attribute in node.attribute):
        if attribute.HasField("g"):
            yield from subgraphs(attribute.g)


def _precisions(graph: Any) -> set[str]:
    codes = {tensor.data_type for tensor in graph.initializer}
    codes.update(info.type.tensor_type.elem_type for info in graph.input)
    for node in graph.node:
        for attribute in node.attribute:
            is_cast_type = node.op_type == "Cast" and attribute.name == "to"
            codes.add(attribute.i if is_cast_type else attribute.t.data_type)
    floats = {name for code, name in _DTYPE_NAMES.items() if code in codes and "float" in name}
    return floats | {"quantized"} if any(node.op_type.startswith(_QUANTIZED_OPS) for node in graph.node) else floats
