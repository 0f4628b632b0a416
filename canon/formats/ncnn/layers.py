"""Adds layers to a net. What is here knows blobs, and nothing of the model's graph."""

from __future__ import annotations

from collections.abc import Collection, Sequence

import numpy as np

from canon.analysis.axes import around, resized
from canon.errors import NoLowering
from canon.formats.ncnn.expressions import Expressions
from canon.formats.ncnn.net import MAX_RANK, Blob, Layer, Params, Stored, by_axis
from canon.ir import sizes
from canon.ir.sizes import Size
from canon.ir.types import Shape, broadcast_shapes
from canon.ir.weights import Weight

# The operations of UnaryOp, BinaryOp and Reduction, by their numbers. Only those that old releases have are
# listed, since ncnn passes over an unknown one without an error.
UNARY = {
    "abs": 0,
    "neg": 1,
    "floor": 2,
    "ceil": 3,
    "square": 4,
    "sqrt": 5,
    "exp": 7,
    "log": 8,
    "sin": 9,
    "cos": 10,
    "tan": 11,
    "asin": 12,
    "acos": 13,
    "atan": 14,
    "round": 18,
    "trunc": 19,
}
_BINARY = {"add": 0, "sub": 1, "mul": 2, "div": 3, "max": 4, "min": 5, "pow": 6}
_REVERSED = _BINARY | {"sub": 7, "div": 8, "pow": 9}
_REDUCTIONS = {"sum": 0, "mean": 3, "max": 4, "min": 5, "prod": 6}
# A constant this large is a weight, which may be stored halved.
_WEIGHT_ELEMENTS = 1024


