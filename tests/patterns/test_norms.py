"""Norms, recognised from their parts as each framework writes them."""

import pytest

import canon
from canon.primitives.norm import BatchNorm, RmsNorm
from canon.primitives.pool import GlobalAveragePool
from tests.patterns.checks import assert_declines, assert_fires, conv, weights
from tests.support.graphs import assert_same, build, random_feeds, run_onnx

X, ROWS, IMAGE = "float32[n, 40]", "float32[n, 4, 5]", "float32[n, 3, 4, 5]"


def standardized(b, x, axes=(-1,), count=None, finish=lambda b, centred, spread: centred / b.sqrt(spread)):
    centred = x - b.reduce("mean", x, axes, keepdims=True)
    if count is None:
        return finish(b, centred, b.reduce("mean", centred**2, axes, keepdims=True) + 0.01)
    return finish(b, centred, b.reduce("sum", centred * centred, axes, keepdims=True) / count + 0.01)


@pytest.mark.parametrize(
    "model",
    [
        lambda b, x: standardized(b, x) * weights(5) + weights(5, seed=1),
        lambda b, x: standardized(b, x, axes=(1, 2), count=20),
        lambda b, x: standardized(b, x, finish=lambda b, centred, spread: 1 / b.sqrt(spread) * centred),
        lambda b, x: standardized(b, x, finish=lambda b, centred, spread: centred * spread**-0.5),
    ],
)
def test_layer_norm(model):
    assert_fires("layer_norm", model, "LayerNorm", x="float32[n, 4, 5]")


@pytest.mark.parametrize(
    ("model", "x"),
    [
        (lambda b, x: standardized(b, x, finish=lambda b, centred, spread: centred / b.sqrt(spread * 2)), X),
        (lambda b, x: standardized(b, x, finish=lambda b, centred, spread: x / b.sqrt(spread)), X),
        (lambda b, x: standardized(b, x, count=4), "float32[n, 5]"),
        (lambda b, x: standardized(b, x, finish=lambda b, centred, spread: centred * b.sqrt(spread)), X),
        (standardized, "float32[2, n]"),
        (standardized, "float64[n, 5]"),
    ],
)
def test_what_only_looks_like_layer_norm(model, x):
    assert_declines("layer_norm", model, x=x)


def mean(b, x, axes=(-1,)):
    return b.reduce("mean", x, axes, keepdims=True)


def test_layer_norm_of_channels_that_come_first():
    def model(b, x):
        return standardized(b, x, axes=(1,)) * weights(3, 1, 1) + weights(3, 1, 1, seed=1)

    assert_fires("layer_norm", model, "Transpose LayerNorm Transpose", x=IMAGE)


def test_layer_norm_between_transposes():
    def model(b, x):
        return b.swap_axes(standardized(b, b.swap_axes(x, 1, 2)), 1, 2)

    for shape in (ROWS, "float32[1, 4, 5]"):
        assert_fires("layer_norm", model, "Transpose LayerNorm Transpose", x=shape)


def test_instance_norm():
    def model(b, x):
        return standardized(b, x, axes=(2, 3)) * weights(3, 1, 1)

    assert_fires("layer_norm", model, "InstanceNorm", x="float32[2, 3, h, w]", sizes_to_try=(3, 1))


def like_flax(b, x, axis=-1, back=-1, other=None):
    first, second = (b.reduce("sum", y, [axis]) * (1 / x.shape[axis]) for y in (x, x * x if other is None else other))
    variance = b.unsqueeze(b.maximum(0, second - first * first), [back])
    shape = [size if i == axis % x.rank else 1 for i, size in enumerate(x.shape)]
    return (x - b.unsqueeze(first, [back])) * (1 / b.sqrt(variance + 1e-2) * weights(*shape)) + weights(*shape, seed=1)


def test_layer_norm_by_the_mean_square():
    assert_fires("layer_norm", like_flax, "LayerNorm", x=ROWS)
    assert_fires("layer_norm", lambda b, x: like_flax(b, x, 1, 1), "Transpose LayerNorm Transpose", x=ROWS)


def test_what_only_looks_like_a_variance():
    assert_declines("layer_norm", lambda b, x: like_flax(b, x, axis=1, back=0), x="float32[4, 4]")
    assert_declines("layer_norm", lambda b, x: like_flax(b, x, other=x * b.abs(x)), x=ROWS)


def like_tensorflow(b, x, average=mean, shifted=lambda centre, factor: weights(5, seed=1) - centre * factor):
    centre = average(b, x)
    factor = 1 / b.sqrt(average(b, (x - centre) * (x - centre)) + 0.01) * weights(5)
    return x * factor + shifted(centre, factor)


@pytest.mark.parametrize(
    "change",
    [
        {},
        {"average": lambda b, x: b.create_base_op(GlobalAveragePool, [x])},
        {"shifted": lambda centre, factor: -centre * factor},
    ],
)
def test_norm_from_moments(change):
    assert_fires("norm_from_moments", lambda b, x: like_tensorflow(b, x, **change), "LayerNorm", x=ROWS)


