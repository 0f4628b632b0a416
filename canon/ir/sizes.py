"""Symbolic sizes: integer polynomials over symbols, floor divisions, minima and maxima.

A `Size` is an `int` or an `Expr`, and ordinary arithmetic works on both. Expressions are kept in a normal
form, so `a == b` means "proved equal". `a != b` means only "not proved equal": see `differ`.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

from canon.errors import InvalidOp

Bounds: TypeAlias = tuple[float, float]


@dataclass(frozen=True, eq=False)
class Atom:
    """A factor that polynomial arithmetic does not look into. Equal keys mean equal atoms."""

    key: str
    bounds: Bounds

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Atom) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)


@dataclass(frozen=True, eq=False)
class Symbol(Atom):
    """An integer that is known only at run time."""

    name: str | None = None
    # Saved as a fixed size and made dynamic by the user, so the model may still rely on the old number.
    loosened: bool = False

    def __str__(self) -> str:
        return self.name or "?"


@dataclass(frozen=True, eq=False)
class Call(Atom):
    function: Literal["floordiv", "min", "max", "broadcast"]
    arguments: tuple[Size, ...]

    def __str__(self) -> str:
        if self.function == "floordiv":
            parts = [str(a) if " " not in str(a) else f"({a})" for a in self.arguments]
            return f"({parts[0]}//{parts[1]})"
        return f"{self.function}({', '.join(map(str, self.arguments))})"


Monomial: TypeAlias = tuple[Atom, ...]
Terms: TypeAlias = dict[Monomial, int]


class Expr:
    """A sum of terms that is not a constant. It has no order, because most comparisons cannot be decided."""

    __slots__ = ("key", "terms")

    def __init__(self, terms: Terms) -> None:
        self.terms = dict(sorted(terms.items(), key=lambda term: _rank(term[0])))
        self.key = "+".join(f"{c}{''.join(a.key for a in m)}" for m, c in self.terms.items())

    @property
    def atom(self) -> Atom | None:
        """The atom that this expression is, if it is no more than that."""
        (monomial, coefficient), *others = self.terms.items()
        return monomial[0] if not others and coefficient == 1 and len(monomial) == 1 else None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Expr) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)

    def __bool__(self) -> bool:
        raise TypeError(f"the size {self} is known only at run time, so it has no truth value")

    def __add__(self, other: Size) -> Size:
        if not isinstance(other, int | Expr):
            return NotImplemented
        return _sum(self, other)

    def __mul__(self, other: Size) -> Size:
        if not isinstance(other, int | Expr):
            return NotImplemented
        return _product(self, other)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Size) -> Size:
        return self + -other if isinstance(other, int | Expr) else NotImplemented

    def __rsub__(self, other: int) -> Size:
        return -self + other

    def __floordiv__(self, other: Size) -> Size:
        return _floor_divide(self, other) if isinstance(other, int | Expr) else NotImplemented

    def __rfloordiv__(self, other: int) -> Size:
        return _floor_divide(other, self)

    def __mod__(self, other: Size) -> Size:
        return self - self // other * other

    def __rmod__(self, other: int) -> Size:
        return other - other // self * self

    def __repr__(self) -> str:
        return _text(self)


Size: TypeAlias = int | Expr

_serials = itertools.count()


def symbol(name: str, *, loosened: bool = False) -> Expr:
    """Return a named size. Sizes of one name are equal."""
    key = f"<{name!r}!>" if loosened else f"<{name!r}>"
    return Expr({(Symbol(key, (0, math.inf), name, loosened),): 1})


def namesake(size: Size) -> Expr:
    """Return a size that is written as this one is, but equals only itself."""
    return Expr({(Symbol(f"<?{next(_serials):012}>", (0, math.inf), str(size)),): 1})


def of_input(name: str, axis: int) -> Expr:
    """Return the size of an input's axis that has no name of its own."""
    return symbol(f"{name}_dim{axis}")


def is_nameless(size: object) -> bool:
    """Tell whether this is one of the ways to write a dynamic size that equals no other."""
    return not isinstance(size, Expr) and str(size).lower() in ("none", "null", "?", "-1")


def unknown(*, signed: bool = False) -> Expr:
    """Return a size that equals only itself; with `signed`, any integer."""
    return Expr({(Symbol(f"<?{next(_serials):012}>", (-math.inf if signed else 0, math.inf)),): 1})


