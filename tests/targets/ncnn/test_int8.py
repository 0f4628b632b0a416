"""`--int8` gives ncnn's own int8 layers, which are right on every build."""

import numpy as np
import pytest

import canon
from canon.primitives.conv import Conv
from canon.primitives.pool import GlobalAveragePool
from tests.int8.models import BLOCKS, constant, graph_of, hard_swish, layer, relative_error, samples_for
from tests.support.graphs import build, random_feeds
from tests.targets.ncnn.converting import LEAST_RELEASES, conv, layers, nets

pytest.importorskip("ncnn")
IMAGE = "float32[n, 32, h, w]"
GAINS = np.geomspace(1, 300, 40).reshape(-1, 1, 1, 1)


@pytest.fixture(autouse=True)
def short_timing(monkeypatch):
    monkeypatch.setattr("canon.runtimes.timing._MOST_ROUNDS", 1)


@pytest.fixture(autouse=True)
def narrower_layers_too(monkeypatch):
    """Emulated Arm is slow on wide ones."""
    monkeypatch.setattr("canon.targets.ncnn.int8._PRODUCTS_A_NUMBER", 16)


def quantized(graph, folder, samples=None, **options):
    path = folder / "model.param"
    samples = samples or [random_feeds(graph, seed, n=1, h=9, w=12) for seed in range(40)]
    report = canon.convert(graph, path, int8=samples, **options)
    LEAST_RELEASES[path] = report.target_report["least_release"]
    return path, report.int8


def assert_close(graph, path, feeds=None):
    feeds = feeds or random_feeds(graph, 100, n=1, h=8, w=13)
    for net in nets(path):
        assert relative_error(net.run(feeds), canon.run(graph, feeds)) < 0.05


def int8_terms(path):
    """Give each layer that multiplies integers, with the parameter that says so."""
    lines = (line.split() for line in path.read_text(encoding="utf-8").splitlines()[2:])
    keys = {"Gemm": "18=", "InnerProduct": "8=", "Convolution": "8=", "ConvolutionDepthWise": "8="}
    return [(kind, word) for kind, *words in lines if kind in keys for word in words if word.startswith(keys[kind])]


@pytest.mark.parametrize("activation", [lambda b, x: b.relu(x), hard_swish, lambda b, x: b.clip(x, 0, 6)])
def test_a_convolution_hands_its_codes_to_the_next(activation, tmp_path):
    graph = graph_of(lambda b, x: conv(b, activation(b, conv(b, x, 48)), 36, 1), IMAGE)
    path, outcome = quantized(graph, tmp_path)
    assert int8_terms(path) == [("Convolution", "8=101"), ("Convolution", "8=1")]
    assert layers(path) == {"Convolution": 2}
    assert outcome.runtime == "ncnn" and outcome.size < 0.3 * outcome.float_size
    assert_close(graph, path)


def test_uneven_channels_are_scaled_as_they_are_rounded(tmp_path):
    def model(b, x):
        x = hard_swish(b, layer(b, x, constant(b, 40, 32, 1, 1) * GAINS))
        return layer(b, x, constant(b, 32, 40, 1, 1) / GAINS.swapaxes(0, 1))

    graph = graph_of(model, IMAGE)
    path, outcome = quantized(graph, tmp_path)
    assert layers(path) == {"Convolution": 2, "Quantize": 1} and not outcome.float_layers
    assert_close(graph, path)


def test_a_result_that_is_also_read_in_float_stays_float(tmp_path):
    def model(b, x):
        y = b.relu(conv(b, x, 32))
        return y + conv(b, y, 32, 1), y

    graph = graph_of(model, IMAGE)
    path, _ = quantized(graph, tmp_path)
    assert int8_terms(path) == [("Convolution", "8=1")] * 2
    assert_close(graph, path)


@pytest.mark.parametrize("asked", [False, True])
def test_depthwise_convolutions_are_on_integers_only_if_asked(asked, tmp_path):
    graph = graph_of(lambda b, x: conv(b, b.relu(conv(b, b.relu(conv(b, x, 40, 1)), 40, groups=40)), 32, 1), IMAGE)
    path, outcome = quantized(graph, tmp_path, target_options={"int8_depthwise": asked})
    assert (("ConvolutionDepthWise", "8=101") in int8_terms(path)) == asked
    assert outcome.faster_in_float == len(outcome.float_layers) == (0 if asked else 1)
    assert_close(graph, path)


def test_products_of_many_rows_and_of_one(tmp_path):
    def model(b, x):
        rows = b.transpose(b.reshape(x, [x.shape[0], 32, -1]), [0, 2, 1]) * GAINS.ravel()[:32]
        hidden = b.relu(rows @ (constant(b, 32, 50) / GAINS.reshape(-1, 1)[:32]) + constant(b, 50))
        pooled = conv(b, b.create_base_op(GlobalAveragePool, [x * x]), 48, 1)
        return hidden @ constant(b, 50, 33), b.reshape(pooled, [-1, 48]) @ constant(b, 48, 40) + constant(b, 40)

    graph = graph_of(model, IMAGE)
    path, _ = quantized(graph, tmp_path)
    assert sorted(int8_terms(path)) == [("Gemm", "18=2")] * 2 + [("InnerProduct", "8=1")] * 2
    assert_close(graph, path)


def test_a_convolution_along_a_line(tmp_path):
    op = Conv(strides=(2,), pads=(2, 1), dilations=(2,))
    graph = build(lambda b, x: b.create_base_op(op, [x, b.create_const(constant(b, 32, 32, 3))]), x="float32[n, 32, w]")
    path, _ = quantized(graph, tmp_path)
    assert int8_terms(path) == [("Convolution", "8=1")]
    assert_close(graph, path)


def test_an_image_smaller_than_the_kernel_still_fails_the_run(tmp_path):
    op = Conv(strides=(1, 1), pads=(0,) * 4, dilations=(1, 1))
    graph = graph_of(lambda b, x: b.create_base_op(op, [x, b.create_const(constant(b, 32, 32, 3, 3))]), IMAGE)
    for net in nets(quantized(graph, tmp_path)[0]):
        with pytest.raises(canon.CanonError, match="status"):
            net.run(random_feeds(graph, n=1, h=1, w=8))


def test_layers_without_an_int8_kernel_have_bytes_for_weights(tmp_path):
    graph = graph_of(lambda b, x: conv(b, b.relu(conv(b, x, 64, groups=2)), 32, 1), IMAGE)
    path, outcome = quantized(graph, tmp_path)
    assert int8_terms(path) == [("Convolution", "8=1")]
    assert outcome.size < 0.33 * outcome.float_size
    assert_close(graph, path)


@pytest.mark.parametrize("block", ["swish", "squeeze_excite", "branches", "products"])
def test_hard_blocks(block, tmp_path, monkeypatch):
    monkeypatch.setattr("canon.targets.ncnn.int8._PRODUCTS_A_NUMBER", 0)
    graph = graph_of(BLOCKS[block], "float32[1, 4, 12, 12]")
    path, outcome = quantized(graph, tmp_path, samples_for(graph, 60), target_options={"int8_depthwise": True})
    assert len(int8_terms(path)) == outcome.layers
    assert_close(graph, path, *samples_for(graph, 1, first=100))
