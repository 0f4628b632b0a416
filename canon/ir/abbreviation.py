"""Stands one atom for a long formula, so that the formulas which are built on it stay short."""

from __future__ import annotations

import hashlib

from canon.ir import sizes
from canon.ir.sizes import Call, Expr, Size


class Abbreviation(Call):
    """The maximum of its formula and 0. A writer may work it out once, and refer to that."""

    @property
    def formula(self) -> Size:
        return self.arguments[0]

    def __str__(self) -> str:
        return f"size_{self.key[1:7]}"


def abbreviated(count: Size) -> Size:
    """`count` must never be negative, and be about as large as an axis at most."""
    if isinstance(count, int):
        return count
    low, high = sizes.bounds(count)
    key = f"<{hashlib.sha256(count.key.encode()).hexdigest()[:16]}>"
    return Expr({(Abbreviation(key, (max(low, 0), high), "max", (count, 0)),): 1})
