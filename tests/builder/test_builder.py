import numpy as np
import pytest

import canon
from canon.primitives.shape import Transpose
from tests.support.graphs import assert_computes, build, kinds, random_feeds


def test_create_base_op_validates_attributes():
    with pytest.raises(canon.InvalidOp, match="'perm' is 'abc'"):
        build(lambda b, x: b.create_base_op(Transpose, [x], perm="abc"), x="float32[2, 3]")
    with pytest.raises(canon.InvalidOp, match="name each of the 2 axes"):
        build(lambda b, x: b.create_base_op(Transpose, [x], perm=(0, 0)), x="float32[2, 3]")


def test_the_named_creators():
    weight = np.arange(6, dtype=np.float32).reshape(2, 3) / 10

    def model(b, x):
        product = b.create_gemm(b.create_cast(x, "float32"), b.create_const(weight), transpose_y=True, alpha=0.5)
        return b.create_softmax(product, 0)

    graph = build(model, x="int32[n, 3]")
    feeds = random_feeds(graph)
    powers = np.exp(0.5 * feeds["x"].astype(np.float32) @ weight.T)
    assert kinds(graph) == ["Cast", "Gemm", "Softmax"]
    assert_computes(graph, feeds, [powers / powers.sum(0)])


def test_only_exact_identities_vanish():
    assert kinds(build(lambda b, x: x * 1 + 0, x="float32[2]")) == []
    assert kinds(build(lambda b, x: x * 1.0000001, x="float32[2]")) == ["Mul"]
    assert kinds(build(lambda b, x: x * np.ones(3), x="float32[n]")) == ["Mul"]


def test_folding_does_not_inflate():
    assert kinds(build(lambda b: b.full([4, 4], 1, "float32") * 2)) == []
    assert kinds(build(lambda b: b.full([400, 400], 1, "float32"))) == ["Expand"]


def test_a_fraction_does_not_meet_an_integer_silently():
    with pytest.raises(canon.InvalidOp, match="fraction"):
        build(lambda b, x: x * 0.5, x="int64[2]")


def test_shape_arithmetic_disappears():
    def model(b, x):
        n, _, h, w = b.integers(b.create_cast(b.size_tensor(x.shape), "int32"))
        return b.reshape(x, [n, 4, h * w])

    graph = build(model, x="float32[n, 4, h, w]")
    assert kinds(graph) == ["Reshape"]
    assert str(graph.outputs[0].type) == "float32[n, 4, h*w]"


@pytest.mark.parametrize("n", [0, 2])
def test_reshape_keeps_an_empty_size(n):
    graph = build(lambda b, x: b.reshape(x, [2, x.shape[0], x.shape[1], 2]), x="float32[n, m, 4]")
    feeds = random_feeds(graph, n=n)
    assert_computes(graph, feeds, [feeds["x"].reshape(2, n, 3, 2)], opsets=[14])


@pytest.mark.parametrize(
    "key", [np.s_[1], np.s_[..., -1], np.s_[None, 1:, ::-1], np.s_[:, None, 0, 1:3], np.s_[-2:, ..., 2]]
)
def test_indexing_is_numpys(key):
    graph = build(lambda b, x: x[key], x="float32[n, 2, 4]")
    feeds = random_feeds(graph)
    assert_computes(graph, feeds, [feeds["x"][key]])


def test_a_loop_opens_only_the_sizes_that_change():
    def model(b, x, trips):
        return b.loop(trips > 0, [x, trips], lambda y, i: [i > 1, b.concat([y, x], 0), i - 1])[0]

    graph = build(model, x="float32[1, 3]", trips="int64[]")
    x = np.ones((1, 3), np.float32)
    assert str(graph.outputs[0].type) == "float32[?, 3]"
    for trips in (0, 3):
        assert_computes(graph, {"x": x, "trips": np.array(trips, np.int64)}, [np.tile(x, (trips + 1, 1))])


def test_an_untaken_branch_does_not_run():
    graph = build(lambda b, x: b.cond(b.less(5, x.shape[0]), lambda: [x[5]], lambda: [x[0]]), x="float32[n]")
    assert_computes(graph, {"x": np.array([7], np.float32)}, [np.float32(7)])


def test_a_value_cannot_leave_its_branch():
    def model(b, c, x):
        leaked = []
        b.cond(c, lambda: leaked.append(x * 2) or leaked, lambda: [x])
        return leaked[0] + x

    with pytest.raises(canon.InvalidOp, match="branch or loop that has ended"):
        build(model, c="bool[]", x="float32[2]")
