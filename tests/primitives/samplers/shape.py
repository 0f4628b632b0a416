import math

import numpy as np

from canon.primitives.shape import Expand, Range, Reshape, ShapeOf, Squeeze, Tile, Transpose, Unsqueeze
from tests.support.sampling import DTYPES, ints, sampler


@sampler(ShapeOf)
def shape_of(draw, _):
    return ShapeOf(), draw.array(draw.shape(), DTYPES)


@sampler(Reshape)
def reshape(draw, _):
    shape = draw.shape(1)
    if draw.flag():
        return Reshape(allow_zero=True), draw.array((0, *shape), DTYPES), np.array([*shape, 0], np.int64)
    target = draw.choice([[-1], [0, -1], shape[::-1], [1, math.prod(shape)]])
    return Reshape(), draw.array(shape, DTYPES), ints(target)


@sampler(Squeeze, Unsqueeze)
def squeeze(draw, primitive):
    shape = draw.shape(1)
    axes = draw.axes(len(shape), 1)
    x = draw.array([size for axis, size in enumerate(shape) if axis not in axes], DTYPES)
    return primitive(axes=axes), np.expand_dims(x, axes) if primitive is Squeeze else x


@sampler(Transpose)
def transpose(draw, _):
    x = draw.array(draw.shape(1), DTYPES)
    return Transpose(perm=draw.rng.permutation(x.ndim).tolist()), x


@sampler(Expand)
def expand(draw, _):
    shape = draw.shape(1)
    return Expand(), draw.array(draw.broadcastable(shape), DTYPES), ints(draw.broadcastable(shape) or shape)


@sampler(Tile)
def tile(draw, _):
    x = draw.array(draw.shape(1), DTYPES)
    return Tile(), x, ints([draw.integer(1, 3) for _ in x.shape])


@sampler(Range)
def range_(draw, _):
    dtype = draw.choice(["int32", "int64", "float32", "float64"])
    return Range(), *(np.array(n, dtype) for n in (draw.integer(-5, 5), draw.integer(-9, 9), draw.choice([-2, 1, 3])))
