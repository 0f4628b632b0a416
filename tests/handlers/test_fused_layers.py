"""Paddle runs these ops only on a GPU, so they are held against the formulas of its kernels and their tests."""

import numpy as np
import pytest

import canon
from canon.frontend.builder import FrontendBuilder
from tests.handlers.test_attention import normed
from tests.support.graphs import assert_computes

rng = np.random.default_rng(0)
X, Y, W, TABLE = (rng.standard_normal(shape).astype(np.float32) for shape in [(2, 3, 4), (2, 3, 4), (4, 4), (5, 4)])
SCALE, BIAS, SHIFT = rng.standard_normal((3, 4)).astype(np.float32)
IDS = rng.integers(0, 5, (2, 2, 3, 1))
QUARTER_DROPPED = {"dropout_implementation": "downgrade_in_infer", "is_test": True}

# Each op's inputs, the first of which is fed, then its attributes, and the slot and value of its result.
OPS = {
    "sync_batch_norm": (
        {"X": X, "Mean": SHIFT, "Variance": SCALE**2, "Scale": SCALE, "Bias": BIAS},
        {"data_layout": "NHWC", "epsilon": 0.5, "is_test": True},
        ("Y", (X - SHIFT) / np.sqrt(SCALE**2 + 0.5) * SCALE + BIAS),
    ),
    "dropout_nd": ({"X": X}, {"axis": [1], "dropout_prob": 0.25, **QUARTER_DROPPED}, ("Out", X * 0.75)),
    "fused_dropout_add": (
        {"x": X, "y": Y},
        {"p": 0.25, "mode": "downscale_in_infer", "is_test": True},
        ("out", X * 0.75 + Y),
    ),
    "fused_bias_dropout_residual_layer_norm": (
        {"X": X, "Residual": Y, "Bias": SHIFT, "LnScale": SCALE, "LnBias": BIAS},
        {"dropout_rate": 0.25, **QUARTER_DROPPED},
        ("Y", normed((X + SHIFT) * 0.75 + Y, SCALE, BIAS)),
    ),
    "fused_bias_residual_layernorm": (
        {"x": X, "residual": Y, "bias": SHIFT, "norm_weight": SCALE, "norm_bias": BIAS},
        {"epsilon": 1e-5, "begin_norm_axis": 2, "residual_alpha": 0.5},
        ("out", normed(X + Y / 2 + SHIFT, SCALE, BIAS)),
    ),
    "skip_layernorm": (
        {"X": X, "Y": Y, "Scale": SCALE, "Bias": BIAS},
        {"epsilon": 1e-5, "begin_norm_axis": 2},
        ("Out", normed(X + Y, SCALE, BIAS)),
    ),
    "fused_embedding_eltwise_layernorm": (
        {"Scale": SCALE, "Bias": BIAS, "Ids": list(IDS), "Embs": [TABLE, TABLE**2]},
        {"epsilon": 1e-5},
        ("Out", normed(TABLE[IDS[0, ..., 0]] + TABLE[IDS[1, ..., 0]] ** 2, SCALE, BIAS)),
    ),
    "fused_fc_elementwise_layernorm": (
        {"X": X, "W": W, "Bias0": SHIFT, "Y": Y, "Scale": SCALE, "Bias1": BIAS},
        {"x_num_col_dims": 2, "activation_type": "relu", "begin_norm_axis": 2},
        ("Out", normed(np.maximum(X @ W + SHIFT, 0) + Y, SCALE, BIAS)),
    ),
}


@pytest.mark.parametrize("op", OPS)
def test_gives_its_formula(op):
    inputs, attributes, (slot, want) = OPS[op]
    (fed, array), *weights = inputs.items()
    model = FrontendBuilder()
    operands = {fed: model.input("x", array.dtype, array.shape)}
    for name, given in weights:
        operands[name] = [model.constant(each) for each in (given if isinstance(given, list) else [given])]
    model.output("y", *model.ops(f"legacy.{op}", operands, attributes, [slot]))
    assert_computes(canon.canonicalize(model.graph), {"x": array}, [want], opsets=[17])


def test_ranges_that_calibration_noted_change_nothing():
    model = FrontendBuilder()
    notes = {"out_min": 0.0, "out_max": 0.1, "conv2d_0.tmp_0.min": -0.1, "conv2d_0.w_0.max": [0.1, 0.2]}
    model.output("y", *model.ops("legacy.relu", {"X": model.input("x", X.dtype, X.shape)}, notes, ["Out"]))
    assert_computes(canon.canonicalize(model.graph), {"x": X}, [np.maximum(X, 0)], opsets=[17])
