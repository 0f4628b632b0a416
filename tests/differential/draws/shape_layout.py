"""Ops that reshape, reorder, repeat, join and split."""

import math

import numpy as np
import paddle

from tests.differential.drawing import INTEGERS, NUMBERS, Dynamic, draw, is_static

DTYPES = (*NUMBERS, "bool")


def anything(d, shape):
    return d.input(shape, d.pick(*DTYPES))


def rearrange(d, op, x, inputs=None, **attributes):
    """A raw legacy op whose output has the dtype of `x`. Those named `*2` also write an XShape."""
    if op.endswith("2"):
        return d.legacy_op(op, {"X": x, **(inputs or {})}, {"Out": x.dtype, "XShape": x.dtype}, **attributes)[0]
    return d.legacy_op(op, {"X": x, **(inputs or {})}, {"Out": x.dtype}, **attributes)


def regrouped(d, shape):
    """Another shape with as many elements, which may hold a 0 or a -1."""
    kept = d.integer(0, len(shape)) * d.chance()
    rest = d.sample(shape[kept:], len(shape) - kept)
    target = [d.pick(0, 0, size) for size in shape[:kept]]
    while rest:
        count = d.integer(1, 2)
        group, rest = rest[:count], rest[count:]
        target.append(math.prod(group) if is_static(group) else Dynamic(math.prod(group)))
        target += [1] * d.chance(0.15)
    if target and d.chance(0.6):
        target[d.integer(0, len(target) - 1)] = -1
    return target or d.pick([1], [-1], [1, 1])


@draw("reshape", weight=4)
def reshape(d):
    shape = d.shape(0, 5, high=4)
    return d.call(paddle.reshape, anything(d, shape), d.integers(regrouped(d, shape), "int32"))


@draw("reshape_by_shape", weight=2)
def reshape_by_shape(d):
    x = anything(d, d.shape(2))
    sizes = [paddle.shape(x)[axis] for axis in d.sample(range(len(x.shape)), len(x.shape))]
    target = d.pick(sizes, [sizes[0] * sizes[1], -1], [-1, 1, sizes[0]], [*sizes[2:], sizes[0] * sizes[1]])
    if d.chance(0.3):
        target = paddle.stack(sizes)
    return d.call(paddle.reshape, x, target)


@draw("reshape_v1", only="legacy")
def reshape_v1(d):
    shape = d.shape(1)
    x, target = d.input(shape, d.pick(*NUMBERS)), regrouped(d, shape)
    if is_static(target):
        return rearrange(d, "reshape", x, shape=target)
    given = d.feed(np.array(target, "int32"))
    return rearrange(d, "reshape2", x, {"Shape": given}, shape=[1] * (len(target) - 1) + [-1])


@draw("squeeze", weight=3)
def squeeze(d):
    shape = [1 if d.chance() else d.size(2, 4) for _ in range(d.integer(0, 5))]
    axes = None
    if shape and d.chance(0.8):
        # Paddle keeps a listed axis that is not 1. Where only the run shows that, the rank contradicts the program.
        axes = [axis for axis in d.axes(len(shape)) if is_static([shape[axis]])]
        axes = d.integers(axes) if all(shape[axis] == 1 for axis in axes) else axes
    return d.call(paddle.squeeze, anything(d, shape), axes)


@draw("unsqueeze", weight=3)
def unsqueeze(d):
    shape = d.shape(0, 3, empty=True)
    axes = [d.axis(len(shape) + added + 1) for added in range(d.integer(1, 3))]
    return d.call(paddle.unsqueeze, anything(d, shape), d.integers(axes))


@draw("flatten", weight=2)
def flatten(d):
    shape = d.shape(0, 5, high=4, empty=True)
    first, last = sorted(d.integer(0, max(len(shape) - 1, 0)) for _ in range(2))
    ends = (axis - len(shape) * d.chance(0.3) for axis in (first, last))
    return d.call(paddle.flatten, d.input(shape, d.pick(*NUMBERS)), *ends)


@draw("flatten2", only="legacy")
def flatten2(d):
    shape = d.shape(1)
    return rearrange(d, "flatten2", d.input(shape, d.pick(*NUMBERS)), axis=d.integer(0, len(shape)))


@draw("transpose", weight=2)
def transpose(d):
    shape = d.shape(1, 6, high=3, empty=True)
    if d.legacy and d.chance(0.3):
        return rearrange(d, "transpose", d.input(shape), axis=d.sample(range(len(shape)), len(shape)))
    return d.call(paddle.transpose, anything(d, shape), d.axes(len(shape), len(shape)))


@draw("moveaxis")
def moveaxis(d):
    shape, count = d.shape(2), d.integer(1, 2)
    return d.call(paddle.moveaxis, anything(d, shape), *(d.axes(len(shape), count, count) for _ in range(2)))


@draw("expand", weight=4)
def expand(d):
    shape = d.shape(1)
    source = d.broadcastable(shape)
    added = len(shape) - len(source)
    keeps = [False] * added + [size is wide for size, wide in zip(source, shape[added:], strict=True)]
    target = [-1 if d.chance(0.4) and keep else size for size, keep in zip(shape, keeps, strict=True)]
    return d.call(paddle.expand, d.input(source, d.pick(*NUMBERS)), d.integers(target, "int32"))


@draw("expand_as")
def expand_as(d):
    shape, dtype = d.shape(1), d.pick(*NUMBERS)
    x, like = d.input(d.broadcastable(shape), dtype), d.input(shape, dtype)
    return d.call(paddle.expand_as, x, like), paddle.abs(like)


