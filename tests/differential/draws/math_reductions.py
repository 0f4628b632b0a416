"""Reductions, cumulative ops and norms."""

import math

import paddle
import paddle.nn.functional as F

from tests.differential.drawing import FLOATS, INTEGERS, NUMBERS, draw

ORDERS = (0.0, 1.0, 2.0, 2.0, 3.0, 0.5, math.inf, -math.inf)
DTYPES = {
    "sum": (*NUMBERS, "bool"),
    **dict.fromkeys(["max", "min", "amax", "amin", "prod", "count_nonzero"], NUMBERS),
    **dict.fromkeys(["mean", "logsumexp", "nansum", "nanmean"], FLOATS),
    **dict.fromkeys(["all", "any"], ("bool",)),
}


def reduced_axes(d, rank):
    return d.pick(None, d.axis(rank), d.axes(rank), d.axes(rank)) if rank else None


@draw(*DTYPES, weight=2)
def reduction(d):
    shape = d.shape(0, 4, high=4, empty=d.op in ("sum", "prod", "all", "any"))
    dtype, axis, options = d.pick(*DTYPES[d.op]), reduced_axes(d, len(shape)), {"keepdim": d.chance()}
    if d.op == "prod":  # no overflow, however many factors
        x = d.input(shape, dtype, *((0.7, 1.3) if dtype in FLOATS else (-1, 1)))
    elif dtype == "bool":
        x = d.feed(d.rng.random(shape) < (0.9 if d.op == "all" else 0.15), shape)
    else:
        x = d.input(shape, dtype, high=d.pick(3, 3, 200))
    if d.op in ("sum", "prod") and d.chance(0.3):
        options["dtype"] = d.pick("float32", "float64", "int64")
    if d.op in ("sum", "max", "min", "prod") and isinstance(axis, list):
        axis = d.integers(axis, "int64")
    return d.call(getattr(paddle, d.op), x, axis=axis, **options)


@draw("reduce_flags", only="legacy", weight=3)
def legacy_reduce(d):
    op, shape = d.pick("sum", "mean", "max", "min", "prod"), d.shape(1, 4, high=3)
    dtype = d.pick(*FLOATS)
    options = {"dim": d.axes(len(shape), least=0), "keep_dim": d.chance(), "reduce_all": d.chance(0.4)}
    return d.legacy_op(f"reduce_{op}", {"X": d.input(shape, dtype, 0.7, 1.3)}, {"Out": dtype}, **options)


@draw("var", "std")
def spread(d):
    shape = d.shape(1, low=2)
    x, axis = d.input(shape, d.pick(*FLOATS)), reduced_axes(d, len(shape))
    return d.call(getattr(paddle, d.op), x, axis, unbiased=d.chance(), keepdim=d.chance())


@draw("cumprod")
def cumprod(d):
    shape, dtype = d.shape(1), d.pick(*NUMBERS)
    x, axis = d.feed(d.values(shape, "int32", -3, 3).astype(dtype), shape), d.axis(len(shape))
    if d.legacy:
        return d.call(paddle.cumprod, x, axis)
    return d.call(paddle._C_ops.cumprod, x, axis, d.chance(), d.chance())


@draw("cummax", "cummin")
def running_extreme(d):
    shape = d.shape(1)
    x = d.feed(d.distinct(shape, d.pick(*NUMBERS)), shape)
    return d.call(getattr(paddle, d.op), x, d.pick(None, *[d.axis(len(shape))] * 3), d.pick(*INTEGERS))


@draw("logcumsumexp")
def logcumsumexp(d):
    shape = d.shape(1)
    x, axis = d.input(shape, d.pick(*FLOATS), high=d.pick(3, 3, 150)), d.axis(len(shape))
    if d.chance():
        return d.call(paddle.logcumsumexp, x, d.pick(None, axis))
    if d.legacy:
        return d.legacy_op("logcumsumexp", {"X": x}, {"Out": x.dtype}, axis=axis, reverse=d.chance())
    return d.call(paddle._C_ops.logcumsumexp, x, axis, False, False, d.chance())


@draw("p_norm", weight=3)
def p_norm(d):
    shape = d.shape(1)
    x, order, axis = d.input(shape, d.pick(*FLOATS)), d.pick(*ORDERS), d.axis(len(shape))
    keepdim, asvector = d.chance(), d.chance(0.25)
    if d.legacy:
        options = {"porder": order, "axis": axis, "keepdim": keepdim, "asvector": asvector}
        return d.legacy_op("p_norm", {"X": x}, {"Out": x.dtype}, **options)
    return d.call(paddle._C_ops.p_norm, x, order, axis, 1e-12, keepdim, asvector)


@draw("matrix_norm", weight=2)
def matrix_norm(d):
    shape = d.shape(2)
    x, axes = d.input(shape, d.pick(*FLOATS)), d.sample(range(len(shape)), 2)
    return d.call(paddle.linalg.norm, x, d.pick("fro", "fro", 1, math.inf), axes, keepdim=d.chance())


@draw("dist")
def dist(d):
    shape, dtype = d.shape(1), d.pick(*FLOATS)
    return d.call(paddle.dist, d.input(shape, dtype), d.input(d.broadcastable(shape), dtype), d.pick(*ORDERS))


@draw("normalize")
def normalize(d):
    shape = d.shape(1)
    x = d.input(shape, d.pick(*FLOATS))
    return d.call(F.normalize, x, d.pick(1, 2, 2, 3), d.axis(len(shape)), d.pick(1e-12, 2.0))


@draw("cosine_similarity")
def cosine_similarity(d):
    shape, dtype = d.shape(1), d.pick(*FLOATS)
    return d.call(F.cosine_similarity, d.input(shape, dtype), d.input(shape, dtype), d.axis(len(shape)))


@draw("norm", only="legacy")
def norm(d):
    shape, dtype = d.shape(1), d.pick(*FLOATS)
    options = {"axis": d.axis(len(shape)), "epsilon": d.pick(1e-10, 0.5)}
    outputs = d.legacy_op("norm", {"X": d.input(shape, dtype)}, {"Out": dtype, "Norm": dtype}, **options)
    return outputs[0]


@draw("squared_l2_norm")
def squared_l2_norm(d):
    x = d.input(d.shape(1), d.pick(*FLOATS))
    if d.legacy:
        return d.legacy_op("squared_l2_norm", {"X": x}, {"Out": x.dtype})
    return d.call(paddle._C_ops.squared_l2_norm, x)
