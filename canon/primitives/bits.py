"""Logic on the bits of integers."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from canon.ir.dtypes import INT64, Array
from canon.ir.graph import Value
from canon.primitives.elementwise import Elementwise
from canon.primitives.onnx import Name, NodeWriter
from canon.primitives.reduce import Reduce

if TYPE_CHECKING:
    from canon.builder import Builder


class Bitwise(Elementwise):
    domain, commutative = "integer", True

    how: Literal["and", "or", "xor"]

    def evaluate(self, x: Array, y: Array) -> Any:
        return getattr(np, f"bitwise_{self.how}")(x, y)

    def to_onnx(self, out: NodeWriter, x: Name, y: Name) -> Name:
        return out.node(f"Bitwise{self.how.title()}", x, y)

    def decompose(self, b: Builder, x: Value, y: Value) -> Value:
        width = 8 * x.dtype.itemsize
        left, right = b.create_cast(x, INT64), b.create_cast(y, INT64)
        # Bit 63 has no place value that int64 can hold, so it goes by the sign.
        places = 2 ** np.arange(min(width, 63), dtype=INT64)
        terms = _digits(b, left, places) * _digits(b, right, places) * places
        shared = b.create_base_op(Reduce, [terms], how="sum", axes=(terms.rank - 1,), huge=width == 64)
        if width == 64:
            shared += b.create_cast((left < 0) & (right < 0), INT64) * -(2**63)
        if self.how == "and":
            return b.create_cast(shared, x.dtype)
        return b.create_cast(left - shared + (right if self.how == "or" else right - shared), x.dtype)


def _digits(b: Builder, x: Value, places: Array) -> Value:
    # Flipping the sign bit alone makes a negative number positive, and so the division plain.
    unsigned = b.where(x < 0, x - -(2**63), x)
    return b.unsqueeze(unsigned, [-1]) / places % 2
