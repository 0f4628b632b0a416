"""Short forms. They take negative axes, plain numbers and symbolic sizes, which primitives do not."""

from __future__ import annotations

import builtins
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, TypeAlias

import numpy as np

from canon.builder.arithmetic import Arithmetic
from canon.errors import InvalidOp
from canon.ir import sizes
from canon.ir.dtypes import FLOAT32, INT64, Array, DType, as_dtype, is_inexact
from canon.ir.graph import Value
from canon.ir.sizes import Expr, Size
from canon.ir.types import Shape, TensorType, normalize_axis
from canon.primitives import elementwise as ew
from canon.primitives.base import Primitive, as_tuple
from canon.primitives.custom import Custom
from canon.primitives.indexing import Gather, GatherElements, GatherND, NonZero, ScatterND, TopK
from canon.primitives.linalg import Gemm, MatMul
from canon.primitives.reduce import ArgReduce, CumSum, Reduce, Reduction, Softmax
from canon.primitives.require import Require
from canon.primitives.shape import Expand, Range, Reshape, Squeeze, Tile, Transpose, Unsqueeze, resolve_shape
from canon.primitives.slicing import Concat, Pad, Slice, Split

# Whatever is not a Value takes the dtype of the Value beside it.
Operand: TypeAlias = Value | Expr | float | np.generic | Array

_END = 2**63 - 1


def _unary(primitive: type[Primitive]) -> Callable[[Any, Value], Value]:
    return lambda b, x: b.create_base_op(primitive, [x])


def _binary(primitive: type[Primitive]) -> Callable[[Any, Operand, Operand], Value]:
    return lambda b, x, y: b.create_base_op(primitive, b.operands(x, y))


def constant_target(source: Shape, target: Shape) -> list[int] | None:
    """Spell a reshape's target with numbers alone, 0 for "as it is" and -1 for "the rest", if that can be done."""
    spelt: list[Size] = []
    for axis, size in enumerate(target):
        is_kept = source[axis : axis + 1] == (size,)
        if size == 0:
            spelt.append(0 if is_kept else -1)
        else:
            spelt.append(0 if is_kept and isinstance(size, Expr) else size)
    open_axes = [axis for axis, size in enumerate(spelt) if isinstance(size, Expr) or size == -1]
    closed = [size for axis, size in enumerate(target) if axis not in open_axes]
    # Beside an empty axis, "the rest" could be anything.
    if len(open_axes) > 1 or (open_axes and 0 in closed):
        return None
    return [-1 if isinstance(size, Expr) else size for size in spelt]


def added_ones(short: Shape, long: Shape) -> list[int] | None:
    """Give the axes at which `long` has a 1 more than `short`, if they differ in nothing else."""
    rest, ones = list(short), []
    for axis, size in enumerate(long):
        if rest[:1] == [size]:
            rest.pop(0)
        elif size == 1:
            ones.append(axis)
        else:
            return None
    return None if rest else ones


