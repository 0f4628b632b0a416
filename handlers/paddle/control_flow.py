"""Branches and loops."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np

from canon.builder import Builder
from canon.frontend.parameters import Region
from canon.handlers.shared.variables import Form, Layout, Unset, Variable, is_number
from canon.ir.dtypes import BOOL
from canon.ir.graph import Value
from canon.ir.sizes import Size
from canon.registry import handler, legacy, pir

# What paddle.jit fills a variable with that Python has not assigned yet.
_NO_VALUE = 1.77113e27


class _LooseForm(Form):
    """Paddle lets a variable change from [1] to a scalar, or to a wider integer."""

    @classmethod
    def of(cls, b: Builder, variable: Variable) -> Form | None:
        if is_number(variable) and np.isclose(np.asarray(cast(Value, variable).constant), _NO_VALUE).all():
            return None
        return super().of(b, variable)

    def join(self, other: Form) -> Form | None:
        if self.is_array or other.is_array:
            return super().join(other)
        widens = self.dtype == other.dtype or self.dtype.kind == other.dtype.kind == "i"
        fits = widens and (len(self.shape) == len(other.shape) or {self.shape, other.shape} == {(), (1,)})
        return replace(self, dtype=np.promote_types(self.dtype, other.dtype)) if fits else None


@handler("builtin.undefined")
def undefined(b: Builder, *, variable: str) -> Unset:
    return Unset(f"It reads the variable {variable!r}, which is never written.")


# A branch that was translated from a legacy program has an `else` of mere stand-ins, which run like any other.
@handler(pir("pd_op.if", ignore=["fake_false_branch"]))
def if_(b: Builder, condition: Value, *, then: Region, otherwise: Region) -> tuple[Any, ...]:
    if (known := b.scalar(condition, BOOL).constant) is not None:
        return then() if known else otherwise()
    layout = Layout(b, then.results_used, _LooseForm)
    return layout.settle(lambda: b.cond(condition, lambda: layout.pack(then()), lambda: layout.pack(otherwise())))


@handler("pd_op.while")
def while_(b: Builder, condition: Value, *carried: Any, body: Region) -> tuple[Any, ...]:
    condition = b.scalar(condition, BOOL)
    if (known := condition.constant) is not None and not known:
        return carried
    read = [argument.is_used for argument in body.graph.inputs[: len(carried)]]
    layout = Layout(
        b, [is_read or is_used for is_read, is_used in zip(read, body.results_used, strict=True)], _LooseForm
    )

    # Paddle gives a variable that is first assigned in the body a number to start with.
    stand_ins = {i for i, variable in enumerate(carried) if not read[i] and is_number(variable)}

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
    layout = Layout(b, [True], _LooseForm)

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
