import numpy as np
import pytest

from canon.passes.nan import keep_nans
from tests.handlers.onnx.single_ops import check, floats, model_of
from tests.support.graphs import kinds
from tests.support.onnx_models import assert_converts, canonical, original
from tests.sweep.drawn import judge_graph
from tests.sweep.judging import Run

X = floats(2, 3, 4)
WEIGHTS = {"w": floats(4, 4, seed=1) / 4, "zero": np.float32(0), "two": np.float32(2), "eps": np.float32(1e-5)}
SEEN = np.array([[[True, False, True]], [[False, False, False]]])
ATTENTION = """
    h = Tanh(x) q = MatMul(h, w) k = Transpose<perm = [0, 2, 1]>(q) product = MatMul(q, k)
    mask = Where(seen, zero, hidden) scores = Add(product, mask)
    shares = Softmax(scores) bad = IsNaN(shares) safe = Where(bad, zero, shares) y = MatMul(safe, q)
"""


def guarded(model):
    graph = canonical(model)
    keep_nans(graph)
    return kinds(graph)


def test_relu_keeps_a_nan():
    check("z = Log(x) y = Relu(z)", x=X)
    check("z = Relu(x) y = IsNaN(z)", x=np.float32([np.nan, -1, 1]))


def test_a_layer_norm_that_is_spelt_out_is_left_alone():
    body = """
        m = ReduceMean<axes = [-1]>(x) d = Sub(x, m) s = Pow(d, two) v = ReduceMean<axes = [-1]>(s)
        e = Add(v, eps) r = Sqrt(e) n = Div(d, r) y = Relu(n)
    """
    model = model_of(body, {"x": X}, 13, **WEIGHTS)
    assert guarded(model) == kinds(canonical(model))


@pytest.mark.parametrize(("hidden", "extra"), [(-np.inf, 1), (np.finfo(np.float32).min, 0)])
def test_attention_gives_zero_for_a_hidden_row_and_tests_for_no_nan(hidden, extra):
    feeds = {"x": X, "seen": SEEN}
    model = model_of(ATTENTION, feeds, **WEIGHTS, hidden=np.float32(hidden))
    assert_converts(model, feeds)
    assert "Equal" not in guarded(model)
    assert guarded(model).count("Where") == 1 + extra


def test_a_softmax_of_an_input_is_still_tested():
    x = np.float32([[1, np.nan], [-np.inf, -np.inf], [0, 0]])
    body = "shares = Softmax(x) bad = IsNaN(shares) y = Where(bad, zero, shares)"
    check(body, x=x, weights=WEIGHTS, want=np.float32([[0, 0], [0, 0], [0.5, 0.5]]))


def test_a_hidden_row_is_zero_on_every_runtime(any_judge):
    feeds = {"x": X[:1], "seen": np.tri(3, k=-1, dtype=bool)[None]}
    model = model_of(ATTENTION, feeds, dynamic=False, **WEIGHTS, hidden=np.float32(-np.inf))
    graph = canonical(model)
    keep_nans(graph)
    assert judge_graph(any_judge, graph, [Run(feeds, original(model, feeds))]) == ("pass", "")
