"""What is folded into convolutions, matrix products and norms."""

import numpy as np
import pytest

from canon.primitives.norm import LayerNorm
from tests.patterns.checks import assert_declines, assert_fires, batch_norm, conv, conv_transpose, requantized, weights

IMAGE = "float32[n, 4, 5, 6]"


@pytest.mark.parametrize(
    ("model", "left"),
    [
        (lambda b, x: batch_norm(b, conv(b, x, bias=False)), "Conv"),
        (lambda b, x: batch_norm(b, conv(b, x, groups=2, pad=1)), "Conv"),
        (lambda b, x: 2 - (conv(b, x) + weights(1, 6, 1, 1)) / weights(6, 1, 1), "Conv"),
        (lambda b, x: -conv(b, x) * 3 - 1, "Conv"),
        (lambda b, x: batch_norm(b, conv_transpose(b, x, groups=1)), "ConvTranspose"),
        (lambda b, x: batch_norm(b, conv_transpose(b, x, groups=2)), "ConvTranspose"),
    ],
)
def test_fold_into_conv(model, left):
    assert_fires("fold_into_conv", model, left, (3, 1), x=IMAGE)


def test_folding_keeps_the_precision_of_float64():
    assert_fires("fold_into_conv", lambda b, x: batch_norm(b, conv(b, x)) * 0.1, "Conv", x="float64[1, 2, 4, 4]")


def shared_weights(b, x):
    weight = b.create_const(weights(200, 4, 3, 3))
    return conv(b, x, weight=weight) * 2, conv(b, b.relu(x), weight=weight)


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (lambda b, x: conv(b, x, pad=1) * weights(6), "more than the channels"),
        (lambda b, x: (y := conv(b, x), batch_norm(b, y)), "needed elsewhere"),
        (lambda b, x: conv(b, x, weight=requantized(b, b.create_const(weights(6, 4, 3, 3)))) * 2, "quantized"),
        (shared_weights, "inflate"),
        (lambda b, x: conv(b, x, weight=b.create_const(weights(6, 4, 3, 3) * 9), bias=False) * 3e38, "range"),
        (lambda b, x: requantized(b, conv(b, x)) * 2, ""),
        (lambda b, x: 1 / conv(b, x), ""),
        (lambda b, x: conv(b, x) / 0, ""),
        (lambda b, x: conv(b, x, outputs=1) + weights(6, 1, 1), ""),
    ],
)
def test_what_a_conv_cannot_take_in(model, reason):
    assert_declines("fold_into_conv", model, reason, x=IMAGE)


@pytest.mark.parametrize(
    ("model", "left"),
    [
        (lambda b, x: conv(b, x * weights(4, 1, 1) - 2, groups=2), "Conv"),
        (lambda b, x: conv(b, batch_norm(b, x), bias=False), "Conv"),
        (lambda b, x: conv(b, x / 255, pad=1), "Conv"),
        (lambda b, x: conv(b, x * 3 + 2, pad=1, groups=2), "Add Conv"),
        (lambda b, x: conv(b, x * weights(4, 1, 1) + 2, same=True), "Add Conv"),
    ],
)
def test_fold_input_into_conv(model, left):
    assert_fires("fold_input_into_conv", model, left, (3, 1), x=IMAGE)


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (lambda b, x: conv(b, x + 1, pad=1), "padding"),
        (lambda b, x: conv(b, x + 1, same=True), "padding"),
        (lambda b, x: conv(b, x * 0 + 1, pad=1), "padding"),
        (lambda b, x: conv(b, x - 1e4), "precision"),
        (lambda b, x: conv(b, requantized(b, x) * 2), ""),
    ],
)
def test_an_input_step_that_stays(model, reason):
    assert_declines("fold_input_into_conv", model, reason, x=IMAGE)


def test_fold_pad_into_conv():
    assert_fires("fold_pad_into_conv", lambda b, x: conv(b, b.pad(x, {2: (1, 2), 3: (0, 3)}), pad=1), "Conv", x=IMAGE)


