"""A dynamically quantized product becomes LiteRT's hybrid layer, and still rounds its input as the model does."""

import numpy as np
import pytest

import canon
from canon.primitives.dynamic_quantization import DynamicRounding
from canon.primitives.linalg import Gemm
from canon.primitives.quantize import Dequantize
from tests.support.graphs import assert_same, build
from tests.targets.litert.converting import converted
from tests.targets.litert.oldest import TfLite

RNG = np.random.default_rng(0)
CODES = RNG.integers(-127, 128, (16, 5))
SCALES = RNG.uniform(0.01, 0.02, 5)
# By its own range, each of the small rows would keep digits that the model rounds away.
ROWS = np.float32(RNG.standard_normal((4, 16)) * [[1], [0.1], [0.01], [0.5]])


def rounded(b, x):
    return b.create_base_op(DynamicRounding, [x])


def weight(b, codes=CODES, scale=SCALES, axis=1, zero=0, dtype="int8"):
    operands = b.create_const(codes, dtype), b.create_const(scale, "float32")
    return b.create_base_op(Dequantize, [*operands, b.create_const(np.full_like(scale, zero), dtype)], axis=axis)


def gemm(b, x):
    op = Gemm(alpha=0.5, beta=2, transpose_x=True, transpose_y=True)
    operands = rounded(b, b.swap_axes(x, 0, 1)), weight(b, CODES.T, axis=0), b.create_const(SCALES, "float32")
    return b.create_base_op(op, operands)


HYBRID = {
    "scales by column": lambda b, x: rounded(b, b.reshape(x, [2, 2, 16])) @ weight(b),
    "one scale, a bias and ReLU": lambda b, x: b.relu(rounded(b, x) @ weight(b, scale=0.01, axis=None) + SCALES),
    "symmetric uint8": lambda b, x: rounded(b, x) @ weight(b, CODES + 128, zero=128, dtype="uint8"),
    "transposed, with factors": gemm,
}
IN_FLOAT = {
    "asymmetric": lambda b, x: rounded(b, x) @ weight(b, scale=0.01, axis=None, zero=3),
    "a code of -128": lambda b, x: rounded(b, x) @ weight(b, np.where(CODES < -99, -128, CODES)),
    "an input that the model does not round": lambda b, x: x @ weight(b),
}


@pytest.mark.parametrize("name", [*HYBRID, *IN_FLOAT])
def test_the_answer_is_the_models(tmp_path, name):
    done = converted(build((HYBRID | IN_FLOAT)[name], x="float32[4, 16]"), tmp_path)
    assert done.fit.report["int8_layers"] == (name in HYBRID)
    done.assert_unchanged(*({"x": x} for x in (ROWS, abs(ROWS) + 1, -abs(ROWS), 0 * ROWS)), rtol=1e-5, atol=1e-5)
    if TfLite.is_installed():
        assert_same(TfLite(done.path).run({"x": ROWS}), canon.run(done.original, {"x": ROWS}), 1e-5, 1e-5)


def test_layers_that_read_one_tensor_measure_it_once(tmp_path):
    graph = build(lambda b, x: ((y := rounded(b, x)) @ weight(b), y @ weight(b, -CODES)), x="float32[4, 16]")
    operators = converted(graph, tmp_path).operators
    assert (operators["FULLY_CONNECTED"], operators["REDUCE_MAX"], operators["ROUND"]) == (2, 1, 0)