@pytest.mark.parametrize(
    "shifted",
    [
        lambda centre, factor: centre * factor,
        lambda centre, factor: centre * factor - 1,
        lambda centre, factor: 1 - (centre + 1) * factor,
        lambda centre, factor: 1 - centre * (factor + 1),
    ],
)
def test_what_only_looks_like_moments(shifted):
    assert_declines("norm_from_moments", lambda b, x: like_tensorflow(b, x, shifted=shifted), x=ROWS)


def test_instance_norm_with_the_channels_last():
    def model(b, x):
        pixels = b.transpose(conv(b, x, outputs=5), (0, 2, 3, 1))
        return conv(b, b.transpose(like_tensorflow(b, pixels, lambda b, x: mean(b, x, (1, 2))), (0, 3, 1, 2)))

    assert_fires("norm_from_moments", model, "Conv InstanceNorm Conv", x="float32[n, 3, 7, 8]")


def test_moments_that_are_weighed_by_ones():
    def model(b, x, weight=1):
        ones = b.reshape(b.full((x.shape[0], 20), weight, x.dtype), x.shape)
        count = b.reduce("sum", ones, [2], keepdims=True)

        def average(b, y):
            return b.where(b.equal(count, 0), 0, b.reduce("sum", ones * y, [2], keepdims=True) / count)

        return like_tensorflow(b, x, average)

    assert_fires("refill", model, "LayerNorm", x=ROWS)
    assert_declines("norm_from_moments", lambda b, x: model(b, x, 0), x=ROWS)


def like_keras(b, x, axes=(0, 2, 3)):
    count = x.shape[0] * x.shape[1]
    rows = b.reshape(x, (1, count, 5, 1))
    centre = mean(b, rows, axes)
    variance = b.reduce("sum", (rows - centre) ** 2, (0, 2, 3)) / 5
    constants = [b.full([count], fill, x.dtype) for fill in (1, 0)]
    y = b.create_base_op(BatchNorm, [rows, *constants, b.flatten(mean(b, rows, (0, 2, 3))), variance], epsilon=0.01)
    return b.reshape(y, x.shape) * weights(5) + weights(5, seed=1)


@pytest.mark.parametrize("x", [ROWS, "float32[2, 4, 5]"])
def test_norm_from_batch_norm(x):
    assert_fires("norm_from_batch_norm", like_keras, "LayerNorm", x=x)
    assert_declines("norm_from_batch_norm", lambda b, x: like_keras(b, x, axes=(1, 2)), x=x)


@pytest.mark.parametrize(
    "model",
    [
        lambda b, x: weights(5) * (x * (1 / b.sqrt(mean(b, x**2) + 0.01))),
        lambda b, x: x * weights(5) / b.sqrt(b.reduce("sum", x * x, [2], keepdims=True) / 5 + 0.01),
        lambda b, x: x * (mean(b, x * x, (1, 2)) + 0.01) ** -0.5,
        lambda b, x: x * (mean(b, x * x, (1, 2)) + 0.01) ** -0.5 * weights(4, 5),
    ],
)
def test_rms_norm(model):
    assert_fires("rms_norm", model, "RmsNorm", x=ROWS)


def test_rms_norm_keeps_what_it_cannot_take_in():
    def normed(b, x):
        return x * (1 / b.sqrt(mean(b, x**2) + 0.01))

    assert_fires("rms_norm", lambda b, x: normed(b, x) + weights(5), "RmsNorm Add", x=ROWS)
    assert_fires("rms_norm", lambda b, x: normed(b, x) * weights(4, 1), "RmsNorm Mul", x=ROWS)
    assert_fires("rms_norm", lambda b, x, y: normed(b, x) * y, "RmsNorm Mul", x=ROWS, y=ROWS)


@pytest.mark.parametrize(
    "model",
    [
        lambda b, x: x / b.sqrt(mean(b, x**2, (1,)) + 0.01),
        lambda b, x: x / b.sqrt(mean(b, x**4) + 0.01),
        lambda b, x: (x + 1) / b.sqrt(mean(b, x**2) + 0.01),
        lambda b, x: x / b.sqrt(b.reduce("sum", x**2, [2], keepdims=True) + 0.01),
        lambda b, x: x / b.sqrt(b.reduce("mean", x**2, [2]) + 0.01),
        lambda b, x: b.floor(x / b.sqrt(mean(b, x**2) + 0.01)),
    ],
)
def test_what_only_looks_like_rms_norm(model):
    assert_declines("rms_norm", model, x="float32[4, 4, 4]")


@pytest.mark.parametrize("opset", [13, 17, 23])
@pytest.mark.parametrize("axis", [1, 2])
def test_rms_norm_in_each_opset(opset, axis):
    def model(b, x):
        return b.create_base_op(RmsNorm, [x, b.create_const(weights(*x.shape[axis:]))], axis=axis, epsilon=0.01)

    graph = build(model, x=ROWS)
    feeds = random_feeds(graph, n=3)
    assert_same(run_onnx(graph, feeds, opset), canon.run(graph, feeds))
