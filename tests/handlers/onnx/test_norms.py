"""ONNX's normalisations."""

import numpy as np
import pytest

from tests.handlers.onnx.layers import check, float32
from tests.handlers.onnx.single_ops import floats

IMAGE = {"x": floats(2, 4, 3, 5), "dynamic": (0, 2)}


def statistics(*shape):
    return {name: abs(floats(*shape, seed=seed)) for seed, name in enumerate(["scale", "bias", "mean", "variance"])}


@pytest.mark.parametrize(
    ("body", "opset", "primitive"),
    [
        ("y = BatchNormalization(x, scale, bias, mean, variance)", 9, "BatchNorm"),
        ("y = BatchNormalization<epsilon = 0.1>(x, scale, bias, mean, variance)", 15, "BatchNorm"),
        ("y = InstanceNormalization(x, scale, bias)", 7, "InstanceNorm"),
        ("y = LRN<size = 3, alpha = 0.1>(x)", 13, "LocalResponseNorm"),
    ],
)
def test_norms_that_stay_whole(body, opset, primitive):
    check(body, opset, weights=statistics(4), becomes=[primitive], **IMAGE)


def test_batch_norm_in_training():
    body = "y, m, v = BatchNormalization<training_mode = 1, momentum = 0.7>(x, scale, bias, mean, variance)"
    check(body, 15, weights=statistics(4), by_reference=True, **IMAGE)


def test_batch_norm_of_each_element():
    check(
        "y = BatchNormalization<spatial = 0>(x, scale, bias, mean, variance)", 7, weights=statistics(4, 3, 5), **IMAGE
    )


@pytest.mark.parametrize("shape", [(3, 5), (5,), (1, 1, 3, 1), (4, 1, 5)], ids=str)
def test_layer_norm_broadcasts_its_weights(shape):
    body = "y, m, inverse = LayerNormalization<axis = -2>(x, scale, bias)"
    check(body, 17, weights=statistics(*shape), by_reference=True, **IMAGE)


def test_layer_norm_stays_whole():
    check(
        "y = LayerNormalization(x, scale)",
        17,
        weights=statistics(5),
        becomes=["LayerNorm"],
        **IMAGE | {"dynamic": (0, 3)},
    )


@pytest.mark.parametrize(("opset", "count"), [(18, 2), (21, 4)])
def test_group_norm(opset, count):
    weights, grouped = statistics(count), IMAGE["x"].reshape(2, 2, -1)
    plain = (grouped - grouped.mean(2, keepdims=True)) / np.sqrt(grouped.var(2, keepdims=True) + 1e-5)
    y = plain.reshape(2, count, -1) * weights["scale"][:, None] + weights["bias"][:, None]
    body = "y = GroupNormalization<num_groups = 2>(x, scale, bias)"
    check(body, opset, weights=weights, want=[y.reshape(2, 4, 3, 5)], **IMAGE)


def test_rms_norm_squares_float16_in_float32():
    x, scale = np.float16([[300, -400, 0, 0]]), np.float16([1, 2, 3, 4])
    check("y = RMSNormalization(x, scale)", 23, want=[np.float16([[1.2, -3.2, 0, 0]])], x=x, scale=scale)


@pytest.mark.parametrize(("p", "unit"), [(1, [3 / 7, -4 / 7]), (2, [0.6, -0.8])])
def test_lp_norm_of_zeros_and_of_large_numbers(p, unit):
    x = float32([3, -4], [0, 0], [3e30, -4e30])
    check(f"y = LpNormalization<p = {p}>(x)", want=[float32(unit, [0, 0], unit)], x=x)
