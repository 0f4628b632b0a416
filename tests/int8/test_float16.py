"""Which layers compute in float16: without samples those that cannot overflow, and with them those that do not."""

import numpy as np
import pytest
from click.testing import CliRunner

import canon
from canon.cli import main
from canon.errors import OptionError
from canon.primitives.conv import Conv
from canon.primitives.linalg import MatMul
from canon.primitives.norm import LayerNorm
from canon.runtimes.ncnn import Ncnn
from tests.int8.models import constant, layer, relative_error
from tests.support.graphs import build, random_feeds
from tests.targets.ncnn.builds import BUILDS, OnBuild


def loud_in_the_middle(b, x):
    """The second layer gives millions, and the third takes them back."""
    x = b.relu(layer(b, x, constant(b, 16, 8, 3, 3) / 8))
    x = layer(b, layer(b, x, constant(b, 16, 16, 1, 1) * 2e4) * x, constant(b, 16, 16, 1, 1) * 1e-4)
    return layer(b, b.tanh(x / 100), constant(b, 8, 16, 3, 3))


LOUD = build(loud_in_the_middle, x="float32[1, 8, 12, 12]")
SAMPLES = [random_feeds(LOUD, seed) for seed in range(9)]


@pytest.fixture
def saved(tmp_path):
    """Layers are counted, and marked for ncnn, by the ops of a model's file."""
    canon.export(LOUD, tmp_path / "loud.onnx")
    return tmp_path / "loud.onnx"


def as_written(path):
    """onnxruntime's processors have no float16, and so hide an overflow. The interpreter does not."""
    return canon.canonicalize(canon.load(path))


def layer_dtypes(graph):
    return [node.output.dtype.name for node in graph.walk() if isinstance(node.op, Conv | MatMul)]


def test_without_samples_nothing_can_overflow(tmp_path):
    report = canon.convert(LOUD, tmp_path / "half.onnx", fp16=True)
    graph = as_written(report.output)
    assert layer_dtypes(graph) == ["float32", "float32", "float32", "float16"]
    assert report.size < 0.7 * canon.convert(LOUD, tmp_path / "whole.onnx").size
    assert np.isfinite(canon.run(graph, {"x": SAMPLES[0]["x"] * 1e6})[0]).all()
    assert relative_error(canon.run(graph, SAMPLES[0]), canon.run(LOUD, SAMPLES[0])) < 0.01


@pytest.mark.parametrize(("gain", "dtype"), [(1, "float16"), (1000, "float32")])
def test_a_norm_bounds_the_layer_after_it(tmp_path, gain, dtype):
    def model(b, x):
        normed = b.create_base_op(LayerNorm, [x, b.create_const(np.full(64, 2, np.float32))], axis=2, epsilon=1e-5)
        return normed @ (constant(b, 64, 64) * gain)

    written = canon.convert(build(model, x="float32[1, 5, 64]"), tmp_path / "half.onnx", fp16=True).output
    assert layer_dtypes(as_written(written)) == [dtype]


def test_samples_keep_in_float32_only_the_layers_that_overflow(tmp_path, saved):
    report = canon.convert(saved, tmp_path / "half.onnx", fp16_samples=SAMPLES[1:])
    graph = as_written(report.output)
    assert layer_dtypes(graph) == ["float16", "float32", "float32", "float16"]
    assert (report.fp16.layers, report.fp16.out_of_range) == (4, 2)
    # The two layers of 3 by 3 have 2,304 products for each pixel, and the others 512.
    assert report.fp16.share_of_work == pytest.approx(2304 / 2816, abs=0.02)
    assert relative_error(canon.run(graph, SAMPLES[0]), canon.run(LOUD, SAMPLES[0])) < 0.01


def test_the_search_keeps_a_layer_that_spoils_the_answer(tmp_path):
    def model(b, x):
        differences = (x + 3000) @ np.kron(np.eye(32), [[1], [-1]]).astype(np.float32)
        return b.tanh(b.tanh(differences) @ (constant(b, 32, 32) / 6)) @ constant(b, 32, 8)

    graph = build(model, x="float32[1, 4, 64]")
    samples = [random_feeds(graph, seed) for seed in range(8)]
    report = canon.convert(graph, tmp_path / "half.onnx", fp16_samples=samples, optimize=False)
    assert (len(report.fp16.float_layers), report.fp16.out_of_range) == (1, 0)
    assert layer_dtypes(as_written(report.output)) == ["float32", "float16", "float16"]
    with pytest.raises(OptionError, match=r"--fp16-agreement 0\.99"):
        canon.convert(graph, tmp_path / "exact.onnx", fp16_samples=samples, fp16_agreement=1, optimize=False)


def test_the_command_verifies_on_the_samples(tmp_path, saved):
    (folder := tmp_path / "samples").mkdir()
    for number, feeds in enumerate(SAMPLES):
        np.savez(folder / f"{number}.npz", **feeds)
    words = ["convert", saved, "-o", tmp_path / "half.onnx", "--fp16-samples", folder, "--verify"]
    done = CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)
    assert done.exit_code == 0 and "9 of 9 are ok" in done.output and "arithmetic in float16: 8" in done.output


def test_ncnns_layers_are_allowed_float16_one_by_one(tmp_path, saved):
    path = canon.convert(saved, tmp_path / "half.param", fp16_samples=SAMPLES[1:]).output
    lines = [line for line in path.read_text().splitlines() if line.startswith("Convolution")]
    assert [int(line.rpartition("31=")[2].split()[0]) & 3 for line in lines] == [0, 3, 3, 0]


@pytest.mark.parametrize("build", [None, *BUILDS])
def test_ncnn_gives_the_answer_where_float16_meets_float32(tmp_path, saved, build):
    if build is None:
        pytest.importorskip("ncnn")
    path = canon.convert(saved, tmp_path / "half.param", fp16_samples=SAMPLES[1:]).output
    got = (OnBuild(path, build=build) if build else Ncnn(path)).run(SAMPLES[0])
    assert relative_error(got, canon.run(LOUD, SAMPLES[0])) < 0.02


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fp16_samples": SAMPLES, "target": "litert"}, "--fp16 without samples"),
        ({"fp16_agreement": 0.9}, "--fp16-samples SAMPLES"),
        ({"fp16_samples": SAMPLES, "int8": SAMPLES}, "leave out"),
    ],
)
def test_what_cannot_be_done_is_refused(tmp_path, options, message):
    with pytest.raises(OptionError, match=message):
        canon.convert(LOUD, f"{tmp_path}/", **options)
