"""Borders added to a tensor, or cut from it."""

from __future__ import annotations

from typing import Literal

from canon.builder import Builder
from canon.errors import InvalidOp
from canon.frontend.parameters import Scalar
from canon.handlers.shared.borders import PadMode, bordered
from canon.ir import sizes
from canon.ir.graph import Value
from canon.ir.sizes import Size
from canon.registry import handler, legacy

_MODES: dict[str, PadMode] = {
    "constant": "constant",
    "reflect": "reflect",
    "edge": "edge",
    "replicate": "edge",
    "circular": "wrap",
}


def _pairs(paddings: list[Size], count: int) -> list[tuple[Size, Size]]:
    if len(paddings) != 2 * count:
        raise InvalidOp(f"'paddings' must hold {2 * count} numbers, but is {paddings}")
    return list(zip(paddings[::2], paddings[1::2], strict=True))


@handler("pd_op.pad", legacy("pad"))
def pad(b: Builder, x: Value, pad_value: Scalar = 0.0, *, paddings: list[Size]) -> Value:
    return bordered(b, x, dict(enumerate(_pairs(paddings, x.rank))), pad_value)


@handler(legacy("pad2d", paddings=("Paddings", "paddings")))
def pad2d(
    b: Builder,
    x: Value,
    paddings: list[Size],
    *,
    mode: Literal["constant", "reflect", "edge"] = "constant",
    pad_value: float = 0.0,
    data_format: Literal["NCHW", "NHWC"] = "NCHW",
) -> Value:
    """The paddings are top, bottom, left, right."""
    return bordered(b, x, dict(enumerate(_pairs(paddings, 2), data_format.index("H"))), pad_value, _MODES[mode])


@handler("pd_op.pad3d", legacy("pad3d", paddings=("Paddings", "paddings"), pad_value="value"))
def pad3d(
    b: Builder,
    x: Value,
    paddings: list[Size],
    *,
    mode: Literal["constant", "reflect", "replicate", "circular"] = "constant",
    pad_value: float = 0.0,
    data_format: Literal["NCDHW", "NDHWC"] = "NCDHW",
) -> Value:
    """The paddings are left, right, top, bottom, front, back."""
    return bordered(b, x, dict(enumerate(_pairs(paddings, 3)[::-1], data_format.index("D"))), pad_value, _MODES[mode])


@handler(legacy("pad_constant_like"))
def pad_constant_like(b: Builder, x: Value, y: Value, *, pad_value: float = 0.0) -> Value:
    """Pad y at its ends to the shape of x."""
    return b.pad(y, {axis: (0, size - y.shape[axis]) for axis, size in enumerate(x.shape)}, pad_value)


@handler(
    "pd_op.crop",
    legacy("crop", offsets=("Offsets", "offsets")),
    legacy("crop_tensor", shape=("ShapeTensor", "Shape", "shape"), offsets=("OffsetsTensor", "Offsets", "offsets")),
)
def crop(
    b: Builder, x: Value, shape: list[Size] | None = None, offsets: list[Size] | None = None, *, y: Value | None = None
) -> Value:
    """A size of -1 reaches to the end. If y is given, its shape is used."""
    extents = (shape or x.shape) if y is None else y.shape
    cuts = {}
    for axis, (size, extent, start) in enumerate(zip(x.shape, extents, offsets or [0] * x.rank, strict=True)):
        to_the_end = 0 if sizes.is_count(extent) else sizes.maximum(-extent, 0)
        cuts[axis] = slice(start, start + extent + to_the_end * (size - start + 1))
    return b.slice(x, cuts)
