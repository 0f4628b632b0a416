"""What the math handlers refuse, and behaviour that no saved model shows."""

import numpy as np
import pytest

import canon
from canon.handlers.paddle.activations import rrelu
from canon.handlers.paddle.binary import promoted
from canon.handlers.paddle.cumulative import cumprod, running_extreme
from canon.handlers.paddle.einsum import einsum
from canon.handlers.paddle.elimination import determinant, inverse, solve
from canon.handlers.paddle.linalg import cross
from canon.handlers.paddle.reductions import reduce, reduce_as, reduce_sum
from tests.support.graphs import assert_computes, build, kinds


@pytest.mark.parametrize(
    ("x", "y", "dtype"),
    [
        ("float32[2]", "float64[2]", "float64"),
        ("float32[2]", "float64[]", "float32"),
        ("int64[2]", "float16[]", "float16"),
        ("int32[2]", "int64[2]", "int64"),
        ("bool[2]", "int8[]", "int8"),
    ],
)
def test_promotion(x, y, dtype):
    assert [value.dtype for value in build(promoted, x=x, y=y).outputs] == [dtype, dtype]


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda b, x, y: rrelu(b, x, is_test=False), "is_test"),
        (lambda b, x, y: einsum(b, [x, y], equation="ijk->i"), "2 operands"),
        (lambda b, x, y: einsum(b, [x], equation="ij->i"), "3 axes"),
        (lambda b, x, y: einsum(b, [x], equation="ijk->iz"), "label of the result"),
        (lambda b, x, y: cross(b, x, x, axis=1), "size 3"),
        (solve, "vectors or matrices"),
        (reduce_as, "dynamic shapes"),
    ],
)
def test_refusals_say_why(function, message):
    with pytest.raises(canon.CanonError, match=message):
        build(function, x="float32[n, 2, 2]", y="float32[m, 2]")


def test_einsum_broadcasts_a_dynamic_size_of_one():
    graph = build(lambda b, x, y: einsum(b, [x, y], equation="ij,jk"), x="float32[2, m]", y="float32[n, 2]")
    feeds = {"x": np.float32([[1], [2]]), "y": np.float32([[1, 2], [3, 4]])}
    assert_computes(graph, feeds, [np.float32([[4, 6], [8, 12]])])


def test_running_maximum_takes_the_last_of_a_tie_and_keeps_nan():
    graph = build(lambda b, x: running_extreme(b, x, largest=True), x="float32[n]")
    want = [np.float32([1, 1, np.nan, np.nan, np.nan]), np.int64([0, 1, 2, 3, 3])]
    assert_computes(graph, {"x": np.float32([1, 1, np.nan, np.nan, 3])}, want)


@pytest.mark.parametrize("length", [0, 1, 2, 9])
def test_a_scan_serves_every_length(length):
    x = np.arange(1, length + 1, dtype="int64")
    assert_computes(build(lambda b, x: cumprod(b, x, dim=0), x="int64[n]"), {"x": x}, [x.cumprod()])


def test_a_singular_matrix_has_determinant_zero():
    graph = build(determinant, x="float32[2, 2]")
    assert_computes(graph, {"x": np.float32([[1, 2], [2, 4]])}, [np.float32(0)])


def test_the_inverse_of_a_constant_folds():
    matrix = np.random.default_rng(0).standard_normal((23, 23))
    graph = build(lambda b: inverse(b, b.create_const(matrix)))
    np.testing.assert_allclose(graph.outputs[0].constant, np.linalg.inv(matrix), atol=1e-11)


def test_counting_a_mask_stays_one_reduction():
    graph = build(lambda b, x: reduce_sum(b, x, [0]), x="bool[n]")
    canon.Target(17).fit(graph)
    assert kinds(graph) == ["Cast", "Reduce"]


def test_the_product_of_a_shape_is_a_known_size():
    graph = build(lambda b, x: reduce(b, b.size_tensor(x.shape), None, how="prod"), x="float32[n, 3]")
    assert graph.outputs[0].type.content == (graph.inputs[0].type.numel,)
