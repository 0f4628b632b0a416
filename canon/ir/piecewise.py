"""Simplifies sizes whose minima and maxima go one way, or add up to a plain formula."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator

from canon.ir import sizes
from canon.ir.evaluation import evaluate, substitute
from canon.ir.sizes import Atom, Call, Expr, Size

_MOST_TRIED = 4096


@functools.lru_cache(maxsize=1024)
def first_to_reach(size: Size, least: int) -> tuple[Atom, int] | None:
    """For a formula in one symbol, give that and a number below which it leaves the size under `least`."""
    symbols = set(sizes.symbols(size))
    if len(symbols) != 1 or any(call.function == "broadcast" for call in _calls(size)):
        return None
    (symbol,) = symbols
    first = next((i for i in range(_MOST_TRIED) if _at(size, i) >= least), 0)
    return (symbol, first) if first and symbol.bounds[0] == 0 else None


def resolved(size: Size, never_negative: Callable[[Size], bool]) -> Size:
    """Put one argument in the place of each minimum or maximum of which the test tells the order."""

    def factor(atom: Atom) -> Size:
        if not isinstance(atom, Call) or atom.function == "broadcast":
            return Expr({(atom,): 1})
        x, y = (resolved(argument, never_negative) for argument in atom.arguments)
        if atom.function == "floordiv":
            return x // y
        for small, large in ((x, y), (y, x)):
            if never_negative(large - small):
                return small if atom.function == "min" else large
        return sizes.minimum(x, y) if atom.function == "min" else sizes.maximum(x, y)

    if isinstance(size, int):
        return size
    return sum(coefficient * sizes.product(map(factor, atoms)) for atoms, coefficient in size.terms.items())


@functools.lru_cache(maxsize=1024)
def simplified(size: Size) -> Size:
    """Give a size that is equal for every value of its symbol, such as `n` for `max(n - 5, 0) + min(n, 5)`.

    Past its largest number, each minimum and maximum goes one way, which leaves a plain formula. That, or its
    positive part, is then tried on every smaller value.
    """
    symbols = set(sizes.symbols(size))
    functions = {call.function for call in _calls(size)}
    if len(symbols) != 1 or functions <= {"floordiv"} or "broadcast" in functions:
        return size
    (symbol,), far = symbols, _largest_number(size) + 1
    if symbol.bounds[0] < 0 or far > _MOST_TRIED:
        return size
    n = Expr({(symbol,): 1})
    tail = substitute(size, {symbol: n + far})
    if any(call.function != "floordiv" for call in _calls(tail)):
        return size
    plain = substitute(tail, {symbol: n - far})
    candidates = [plain, sizes.maximum(plain, 0)] if sizes.is_never_negative(tail) else [plain]
    return next((new for new in candidates if all(_at(new, i) == _at(size, i) for i in range(far))), size)


def _at(size: Size, number: int) -> int:
    return evaluate(size, lambda _: number)


def _calls(size: Size) -> Iterator[Call]:
    for monomial in size.terms if isinstance(size, Expr) else ():
        for call in (atom for atom in monomial if isinstance(atom, Call)):
            yield call
            for argument in call.arguments:
                yield from _calls(argument)


def _largest_number(size: Size) -> int:
    parts = [size, *(argument for call in _calls(size) for argument in call.arguments)]
    return max(abs(part if isinstance(part, int) else part.terms.get((), 0)) for part in parts)
