import tracemalloc

import numpy as np
import pytest

import canon
from canon import registry
from canon.passes.int8 import equalization
from canon.passes.int8.quantizer import Quantizer
from canon.passes.int8.ranges import Grid
from canon.passes.int8.scheme import Scheme
from canon.passes.int8.weight_codes import round_weight
from canon.primitives.quantize import Dequantize, Quantize
from tests.int8.models import BLOCKS, constant, conv, graph_of, layer, relative_error, samples_for
from tests.support.graphs import assert_same, kinds, random_feeds, run_onnx

TARGETS = ("onnxruntime", "openvino", "tensorrt", "rknn", "litert", "mnn")


def calibrated(graph, target="onnxruntime"):
    return Quantizer(graph, registry.targets[target]().int8_scheme, samples_for(graph))


def error_of(graph, quantized, run=canon.run):
    (feeds,) = samples_for(graph, 1, first=100)
    return relative_error(run(quantized, feeds), canon.run(graph, feeds))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("block", BLOCKS)
def test_every_scheme_stays_near_the_float_result(block, target):
    graph = graph_of(BLOCKS[block])
    quantizer = calibrated(graph, target)
    assert 0 < error_of(graph, quantizer.corrected(quantizer.layers), run_onnx) < 0.06


@pytest.mark.parametrize("block", BLOCKS)
def test_so_does_a_scheme_for_a_device_without_floats(block):
    graph = graph_of(BLOCKS[block])
    quantizer = Quantizer(graph, Scheme(products_take_bias=False, everywhere=True), samples_for(graph))
    assert 0 < error_of(graph, quantizer.corrected(quantizer.layers)) < 0.06


@pytest.mark.parametrize("block", BLOCKS)
def test_any_layers_may_stay_in_float(block):
    graph = graph_of(BLOCKS[block])
    quantizer = calibrated(graph)
    assert error_of(graph, quantizer.quantized([])) < 1e-5
    for node in quantizer.layers:
        assert 0 < error_of(graph, quantizer.quantized([node])) < 0.06
        assert error_of(graph, quantizer.quantized(set(quantizer.layers) - {node})) < 0.06


@pytest.mark.parametrize("block", ["hard_swish", "relu", "swish"])
def test_equalization_saves_quiet_channels(block, monkeypatch):
    graph = graph_of(BLOCKS[block])
    monkeypatch.setattr(equalization, "_WORTHWHILE", np.inf)
    quantizer = calibrated(graph)
    assert error_of(graph, quantizer.quantized(quantizer.layers)) > 0.15


def test_tensorrt_gets_symmetric_quantizers_ahead_of_layers_only():
    quantizer = calibrated(graph_of(BLOCKS["squeeze_excite"]), "tensorrt")
    nodes = [n for n in quantizer.quantized(quantizer.layers).walk() if isinstance(n.op, Quantize | Dequantize)]
    assert all(node.inputs[2].dtype == np.int8 and not node.inputs[2].constant.any() for node in nodes)
    assert {user.op.kind for node in nodes for user in node.output.users} == {"Dequantize", "Conv"}


def test_a_layer_that_meets_an_infinity_stays_in_float():
    graph = graph_of(lambda b, x: (conv(b, b.exp(x * 1000), 4, 1), conv(b, x, 4, 1)))
    quantizer = calibrated(graph)
    assert (len(quantizer.layers), len(quantizer.unbounded)) == (1, 1)
    feeds = random_feeds(graph)
    assert_same(canon.run(quantizer.quantized(quantizer.layers), feeds)[:1], canon.run(graph, feeds)[:1])


def test_samples_of_zeros_give_finite_results():
    graph = graph_of(BLOCKS["squeeze_excite"])
    zeros = {"x": np.zeros((1, 4, 12, 12), np.float32)}
    quantizer = Quantizer(graph, registry.targets["onnxruntime"]().int8_scheme, [zeros])
    assert relative_error(run_onnx(quantizer.quantized(quantizer.layers), zeros), canon.run(graph, zeros)) < 0.06


