"""How convolutions and pools state their windows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, TypeAlias

from canon.errors import InvalidOp
from canon.ir.graph import Value
from canon.ir.sizes import Size
from canon.primitives.windows import Window, same_pads, windows_of

# Some exporters write an empty string for NOTSET.
AutoPad: TypeAlias = Literal["NOTSET", "", "SAME_UPPER", "SAME_LOWER", "VALID"]


def stated_windows(
    x: Value,
    kernel: Sequence[Size],
    strides: list[int] | None,
    pads: list[int] | None,
    dilations: list[int] | None = None,
    auto_pad: AutoPad = "NOTSET",
) -> list[Window]:
    rank = len(kernel)
    if x.rank != rank + 2:
        raise InvalidOp(f"the kernel {list(kernel)} does not go with the input {x.type}")
    strides = strides or [1] * rank
    if auto_pad in ("NOTSET", ""):
        return windows_of(kernel, strides, pads or [0, 0] * rank, dilations or None)
    windows = windows_of(kernel, strides, [0, 0] * rank, dilations or None)
    if auto_pad == "VALID":
        return windows
    same = same_pads(x.shape[2:], [w.span for w in windows], strides)
    before, after = (same[:rank], same[rank:]) if auto_pad == "SAME_UPPER" else (same[rank:], same[:rank])
    return [replace(w, before=first, after=last) for w, first, last in zip(windows, before, after, strict=True)]
