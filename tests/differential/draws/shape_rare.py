"""Less common ways to make and rearrange tensors, and the usual ones on narrow dtypes and empty tensors."""

import numpy as np
import paddle

from tests.differential.drawing import FLOATS, INTEGERS, NUMBERS, draw
from tests.differential.draws.shape_creation import beside_an_input


@draw("arange_fractions", weight=3)
def arange_fractions(d):
    """The end lies on a step, so rounding decides the count."""
    dtype, step = d.pick(*FLOATS), d.pick(0.1, 0.3, -0.7, 0.05)
    start = d.pick(0.0, 0.5, d.real(-2, 2))
    ends = (d.scalar(value, dtype) for value in (start, start + step * d.integer(1, 12), step))
    return beside_an_input(d, d.call(paddle.arange, *ends, dtype))


@draw("arange_over_a_size")
def arange_over_a_size(d):
    size = paddle.shape(d.input(d.shape(1)))[-1]
    return d.call(paddle.arange, d.pick(0, 1), size + 1, d.pick(1, 2), d.pick(*NUMBERS))


@draw("logspace")
def logspace(d):
    dtype = d.pick(*FLOATS)
    ends = (d.scalar(d.real(-2, 2), dtype) for _ in range(2))
    return beside_an_input(d, d.call(paddle.logspace, *ends, d.integer(1, 6), d.pick(2.0, 10.0), dtype))


@draw("tril_indices", "triu_indices")
def triangle_indices(d):
    arguments = d.integer(2, 5), d.integer(2, 5), d.integer(-1, 1), d.pick(*INTEGERS)
    return beside_an_input(d, d.call(getattr(paddle, d.op), *arguments))


@draw("diagflat")
def diagflat(d):
    return d.call(paddle.diagflat, d.input(d.shape(1, 2, high=3), d.pick(*NUMBERS)), d.integer(-2, 2))


@draw("diagonal_scatter")
def diagonal_scatter(d):
    shape, dtype = [d.integer(3, 5) for _ in range(d.integer(2, 3))], d.pick(*NUMBERS)
    place = d.integer(-2, 2), *d.sample(range(len(shape)), 2)
    line = d.input(np.empty(shape).diagonal(*place).shape, dtype)
    return d.call(paddle.diagonal_scatter, d.input(shape, dtype), line, *place)


@draw("crop_v1", only="legacy")
def crop_v1(d):
    shape = d.shape(1, low=4, high=6)
    extents, offsets = [d.integer(1, 2) for _ in shape], [d.integer(0, 2) for _ in shape]
    inputs = {"X": d.input(shape), "Y": d.input(extents) if d.chance() else None}
    return d.legacy_op("crop", inputs, {"Out": "float32"}, shape=extents, offsets=offsets)


@draw("split_by_name", weight=2)
def split_by_name(d):
    x = d.input([d.size(), 6, 4], d.pick(*NUMBERS))
    if d.legacy or d.chance(0.3):
        return d.call(paddle.chunk, x, 2, d.pick(1, -1))
    return d.call(paddle.tensor_split, x, d.pick(2, 4, [1, 3]), 1)


@draw("narrow_dtypes", weight=6)
def narrow_dtypes(d):
    dtype = d.pick("float16", "uint8", "int8", "int16", "bool")
    x = d.input([d.size(2), 4, d.size(2)], "int32", 0, 9).astype(dtype)
    operations = [
        lambda: paddle.concat([x, x], 1),
        lambda: paddle.split(x, 2, 1)[1],
        lambda: paddle.stack([x, x], 1),
        lambda: paddle.tile(x, [2, 1, 1]),
        lambda: paddle.expand(x, [2, -1, -1, -1]),
        lambda: paddle.transpose(x, [2, 0, 1]),
        lambda: paddle.gather(x, d.feed(np.array([1, 0])), axis=1),
        lambda: paddle.full_like(x, 1),
        lambda: paddle.nonzero(x),
        lambda: x[:, 1:, ::2],
    ]
    d.note(f"as {dtype}, operation {(chosen := d.integer(0, len(operations) - 1))}")
    return operations[chosen]()


@draw("emptied", only="pir", weight=12)
def emptied(d):
    """No row passes a test, as when a detector finds nothing. In the second run some do."""
    x = d.input([d.size(3, 5), 4])
    chosen = paddle.nonzero(x[:, 0] > d.feed(np.array(9 - 10 * d.run, "float32")))
    rows = paddle.gather_nd(x, chosen)
    operations = [
        lambda: rows.reshape([-1, 2, 2]),
        lambda: rows.reshape([0, 2, 2]),
        lambda: rows.unsqueeze(1).tile([1, 2, 1]).flatten(1),
        lambda: rows.unsqueeze(0).expand([2, -1, -1]).flatten(0, 1),
        lambda: paddle.concat([x, rows]),
        lambda: paddle.stack(paddle.unbind(rows, 1)),
        lambda: paddle.split(rows, 2, 1)[1],
        lambda: paddle.gather(x, chosen),
        lambda: paddle.scatter(x, chosen.flatten(), rows * 2),
        lambda: paddle.scatter_nd_add(x, chosen, rows),
        lambda: paddle.topk(rows, 2)[0],
        lambda: paddle.argsort(rows[:, 1]),
        lambda: paddle.unique(rows[:, 1]),
        lambda: paddle.flip(rows, [0]),
        lambda: paddle.roll(rows, 1, 0),
        lambda: paddle.repeat_interleave(rows, 2, 0),
        lambda: paddle.repeat_interleave(rows, 2, 1),
        lambda: paddle.masked_select(rows, rows > 0),
        lambda: paddle.nn.functional.pad(rows, [1, 1, 0, 1]),
        lambda: paddle.nn.functional.one_hot(chosen, 9),
        lambda: paddle.static.setitem(paddle.assign(rows), (slice(None), slice(None, None, 2)), 1.0),
        lambda: paddle.tril(rows),
    ]
    d.note(f"operation {(picked := d.integer(0, len(operations) - 1))}")
    return operations[picked]()


@draw("reshape_empty", only="pir", weight=2)
def reshape_empty(d):
    target = d.pick([0, 3], [3, 0], [0, 0], [0], [-1], [-1, 2], [2, -1, 3], [0, 0, 0, 5], [0, -1])
    return d.call(paddle.reshape, d.input(d.pick([0, 6], [2, 0, 3], [6, 0])), target)


@draw("pad_then_pool", weight=2)
def pad_then_pool(d):
    """Runtimes like to fold such zeros into the pooling's own padding, which is not the same."""
    x = d.input([1, 2, d.size(4, 6), 5], "float32", -3, -1)
    padded = paddle.nn.functional.pad(x, [0, 0, 0, 0, *(d.integer(0, 2) for _ in range(4))])
    return d.call(d.pick(paddle.nn.functional.max_pool2d, paddle.nn.functional.avg_pool2d), padded, 2, 1, d.pick(0, 1))


@draw("pad_that_cuts")
def pad_that_cuts(d):
    x = d.input([1, 2, d.size(4, 6), d.size(4, 6)])
    return d.call(paddle.nn.functional.pad, x, [d.integer(-1, 2) for _ in range(4)], d.pick("constant", "replicate"))
