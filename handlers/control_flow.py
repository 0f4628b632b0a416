"""Branches and loops.

Paddle lets a variable be unset on one path, change from [1] to a scalar, or be a tensor array. ONNX needs plain
tensors of one dtype and rank on every path. A `_Layout` learns, while the paths are traced, how to pass each variable.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from canon.builder import Builder
from canon.errors import Unsupported
from canon.frontend.parameters import Region
from canon.handlers.tensor_array import ItemShape, Listed, Packed, TensorArray, common_shape, item_shape
from canon.ir.dtypes import BOOL, DType
from canon.ir.graph import Value
from canon.ir.sizes import Size
from canon.registry import handler, legacy

# What paddle.jit fills a variable with that Python has not assigned yet.
_NO_VALUE = 1.77113e27
_MOST_TRACES = 16


@dataclass(frozen=True)
class Unset:
    variable: str = ""

    def __repr__(self) -> str:
        return f"the variable {self.variable!r}, which is never written"


Variable: TypeAlias = Value | TensorArray | Unset


@dataclass(frozen=True)
class _Form:
    """How one variable is passed."""

    dtype: DType
    shape: ItemShape
    is_array: bool = False
    # A stand-in for "no value yet" gives way to whatever another path has.
    stand_in: bool = False

    @classmethod
    def of(cls, b: Builder, variable: Variable) -> _Form | None:
        if isinstance(variable, Value):
            array = variable.constant
            stand_in = array is not None and array.size == 1 and bool(np.isclose(array.item(), _NO_VALUE))
            return cls(variable.dtype, item_shape(variable), stand_in=stand_in)
        if isinstance(variable, Unset) or variable.length == 0:
            return None
        packed = variable.packed(b)
        return cls(packed.data.dtype, packed.item, is_array=True)

    def join(self, later: _Form) -> _Form:
        if self.stand_in or later.stand_in:
            return later if self.stand_in else self
        if self.is_array and later.is_array and self.dtype == later.dtype:
            return replace(self, shape=common_shape(self.shape, later.shape))
        widens = self.dtype.kind == later.dtype.kind == "i" or self.dtype == later.dtype
        single = {self.shape, later.shape} == {(), (1,)}
        if self.is_array or later.is_array or not widens or not (single or len(self.shape) == len(later.shape)):
            raise Unsupported(f"a variable is {self} on one path and {later} on another, which ONNX cannot express")
        return replace(self, dtype=np.promote_types(self.dtype, later.dtype))

    def pack(self, b: Builder, variable: Variable) -> list[Value]:
        if self.is_array:
            if isinstance(variable, TensorArray) and variable.length != 0:
                array = variable.packed(b)
            else:
                array = Packed.empty(b, self.dtype, self.shape)
            return [array.data, array.table]
        own = _Form.of(b, variable)
        if not isinstance(variable, Value) or own is None or (own.stand_in and not self.stand_in):
            return [b.full([1 if size is None else size for size in self.shape], 0, self.dtype)]
        return [b.cast(variable if variable.rank == len(self.shape) else b.reshape(variable, [1] * len(self.shape)), self.dtype)]

    def unpack(self, values: Iterator[Value]) -> Variable:
        return Packed(next(values), next(values), self.shape) if self.is_array else next(values)

    def __str__(self) -> str:
        return f"{'an array of ' * self.is_array}{self.dtype.name} of rank {len(self.shape)}"


class _Retrace(Exception):
    """A path has changed the layout that an earlier one was traced with."""


class _Layout:
    def __init__(self, b: Builder, live: Sequence[bool]) -> None:
        self.b, self.live = b, live
        self.forms: list[_Form | None] = [None] * len(live)
        # What stands for a variable that no path sets, or that nothing needs.
        self.absent: list[Variable] = [Unset()] * len(live)
        self._in_use = False

    def settle(self, trace: Callable[[], Sequence[Value]]) -> tuple[Variable, ...]:
        for _ in range(_MOST_TRACES):
            self._in_use = False
            try:
                return self.unpack(trace())
            except _Retrace:
                continue
        raise Unsupported("the types of its variables keep changing from trip to trip")

    def pack(self, variables: Sequence[Variable]) -> list[Value]:
        before = list(self.forms)
        for i, (variable, live) in enumerate(zip(variables, self.live, strict=True)):
            form, own = self.forms[i], _Form.of(self.b, variable) if live else None
            self.forms[i] = form.join(own) if form and own else form or own
            if isinstance(variable, Listed) and not variable.items:
                self.absent[i] = variable
        if self._in_use and self.forms != before:
            raise _Retrace
        self._in_use = True
        pairs = zip(self.forms, variables, strict=True)
        return [value for form, variable in pairs if form for value in form.pack(self.b, variable)]

    def unpack(self, values: Sequence[Value]) -> tuple[Variable, ...]:
        rest = iter(values)
        return tuple(form.unpack(rest) if form else absent for form, absent in zip(self.forms, self.absent, strict=True))


@handler("builtin.undefined")
def undefined(b: Builder, *, variable: str) -> Unset:
    return Unset(variable)


@handler("pd_op.if")
def if_(b: Builder, condition: Value, *, then: Region, otherwise: Region) -> tuple[Any, ...]:
    if (known := b.scalar(condition, BOOL).constant) is not None:
        return then() if known else otherwise()
    layout = _Layout(b, then.results_used)
    return layout.settle(lambda: b.cond(condition, lambda: layout.pack(then()), lambda: layout.pack(otherwise())))


@handler("pd_op.while")
def while_(b: Builder, condition: Value, *carried: Any, body: Region) -> tuple[Any, ...]:
    if (known := b.scalar(condition, BOOL).constant) is not None and not known:
        return carried
    read = [argument.is_used for argument in body.graph.inputs[: len(carried)]]
    layout = _Layout(b, [is_read or is_used for is_read, is_used in zip(read, body.results_used, strict=True)])

    def trip(*values: Value) -> list[Value]:
        again, *updated = body(*layout.unpack(values))
        return [again, *layout.pack(updated)]

    return layout.settle(lambda: b.loop(condition, layout.pack(carried), trip))


@handler("pd_op.select_input", legacy("select_input", options="X"))
def select_input(b: Builder, mask: Size, options: list[Variable], *more: Any) -> Variable:
    options = [*options, *more]
    if isinstance(mask, int):
        return options[mask]
    layout = _Layout(b, [True])

    def select() -> Sequence[Value]:
        packed = [layout.pack([option]) for option in options]
        if len(packed) == 2 and [v.shape for v in packed[0]] == [v.shape for v in packed[1]]:
            return list(map(functools.partial(b.where, b.equal(mask, 0)), *packed))
        return b.switch(mask, [functools.partial(list, values) for values in packed])

    return layout.settle(select)[0]
