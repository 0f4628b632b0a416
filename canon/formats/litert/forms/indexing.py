"""Ops that read or write where an index says."""

from __future__ import annotations

import numpy as np

from canon.errors import NoLowering
from canon.formats.litert.emitter import Emitter, form, known
from canon.formats.litert.forms.movement import runs_of
from canon.formats.litert.primitives import GreedyNms, SegmentReduce
from canon.formats.litert.program import Tensor
from canon.ir.dtypes import BOOL, FLOAT32, INT32, INT64
from canon.primitives.indexing import Gather, GatherND, NonZero

_SEGMENT_KERNELS = {"add": "SUM", "mul": "PROD", "max": "MAX", "min": "MIN"}


@form(Gather)
def gather(op: Gather, out: Emitter, x: Tensor, index: Tensor) -> Tensor:
    index = _index(out, index, x, op.axis)
    if index.weight is not None and x.fixed_shape is not None:
        places = known(index, "").ravel()
        if places.size and np.array_equal(places, np.arange(places[0], places[0] + places.size)):
            runs = [range(extent) for extent in x.fixed_shape]
            runs[op.axis] = range(places[0], places[0] + places.size)
            return out.reshape(runs_of(out, x, runs), out.shape)
    return out.op("GATHER", x, index, axis=op.axis)


@form(GatherND)
def gather_nd(op: GatherND, out: Emitter, x: Tensor, index: Tensor) -> Tensor:
    depth = index.shape[-1]
    if not isinstance(depth, int) or depth == 0:
        raise NoLowering("LiteRT's GATHER_ND needs a fixed number of coordinates")
    return out.op("GATHER_ND", x, _index(out, index, x, slice(depth)))


def _index(out: Emitter, index: Tensor, x: Tensor, axes: int | slice) -> Tensor:
    """A constant one is checked, and stored as int32. The target sees to it that no other is negative."""
    if index.weight is None or x.fixed_shape is None:
        return index
    places, extents = known(index, "").astype(INT64), np.array(x.shape)[axes]
    if ((places < -extents) | (places >= extents)).any():
        raise NoLowering("a constant index is out of range")
    return out.const(places % extents)


@form(NonZero)
def nonzero(op: NonZero, out: Emitter, x: Tensor) -> Tensor:
    if x.dtype != BOOL or not x.rank:
        raise NoLowering("LiteRT's WHERE takes bools with an axis")
    return out.transpose(out.op("WHERE", x, shape=out.results[0].shape[::-1]), (1, 0))


@form(SegmentReduce)
def segment_reduce(op: SegmentReduce, out: Emitter, x: Tensor, segments: Tensor, count: Tensor) -> Tensor:
    return out.op(f"UNSORTED_SEGMENT_{_SEGMENT_KERNELS[op.how]}", x, segments, out.cast(count, INT32))


@form(GreedyNms)
def greedy_nms(op: GreedyNms, out: Emitter, boxes: Tensor, scores: Tensor) -> list[Tensor]:
    # The kernel also drops a box whose overlap equals its threshold.
    above = np.nextafter(np.float32(op.threshold), np.float32(2))
    settings = out.const(op.limit), out.const(above, FLOAT32), out.const(0, FLOAT32)
    results = [Tensor(result.dtype, result.shape) for result in out.results]
    return list(out.add("NON_MAX_SUPPRESSION_V4", [boxes, scores, *settings], results))
