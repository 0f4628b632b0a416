"""Operators between quantizers run on int8. Scales are powers of two here, so that the sums are exact."""

import numpy as np
import pytest

import canon
from canon.primitives.conv import Conv, ConvTranspose
from canon.primitives.norm import BatchNorm
from canon.primitives.pool import MaxPool
from canon.primitives.quantize import Dequantize, Quantize
from canon.primitives.resize import Resize
from tests.support.graphs import build, random_feeds
from tests.targets.litert.converting import converted
from tests.targets.litert.oldest import TfLite

RNG = np.random.default_rng(0)
STEP = 1 / 32


def snapped(b, x, scale=STEP, zero_point=0):
    operands = b.scalar(scale, x.dtype), b.scalar(zero_point, np.dtype("int8"))
    return b.create_base_op(Dequantize, [b.create_base_op(Quantize, [x, *operands]), *operands])


def weight(b, shape, axis):
    codes = b.create_const(RNG.integers(-60, 60, shape), "int8")
    scales = b.create_const(2.0 ** RNG.integers(-9, -7, shape[axis]), "float32")
    return b.create_base_op(Dequantize, [codes, scales, b.create_const(np.zeros(shape[axis]), "int8")], axis=axis)


def bias(b, count):
    return b.create_const(RNG.integers(-9, 9, count) / 16, "float32")


