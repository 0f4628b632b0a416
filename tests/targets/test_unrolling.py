"""The bridges for a target without loops, branches or the lengths of sequences."""

import numpy as np
import pytest

import canon
from canon.legalization.bridges import shared_bridges
from canon.patterns.rewriting import Rewrite, attempt
from canon.primitives.base import as_tuple
from canon.primitives.control import If, While
from canon.primitives.recurrent import Recurrent
from tests.support.graphs import assert_same

RNG = np.random.default_rng(0)


def bridged(graph, primitive, name):
    """Give a copy of the graph with the bridge taken, or the reason why it declines."""
    graph = graph.clone()
    (node,) = (node for node in graph.ordered() if isinstance(node.op, primitive))
    outcome = attempt(node, shared_bridges()[name], node)
    if not isinstance(outcome, Rewrite):
        return outcome.reason
    outcome.commit()
    return graph


def recurrent_graph(cell, directions, padded, initial, results):
    op, gates = Recurrent(cell=cell, padded=padded), {"lstm": 8, "gru": 6}.get(cell, 2)
    shapes = [(directions, gates, 3), (directions, gates, 2), (directions, 2 * gates)]
    feeds = {"x": RNG.normal(size=(4, 3, 3)).astype("float32"), "lengths": np.int32([4, 0, 2])}
    with canon.Builder() as b:
        x, lengths = (b.input(name, array.dtype, array.shape) for name, array in feeds.items())
        weights = [b.create_const(RNG.normal(size=shape), "float32") for shape in shapes]
        states = [b.create_const(RNG.normal(size=(directions, 3, 2)), "float32") for _ in range(op.state_count)]
        operands = [x, *weights, *([lengths] if padded else []), *(states if initial else [])]
        for i, value in enumerate(as_tuple(b.create_base_op(op, operands))[:results]):
            b.output(f"y{i}", value)
    return b.graph, feeds


@pytest.mark.parametrize("initial", [False, True])
@pytest.mark.parametrize("padded", [False, True])
@pytest.mark.parametrize("cell", ["lstm", "gru", "relu"])
def test_recurrent_layers(cell, padded, initial):
    graph, feeds = recurrent_graph(cell, 1, padded, initial, results=2)
    plain = bridged(graph, Recurrent, "without_lengths")
    (layer,) = (node for node in plain.ordered() if isinstance(node.op, Recurrent))
    assert not layer.op.padded and not layer.outputs[1].is_used
    assert_same(canon.run(plain, feeds), canon.run(graph, feeds))

    graph, feeds = recurrent_graph(cell, 2, padded, initial, results=3)
    unrolled = bridged(graph, Recurrent, "unrolled_steps")
    assert not any(isinstance(node.op, Recurrent | While) for node in unrolled.ordered())
    assert_same(canon.run(unrolled, feeds), canon.run(graph, feeds))


def test_an_lstms_memory_cannot_be_read_from_its_output():
    graph, _ = recurrent_graph("lstm", 1, padded=True, initial=False, results=3)
    assert bridged(graph, Recurrent, "without_lengths") == ""


def doubling(trips):
    with canon.Builder() as b:
        x, count = b.input("x", "float32", [2]), b.input("count", "int64", [])
        stop = count if trips is None else b.scalar(trips, count.dtype)
        start = b.scalar(0, count.dtype)
        b.output("y", b.loop(start < stop, [start, x], lambda i, y: [i + 1 < stop, i + 1, y * 2 + x])[1])
    return b.graph


def test_a_counted_loop_is_unrolled():
    unrolled = bridged(doubling(3), While, "unrolled_loop")
    assert unrolled.count_ops() == 6
    assert canon.run(unrolled, {"x": np.float32([1, 2]), "count": np.int64(0)})[0].tolist() == [15, 30]
    assert "only at run time" in bridged(doubling(None), While, "unrolled_loop")
    assert "too often" in bridged(doubling(10**6), While, "unrolled_loop")


def branching(otherwise):
    with canon.Builder() as b:
        x, index = b.input("x", "float32", [2]), b.input("index", "int64", [2])
        b.output("y", b.cond(x[0] < 0, lambda: [-x], lambda: [otherwise(b, x, index)])[0])
    return b.graph


def test_both_branches_run_only_if_that_is_harmless():
    flat = bridged(branching(lambda b, x, index: x * 3), If, "both_branches")
    for x, want in (([-1, 2], [1, -2]), ([1, 2], [3, 6])):
        assert canon.run(flat, {"x": np.float32(x), "index": np.int64([0, 0])})[0].tolist() == want
    assert "may fail" in bridged(branching(lambda b, x, index: b.gather(x, index)), If, "both_branches")
    assert "different shapes" in bridged(branching(lambda b, x, index: x[:1]), If, "both_branches")
