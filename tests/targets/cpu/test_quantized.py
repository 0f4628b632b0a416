"""The integer path, bit for bit against two implementations that share no code with it."""

import itertools
import math
from fractions import Fraction

import numpy as np
import pytest

from canon.targets.cpu import Activation, MatMul, TensorInfo

DTYPES = ["uint8", "int8"]
HALF = Fraction(1, 2)


def run(a, b, lhs, rhs, out, **options):
    """lhs, rhs and out are (scale, zero point) pairs."""
    rows = a.shape[-1 if options.get("transpose_lhs") else -2]
    columns = b.shape[-2 if options.get("transpose_rhs") else -1]
    op = MatMul(**options)
    op.configure(
        TensorInfo(a.shape, a.dtype, *lhs),
        TensorInfo(b.shape, b.dtype, *rhs),
        TensorInfo((*a.shape[:-2], rows, columns), a.dtype, *out),
    )
    result = op.run(a, b)
    assert result.dtype == a.dtype
    return result


def half_away(x):
    return math.floor(x + HALF) if x >= 0 else -math.floor(HALF - x)


def definition(a, b, lhs, rhs, out):
    """gemmlowp's output stage in Python's unbounded integers and fractions."""
    lhs_scale, rhs_scale, out_scale = (float(np.float32(scale)) for scale, _ in (lhs, rhs, out))
    fraction, exponent = math.frexp(lhs_scale * rhs_scale / out_scale)
    multiplier = half_away(Fraction(fraction) * 2**31)
    if multiplier == 2**31:
        multiplier, exponent = 2**30, exponent + 1
    limits = np.iinfo(a.dtype)

    def requantize(total):
        high = math.floor(Fraction(total * 2 ** max(exponent, 0) * multiplier, 2**31) + HALF)
        level = half_away(Fraction(high, 2 ** max(-exponent, 0))) + out[1]
        return min(max(level, limits.min), limits.max)

    sums = (a.astype(object) - lhs[1]) @ (b.astype(object) - rhs[1])
    return np.vectorize(requantize)(sums)


def levels(rng, dtype, shape=None):
    limits = np.iinfo(dtype)
    return rng.integers(limits.min, limits.max, shape, dtype, endpoint=True)


def problem(rng, dtype, batch, rows, depth, columns):
    """Random operands and zero points, with an output scale that leaves most results unsaturated."""
    a, b = levels(rng, dtype, (*batch, rows, depth)), levels(rng, dtype, (*batch, depth, columns))
    lhs, rhs = ((rng.uniform(0.001, 0.1), int(levels(rng, dtype))) for _ in range(2))
    largest = np.abs((a.astype(float) - lhs[1]) @ (b.astype(float) - rhs[1])).max() + 1
    return a, b, lhs, rhs, (lhs[0] * rhs[0] * largest / rng.uniform(30, 200), int(levels(rng, dtype)))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("depth", [1, 7, 258, 259, 1100])
def test_matches_the_definition(dtype, depth):
    rng = np.random.default_rng(depth)
    for batch in [(), (2,), (2, 1, 2)]:
        case = problem(rng, dtype, batch, 5, depth, 6)
        np.testing.assert_array_equal(run(*case), definition(*case))


@pytest.mark.parametrize(
    "scales",
    [(factor, 1, 1) for factor in (0.5, 0.25, 0.125, 0.3, 1, 1.5, 2, 77.7, 2.0**31, 2.0**-31, 2.0**-33)]
    + [(1e38, 1e38, 1e-38), (1e-38, 1e-38, 1e38), (1 + 2.0**-23, 1 - 2.0**-23, 4)],
)
def test_every_level_under_ties_and_extreme_factors(scales):
    a, b = np.arange(-128, 128, dtype=np.int8)[:, None], np.array([[1, -3, 127]], np.int8)
    case = a, b, *zip(scales, (0, 0, 3), strict=True)
    np.testing.assert_array_equal(run(*case), definition(*case))


@pytest.mark.parametrize(
    ("factor", "expected"),
    [(0.5, [-3, -2, -1, 0, 1, 1, 3, 3]), (0.25, [-2, -1, -1, 0, 1, 1, 2, 2])],
)
def test_rounds_twice(factor, expected):
    a = np.array([[-6, -5, -2, -1, 1, 2, 5, 6]], np.int8).T
    assert run(a, np.ones((1, 1), np.int8), (factor, 0), (1, 0), (1, 0)).ravel().tolist() == expected


def test_sums_stay_exact_where_float32_would_round():
    # Each sum climbs past 2**24 and comes back to a few units, so one lost bit shows in the result.
    rng = np.random.default_rng(0)
    a = np.tile(rng.integers(200, 256, (16, 8000), np.uint8), 2)
    climb = rng.integers(100, 128, (8000, 16))
    b = (128 + np.concatenate([climb, -climb])).astype(np.uint8)
    b[0] += 1
    result = run(a, b, (1, 0), (1, 128), (1, 0))
    np.testing.assert_array_equal(result, np.repeat(a[:, :1], 16, axis=1))


def test_the_deepest_sum_fits_int32():
    a, b = np.full((1, 33025), 255, np.uint8), np.zeros((33025, 1), np.uint8)
    assert run(a, b, (1, 0), (1, 255), (2.0**24, 200)).item() == 200 - 128