def conv(b, x, groups=1, stride=1):
    op = Conv(strides=(stride, stride), pads=(1,) * 4, dilations=(1, 1), groups=groups)
    return b.create_base_op(op, [x, weight(b, (4, 4 // groups, 3, 3), 0), bias(b, 4)])


def upsample(b, x):
    op = ConvTranspose(strides=(2, 2), pads=(0,) * 4, dilations=(1, 1), output_padding=(0, 0))
    return b.create_base_op(op, [x, weight(b, (4, 3, 2, 2), 1), bias(b, 3)])


def normalized(b, x):
    vectors = ([2, -1, 0.5, 0], [0.5, 0, -1, 1], [0, 0.25, 0, 0], [0.75] * 4)
    return b.create_base_op(BatchNorm, [x, *(b.create_const(vector, "float32") for vector in vectors)], epsilon=0.25)


BLOCKS = {
    "convolution": lambda b, x: b.relu(conv(b, x)),
    "with explicit padding": lambda b, x: conv(b, x, stride=2),
    "depthwise": lambda b, x: b.clip(conv(b, x, groups=4), 0, 6),
    "transposed": upsample,
    "with a batch norm": lambda b, x: normalized(b, conv(b, x)),
    "pooled before the quantizer": lambda b, x: b.create_base_op(
        MaxPool, [conv(b, x)], kernel=(2, 2), strides=(2, 2), pads=(0,) * 4
    ),
    "pooled with explicit padding": lambda b, x: b.relu(
        b.create_base_op(MaxPool, [conv(b, x)], kernel=(3, 3), strides=(2, 2), pads=(1,) * 4)
    ),
    "joined from many parts": lambda b, x: b.concat([conv(b, x) for _ in range(7)], 1),
    "linear with a transposed weight": lambda b, x: x @ b.swap_axes(weight(b, (5, 8), 0), 0, 1) + bias(b, 5),
    "clipped as Paddle does": lambda b, x: snapped(b, b.clip(conv(b, x), -127 / 256, 127 / 256), 1 / 256) + x,
    "joined": lambda b, x: b.concat([conv(b, x), b.relu(conv(b, x))], 1),
    "residual": lambda b, x: b.relu(x + snapped(b, conv(b, x))),
    "gated": lambda b, x: x * snapped(b, b.sigmoid(snapped(b, b.reduce("mean", x, [2, 3], True))), 1 / 256, -128),
    "resized": lambda b, x: conv(
        b, b.create_base_op(Resize, [x], mode="nearest", coordinates="asymmetric", scales=(2.0, 2.0))
    ),
    "linear": lambda b, x: b.flatten(x)[None] @ weight(b, (256, 5), 1) + bias(b, 5),
    "linear with no bias": lambda b, x: x @ weight(b, (8, 5), 1),
    "product of activations": lambda b, x: x @ b.swap_axes(snapped(b, x), 2, 3),
}


def float_operators(done):
    return [
        op.code for op in done.fit.program.main.operators if op.output.dtype == np.float32 and op.code != "DEQUANTIZE"
    ]


@pytest.mark.parametrize("name", BLOCKS)
def test_a_block_stays_on_integers(tmp_path, name):
    graph = build(
        lambda b, x: snapped(b, BLOCKS[name](b, snapped(b, x, zero_point=3)), 1 / 16, -5), x="float32[1, 4, 8, 8]"
    )
    done = converted(graph, tmp_path)
    assert float_operators(done) == [] and done.operators["DEQUANTIZE"] == 1
    assert_within_a_step(done, 1 / 16)


def assert_within_a_step(done, step):
    """Kernels round ties as they like."""
    feeds = random_feeds(done.original)
    (want,) = canon.run(done.original, feeds)
    for (got,) in (canon.run(done.graph, feeds), done.load().run(feeds)):
        assert np.abs(got - want).max() <= step and np.mean(got != want) < 0.3


def test_a_layer_without_a_scale_for_its_result_stays_in_float(tmp_path):
    done = converted(build(lambda b, x: b.tanh(conv(b, snapped(b, x))), x="float32[1, 4, 8, 8]"), tmp_path)
    assert "0 of 1 layers run on int8; 1 have int8 weights" in done.fit.summary[1]
    done.assert_unchanged()


@pytest.mark.parametrize(("axis", "offset"), [(0, 1), (1, 1e9)], ids=["scales by input", "a bias past int32"])
def test_a_layer_that_no_int8_kernel_suits_stays_in_float(tmp_path, axis, offset):
    def function(b, x):
        return snapped(b, snapped(b, x) @ weight(b, (8, 5), axis) + b.create_const([offset, 0, 0, 0, 0], "float32"))

    done = converted(build(function, x="float32[2, 3, 8]"), tmp_path)
    assert float_operators(done) == ["FULLY_CONNECTED"]
    assert_within_a_step(done, STEP)


def test_paddles_narrow_range_is_kept(tmp_path):
    graph = build(lambda b, x: snapped(b, b.clip(x, -127 * STEP, 127 * STEP)), x="float32[6]")
    x = np.array([-500, -128, -127, 3, 127, 500], np.float32) * STEP
    converted(graph, tmp_path).assert_unchanged({"x": x}, rtol=0, atol=0)


def test_codes_that_are_read_with_another_scale(tmp_path):
    def rescaled(b, x):
        zero = b.scalar(0, np.dtype("int8"))
        codes = b.create_base_op(Quantize, [x, b.scalar(STEP, x.dtype), zero])
        return b.create_base_op(Dequantize, [codes, b.scalar(3, x.dtype), zero]), codes

    converted(build(rescaled, x="float32[9]"), tmp_path).assert_unchanged()


def unsigned(b, x, scale=STEP, zero_point=120):
    operands = b.scalar(scale, x.dtype), b.scalar(zero_point, np.dtype("uint8"))
    return b.create_base_op(Dequantize, [b.create_base_op(Quantize, [x, *operands]), *operands])


def asymmetric(b, *shape):
    codes = b.create_const(RNG.integers(30, 150, shape), "uint8")
    return b.create_base_op(Dequantize, [codes, b.create_const(2**-8, "float32"), b.create_const(90, "uint8")])


def unsigned_conv(b, x, groups=1, stride=1):
    op = Conv(strides=(stride, stride), pads=(1,) * 4, dilations=(1, 1), groups=groups)
    return b.create_base_op(op, [x, asymmetric(b, 4, 4 // groups, 3, 3), bias(b, 4)])


def unsigned_upsampling(b, x):
    op = ConvTranspose(strides=(2, 2), pads=(0,) * 4, dilations=(1, 1), output_padding=(0, 0))
    return b.create_base_op(op, [x, asymmetric(b, 4, 3, 2, 2), bias(b, 3)])


UNSIGNED = {
    "depthwise": lambda b, x: b.clip(unsigned_conv(b, x, groups=4, stride=2), 0, 6),
    "transposed": unsigned_upsampling,
    "linear": lambda b, x: x @ asymmetric(b, 8, 5) + bias(b, 5),
    "pooled and joined": lambda b, x: b.concat(
        [b.create_base_op(MaxPool, [unsigned_conv(b, x)], kernel=(3, 3), strides=(2, 2), pads=(1,) * 4) for _ in "ab"],
        1,
    ),
    "residual": lambda b, x: b.relu(x + unsigned(b, unsigned_conv(b, x))),
    "gated": lambda b, x: (
        unsigned(b, unsigned_conv(b, x))
        * unsigned(b, b.sigmoid(unsigned(b, b.reduce("mean", x, [2, 3], True))), 1 / 256, 0)
    ),
}


@pytest.mark.parametrize("name", UNSIGNED)
def test_asymmetric_weights_take_the_kernels_on_uint8(tmp_path, name):
    graph = build(lambda b, x: unsigned(b, UNSIGNED[name](b, unsigned(b, x)), 1 / 16), x="float32[1, 4, 8, 8]")
    done = converted(graph, tmp_path)
    assert float_operators(done) == [] and done.operators["DEQUANTIZE"] == 1
    assert_within_a_step(done, 1 / 16)
    if TfLite.is_installed():
        feeds = random_feeds(graph)
        assert np.abs(TfLite(done.path).run(feeds)[0] - canon.run(graph, feeds)[0]).max() <= 1 / 16
