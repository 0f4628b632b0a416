"""The angle of a point, and the sign bits that decide its quadrant. ONNX has no op for either."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from canon.ir.dtypes import is_float
from canon.ir.graph import Value
from canon.primitives.transcendental import Transcendental

if TYPE_CHECKING:
    from canon.builder import Builder


def is_negative(x: Value) -> Value:
    """The sign bit, which -0.0 has too."""
    return x + 1 / x < 0 if is_float(x.dtype) else x < 0


def copysign(b: Builder, x: Value, y: Value) -> Value:
    return b.abs(x) * (1 - 2 * b.create_cast(is_negative(y), x.dtype))


def arctan2(b: Builder, y: Value, x: Value) -> Value:
    rise, run = b.abs(y), b.abs(x)
    # Equal sizes cover 0 / 0 and inf / inf.
    angle = b.create_base_op(Transcendental, [b.where(b.equal(rise, run), b.sign(rise), rise / run)], name="atan")
    return copysign(b, b.where(is_negative(x), math.pi - angle, angle), y)
