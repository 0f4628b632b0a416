"""Where one dialect's op keeps what a handler's parameters ask for."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from canon.ir.ops import ONNX


@dataclass(frozen=True)
class Fixed:
    value: Any


# A slot or attribute by name, several of which the first one present wins, or a value.
Place: TypeAlias = str | tuple[str, ...] | Fixed


class Spelling(NamedTuple):
    op: str
    places: Mapping[str, Place]
    # The slot that each of the handler's results goes to. None means by position.
    outputs: tuple[str, ...] | None
    ignore: frozenset[str]
    # The last opset in which the op has this meaning. None if it still has.
    until: int | None = None

    @property
    def key(self) -> str:
        return self.op if self.until is None else f"{self.op} until {self.until}"


def legacy(op: str, /, *, outputs: Sequence[str] = ("Out",), ignore: Sequence[str] = (), **places: Place) -> Spelling:
    """Spell an op of a legacy program.

    A parameter that `places` leaves out comes from the attribute of its own name, or else from the slot that
    matches it apart from case and underscores: `x` from `X`, `rois_num` from `RoisNum`. `ignore` lists the
    slots and attributes that cannot change the result.
    """
    return Spelling(f"legacy.{op}", places, tuple(outputs), frozenset(ignore))


def pir(op: str, /, *, ignore: Sequence[str] = (), **places: Place) -> Spelling:
    """Spell a PIR op. Positional parameters are its operands in order, and the others its attributes by name."""
    return Spelling(op, places, None, frozenset(ignore))


def onnx(
    op: str, /, *, domain: str = "", until: int | None = None, ignore: Sequence[str] = (), **places: Place
) -> Spelling:
    """Spell an ONNX op. Positional parameters are its inputs in order, and the others its attributes by name.

    An input that older opsets have as an attribute of the parameter's name needs no spelling of its own. Where the
    meaning changed, `until` is the last opset of the old one.
    """
    return Spelling(onnx_name(op, domain), places, None, frozenset(ignore), until)


def onnx_name(op: str, domain: str = "") -> str:
    """Give a name such as `onnx.Conv`, or `onnx.com.microsoft.Attention`."""
    return f"{ONNX}{domain}.{op}" if domain else f"{ONNX}{op}"


def fixed(value: Any) -> Fixed:
    """Give a parameter this value, for a behaviour that the spelling implies and no attribute states."""
    return Fixed(value)