@draw("expand_v1", only="legacy")
def expand_v1(d):
    shape = d.shape(1)
    x, times = anything(d, shape), [d.integer(1, 3) for _ in shape]
    form = d.pick("attribute", "ExpandTimes", "expand_times_tensor")
    if form == "attribute":
        return rearrange(d, "expand", x, expand_times=times)
    if form == "ExpandTimes":
        return rearrange(d, "expand", x, {form: d.tensor(np.array(times, "int32"))})
    given = [d.tensor(np.array([count], "int32")) for count in times]
    return rearrange(d, "expand", x, {form: given}, expand_times=[-1] * len(times))


@draw("broadcast_tensors")
def broadcast_tensors(d):
    shape, dtype = d.shape(1), d.pick(*DTYPES)
    shapes = [shape, *(d.broadcastable(shape) or [1] for _ in range(d.integer(1, 2)))]
    return d.call(paddle.broadcast_tensors, [d.input(each, dtype) for each in d.sample(shapes, len(shapes))])


@draw("tile", weight=3)
def tile(d):
    return d.call(paddle.tile, anything(d, d.shape(high=3)), d.integers(d.shape(1, high=3), "int32"))


@draw("repeat_interleave", weight=2)
def repeat_interleave(d):
    shape = d.shape(1)
    x, axis = d.input(shape, d.pick(*NUMBERS)), d.axis(len(shape))
    if d.chance():
        return d.call(paddle.repeat_interleave, x, d.integer(1, 3), d.pick(axis, axis, None))
    repeats = d.values([shape[axis]], d.pick(*INTEGERS), 0, 3)
    repeats[0] += 1
    return d.call(paddle.repeat_interleave, x, d.tensor(repeats, [shape[axis]]), axis)


@draw("concat", weight=3)
def concat(d):
    shape, dtype = d.shape(1, empty=True), d.pick(*DTYPES, "uint8")
    axis, parts = d.axis(len(shape)), []
    for _ in range(d.integer(1, 4)):
        shape[axis] = d.size(1 if d.legacy else 0, 4)
        parts.append(d.input(shape, dtype))
    return d.call(paddle.concat, parts + parts[: d.chance(0.2)], d.scalar(axis, d.pick(*INTEGERS)))


@draw("stack", weight=2)
def stack(d):
    shape, dtype = d.shape(empty=True), d.pick(*NUMBERS)
    return d.call(paddle.stack, [d.input(shape, dtype) for _ in range(d.integer(1, 4))], d.axis(len(shape) + 1))


@draw("split", weight=4)
def split(d):
    shape, count = d.shape(1), d.integer(1, 4)
    axis = d.axis(len(shape))
    if d.chance(0.4):
        shape[axis], sections = d.size(1, 3, step=count), count
    else:
        free, sections = d.size(), [d.integer(1, 3) for _ in range(count - 1)]
        shape[axis] = type(free)(free + sum(sections))
        sections = [d.tensor(np.array([size], "int32")) if d.chance(0.2) else size for size in sections]
        sections.insert(d.integer(0, count - 1), d.pick(-1, free) if is_static([free]) else -1)
    # With sections and a negative axis in a tensor, 3.3 returns the first elements of the flat input.
    held = axis if d.legacy or isinstance(sections, int) else axis % len(shape)
    parts = d.call(paddle.split, anything(d, shape), sections, d.scalar(held, "int32") if d.chance() else axis)
    return parts[-1:] if d.chance(0.2) else parts


@draw("unbind", "unstack")
def unstack(d):
    shape = d.shape(1)
    axis = d.axis(len(shape))
    shape[axis] = d.integer(1, 4)
    return d.call(getattr(paddle, d.op), d.input(shape, d.pick(*NUMBERS)), axis)


@draw("partial_concat", "partial_sum", only="legacy")
def partial(d):
    shape, dtype = [d.size(), d.integer(3, 7)], d.pick(*NUMBERS)
    start = d.integer(0, shape[1] - 2)
    options = {"start_index": start, "length": d.pick(-1, d.integer(1, shape[1] - start))}
    parts = [d.input(shape, dtype) for _ in range(d.integer(1, 3))]
    return d.legacy_op(d.op, {"X": parts}, {"Out": dtype}, **options)


@draw("flip", weight=2)
def flip(d):
    shape = d.shape(1, empty=True)
    if d.legacy and d.chance(0.3):
        return rearrange(d, "reverse", d.input(shape, d.pick(*NUMBERS)), axis=d.axes(len(shape)))
    return d.call(paddle.flip, anything(d, shape), d.axes(len(shape)))


@draw("rot90")
def rot90(d):
    shape = d.shape(2)
    return d.call(paddle.rot90, anything(d, shape), d.integer(-3, 3), d.sample(range(len(shape)), 2))


@draw("roll", weight=3)
def roll(d):
    shape = d.shape(1)
    axes = None if d.chance(0.25) else [d.axis(len(shape)) for _ in range(d.integer(1, 3))]
    shifts = [d.integer(-9, 9) for _ in axes or [0]]
    shifts = d.tensor(np.array(shifts, "int64")) if d.chance(0.3) else shifts
    return d.call(paddle.roll, d.input(shape, d.pick(*NUMBERS)), shifts, axes)


@draw("in_place_views", only="pir")
def in_place_views(d):
    x = d.call(paddle._C_ops.unsqueeze_, d.input(d.shape(2)) * 2, [d.integer(0, 2)])
    x = d.call(paddle._C_ops.flatten_, x, d.integer(0, 1), d.integer(1, 2))
    return d.call(paddle._C_ops.reshape_, x, d.pick([0, -1], [-1], [1, -1]))
