import numpy as np

import canon
from canon.passes.float16 import to_half
from tests.support.cases import DIGITS, runs
from tests.support.graphs import assert_same, build, onnx_runner, random_feeds, run_onnx

WEIGHT = (np.random.default_rng(0).standard_normal((40, 40)) / 6).astype(np.float32)


def halved(graph, feeds):
    """Give each op's result dtype after halving, having checked the numbers."""
    want = canon.run(graph, feeds)
    to_half(graph, set(graph.walk()))
    for got in (canon.run(graph, feeds), run_onnx(graph, feeds)):
        assert_same(got, want, rtol=1e-2, atol=1e-2)
    return {n.op.kind: n.outputs[0].dtype.name for n in graph.walk() if n.is_computation and n.op.kind != "Cast"}


def test_the_file_shrinks_and_keeps_its_interface(tmp_path):
    whole = canon.convert(DIGITS / "model", tmp_path / "whole.onnx")
    half = canon.convert(DIGITS / "model", tmp_path / "half.onnx", fp16=True)
    assert half.size < 0.56 * whole.size
    assert (half.inputs, half.outputs) == (whole.inputs, whole.outputs)
    got = onnx_runner(tmp_path / "half.onnx")({"image": np.load(DIGITS / "seven.npy")})
    assert_same(got, [np.load(DIGITS / "seven_expected.npy")], rtol=1e-2, atol=1e-3)


def test_overflow_prone_ops_stay_float32():
    graph = build(lambda b, x: b.reduce("sum", (y := b.relu(x @ (WEIGHT * 300))) * y, [1]), x="float32[n, 40]")
    dtypes = halved(graph, random_feeds(graph))
    assert dtypes == {"MatMul": "float16", "Relu": "float16", "Mul": "float32", "Reduce": "float32"}


def test_constants_that_float16_cannot_hold_stay():
    graph = build(lambda b, x: ((x @ WEIGHT) * 1e-9, x @ WEIGHT + 1e6), x="float32[n, 40]")
    assert halved(graph, random_feeds(graph)) == {"MatMul": "float16", "Mul": "float32", "Add": "float32"}


def test_a_loops_body_is_halved():
    def model(b, x, trips):
        return b.loop(trips > 0, [x, trips], lambda y, i: [i > 1, b.tanh(y @ WEIGHT), i - 1])[0]

    graph = build(model, x="float32[n, 40]", trips="int64[]")
    dtypes = halved(graph, random_feeds(graph) | {"trips": np.array(3, np.int64)})
    assert (dtypes["While"], dtypes["MatMul"], dtypes["Tanh"]) == ("float32", "float16", "float16")


def test_recurrent_layers_load_and_run(single_ops):
    for case in single_ops.glob("ops/rnn.lstm_two_layers_bidirectional.*"):
        graph = canon.canonicalize(canon.load(case / "model"))
        assert halved(graph, next(runs(case))[0])["Recurrent"] == "float32"