class LayerWriter:
    def __init__(self, without_depth: Collection[str]) -> None:
        """These kinds of layers never get a blob of four axes."""
        self.without_depth = without_depth
        self.written: list[Layer] = []
        # What new layers are named after.
        self.label = ""
        # The first blob that has each size on one of its axes. A later one may be left out by a fusion.
        self._holders: dict[Size, Blob] = {}
        self._views: dict[tuple[Blob, Shape], Blob] = {}
        # Dynamic sizes, as the blobs of one element that hold them.
        self._numbers: dict[Size, Blob] = {}

    def layer(
        self,
        kind: str,
        inputs: Sequence[Blob],
        shape: Shape,
        params: Params | None = None,
        stored: Sequence[Stored] = (),
    ) -> Blob:
        (result,) = self.layer_of_many(kind, inputs, [shape], params, stored)
        return result

    def layer_of_many(
        self,
        kind: str,
        inputs: Sequence[Blob],
        shapes: Sequence[Shape],
        params: Params | None = None,
        stored: Sequence[Stored] = (),
    ) -> list[Blob]:
        layer = Layer(kind, list(inputs), params or {}, list(stored), label=self.label)
        self.written.append(layer)
        for shape in shapes:
            if len(shape) > MAX_RANK:
                raise NoLowering(f"it needs {len(shape)} axes, and a blob has at most {MAX_RANK}")
            blob = layer.add_output(shape)
            for size in shape:
                self._holders.setdefault(size, blob)
        return layer.outputs

    def sized_layer(self, kind: str, x: Blob, shape: Shape, params: Params, lists: dict[int, Sequence[Size]]) -> Blob:
        """Add a layer some of whose parameters are lists of sizes, which it works out as it runs."""
        expressions = Expressions(x, self._holders, self.ones)
        formulas = {key: expressions.spell(values) for key, values in lists.items()}
        result = self.layer(kind, [x], shape, {**params, **formulas})
        result.layer.inputs += expressions.blobs[1:]
        return result

    # Sources

    def constant(self, weight: Weight) -> Blob:
        is_weight = weight.size >= _WEIGHT_ELEMENTS
        params = by_axis(weight.shape) | ({21: 0} if is_weight else {})
        return self.layer("MemoryData", [], weight.shape, params, [Stored(weight, tagged=is_weight)])

    def ones(self, count: Size) -> Blob:
        if isinstance(count, int):
            return self.constant(np.ones(count))
        row = self.sized_layer("Interp", self.constant(np.ones((1, 1))), (1, count), {0: 1}, {9: [count]})
        return self.view(row, (count,))

    def ramp(self, count: Size) -> Blob:
        """0, 1, ... up to but without the count."""
        if isinstance(count, int):
            return self.constant(np.arange(count))
        return self.binary("sub", self.layer("CumulativeSum", [self.ones(count)], (count,)), 1)

    def number(self, size: Size, rank: int = 1) -> Blob:
        """Give a size as a blob of one element. No layer reads out a size, so this counts that many ones."""
        if isinstance(size, int):
            return self.constant(np.full((1,) * rank, size))
        if size not in self._numbers:
            # No blob may be empty.
            above, below = (sizes.maximum(part, 0) + 1 for part in (size, -size))
            counts = [self.reduce("sum", self.ones(count), [0]) for count in (above, below)]
            self._numbers[size] = self.binary("sub", *counts)
        return self.view(self._numbers[size], (1,) * rank)

    # Arithmetic

    def unary(self, name: str, x: Blob) -> Blob:
        return self.layer("UnaryOp", [x], x.shape, {0: UNARY[name]})

    def binary(self, name: str, x: Blob | float, y: Blob | float) -> Blob:
        """Two blobs must have one rank: otherwise ncnn guesses which axes go together."""
        if not isinstance(x, Blob):
            assert isinstance(y, Blob)
            return self.layer("BinaryOp", [y], y.shape, {0: _REVERSED[name], 1: 1, 2: float(x)})
        if not isinstance(y, Blob):
            return self.layer("BinaryOp", [x], x.shape, {0: _BINARY[name], 1: 1, 2: float(y)})
        assert x.rank == y.rank
        return self.layer("BinaryOp", [x, y], broadcast_shapes(x.shape, y.shape), {0: _BINARY[name]})

    def each(self, kind: str, x: Blob, params: Params | None = None, stored: Sequence[Stored] = ()) -> Blob:
        """Add a layer that treats all elements alike."""
        if x.rank == MAX_RANK and kind in self.without_depth:
            return self.view(self.each(kind, self.view(x, (sizes.product(x.shape),)), params, stored), x.shape)
        return self.layer(kind, [x], x.shape, params, stored)

    def exceeds(self, x: Blob, bound: float = 0) -> Blob:
        """Give 1 where x is above the bound, and 0 elsewhere, as for NaN."""
        return self.each("Threshold", x, {0: float(bound)})

    def is_nonzero(self, x: Blob) -> Blob:
        """NaN gives 0."""
        return self.exceeds(self.unary("abs", x))

    def reduce(self, how: str, x: Blob, axes: Sequence[int]) -> Blob:
        """The axes are kept."""
        shape = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
        return self.layer("Reduction", [x], shape, {0: _REDUCTIONS[how], 1: 0, 3: list(axes), 4: 1, 5: 1})

    # Movement

    def view(self, x: Blob, shape: Shape) -> Blob:
        """Give the same elements, in the same order, in another shape."""
        if x.shape != shape:
            x = x.viewed
        if x.shape == shape:
            return x
        if (x, shape) not in self._views:
            self._views[x, shape] = self._reshape(x, shape)
        return self._views[x, shape]

    def _reshape(self, x: Blob, shape: Shape) -> Blob:
        spelt = [size if isinstance(size, int) else -1 for size in shape]
        if spelt.count(-1) <= 1 and len(shape) <= MAX_RANK:
            return self.layer("Reshape", [x], shape, by_axis(spelt))
        return self.sized_layer("Reshape", x, shape, {}, {6: shape[::-1]})

    def concat(self, parts: Sequence[Blob], axis: int) -> Blob:
        total: Size = sum(part.shape[axis] for part in parts)
        return self.layer("Concat", parts, resized(parts[0].shape, axis, total), {0: axis})

    def crop(self, x: Blob, axis: int, start: Size, count: Size) -> Blob:
        """Take neighbouring elements, all of which must exist."""
        if start == 0 and count == x.shape[axis]:
            return x
        shape, stop = resized(x.shape, axis, count), start + count
        # A bound below 0 counts from the end, and so does a stop of 0. But -233 means that there is none.
        first, last = (bound if isinstance(bound, int) else bound - x.shape[axis] for bound in (start, stop))
        if isinstance(first, int) and isinstance(last, int) and -233 not in (first, last):
            return self.layer("Crop", [x], shape, {9: [first], 10: [last], 11: [axis]})
        return self.sized_layer("Crop", x, shape, {}, {19: [start], 20: [stop], 21: [axis]})

    def broadcast(self, x: Blob, shape: Shape) -> Blob:
        """Repeat the axes of size 1, to a shape of the same rank."""
        for axis, size in reversed(list(enumerate(shape))):
            if x.shape[axis] == size:
                continue
            if isinstance(size, int) and x.shape[axis] == 1:
                x = self._tile(x, axis, size)
            else:
                x = self.binary("mul", x, self.view(self.ones(size), resized((1,) * x.rank, axis, size)))
        return x

    def _tile(self, x: Blob, axis: int, count: int) -> Blob:
        shape = resized(x.shape, axis, count)
        if x.rank == MAX_RANK and axis == 1 and "Tile" in self.without_depth:
            return self.view(self._tile(self.view(x, around(x.shape, axis)), axis, count), shape)
        return self.layer("Tile", [x], shape, {0: axis, 1: count})
