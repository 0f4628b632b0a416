"""Python's operators on values, which add ops through the builder that is at work."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from canon.ir.graph import Value

# The builder lies above the IR, which calls its methods by name.
active_builder: ContextVar[Any] = ContextVar("active_builder")


def _call(form: str, *operands: object) -> Value:
    builder = active_builder.get(None)
    if builder is None:
        raise TypeError("operators on values need a builder at work: write them inside `with builder:`")
    result: Value = getattr(builder, form)(*operands)
    return result


def _binary(form: str) -> tuple[Callable[[Any, Any], Value], Callable[[Any, Any], Value]]:
    return lambda x, y: _call(form, x, y), lambda x, y: _call(form, y, x)


class Operators:
    """`==` is left alone, so that values can be dictionary keys: use `b.equal`."""

    __slots__ = ()
    # Makes `array * value` come here, and not loop over the array.
    __array_ufunc__ = None

    __add__, __radd__ = _binary("add")
    __sub__, __rsub__ = _binary("sub")
    __mul__, __rmul__ = _binary("mul")
    __truediv__, __rtruediv__ = _binary("div")
    __floordiv__, __rfloordiv__ = _binary("floor_divide")
    __mod__, __rmod__ = _binary("mod")
    __pow__, __rpow__ = _binary("pow")
    __matmul__, __rmatmul__ = _binary("matmul")
    __and__, __rand__ = _binary("logical_and")
    __or__, __ror__ = _binary("logical_or")
    __lt__, __gt__ = _binary("less")
    __le__, __ge__ = _binary("less_equal")

    def __neg__(self) -> Value:
        return _call("neg", self)

    def __invert__(self) -> Value:
        return _call("logical_not", self)

    def __getitem__(self, key: object) -> Value:
        return _call("index", self, key)

    __iter__ = None

    def __bool__(self) -> bool:
        raise TypeError("a value has no truth at compile time: test `is None`, or use `b.cond`")
