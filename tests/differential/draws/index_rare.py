"""Less common ways to index, count and sort."""

import numpy as np
import paddle

from tests.differential.drawing import FLOATS, NUMBERS, draw
from tests.differential.draws.index_gather import positions
from tests.differential.draws.index_search import tied
from tests.differential.draws.index_slicing import assigned, basic_index, getitem


@draw("mode")
def mode(d):
    shape = d.shape(1, 3, high=6)
    return d.call(paddle.mode, tied(d, shape), d.axis(len(shape)), d.chance())


@draw("median_by_mode", only="pir", weight=2)
def median_by_mode(d):
    shape, dtype = d.shape(1, 3), d.pick(*NUMBERS)
    values = d.distinct(shape, dtype)
    if dtype in FLOATS and d.chance(0.3):
        values.flat[-1] = np.nan
    axis = d.pick(None, d.axis(len(shape)))
    return d.call(paddle.median, d.feed(values, shape), axis, d.chance(), d.pick("avg", "min"))


@draw("nanmedian", only="pir", weight=2)
def nanmedian(d):
    shape = d.shape(1, 3)
    values = np.where(d.rng.random(shape) < 0.3, np.nan, d.distinct(shape, d.pick(*FLOATS)))
    return d.call(paddle.nanmedian, d.feed(values, shape), d.pick(None, d.axes(len(shape))), d.chance())


@draw("histogram", weight=2)
def histogram(d):
    shape = d.shape(1, 2, low=3)
    x, options = tied(d, shape, low=-4, high=4), {}
    if not d.legacy:
        options = {
            "weight": d.input(shape, "float32", 1, 2).astype(x.dtype) if d.chance() else None,
            "density": d.chance(),
        }
    return d.call(paddle.histogram, x, d.integer(1, 7), *d.pick((0, 0), (-2, 3), (0, 4)), **options)


@draw("sort_with_nan", weight=2)
def sort_with_nan(d):
    shape = [d.size(), d.size(4, 7)]
    values = d.distinct(shape, d.pick(*FLOATS))
    values[:, 1], values[0, 2], values[-1, 3] = np.nan, np.inf, -np.inf
    x = d.feed(values, shape)
    if d.chance():
        return d.call(paddle.topk, x, d.integer(1, 4), largest=d.chance())
    return d.call(paddle.argsort, x, descending=d.chance())


@draw("take")
def take(d):
    x = d.input([3, 4], d.pick(*NUMBERS))
    return d.call(paddle.take, x, positions(d, 12, d.shape(1, 2)), d.pick("raise", "wrap", "clip"))


@draw("index_fill")
def index_fill(d):
    shape = d.shape(1)
    axis = d.axis(len(shape))
    index = positions(d, shape[axis], [d.size()])
    return d.call(paddle.index_fill, d.input(shape, d.pick(*NUMBERS)), index, axis, d.integer(-5, 5))


@draw("masked_scatter", only="pir")
def masked_scatter(d):
    shape = d.shape(1, 2)
    return d.call(paddle.masked_scatter, d.input(shape), d.input(shape, "bool"), d.input([64]))


@draw("select_scatter")
def select_scatter(d):
    shape, dtype = d.shape(2, low=3), d.pick(*NUMBERS)
    axis = d.integer(0, len(shape) - 1)
    values = d.input(shape[:axis] + shape[axis + 1 :], dtype)
    return d.call(paddle.select_scatter, d.input(shape, dtype), values, axis, d.integer(0, 2))


@draw("slice_scatter", only="pir")
def slice_scatter(d):
    rows, step = d.size(), d.integer(1, 3)
    return d.call(paddle.slice_scatter, d.input([rows, 8]), d.input([rows, 2]), [1], [1], [2 + step], [step])


@draw("isin", only="pir")
def isin(d):
    dtype = d.pick(*NUMBERS)
    x, wanted = tied(d, [d.integer(1, 4), 3], [dtype], 0, 30), tied(d, [d.pick(3, 40)], [dtype], 0, 30)
    return d.call(paddle.isin, x, wanted)


def mixed_index(d):
    """Tensors, lists, masks, numbers and new axes together, for a shape that starts [4, 4, 4]."""
    rows, grid, mask = np.array([2, 0]), np.array([[1], [3]]), np.array([True, False, d.run == 1, True])
    everything = slice(None)
    index = d.pick(
        *((rows, 1), (1, everything, rows), (grid, rows), (grid, everything, rows), (rows, None, 2)),
        *(([3, 1],), (everything, [0, 2], [1, 3]), (everything, mask), (mask, 2), (mask, slice(1, 3)), (grid,)),
        *((slice(None, None, 2), rows), (everything, everything, grid), (True,), ([True, False, True, False],)),
    )
    return tuple(d.feed(item) if isinstance(item, np.ndarray) else item for item in index)


@draw("getitem_mixed", weight=6)
def read_mixed(d):
    x = d.input([4, 4, 4, *d.shape(0, 1)], d.pick(*NUMBERS))
    return d.call(getitem, x, mixed_index(d))


@draw("setitem_mixed", weight=6)
def write_mixed(d):
    shape, dtype = [4, 4, 4, *d.shape(0, 1)], d.pick(*NUMBERS)
    x, index = d.input(shape, dtype), mixed_index(d)
    return assigned(d, x, index, d.input(shape, dtype)[index] if d.chance() else d.integer(-5, 5))


@draw("setitem_broadcast", weight=6)
def write_broadcast(d):
    """The value lacks leading axes of the selection, has more of them, or has sizes of 1."""
    shape = [d.integer(3, 5) for _ in range(d.integer(1, 4))]
    index = basic_index(d, len(shape), tensors=False)
    wanted = [*[1] * d.chance(0.2), *d.broadcastable(list(np.empty(shape)[index].shape))]
    return assigned(d, d.input(shape), index, d.input(wanted))
