"""Reading and writing slices."""

import numpy as np
import paddle

from tests.differential.drawing import INTEGERS, NUMBERS, draw

DTYPES = (*NUMBERS, "bool")
SMALLEST = 3  # no axis here is shorter, so an index drawn below it holds at every dynamic size
FAR = 2**31 - 1


def sliceable(d, least=1):
    return d.shape(least, low=SMALLEST, high=6)


def bounds(d, step=1):
    """A start and an end. They select something in legacy files, where empty tensors are at fault."""
    if not d.legacy and d.chance(0.3):
        return d.integer(-8, 8), d.integer(-8, 8)
    if step > 0:
        return d.pick((d.pick(0, 1, -3, -100), d.pick(FAR, 100, -1)), (d.pick(0, 1, -100), d.pick(2, 3)))
    # 2.6 loses element 0 when a backward slice ends below -size.
    return d.pick(-1, -1, 2, 100), d.pick(0, 1, 0 if d.legacy else -100)


def some_slice(d, tensors=True):
    step = d.pick(None, None, None, 2, 3, -1, -2)
    start, end = bounds(d, step or 1)
    ends = (None if d.chance(0.3) else end for end in (start, end))
    return slice(*(d.scalar(end) if tensors and end is not None and d.chance(0.4) else end for end in ends), step)


def basic_index(d, rank, tensors=True):
    def item():
        if d.chance(0.65):
            return some_slice(d, tensors)
        position = d.integer(-SMALLEST, SMALLEST - 1)
        # Paddle saves a tensor t as t:t + 1. At -1, 3.3 then drops a write, and gives nothing for a strided read.
        return d.tensor(np.array(position, "int64")) if tensors and d.chance(0.25) and position != -1 else position

    items = [item() for _ in range(d.integer(1, rank))]
    for extra in (None, Ellipsis):
        if d.chance(0.25):
            items.insert(d.integer(0, len(items)), extra)
    return tuple(items)


def advanced_index(d, rank, count):
    """Index tensors of `count` items among slices. No two select one element, so a write has one result."""
    chosen = d.sample(range(rank), d.integer(1, min(rank, 3)))
    items = []
    for axis in range(max(chosen) + 1):
        if axis in chosen:
            positions = d.rng.permutation(SMALLEST)[:count] - SMALLEST * (d.chance(0.3) and not d.legacy)
            items.append(d.tensor(positions.astype("int64")))
        else:
            items.append(d.pick(slice(None), slice(None), slice(1, None), slice(0, 2)))
    return tuple(items)


def mask_of(d, shape):
    leading = shape[: d.integer(1, len(shape))]
    mask = d.values(leading, "bool")
    mask.flat[0] = True
    return d.feed(mask, leading)


def getitem(x, index):
    return x[index]


def assigned(d, x, index, value):
    # The copy keeps the write away from the model's input.
    return d.call(paddle.static.setitem, paddle.assign(x), index, value)


@draw("slice", weight=6)
def plain_slice(d):
    shape = sliceable(d)
    axes = d.axes(len(shape))
    starts, ends = zip(*(bounds(d) for _ in axes), strict=True)
    x, dtype = d.input(shape, d.pick(*DTYPES)), d.pick(*INTEGERS)
    return d.call(paddle.slice, x, axes, d.integers(starts, dtype), d.integers(ends, dtype))


@draw("strided_slice", weight=6)
def strided_slice(d):
    shape = sliceable(d)
    axes = d.sample(range(len(shape)), d.integer(1, len(shape)))
    steps = [d.pick(1, 2, 3, -1, -2) for _ in axes]
    starts, ends = zip(*(bounds(d, step) for step in steps), strict=True)
    x = d.input(shape, d.pick(*DTYPES))
    return d.call(paddle.strided_slice, x, axes, *(d.integers(each, "int32") for each in (starts, ends, steps)))


@draw("getitem", weight=6)
def read_basic(d):
    shape = sliceable(d)
    return d.call(getitem, d.input(shape, d.pick(*DTYPES)), basic_index(d, len(shape)))


@draw("getitem_last")
def read_last(d):
    x = d.input(sliceable(d, 2), d.pick(*DTYPES))
    return d.call(getitem, x, tuple(d.sample([d.tensor(np.array(-1, "int64")), slice(1, None)], 2)))


@draw("getitem_tensors", weight=4)
def read_advanced(d):
    shape = sliceable(d)
    return d.call(getitem, d.input(shape, d.pick(*NUMBERS)), advanced_index(d, len(shape), d.integer(1, 3)))


@draw("getitem_mask")
def read_masked(d):
    shape = d.shape(1)
    return d.call(getitem, d.input(shape, d.pick(*NUMBERS)), mask_of(d, shape))


@draw("setitem_number", weight=5)
def write_number(d):
    shape, dtype = sliceable(d), d.pick(*DTYPES)
    return assigned(d, d.input(shape, dtype), basic_index(d, len(shape)), d.values([], dtype).item())


@draw("setitem_tensor", weight=5)
def write_tensor(d):
    shape, dtype = sliceable(d), d.pick(*NUMBERS)
    x, index = d.input(shape, dtype), basic_index(d, len(shape), tensors=d.chance(0.3))
    form = d.pick("whole", "whole", "reduced", "one")
    if form == "one":
        return assigned(d, x, index, d.input(d.pick([], [1]), dtype))
    value = d.input(shape, dtype)[index]
    if form == "reduced" and value.shape:
        value = value.max(d.axis(len(value.shape)), keepdim=True)
    return assigned(d, x, index, value)


@draw("setitem_array", weight=2)
def write_array(d):
    shape, dtype, width = sliceable(d), d.pick(*NUMBERS), d.integer(1, 4)
    return assigned(d, d.input([*shape, width], dtype), some_slice(d), d.values([width], dtype))


@draw("setitem_tensors", weight=3)
def write_advanced(d):
    shape, dtype = sliceable(d), d.pick(*NUMBERS)
    x, index = d.input(shape, dtype), advanced_index(d, len(shape), d.integer(1, 3))
    return assigned(d, x, index, d.input(shape, dtype)[index] if d.chance() else d.integer(-5, 5))


@draw("setitem_mask")
def write_masked(d):
    shape = d.shape(1)
    return assigned(d, d.input(shape, d.pick(*NUMBERS)), mask_of(d, shape), d.integer(-5, 5))
