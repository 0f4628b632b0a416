"""The number that a symbolic size comes to."""

from __future__ import annotations

import math
from collections.abc import Callable

from canon.ir.sizes import Atom, Call, Size, Symbol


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
