"""Graphs that onnxruntime's kernels or optimizer get wrong when they are written in the obvious way."""

import numpy as np
import pytest

from canon.primitives.activation import Gelu
from tests.support.graphs import assert_computes, build


@pytest.mark.parametrize("dtype", ["float64", "int32"])
def test_clip_after_relu_loads(dtype):
    graph = build(lambda b, x: b.clip(b.relu(x), -1, 2), x=f"{dtype}[3]")
    assert_computes(graph, {"x": np.array([-4, 1, 5], dtype)}, [np.array([0, 1, 2], dtype)])


def test_integer_reciprocal_is_truncated_before_a_product():
    graph = build(lambda b, x: (1 / x) * (x * 6), x="int64[4]")
    assert_computes(graph, {"x": np.array([1, -1, 2, -3])}, [np.array([6, 6, 0, 0])])


def test_integer_power_is_exact_past_53_bits():
    graph = build(lambda b, x, y: x**y, x="int64[4]", y="int64[4]")
    feeds = {"x": np.array([3, -7, -1, 5]), "y": np.array([39, 21, 101, -2])}
    assert_computes(graph, feeds, [np.array([3**39, -(7**21), -1, 0])])


def test_transposed_matrix_times_vector():
    graph = build(lambda b, x, v: b.transpose(x, [1, 0]) @ v, x="float32[2, 3]", v="float32[2]")
    x, v = np.arange(6, dtype="float32").reshape(2, 3), np.array([1, 10], "float32")
    assert_computes(graph, {"x": x, "v": v}, [np.array([30, 41, 52], "float32")])


def test_mean_of_nothing_is_nan():
    graph = build(lambda b, x: b.reduce("mean", x, [0]), x="float32[0, 2]")
    assert_computes(graph, {"x": np.zeros((0, 2), "float32")}, [np.full(2, np.nan, "float32")])


@pytest.mark.parametrize("approximate", [False, True])
def test_gelu_beside_half_of_its_input_loads(approximate):
    graph = build(
        lambda b, x: (b.where(x < 0, x * 0.5, x), b.create_base_op(Gelu, [x], approximate=approximate)), x="float32[3]"
    )
    assert_computes(graph, {"x": np.float32([-20, 0, 20])}, [np.float32([-10, 0, 20]), np.float32([0, 0, 20])])
