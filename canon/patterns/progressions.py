"""Reads a tensor of indices that is made from ranges as a formula in the position of each element."""

from __future__ import annotations

import operator
from typing import NamedTuple

import numpy as np

from canon.ir import sizes
from canon.ir.dtypes import INT64, Array
from canon.ir.graph import Value
from canon.ir.sizes import Size
from canon.ir.types import Shape
from canon.patterns.matching import LONGEST_VECTOR, made_by
from canon.patterns.reshapes import RESHAPES
from canon.primitives.elementwise import Add, Mul
from canon.primitives.shape import Expand, Range
from canon.primitives.slicing import Concat

_DEEPEST = 8


class Progression(NamedTuple):
    """start + sum(position[axis] * steps[axis]). An axis of size 1 has the step 0."""

    start: Size
    steps: tuple[Size, ...]

    @classmethod
    def row_major(cls, shape: Shape) -> Progression:
        return cls(0, tuple(0 if size == 1 else sizes.product(shape[axis + 1 :]) for axis, size in enumerate(shape)))

    @property
    def is_flat(self) -> bool:
        return all(step == 0 for step in self.steps)


def progression(value: Value, depth: int = _DEEPEST) -> Progression | None:
    if value.is_constant:
        return _of_array(array) if (array := _readable(value)) is not None else None
    if value.type.numel == 1 and value.type.content and (element := value.type.content[0]) is not None:
        return Progression(element, (0,) * value.rank)
    if not depth or value.dtype != INT64:  # Narrower integers may wrap around.
        return None
    operands = value.producer.inputs
    if made_by(value, Range):
        start, step = operands[0].type.elements[0], operands[2].type.elements[0]
        return None if start is None or step is None else Progression(start, (step,))
    if made_by(value, *RESHAPES):
        return _reshaped(operands[0], value.shape, depth - 1)
    if made_by(value, Expand):
        return _broadcast(operands[0], value.shape, depth - 1)
    if not made_by(value, Add, Mul):
        return None
    first, second = (_broadcast(x, value.shape, depth - 1) for x in operands)
    if first is None or second is None:
        return None
    if made_by(value, Add):
        return Progression(first.start + second.start, tuple(map(operator.add, first.steps, second.steps)))
    line, factor = (first, second) if second.is_flat else (second, first)
    scaled = Progression(line.start * factor.start, tuple(step * factor.start for step in line.steps))
    return scaled if factor.is_flat else None


def columns_of(index: Value) -> list[Progression | None]:
    """Read each of the positions along the last axis by itself."""
    if (array := _readable(index)) is not None:
        return [_of_array(column) for column in np.moveaxis(array, -1, 0)]
    if index.producer.op != Concat(axis=index.rank - 1):
        return [None]
    return [_reshaped(part, index.shape[:-1], _DEEPEST) for part in index.producer.inputs]


def _readable(value: Value) -> Array | None:
    weight = value.weight
    return value.constant if weight is not None and 0 < weight.size <= LONGEST_VECTOR else None


def _of_array(array: Array) -> Progression | None:
    start = int(array.flat[0])
    steps = [0 if size == 1 else int(array.take([1], axis).flat[0]) - start for axis, size in enumerate(array.shape)]
    expected = start + sum(grid * float(step) for grid, step in zip(np.indices(array.shape), steps, strict=True))
    return Progression(start, tuple(steps)) if (array == expected).all() else None


def _reshaped(x: Value, shape: Shape, depth: int) -> Progression | None:
    """Follow a reshape that only adds or drops ones."""
    if [n for n in x.shape if n != 1] != [n for n in shape if n != 1] or (inner := progression(x, depth)) is None:
        return None
    steps = (step for step, size in zip(inner.steps, x.shape, strict=True) if size != 1)
    return Progression(inner.start, tuple(0 if size == 1 else next(steps) for size in shape))


def _broadcast(x: Value, shape: Shape, depth: int) -> Progression | None:
    # A dynamic size other than the result's may turn out to be 1, or not.
    if any(size not in (1, full) for size, full in zip(x.shape[::-1], shape[::-1], strict=False)):
        return None
    inner = progression(x, depth)
    return inner and Progression(inner.start, (0,) * (len(shape) - x.rank) + inner.steps)
