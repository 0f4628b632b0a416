"""Branches and loops.

Paddle lets a variable be unset on one path, change from [1] to a scalar, or be a tensor array. ONNX needs plain
tensors of one dtype and rank on every path. A `_Layout` learns, while the paths are traced, how to pass each variable.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias, cast

import numpy as np

from canon.builder import Builder
from canon.errors import Unsupported
from canon.frontend.parameters import Region, Unavailable
from canon.handlers.paddle.tensor_array import ItemShape, Packed, TensorArray, common_shape, item_shape
from canon.ir.dtypes import BOOL, DType
from canon.ir.graph import Value
from canon.ir.sizes import Size
from canon.registry import handler, legacy, pir

# What paddle.jit fills a variable with that Python has not assigned yet.
_NO_VALUE = 1.77113e27
_MOST_TRACES = 16


Variable: TypeAlias = Value | TensorArray | Unavailable


@dataclass(frozen=True)
class Unset(Unavailable):
    """No value on this path. Unlike other unavailable results, it may be replaced by anything."""


@dataclass(frozen=True)
class _Form:
    """How one variable is passed."""

    dtype: DType
    shape: ItemShape
    is_array: bool = False

    @classmethod
    def of(cls, b: Builder, variable: Variable) -> _Form | None:
        """Give None for a variable that holds nothing yet."""
        if isinstance(variable, Value):
            unassigned = _is_number(variable) and np.isclose(np.asarray(variable.constant), _NO_VALUE).all()
            return None if unassigned else cls(variable.dtype, item_shape(variable))
        if not isinstance(variable, TensorArray | Unavailable):
            raise Unsupported("a branch or a loop can pass on tensors and tensor arrays, but not a list of tensors")
        if isinstance(variable, Unavailable) or variable.length == 0:
            return None
        packed = variable.packed(b)
        return cls(packed.data.dtype, packed.item, is_array=True)

    def join(self, other: _Form) -> _Form | None:
        """Give a form that serves both, if there is one."""
        same_rank = len(self.shape) == len(other.shape)
        if self.is_array or other.is_array:
            fits = self.is_array == other.is_array and self.dtype == other.dtype and same_rank
            return replace(self, shape=common_shape(self.shape, other.shape)) if fits else None
        widens = self.dtype == other.dtype or self.dtype.kind == other.dtype.kind == "i"
        fits = widens and (same_rank or {self.shape, other.shape} == {(), (1,)})
        return replace(self, dtype=np.promote_types(self.dtype, other.dtype)) if fits else None

    def holds(self, b: Builder, variable: Variable) -> bool:
        own = _Form.of(b, variable)
        return own is not None and self.join(own) is not None

    def pack(self, b: Builder, variable: Variable) -> list[Value]:
        """A number that does not fit is broadcast, and anything else that does not gives zeros."""
        fits = self.holds(b, variable)
        if self.is_array:
            empty = Packed.empty(b, self.dtype, self.shape)
            array = variable.packed(b) if fits and isinstance(variable, TensorArray) else empty
            return [array.data, array.table]
        if not (fits and isinstance(variable, Value)):
            fill = cast(Value, variable) if _is_number(variable) and _Form.of(b, variable) else 0
            return [b.full([1 if size is None else size for size in self.shape], fill, self.dtype)]
        shape = variable.shape if variable.rank == len(self.shape) else [1] * len(self.shape)
        return [b.create_cast(b.reshape(variable, shape), self.dtype)]

    def unpack(self, values: Iterator[Value]) -> Variable:
        return Packed(next(values), next(values), self.shape) if self.is_array else next(values)

    def __str__(self) -> str:
        return f"{'an array of ' * self.is_array}{self.dtype.name} of rank {len(self.shape)}"


def _is_number(variable: Variable) -> bool:
    return isinstance(variable, Value) and variable.constant is not None and variable.constant.size == 1


@dataclass
class _Slot:
    """What the paths so far have shown of one variable."""

    form: _Form | None = None
    # What the variable is while it has no form.
    absent: Variable = field(default=Unset("It reads a variable that no path has written."))
    # Whether it is passed at all. Reading one that was given up is an error, and ignoring it is fine.
    given_up: bool = False

    def meet(self, b: Builder, variable: Variable, *, yielding: bool) -> None:
        if self.given_up:
            return
        if isinstance(variable, Unavailable) and not isinstance(variable, Unset):
            self.form, self.absent, self.given_up = None, variable, True
        elif (own := _Form.of(b, variable)) is None:
            self.absent = variable if isinstance(variable, TensorArray) else self.absent
        elif self.form is None:
            self.form = None if yielding else own
            self.absent = variable if yielding else self.absent
        elif (joined := self.form.join(own)) is not None:
            self.form = joined
        elif not yielding:
            reason = f"It reads a variable that is {self.form} on one path and {own} on another."
            self.meet(b, Unavailable(f"{reason} ONNX cannot express that."), yielding=False)


class _Retrace(Exception):
    """A path has changed the layout that an earlier one was traced with."""


class _Layout:
    def __init__(self, b: Builder, live: Sequence[bool]) -> None:
        self.b = b
        self.slots = [_Slot(given_up=not needed) for needed in live]
        self._in_use = False

    def settle(self, trace: Callable[[], Sequence[Value]]) -> tuple[Variable, ...]:
        for _ in range(_MOST_TRACES):
            self._in_use = False
            try:
                return self.unpack(trace())
            except _Retrace:
                continue
        raise Unsupported("the types of its variables keep changing from trip to trip")

    def pack(self, variables: Sequence[Variable], yielding: Container[int] = ()) -> list[Value]:
        """`yielding` holds the positions of mere stand-ins, which give way to the type that other paths have."""
        before = [(slot.form, slot.given_up) for slot in self.slots]
        for i, (slot, variable) in enumerate(zip(self.slots, variables, strict=True)):
            slot.meet(self.b, variable, yielding=i in yielding)
        if self._in_use and before != [(slot.form, slot.given_up) for slot in self.slots]:
            raise _Retrace
        self._in_use = True
        pairs = zip(self.slots, variables, strict=True)
        return [value for slot, variable in pairs if slot.form for value in slot.form.pack(self.b, variable)]

    def unpack(self, values: Sequence[Value]) -> tuple[Variable, ...]:
        rest = iter(values)
        return tuple(slot.form.unpack(rest) if slot.form else slot.absent for slot in self.slots)


@handler("builtin.undefined")
def undefined(b: Builder, *, variable: str) -> Unset:
    return Unset(f"It reads the variable {variable!r}, which is never written.")


# A branch that was translated from a legacy program has an `else` of mere stand-ins, which run like any other.
@handler(pir("pd_op.if", ignore=["fake_false_branch"]))
def if_(b: Builder, condition: Value, *, then: Region, otherwise: Region) -> tuple[Any, ...]:
    if (known := b.scalar(condition, BOOL).constant) is not None:
        return then() if known else otherwise()
    layout = _Layout(b, then.results_used)
    return layout.settle(lambda: b.cond(condition, lambda: layout.pack(then()), lambda: layout.pack(otherwise())))


@handler("pd_op.while")
def while_(b: Builder, condition: Value, *carried: Any, body: Region) -> tuple[Any, ...]:
    condition = b.scalar(condition, BOOL)
    if (known := condition.constant) is not None and not known:
        return carried
    read = [argument.is_used for argument in body.graph.inputs[: len(carried)]]
    layout = _Layout(b, [is_read or is_used for is_read, is_used in zip(read, body.results_used, strict=True)])

    # Paddle gives a variable that is first assigned in the body a number to start with.
    stand_ins = {i for i, variable in enumerate(carried) if not read[i] and _is_number(variable)}

    def trip(*values: Value) -> list[Value]:
        again, *updated = body(*layout.unpack(values))
        return [again, *layout.pack(updated)]

    results = list(layout.settle(lambda: b.loop(condition, layout.pack(carried, stand_ins), trip)))
    for i, (slot, result) in enumerate(zip(layout.slots, results, strict=True)):
        starts_otherwise = slot.form is not None and not slot.form.holds(b, carried[i])
        if starts_otherwise and body.results_always_read[i] and isinstance(result, Value):
            results[i] = b.require(result, condition, "a loop that first assigns a variable makes a trip")
    return tuple(results)


@handler(legacy("select_input", options="X"))
def select_input(b: Builder, mask: Size, options: list[Any]) -> Variable:
    if isinstance(mask, int):
        return cast(Variable, options[mask])
    layout = _Layout(b, [True])

    def select() -> Sequence[Value]:
        packed = [layout.pack([option]) for option in options]
        if len(packed) == 2 and [v.shape for v in packed[0]] == [v.shape for v in packed[1]]:
            return list(map(functools.partial(b.where, b.equal(mask, 0)), *packed))
        return b.switch(mask, [functools.partial(list, values) for values in packed])

    return layout.settle(select)[0]


@handler("pd_op.select_input")
def select_operand(b: Builder, mask: Size, *options: Any) -> Variable:
    return select_input(b, mask, list(options))


@handler(pir("pd_op.pylayer", ignore=["backward_function_id"]))
def pylayer(b: Builder, *operands: Any, forward: Region) -> tuple[Any, ...]:
    """A layer with a gradient of its own. Its block reads the operands directly."""
    return forward()
