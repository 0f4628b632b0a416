"""`--int8` for MNN: the weights are int8 in the ONNX file, and in what MNN's converter makes of it."""

import json

import pytest

import canon
from canon.runtimes.isolation import Isolated
from canon.runtimes.mnn import Mnn, compression_file, convert_to_mnn
from tests.int8.models import BLOCKS, constant, conv, graph_of, layer, relative_error, samples_for
from tests.support.graphs import onnx_runner

pytestmark = pytest.mark.skipif(not Mnn.is_installed(), reason="needs MNN")


@pytest.fixture(autouse=True)
def short_timing(monkeypatch):
    monkeypatch.setattr("canon.runtimes.timing._MOST_ROUNDS", 1)


@pytest.fixture
def tiny_layers_too(monkeypatch):
    monkeypatch.setattr("canon.passes.int8.stored._LEAST_ELEMENTS", 1)


def every_kind_of_layer(b, x):
    x = b.relu(conv(b, x, 64, 3))
    x = conv(b, layer(b, x, constant(b, 64, 1, 3, 3), groups=64), 4, 1)
    rows = b.relu(b.reshape(x, [x.shape[0], 9, 64]) @ constant(b, 64, 200) + constant(b, 200)) @ constant(b, 200, 40)
    flat = b.reshape(rows, [x.shape[0], 360])
    return b.create_gemm(flat, b.create_const(constant(b, 30, 360)), b.create_const(constant(b, 30)), transpose_y=True)


def run_on_mnn(path, feeds):
    with Isolated(Mnn) as process:
        process.load(path)
        return process.run(feeds)


def test_the_converter_keeps_every_code(tmp_path):
    graph, path = graph_of(every_kind_of_layer), tmp_path / "model.onnx"
    report = canon.convert(graph, path, target="mnn", int8=samples_for(graph))
    assert (report.int8.runtime, report.int8.float_layers) == ("MNN", ())
    assert "--compressionParamsFile FILE.compression.json" in str(report)
    convert_to_mnn(path, tmp_path / "model.mnn", compression_file(path))
    assert max(report.int8.size, (tmp_path / "model.mnn").stat().st_size) < 0.36 * report.int8.float_size
    (feeds,) = samples_for(graph, 1, first=100)
    got = run_on_mnn(path, feeds)
    assert relative_error(got, onnx_runner(path)(feeds)) < 1e-4 < relative_error(got, canon.run(graph, feeds)) < 0.03


def test_a_layer_that_is_left_in_float_is_not_listed(tmp_path, tiny_layers_too):
    def model(b, x):
        """The second layer's small weights are lost beside one that meets only zeros."""
        first, second = constant(b, 8, 4, 1, 1), constant(b, 4, 8, 1, 1)
        first[0], second[:, 0] = 0, 1000
        return conv(b, b.relu(layer(b, b.relu(layer(b, x, first)), second)), 4, 3)

    graph, path = graph_of(model), tmp_path / "model.onnx"
    outcome = canon.convert(graph, path, target="mnn", int8=samples_for(graph)).int8
    (algorithm,) = json.loads(compression_file(path).read_bytes())["algo"]
    assert (len(outcome.float_layers), len(algorithm["quantParams"]["layer"])) == (1, 2)
    (feeds,) = samples_for(graph, 1, first=100)
    assert relative_error(run_on_mnn(path, feeds), canon.run(graph, feeds)) < 0.03


def test_a_file_is_written_again_and_then_in_float(tmp_path, tiny_layers_too):
    graph, path = graph_of(BLOCKS["grouped_and_transposed"]), tmp_path / "model.onnx"
    for _ in range(2):
        assert canon.convert(graph, path, target="mnn", int8=samples_for(graph)).int8.layers == 2
    canon.convert(graph, path, target="mnn")
    (feeds,) = samples_for(graph, 1, first=100)
    assert relative_error(run_on_mnn(path, feeds), canon.run(graph, feeds)) < 1e-5
