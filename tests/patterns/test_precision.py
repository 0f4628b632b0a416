"""No pattern changes a digit that a later op makes much of, or lets large terms cancel."""

import numpy as np
import pytest

import canon
from canon.patterns.driver import apply_patterns, select_patterns
from canon.primitives.conv import Conv
from canon.primitives.norm import LayerNorm
from canon.primitives.transcendental import Transcendental
from tests.patterns.checks import assert_declines, assert_fires, batch_norm, conv, requantized, weights
from tests.support.graphs import assert_same, build, run_onnx

IMAGE = "float32[1, 4, 5, 6]"
WHOLE_NUMBERS = np.arange(120, dtype="float32").reshape(1, 4, 5, 6)
LAST_DIGIT = "last digit"


def assert_unchanged(model, x):
    """The clean graph gives the very bits that the graph as written gives."""
    before = build(model, x=f"float32{list(x.shape)}")
    after = canon.optimize(before)
    assert_same(canon.run(after, {"x": x}), canon.run(before, {"x": x}), rtol=0, atol=0)


def copying_conv(b, x):
    op = Conv(strides=(1, 1), pads=(0,) * 4, dilations=(1, 1))
    return b.create_base_op(op, [x, b.create_const(np.eye(4).reshape(4, 4, 1, 1), x.dtype)])


def layer_norm(b, x):
    return b.create_base_op(
        LayerNorm, [x, b.create_const(weights(6)), b.create_const(weights(6))], axis=3, epsilon=1e-5
    )


JUMPS = {
    "floor": lambda b, y: b.floor(y + 1),
    "ceil": lambda b, y: b.ceil(-b.relu(y)),
    "round": lambda b, y: b.round(y + 0.5),
    "cast": lambda b, y: b.create_cast(b.unsqueeze(y, [0]), "int64"),
    "mod": lambda b, y: b.abs(y) % 7,
    "sign": lambda b, y: b.sign(y - 63),
    "compare": lambda b, y: b.transpose(y, [3, 2, 1, 0]) < 63,
    "nonzero": lambda b, y: b.nonzero(y - 63),
    "maximum": lambda b, y: b.floor(b.reduce("max", y, [])),
    "far": lambda b, y: b.floor(sum(b.concat([y, y], 0) - y for _ in range(20)) + y),
    "filter": lambda b, y: b.floor(copying_conv(b, b.relu(y))),
    "root": lambda b, y: b.sqrt(62.999996 - y),
    "arccosine": lambda b, y: b.create_base_op(Transcendental, [y - 62], name="acos"),
}


@pytest.mark.parametrize("jump", JUMPS)
def test_scales_stay_apart_ahead_of_a_jump(jump):
    def model(b, x):
        return JUMPS[jump](b, x * 0.7 * 10)

    assert_declines("merge_scalar_steps", model, LAST_DIGIT, x=IMAGE)
    assert_unchanged(model, WHOLE_NUMBERS)


def test_the_floor_of_two_scales_is_paddles():
    graph = canon.optimize(build(lambda b, x: b.floor(x * 0.7 * 10 + 1), x="float32[1]"))
    assert run_onnx(graph, {"x": np.float32([9])})[0] == 63


@pytest.mark.parametrize(
    ("pattern", "model"),
    [
        ("fold_into_conv", lambda b, x: copying_conv(b, x) * 0.7),
        ("fold_input_into_conv", lambda b, x: copying_conv(b, x / 7)),
        ("fold_into_gemm", lambda b, x: b.reshape(x, [20, 6]) @ np.ones((6, 2)) / 6),
        ("scale_into_matmul", lambda b, x: x @ np.ones((6, 2)) / 6),
        ("fold_into_channel_norm", lambda b, x: batch_norm(b, x) * 0.7),
        ("fold_into_layer_norm", lambda b, x: layer_norm(b, x) * 0.7),
        ("hard_sigmoid", lambda b, x: b.clip(x * 0.1 + 3, 0, 6) / 6),
        ("hard_swish", lambda b, x: x * b.clip(x + 3, 0, 6) / 6),
        ("gelu", lambda b, x: x * (b.erf(x / 2**0.5) + 1) * 0.5),
    ],
)
def test_every_fold_looks_downstream(pattern, model):
    assert apply_patterns(build(model, x=IMAGE), select_patterns()).fired[pattern]
    assert_declines(pattern, lambda b, x: b.floor(b.relu(model(b, x)) + 1), LAST_DIGIT, x=IMAGE)


