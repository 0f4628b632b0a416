"""Gathers and scatters. A write that does not accumulate never repeats an index."""

import math

import numpy as np
import paddle
import paddle.nn.functional as F

from tests.differential.drawing import FLOATS, INTEGERS, NUMBERS, draw, is_static


def positions(d, size, shape, *, negative=False, dtype=None):
    """An index tensor into an axis of `size`. Only PIR's kernels count from the end."""
    low = -size if negative and d.chance(0.4) and not d.legacy else 0
    return d.tensor(d.values(shape, dtype or d.pick(*INTEGERS), low, size - 1), shape)


def coordinates(d, sizes, shape, negative=False):
    """Coordinates into `sizes`, along a last axis."""
    dtype, back = d.pick(*INTEGERS), negative and d.chance(0.4) and not d.legacy
    columns = [d.values(shape, dtype, -size * back, size - 1) for size in sizes]
    return d.tensor(np.stack(columns, -1), [*shape, len(sizes)])


def replaced(shape, axis, size):
    return [size if i == axis % len(shape) else old for i, old in enumerate(shape)]


@draw("gather", weight=4)
def gather(d):
    shape = d.shape(1)
    x, axis = d.input(shape, d.pick(*NUMBERS, "uint8")), d.integer(0, len(shape) - 1)
    index = positions(d, shape[axis], d.pick([], d.shape(1, 1, empty=True), [d.size()], [d.size(), 1]), negative=True)
    return d.call(paddle.gather, x, index, d.scalar(axis - len(shape) * (d.chance(0.3) and not d.legacy)))


@draw("gather_nd", weight=3)
def gather_nd(d):
    shape = d.shape(1)
    x = d.input(shape, d.pick(*NUMBERS, "bool"))
    index = coordinates(d, shape[: d.integer(1, len(shape))], d.shape(0, 2), negative=True)
    return d.call(paddle.gather_nd, x, index)


@draw("index_select", weight=2)
def index_select(d):
    shape = d.shape(1)
    x, axis = d.input(shape, d.pick(*NUMBERS)), d.axis(len(shape))
    return d.call(paddle.index_select, x, positions(d, shape[axis], [d.size()], negative=True), axis)


@draw("index_sample")
def index_sample(d):
    rows, columns, count = d.shape(3, 3)
    return d.call(paddle.index_sample, d.input([rows, columns], d.pick(*NUMBERS)), positions(d, columns, [rows, count]))


def narrowed(d, shape, share, broadcast):
    """Some sizes become 1. Where 2.6 does not broadcast such an index, it walks x with the index's strides."""
    return [1 if d.chance(share) and (broadcast or not d.legacy) else size for size in shape]


@draw("take_along_axis", weight=3)
def take_along_axis(d):
    shape = d.shape(1)
    x, axis, broadcast = d.input(shape, d.pick(*NUMBERS)), d.axis(len(shape)), d.chance(0.7)
    others = narrowed(d, shape, 0.25, broadcast)
    index = positions(d, shape[axis], replaced(others, axis, d.size()), negative=True)
    return d.call(paddle.take_along_axis, x, index, axis, broadcast)


@draw("put_along_axis", weight=6)
def put_along_axis(d):
    shape, dtype = d.shape(1, 3, low=3), d.pick(*NUMBERS)
    x, axis = d.input(shape, dtype), d.axis(len(shape))
    reduce = d.pick("assign", "assign", "add", "mul", "amax", "amin", "mean")
    broadcast = d.chance(0.7)
    written = replaced(narrowed(d, shape, 0.15, broadcast), axis, d.integer(1, 3))
    if reduce == "assign":
        order = np.argsort(d.rng.random(replaced(written, axis, shape[axis])), axis)
        index = d.tensor(order.take(range(written[axis]), axis).astype(d.pick(*INTEGERS)), written)
    else:
        index = positions(d, shape[axis], written)
    # 2.6 does not broadcast the values along a dynamic axis, and then reads past their end.
    spreads = broadcast and (is_static(written) or not d.legacy)
    values = d.input(d.pick(written, [1]) if spreads else written, dtype)
    return d.call(paddle.put_along_axis, x, index, values, axis, reduce, d.chance(0.7), broadcast)


@draw("scatter", weight=3)
def scatter(d):
    shape, dtype, overwrite = d.shape(1, 3, low=3), d.pick(*NUMBERS), d.chance()
    count = d.pick(shape[0], d.integer(1, 3)) if overwrite else d.size()
    rows = d.rng.choice(shape[0], count, replace=not overwrite).astype(d.pick(*INTEGERS))
    declared = d.pick([count], [count], [count, 1])
    index, updates = d.tensor(rows.reshape(declared), declared), d.input([count, *shape[1:]], dtype)
    return d.call(paddle.scatter, d.input(shape, dtype), index, updates, overwrite)


