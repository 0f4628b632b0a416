"""Turns primitives into layers.

A value's blob has the value's elements in their order, but in whatever shape its layer gave. Each lowering asks for
the shape that its own layer needs. So a reshape costs nothing until then, the batch is one more axis of size 1 that
none asks for, wherever it has moved, and a tensor may have any rank as long as each op needs only four axes at once.
Every blob holds float32: a bool is 0 or 1, and an integer is a whole number.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from canon.analysis.axes import AxisGroups, at_rank, resized
from canon.errors import NoLowering, Unsupported
from canon.formats.base import Lowerings
from canon.formats.ncnn.layers import LayerWriter
from canon.formats.ncnn.net import Blob
from canon.ir import weights
from canon.ir.graph import Node, Value
from canon.ir.sizes import Size, symbols
from canon.ir.types import Shape
from canon.ir.weights import Weight
from canon.primitives.base import as_tuple

# Each gives a blob for each result.
lowering = Lowerings("ncnn has no layer")


class NcnnWriter(LayerWriter):
    # The op that is being written.
    node: Node

    def __init__(self, without_depth: Collection[str]) -> None:
        super().__init__(without_depth)
        self.blobs: dict[Value, Blob] = {}
        self._expansions: dict[tuple[Value, Shape], Blob] = {}

    @property
    def result(self) -> Value:
        return self.node.output

    @contextmanager
    def writing(self, node: Node, label: str) -> Iterator[None]:
        """Name new layers after this label, and lay each refusal at this node."""
        self.node, self.label = node, label
        try:
            yield
        except Unsupported as error:
            refusal = NoLowering(error.message)
            refusal.node = node
            raise refusal from error

    def write(self, node: Node) -> None:
        if not all(map(is_sizes, node.outputs)):
            with self.writing(node, node.origin.label if node.origin else ""):
                results = as_tuple(lowering.apply(node.op, self, *node.inputs))
            self.blobs.update(zip(node.outputs, results, strict=True))

    def blob(self, value: Value, shape: Shape | None = None) -> Blob:
        """Give a value in this shape, or else in the one that costs nothing."""
        if value in self.blobs:
            return self.view(self.blobs[value], shape or self.blobs[value].shape)
        shape = shape or AxisGroups.along(value.shape).shape(value.shape)
        if value.weight is not None:
            return self.constant(weights.reshape(value.weight, fixed(shape, "a constant's sizes")))
        if is_sizes(value):
            numbers = [self.number(size) for size in self.sizes(value)]
            self.blobs[value] = numbers[0] if len(numbers) == 1 else self.concat(numbers, 0)
            return self.blob(value, shape)
        return self._unwritten(value, shape)

    def along(self, value: Value, axis: int) -> tuple[Blob, int]:
        """Give a blob in which this axis of a value stands alone, and its place there."""
        frame = AxisGroups.along(value.shape, [axis])
        return self.blob(value, frame.shape(value.shape)), frame.axis(axis)

    def expanded(self, value: Value, shape: Shape) -> Blob:
        """Give a value broadcast to a tensor of this shape. One mask may serve every layer of attention."""
        if (value, shape) not in self._expansions:
            self._expansions[value, shape] = self._expand(value, shape)
        return self._expansions[value, shape]

    def _expand(self, value: Value, shape: Shape) -> Blob:
        own = at_rank(value.shape, len(shape))
        blob = self.blob(value)
        for axis, size in reversed(list(enumerate(shape))):
            if own[axis] != size:
                frame, grown = AxisGroups.along(own, [axis]), resized(own, axis, size)
                blob, own = self.broadcast(self.view(blob, frame.shape(own)), frame.shape(grown)), grown
        return blob

    def _unwritten(self, value: Value, shape: Shape) -> Blob:
        raise KeyError(value)

    def weight(self, value: Value, what: str) -> Weight:
        if value.weight is None:
            raise NoLowering(f"ncnn needs {what} to be constant")
        return value.weight

    def bias(self, value: Value | None) -> Weight | None:
        return None if value is None else self.weight(value, "a bias")

    def sizes(self, value: Value) -> list[Size]:
        if value.type.content is None or not is_sizes(value):
            raise NoLowering("ncnn has no sizes or bounds that depend on data")
        return [size for size in value.type.content if size is not None]


class LoneOpWriter(NcnnWriter):
    """Tries one op alone, to learn whether it has a lowering."""

    def write(self, node: Node) -> None:
        # Stands for the model's inputs, from which each dynamic size follows.
        for size in {size for value in node.graph.inputs for size in value.shape if not isinstance(size, int)}:
            self.layer("Input", [], (size,))
        super().write(node)

    def _unwritten(self, value: Value, shape: Shape) -> Blob:
        return self.layer("Input", [], shape)


def is_sizes(value: Value) -> bool:
    """Tell whether a tensor only holds numbers and sizes of the inputs. Layers take those as parameters."""
    content = value.type.content
    return content is not None and all(size is not None and follows_from_inputs(size) for size in content)


def follows_from_inputs(size: Size) -> bool:
    return all(symbol.name is not None for symbol in symbols(size))


def number(value: Value) -> float | None:
    """Give the number that a constant of one element holds, if it is finite, as a parameter must be."""
    if value.weight is None or value.weight.size != 1:
        return None
    scalar = float(weights.load(value.weight).item())
    return scalar if math.isfinite(scalar) else None


def fixed(values: Sequence[Any], what: str) -> list[int]:
    if not all(isinstance(size, int) for size in values):
        raise NoLowering(f"ncnn needs {what} to be fixed")
    return list(values)
