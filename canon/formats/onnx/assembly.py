"""Names every tensor and node once, and builds the protobuf messages, all but the weights' bytes."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from canon.errors import Unsupported
from canon.files.onnx_proto import ATTRIBUTE_TYPES, ELEMENT_TYPES, onnx_messages
from canon.formats.onnx.signatures import dtype_name, signature
from canon.formats.onnx.writer import Name, OnnxGraph, OnnxNode, OnnxWriter
from canon.ir import sizes
from canon.ir.graph import Graph
from canon.ir.types import TensorType
from canon.ir.weights import Weight, identity, load
from canon.version import __version__

# The first opset of each IR version.
_IR_VERSIONS = {11: 6, 12: 7, 15: 8, 19: 9, 21: 10, 23: 11}
# Constants up to this size are told apart by content, and larger ones by where they lie in memory.
SMALL_BYTES = 1024
_LONGEST_DIM_NAME = 60


def tensor_header(name: str, array: Weight, **fields: Any) -> Any:
    data_type = ELEMENT_TYPES[dtype_name(array.dtype)]
    return onnx_messages().Tensor(dims=array.shape, data_type=data_type, name=name, **fields)


def _check_interface(graph: Graph, opset: int) -> None:
    """No op need touch an input or an output, so no op's signature has vouched for its dtype."""
    form = signature("Identity", opset)
    assert form is not None
    for name, value in zip([*graph.input_names, *graph.output_names], [*graph.inputs, *graph.outputs], strict=True):
        if dtype_name(value.dtype) not in form.types[form.input_parameter(0)]:
            raise Unsupported(f"{name!r} is {value.type}, and opset {opset} has no such tensors", "a higher --opset")


@dataclass
class LargeWeight:
    name: str
    array: Weight
    # The message of the graph whose initializer it is.
    home: Any


class _Namer:
    """Gives out names that are unique across all sub-graphs, which some runtimes need."""

    def __init__(self) -> None:
        self._counts: dict[str, int] = {}

    def __call__(self, wanted: str) -> str:
        name = wanted = wanted.encode(errors="replace").decode().replace("\0", "?") or "_"
        while name in self._counts:
            self._counts[wanted] += 1
            name = f"{wanted}_{self._counts[wanted]}"
        self._counts[name] = 0
        return name


