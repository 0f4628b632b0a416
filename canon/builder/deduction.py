"""Follows sizes through the floats, comparisons and choices in which exporters write their shape arithmetic.

A type holds the content of integers only. So `Where(Equal(shape, -1), 1, shape)`, or `Floor(Cast(size) * 0.5)`, would
end what is known of a size. The builder that handlers get keeps the elements in between, and gives an integer result
its content again. A result that is the same for every size becomes a constant.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from canon.builder import elements
from canon.builder.control import Builder
from canon.builder.core import content_of, moved_elements
from canon.builder.elements import Element
from canon.builder.inference import is_too_long
from canon.ir.dtypes import BOOL, FLOAT32, FLOAT64, INT32, INT64, Array
from canon.ir.graph import Graph, Value
from canon.ir.sizes import Expr, Size
from canon.ir.types import Shape
from canon.primitives import elementwise as ew
from canon.primitives.base import Primitive
from canon.primitives.conv import Conv
from canon.primitives.pool import AveragePool, MaxPool
from canon.primitives.reduce import Reduce

_DTYPES = (BOOL, INT32, INT64, FLOAT32, FLOAT64)
# In how many places the window must fit, or else the op fails.
_LEAST_WINDOWS: dict[type[Primitive], int] = {Conv: 1, MaxPool: 0, AveragePool: 0}
_COMBINING = {"sum": ew.Add, "prod": ew.Mul, "max": ew.Max, "min": ew.Min}


class DeducingBuilder(Builder):
    def __init__(self, graph: Graph | None = None) -> None:
        super().__init__(graph)
        # Of the floats and truth values that stem from sizes.
        self._elements: dict[Value, Array] = {}

    def follows(self, value: Value) -> bool:
        """Tell whether a value is no constant, but stems from sizes or other integers whose content is known."""
        return value in self._elements or (value.type.content is not None and not value.is_constant)

    def integers(self, value: Value) -> list[Size]:
        """The ops since a size was worked out may have shown which way its minima and maxima go."""
        return [self.simplify(size) for size in super().integers(value)]

    def _add(self, op: Primitive, inputs: Sequence[Value]) -> tuple[Value, ...]:
        results = super()._add(op, inputs)
        if type(op) in _LEAST_WINDOWS:
            self._bound(results[0].shape[2:], _LEAST_WINDOWS[type(op)])
        if not any(map(self.follows, inputs)) or all(map(_is_settled, results)):
            return results
        if not all(x.type.is_short and x.dtype in _DTYPES for x in (*inputs, *results)):
            return results
        found = self._deduce(op, inputs, results[0])
        return results if found is None else tuple(map(self._learn, results, found))

    def _bound(self, shape: Shape, least: int) -> None:
        floors = self._scopes[-1].floors
        floors.update({size: max(least, floors.get(size, 0)) for size in shape if isinstance(size, Expr)})

    def _deduce(self, op: Primitive, inputs: Sequence[Value], result: Value) -> Sequence[Array] | None:
        if op.moves:
            return moved_elements(op, inputs, self._elements_of)
        if isinstance(op, ew.Elementwise | ew.Cast | ew.Where):
            dtypes = [x.dtype for x in inputs]
            rows = np.broadcast(*map(self._elements_of, inputs))
            return [np.array([elements.apply(op, dtypes, row, self.is_never_negative) for row in rows], object)]
        if isinstance(op, Reduce) and op.how in _COMBINING and result.type.numel == 1 and inputs[0].type.numel != 0:
            return [np.array(self._reduce(op.how, inputs[0]), object)]
        return None

    def _reduce(self, how: str, x: Value) -> Element:
        op = (ew.Or if how == "max" else ew.And)() if x.dtype == BOOL else _COMBINING[how]()

        def combine(*pair: Element) -> Element:
            return elements.apply(op, [x.dtype] * 2, pair, self.is_never_negative)

        row: list[Element] = list(self._elements_of(x).flat)
        return functools.reduce(combine, row)

    def _elements_of(self, value: Value) -> Array:
        if value in self._elements:
            return self._elements[value]
        if (array := value.constant) is not None:
            return array.astype(object)
        return content_of(value)

    def _learn(self, value: Value, found: Array) -> Value:
        shape, known = value.type.fixed_shape or (), np.ravel(found).tolist()
        if value.dtype in (INT32, INT64):
            known = [
                _storable(new, value) if old is None else old
                for old, new in zip(value.type.elements, known, strict=True)
            ]
        if all(map(elements.is_number, known)):
            return self.create_const(np.reshape(known, shape), value.dtype)
        if value.dtype not in (INT32, INT64):
            self._elements[value] = np.array(known, object).reshape(shape)
        elif any(element is not None for element in known):
            value.type = replace(value.type, content=tuple(known))
        return value


def _is_settled(value: Value) -> bool:
    return value.is_constant or (value.type.content is not None and None not in value.type.content)


def _storable(element: int | Expr | None, value: Value) -> int | Expr | None:
    wraps = isinstance(element, int) and value.dtype == INT32 and not -(2**31) <= element < 2**31
    return None if wraps or is_too_long(element) else element
