"""Where onnxruntime's sigmoid or its optimizer would lose digits that count, the written model keeps them."""

import numpy as np
import pytest

import canon
from canon.legalization.passes import fit_copy
from canon.primitives.activation import Gelu
from tests.patterns.checks import conv
from tests.patterns.test_precision import IMAGE, WHOLE_NUMBERS, copying_conv
from tests.support.graphs import assert_computes, build, kinds

TAIL = np.float32([-60, -30, -19, -17, -12, 0, 5])


def fitted_kinds(graph):
    return kinds(fit_copy(graph, canon.Target(), canon.Options()).graph)


def assert_as_written(model, x):
    graph = build(model, x=f"float32{list(x.shape)}")
    assert_computes(canon.optimize(graph), {"x": x}, canon.run(graph, {"x": x}), (11, 21))


@pytest.mark.parametrize(
    "model",
    [
        lambda b, x: b.log(b.sigmoid(x)),
        lambda b, x: b.log(b.unsqueeze(b.sigmoid(x), [0]) * 0.5 + 1e-12),
        lambda b, x: b.exp(x) / b.sigmoid(x),
        lambda b, x: b.sigmoid(x) ** 0.1,
    ],
)
def test_the_tail_of_a_sigmoid_is_kept_where_it_is_magnified(model):
    assert_as_written(model, TAIL)


@pytest.mark.parametrize(
    "model",
    [
        lambda b, x: b.floor(copying_conv(b, x) * 0.7 * 10),
        lambda b, x: b.floor(x @ np.eye(6) * 0.7 * 10),
        lambda b, x: b.floor((x * 0.7 * 10) @ np.eye(6)),
        lambda b, x: b.floor((1 / (x + 1)) * b.abs(x + 1)),
    ],
)
def test_the_optimizer_fuses_nothing_ahead_of_a_jump(model):
    assert_as_written(model, WHOLE_NUMBERS)


def test_the_optimizer_does_not_scale_a_bias_that_cancels():
    assert_as_written(lambda b, x: (copying_conv(b, x) - 10) * 1e4, 10 + WHOLE_NUMBERS * np.float32(2e-6))


def test_an_ordinary_graph_is_left_alone():
    graph = build(lambda b, x: b.log(conv(b, x * b.sigmoid(x)) * 0.7), x=IMAGE)
    assert fitted_kinds(graph) == kinds(graph)


@pytest.mark.parametrize("approximate", [False, True])
def test_gelu_of_a_computed_scalar(approximate):
    assert_as_written(
        lambda b, x: b.create_base_op(Gelu, [b.reduce("sum", x)], approximate=approximate) * 2, np.float32([1, 0.5])
    )


@pytest.mark.parametrize(
    "model",
    [
        lambda b, x: b.maximum(x, 5),
        lambda b, x: b.minimum(x, x[::-1]),
        lambda b, x: b.clip(x, 5, 3 << 30),
        lambda b, x: b.sign(x),
        lambda b, x: b.reduce("max", x, [1]),
        lambda b, x: b.reduce("min", x, keepdims=True),
    ],
)
def test_int64_beyond_int32_is_only_compared(model):
    """The kernels that this avoids are wrong up to onnxruntime 1.30."""
    graph, x = build(model, x="int64[n, 16]"), np.random.default_rng(0).integers(0, 2**32, (8, 16))
    assert_computes(graph, {"x": x}, canon.run(graph, {"x": x}))
    assert {"Max", "Min", "Clip", "Sign", "Reduce"}.isdisjoint(fitted_kinds(graph))


def test_small_int64_keeps_its_kernel():
    graph = build(lambda b, x: b.maximum(b.create_cast(x, "int64"), 5), x="int32[4]")
    assert fitted_kinds(graph) == ["Cast", "Max"]