def all_fixed(values: Sequence[Size]) -> tuple[int, ...] | None:
    """Give the sizes, if none is dynamic."""
    known = tuple(value for value in values if isinstance(value, int))
    return known if len(known) == len(values) else None


def product(sizes: Iterable[Size]) -> Size:
    result: Size = 1
    for size in sizes:
        result = result * size
    return result


def ceil_divide(a: Size, b: Size) -> Size:
    """Divide by a positive size, rounding up."""
    return (a + b - 1) // b


def minimum(a: Size, b: Size) -> Size:
    if at_most(a, b):
        return a
    return b if at_most(b, a) else _extreme("min", a, b)


def maximum(a: Size, b: Size) -> Size:
    if at_most(a, b):
        return b
    return a if at_most(b, a) else _extreme("max", a, b)


def bounds(size: Size) -> Bounds:
    """Return numbers between which the size certainly lies."""
    if isinstance(size, int):
        return size, size
    low = high = 0.0
    for monomial, coefficient in size.terms.items():
        term: Bounds = (coefficient, coefficient)
        for atom in monomial:
            corners = [x * y if x and y else 0 for x in term for y in atom.bounds]
            term = min(corners), max(corners)
        low, high = low + term[0], high + term[1]
    return low, high


def at_most(a: Size, b: Size) -> bool:
    """Tell whether `a <= b` is proved."""
    return bounds(b - a)[0] >= 0 or b in _arguments(a, "min") or a in _arguments(b, "max")


def is_never_negative(size: Size) -> bool:
    """Tell whether `0 <= size` is proved. Unlike `at_most`, this sees through remainders, as in `-n % 7`."""
    # Each quotient gives way to its least or greatest value. `size` is then a bound on the size times `scale`.
    scale = 1
    while bounds(size)[0] <= -scale:
        for monomial, factor in _terms(size).items():
            term = _polynomial([(monomial, 1)])
            match _arguments(term, "floordiv"):
                case (dividend, int(divisor)):
                    remainder = divisor - 1 if factor > 0 else 0
                    size = (size - term * factor) * divisor + (dividend - remainder) * factor
                    scale *= divisor
                    break
        else:
            return False
    return True


def differ(a: Size, b: Size) -> bool:
    """Tell whether `a != b` is proved."""
    low, high = bounds(a - b)
    return low > 0 or high < 0


def symbols(size: Size) -> Iterator[Symbol]:
    for atom in itertools.chain.from_iterable(_terms(size)):
        if isinstance(atom, Symbol):
            yield atom
        elif isinstance(atom, Call):
            for argument in atom.arguments:
                yield from symbols(argument)


def is_count(size: Size) -> bool:
    """Tell whether this is a number of elements, and not a run-time integer that may be a flag like -1."""
    if isinstance(size, int):
        return size >= 0
    low, high = bounds(size)
    return low >= 0 or (high > 0 and all(s.bounds[0] >= 0 for s in symbols(size)))


def agree(a: Size, b: Size, what: str) -> Size:
    """Return the better known of two sizes that an op needs to be equal."""
    if a == b:
        return a
    if differ(a, b):
        raise InvalidOp(f"{what} must be equal, but are {a} and {b}")
    fixed, other = (b, a) if isinstance(b, int) else (a, b)
    loosened = sorted({str(s) for s in symbols(other) if s.loosened})
    if isinstance(fixed, int) and loosened and all(s.loosened for s in symbols(other)):
        raise InvalidOp(
            f"{what} must be equal, so this op needs {other} to be {fixed}",
            f"keep {' and '.join(loosened)} fixed in --input-shape",
        )
    return fixed


def broadcast(a: Size, b: Size) -> Size:
    """Return the size that two sizes broadcast to. A dynamic size may turn out to be 1."""
    if a == b or b == 1:
        return a
    if a == 1:
        return b
    if isinstance(a, int) and isinstance(b, int):
        raise InvalidOp(f"the sizes {a} and {b} do not broadcast")
    if isinstance(a, int) or isinstance(b, int):
        fixed, other = (a, b) if isinstance(a, int) else (b, a)
        return fixed if differ(fixed, other) else agree(fixed, other, "broadcast sizes")
    for x, y in ((a, b), (b, a)):
        # A table of positions is cut to min(n, 512), which is 1 only where n is.
        limits = _arguments(y, "min")
        if x in limits and all(limit == x or at_most(2, limit) for limit in limits):
            return x
    parts = {part for size in (a, b) for part in _arguments(size, "broadcast") or (size,)}
    return _call("broadcast", sorted(parts, key=_key), (0, math.inf))


