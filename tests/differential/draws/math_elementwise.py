"""Arithmetic, comparison, logic and bits, on one or two tensors."""

import operator

import numpy as np
import paddle

from tests.differential.drawing import ANY_DTYPE, FLOATS, INTEGERS, NUMBERS, draw, is_static

BITS = (*INTEGERS, *INTEGERS, "uint8", "int8", "int16")
ANYWHERE = (-3, 3)
POSITIVE = (0.05, 5)
DOMAINS = {
    **dict.fromkeys(["sin", "cos", "sinh", "cosh", "tanh", "atan", "asinh", "exp", "expm1", "erf"], ANYWHERE),
    **dict.fromkeys(["log", "log2", "log10", "log1p", "sqrt", "rsqrt", "reciprocal", "lgamma"], POSITIVE),
    **dict.fromkeys(["asin", "acos", "atanh", "erfinv"], (-0.95, 0.95)),
    "tan": (-1.4, 1.4),
    "acosh": (1.05, 6),
}
LEGACY_ARITHMETIC = [f"elementwise_{op}" for op in ("add", "sub", "mul", "div", "max", "min", "mod", "pow")]
COMPARISONS = ("equal", "not_equal", "less_than", "less_equal", "greater_than", "greater_equal")


def shape_pair(d):
    shape = d.shape(empty=True)
    one, other = d.pick(shape, shape, d.broadcastable(shape)), d.broadcastable(shape)
    return d.pick((one, other), (one, other), (other, one))


def quarters(d, shape, dtype):
    """Values that tie, fall on halves and divide exactly, so that rounding error decides nothing."""
    if dtype in FLOATS:
        return np.asarray(d.values(shape, "int32", -12, 12) / 4, dtype)
    return d.values(shape, dtype, high=3)


def with_specials(d, shape, dtype, specials=(np.nan, np.inf, -np.inf)):
    values = quarters(d, shape, dtype)
    if dtype not in FLOATS:
        return values
    return np.where(d.rng.random(shape) < 0.3, d.rng.choice(specials, shape), values).astype(dtype)


def operands(d, shapes, dtype):
    """Two tensors on which `d.op` is defined."""
    x, y = (quarters(d, shape, dtype) for shape in shapes)
    if any(word in d.op for word in ("div", "mod", "remainder")):
        y = np.where(y == 0, 3, y).astype(dtype)
    if "pow" in d.op:
        x, y = (np.abs(x) + 0.5, y) if dtype in FLOATS else (x, np.abs(y))
    elif dtype == "int64" and d.chance(0.25):
        x = x + 2**53
    return d.feed(np.asarray(x, dtype), shapes[0]), d.tensor(np.asarray(y, dtype), shapes[1])


@draw(*DOMAINS)
def smooth_unary(d):
    return d.call(getattr(paddle, d.op), d.input(d.shape(empty=True), d.pick(*FLOATS), *DOMAINS[d.op]))


@draw("unary_of_integers")
def unary_of_integers(d):
    op = d.pick("exp", "expm1", "log", "log2", "log10", "log1p")
    return d.call(getattr(paddle, op), d.input(d.shape(), d.pick(*INTEGERS), 1, 5))


@draw("abs", "neg", "sign", "square", "floor", "ceil", "round", "trunc", "frac")
def exact_unary(d):
    shape = d.shape(empty=True)
    dtype = d.pick(*(FLOATS if d.legacy and d.op in ("floor", "ceil", "round", "square") else NUMBERS))
    options = {"decimals": d.pick(0, 0, 1, -1)} if d.op == "round" and not d.legacy else {}
    return d.call(getattr(paddle, d.op), d.feed(quarters(d, shape, dtype), shape), **options)


@draw("isnan", "isinf", "isfinite")
def classify(d):
    shape = d.shape(empty=True)
    return d.call(getattr(paddle, d.op), d.feed(with_specials(d, shape, d.pick(*NUMBERS)), shape))


@draw("nan_to_num")
def nan_to_num(d):
    shape = d.shape()
    x = d.feed(with_specials(d, shape, d.pick(*FLOATS)), shape)
    return d.call(paddle.nan_to_num, x, d.real(-2, 2), d.real(5, 9), d.real(-9, -5))


@draw("add", "subtract", "multiply", "divide", "floor_divide", "remainder", "maximum", "minimum", weight=2)
def arithmetic(d):
    dtypes = INTEGERS if d.legacy and d.op == "floor_divide" else NUMBERS
    return d.call(getattr(paddle, d.op), *operands(d, shape_pair(d), d.pick(*dtypes)))


@draw("trunc_divide", only="pir")
def trunc_divide(d):
    return d.call(paddle._C_ops.trunc_divide, *operands(d, shape_pair(d), d.pick(*NUMBERS)))


