import numpy as np
import pytest

from canon.patterns.driver import apply_patterns, optimize, select_patterns
from canon.primitives.shape import ShapeOf
from tests.patterns.checks import (
    assert_declines,
    assert_equivalent,
    assert_fires,
    requantized,
    weights,
    with_known_input,
)
from tests.support.graphs import build, kinds


def test_dead_code():
    graph = build(lambda b, x: b.sin(x), x="float32[2]")
    before = graph.clone()
    for value in graph.inputs:
        graph.add_op(ShapeOf(), [value], [ShapeOf().infer(value.type)])
    assert apply_patterns(graph, select_patterns(optimize=False)).fired == {"dead_code": 1}
    assert kinds(graph) == ["Sin"]
    assert_equivalent(before, graph)
    assert_declines("dead_code", lambda b, x: b.sin(x), x="float32[2]")


@pytest.mark.parametrize(
    ("pattern", "function", "left"),
    [("fold_constants", lambda b, x, k: x * b.exp(k), ["Mul"]), ("drop_identity", lambda b, x, k: x * k, [])],
)
def test_a_late_constant(pattern, function, left):
    before = with_known_input(function, np.ones(2, "float32"), x="float32[n, 2]", k="float32[2]")
    after = before.clone()
    assert apply_patterns(after, select_patterns()).fired == {pattern: 1}
    assert kinds(after) == left
    assert_equivalent(before, after)


def test_an_identity_that_broadcasts_stays():
    assert_declines("drop_identity", lambda b, x: x * np.ones(3, "float32"), x="float32[n]")


def test_folding_does_not_inflate_or_dequantize():
    assert_declines("fold_constants", lambda b, x: (x, b.full([99, 99], 1, x.dtype)), "inflate", x="float32[1]")
    graph = build(lambda b, x: x * requantized(b, b.create_const(weights(2))), x="float32[2]")
    assert kinds(optimize(graph)) == ["Dequantize", "Mul"]


def test_fold_sizes():
    def model(b, x, c):
        (chosen,) = b.cond(c, lambda: [x], lambda: [x[:2]])
        return b.create_base_op(ShapeOf, [chosen])

    assert_declines("fold_sizes", model, x="float32[4]", c="bool[]")
    before = with_known_input(model, np.array(True), x="float32[4]", c="bool[]")
    after = before.clone()
    assert apply_patterns(after, select_patterns()).fired["fold_sizes"]
    assert kinds(after) == []
    assert_equivalent(before, after)


def test_merge_equal_ops():
    def model(b, x, y):
        return b.sin(x * 2 + y) - b.cos(y + x * 2)

    assert_fires("merge_equal_ops", model, "Mul Add Sin Cos Sub", x="float32[n]", y="float32[n]")


@pytest.mark.parametrize(
    "model",
    [
        lambda b, x, y: (x - y, y - x),
        lambda b, x, y: (x / 0.0, x / -0.0),
        lambda b, x, y: (b.cumsum(x, 0), b.cumsum(x, 0, reverse=True)),
        lambda b, x, y: [b.sin(part) for part in b.split(x, [1, 1], 0)],
    ],
)
def test_ops_that_differ_stay(model):
    assert_declines("merge_equal_ops", model, x="float32[2]", y="float32[2]")


def test_merge_equal_constants():
    def model(b, x):
        return x @ weights(40, 30), b.sin(x) @ np.asfortranarray(weights(40, 30))

    after = assert_fires("merge_equal_constants", model, "MatMul Sin MatMul", x="float32[n, 40]")
    assert len({value.producer.inputs[1] for value in after.outputs}) == 1


def test_weights_that_differ_outside_the_sample_stay():
    other = weights(40, 30)
    other[-1, -1] += 1
    assert_declines("merge_equal_constants", lambda b, x: (x @ weights(40, 30), x @ other), x="float32[n, 40]")
