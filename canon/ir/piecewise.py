"""Sees through minima and maxima in one symbol, where they add up to a plain formula."""

from __future__ import annotations

import functools
from collections.abc import Iterator

from canon.ir import sizes
from canon.ir.evaluation import evaluate, substitute
from canon.ir.sizes import Call, Expr, Size

_MOST_TRIED = 4096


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