@pytest.mark.parametrize(
    "model",
    [
        lambda b, x: conv(b, b.pad(x, {2: (1, 1)}, 1)),
        lambda b, x: conv(b, b.pad(x, {2: (1, 1)}, mode="edge")),
        lambda b, x: conv(b, b.pad(x, {1: (1, 1)})),
        lambda b, x: conv(b, b.pad(x, {2: (1, 1)}), same=True),
    ],
)
def test_a_pad_that_stays(model):
    assert_declines("fold_pad_into_conv", model, x=IMAGE)


def test_matmul_to_gemm():
    inputs = {"x": "float32[n, 3]", "y": "float32[3, 4]"}
    assert_fires("matmul_to_gemm", lambda b, x, y: weights(4) + x @ y, "Gemm", **inputs)
    assert_fires("matmul_to_gemm", lambda b, x, y, z: x @ y + z, "Gemm", **inputs, z="float32[n, 4]")
    # With n = 1, the bias would be the larger.
    assert_declines("matmul_to_gemm", lambda b, x, y, z: x @ y + z, "larger", **inputs, z="float32[m, 4]")
    assert_declines("matmul_to_gemm", lambda b, x, y: x @ y + 1, x="int32[2, 3]", y="int32[3, 4]")
    assert_declines("matmul_to_gemm", lambda b, x, y: x @ y + 1, x="float32[2, 2, 3]", y="float32[3, 4]")


def test_transpose_into_gemm():
    def model(b, x, y):
        return b.swap_axes(x, 0, 1) @ b.swap_axes(y, 0, 1)

    assert_fires("transpose_into_gemm", model, "Gemm", x="float32[3, n]", y="float32[4, 3]")
    assert_declines("transpose_into_gemm", model, x="int32[3, n]", y="int32[4, 3]")
    assert_declines("transpose_into_gemm", model, x="float32[2, 2, 2]", y="float32[2, 2]")


def test_fold_into_gemm():
    def transposed(b, x):
        weight, bias = b.create_const(weights(4, 3)), b.create_const(weights(4))
        return batch_norm(b, b.create_gemm(x, weight, bias, transpose_y=True, alpha=2.0, beta=0.5))

    assert_fires("fold_into_gemm", transposed, "Gemm", x="float32[n, 3]")
    assert_fires("fold_into_gemm", lambda b, x: (x @ weights(3, 4) + weights(4)) / 3 - 1, "Gemm", x="float32[n, 3]")
    assert_declines("fold_into_gemm", lambda b, x: x @ weights(3, 4) * weights(4, 1), "rows", x="float32[4, 3]")


def test_large_matrices_are_not_copied():
    large = weights(600, 600)
    after = assert_fires("fold_into_gemm", lambda b, x: x @ large * 0.5, "Gemm", x="float32[1, 600]")
    assert after.outputs[0].producer.inputs[1].constant is large
    assert_declines("fold_into_gemm", lambda b, x: x @ large * weights(600), "too large", x="float32[1, 600]")
    assert_declines("scale_into_matmul", lambda b, x: x @ large * 0.5, "too large", x="float32[1, 1, 600]")


def test_scale_into_matmul():
    def queries(b, x):
        return b.swap_axes(b.reshape(x @ weights(3, 4) + weights(4), (*x.shape[:2], 2, 2)), 1, 2)

    inputs = {"x": "float32[n, 5, 3]"}
    assert_fires("scale_into_matmul", lambda b, x: queries(b, x) * 0.3, "MatMul Add Reshape Transpose", **inputs)
    assert_declines("scale_into_matmul", lambda b, x: (q := queries(b, x), q * 0.3), "elsewhere", **inputs)


def test_fold_into_channel_norm():
    assert_fires("fold_into_channel_norm", lambda b, x: batch_norm(b, x) * weights(4, 1, 1) + 2, "BatchNorm", x=IMAGE)
    assert_declines("fold_into_channel_norm", lambda b, x: batch_norm(b, x) * weights(6), "channels", x=IMAGE)


def test_fold_into_layer_norm():
    def norm(b, x):
        return b.create_base_op(LayerNorm, [x, b.create_const(weights(4))], axis=1, epsilon=1e-5)

    assert_fires("fold_into_layer_norm", lambda b, x: (norm(b, x) + 1) * weights(1, 4), "LayerNorm", x="float32[n, 4]")
    assert_declines("fold_into_layer_norm", lambda b, x: norm(b, x) + np.eye(4, 1), "axis", x="float32[4, 4]")
