"""Running results along an axis, for which ONNX has an op only when they are sums."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from canon.ir.dtypes import INT64
from canon.ir.graph import Value

if TYPE_CHECKING:
    from canon.builder import Builder


def scan(b: Builder, combine: Callable[..., Sequence[Value]], values: Sequence[Value], axis: int) -> Sequence[Value]:
    """Fold each element with all that come before it, by an associative `combine(*earlier, *later)`.

    Every step doubles the span that an element covers, so a length of n takes log2(n) steps.
    """
    length = values[0].shape[axis]
    positions = b.arange(length)

    def step(span: Value, current: Sequence[Value]) -> list[Value]:
        source = positions - span
        earlier = [b.gather(value, b.maximum(source, 0), axis) for value in current]
        complete = b.unsqueeze(source < 0, range(1, values[0].rank - axis))
        return [b.where(complete, old, new) for old, new in zip(current, combine(*earlier, *current), strict=True)]

    if isinstance(length, int):
        for power in range(max(length - 1, 0).bit_length()):
            values = step(b.scalar(2**power, INT64), values)
        return values
    end, one = b.scalar(length, INT64), b.scalar(1, INT64)
    return b.loop(one < end, [one, *values], lambda span, *rest: [span * 2 < end, span * 2, *step(span, rest)])[1:]


def running_product(b: Builder, x: Value, axis: int) -> Value:
    return scan(b, lambda earlier, later: [earlier * later], [x], axis)[0]
