"""Borders added to a tensor, or cut from it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Literal, TypeAlias

from canon.builder import Builder, Operand
from canon.ir import sizes
from canon.ir.graph import Value
from canon.ir.sizes import Size

PadMode: TypeAlias = Literal["constant", "reflect", "edge", "wrap"]
# What goes before and after each axis.
Widths: TypeAlias = Mapping[int, tuple[Size, Size]]


def bordered(b: Builder, x: Value, widths: Widths, fill: Operand = 0, mode: PadMode = "constant") -> Value:
    """A negative width cuts, after the others are added."""
    added = {axis: (if_added(before), if_added(after)) for axis, (before, after) in widths.items()}
    padded, cuts = b.pad(x, added, fill, mode), {}
    for axis, (before, after) in widths.items():
        if added[axis] != (before, after):
            end = after if isinstance(after, int) else added[axis][0] + x.shape[axis] + after
            cuts[axis] = slice(sizes.maximum(-before, 0), None if added[axis][1] == after else end)
    result = b.slice(padded, cuts)
    for axis in [axis for axis in cuts if not isinstance(result.shape[axis], int)]:
        result.type = result.type.with_size(axis, x.shape[axis] + sum(widths[axis]))
    return result


def if_added(width: Size) -> Size:
    return width if sizes.is_never_negative(width) else sizes.maximum(width, 0)
