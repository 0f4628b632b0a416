"""The distinct rows of a tensor."""

from __future__ import annotations

import numpy as np

from canon.errors import InvalidOp
from canon.ir import sizes
from canon.ir.dtypes import INT64, Array
from canon.ir.types import TensorType
from canon.primitives.base import Primitive
from canon.primitives.onnx import Name, NodeWriter


class Unique(Primitive):
    """The distinct slices along axis 0, where each first occurs, which of them each slice is, and their counts.

    They come in ascending order, or else in the order in which they occur.
    """

    ascending: bool = True

    def infer(self, x: TensorType) -> tuple[TensorType, ...]:
        if not x.rank:
            raise InvalidOp("Unique needs at least one axis")
        each = TensorType(INT64, (sizes.unknown(),))
        return x.with_size(0, each.shape[0]), each, TensorType(INT64, x.shape[:1]), each

    def evaluate(self, x: Array) -> tuple[Array, ...]:
        values, first, inverse, counts = np.unique(x, True, True, True, axis=0 if x.ndim > 1 else None)
        order = np.arange(len(first)) if self.ascending else np.argsort(first)
        return values[order], first[order], np.argsort(order)[inverse.ravel()], counts[order]

    def to_onnx(self, out: NodeWriter, x: Name) -> tuple[Name, ...]:
        return out.nodes("Unique", x, dtypes=out.dtypes, axis=0 if len(x.shape) > 1 else None, sorted=self.ascending)