@pytest.mark.parametrize(
    ("activation", "lower", "upper"),
    [
        (Activation.relu(), -10, 127),
        (Activation.bounded_relu(6), -10, 2),
        (Activation.clamp(-1.25, 1.25), -13, -7),
        (Activation.clamp(-1e300, 1e300), -128, 127),
        (Activation.clamp(500, 600), 127, 127),
    ],
)
def test_activation_bounds_are_quantized(activation, lower, upper):
    a = np.arange(-128, 128, dtype=np.int8)[:, None]
    result = run(a, np.ones((1, 1), np.int8), (0.5, -10), (1, 0), (0.5, -10), activation=activation)
    np.testing.assert_array_equal(result, a.clip(lower, upper))


@pytest.mark.parametrize("transpose_rhs", [False, True])
def test_a_scale_for_each_column(transpose_rhs):
    rng = np.random.default_rng(1)
    a, b = (rng.integers(-6, 7, shape, np.int8) for shape in [(2, 9, 3), (2, 3, 5)])
    scales, lhs, out = [0.01, 0.25, 0.5, 1.0, 2.7], (1, 1), (1, -2)
    stored = b.swapaxes(1, 2) if transpose_rhs else b
    result = run(a, stored, lhs, (scales, 2), out, transpose_rhs=transpose_rhs)
    for column, scale in enumerate(scales):
        np.testing.assert_array_equal(result[..., column], definition(a, b, lhs, (scale, 2), out)[..., column])


def test_a_result_of_several_blocks():
    a = levels(np.random.default_rng(3), "int8", (3, 211, 1))
    result = run(a, np.ones((3, 1, 130), np.int8), (1, 0), (1, 0), (1, 0))
    np.testing.assert_array_equal(result, a.repeat(130, axis=2))


@pytest.mark.parametrize(("batch", "rows", "columns"), [(0, 2, 2), (2, 0, 2), (2, 2, 0)])
def test_an_empty_result(batch, rows, columns):
    a, b = np.empty((batch, rows, 3), np.int8), np.empty((batch, 3, columns), np.int8)
    assert run(a, b, (1, 0), (1, 0), (1, 0)).shape == (batch, rows, columns)


def test_an_empty_sum_is_the_zero_point():
    result = run(np.empty((2, 0), np.uint8), np.empty((0, 1), np.uint8), (1, 3), (1, 4), (1, 5))
    assert result.tolist() == [[5], [5]]


def litert(a, b, lhs, rhs, out, transpose_lhs=False, transpose_rhs=False):
    """One BATCH_MATMUL on LiteRT's reference kernels."""
    runtime = pytest.importorskip("ai_edge_litert.interpreter")
    import flatbuffers
    from ai_edge_litert import schema_py_generated as schema

    if a.dtype == np.uint8:  # LiteRT has no uint8 kernel; the same real numbers in int8 are 128 lower
        signed = [(x ^ 128).view(np.int8) for x in (a, b)] + [(s, z - 128) for s, z in (lhs, rhs, out)]
        return litert(*signed, transpose_lhs, transpose_rhs).view(np.uint8) ^ 128

    def table(name, **fields):
        made = getattr(schema, f"{name}T")()
        vars(made).update(fields)
        return made

    tensors = [
        table(
            "Tensor",
            shape=list(shape),
            type=schema.TensorType.INT8,
            quantization=table("QuantizationParameters", scale=[scale], zeroPoint=[zero_point]),
        )
        for shape, (scale, zero_point) in [(a.shape, lhs), (b.shape, rhs), ((), out)]
    ]
    matmul = table(
        "Operator",
        inputs=[0, 1],
        outputs=[2],
        builtinOptionsType=schema.BuiltinOptions.BatchMatMulOptions,
        builtinOptions=table("BatchMatMulOptions", adjX=transpose_lhs, adjY=transpose_rhs),
    )
    code = schema.BuiltinOperator.BATCH_MATMUL
    model = table(
        "Model",
        version=3,
        operatorCodes=[table("OperatorCode", builtinCode=code, deprecatedBuiltinCode=code, version=2)],
        subgraphs=[table("SubGraph", tensors=tensors, inputs=[0, 1], outputs=[2], operators=[matmul])],
        buffers=[table("Buffer")],
    )
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    interpreter = runtime.Interpreter(
        model_content=bytes(builder.Output()),
        experimental_op_resolver_type=runtime.OpResolverType.BUILTIN_REF,
    )
    interpreter.allocate_tensors()
    interpreter.set_tensor(0, a)
    interpreter.set_tensor(1, b)
    interpreter.invoke()
    return interpreter.get_tensor(2)


@pytest.mark.parametrize("dtype", DTYPES)
def test_matches_litert(dtype):
    rng = np.random.default_rng(2)
    shapes = [((), 256, 64, 256), ((3,), 17, 1, 9), ((2, 3), 8, 300, 11), ((2, 1, 2), 5, 2500, 4)]
    for shape, left, right, _ in itertools.product(shapes, (False, True), (False, True), range(8)):
        a, b, *quantization = problem(rng, dtype, *shape)
        case = (
            a.swapaxes(-1, -2).copy() if left else a,
            b.swapaxes(-1, -2).copy() if right else b,
            *quantization,
        )
        result = run(*case, transpose_lhs=left, transpose_rhs=right)
        np.testing.assert_array_equal(result, litert(*case, left, right))

    every_level = np.arange(256).astype(dtype)[:, None]
    for factor in (2.0**-40, 2.0**-8, 0.125, 0.25, 0.5, 0.75, 1, 1.5, 9.3):
        case = every_level, every_level.T.copy(), (factor, 100), (1, 90), (1, 110)
        np.testing.assert_array_equal(run(*case), litert(*case))
