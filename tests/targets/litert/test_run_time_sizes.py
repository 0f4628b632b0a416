"""Layers on a size that the data decides, as a speech synthesizer has them, and random numbers."""

import numpy as np
import pytest

import canon
from canon.primitives.conv import Conv, ConvTranspose
from canon.primitives.random import Random
from tests.support.graphs import assert_same, build
from tests.targets.litert.converting import converted
from tests.targets.litert.oldest import TfLite

RNG = np.random.default_rng(0)


def weight(b, *shape):
    return b.create_const(RNG.standard_normal(shape), "float32")


def conv(b, x, kernel, pads, stride=1, dilation=1, groups=1, same=False):
    op = Conv(strides=(stride,), pads=pads, dilations=(dilation,), groups=groups, same=same)
    return b.create_base_op(op, [x, weight(b, 4, 4 // groups, kernel)])


def upsampled(b, x, kernel, pads, extra=0):
    op = ConvTranspose(strides=(2,), pads=pads, dilations=(1,), output_padding=(extra,))
    return b.create_base_op(op, [x, weight(b, 4, 3, kernel), weight(b, 3)])


# Each takes [1, 4, length], and must become the operator beside it.
LAYERS = {
    "dilated": (lambda b, x: b.relu(conv(b, x, 3, (2, 2), dilation=2)), "CONV_2D"),
    "strided": (lambda b, x: conv(b, x, 3, (1, 1), stride=2), "CONV_2D"),
    "padded by its size": (lambda b, x: conv(b, x, 3, (0, 0), stride=2, same=True), "CONV_2D"),
    "without padding": (lambda b, x: conv(b, conv(b, x, 2, (0, 0)), 2, (0, 0)), "CONV_2D"),
    "causal depthwise": (lambda b, x: conv(b, x, 3, (2, 0), groups=4), "DEPTHWISE_CONV_2D"),
    "upsampling": (lambda b, x: upsampled(b, x, 4, (1, 1)), "TRANSPOSE_CONV"),
    "upsampling, cut unevenly": (lambda b, x: upsampled(b, x, 3, (1, 1), extra=1), "TRANSPOSE_CONV"),
    "upsampling, uncut": (lambda b, x: upsampled(b, x, 3, (0, 0)), "TRANSPOSE_CONV"),
    "linear": (lambda b, x: b.swap_axes(x, 1, 2) @ weight(b, 4, 5) + weight(b, 5), "FULLY_CONNECTED"),
    "attention": (lambda b, x: x @ b.create_softmax(b.swap_axes(x, 1, 2) @ x, 2), "BATCH_MATMUL"),
    "a sum over the length": (lambda b, x: x @ b.swap_axes(x, 1, 2), "BATCH_MATMUL"),
    "flips": (lambda b, x: x[:, ::-1] + x[:, :, ::-1], "STRIDED_SLICE"),
}


def on_the_kept(layer):
    return build(
        lambda b, x, keep: layer(b, b.gather(x, b.flatten(b.nonzero(keep)), 2)), x="float32[1, 4, 9]", keep="bool[9]"
    )


def keeping(count):
    return {"x": RNG.standard_normal((1, 4, 9), np.float32), "keep": np.arange(9) < count}


@pytest.mark.parametrize("name", LAYERS)
def test_a_length_may_grow_and_shrink_between_runs(tmp_path, name):
    layer, operator = LAYERS[name]
    done = converted(on_the_kept(layer), tmp_path)
    assert operator in done.operators
    done.assert_unchanged(*map(keeping, (4, 9, 3, 8)), rtol=1e-4, atol=1e-4)
    if TfLite.is_installed():
        feeds = keeping(5)
        assert_same(TfLite(done.path).run(feeds), canon.run(done.original, feeds), 1e-4, 1e-4)


@pytest.mark.parametrize("name", ["linear", "flips", "a sum over the length"])
def test_a_length_may_be_0(tmp_path, name):
    converted(on_the_kept(LAYERS[name][0]), tmp_path).assert_unchanged(*map(keeping, (4, 0, 1, 5)), atol=1e-4)


def test_what_xnnpack_cannot_do_on_a_length_of_0_fails_the_run(tmp_path):
    done = converted(on_the_kept(LAYERS["attention"][0]), tmp_path)
    done.assert_unchanged(*map(keeping, (4, 1)), atol=1e-4)
    with pytest.raises(RuntimeError, match="failed to prepare"):
        done.load().run(keeping(0))


def test_a_convolution_takes_an_empty_batch(tmp_path):
    def second_stage(b, x, keep):
        return conv(b, b.gather(x, b.flatten(b.nonzero(keep))), 3, (1, 1))

    done = converted(build(second_stage, x="float32[3, 4, 5]", keep="bool[3]"), tmp_path)
    x = RNG.standard_normal((3, 4, 5), np.float32)
    done.assert_unchanged(*({"x": x, "keep": np.arange(3) < count} for count in (2, 0, 1, 3)), atol=1e-4)


@pytest.mark.parametrize("seed", [None, 0, -5])
@pytest.mark.parametrize(("distribution", "mean", "variance"), [("uniform", 0.5, 1 / 12), ("normal", 0, 1)])
def test_random_numbers_are_fresh_in_each_run(tmp_path, distribution, mean, variance, seed):
    def noisy(b, x):
        return x + b.create_base_op(
            Random(distribution=distribution, dtype=x.dtype, seed=seed), [b.size_tensor([20000])]
        )

    done, feeds = converted(build(noisy, x="float32[1]"), tmp_path), {"x": np.zeros(1, np.float32)}
    runtime = done.load()
    (first,), (second,), (of_a_twin,) = runtime.run(feeds), runtime.run(feeds), done.load().run(feeds)
    assert (first.mean(), first.var()) == pytest.approx((mean, variance), abs=0.08)
    assert not np.array_equal(first, second)
    assert np.array_equal(first, of_a_twin) == (seed is not None)


def test_the_channels_stay_last_between_convolutions_along_a_line(tmp_path):
    def layers(b, x):
        y = b.tanh(conv(b, x, 3, (1, 1)))
        return upsampled(b, y + conv(b, y, 3, (1, 1)), 4, (1, 1))

    done = converted(on_the_kept(layers), tmp_path)
    moved = [op for op in done.fit.program.main.operators if op.code == "TRANSPOSE" and op.output.dtype == np.float32]
    assert len(moved) == 2
    done.assert_unchanged(*map(keeping, (4, 1, 9)), rtol=1e-4, atol=1e-4)
