"""What a symbolic size comes to, once its symbols are known."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Mapping

from canon.ir import sizes
from canon.ir.sizes import Atom, Call, Expr, Size, Symbol

_FUNCTIONS: dict[str, Callable[[Size, Size], Size]] = {
    "floordiv": operator.floordiv,
    "min": sizes.minimum,
    "max": sizes.maximum,
    "broadcast": sizes.broadcast,
}


def evaluate(size: Size, value_of: Callable[[Symbol], int]) -> int:
    def factor(atom: Atom) -> int:
        if isinstance(atom, Symbol):
            return value_of(atom)
        assert isinstance(atom, Call)
        arguments = [evaluate(argument, value_of) for argument in atom.arguments]
        if atom.function == "floordiv":
            return arguments[0] // (arguments[1] or 1)
        return min(arguments) if atom.function == "min" else max(arguments)

    if isinstance(size, int):
        return size
    return sum(coefficient * math.prod(map(factor, atoms)) for atoms, coefficient in size.terms.items())


def substitute(size: Size, meanings: Mapping[Atom, Size]) -> Size:
    """Put other sizes in the place of some symbols."""

    def factor(atom: Atom) -> Size:
        if isinstance(atom, Call):
            return functools.reduce(_FUNCTIONS[atom.function], (substitute(each, meanings) for each in atom.arguments))
        return meanings.get(atom, Expr({(atom,): 1}))

    if isinstance(size, int):
        return size
    return sum(coefficient * sizes.product(map(factor, atoms)) for atoms, coefficient in size.terms.items())
