"""What the handlers of recurrent layers ask about their operands."""

from __future__ import annotations

from canon.ir.graph import Value
from canon.primitives.elementwise import Cast
from canon.primitives.shape import Expand


def is_zero(x: Value) -> bool:
    while isinstance(x.producer.op, Expand | Cast):
        x = x.producer.inputs[0]
    return x.constant is not None and not x.constant.any()
