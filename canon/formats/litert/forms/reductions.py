"""Ops along an axis."""

from __future__ import annotations

import numpy as np

from canon.errors import NoLowering
from canon.formats.litert.emitter import Emitter, form
from canon.formats.litert.program import Tensor, follow_inputs
from canon.formats.litert.schema import TENSOR_TYPES
from canon.ir.dtypes import BOOL, FLOAT32, INT32, INT64
from canon.primitives.indexing import TopK
from canon.primitives.reduce import ArgReduce, CumSum, Reduce, Softmax
from canon.primitives.shape import Unsqueeze

_REDUCERS = {"sum": "SUM", "mean": "MEAN", "max": "REDUCE_MAX", "min": "REDUCE_MIN", "prod": "REDUCE_PROD"}


@form(Reduce)
def reduce(op: Reduce, out: Emitter, x: Tensor) -> Tensor:
    return out.op(_REDUCERS[op.how], x, out.const(op.axes), keep_dims=op.keepdims)


@form(ArgReduce)
def arg_reduce(op: ArgReduce, out: Emitter, x: Tensor) -> Tensor:
    shape = x.shape[: op.axis] + x.shape[op.axis + 1 :]
    index = out.op(f"ARG_{op.how.upper()}", x, out.const(op.axis), shape=shape, output_type=TENSOR_TYPES["int64"])
    return out.apply(Unsqueeze(axes=(op.axis,)), [index], out.results)[0] if op.keepdims else index


@form(CumSum)
def cumsum(op: CumSum, out: Emitter, x: Tensor) -> Tensor:
    return out.op("CUMSUM", x, out.const(op.axis), exclusive=op.exclusive, reverse=op.reverse)


@form(Softmax)
def softmax(op: Softmax, out: Emitter, x: Tensor) -> Tensor:
    if op.log or op.axis != x.rank - 1 or (x.fixed_shape is None and not follow_inputs(x.shape)):
        raise NoLowering("XNNPACK supports Softmax only on the last axis, with no data-dependent shape")
    return out.op("SOFTMAX", x, beta=1.0)


@form(TopK)
def top_k(op: TopK, out: Emitter, x: Tensor, k: Tensor) -> tuple[Tensor, Tensor]:
    swap = list(range(x.rank))
    swap[op.axis], swap[-1] = swap[-1], swap[op.axis]
    x, shape = out.transpose(x, swap), tuple(out.results[0].shape[axis] for axis in swap)
    count = out.const(shape[-1]) if isinstance(shape[-1], int) else out.cast(k, INT32)
    results = [Tensor(x.dtype, shape), Tensor(INT32, shape)]
    _, indices = out.add("TOPK_V2", [_sort_keys(out, x, op.largest), count], results)
    values = out.op("GATHER", x, indices, shape=shape, axis=x.rank - 1, batch_axes=x.rank - 1)
    return out.transpose(values, swap), out.cast(out.transpose(indices, swap), INT64)


def _sort_keys(out: Emitter, x: Tensor, largest: bool) -> Tensor:
    """The kernel takes only the largest, and has no order for NaN, which must lie past infinity."""
    if x.dtype.kind == "i":
        return x if largest else out.like(x, "SUB", out.const(-1, x.dtype), x)
    if x.dtype != FLOAT32:
        raise NoLowering(f"LiteRT has no TOPK_V2 on {x.dtype.name}")
    finite = out.like(x, "MINIMUM", x, out.const(np.finfo(FLOAT32).max, FLOAT32))
    is_number = out.op("EQUAL", x, x, shape=x.shape, dtype=BOOL)
    keys = out.like(x, "SELECT_V2", is_number, finite, out.const(np.inf, FLOAT32))
    return keys if largest else out.like(x, "NEG", keys)