def _key(size: Size) -> str:
    return str(size) if isinstance(size, int) else size.key


def _rank(monomial: Monomial) -> tuple[int, list[str]]:
    return -len(monomial), [atom.key for atom in monomial]


def _terms(size: Size) -> Terms:
    return size.terms if isinstance(size, Expr) else {(): size}


def _polynomial(terms: Iterable[tuple[Monomial, int]]) -> Size:
    total: Terms = {}
    for monomial, coefficient in terms:
        total[monomial] = total.get(monomial, 0) + coefficient
    total = {monomial: coefficient for monomial, coefficient in total.items() if coefficient}
    return Expr(total) if any(total) else total.get((), 0)


# A model asks the same few questions at every layer.
_remembered = functools.lru_cache(maxsize=4096)


@_remembered
def _text(size: Expr) -> str:
    text = ""
    for monomial, coefficient in size.terms.items():
        factors = [str(atom) for atom in monomial]
        if abs(coefficient) != 1 or not factors:
            factors.insert(0, str(abs(coefficient)))
        text += " - " if coefficient < 0 else " + "
        text += "*".join(factors)
    text = text[3:] if text.startswith(" + ") else "-" + text[3:]
    return text[1:-1] if isinstance(size.atom, Call) and size.atom.function == "floordiv" else text


@_remembered
def _sum(a: Expr, b: Size) -> Size:
    return _polynomial([*a.terms.items(), *_terms(b).items()])


@_remembered
def _product(a: Expr, b: Size) -> Size:
    pairs = itertools.product(a.terms.items(), _terms(b).items())
    return _polynomial((tuple(sorted(m + n, key=lambda atom: atom.key)), c * d) for (m, c), (n, d) in pairs)


def _call(function: Literal["floordiv", "min", "max", "broadcast"], args: list[Size], limits: Bounds) -> Expr:
    key = f"<{function} {','.join(map(_key, args))}>"
    return Expr({(Call(key, limits, function, tuple(args)),): 1})


def _arguments(size: Size, function: str) -> tuple[Size, ...]:
    atom = size.atom if isinstance(size, Expr) else None
    return atom.arguments if isinstance(atom, Call) and atom.function == function else ()


def _extreme(function: Literal["min", "max"], a: Size, b: Size) -> Expr:
    pick = min if function == "min" else max
    low, high = map(pick, zip(bounds(a), bounds(b), strict=True))
    return _call(function, sorted([a, b], key=_key), (low, high))


def _exact_quotient(a: Size, b: Expr) -> Size | None:
    lead, lead_coefficient = next(iter(b.terms.items()))
    quotient: Size = 0
    while a != 0:
        monomial, coefficient = next(iter(_terms(a).items()))
        rest = list(monomial)
        for atom in lead:
            if atom not in rest:
                return None
            rest.remove(atom)
        if coefficient % lead_coefficient:
            return None
        term = _polynomial([(tuple(rest), coefficient // lead_coefficient)])
        quotient, a = quotient + term, a - term * b
    return quotient


@_remembered
def _floor_divide(a: Size, b: Size) -> Size:
    if isinstance(b, Expr):
        if (quotient := _exact_quotient(a, b)) is not None:
            return quotient
        common = math.gcd(*_terms(a).values(), *b.terms.values())
        low = 0 if at_most(0, a) and at_most(0, b) else -math.inf
        return _call("floordiv", [a // common, b // common], (low, math.inf))
    if b == 0:
        raise InvalidOp(f"the size {a} is divided by zero")
    if b < 0:
        return (-a) // -b
    # Whatever b divides moves out of the division, and so does all but the remainder of the constant.
    whole = _polynomial((m, c // b) for m, c in _terms(a).items() if c % b == 0 or not m)
    rest = a - whole * b
    if isinstance(rest, int):
        return whole
    offset = rest.terms.get((), 0)
    common = math.gcd(b, *(c for m, c in rest.terms.items() if m))
    if common > 1:
        return whole + _polynomial((m, c // common) for m, c in rest.terms.items()) // (b // common)
    match _arguments(rest - offset, "floordiv"):
        case (inner, int(divisor)):
            return whole + (inner + offset * divisor) // (divisor * b)
    low, high = (x if math.isinf(x) else x // b for x in bounds(rest))
    return whole + _call("floordiv", [rest, b], (low, high))
