"""A NaN goes Paddle's way on every runtime, where the model makes one or tests for one."""

import numpy as np
import onnx
import pytest

import canon
from canon.passes.nan import keep_nans
from canon.primitives.activation import Elu, Gelu, HardSigmoid, HardSwish, LeakyRelu, Softplus
from canon.primitives.pool import MaxPool
from tests.support.graphs import assert_same, build, conv, kinds, onnx_runner, run_onnx
from tests.sweep.drawn import judge_graph
from tests.sweep.judging import Run

X = np.linspace(0.5, 4, 32, dtype=np.float32).reshape(1, 2, 4, 4)
WITH_NAN = np.where(np.arange(32).reshape(X.shape) == 5, np.float32("nan"), X)
POOL = MaxPool(kernel=(2, 2), strides=(2, 2), pads=(0, 0, 0, 0))


def keeping(b, x):
    activations = (Elu(), Gelu(), HardSigmoid(), HardSwish(), LeakyRelu(alpha=0.1), Softplus())
    functions = (b.tanh, b.sigmoid, b.exp, b.log, b.sqrt, b.erf, b.sin, b.create_softmax)
    others = b.clip(x, 0, 6), b.maximum(x, 1), b.minimum(1, x), b.reduce("max", x, [3], keepdims=True) + x * 0
    return [*(b.create_base_op(op, [x]) for op in activations), *(function(x) for function in functions), *others]


def replacing_nans(b, x):
    return [b.where(b.equal(y, y), y, -7) for y in keeping(b, x)]


def guarded(function):
    graph = build(function, x="float32[1, 2, 4, 4]")
    keep_nans(graph)
    return graph


def test_a_nan_that_is_tested_for_is_found(any_judge):
    want = canon.run(build(replacing_nans, x="float32[1, 2, 4, 4]"), {"x": WITH_NAN})
    assert all(array[0, 0, 1, 1] == -7 and array[0, 1, 1, 1] != -7 for array in want)
    assert judge_graph(any_judge, guarded(replacing_nans), [Run({"x": WITH_NAN}, want)]) == ("pass", "")


def test_relu_and_max_pooling_skip_the_nan_of_a_logarithm(any_judge):
    x = np.where(np.isnan(WITH_NAN), np.float32(-1), X)
    logs = np.log(np.where(x < 0, np.float32(1e-9), x))
    want = [np.maximum(logs, 0), logs.reshape(1, 2, 2, 2, 2, 2).max((3, 5)), np.tanh(np.log(WITH_NAN))]
    graph = guarded(lambda b, x: (b.relu(y := b.log(x)), b.create_base_op(POOL, [y]), b.tanh(y)))
    assert judge_graph(any_judge, graph, [Run({"x": x}, want)]) == ("pass", "")


def test_a_nan_sorts_as_the_largest():
    graph = guarded(lambda b, x: b.top_k(b.log(x), 2))
    values, index = run_onnx(graph, {"x": np.where(np.isnan(WITH_NAN), np.float32(-1), X)})
    assert (np.isnan(values[0, 0, 1]).tolist(), index[0, 0, 1].tolist()) == ([True, False], [1, 3])


@pytest.mark.parametrize(
    "function",
    [
        lambda b, x: b.relu(conv(b, x, 4, 3)),
        lambda b, x: b.relu(x / b.sqrt(x * x + 0.1)),
        lambda b, x: b.tanh(b.sqrt(b.sigmoid(x))),
        lambda b, x: b.relu(conv(b, b.log(x), 4, 3)),
    ],
)
def test_an_ordinary_network_is_left_alone(function):
    assert kinds(guarded(function)) == kinds(build(function, x="float32[1, 2, 4, 4]"))


def test_onnxruntime_needs_no_guard_on_the_kernels_that_keep_a_nan(tmp_path):
    def model(b, x):
        nans = b.log(x)
        return [function(nans) for function in (b.sqrt, b.exp, b.log, b.floor, b.ceil, b.round, lambda y: y**3)]

    graph, feeds, path = guarded(model), {"x": np.where(np.isnan(WITH_NAN), -X, X)}, tmp_path / "model.onnx"
    canon.export(graph, path)
    assert "Where" in kinds(graph)
    assert "Where" not in {node.op_type for node in onnx.load(path).graph.node}
    assert_same(onnx_runner(path)(feeds), canon.run(graph, feeds))
