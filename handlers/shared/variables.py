"""Passes variables out of branches and through loops.

A variable may be unset on one path, or be a tensor array. `If` and `While` need plain tensors of one dtype and rank on
every path. A `Layout` learns, while the paths are traced, how to pass each variable.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeAlias, cast

from canon.builder import Builder
from canon.errors import Unsupported
from canon.frontend.parameters import Unavailable
from canon.handlers.shared.tensor_arrays import ItemShape, Packed, TensorArray, common_shape, item_shape
from canon.ir.dtypes import DType
from canon.ir.graph import Value

_MOST_TRACES = 16


Variable: TypeAlias = Value | TensorArray | Unavailable


@dataclass(frozen=True)
class Unset(Unavailable):
    """No value on this path. Unlike other unavailable results, it may be replaced by anything."""


@dataclass(frozen=True)
class Form:
    """How one variable is passed."""

    dtype: DType
    shape: ItemShape
    is_array: bool = False

    @classmethod
    def of(cls, b: Builder, variable: Variable) -> Form | None:
        """Give None for a variable that holds nothing yet."""
        if isinstance(variable, Value):
            return cls(variable.dtype, item_shape(variable))
        if not isinstance(variable, TensorArray | Unavailable):
            raise Unsupported("a branch or a loop can pass on tensors and tensor arrays, but not a list of tensors")
        if isinstance(variable, Unavailable) or variable.length == 0:
            return None
        packed = variable.packed(b)
        return cls(packed.data.dtype, packed.item, is_array=True)

    def join(self, other: Form) -> Form | None:
        """Give a form that serves both, if there is one."""
        if (self.is_array, self.dtype, len(self.shape)) != (other.is_array, other.dtype, len(other.shape)):
            return None
        return replace(self, shape=common_shape(self.shape, other.shape)) if self.is_array else self

    def holds(self, b: Builder, variable: Variable) -> bool:
        own = self.of(b, variable)
        return own is not None and self.join(own) is not None

    def pack(self, b: Builder, variable: Variable) -> list[Value]:
        """A number that does not fit is broadcast, and anything else that does not gives zeros."""
        fits = self.holds(b, variable)
        if self.is_array:
            empty = Packed.empty(b, self.dtype, self.shape)
            array = variable.packed(b) if fits and isinstance(variable, TensorArray) else empty
            return [array.data, array.table]
        if not (fits and isinstance(variable, Value)):
            fill = cast(Value, variable) if is_number(variable) and self.of(b, variable) else 0
            return [b.full([1 if size is None else size for size in self.shape], fill, self.dtype)]
        shape = variable.shape if variable.rank == len(self.shape) else [1] * len(self.shape)
        return [b.create_cast(b.reshape(variable, shape), self.dtype)]

    def unpack(self, values: Iterator[Value]) -> Variable:
        return Packed(next(values), next(values), self.shape) if self.is_array else next(values)

    def __str__(self) -> str:
        return f"{'an array of ' if self.is_array else ''}{self.dtype.name} of rank {len(self.shape)}"


def is_number(variable: Variable) -> bool:
    return isinstance(variable, Value) and variable.constant is not None and variable.constant.size == 1


@dataclass
class _Slot:
    """What the paths so far have shown of one variable."""

    forms: type[Form]
    form: Form | None = None
    # What the variable is while it has no form.
    absent: Variable = field(default=Unset("It reads a variable that no path has written."))
    # Whether it is passed at all. Reading one that was given up is an error, and ignoring it is fine.
    given_up: bool = False

    def meet(self, b: Builder, variable: Variable, *, yielding: bool) -> None:
        if self.given_up:
            return
        if isinstance(variable, Unavailable) and not isinstance(variable, Unset):
            self.form, self.absent, self.given_up = None, variable, True
        elif (own := self.forms.of(b, variable)) is None:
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


class Layout:
    def __init__(self, b: Builder, live: Sequence[bool], forms: type[Form] = Form) -> None:
        self.b = b
        self.slots = [_Slot(forms, given_up=not needed) for needed in live]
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
