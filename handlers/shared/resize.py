"""What is known of a resized image's sizes, and grids to sample one on."""

from __future__ import annotations

from collections.abc import Sequence

from canon.builder import Builder
from canon.errors import InvalidOp
from canon.ir import sizes
from canon.ir.graph import Value
from canon.ir.sizes import Size


def may_be_one(size: Size) -> bool:
    return not sizes.differ(size, 1) and not any(sizes.differ(size % factor, 1) for factor in (2, 3, 5))


def multiples(before: Sequence[Size], after: Sequence[Size]) -> tuple[float, ...] | None:
    """Give the whole numbers by which the sizes are proved to grow, which need no size at run time."""
    ratios = [new // old if old != 0 else 0 for old, new in zip(before, after, strict=True)]
    exact = [r for r, old, new in zip(ratios, before, after, strict=True) if isinstance(r, int) and r * old == new]
    return tuple(map(float, exact)) if len(exact) == len(ratios) else None


def transformed_centres(b: Builder, theta: Value, output_shape: Sequence[Size], align_corners: bool) -> Value:
    """Give theta @ (x, y, 1), or (x, y, z, 1), for the centre of every pixel."""
    spatial = output_shape[2:]
    if theta.rank != 3 or any(map(sizes.differ, theta.shape[1:], (len(spatial), len(spatial) + 1))):
        raise InvalidOp(f"the matrices {theta.type} do not go with the shape {output_shape}")
    columns = b.unsqueeze(theta, range(1, len(spatial) + 1))
    grid = columns[..., len(spatial)]
    for column, size in enumerate(reversed(spatial)):
        extent = b.scalar(size - 1 if align_corners else size, theta.dtype)
        centres = b.create_cast(b.arange(1 - size, size, 2), theta.dtype) / extent
        grid = grid + columns[..., column] * b.unsqueeze(centres, range(1, column + 2))
    return grid
