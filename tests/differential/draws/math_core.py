"""The twelve math ops, in depth."""

import numpy as np
import paddle
import paddle.nn.functional as F

from tests.differential.drawing import FLOATS, INTEGERS, NUMBERS, draw


def precise(d, dtypes):
    """Pick a dtype. These ops are held to float64's own precision, which shows a factor kept too wide."""
    dtype = d.pick(*dtypes)
    if dtype == "float64":
        d.tolerance = (1e-12, 1e-12)
    return dtype


def large_integers(d, shape, dtype):
    """An input whose integers, now and then, no float of the same width can hold."""
    offset = {"int32": 2**24, "int64": 2**53}.get(dtype, 0) * d.chance(0.3)
    return d.feed(np.asarray(d.values(shape, dtype) + offset, dtype), shape)


@draw("scale", weight=4)
def scale(d):
    dtype = precise(d, (*NUMBERS, "float64", "uint8"))
    x = large_integers(d, d.shape(empty=True), dtype)
    low = 0 if dtype == "uint8" else -4
    factor = d.pick(d.real(low, 4), d.real(low, 4), 1.0000001, 0.0, 1.0, 3.0)
    # Paddle 3.3 saves a lone `x + constant` wrongly.
    bias = 0.0 if factor == 1 and not d.legacy else d.pick(0.0, d.real(low, 4), d.real(low, 4), 1e-9)
    return d.call(paddle.scale, x, d.scalar(factor, "float32"), bias, bias_after_scale=d.chance())


@draw("pow", weight=3)
def power(d):
    dtype, shape = precise(d, NUMBERS), d.shape(empty=True)
    if dtype in INTEGERS:
        x, factor = d.input(shape, dtype), d.pick(0.0, 1.0, 2.0, 3.0, 2.5, 7.0)
    elif d.chance():
        x, factor = d.input(shape, dtype, 0.1), d.pick(0.5, -0.5, 0.1, d.real(-3, 3))
    else:
        x, factor = d.input(shape, dtype), float(d.integer(-3, 4))
    if d.legacy and d.chance(0.3):
        given = d.tensor(np.array([factor], "float32"))
        return d.legacy_op("pow", {"X": x, "FactorTensor": given}, {"Out": dtype}, factor=9.0)
    return d.call(paddle.pow, x, factor)


@draw("add_n", weight=2)
def add_n(d):
    dtype, shape = precise(d, NUMBERS), d.shape(empty=True)
    terms = [large_integers(d, shape, dtype) for _ in range(d.integer(1, 4))]
    return d.call(paddle.add_n, terms + terms[: d.integer(0, 1)])


@draw("mean_all")
def mean_all(d):
    dtype = precise(d, FLOATS)
    x = d.input(d.shape(), dtype)
    return d.legacy_op("mean", {"X": x}, {"Out": dtype}) if d.legacy else d.call(paddle._C_ops.mean_all, x)


@draw("argmax", "argmin", weight=3)
def arg_extreme(d):
    shape, dtype = d.shape(), d.pick(*NUMBERS, "uint8")
    x = d.feed(d.values(shape, "uint8", 0, d.pick(2, 99)).astype(dtype), shape)  # the first of a tie wins
    axis = None if d.chance(0.25) else d.scalar(d.axis(len(shape)))
    return d.call(getattr(paddle, d.op), x, axis, keepdim=d.chance(), dtype=d.pick(*INTEGERS))


@draw("cumsum", weight=4)
def cumsum(d):
    shape, dtype = d.shape(empty=True), precise(d, NUMBERS)
    x, axis = large_integers(d, shape, dtype), d.axis(len(shape))
    if d.chance(0.35):
        d.tolerance = None
        return d.call(paddle.cumsum, x, d.scalar(axis) if d.chance() else None, d.pick(None, "float64", "int64"))
    flatten, exclusive, reverse = d.chance(0.25), d.chance(), d.chance()
    axis = -1 if flatten else axis
    if d.legacy:
        options = {"axis": axis, "flatten": flatten, "exclusive": exclusive, "reverse": reverse}
        return d.legacy_op("cumsum", {"X": x}, {"Out": dtype}, **options)
    return d.call(paddle._C_ops.cumsum, x, axis, flatten, exclusive, reverse)


@draw("softmax", "log_softmax", weight=2)
def softmax(d):
    shape, spread = d.shape(0, 5, empty=True), d.pick(3, 3, 25)  # Paddle clamps a spread above 64
    centre = d.pick(0, 0, 500)
    x = d.input(shape, d.pick(*FLOATS), centre - spread, centre + spread)
    return d.call(getattr(F, d.op), x, d.axis(len(shape)), dtype=d.pick(None, None, None, "float64"))


def matrix_shape(d, batch, rows, columns, transposed):
    return batch + ([columns, rows] if transposed else [rows, columns])


@draw("matmul_v2", weight=5)
def matmul(d):
    dtype, (m, k, n) = precise(d, FLOATS if d.legacy else NUMBERS), d.shape(3, 3, empty=True)
    batch, flags = d.shape(0, 4, high=3), (d.chance(0.4), d.chance(0.4))
    x = [k] if d.chance(0.2) else matrix_shape(d, d.broadcastable(batch), m, k, flags[0])
    y = [k] if d.chance(0.2) else matrix_shape(d, d.broadcastable(batch), k, n, flags[1])
    return d.call(paddle.matmul, d.input(x, dtype), d.tensor(d.values(y, dtype), y), *flags)


@draw("matmul", only="legacy", weight=4)
def legacy_matmul(d):
    dtype, (m, k, n) = precise(d, FLOATS), d.shape(3, 3)
    batch, flags = d.shape(0, 3, high=3), (d.chance(0.4), d.chance(0.4))
    batches = d.pick((batch, batch), (batch, []), ([], batch))
    x = [k] if not flags[0] and d.chance(0.25) else matrix_shape(d, batches[0], m, k, flags[0])
    y = [k] if not flags[1] and d.chance(0.25) else matrix_shape(d, batches[1], k, n, flags[1])
    inputs = {"X": d.input(x, dtype), "Y": d.input(y, dtype)}
    options = {"transpose_X": flags[0], "transpose_Y": flags[1], "alpha": d.pick(1.0, d.real(-2, 2))}
    return d.legacy_op("matmul", inputs, {"Out": dtype}, **options)


@draw("mul", only="legacy", weight=3)
def mul(d):
    dtype, rows, columns = precise(d, FLOATS), d.shape(1, 3, high=3), d.shape(1, 2)
    inner = [d.integer(1, 3) for _ in range(d.integer(1, 3))]
    folded = d.pick(inner, inner[::-1], [int(np.prod(inner))])
    inputs = {"X": d.input(rows + inner, dtype), "Y": d.input(folded + columns, dtype)}
    return d.legacy_op("mul", inputs, {"Out": dtype}, x_num_col_dims=len(rows), y_num_col_dims=len(folded))


@draw("bmm", weight=2)
def bmm(d):
    dtype, (batch, m, k, n) = precise(d, FLOATS), d.shape(4, 4)
    return d.call(paddle.bmm, d.input([batch, m, k], dtype), d.input([batch, k, n], dtype))


@draw("expand_cast", weight=2)
def expand_then_cast(d):
    shape = d.shape(1, 4)
    wide = d.call(paddle.expand, d.input(d.broadcastable(shape), d.pick(*NUMBERS)), d.integers(shape, "int32"))
    result = d.call(paddle.cast, wide, d.pick("float32", "float64", "int32", "int64", "bool"))
    return [result, wide] if d.chance(0.3) else result
