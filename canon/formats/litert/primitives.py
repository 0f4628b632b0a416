"""Operators of LiteRT's that no general primitive stands for. Bridges write with them."""

from __future__ import annotations

from typing import Literal

import numpy as np

from canon.ir import sizes
from canon.ir.dtypes import INT32, Array, is_float
from canon.ir.types import TensorType
from canon.primitives.base import Primitive
from canon.primitives.detection_nms import NonMaxSuppression


class UpdateSlice(Primitive):
    """A copy of x with a block of the same rank at the int32 `starts`, which are clamped so that it fits."""

    def infer(self, x: TensorType, update: TensorType, starts: TensorType) -> TensorType:
        return x.with_shape(x.shape)

    def evaluate(self, x: Array, update: Array, starts: Array) -> Array:
        result, starts = x.copy(), starts.clip(0, np.subtract(x.shape, update.shape))
        result[tuple(map(slice, starts, starts + update.shape))] = update
        return result


class SegmentReduce(Primitive):
    """Combine the rows of x into count[0] rows, as the int32 `segments` say. One that gets none is neutral."""

    how: Literal["add", "mul", "max", "min"]

    def infer(self, x: TensorType, segments: TensorType, count: TensorType) -> TensorType:
        (rows,) = count.elements
        return x.with_size(0, sizes.unknown() if rows is None else rows)

    def evaluate(self, x: Array, segments: Array, count: Array) -> Array:
        limits = np.finfo(x.dtype) if is_float(x.dtype) else np.iinfo(x.dtype)
        neutral = {"add": 0, "mul": 1, "max": limits.min, "min": limits.max}[self.how]
        result = np.full((count.item(), *x.shape[1:]), neutral, x.dtype)
        {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}[self.how].at(result, segments, x)
        return result


class GreedyNms(Primitive):
    """Suppression among those boxes [n, 4] that have a positive score, best first. They must all have an area.

    The results are the indices of those that stay, filled up to `limit` with zeros, and their number.
    """

    threshold: float
    limit: int

    def infer(self, boxes: TensorType, scores: TensorType) -> tuple[TensorType, TensorType]:
        return TensorType(INT32, (self.limit,)), TensorType(INT32, ())

    def evaluate(self, boxes: Array, scores: Array) -> tuple[Array, int]:
        order = np.argsort(-scores, kind="stable")
        rule = NonMaxSuppression(threshold=self.threshold, limit=self.limit, plain=True)
        kept = order[rule.keep(boxes[order], scores[order] > 0)]
        return np.pad(kept, (0, self.limit - len(kept))), len(kept)