def test_memory_does_not_grow_with_the_samples():
    graph = graph_of(BLOCKS["squeeze_excite"], "float32[1, 4, 64, 64]")

    def peak(count):
        tracemalloc.start()
        Quantizer(graph, Scheme(), (random_feeds(graph, seed) for seed in range(count)))
        try:
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(1)
    assert peak(80) < 1.1 * peak(20)


@pytest.mark.parametrize("scheme", [Scheme("uint8"), Scheme(), Scheme(symmetric=True)])
@pytest.mark.parametrize("ends", [(-3, 250), (0, 1), (-5, 0), (-1e-9, 7), (0, 0)])
def test_a_grid_reaches_both_ends(scheme, ends):
    grid, codes = Grid.over(*ends, scheme), np.iinfo(scheme.activations)
    first, last = (np.array([codes.min, codes.max]) - grid.zero_point) * grid.scale
    assert first <= ends[0] + 1e-9 and last >= ends[1] - 1e-9 and grid.scale > 0


def test_rounding_in_turn_and_bias_correction_each_lessen_the_error():
    rng = np.random.default_rng(0)
    x = rng.standard_normal((2000, 6)) @ rng.standard_normal((6, 80)) + 3
    weight = rng.standard_normal((1, 10, 80, 1))

    def error(**statistics):
        codes, scales, bias = round_weight(weight, np.zeros(10), 64, 1.0, **statistics)
        assert np.abs(codes).max() <= 64
        return np.linalg.norm(x @ (codes[0, :, :, 0].T * scales - weight[0, :, :, 0].T) + bias)

    assert error(mean=x.mean(0)) < 0.8 * error()
    assert error(mean=x.mean(0), covariance=np.cov(x.T)) < 0.3 * error(mean=x.mean(0))


def test_a_flat_background_is_not_left_off_by_part_of_a_step():
    def edges(b, x):
        weight = np.float32([[100, -100, 0, 0], [0, 0, 100, -100]]).reshape(2, 4, 1, 1)
        return layer(b, layer(b, x, weight, [1.3, -0.9]), np.eye(2).reshape(2, 2, 1, 1)) @ np.ones((12, 1), np.float32)

    graph, feeds = graph_of(edges), {"x": np.zeros((1, 4, 12, 12), np.float32)}
    feeds["x"][0, :, 0, :2] = [[5, 0], [0, 5], [5, 0], [0, 5]]
    quantizer = Quantizer(graph, registry.targets["openvino"].int8_scheme, [feeds])
    (want,) = canon.run(graph, feeds)
    plain, corrected = (
        np.median(np.abs(canon.run(make(quantizer.layers[:2]), feeds)[0] - want))
        for make in (quantizer.quantized, quantizer.corrected)
    )
    assert corrected < plain / 10


def test_a_narrow_stem_stays_in_float_on_onnxruntime():
    graph = graph_of(lambda b, x: conv(b, conv(b, conv(b, b.relu(conv(b, x, 8, 1)), 64, 3), 8, 3), 8, 1))
    assert [node.output.shape[1] for node in calibrated(graph).faster_in_float] == [8]
    assert calibrated(graph, "litert").faster_in_float == []


def test_no_scaling_step_follows_a_convolution_whose_weights_can_take_it():
    """OpenVINO 2026.5 miscomputed conv, relu, a product by channel and a quantizer, in a squeeze-excite block."""
    gains = np.geomspace(1, 300, 8).reshape(-1, 1, 1, 1)
    graph = graph_of(lambda b, x: layer(b, b.relu(layer(b, x, constant(b, 8, 4, 1, 1) * gains)), 1 / gains, groups=8))
    quantizer = calibrated(graph, "openvino")
    quantized = quantizer.quantized(quantizer.layers)
    assert "Mul" not in kinds(quantized)
    assert error_of(graph, quantized) < 0.06
