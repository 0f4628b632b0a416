import numpy as np
import pytest

import canon
from canon.errors import Unsupported
from canon.legalization.bridges.grouping import grouped_matmul
from tests.support.graphs import assert_computes, assert_same, build, kinds, random_feeds


def lowered(lhs, rhs, dtype="int64"):
    return build(grouped_matmul, x=f"{dtype}{list(lhs)}", y=f"{dtype}{list(rhs)}")


def operands(graph):
    (product,) = (node for node in graph.ordered() if node.op.kind == "MatMul")
    return product.inputs


def test_batch_axes_go_to_the_group_the_rows_and_the_columns():
    graph = lowered((2, 1, 4, 5, 1, 7, 8), (2, 3, 1, 5, 6, 8, 9), "float32")
    assert [value.shape for value in operands(graph)] == [(10, 28, 8), (10, 8, 162)]
    feeds = random_feeds(graph)
    assert_computes(graph, feeds, [feeds["x"] @ feeds["y"]])


@pytest.mark.parametrize("seed", range(10))
def test_agrees_with_numpy_up_to_rank_seven(seed):
    rng = np.random.default_rng(seed)
    for _ in range(30):
        *batch, m, k, n = rng.integers(1, 4, 8).tolist()
        lhs, rhs = (
            [*(size if rng.random() < 0.6 else 1 for size in batch), *matrix][-rng.integers(2, 8) :]
            if rng.random() < 0.85
            else [k]
            for matrix in ((m, k), (k, n))
        )
        graph = lowered(lhs, rhs)
        feeds = random_feeds(graph, seed)
        assert_same(canon.run(graph, feeds), [feeds["x"] @ feeds["y"]])
        x, y = operands(graph)
        assert (x.rank, y.rank, x.shape[0]) == (3, 3, y.shape[0])
        assert (x.type.numel, y.type.numel) == (feeds["x"].size, feeds["y"].size)
        assert set(kinds(graph)) <= {"MatMul", "Reshape", "Transpose"}


def test_a_constant_is_stored_grouped():
    weight = np.arange(3 * 40 * 50, dtype=np.float32).reshape(3, 40, 50)
    graph = build(lambda b, x: grouped_matmul(b, x, b.create_const(weight)), x="float32[2, 1, 6, 40]")
    assert operands(graph)[1].constant.shape == (1, 40, 150)
    feeds = random_feeds(graph)
    assert_same(canon.run(graph, feeds), [feeds["x"] @ weight])


@pytest.mark.parametrize(
    ("lhs", "rhs"), [((2, 0, 3), (3, 4)), ((2, 0), (5, 0, 4)), ((0,), (0,)), ((0, 2, 3), (1, 3, 2))]
)
def test_empty_products(lhs, rhs):
    graph = lowered(lhs, rhs, "float32")
    feeds = random_feeds(graph)
    assert_computes(graph, feeds, [feeds["x"] @ feeds["y"]])


def test_dynamic_sizes_group_when_they_are_proved_equal():
    graph = build(grouped_matmul, x="float32[n, 2, m, 4]", y="float32[n, 1, 4, 5]")
    feeds = random_feeds(graph, n=2, m=7)
    assert_computes(graph, feeds, [feeds["x"] @ feeds["y"]])
    with pytest.raises(Unsupported, match="equal or broadcast"):
        build(grouped_matmul, x="float32[n, 3, 4]", y="float32[m, 4, 5]")
