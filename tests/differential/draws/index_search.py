"""Sorting and searching. Data has ties only where Paddle says how they are ordered."""

import numpy as np
import paddle

from tests.differential.drawing import FLOATS, INTEGERS, NUMBERS, draw


def untied(d, shape):
    return d.feed(d.distinct(shape, d.pick(*NUMBERS)), shape)


def tied(d, shape, dtypes=NUMBERS, low=-2, high=2):
    return d.feed(d.values(shape, "int32", low, high).astype(d.pick(*dtypes)), shape)


@draw("sort", "argsort", weight=2)
def sort(d):
    shape, stable = d.shape(high=6), d.chance(0.4) and not d.legacy
    x = tied(d, shape) if stable or d.op == "sort" else untied(d, shape)
    options = {"stable": True} if stable else {}
    return d.call(getattr(paddle, d.op), x, d.axis(len(shape)), descending=d.chance(), **options)


@draw("topk", weight=4)
def topk(d):
    shape, k = d.shape(1), d.integer(1, 5)
    axis = d.axis(len(shape))
    shape[axis] = d.size(k, k + 4)
    return d.call(paddle.topk, untied(d, shape), d.scalar(k, "int32"), axis, largest=d.chance())


@draw("top_k_v1", only="legacy")
def top_k_v1(d):
    k, dtype = d.integer(1, 4), d.pick(*FLOATS)
    shape = [*d.shape(0, 3), d.size(k, k + 4)]
    inputs = {"X": d.feed(d.distinct(shape, dtype), shape)}
    if d.chance(0.4):
        inputs["K"], k = d.tensor(np.array([k], "int32")), 1
    return d.legacy_op("top_k", inputs, {"Out": dtype, "Indices": "int64"}, k=k)


@draw("kthvalue", weight=2)
def kthvalue(d):
    shape, k = d.shape(1), d.integer(1, 4)
    axis = d.axis(len(shape))
    shape[axis] = d.size(k, k + 3)
    x, keepdim = untied(d, shape), d.chance()
    if d.legacy:  # the API of 2.6 does not save keepdim
        outputs = {"Out": x.dtype, "Indices": "int64"}
        return d.legacy_op("kthvalue", {"X": x}, outputs, k=k, axis=axis, keepdim=keepdim)
    return d.call(paddle.kthvalue, x, k, axis, keepdim=keepdim)


@draw("median")
def median(d):
    shape = [d.integer(1, 5) for _ in range(d.integer(1, 3))]  # 2.6 needs static sizes
    x = d.feed(d.distinct(shape, d.pick(*FLOATS)), shape)
    return d.call(paddle.median, x, d.pick(None, d.axis(len(shape))), keepdim=d.chance())


@draw("unique", "unique_consecutive", weight=3)
def unique(d):
    shape = d.shape(1, 3, high=6)
    axis = d.integer(0, len(shape) - 1) if d.chance(0.35) else None
    wanted = ("return_index",) * (d.op == "unique") + ("return_inverse", "return_counts")
    x, options = tied(d, shape, low=0, high=4 if axis is None else 1), {name: d.chance() for name in wanted}
    return d.call(getattr(paddle, d.op), x, axis=axis, dtype=d.pick(*INTEGERS), **options)


@draw("unique_v1", "unique_with_counts", only="legacy")
def first_seen(d):
    x, dtype = tied(d, [d.size(1, 9)]), d.pick(*INTEGERS)
    outputs = {"Out": x.dtype, "Index": dtype} | ({"Count": dtype} if d.op == "unique_with_counts" else {})
    return d.legacy_op(d.op.removesuffix("_v1"), {"X": x}, outputs, dtype=paddle.zeros([1], dtype).dtype)


@draw("nonzero", weight=2)
def nonzero(d):
    shape = d.shape(1, empty=True)
    values = d.values(shape, "int32", -1, 1) * (d.legacy or d.chance(0.9))
    if d.legacy:
        values.flat[0] = 1
    return d.call(paddle.nonzero, d.feed(values.astype(d.pick(*NUMBERS, "bool")), shape), as_tuple=d.chance(0.3))


@draw("searchsorted", "bucketize", weight=2)
def searchsorted(d):
    dtype, batch = d.pick(*NUMBERS), d.shape(0, 2)
    shape = [*(batch if d.op == "searchsorted" and d.chance() else []), d.size(1, 7)]
    edges = d.tensor(np.sort(d.values(shape, "int32", -4, 4)).astype(dtype), shape)
    values = tied(d, [*batch, d.size()], [dtype], -5, 5)
    arguments = (edges, values) if d.op == "searchsorted" else (values, edges)
    return d.call(getattr(paddle, d.op), *arguments, out_int32=d.chance(), right=d.chance())


@draw("bincount", weight=2)
def bincount(d):
    shape = [d.size(1, 9)]
    x = d.input(shape, d.pick(*INTEGERS), 0, 6)
    return d.call(paddle.bincount, x, d.input(shape, d.pick(*NUMBERS)) if d.chance() else None, d.pick(0, 4, 10))
