"""The bounds of slices."""

from __future__ import annotations

from typing import Literal

from canon.builder import Builder
from canon.ir import sizes
from canon.ir.sizes import Size


def of_known_sign(b: Builder, bound: Size, size: Size, least: Literal[0, -1] = 0) -> Size:
    """The primitive takes a bound such as `n - 5` to count from the start. Where it may not, say it so that it does.

    A backward slice may end before element 0, which only counting from the end can say.
    """
    if not sizes.is_count(bound) or b.is_never_negative(bound):
        return bound
    if least == 0 and sizes.at_most(size - 1, bound):  # It is negative only on an empty axis.
        return sizes.maximum(bound, 0)
    position = bound + size * sizes.minimum(sizes.maximum(-bound, 0), 1)
    return b.simplify(sizes.maximum(position, 0)) if least == 0 else sizes.minimum(position - size, -1)