class Forms(Arithmetic):
    # Numbers

    def tensor(self, x: Operand, dtype: DType) -> Value:
        """Give a number, array, size or value as a value of this dtype."""
        if isinstance(x, Expr):
            x = self.squeeze(self.size_tensor([x]), [0])
        return self.create_cast(x, dtype) if isinstance(x, Value) else self.create_const(x, dtype)

    def scalar(self, x: Operand, dtype: DType) -> Value:
        """Give a number, or a tensor of one element, as a 0-d value of this dtype."""
        return self.reshape(self.tensor(x, dtype), ())

    def operands(self, *operands: Operand) -> list[Value]:
        """Give numbers the dtype of the first value among them. Values are left as they are."""
        dtype = next((x.dtype for x in operands if isinstance(x, Value)), INT64)
        if not is_inexact(dtype) and any(isinstance(x, float) and not x.is_integer() for x in operands):
            raise InvalidOp(f"a fraction cannot be combined with {dtype.name}")
        return [x if isinstance(x, Value) else self.tensor(x, dtype) for x in operands]

    def create_cast(self, x: Value, dtype: DType | str) -> Value:
        return self.create_base_op(ew.Cast, [x], dtype=as_dtype(dtype))

    def full(self, shape: Sequence[Size], fill: Operand, dtype: DType) -> Value:
        return self.expand(self.scalar(fill, dtype), shape)

    def arange(self, start: Size, stop: Size | None = None, step: Size = 1, dtype: DType = INT64) -> Value:
        bounds = (0, start, step) if stop is None else (start, stop, step)
        return self.create_cast(self.create_base_op(Range, [self.scalar(bound, INT64) for bound in bounds]), dtype)

    # Element by element

    add, sub, mul, div = map(_binary, (ew.Add, ew.Sub, ew.Mul, ew.Div))
    floor_divide, mod, pow = map(_binary, (ew.FloorDiv, ew.Mod, ew.Pow))
    maximum, minimum = map(_binary, (ew.Max, ew.Min))
    equal, less, less_equal = map(_binary, (ew.Equal, ew.Less, ew.LessOrEqual))
    logical_and, logical_or = map(_binary, (ew.And, ew.Or))
    logical_not, neg, abs, sign = map(_unary, (ew.Not, ew.Neg, ew.Abs, ew.Sign))
    floor, ceil, round = map(_unary, (ew.Floor, ew.Ceil, ew.Round))
    sqrt, exp, log, sin, cos = map(_unary, (ew.Sqrt, ew.Exp, ew.Log, ew.Sin, ew.Cos))
    tanh, erf, sigmoid = map(_unary, (ew.Tanh, ew.Erf, ew.Sigmoid))
    relu = _unary(ew.Relu)

    def where(self, condition: Value, x: Operand, y: Operand) -> Value:
        return self.create_base_op(ew.Where, [condition, *self.operands(x, y)])

    def clip(self, x: Value, low: Operand, high: Operand) -> Value:
        return self.create_base_op(ew.Clip, self.operands(x, low, high))

    # Products and reductions

    matmul = _binary(MatMul)

    def create_gemm(self, x: Value, y: Value, bias: Value | None = None, **attributes: Any) -> Value:
        """alpha * x @ y + beta * bias. The attributes are `transpose_x`, `transpose_y`, `alpha` and `beta`."""
        return self.create_base_op(Gemm, [x, y] if bias is None else [x, y, bias], **attributes)

    def create_softmax(self, x: Value, axis: int = -1, *, log: bool = False) -> Value:
        return self.create_base_op(Softmax, [x], axis=normalize_axis(axis, x.rank), log=log)

    def reduce(self, how: Reduction, x: Value, axes: Iterable[int] | None = None, keepdims: bool = False) -> Value:
        """Reduce the listed axes, or all of them for None."""
        listed = range(x.rank) if axes is None else axes
        return self.create_base_op(Reduce, [x], how=how, axes=_sorted_axes(listed, x.rank), keepdims=keepdims)

    def arg_reduce(self, how: Literal["max", "min"], x: Value, axis: int, keepdims: bool = False) -> Value:
        return self.create_base_op(ArgReduce, [x], how=how, axis=normalize_axis(axis, x.rank), keepdims=keepdims)

    def cumsum(self, x: Value, axis: int, *, exclusive: bool = False, reverse: bool = False) -> Value:
        return self.create_base_op(CumSum, [x], axis=normalize_axis(axis, x.rank), exclusive=exclusive, reverse=reverse)

    def top_k(self, x: Value, k: Size, axis: int = -1, *, largest: bool = True) -> tuple[Value, Value]:
        """ONNX forbids a k of 0, so one that may be 0 asks for an element, padding if need be, and drops it."""
        op = TopK(axis=normalize_axis(axis, x.rank), largest=largest)
        if sizes.at_most(1, k) or sizes.at_most(k, -1):
            values, indices = as_tuple(self.create_base_op(op, [x, self.size_tensor([k])]))
            return values, indices
        padded = self.pad(x, {axis: (0, sizes.maximum(1 - x.shape[axis], 0))})
        results = as_tuple(self.create_base_op(op, [padded, self.size_tensor([sizes.maximum(k, 1)])]))
        values, indices = (self.slice(result, {axis: builtins.slice(k)}) for result in results)
        for result in (values, indices):
            result.type = result.type.with_size(op.axis, k)
        return values, indices

    def custom(
        self,
        domain: str,
        op_type: str,
        inputs: Sequence[Value],
        results: Sequence[TensorType],
        attributes: Mapping[str, Any] | None = None,
        *,
        version: int = 1,
        meaning: Callable[..., Any] | None = None,
    ) -> tuple[Value, ...]:
        """Add an ONNX op of another domain, with these result types. `meaning` lets the interpreter run it."""
        if domain in ("", "ai.onnx"):
            raise InvalidOp("a custom op needs a domain of its own; for a standard op, write a Primitive")
        settings = tuple(sorted((attributes or {}).items()))
        types = tuple(type_.with_shape(type_.shape) for type_ in results)
        op = Custom(domain=domain, op_type=op_type, version=version, settings=settings, results=types, meaning=meaning)
        return as_tuple(self.create_base_op(op, inputs))

    # Assumptions

    def require(self, x: Value, holds: Value, assumption: str) -> Value:
        """Give x, in a run that fails unless all of `holds` is true."""
        is_negation = type(holds.producer.op) is ew.Not
        breached = holds.producer.inputs[0] if is_negation else self.logical_not(holds)
        breaches = self.reduce("sum", self.create_cast(breached, FLOAT32))
        return self.create_base_op(Require, [x, self.create_cast(breaches, INT64)], assumption=assumption)

    def require_at_least(self, x: Value, size: Size, least: Size, assumption: str) -> Value:
        """Give x, in a run that fails if `size` is below `least`. What is known beforehand costs no op."""
        breaches = sizes.maximum(least - size, 0)
        return self.create_base_op(Require, [x, self.scalar(breaches, INT64)], assumption=assumption)

    def require_equal(self, x: Value, size: Size, wanted: Size, assumption: str) -> Value:
        """Give x, in a run that fails unless the two sizes are equal."""
        return self.require_at_least(x, 0, sizes.maximum(size - wanted, wanted - size), assumption)

    # Shapes

    def reshape(self, x: Value, shape: Sequence[Size]) -> Value:
        """Give x this shape, in which one size may be -1. A 0 is a size like any other."""
        target = resolve_shape(x.shape, shape)
        if target == x.shape:
            return x
        if (spelt := constant_target(x.shape, target)) is not None:
            result = self.create_base_op(Reshape, [x, self.size_tensor(spelt)])
            if not result.is_constant:  # The -1 may stand for a size that is better known.
                exact = [want if isinstance(want, int) else got for want, got in zip(target, result.shape, strict=True)]
                result.type = replace(result.type, shape=tuple(exact))
        elif (ones := added_ones(x.shape, target)) is not None:
            result = self.unsqueeze(x, ones)
        elif (ones := added_ones(target, x.shape)) is not None:
            result = self.squeeze(x, ones)
        else:
            result = self.create_base_op(Reshape, [x, self.size_tensor(target)], allow_zero=True)
        return result

    def flatten(self, x: Value) -> Value:
        return self.reshape(x, [-1])

    def squeeze(self, x: Value, axes: Iterable[int]) -> Value:
        return self.create_base_op(Squeeze, [x], axes=_sorted_axes(axes, x.rank))

    def unsqueeze(self, x: Value, axes: Iterable[int]) -> Value:
        """Insert axes of size 1 at these positions of the result."""
        axes = list(axes)
        return self.create_base_op(Unsqueeze, [x], axes=_sorted_axes(axes, x.rank + len(axes)))

    def transpose(self, x: Value, perm: Iterable[int]) -> Value:
        return self.create_base_op(Transpose, [x], perm=tuple(normalize_axis(axis, x.rank) for axis in perm))

    def swap_axes(self, x: Value, first: int, second: int) -> Value:
        i, j = normalize_axis(first, x.rank), normalize_axis(second, x.rank)
        return self.transpose(x, [{i: j, j: i}.get(axis, axis) for axis in range(x.rank)])

    def move_axis(self, x: Value, source: int, destination: int) -> Value:
        perm = list(range(x.rank))
        perm.insert(normalize_axis(destination, x.rank), perm.pop(normalize_axis(source, x.rank)))
        return self.transpose(x, perm)

    def expand(self, x: Value, shape: Sequence[Size]) -> Value:
        """Broadcast x against a shape."""
        aligned = (None,) * (len(shape) - x.rank) + x.shape[max(x.rank - len(shape), 0) :]
        # A dynamic size that x already has need not be computed.
        needed = [
            1 if isinstance(size, Expr) and size == own else size for size, own in zip(shape, aligned, strict=True)
        ]
        return self.create_base_op(Expand, [x, self.size_tensor(needed)])

    def tile(self, x: Value, repeats: Sequence[Size]) -> Value:
        return self.create_base_op(Tile, [x, self.size_tensor(repeats)])

    # Cutting and joining

    def concat(self, parts: Sequence[Value], axis: int) -> Value:
        if not parts:
            raise InvalidOp("there is nothing to join")
        return self.create_base_op(Concat, parts, axis=normalize_axis(axis, parts[0].rank))

    def stack(self, parts: Sequence[Value], axis: int = 0) -> Value:
        return self.concat([self.unsqueeze(part, [axis]) for part in parts], axis)

    def split(self, x: Value, sections: Sequence[Size], axis: int) -> list[Value]:
        """Cut x into consecutive parts of these sizes."""
        axis = normalize_axis(axis, x.rank)
        fixed = tuple(section for section in sections if isinstance(section, int))
        if len(fixed) == len(sections):
            return list(as_tuple(self.create_base_op(Split, [x], axis=axis, sections=fixed)))
        edges = itertools.pairwise([0, *itertools.accumulate(sections)])
        return [self.slice(x, {axis: builtins.slice(start, stop)}) for start, stop in edges]

    def slice(self, x: Value, cuts: Mapping[int, builtins.slice]) -> Value:
        """Apply a Python slice, whose bounds may be symbolic, to each of the given axes."""
        rows = []
        for axis, cut in sorted((normalize_axis(axis, x.rank), cut) for axis, cut in cuts.items()):
            step = 1 if cut.step is None else cut.step
            first, last = (-1, -_END) if sizes.at_most(step, -1) else (0, _END)
            to_the_end = cut.stop is None or (isinstance(cut.stop, Expr) and cut.stop == x.shape[axis] and step == 1)
            row = (axis, first if cut.start is None else cut.start, last if to_the_end else cut.stop, step)
            if row[1:] != (0, _END, 1):
                rows.append(row)
        if not rows:
            return x
        axes, *bounds = zip(*rows, strict=True)
        return self.create_base_op(Slice, [x, *map(self.size_tensor, bounds)], axes=axes)

    def index(self, x: Value, key: Any) -> Value:
        """x[key], for numpy's basic indexing: sizes, slices, None and one ellipsis."""
        items = list(key) if isinstance(key, tuple) else [key]
        gap = next((i for i, item in enumerate(items) if item is ...), len(items))
        named = sum(item is not None and item is not ... for item in items)
        items[gap : gap + 1] = [builtins.slice(None)] * (x.rank - named)
        on_axes = list(enumerate(item for item in items if item is not None))
        x = self.slice(x, {axis: item for axis, item in on_axes if isinstance(item, builtins.slice)})
        for axis, item in reversed(on_axes):
            if not isinstance(item, builtins.slice):
                x = self.gather(x, self.scalar(item, INT64), axis)
        kept = [item for item in items if item is None or isinstance(item, builtins.slice)]
        return self.unsqueeze(x, [axis for axis, item in enumerate(kept) if item is None])

    def pad(
        self,
        x: Value,
        widths: Mapping[int, tuple[Size, Size]],
        fill: Operand = 0,
        mode: Literal["constant", "reflect", "edge", "wrap"] = "constant",
    ) -> Value:
        """Extend each of the given axes by (before, after)."""
        by_axis = {normalize_axis(axis, x.rank): width for axis, width in widths.items()}
        pads = [by_axis.get(axis, (0, 0))[side] for side in (0, 1) for axis in range(x.rank)]
        return self.create_base_op(Pad, [x, self.size_tensor(pads), self.scalar(fill, x.dtype)], mode=mode)

    # Indexing by tensors

    def gather(self, x: Value, index: Value, axis: int = 0) -> Value:
        return self.create_base_op(Gather, [x, index], axis=normalize_axis(axis, x.rank))

    def gather_elements(self, x: Value, index: Value, axis: int) -> Value:
        return self.create_base_op(GatherElements, [x, index], axis=normalize_axis(axis, x.rank))

    def gather_nd(self, x: Value, index: Value) -> Value:
        return self.create_base_op(GatherND, [x, index])

    def scatter_nd(
        self, x: Value, index: Value, updates: Value, reduction: Literal["none", "add", "mul", "max", "min"] = "none"
    ) -> Value:
        return self.create_base_op(ScatterND, [x, index, updates], reduction=reduction)

    nonzero = _unary(NonZero)


def _sorted_axes(axes: Iterable[int], rank: int) -> tuple[int, ...]:
    return tuple(sorted(normalize_axis(axis, rank) for axis in axes))