@draw("rint", only="pir")
def rint(d):
    shape = d.shape(empty=True)
    return d.call(paddle._C_ops.rint, d.feed(quarters(d, shape, d.pick(*NUMBERS)), shape))


@draw("minus", "grad_add", only="legacy")
def old_arithmetic(d):
    shape = d.shape(1)
    x, y = operands(d, [shape, shape if d.op == "minus" else d.broadcastable(shape)], "float32")
    return d.legacy_op(d.op, {"X": x, "Y": y}, {"Out": x.dtype})


@draw("mixed_dtypes", only="pir", weight=3)
def mixed_dtypes(d):
    """Floats are promoted, and so is a 0-d tensor of any kind."""
    op = d.pick("add", "subtract", "multiply", "divide", "maximum", "less_than", "equal", "remainder")
    shapes = shape_pair(d) if d.chance() else d.sample([[], d.shape()], 2)
    dtypes = d.sample(("float32", "float64", *(INTEGERS if [] in shapes else ())), 2)
    x, y = (quarters(d, shape, dtype) for shape, dtype in zip(shapes, dtypes, strict=True))
    return d.call(getattr(paddle, op), d.feed(x, shapes[0]), d.feed(np.where(y == 0, 3, y).astype(y.dtype), shapes[1]))


@draw("tensor_pow")
def tensor_pow(d):
    return d.call(paddle.pow, *operands(d, shape_pair(d), d.pick(*NUMBERS)))


@draw("heaviside", "atan2")
def other_binary(d):
    shapes = [d.shape(1)] * 2 if d.op == "atan2" and d.legacy else shape_pair(d)
    if d.legacy:  # 2.6 swaps heaviside's operands when the first has the lower rank
        shapes = sorted(shapes, key=len, reverse=True)
    elif d.op == "atan2" and not all(map(is_static, shapes)):
        shapes = shapes[:1] * 2  # 3.3 does not broadcast to a dynamic size, and reads past the end of the operand
    return d.call(getattr(paddle, d.op), *operands(d, shapes, d.pick(*NUMBERS)))


@draw("fmax", "fmin")
def ignoring_nan(d):
    dtype = d.pick(*NUMBERS)
    return d.call(getattr(paddle, d.op), *(d.feed(with_specials(d, s, dtype), s) for s in shape_pair(d)))


@draw("copysign", "logaddexp", "hypot", only="pir")
def newer_binary(d):
    return d.call(getattr(paddle, d.op), *operands(d, shape_pair(d), d.pick(*FLOATS)))


@draw("python_operator", weight=3)
def python_operator(d):
    x, number = d.input(d.shape(), d.pick(*NUMBERS), 1, 9), d.pick(2, 3, -2, 0.5, 2.5)
    function = getattr(operator, d.pick("sub", "mul", "truediv", "mod", "lt", "ge"))
    # The square keeps `x - constant` from being the output, which Paddle 3.3 saves wrongly.
    result = d.call(function, *d.pick((x, number), (number, x)))
    return result * result if function is operator.sub else result


@draw("mixed_floats")
def mixed_floats(d):
    x, y = map(d.input, shape_pair(d), d.sample(("float32", "float64"), 2))
    return d.call(d.pick(operator.add, operator.sub, operator.mul), x, y)


@draw(*LEGACY_ARITHMETIC, "elementwise_floordiv", only="legacy")
def legacy_axis(d):
    shape = d.shape(1, 5, high=4)
    axis = d.integer(0, len(shape) - 1)
    part = [1 if d.chance(0.15) else size for size in shape[axis : d.integer(axis + 1, len(shape))]]
    dtype = d.pick(*(INTEGERS if "floordiv" in d.op else NUMBERS))
    x, y = operands(d, (part, shape) if d.chance(0.3) else (shape, part), dtype)
    return d.legacy_op(d.op, {"X": x, "Y": y}, {"Out": dtype}, axis=axis)


@draw("compare_with_axis", only="legacy", weight=2)
def compare_with_axis(d):
    # All sizes are equal, because 2.6 takes the values by `axis` but the output's shape by numpy's rule.
    size, rank = d.size(2, 3), d.integer(2, 4)
    axis = d.integer(0, rank - 1)
    shapes = d.sample(([size] * rank, [size] * d.integer(1, rank - axis)), 2)
    x, y = operands(d, shapes, d.pick(*NUMBERS))
    return d.legacy_op(d.pick(*COMPARISONS), {"X": x, "Y": y}, {"Out": "bool"}, axis=axis)


@draw(*COMPARISONS)
def compare(d):
    dtype, make = d.pick(*NUMBERS, "bool"), d.pick(quarters, quarters, with_specials)
    return d.call(getattr(paddle, d.op), *(d.feed(make(d, shape, dtype), shape) for shape in shape_pair(d)))


