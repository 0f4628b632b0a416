"""Rarer ops, and common ones on narrow dtypes and extreme values."""

import operator

import numpy as np
import paddle
import paddle.nn.functional as F

from tests.differential.drawing import FLOATS, INTEGERS, draw

NARROW = ("int8", "uint8", "int16")


def whole_range(d, shape, dtype):
    return d.input(shape, dtype, np.iinfo(dtype).min, np.iinfo(dtype).max)


def invertible(d, batch, n, dtype):
    """Well conditioned, with its rows in an order that needs pivoting."""
    values = d.values([*batch, n, n], dtype, -1, 1) + (n + 1) * np.eye(n, dtype=dtype)
    return d.feed(values[..., d.rng.permutation(n), :], [*batch, n, n])


@draw("inverse", "det", "slogdet", "matrix_power", "solve")
def elimination(d):
    batch, n, dtype = d.shape(0, 2, high=2), d.size(3, 6), d.pick(*FLOATS)
    x = invertible(d, batch, n, dtype)
    if d.op == "solve":
        return d.call(paddle.linalg.solve, x, d.input(d.pick([n], [*batch, n], [*batch, n, 2], [n, 7]), dtype))
    options = [d.integer(-2, 5)] if d.op == "matrix_power" else []
    return d.call(getattr(paddle.linalg, d.op.replace("inverse", "inv")), x, *options)


@draw("multi_dot")
def multi_dot(d):
    m, k, n, p = d.shape(4, 4)
    shapes = [d.pick([k], [m, k]), [k, n], d.pick([n], [n, p])]
    return d.call(paddle.linalg.multi_dot, [d.input(shape) for shape in shapes])


@draw("bilinear", "linear")
def layer(d):
    dtype, batch, (m, k, n) = d.pick(*FLOATS), d.size(), (d.integer(1, 4) for _ in range(3))
    x = d.input([batch, m], dtype)
    if d.op == "linear":
        return d.call(F.linear, x, d.weight(d.values([m, n], dtype)), d.weight(d.values([n], dtype)))
    bias = d.input([1, n], dtype) if d.chance() else None
    return d.call(F.bilinear, x, d.input([batch, k], dtype), d.input([n, m, k], dtype), bias)


@draw("padded_fc", only="legacy")
def padded_fc(d):
    m, n = d.integer(1, 5), d.integer(1, 5)
    inputs = {"Input": d.input([d.size(), m]), "W": d.weight(d.values([m + 4, n + 4])), "Bias": d.weight(d.values([n]))}
    return d.legacy_op("fc", inputs, {"Out": "float32"}, padding_weights=True, activation_type=d.pick("", "relu"))


@draw("baddbmm", only="pir")
def baddbmm(d):
    batch, m, k, n = (d.integer(1, 4) for _ in range(4))
    shapes = [d.pick(1, batch), m, d.pick(1, n)], [batch, m, k], [batch, k, n]
    return d.call(paddle.baddbmm, *map(d.input, shapes), beta=d.real(-2, 2), alpha=d.real(-2, 2))


@draw("renorm", "clip_by_norm", "l1_norm")
def limit_norm(d):
    shape, limit = d.shape(2), d.real(0.5, 9)
    x = d.input(shape)
    if d.op == "renorm":
        return d.call(paddle.renorm, x, d.pick(1.0, 2.0, 3.0), d.axis(len(shape)), limit)
    options = {"max_norm": limit} if d.op == "clip_by_norm" else {}
    if d.legacy:
        return d.legacy_op(d.op, {"X": x}, {"Out": x.dtype}, **options)
    return d.call(getattr(paddle._C_ops, d.op), x, *options.values())


@draw("reduce_as", only="pir")
def reduce_as(d):
    shape, dtype = [d.integer(1, 4) for _ in range(3)], d.pick(*FLOATS, *INTEGERS)
    return d.call(paddle.reduce_as, d.input(shape, dtype), d.input(d.broadcastable(shape), dtype))


@draw("spread_op", only="pir", weight=2)
def spread_op(d):
    shape = d.shape(1, low=3)
    x, axes, op = d.input(shape, d.pick(*FLOATS)), d.axes(len(shape), 0), d.pick("var", "std", "variance")
    options = [] if op == "variance" else [d.chance(), d.pick(0.0, 1.0, 2.0)]
    return d.call(getattr(paddle._C_ops, op), x, axes, d.chance(), *options)


@draw("whole_line", weight=4)
def whole_line(d):
    op = d.pick("lgamma", "digamma", "angle", "erf", "atan", "asinh", "sinh", "expm1", "log1p", "acos", "atanh", "tan")
    dtype, spread = d.pick("float32", "float64"), d.pick(1e-6, 1, 7, 60)
    if dtype == "float64":
        d.tolerance = (1e-11, 1e-13)
    return d.call(getattr(paddle, op), d.input(d.shape(1), dtype, -spread, spread))


@draw("wrapping", weight=5)
def wrapping(d):
    shape, dtype = d.shape(1, 3), d.pick(*INTEGERS, *INTEGERS, *NARROW)
    x = whole_range(d, shape, dtype)
    if d.chance(0.4):
        op = d.pick("add", "subtract", "multiply", "maximum", "less_equal")
        return d.call(getattr(paddle, op), x, whole_range(d, shape, dtype))
    op = d.pick("sum", "prod", "cumsum", "max", "argmin")
    return d.call(getattr(paddle, op), x, d.axis(len(shape)))


@draw("far_shift", only="pir", weight=3)
def far_shift(d):
    shape, dtype = d.shape(1), d.pick(*INTEGERS, *NARROW)
    amount = d.input(shape, dtype, 0 if dtype == "uint8" else -2, 8 * np.dtype(dtype).itemsize + 2)
    function = d.pick(paddle.bitwise_left_shift, paddle.bitwise_right_shift, paddle.bitwise_right_shift)
    return d.call(function, whole_range(d, shape, dtype), amount, is_arithmetic=d.chance())


@draw("transposed_product", weight=4)
def transposed_product(d):
    """Runtimes fold a transpose and a factor into the product beside them."""
    dtype, side, ranks = d.pick("float32", "float64"), d.size(2, 3), (d.integer(1, 4), d.integer(1, 4))
    if dtype == "float64":
        d.tolerance = (1e-12, 1e-12)
    x, y = (d.call(paddle.transpose, d.input([side] * rank, dtype), d.sample(range(rank), rank)) for rank in ranks)
    product = d.call(paddle.matmul, x, y, d.chance(), d.chance())
    return d.pick(operator.mul, operator.truediv)(product, d.constant(np.array(0.3, dtype)))
