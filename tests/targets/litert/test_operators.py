"""Forms, fusions and bridges: what they write, and that it computes the same."""

import itertools

import numpy as np
import pytest

from canon.primitives.activation import HardSigmoid
from canon.primitives.base import as_tuple
from canon.primitives.conv import ConvTranspose
from canon.primitives.elementwise import Cos, Sin
from canon.primitives.nms import MultiClassNms
from canon.primitives.pool import AveragePool
from canon.primitives.resize import Resize
from canon.primitives.shape import Range
from tests.support.graphs import build, conv, random_feeds
from tests.targets.litert.converting import converted

RNG = np.random.default_rng(0)
IMAGE = "float32[1, 8, 6, 4]"


def weight(b, *shape):
    return b.create_const(RNG.standard_normal(shape), "float32")


def upsampled(b, x, outputs):
    op = ConvTranspose(strides=(2, 2), pads=(0,) * 4, dilations=(1, 1), output_padding=(0, 0))
    return b.create_base_op(op, [x, weight(b, 8, outputs, 2, 2), weight(b, outputs)])


def nearest(b, x, scale):
    return b.create_base_op(Resize, [x], mode="nearest", coordinates="asymmetric", scales=(scale, scale))


IN_CHANNELS_LAST = {
    "a clamp joins its convolution": (lambda b, x: b.clip(conv(b, x, 4, 3), 0, 6), "CONV_2D"),
    "so does most of a hard sigmoid": (lambda b, x: b.create_base_op(HardSigmoid, [conv(b, x, 4, 1)]), "CONV_2D MUL"),
    "padding that is not SAME": (lambda b, x: conv(b, x, 4, 3, stride=2), "PAD CONV_2D"),
    "one output channel": (lambda b, x: conv(b, x, 1, 3), "DEPTHWISE_CONV_2D SUM ADD"),
    "upsampling to many channels": (lambda b, x: upsampled(b, x, 9), "TRANSPOSE_CONV"),
    "upsampling to few": (lambda b, x: upsampled(b, x, 2), "CONV_2D RESHAPE TRANSPOSE RESHAPE"),
    "nearest by whole factors": (lambda b, x: nearest(b, x, 2.0), "RESHAPE MUL RESHAPE MUL RESHAPE"),
    "nearest by others": (lambda b, x: nearest(b, x, 0.5), "RESIZE_NEAREST_NEIGHBOR"),
    "a mean that leaves out padding": (
        lambda b, x: b.create_base_op(AveragePool, [x], kernel=(3, 3), strides=(2, 2), pads=(1,) * 4),
        "PAD AVERAGE_POOL_2D DIV",
    ),
}


@pytest.mark.parametrize("name", IN_CHANNELS_LAST)
def test_image_operators(tmp_path, name):
    function, operators = IN_CHANNELS_LAST[name]

    def channels_last(b, x):
        return b.move_axis(function(b, b.move_axis(x, -1, 1)), 1, -1)

    done = converted(build(channels_last, x="float32[1, 6, 4, 8]"), tmp_path)
    assert sorted(done.operators.elements()) == sorted(operators.split())
    done.assert_unchanged()


def test_products_take_in_their_neighbours(tmp_path):
    def attend(b, x):
        y = b.relu(x @ weight(b, 4, 5) + weight(b, 5))
        return y @ b.swap_axes(y, 1, 2)

    done = converted(build(attend, x="float32[2, 3, 4]"), tmp_path)
    assert done.operators == {"FULLY_CONNECTED": 1, "BATCH_MATMUL": 1}
    done.assert_unchanged()


def test_a_value_that_is_needed_elsewhere_is_not_fused(tmp_path):
    done = converted(build(lambda b, x: (y := conv(b, x, 4, 1), b.relu(y)), x=IMAGE), tmp_path)
    assert done.operators["RELU"] == 1
    done.assert_unchanged()


HIGH_RANKS = {
    "transpose": lambda b, x: b.transpose(x, [6, 2, 3, 0, 5, 1, 4]),
    "broadcast": lambda b, x: b.where(x < weight(b, 2, 1, 2, 1, 2, 1, 2), x, weight(b, 3, 2)),
    "reduce": lambda b, x: b.reduce("mean", x, [1, 2, 5]),
    "slice and pad": lambda b, x: b.pad(x[:, 1:, ..., ::-1], {0: (1, 0), 5: (0, 2)}, 1.5),
    "along an axis": lambda b, x: (b.cumsum(b.concat([x, -x], 3), 2), *b.top_k(x, 2, 5), b.create_softmax(x, 1)),
}


@pytest.mark.parametrize("name", HIGH_RANKS)
def test_ranks_past_those_of_the_kernels(tmp_path, name):
    converted(build(HIGH_RANKS[name], x="float32[2, 3, 2, 2, 2, 3, 2]"), tmp_path).assert_unchanged()


