"""Sorting, and what is found by it."""

from __future__ import annotations

from canon.builder import Builder
from canon.ir.dtypes import INT64
from canon.ir.graph import Value
from canon.ir.sizes import Size
from canon.ir.types import normalize_axis
from canon.registry import handler, legacy, pir

_WITH_INDICES = ("Out", "Indices")


# Sorted results will do where any order is allowed.
@handler(
    pir("pd_op.topk", ignore=["sorted"]),
    *(legacy(op, k=("K", "k"), outputs=_WITH_INDICES, ignore=["sorted"]) for op in ("top_k", "top_k_v2")),
)
def top_k(b: Builder, x: Value, k: Size = 1, *, axis: int = -1, largest: bool = True) -> tuple[Value, Value]:
    return b.top_k(x, k, axis, largest=largest) if x.rank else (x, b.scalar(0, INT64))


@handler(pir("pd_op.argsort", ignore=["stable"]), legacy("argsort", outputs=_WITH_INDICES, ignore=["stable"]))
def argsort(b: Builder, x: Value, *, axis: int = -1, descending: bool = False) -> tuple[Value, Value]:
    """Equal values always keep their order."""
    return top_k(b, x, x.shape[normalize_axis(axis, x.rank)] if x.rank else 1, axis=axis, largest=descending)
