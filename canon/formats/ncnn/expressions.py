"""Dynamic sizes as ncnn's layers take them: formulas over the sizes of blobs, such as `*(0w,2),1h`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping

from canon.errors import NoLowering
from canon.formats.ncnn.net import Blob
from canon.ir import sizes
from canon.ir.abbreviation import Abbreviation
from canon.ir.sizes import Atom, Call, Expr, Size

# The limits of src/paramdict.cpp and src/expression.cpp.
_LONGEST_TEXT = 240
_MOST_BLOBS = 10
_AXES = {1: "w", 2: "hw", 3: "chw", 4: "cdhw"}


class Expressions:
    """The formulas of one layer. `blobs` are its inputs: the data, and then those that it only takes sizes from."""

    def __init__(self, data: Blob, holders: Mapping[Size, Blob], hold: Callable[[Size], Blob]) -> None:
        """`hold` adds a blob of some length to the holders."""
        self.blobs, self._holders, self._hold = [data], holders, hold

    def spell(self, values: Iterable[Size]) -> str:
        text = ",".join(map(self._size, values))
        if "," not in text:  # Releases up to 20250916 read past the closing quote of a short text without a comma.
            text = f"+({text},0)"
        if len(text) > _LONGEST_TEXT or len(self.blobs) > _MOST_BLOBS:
            raise NoLowering("the formula for its sizes is too long for ncnn")
        return text

    def _size(self, size: Size) -> str:
        if isinstance(size, int):
            return str(size)
        holder = next((blob for blob in self.blobs if size in blob.shape), None) or self._holders.get(size)
        if holder is not None:
            if holder not in self.blobs:
                self.blobs.append(holder)
            return f"{self.blobs.index(holder)}{_AXES[holder.rank][holder.shape.index(size)]}"
        if size.atom is not None:
            return self._call(size.atom)
        return _nested("+", [self._term(monomial, coefficient) for monomial, coefficient in size.terms.items()])

    def _term(self, monomial: Iterable[Atom], coefficient: int) -> str:
        factors = [self._size(Expr({(atom,): 1})) for atom in monomial]
        if coefficient != 1 or not factors:
            factors.append(str(coefficient))
        return _nested("*", factors)

    def _call(self, atom: Atom) -> str:
        if not isinstance(atom, Call):
            raise NoLowering("ncnn has no sizes that depend on data")
        if isinstance(atom, Abbreviation):
            length = atom.formula + 1  # No blob may be empty.
            if length not in self._holders:
                self._hold(length)
            return f"-({self._size(length)},1)"
        arguments = [self._size(argument) for argument in atom.arguments]
        if atom.function != "floordiv":
            return _nested("min" if atom.function == "min" else "max", arguments)
        dividend, divisor = arguments
        if not isinstance(atom.arguments[1], int):  # ncnn tries each formula as it loads, with sizes of 0.
            divisor = f"max({divisor},1)"
        if sizes.at_most(0, atom.arguments[0]):  # Its `//` rounds towards zero.
            return f"//({dividend},{divisor})"
        return f"floor(/({dividend},{divisor}))"


def _nested(function: str, arguments: Iterable[str]) -> str:
    return functools.reduce(lambda left, right: f"{function}({left},{right})", arguments)
