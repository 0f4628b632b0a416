"""Static, dynamic and weight-only quantization, and the choice among them."""

import numpy as np
import onnx
import pytest

import canon
from canon import registry
from canon.errors import OptionError
from canon.pipeline.precision.trials import Trials
from canon.primitives.dynamic_quantization import DynamicRounding
from canon.primitives.quantize import Quantize
from canon.primitives.recurrent import Recurrent
from canon.runtimes.onnxruntime import OnnxRuntime
from canon.tools.converted import open_converted
from tests.int8.models import BLOCKS, constant, graph_of, relative_error, samples_for
from tests.support.graphs import build, onnx_runner, random_feeds


def ops_in(path):
    return {node.op_type for node in onnx.load(path).graph.node}


def error_of(graph, report, feeds):
    return relative_error(onnx_runner(report.output)(feeds), canon.run(graph, feeds))


def with_outliers(b, x):
    """Two channels are a hundred times as loud as the others, and matter no more."""
    loudness = np.where(np.arange(64) < 2, 100, 1).astype(np.float32)
    hidden = x * loudness
    return b.tanh(hidden @ (constant(b, 64, 64) / loudness[:, None] / 8)) @ constant(b, 64, 32)


TRANSFORMER = build(with_outliers, x="float32[n, 9, 64]")
ROWS = [random_feeds(TRANSFORMER, seed, n=2) for seed in range(12)]


@pytest.mark.parametrize(
    ("mode", "has", "lacks"),
    [
        ("static", "QuantizeLinear", "DynamicQuantizeLinear"),
        ("dynamic", "MatMulInteger", "QuantizeLinear"),
        ("weights", "Cast", "DequantizeLinear"),
    ],
)
def test_each_mode_is_small_and_bears_outliers(tmp_path, mode, has, lacks):
    report = canon.convert(TRANSFORMER, tmp_path / "a.onnx", int8=ROWS, int8_mode=mode)
    assert has in ops_in(report.output) and lacks not in ops_in(report.output)
    assert (report.int8.mode, report.int8.float_layers) == (mode, ())
    assert "quantized" in OnnxRuntime.describe(report.output).precisions
    assert report.int8.size < 0.4 * report.int8.float_size
    assert error_of(TRANSFORMER, report, random_feeds(TRANSFORMER, 99, n=3)) < 0.05


@pytest.mark.parametrize(
    ("static", "dynamic", "chosen"), [(0.5, 0.7, "static"), (0.7, 0.5, "dynamic"), (1.2, 1.1, "weights")]
)
def test_the_fastest_mode_is_taken_and_none_that_is_slower_than_float(tmp_path, monkeypatch, static, dynamic, chosen):
    def times(trials, graph, float_graph, feeds):
        return static if graph.nodes_of(Quantize) else dynamic if graph.nodes_of(DynamicRounding) else 1, 1

    monkeypatch.setattr(Trials, "times", times)
    assert canon.convert(TRANSFORMER, tmp_path / "a.onnx", int8=ROWS).int8.mode == chosen


def test_weights_are_taken_where_integers_miss_the_goal(tmp_path, monkeypatch):
    monkeypatch.setattr(Trials, "times", lambda trials, graph, *rest: (0.5 if graph.nodes_of(Quantize) else 1, 1))
    graph = build(lambda b, x: x @ np.tile(np.float32([[1], [-1]]), (32, 16)), x="float32[4, 64]")
    # The result is a small difference of large numbers.
    samples = [{"x": random_feeds(graph, seed)["x"] + 1000} for seed in range(8)]
    assert canon.convert(graph, tmp_path / "a.onnx", int8=samples).int8.mode == "weights"


def reads_a_table_in_a_loop(b, ids):
    def trip(count, x):
        return [count < 2, count + 1, b.tanh(x @ (constant(b, 64, 64) / 8))]

    rows = b.gather(b.create_const(constant(b, 300, 64)), ids)
    _, x = b.loop(b.scalar(True, "bool"), [b.scalar(0, "int64"), rows], trip)
    weights = [b.create_const(constant(b, *shape) / 8) for shape in [(1, 256, 64), (1, 256, 64), (1, 512)]]
    return b.create_base_op(Recurrent, [x, *weights], cell="lstm")[0]


@pytest.mark.parametrize("target", ["onnxruntime", "openvino"])
def test_tables_loops_and_recurrent_layers_get_int8_weights(tmp_path, target):
    pytest.importorskip(target)
    graph = build(reads_a_table_in_a_loop, ids="int64[7, 2]")
    samples = [{"ids": np.random.default_rng(seed).integers(0, 300, (7, 2))} for seed in range(9)]
    report = canon.convert(graph, tmp_path / "a.onnx", int8=samples[1:], target=target)
    assert (report.int8.layers, report.int8.float_layers) == (3, ())
    assert report.int8.size < 0.3 * report.int8.float_size
    assert 0 < error_of(graph, report, samples[0]) < 0.03


@pytest.mark.parametrize("target", ["litert", "mnn"])
def test_a_table_gets_int8_rows_for_phones(tmp_path, target):
    if not registry.targets[target].runtime.is_installed():
        pytest.skip(f"{target} is not installed")
    graph = build(
        lambda b, ids: b.gather(b.create_const(constant(b, 900, 64)), ids) @ constant(b, 64, 32), ids="int32[1, n]"
    )
    samples = [{"ids": np.random.default_rng(seed).integers(0, 900, (1, 30 + seed), np.int32)} for seed in range(9)]
    report = canon.convert(graph, f"{tmp_path}/", int8=samples[1:], target=target)
    assert report.int8.float_layers == () and report.int8.size < 0.35 * report.int8.float_size
    with open_converted(report.output) as file:
        assert 0 < relative_error(file.run(samples[0]), canon.run(graph, samples[0])) < 0.05


@pytest.mark.parametrize("block", BLOCKS)
def test_weights_alone_suit_every_kind_of_layer(tmp_path, monkeypatch, block):
    monkeypatch.setattr("canon.passes.int8.stored._LEAST_ELEMENTS", 1)
    graph = graph_of(BLOCKS[block])
    *samples, unseen = samples_for(graph, 5)
    report = canon.convert(graph, tmp_path / "a.onnx", int8=samples, int8_mode="weights")
    assert 0 < error_of(graph, report, unseen) < 0.05


def test_a_mode_that_the_target_lacks_is_refused(tmp_path):
    with pytest.raises(OptionError, match="--int8-mode static"):
        canon.convert(TRANSFORMER, tmp_path / "a.param", int8=ROWS, int8_mode="dynamic")
    with pytest.raises(OptionError, match="--int8 SAMPLES"):
        canon.convert(TRANSFORMER, tmp_path / "a.onnx", int8_mode="static")
