"""What forms write with. A form says one primitive in LiteRT's built-in operators."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from canon.errors import NoLowering
from canon.formats.base import Lowerings
from canon.formats.litert.known_sizes import LONGEST, KnownSizes
from canon.formats.litert.program import Operator, Subgraph, Tensor, follow_inputs
from canon.ir import weights
from canon.ir.dtypes import FLOAT32, INT32, INT64, Array, DType
from canon.ir.graph import Graph, Node, Origin, Value
from canon.ir.sizes import Size
from canon.ir.types import Shape, TensorType
from canon.primitives.base import as_tuple
from canon.primitives.fused import Quantization

form = Lowerings("LiteRT has no operator")


class Emitter:
    """Collects the operators of one sub-graph."""

    def __init__(self, *, descend: bool = True) -> None:
        """Without `descend`, branches and loop bodies are left empty."""
        self.operators: list[Operator] = []
        # Of the op that is being written.
        self.results: Sequence[TensorType] = ()
        self._origin: Origin | None = None
        self._descend = descend
        # Each is made once, so that a shared weight is stored once.
        self._transposed: dict[tuple[Tensor, tuple[int, ...]], Tensor] = {}
        self._scaled: dict[tuple[Tensor, Quantization], Tensor] = {}
        # For a tensor that is another with its last two axes swapped, that other.
        self.unswapped: dict[Tensor, Tensor] = {}
        self.sizes = KnownSizes(self)

    # Primitives and graphs

    def write(self, node: Node, operands: Sequence[Tensor]) -> tuple[Tensor, ...]:
        self._origin = node.origin
        self.sizes.learn(operands)
        results = self.apply(node.op, operands, [value.type for value in node.outputs])
        self.sizes.learn(results)
        return results

    def apply(self, op: Any, operands: Sequence[Tensor], results: Sequence[TensorType]) -> tuple[Tensor, ...]:
        self.results = results
        return as_tuple(form.apply(op, self, *operands))

    def subgraph(self, graph: Graph, inputs: Sequence[Tensor] | None = None, passed_on: int = 0) -> Subgraph:
        """Write a graph. Its outputs are followed by its last `passed_on` inputs, as a loop's body needs."""
        inputs = list(map(tensor_of, graph.inputs) if inputs is None else inputs)
        if not self._descend:
            return Subgraph(inputs, [], [])
        inner = Emitter()
        inner.sizes.learn(inputs)
        tensors = dict(zip(graph.inputs, inputs[len(inputs) - len(graph.inputs) :], strict=True))
        for node in graph.ordered():
            if node.is_computation:
                results = inner.write(node, [tensors[value] for value in node.inputs])
                tensors.update(zip(node.outputs, results, strict=True))
                for value, tensor in zip(node.outputs, results, strict=True):
                    tensor.name = tensor.name or value.name
                    tensor.content = value.type.content
            elif node.outputs and node.output.is_constant:
                tensors[node.output] = tensor_of(node.output)
        outputs = inner._own_tensors([tensors[value] for value in graph.outputs], inputs)
        subgraph = Subgraph(inputs, outputs + inputs[len(inputs) - passed_on :], inner.operators)
        subgraph.remove_dead()
        return subgraph

    def _own_tensors(self, outputs: Sequence[Tensor], inputs: Sequence[Tensor]) -> list[Tensor]:
        """An output has a name and memory of its own, so it is no constant, no input and no other output.

        One that may be allocated during the run is copied too: LiteRT's Python API cannot read it if it is empty.
        """
        taken, own = set(inputs), []
        late = {y for operator in Subgraph([], [], self.operators).sized_late() for y in operator.outputs}
        for tensor in outputs:
            is_late = tensor in late if follow_inputs(tensor.shape) else tensor.fixed_shape is None
            needs_copy = tensor in taken or tensor.is_static or is_late
            own.append(self.copy(tensor) if needs_copy else tensor)
            taken.add(tensor)
        return own

    # Operators

    @property
    def shape(self) -> tuple[int, ...]:
        """That of the result, for a form that needs it to be fixed."""
        return fixed(self.results[0])

    def op(
        self, code: str, *inputs: Tensor, shape: Shape | None = None, dtype: DType | None = None, **options: Any
    ) -> Tensor:
        """Add an operator. Unless told otherwise, its result has the type of the primitive's."""
        dtype = self.results[0].dtype if dtype is None else dtype
        shape = self.results[0].shape if shape is None else shape
        return self.add(code, inputs, [Tensor(dtype, shape)], **options)[0]

    def add(self, code: str, inputs: Sequence[Tensor], outputs: Sequence[Tensor], **options: Any) -> Sequence[Tensor]:
        self.operators.append(Operator(code, list(inputs), list(outputs), options, self._origin))
        return outputs

    def like(self, x: Tensor, code: str, *inputs: Tensor, **options: Any) -> Tensor:
        """Add an operator whose result has x's type."""
        return self.op(code, *inputs, shape=x.shape, dtype=x.dtype, **options)

    def const(self, values: Any, dtype: DType = INT32) -> Tensor:
        array = np.asarray(values, dtype)
        return Tensor(array.dtype, array.shape, weight=array)

    def cast(self, x: Tensor, dtype: DType) -> Tensor:
        if x.dtype == dtype:
            return x
        if x.weight is not None:
            return Tensor(dtype, x.shape, weight=weights.astype(x.weight, dtype))
        return self.op("CAST", x, shape=x.shape, dtype=dtype)

    def known_sizes(self, x: Tensor) -> list[Size] | None:
        """Give the elements of a computed tensor, if `self.sizes` has them all."""
        if x.content is None or not follow_inputs(x.content):
            return None
        found = [size for size in x.content if size is not None and self.sizes.has(size)]
        cut = [max(-LONGEST, min(size, LONGEST)) if isinstance(size, int) else size for size in found]
        return cut if len(cut) == len(x.content) else None

    def as_sizes(self, x: Tensor) -> Tensor:
        """Give a vector of sizes as int32."""
        known = self.known_sizes(x)
        return self.cast(x, INT32) if known is None else self.sizes.vector(known)

    def shape_of(self, x: Tensor) -> Tensor:
        if x.fixed_shape is not None:
            return self.const(x.shape)
        return self.op("SHAPE", x, shape=(x.rank,), dtype=INT32, output_type=2)

    def copy(self, x: Tensor) -> Tensor:
        twin = self.like(x, "CAST", x) if x.fixed_shape is None else self.like(x, "RESHAPE", x, self.shape_of(x))
        twin.quantization = x.quantization
        return twin

    def reshape(self, x: Tensor, shape: Sequence[Size]) -> Tensor:
        """At most one of the sizes may be dynamic."""
        if x.shape == tuple(shape):
            return x
        spelt = with_gaps(shape)
        if x.weight is not None:
            return replace(x, shape=tuple(shape), weight=weights.reshape(x.weight, spelt))
        if self.sizes.may_change and not shape and x.shape == (1,) and x.dtype in (INT32, INT64):
            # A scalar's shape is an empty tensor, which tflite-runtime 2.14 does not count as a constant.
            return self.op("GATHER", x, self.const(0), shape=(), dtype=x.dtype, axis=0)
        return self.op("RESHAPE", x, self.const(spelt), shape=tuple(shape), dtype=x.dtype)

    def transpose(self, x: Tensor, perm: Sequence[int]) -> Tensor:
        """A weight, even a quantized one, is stored transposed."""
        key = x, tuple(perm)
        if key[1] == tuple(range(x.rank)):
            return x
        if key not in self._transposed:
            self._transposed[key] = self._transpose(*key)
        return self._transposed[key]

    def _transpose(self, x: Tensor, perm: tuple[int, ...]) -> Tensor:
        shape = tuple(x.shape[axis] for axis in perm)
        if x.codes is not None:
            return self.dequantize(self.transpose(x.codes, perm))
        if x.weight is None:
            y = self.op("TRANSPOSE", x, self.const(perm), shape=shape, dtype=x.dtype)
            if perm == (*range(x.rank - 2), x.rank - 1, x.rank - 2):
                self.unswapped[y] = x
            return y
        scaling = x.quantization
        if scaling is not None and scaling.axis is not None:
            scaling = replace(scaling, axis=perm.index(scaling.axis))
        return replace(x, shape=shape, weight=weights.transpose(x.weight, perm), quantization=scaling)

    def scaled(self, codes: Tensor, quantization: Quantization) -> Tensor:
        """Give the tensor that has this quantization. A constant may have several, and what is computed only one."""
        if codes.weight is not None:
            return self._scaled.setdefault((codes, quantization), replace(codes, quantization=quantization))
        codes.quantization = quantization
        return codes

    def dequantize(self, codes: Tensor) -> Tensor:
        floats = Tensor(FLOAT32, codes.shape, codes=None if codes.weight is None else codes)
        return self.add("DEQUANTIZE", [codes], [floats])[0]


def tensor_of(value: Value) -> Tensor:
    return Tensor(value.dtype, value.shape, value.name, value.weight, content=value.type.content)


def with_gaps(shape: Sequence[Size]) -> list[int]:
    return [size if isinstance(size, int) else -1 for size in shape]


def fixed(x: Tensor | TensorType) -> tuple[int, ...]:
    if x.fixed_shape is None:
        raise NoLowering("LiteRT needs a fixed shape here")
    return x.fixed_shape


def known(x: Tensor, what: str) -> Array:
    if x.weight is None:
        raise NoLowering(f"LiteRT needs {what} before the model runs")
    return weights.load(x.weight)