@draw("isclose", "allclose", "equal_all")
def closeness(d):
    shape, dtype = d.shape(), d.pick(*(NUMBERS if d.op == "equal_all" else FLOATS))
    values = d.pick(quarters, with_specials)(d, shape, dtype) if d.op != "equal_all" else d.values(shape, dtype)
    near = np.asarray(values + d.pick(0, 1, 1) * quarters(d, shape, dtype), dtype)
    options = {"rtol": d.pick(1e-5, 0.2137), "atol": d.pick(1e-8, 0.61, 3.1), "equal_nan": d.chance()}
    options = {} if d.op == "equal_all" else options
    return d.call(getattr(paddle, d.op), d.feed(values, shape), d.feed(near, shape), **options)


@draw("logical_and", "logical_or", "logical_xor", "logical_not")
def logic(d):
    dtype, shapes = d.pick("bool", d.pick(*NUMBERS)), shape_pair(d)[: 1 if "not" in d.op else 2]
    tensors = [d.feed(d.values(shape, "int32", -1, 1).astype(dtype), shape) for shape in shapes]
    return d.call(getattr(paddle, d.op), *tensors)


@draw("bitwise_and", "bitwise_or", "bitwise_xor", "bitwise_not")
def bits(d):
    dtype, shapes = d.pick("bool", *BITS), shape_pair(d)[: 1 if "not" in d.op else 2]
    limits = () if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return d.call(getattr(paddle, d.op), *(d.input(shape, dtype, *limits) for shape in shapes))


@draw("bitwise_left_shift", "bitwise_right_shift", only="pir")
def shift(d):
    dtype, shape = d.pick(*BITS), d.shape()
    x, amount = d.input(shape, dtype, 0 if dtype == "uint8" else -99, 99), d.broadcastable(shape)
    return d.call(getattr(paddle, d.op), x, d.input(amount, dtype, 0, 6), is_arithmetic=d.chance())


@draw("cast", weight=4)
def cast(d):
    shape, source, target = d.shape(empty=True), d.pick(*ANY_DTYPE), d.pick(*ANY_DTYPE, "float16", "int8")
    # A negative float has no defined unsigned value.
    low = 0 if "uint8" in (source, target) else -100
    high = 2**40 if source == "int64" and target in BITS and d.chance() else 100
    values = quarters(d, shape, source) if target == "bool" else d.values(shape, source, low, high)
    return d.call(paddle.cast, d.feed(values, shape), target)


@draw("clip", weight=3)
def clip(d):
    dtype = d.pick(*NUMBERS)
    number = d.real if dtype in FLOATS else d.integer
    low = d.scalar(number(-2, 0), dtype) if d.chance(0.75) else None
    high = d.scalar(number(0, 2), dtype) if d.chance(0.75) else None
    return d.call(paddle.clip, d.input(d.shape(empty=True), dtype), low, high)


@draw("lerp")
def lerp(d):
    dtype, shape = d.pick(*FLOATS), d.shape()
    weight = d.real(-1, 2) if d.chance() else d.input(d.broadcastable(shape), dtype)
    return d.call(paddle.lerp, d.input(shape, dtype), d.input(d.broadcastable(shape), dtype), weight)


@draw("logit")
def logit(d):
    eps = d.pick(None, 1e-6, 0.2)
    return d.call(paddle.logit, d.input(d.shape(), d.pick(*FLOATS), *((0, 1) if eps else (0.01, 0.99))), eps)


@draw("increment")
def increment(d):
    dtype = d.pick(*NUMBERS)
    function = paddle.increment if d.legacy else paddle._C_ops.increment  # 3.3 saves the API's call wrongly
    return d.call(function, d.input([1], dtype) * 2, d.pick(1.0, -3.0, 2.5))


@draw("in_place_attributes", only="pir")
def in_place_attributes(d):
    x = d.call(paddle._C_ops.scale_, d.input([1, *d.shape(1)]) * 0.5, d.real(2, 4), d.real(-1, 1), d.chance())
    x = d.call(paddle._C_ops.clip_, x, d.real(-3, 0), d.real(0, 3))
    return d.call(paddle._C_ops.cast_, d.call(paddle._C_ops.squeeze_, x, [0]), paddle.float64)


@draw("in_place", only="pir", weight=2)
def in_place(d):
    shape = d.shape(1)
    x = d.input(shape) * 0.5
    for name in d.sample(("add", "subtract", "multiply", "exp", "tanh", "relu", "sigmoid", "abs", "sin"), 2):
        others = [d.input(d.broadcastable(shape))] if name in ("add", "subtract", "multiply") else []
        x = d.call(getattr(paddle._C_ops, f"{name}_"), x, *others)
    return x