@draw("scatter_nd_add", "scatter_nd", weight=2)
def scatter_nd(d):
    shape, dtype, batch = d.shape(1), d.pick(*NUMBERS), d.shape(1, 2)
    if d.op == "scatter_nd":
        shape = [d.integer(1, 4) for _ in shape]
    depth = d.integer(1, len(shape))
    index, updates = coordinates(d, shape[:depth], batch), d.input(batch + shape[depth:], dtype)
    if d.op == "scatter_nd":
        return d.call(paddle.scatter_nd, index, updates, shape)
    return d.call(paddle.scatter_nd_add, d.input(shape, dtype), index, updates)


@draw("index_add", weight=2)
def index_add(d):
    shape, dtype, count = d.shape(1), d.pick(*NUMBERS), d.size()
    x, axis = d.input(shape, dtype), d.axis(len(shape))
    index = positions(d, shape[axis], [count])
    return d.call(paddle.index_add, x, index, axis, d.input(replaced(shape, axis, count), dtype))


@draw("index_put", weight=4)
def index_put(d):
    shape, dtype, accumulate = d.shape(1, low=2), d.pick(*NUMBERS), d.chance()
    x, depth = d.input(shape, dtype), d.integer(1, len(shape))
    if d.chance(0.2):
        mask = d.values(shape[:depth], "bool")
        mask.flat[0] = True
        indices, written = [d.feed(mask, shape[:depth])], shape[depth:]
    else:
        batch = d.shape(1, 2) if accumulate else [d.integer(1, 2)]
        flat = d.rng.choice(math.prod(shape[:depth]), batch, replace=accumulate)
        columns, kind = np.unravel_index(flat, shape[:depth]), d.pick(*INTEGERS)
        columns = [column - size * d.chance(0.2) for column, size in zip(columns, shape, strict=False)]
        indices, written = [d.tensor(column.astype(kind), batch) for column in columns], batch + shape[depth:]
    value = d.input(d.pick(written, d.broadcastable(written)) or [1], dtype)
    return d.call(paddle.index_put, x, tuple(indices), value, accumulate)


@draw("embedding", weight=3)
def embedding(d):
    words = d.integer(2, 6)
    table = d.pick(d.weight, d.feed)(d.values([words, d.integer(1, 4)], d.pick(*FLOATS)))
    ids = d.input(d.shape(1, 3), d.pick(*INTEGERS), 0, words - 1)
    return d.call(F.embedding, ids, table, padding_idx=d.pick(None, d.integer(-words, words - 1)))


@draw("lookup_table", only="legacy")
def lookup_table(d):
    words = d.integer(2, 6)
    inputs = {"W": d.weight(d.values([words, 3])), "Ids": d.input([*d.shape(1, 3), 1], "int64", 0, words - 1)}
    return d.legacy_op("lookup_table", inputs, {"Out": "float32"}, padding_idx=d.integer(-1, words - 1))


@draw("one_hot", weight=2)
def one_hot(d):
    depth = d.integer(1, 6)
    ids = d.input(d.shape(0, 3), d.pick(*INTEGERS), 0, depth - 1)
    return d.call(F.one_hot, ids, d.scalar(depth, "int32"))


@draw("multiplex")
def multiplex(d):
    shape, dtype, count = d.shape(2, 3), d.pick(*NUMBERS), d.integer(2, 4)
    candidates = [d.input(shape, dtype) for _ in range(count)]
    return d.call(paddle.multiplex, candidates, positions(d, count, [shape[0], 1], dtype="int32"))


@draw("shard_index")
def shard_index(d):
    total, shards = d.integer(4, 20), d.integer(1, 4)
    ids = d.input([*d.shape(1, 2), 1], d.pick(*INTEGERS), 0, total - 1)
    return d.call(paddle.shard_index, ids, total, shards, d.integer(0, shards - 1), d.pick(-1, -7))


@draw("where", weight=3)
def where(d):
    shape, dtype = d.shape(empty=True), d.pick(*NUMBERS)
    condition, x, y = (d.pick(shape, shape, d.broadcastable(shape)) for _ in range(3))
    return d.call(paddle.where, d.input(condition, "bool"), d.input(x, dtype), d.input(y, dtype))


@draw("masked_fill", weight=2)
def masked_fill(d):
    shape, dtype = d.shape(1), d.pick(*NUMBERS)
    x, mask = d.input(shape, dtype), d.input(d.broadcastable(shape), "bool")
    value = d.pick(-math.inf, d.real(-9, 9)) if dtype in FLOATS else d.integer(-9, 9)
    return d.call(paddle.masked_fill, x, mask, d.scalar(value, dtype))


@draw("masked_select", weight=2)
def masked_select(d):
    shape = d.shape(1)
    masked = d.pick(shape, d.broadcastable(shape) or [1])
    mask = d.values(masked, "bool")
    mask.flat[0] |= d.legacy
    return d.call(paddle.masked_select, d.input(shape, d.pick(*NUMBERS)), d.feed(mask, masked))
