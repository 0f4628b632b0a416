"""From opset 23, attention is written as ONNX's own op, and gives what its formula gives."""

import numpy as np
import onnx
import pytest

import canon
from canon.handlers.shared.attention import merge_heads, split_heads
from canon.runtimes.onnxruntime import OnnxRuntime
from canon.runtimes.reference import OnnxReference
from tests.patterns.checks import weights
from tests.support.graphs import assert_same, build, random_feeds
from tests.targets.onnxruntime.adapters import Oldest

LOWEST = np.finfo(np.float32).min
SOURCES = {"x": "float32[b, n, 8]", "memory": "float32[b, m, 8]"}
RUNTIMES = [
    ("onnxruntime", OnnxRuntime),
    ("standard", OnnxReference),
    pytest.param("onnxruntime", Oldest, marks=pytest.mark.skipif(not Oldest.is_installed(), reason="needs 1.23")),
]


def attend(b, x, memory, mask=None, turn=lambda queries: queries):
    sources = x, memory, b.tanh(memory)
    queries, keys, values = (split_heads(b, each @ b.create_const(weights(8, 8)), 2) for each in sources)
    scores = turn(queries) @ b.swap_axes(keys, 2, 3) * 0.5
    return merge_heads(b, b.create_softmax(scores if mask is None else scores + mask) @ values)


def written(graph, path, opset=23, **options):
    canon.convert(graph, path, opset=opset, **options)
    return [node.op_type for node in onnx.load(path).graph.node]


def assert_runs_alike(graph, file, feeds):
    assert_same(file.run(feeds), canon.run(graph, feeds), 1e-4, 1e-4)


@pytest.mark.parametrize(("target", "runtime"), RUNTIMES)
@pytest.mark.parametrize("shape", ["b, 1, 1, m", "n, m"])
def test_masks_that_broadcast_and_rows_that_are_hidden_whole(tmp_path, target, runtime, shape):
    graph = build(attend, **SOURCES, mask=f"float32[{shape}]")
    ops = written(graph, tmp_path / "a.onnx", target=target)
    assert ops.count("Attention") == 1 and not {"Softmax", "Transpose"} & set(ops)
    feeds = random_feeds(graph, b=5, n=5, m=3)
    rows = [[0, 1, -np.inf], [LOWEST] * 3, [-np.inf] * 3, [LOWEST, LOWEST, -np.inf], [0, LOWEST, 0]]
    feeds["mask"] = np.float32(rows).reshape(feeds["mask"].shape)
    assert np.isnan(canon.run(graph, feeds)[0]).mean() == 0.2
    file = runtime(tmp_path / "a.onnx")
    assert_runs_alike(graph, file, feeds)
    assert_runs_alike(graph, file, random_feeds(graph, b=1, n=1, m=4))


@pytest.mark.parametrize(("target", "runtime"), RUNTIMES)
def test_queries_that_change_in_their_heads_and_a_constant_mask_for_each_head(tmp_path, target, runtime):
    graph = build(
        lambda b, x: attend(b, x, x, b.create_const(weights(2, 3, 3)), b.tanh) + attend(b, x, x), x="float32[b, 3, 8]"
    )
    assert written(graph, tmp_path / "a.onnx", target=target).count("Attention") == 2
    feeds = random_feeds(graph, b=3)
    feeds["x"][1, 2, 0] = np.nan
    assert_runs_alike(graph, runtime(tmp_path / "a.onnx"), feeds)


def test_layers_share_the_mask(tmp_path):
    graph = build(
        lambda b, x, memory, mask: attend(b, attend(b, x, memory, mask), memory, mask),
        **SOURCES,
        mask="float32[b, 1, 1, m]",
    )
    ops = written(graph, tmp_path / "a.onnx")
    assert (ops.count("Attention"), ops.count("Expand")) == (2, 1)


def test_projections_on_integers(tmp_path):
    graph = build(attend, **SOURCES)
    (samples := tmp_path / "samples").mkdir()
    for seed in range(10):
        np.savez(samples / f"{seed}.npz", **random_feeds(graph, seed, b=1, n=6, m=5))
    options = {"int8": samples, "int8_mode": "dynamic", "int8_agreement": 0.9}
    ops = written(graph, tmp_path / "a.onnx", **options)
    assert {"Attention", "MatMulInteger"} <= set(ops)


@pytest.mark.parametrize("options", [{"opset": None}, {"opset": 22}, {"disable_patterns": ["attention_core"]}])
def test_only_where_opset_23_is_asked_for(tmp_path, options):
    assert "Attention" not in written(build(attend, **SOURCES), tmp_path / "a.onnx", **options)


def test_what_the_op_cannot_take_stays_as_it_is(tmp_path):
    def of_found_samples(b, x, memory):
        kept = b.gather(x, b.reshape(b.nonzero(x[:, 0, 0] > 0), [-1]), 0)
        return attend(b, kept, kept)

    for function in of_found_samples, lambda b, x, memory: attend(b, x, memory[:1]):
        assert "Attention" not in written(build(function, **SOURCES), tmp_path / "a.onnx")
