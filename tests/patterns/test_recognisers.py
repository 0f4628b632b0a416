"""Activations, recognised from their parts."""

import math

import numpy as np
import pytest

from canon.primitives.activation import HardSigmoid
from canon.primitives.elementwise import Relu
from tests.patterns.checks import assert_declines, assert_fires

X = "float32[n, 40]"
ROOT_2, LINEAR = math.sqrt(2), math.sqrt(2 / math.pi)


@pytest.mark.parametrize(
    "model",
    [
        lambda b, x: x * 0.5 * (1 + b.erf(x / ROOT_2)),
        lambda b, x: (b.erf(x * (1 / ROOT_2)) + 1) * x / 2,
        lambda b, x: x * (0.5 + 0.5 * b.erf(x / ROOT_2)),
        lambda b, x: 0.5 * x * (1 + b.tanh(LINEAR * (x + 0.044715 * x**3))),
        lambda b, x: 0.5 * x * (1 + b.tanh(x * LINEAR * (1 + 0.044715 * x * x))),
    ],
)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_gelu(model, dtype):
    assert_fires("gelu", model, "Gelu", x=f"{dtype}[n, 40]")


@pytest.mark.parametrize(
    ("model", "x"),
    [
        (lambda b, x: x * 0.5 * (1 + b.erf(x / 1.4142)), X),
        (lambda b, x: x * 0.500001 * (1 + b.erf(x / ROOT_2)), X),
        (lambda b, x: x * 0.5 * (1 + b.erf(b.relu(x) / ROOT_2)), X),
        (lambda b, x: 0.5 * x * (1 + b.tanh(LINEAR * (x + 0.0447 * x**3))), X),
        (lambda b, x: x * 0.5 * (1 + b.erf(x / float(np.float32(ROOT_2)))), "float64[n]"),
        (lambda b, x: x * 0.5 * (np.ones((1, 1), "float32") + b.erf(x / ROOT_2)), "float32[n]"),
    ],
)
def test_what_only_looks_like_gelu(model, x):
    assert_declines("gelu", model, x=x)


@pytest.mark.parametrize(
    "model",
    [
        lambda b, x: x * b.clip(x + 3, 0, 6) / 6,
        lambda b, x: b.clip(x + 3, 0, 6) * (1 / 6) * x,
        lambda b, x: x * b.clip(x / 6 + 0.5, 0, 1),
        lambda b, x: x * b.create_base_op(HardSigmoid, [x], alpha=0.1666667, beta=0.5),
    ],
)
def test_hard_swish(model):
    assert_fires("hard_swish", lambda b, x: model(b, x * 3), "Mul HardSwish", x=X)


@pytest.mark.parametrize(
    "model",
    [
        lambda b, x: x * b.clip(x + 3, 0, 6),
        lambda b, x: x * b.clip(x + 3, 0, 5) / 6,
        lambda b, x: x * b.clip(x + 2, 0, 6) / 6,
        lambda b, x: x * b.clip(x + 3, -1, 6) / 6,
        lambda b, x: x * b.create_base_op(HardSigmoid, [x], alpha=0.2, beta=0.5),
    ],
)
def test_what_only_looks_like_hard_swish(model):
    assert_declines("hard_swish", model, x=X)


@pytest.mark.parametrize("model", [lambda b, x: b.clip(x * 4 + 3, 0, 6) / 6, lambda b, x: b.clip(0.5 - x, 0, 1)])
def test_hard_sigmoid(model):
    assert_fires("hard_sigmoid", model, "HardSigmoid", x=X)


@pytest.mark.parametrize(
    ("model", "x"),
    [
        (lambda b, x: b.clip(x + 3, 0, 6) / 5, X),
        (lambda b, x: b.clip(x, 0, 1), X),
        (lambda b, x: b.clip((x - 1000) * 10, 0, 1), X),
        (lambda b, x: b.clip(x + 3, 0, 6) / 6, "float64[n]"),
        (lambda b, x: b.clip(x + 3, 0, 6) / 6, "int32[n]"),
    ],
)
def test_what_only_looks_like_hard_sigmoid(model, x):
    assert_declines("hard_sigmoid", model, x=x)


