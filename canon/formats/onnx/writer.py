"""What a primitive's `to_onnx` writes with. It hides the differences between opsets that are mere spelling."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import numpy as np

from canon.errors import Unsupported
from canon.files.onnx_proto import ELEMENT_TYPES
from canon.formats.base import Lowerings
from canon.formats.onnx.signatures import Signature, dtype_name, signature
from canon.ir.dtypes import FLOAT64, INT64, DType, as_dtype
from canon.ir.graph import Graph, Node
from canon.ir.ops import Constant
from canon.ir.types import TensorType
from canon.primitives.base import NoOnnxForm, Primitive, as_tuple
from canon.primitives.onnx import Name as Name


@dataclass(slots=True)
class OnnxNode:
    op_type: str
    inputs: list[Name | None]
    outputs: tuple[Name, ...]
    # Each attribute's ONNX type, such as "INTS", and value.
    attributes: dict[str, tuple[str, Any]]
    label: str
    domain: str = ""


@dataclass
class OnnxGraph:
    inputs: list[Name] = field(default_factory=list)
    nodes: list[OnnxNode] = field(default_factory=list)
    outputs: list[tuple[Name, TensorType]] = field(default_factory=list)


class _Plan(NamedTuple):
    """The dtypes in which an op takes its operands and gives its results, and those that the caller wants."""

    operands: tuple[Any, ...]
    results: tuple[DType, ...]
    wanted: tuple[DType, ...]


class OnnxWriter:
    """Writes by the specification. A target's subclass may narrow the signatures."""

    # Whose kernels `signature` stands for.
    reader = "ONNX"
    signature: staticmethod[[str, int], Signature | None] = staticmethod(signature)
    # What it writes in place of a primitive's `to_onnx`. A target's rules supply them.
    spellings: ClassVar[Lowerings] = Lowerings("ONNX has no op")
    # Whether a weight that only one branch or loop reads lies in that sub-graph, and not in the main graph.
    keeps_weights_in_bodies = False

    @classmethod
    def steps(cls, node: Node, opset: int) -> list[OnnxNode]:
        """Give the ONNX nodes that one op becomes, without those of its sub-graphs, or raise `NoOnnxForm`."""
        writer = cls(opset, descend=False)
        writer.write(node, [Name.of(value) for value in node.inputs])
        return writer.written

    def __init__(self, opset: int, *, descend: bool = True) -> None:
        self.opset = opset
        # The result types of the primitive that is being written.
        self.results: Sequence[TensorType] = ()
        self.domains: dict[str, int] = {}
        self._descend = descend
        self._graph = OnnxGraph()
        self._label = ""

    @property
    def written(self) -> list[OnnxNode]:
        """The nodes of the graph that is being written."""
        return self._graph.nodes

    @property
    def dtypes(self) -> list[DType]:
        return [type_.dtype for type_ in self.results]

    def require(self, opset: int, feature: str) -> None:
        if self.opset < opset:
            raise NoOnnxForm(f"{feature} needs opset {opset}")

    def exact(self, number: float, dtype: DType) -> float:
        """Pass a float attribute, which ONNX stores as float32, if that loses nothing for data of this dtype."""
        if dtype == FLOAT64 and float(np.float32(number)) != number:
            raise NoOnnxForm(f"a float32 attribute cannot hold {number!r}")
        return number

    def const(self, value: Any, dtype: DType = INT64) -> Name:
        array = np.asarray(value).astype(dtype, copy=False)
        return Name(dtype, TensorType(dtype, array.shape), array)

    def cast(self, x: Name, dtype: DType) -> Name:
        if x.dtype == dtype:
            return x
        if x.weight is not None and x.weight.size <= 1024:
            return self.const(x.constant, dtype)
        cast = self._signature("Cast")
        for side in (x.dtype, dtype):
            if dtype_name(side) not in cast.types["T1"]:
                raise NoOnnxForm(f"opset {self.opset} cannot cast {side.name}")
        (result,) = self._add("Cast", [x], [dtype], {"to": ("INT", ELEMENT_TYPES[dtype_name(dtype)])})
        return result

    def node(self, op_type: str, /, *inputs: Name | None, dtype: DType | None = None, **attributes: Any) -> Name:
        """Write a standard op with one result. See `nodes`."""
        return self.nodes(op_type, *inputs, dtypes=None if dtype is None else [dtype], **attributes)[0]

    def nodes(
        self,
        op_type: str,
        /,
        *inputs: Name | None,
        count: int = 1,
        dtypes: Sequence[DType] | None = None,
        **attributes: Any,
    ) -> tuple[Name, ...]:
        """Write a standard op, or raise `NoOnnxForm` if this opset lacks it or one of the attributes.

        An input or attribute that is None is left out. An attribute that this opset takes as an input, such
        as `axes`, is passed so. An input for whose dtype there is no kernel is widened, if that loses
        nothing, and the results are narrowed again. `dtypes` is needed only where the inputs do not decide them.
        """
        form = self._signature(op_type)
        operands, encoded = self._place(op_type, form, list(inputs), attributes)
        if encoded and any(kind == "GRAPH" for kind, _ in encoded.values()):
            return self._add(op_type, operands, dtypes or (), encoded)
        given = tuple([None if operand is None else operand.dtype for operand in operands])
        plan = _plan(form, given, count, None if dtypes is None else tuple(dtypes))
        if isinstance(plan, np.dtype):
            raise NoOnnxForm(f"{self.reader} has no {op_type} for {plan.name} at opset {self.opset}")
        if plan.operands != given:
            operands = [x and self.cast(x, carrier) for x, carrier in zip(operands, plan.operands, strict=True)]
        results = self._add(op_type, operands, plan.results, encoded)
        return results if plan.results == plan.wanted else tuple(map(self.cast, results, plan.wanted))

    def custom(
        self, domain: str, op_type: str, inputs: Sequence[Name | None], attributes: Mapping[str, Any], version: int = 1
    ) -> tuple[Name, ...]:
        """Write an op of another domain, unchecked, whose results are those of the primitive."""
        self.domains[domain] = max(version, self.domains.get(domain, 0))
        encoded = {name: (_attribute_type(value), value) for name, value in attributes.items() if value is not None}
        return self._add(op_type, list(inputs), self.dtypes, encoded, domain)

    def subgraph(self, graph: Graph, captured: Sequence[Name], leading: Sequence[TensorType] = ()) -> OnnxGraph:
        """Write a graph whose last inputs are these outer tensors, after any `leading` inputs that it ignores."""
        if not self._descend:
            return OnnxGraph()
        outer = self._graph, self.results, self._label
        self._graph = written = OnnxGraph([Name(type_.dtype, type_) for type_ in leading])
        own = [Name.of(value) for value in graph.inputs[: len(graph.inputs) - len(captured)]]
        written.inputs += own
        names = dict(zip(graph.inputs, [*own, *captured], strict=True))
        for node in graph.ordered():
            if type(node.op) is Constant:
                names[node.output] = Name.of(node.output)
            elif node.is_computation:
                names.update(zip(node.outputs, self.write(node, [names[v] for v in node.inputs]), strict=True))
        written.outputs = [(names[value], value.type) for value in graph.outputs]
        self._graph, self.results, self._label = outer
        return written

    def write(self, node: Node, operands: Sequence[Name]) -> tuple[Name, ...]:
        if not isinstance(node.op, Primitive):
            raise Unsupported(f"{node.op.kind} is a frontend op", "call canon.canonicalize(graph) first")
        self.results = [value.type for value in node.outputs]
        self._label = node.origin.label if node.origin else node.op.kind
        lowering = self.spellings.find(type(node.op)) or type(node.op).to_onnx
        results: tuple[Name, ...] = as_tuple(lowering(node.op, self, *operands))
        for name, value in zip(results, node.outputs, strict=True):
            if name.dtype != value.dtype:
                raise TypeError(f"the ONNX form of {node.op.kind} gives {name.dtype}, and its type rule {value.type}")
            name.type, name.hint = value.type, name.hint or value.name
        return results

    def _signature(self, op_type: str) -> Signature:
        if (form := self.signature(op_type, self.opset)) is None:
            lacking = "ONNX" if signature(op_type, self.opset) is None else self.reader
            raise NoOnnxForm(f"{lacking} has no {op_type} at opset {self.opset}")
        return form

    def _place(
        self, op_type: str, form: Signature, operands: list[Name | None], attributes: dict[str, Any]
    ) -> tuple[list[Name | None], dict[str, tuple[str, Any]]]:
        encoded = {}
        for name, value in attributes.items():
            if value is None:
                continue
            if name in form.attributes:
                encoded[name] = form.attributes[name], value
            elif name in (input_names := [each for each, _ in form.inputs]):
                position = input_names.index(name)
                operands += [None] * (position + 1 - len(operands))
                operands[position] = self.const(value)
            elif name.startswith("__"):  # ONNX leaves such names to the tools that read the file.
                encoded[name] = _attribute_type(value), value
            else:
                raise NoOnnxForm(f"{op_type} has no {name!r} at opset {self.opset}")
        while operands and operands[-1] is None:
            operands.pop()
        return operands, encoded

    def _add(
        self,
        op_type: str,
        inputs: list[Name | None],
        dtypes: Sequence[DType],
        attributes: dict[str, tuple[str, Any]],
        domain: str = "",
    ) -> tuple[Name, ...]:
        source = inputs[0].source if op_type in ("Cast", "Transpose") and inputs[0] else op_type
        outputs = tuple([Name(dtype, source=source) for dtype in dtypes])
        self._graph.nodes.append(OnnxNode(op_type, inputs, outputs, attributes, self._label, domain))
        return outputs


