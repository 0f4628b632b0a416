"""Ops that ONNX defines by a function of other ops, where nothing is gained by keeping them whole.

The functions are those of the installed `onnx` package, which is imported only for a model with such an op.
"""

from __future__ import annotations

from typing import Any

from canon.builder import Builder
from canon.errors import InvalidOp, Unsupported
from canon.files.onnx_proto import ELEMENT_TYPES
from canon.frontend.parameters import Call
from canon.importers.onnx.model import read_function
from canon.importers.onnx.opsets import NEWEST_OPSET
from canon.ir.graph import Graph, Value
from canon.ir.ops import ONNX, FrontendOp
from canon.registry import find_handler, handler, onnx

_OPS = """
    Pack Unpack
    BlackmanWindow HammingWindow HannWindow MeanVarianceNormalization
    NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss
"""


@handler(*map(onnx, _OPS.split()))
def by_function(b: Builder, *operands: Value, call: Call, **attributes: Any) -> tuple[Any, ...]:
    given = dict(zip(call.op.input_slots, operands, strict=True))
    inputs = [given.get(position) for position in range(max(map(int, given), default=-1) + 1)]
    opset = call.op.version or NEWEST_OPSET
    schema = _schema(call.op.name.removeprefix(ONNX), opset)
    node = _node(schema, inputs, call, attributes)
    settings = [attribute.SerializeToString() for attribute in node.attribute]
    graph = read_function(_function(schema, node, inputs, opset), [x is not None for x in inputs], settings, opset)
    _require_handlers(graph)
    return call.inline(graph, operands)


def _require_handlers(graph: Graph) -> None:
    """The model does not hold the ops of the body, so a message about one must say where it comes from."""
    ops = [node.op for node in graph.throughout() if isinstance(node.op, FrontendOp)]
    if missing := sorted({op.name for op in ops if find_handler(op.name, op.version) is None}):
        raise Unsupported(
            f"the installed onnx package defines it by {' and '.join(missing)}, for which canon has no handler",
            "pip install --upgrade paddle-canon",
        )


def _schema(op_type: str, opset: int) -> Any:
    from onnx import defs

    if opset > defs.onnx_opset_version():
        raise Unsupported(f"the installed onnx package does not know opset {opset}", "pip install --upgrade onnx")
    if not defs.has(op_type, opset):
        raise InvalidOp(f"opset {opset} has no such op")
    return defs.get_schema(op_type, opset)


def _node(schema: Any, inputs: list[Value | None], call: Call, attributes: dict[str, Any]) -> Any:
    """Give the op as ONNX has it, with its default attributes."""
    from onnx import helper

    if unknown := sorted(attributes.keys() - schema.attributes.keys()):
        raise InvalidOp(f"it has no attribute {unknown[0]!r} in this opset")
    input_names = ["" if x is None else f"input{i}" for i, x in enumerate(inputs)]
    node = helper.make_node(schema.name, input_names, [f"output{slot}" for slot in call.op.output_slots])
    for name, declared in schema.attributes.items():
        if name in attributes:
            try:
                node.attribute.append(helper.make_attribute(name, attributes[name], attr_type=int(declared.type)))
            except TypeError:
                raise InvalidOp(f"{name!r} is {attributes[name]!r:.80}, but should be {declared.type.name}") from None
        elif declared.default_value.name:
            node.attribute.append(declared.default_value)
    return node


def _function(schema: Any, node: Any, inputs: list[Value | None], opset: int) -> bytes:
    """Give the newest function that the opset has. One may depend on the node and on its inputs' types."""
    versions = [*schema.function_opset_versions, *schema.context_dependent_function_opset_versions]
    version = max((each for each in versions if each <= opset), default=min(versions, default=0))
    function = b""
    if version in schema.function_opset_versions:
        function = schema.get_function_with_opset_version(version)
    elif versions:
        types = [b"" if x is None else _type(x) for x in inputs]
        function = schema.get_context_dependent_function_with_opset_version(version, node.SerializeToString(), types)
    if not function:
        raise Unsupported("ONNX does not define it for these operands and attributes, in this opset")
    return _with_outputs(function, len(node.output))


def _with_outputs(function: bytes, count: int) -> bytes:
    """A function lists its optional outputs even where its body leaves them out."""
    from onnx import FunctionProto

    message = FunctionProto.FromString(function)
    del message.output[count:]
    return bytes(message.SerializeToString())


def _type(x: Value) -> bytes:
    from onnx import helper

    shape = [size if isinstance(size, int) else None for size in x.shape]
    return bytes(helper.make_tensor_type_proto(ELEMENT_TYPES[x.dtype.name], shape).SerializeToString())