def test_gelu_by_erfc():
    assert_fires("gelu", lambda b, x: 0.5 * x * (1 - b.erf(-x * math.sqrt(0.5))), "Gelu", x=X)
    assert_declines("gelu", lambda b, x: 0.5 * x * (1 - b.erf(x * math.sqrt(0.5))), x=X)


def test_the_sigmoid_formula_is_not_gelu():
    assert_declines("gelu", lambda b, x: x * b.sigmoid(x * 1.702), x=X)


def test_gelu_ahead_of_a_length():
    def model(b, x):
        y = x * (1 + b.erf(x / ROOT_2)) * 0.5
        return b.sqrt(b.reduce("sum", y * y, [1]))

    assert_fires("gelu", model, "Gelu Mul Reduce Sqrt", x=X)


@pytest.mark.parametrize(
    ("model", "result"),
    [
        (lambda b, x: b.maximum(x, 0), "Relu"),
        (lambda b, x: b.minimum(b.maximum(0, x * 9), 6), "Mul Clip"),
        (lambda b, x: b.maximum(b.minimum(x, 0.5), -0.5), "Clip"),
        (lambda b, x: b.maximum(-math.inf, x) + 1, "Add"),
        (lambda b, x: x * b.minimum(b.maximum(x + 3, 0), 6) / 6, "HardSwish"),
    ],
)
def test_clamp(model, result):
    assert_fires("clamp", model, result, x=X)


@pytest.mark.parametrize(
    "model",
    [
        lambda b, x: b.minimum(b.maximum(x, 2), 1),
        lambda b, x: b.maximum(b.minimum(x, 1), 2),
        lambda b, x: b.maximum(x, np.zeros((1, 1, 1), "float32")),
        lambda b, x: b.minimum(b.relu(x), 6),  # This Relu gives 0 for a NaN.
    ],
)
def test_what_only_looks_like_a_clamp(model):
    assert_declines("clamp", model, x=X)


def test_leaky_relu():
    assert_fires("leaky_relu", lambda b, x: b.maximum(x * 0.2, x), "LeakyRelu", x=X)
    assert_declines("leaky_relu", lambda b, x: b.maximum(x * 2, x), x=X)


def spelt_softmax(b, x, peak_axis=1, sum_axis=1, back=1):
    powers = b.exp(x - b.unsqueeze(b.maximum(-math.inf, b.reduce("max", x, [peak_axis])), [back]))
    return powers / b.reduce("sum", powers, [sum_axis], keepdims=True)


def test_softmax():
    assert_fires("softmax", spelt_softmax, "Softmax", x=X)


@pytest.mark.parametrize("change", [{"peak_axis": 0, "back": 0}, {"sum_axis": 0}, {"back": 0}])
def test_what_only_looks_like_softmax(change):
    assert_declines("softmax", lambda b, x: spelt_softmax(b, x, **change), x="float32[4, 4]")


def like_keras_prelu(b, x, negated=None):
    upper, lower = (b.create_base_op(Relu, [y], keeps_nan=True) for y in (x, -x if negated is None else negated))
    return upper + lower * np.linspace(-2, 2, 40, dtype="float32")


def test_prelu():
    assert_fires("prelu", like_keras_prelu, "PRelu", x=X)
    assert_declines("prelu", lambda b, x: like_keras_prelu(b, x, -(x + 1)), x=X)


def test_gelu_with_a_transpose_halfway():
    def model(b, x):
        y = b.swap_axes(x, 0, 1)
        return b.swap_axes(0.5 * x, 0, 1) * (1 + b.tanh(LINEAR * (y + 0.044715 * y**3)))

    assert_fires("share_transpose", model, "Transpose Gelu", x=X)
