"""Einstein summation."""

from __future__ import annotations

from canon.builder import Builder
from canon.handlers.shared.einsum import einstein_sum
from canon.ir.graph import Value
from canon.registry import handler, legacy


@handler("pd_op.einsum", legacy("einsum"))
def einsum(b: Builder, operands: list[Value], *, equation: str) -> Value:
    return einstein_sum(b, operands, equation)