def test_int64_is_divided_exactly(tmp_path):
    largest = np.iinfo(np.int64).max
    numbers = [1, -1, 2, -7, 2**24 + 1, 2**31, largest, -largest, largest // 3, -largest // 5]
    x, y = np.array(list(itertools.product(numbers, repeat=2))).T.copy()
    graph = build(lambda b, x, y: (x / y, x // y), x="int64[100]", y="int64[100]")
    converted(graph, tmp_path).assert_unchanged({"x": x, "y": y})


@pytest.mark.parametrize("reduction", ["none", "add", "mul", "max", "min"])
def test_scatters_with_repeated_and_negative_indices(tmp_path, reduction):
    graph = build(
        lambda b, x, i, u: b.scatter_nd(x, i, u, reduction), x="float32[4, 2]", i="int64[3, 1]", u="float32[3, 2]"
    )
    x, u = (RNG.standard_normal((rows, 2), np.float32) for rows in (4, 3))
    converted(graph, tmp_path).assert_unchanged({"x": x, "i": np.array([[3], [0], [-1]]), "u": u})


def test_a_result_may_be_empty_after_one_that_was_not(tmp_path):
    graph = build(lambda b, n: b.create_base_op(Range, [b.scalar(2, n.dtype), n, b.scalar(1, n.dtype)]), n="int64[]")
    converted(graph, tmp_path).assert_unchanged(*({"n": np.array(n)} for n in (5, 2, -3, 4)))


@pytest.mark.parametrize("normalized", [True, False])
def test_nms_is_the_built_in_one_with_paddles_rule(tmp_path, normalized):
    op = MultiClassNms(score_threshold=0.1, nms_top_k=3, keep_top_k=5, nms_threshold=0.5, normalized=normalized)
    done = converted(
        build(lambda b, x, s: as_tuple(b.create_base_op(op, [x, s])), x="float32[1, 4, 4]", s="float32[1, 2, 4]"),
        tmp_path,
    )
    assert done.operators["NON_MAX_SUPPRESSION_V4"] == 1
    scores = np.array([[[0.9, 0.9, 0.9, 0.2], [0.05, 0.3, 0.8, 0.7]]], np.float32)
    usual = [[0, 0, 4, 4], [0, 0, 4, 3], [9, 9, 12, 12], [9, 9, 12, 11]]
    at_the_threshold = [[0, 0, 4, 4], [0, 0, 4, 2], [0, 0, 3, 3], [0, 0, 3, 1]]
    without_area = [[5, 0, 5, 9], [5, 1, 5, 2], [9, 9, 1, 1], [0, 0, 9, 9]]
    runs = [{"x": np.array([boxes], np.float32), "s": scores} for boxes in (usual, at_the_threshold, without_area)]
    done.assert_unchanged(*runs, runs[0] | {"s": scores * 0})


@pytest.mark.parametrize("op", [Sin(), Cos()])
def test_an_angle_of_billions_fails_the_run(tmp_path, op):
    done = converted(build(lambda b, x: b.create_base_op(op, [x]), x="float32[3]"), tmp_path)
    done.assert_unchanged({"x": np.float32([-1e5, 0.5, np.nan])})
    with pytest.raises(RuntimeError, match="GATHER"):
        done.load().run({"x": np.float32([1, -3e9, 2])})


def test_a_bounded_angle_needs_no_guard(tmp_path):
    done = converted(build(lambda b, x: b.create_base_op(Sin, [b.sigmoid(x) * 1000]), x="float32[3]"), tmp_path)
    assert set(done.operators) == {"LOGISTIC", "MUL", "SIN"}


@pytest.mark.parametrize("type_", ["bool[2]", "uint8[2, 3]", "int64[]", "float32[1, 2, 1, 2, 1, 2, 2]"])
def test_any_tensor_can_rest_on_an_assumption(tmp_path, type_):
    done = converted(build(lambda b, x, y: b.require(x, y > 0, "y is positive"), x=type_, y="float32[2]"), tmp_path)
    feeds = random_feeds(done.original)
    done.assert_unchanged(feeds | {"y": np.float32([1, 2])})
    with pytest.raises(RuntimeError, match="GATHER"):
        done.load().run(feeds | {"y": np.float32([1, -2])})


@pytest.mark.parametrize("power", [24, 32, 53])
def test_large_integers_keep_every_digit(tmp_path, power):
    def arithmetic(b, x, y):
        picks = b.arg_reduce("max", x, 0), *b.top_k(x, 3), b.gather(b.create_const(np.arange(97)), x % 97)
        return (
            x + y,
            x * 3,
            x // y,
            x // 97,
            b.maximum(x, y),
            b.abs(x),
            x < y,
            b.equal(x, y),
            b.reduce("sum", x),
            *picks,
        )

    x = (2**power + np.int64([0, 1, 2, 3, 1, 0])) * [1, 1, 1, 1, -1, -1]
    converted(build(arithmetic, x="int64[6]", y="int64[6]"), tmp_path).assert_unchanged({"x": x, "y": np.roll(x, 1)})


def test_a_float16_model_runs_on_xnnpack_and_stays_small(tmp_path):
    def function(b, x):
        half = b.create_cast(x, "float16")
        y = b.relu(half @ b.create_const(RNG.standard_normal((128, 128)) / 16, "float16"))
        return b.create_cast(b.tanh(b.reshape(y, [4, 64])), "float32")

    done = converted(build(function, x="float32[2, 128]"), tmp_path)
    assert done.operators == {"FULLY_CONNECTED": 1, "RESHAPE": 1, "TANH": 1}
    assert done.path.stat().st_size < 1.1 * 2 * 128 * 128
    done.assert_unchanged(rtol=0, atol=3e-3)


def test_a_models_own_rounding_to_float16_is_kept(tmp_path):
    graph = build(lambda b, x: b.create_cast(b.create_cast(x, "float16"), "float32"), x="float32[9]")
    converted(graph, tmp_path).assert_unchanged(rtol=0, atol=0)
