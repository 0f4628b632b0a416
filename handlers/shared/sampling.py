"""Random numbers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from canon.builder import Builder
from canon.ir.dtypes import FLOAT32, FLOAT64, DType
from canon.ir.graph import Value
from canon.ir.sizes import Size
from canon.primitives.random import Random


def draw(
    b: Builder, distribution: Literal["uniform", "normal"], shape: Sequence[Size], dtype: DType, seed: int | None = None
) -> Value:
    """Draw in float64 if that is asked for, and else in float32."""
    op = Random(distribution=distribution, dtype=FLOAT64 if dtype == FLOAT64 else FLOAT32, seed=seed)
    return b.create_base_op(op, [b.size_tensor(shape)])


def coin_flips(b: Builder, chances: Value, seed: int | None = None) -> Value:
    """Give bools, each of which is true with its own chance."""
    unit = draw(b, "uniform", chances.shape, chances.dtype, seed)
    return unit < b.create_cast(chances, unit.dtype)