def test_quantizing_is_a_jump():
    assert_declines("merge_scalar_steps", lambda b, x: requantized(b, b.relu(x * 0.7 * 10)), LAST_DIGIT, x=IMAGE)


def test_a_jump_is_seen_into_and_out_of_a_branch():
    def into(b, x):
        y = x * 0.7 * 10
        return b.cond(b.reduce("max", x) > 0, lambda: [b.floor(y)], lambda: [y])

    def out_of(b, x):
        return b.floor(b.cond(b.reduce("max", x) > 0, lambda: [x * 0.7 * 10], lambda: [x])[0])

    for model in (into, out_of):
        assert_declines("merge_scalar_steps", model, LAST_DIGIT, x=IMAGE)


def test_a_jump_is_seen_in_the_next_trip_of_a_loop():
    def model(b, x):
        def body(i, y):
            return i < 1, i + 1, b.floor(y) * 0.7 * 10

        return b.loop(b.create_const(True), [b.create_const(0), x], body)[1]

    assert_declines("merge_scalar_steps", model, LAST_DIGIT, x=IMAGE)


def test_a_jump_is_seen_after_equal_ops_are_merged():
    before = build(lambda b, x: (b.relu(x) * 0.7 * 10, b.floor(b.relu(x) * 0.7 * 10 + 1)), x="float32[1]")
    assert canon.run(canon.optimize(before), {"x": np.float32([9])})[1] == 63


def test_a_network_that_ends_in_an_argmax_keeps_its_folds():
    def model(b, x):
        return b.arg_reduce("max", batch_norm(b, conv(b, b.relu(x * 0.7 * 10))), 1)

    assert_fires("fold_into_conv", model, "Mul Relu Conv ArgReduce", x=IMAGE)


def test_powers_of_two_are_folded_ahead_of_a_jump():
    assert_fires("merge_scalar_steps", lambda b, x: b.floor(x * 0.7 * 8), "Mul Floor", x=IMAGE)
    assert_fires("fold_into_conv", lambda b, x: b.floor(copying_conv(b, x) * 8), "Conv Floor", x=IMAGE)


def test_a_jump_that_is_rewritten_away_holds_nothing_back():
    def model(b, x):
        return b.create_cast(b.create_cast(x * 0.7 * 10, "float64"), "float32")

    assert_fires("merge_scalar_steps", model, "Mul", x=IMAGE)


@pytest.mark.parametrize(
    "model",
    [
        lambda b, x: conv(b, (x - 10) * 1e4),
        lambda b, x: conv(b, (x - 10) * 1e4, pad=1),
        lambda b, x: conv(b, x * 1e4 - 1e5, pad=1),
        lambda b, x: conv(b, x - 10, bias=False) * 1e4,
        lambda b, x: b.relu(conv(b, x - 10, bias=False)) * 100 * 100,
        lambda b, x: conv(b, x - 10, weight=b.create_const(weights(6, 4, 3, 3) * 1e4)),
        lambda b, x: (copying_conv(b, x) - 10) * 1e4,
        lambda b, x: (b.reshape(x, [20, 6]) @ np.eye(6) - 10) * 1e4,
        lambda b, x: (x @ np.eye(6) - 10) * 1e4,
        lambda b, x: b.clip((x - 10) * 1e4, 0, 1),
        lambda b, x: b.clip(x * 0.05 + 2.0**23 - 2.0**23, 0, 2) / 2,
        lambda b, x: copying_conv(b, x) + 2.0**23 - 2.0**23,
        lambda b, x: batch_norm(b, x) + 2.0**23 - 2.0**23,
        lambda b, x: layer_norm(b, x) + 2.0**23 - 2.0**23,
        lambda b, x: b.log(b.abs(copying_conv(b, x) - 10 + 1e-10)),
    ],
)
def test_large_terms_do_not_cancel(model):
    x = np.float32(10 + np.random.default_rng(0).integers(-50, 50, (1, 4, 5, 6)) * 2e-6)
    x[0, 0, 0, 0] = 10
    before = build(model, x=IMAGE)
    assert_same(canon.run(canon.optimize(before), {"x": x}), canon.run(before, {"x": x}))
