"""Activations and layer norm, recognised from their parts."""

import math

import numpy as np
import pytest

from canon.primitives.activation import HardSigmoid
from tests.patterns.checks import assert_declines, assert_fires, weights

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


def standardized(b, x, axes=(-1,), count=None, finish=lambda b, centred, spread: centred / b.sqrt(spread)):
    centred = x - b.reduce("mean", x, axes, keepdims=True)
    if count is None:
        return finish(b, centred, b.reduce("mean", centred**2, axes, keepdims=True) + 0.01)
    return finish(b, centred, b.reduce("sum", centred * centred, axes, keepdims=True) / count + 0.01)


@pytest.mark.parametrize(
    "model",
    [
        lambda b, x: standardized(b, x) * weights(5) + weights(5, seed=1),
        lambda b, x: standardized(b, x, axes=(1, 2), count=20),
        lambda b, x: standardized(b, x, finish=lambda b, centred, spread: 1 / b.sqrt(spread) * centred),
        lambda b, x: standardized(b, x, finish=lambda b, centred, spread: centred * spread**-0.5),
    ],
)
def test_layer_norm(model):
    assert_fires("layer_norm", model, "LayerNorm", x="float32[n, 4, 5]")


@pytest.mark.parametrize(
    ("model", "x"),
    [
        (lambda b, x: standardized(b, x, axes=(1,)), "float32[n, 4, 5]"),
        (lambda b, x: standardized(b, x, count=4), "float32[n, 5]"),
        (lambda b, x: standardized(b, x, finish=lambda b, centred, spread: centred * b.sqrt(spread)), X),
        (standardized, "float32[2, n]"),
        (standardized, "float64[n, 5]"),
    ],
)
def test_what_only_looks_like_layer_norm(model, x):
    assert_declines("layer_norm", model, x=x)
