"""What the handlers of image ops share: Paddle's layouts, and its ways to state padding."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Literal, TypeAlias

from canon.builder import Builder
from canon.errors import InvalidOp
from canon.ir.graph import Value
from canon.ir.sizes import Size
from canon.primitives.windows import same_pads

Layout: TypeAlias = Literal["NCHW", "NHWC", "NCDHW", "NDHWC", "NCW", "NWC", "NCL", "NLC", "AnyLayout", "ANYLAYOUT"]
PaddingAlgorithm: TypeAlias = Literal["EXPLICIT", "SAME", "VALID"]


def channels_first(b: Builder, x: Value, layout: Layout) -> tuple[Value, Callable[[Value], Value]]:
    """Give x with its channels on axis 1, and the function that puts a result back in x's layout."""
    if x.rank < 3:
        raise InvalidOp(f"an image needs a batch, channels and a spatial axis, but this is {x.type}")
    if layout.endswith("C"):
        return b.move_axis(x, -1, 1), lambda result: b.move_axis(result, 1, -1)
    return x, lambda result: result


def resolve_pads(
    x: Value, kernel: Sequence[Size], strides: Sequence[int], paddings: Sequence[int], algorithm: PaddingAlgorithm
) -> list[Size]:
    """Give the pads before every axis and then those after. Paddle lists one for each axis, or a pair."""
    rank = x.rank - 2
    if not len(kernel) == len(strides) == rank or min(strides) < 1:
        raise InvalidOp(f"the kernel {list(kernel)} and strides {list(strides)} do not go with the input {x.type}")
    if algorithm == "SAME":
        return same_pads(x.shape[2:], kernel, strides)
    if algorithm == "VALID":
        return [0] * (2 * rank)
    if len(paddings) not in (rank, 2 * rank):
        raise InvalidOp(f"'paddings' must hold {rank} or {2 * rank} numbers, not {list(paddings)}")
    return [*paddings, *paddings] if len(paddings) == rank else [*paddings[::2], *paddings[1::2]]