class Assembly:
    """A model's messages. `model` has no graph and `graph` no large weights, so that those can be streamed."""

    def __init__(self, graph: Graph, writer: OnnxWriter, metadata: Mapping[str, str] | None = None) -> None:
        opset = writer.opset
        _check_interface(graph, opset)
        written = writer.subgraph(graph, ())
        self.weights: list[LargeWeight] = []
        # Gives the scripts to write beside a model of this path, by name.
        self.scripts: Callable[[Path], Mapping[str, bytes]] = lambda model: {}
        self._tensor_name, self._node_name = _Namer(), _Namer()
        self._names: dict[Name, str] = {}
        self._small: dict[Hashable, str] = {}
        self._large: dict[Hashable, LargeWeight] = {}
        self._in_bodies = writer.keeps_weights_in_bodies

        # Constants go into the home: the main graph, or the loop that is being written.
        self.graph = self._home = onnx_messages().Graph(name="main")
        self._names.update(zip(written.inputs, map(self._tensor_name, graph.input_names), strict=True))
        self._fill(self.graph, written, graph.output_names)

        ir_version = max(version for first, version in _IR_VERSIONS.items() if first <= opset)
        self.model = onnx_messages().Model(ir_version=ir_version, producer_name="canon", producer_version=__version__)
        for domain, version in {"": opset, **writer.domains}.items():
            self.model.opset_import.add(domain=domain, version=version)
        for key, value in {**graph.metadata, **(metadata or {})}.items():
            self.model.metadata_props.add(key=key, value=value)

    def _fill(self, message: Any, graph: OnnxGraph, output_names: Iterable[str]) -> None:
        for name in graph.inputs:
            assert name.type is not None
            self._describe(message.input.add(), self._name(name, "carried"), name.type, message is self.graph)
        nodes = list(graph.nodes)
        unnamed = {name for node in nodes for name in node.outputs}
        passed_through = set(graph.inputs) if message is self.graph else set()
        for wanted, (name, type_) in zip(output_names, graph.outputs, strict=True):
            if name in passed_through and self._names[name] == wanted:
                passed_through.remove(name)
            else:
                if name not in unnamed:  # An output needs a node of its own in this graph.
                    source, name = name, Name(name.dtype)
                    nodes.append(OnnxNode("Identity", [source], (name,), {}, wanted or "yield"))
                unnamed.discard(name)
                self._names[name] = self._tensor_name(wanted or name.hint or "yield")
            self._describe(message.output.add(), self._names[name], type_, message is self.graph)
        for node in nodes:
            self._add_node(message, node)

    def _add_node(self, graph: Any, node: OnnxNode) -> None:
        label = self._node_name(node.label)
        message = graph.node.add(
            input=["" if name is None else self._operand(name) for name in node.inputs],
            output=[self._name(name, f"{label}:{i}") for i, name in enumerate(node.outputs)],
            name=label,
            op_type=node.op_type,
        )
        if node.domain:  # No shape inference knows this op, so the file says what it gives.
            message.domain = node.domain
            for name in node.outputs:
                if name.type is not None and all(self._names[name] != info.name for info in graph.output):
                    self._describe(graph.value_info.add(), self._names[name], name.type, False)
        for key, (kind, value) in node.attributes.items():
            self._set(message.attribute.add(name=key, type=ATTRIBUTE_TYPES[kind]), kind, value, label)

    def _set(self, attribute: Any, kind: str, value: Any, label: str) -> None:
        match kind:
            case "INT":
                attribute.i = int(value)
            case "FLOAT":
                attribute.f = float(value)
            case "STRING":
                attribute.s = value if isinstance(value, bytes) else value.encode()
            case "INTS":
                attribute.ints.extend(map(int, value))
            case "FLOATS":
                attribute.floats.extend(map(float, value))
            case "STRINGS":
                attribute.strings.extend(text.encode() for text in value)
            case "TENSOR":
                attribute.t.CopyFrom(tensor_header("", value, raw_data=value.tobytes()))
            case "GRAPH":
                attribute.g.name = f"{label}/{attribute.name}"
                outer = self._home
                # onnxruntime 1.24 to 1.27 cannot load a file in which they inline a branch that has constants.
                self._home = attribute.g if self._in_bodies and attribute.name == "body" else outer
                self._fill(attribute.g, value, [""] * len(value.outputs))
                self._home = outer

    def _name(self, name: Name, fallback: str) -> str:
        if name not in self._names:
            self._names[name] = self._tensor_name(name.hint or fallback)
        return self._names[name]

    def _operand(self, name: Name) -> str:
        if name.weight is None:
            return self._name(name, "const")
        store = self._small_constant if name.weight.nbytes <= SMALL_BYTES else self._large_constant
        return store(name.weight, name.hint or "const", self._home)

    def _small_constant(self, array: Weight, wanted: str, home: Any) -> str:
        data = load(array).tobytes()
        if (key := (home.name, array.dtype, array.shape, data)) not in self._small:
            self._small[key] = self._tensor_name(wanted)
            home.initializer.append(tensor_header(self._small[key], array, raw_data=data))
        return self._small[key]

    def _large_constant(self, array: Weight, wanted: str, home: Any) -> str:
        """It is stored once. If several graphs read it, that is in the main one."""
        if (key := (array.dtype, array.shape, identity(array))) not in self._large:
            self._large[key] = LargeWeight(self._tensor_name(wanted), array, home)
            self.weights.append(self._large[key])
        elif self._large[key].home.name != home.name:
            self._large[key].home = self.graph
        return self._large[key].name

    @staticmethod
    def _describe(info: Any, name: str, type_: TensorType, name_sizes: bool) -> None:
        info.name = name
        tensor = info.type.tensor_type
        tensor.elem_type = ELEMENT_TYPES[dtype_name(type_.dtype)]
        tensor.shape.SetInParent()
        for axis, size in enumerate(type_.shape):
            dimension = tensor.shape.dim.add()
            if isinstance(size, int):
                dimension.dim_value = size
            elif name_sizes:
                readable = all(s.name for s in sizes.symbols(size)) and len(str(size)) <= _LONGEST_DIM_NAME
                dimension.dim_param = str(size) if readable else f"{name}_dim{axis}"