@functools.lru_cache(maxsize=1024)
def _plan(form: Signature, given: tuple[Any, ...], count: int, dtypes: tuple[DType, ...] | None) -> _Plan | DType:
    """Give the plan for operands of these dtypes, or else the dtype that the op cannot take."""
    own: dict[str, DType] = {}
    carriers: dict[str, DType] = {}
    operands = list(given)
    for position, dtype in enumerate(given):
        if dtype is not None:
            parameter = form.input_parameter(position)
            if (carrier := form.carrier(parameter, dtype)) is None:
                return as_dtype(dtype)
            own[parameter] = dtype
            carriers[parameter] = operands[position] = carrier
    parameters = [form.output_parameter(i) for i in range(count if dtypes is None else len(dtypes))]
    wanted = dtypes or [own[p] if p in own else _only(form, p) for p in parameters]
    results = [carriers.get(p, dtype) for p, dtype in zip(parameters, wanted, strict=True)]
    return _Plan(tuple(operands), tuple(results), tuple(wanted))


def _only(form: Signature, parameter: str) -> DType:
    if len(form.types[parameter]) != 1:
        raise TypeError(f"the inputs of {form.version} do not decide its result's dtype: pass it")
    return as_dtype(form.types[parameter][0])


def _attribute_type(value: Any) -> str:
    if isinstance(value, list | tuple):
        floats = [item for item in value if isinstance(item, float)]
        return _attribute_type((floats or value or [0])[0]) + "S"
    kinds = ((int, "INT"), (float, "FLOAT"), (str | bytes, "STRING"), (np.ndarray, "TENSOR"))
    for class_, kind in kinds:
        if isinstance(value, class_):
            return kind
    raise Unsupported(f"an ONNX attribute cannot hold {value!r}")
