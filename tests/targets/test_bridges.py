"""Each shared bridge computes what the op did, on the interpreter."""

import numpy as np
import pytest

import canon
from canon.analysis.axes import LOW_RANK
from canon.legalization.bridges import shared_bridges
from canon.legalization.run_time_checks import guard_angles, require_windows_to_fit
from canon.patterns.rewriting import Rewrite, attempt
from canon.primitives.activation import Softplus
from canon.primitives.pool import MaxPool
from canon.primitives.resize import Resize
from canon.primitives.shape import Expand, Range, Reshape
from tests.support.graphs import assert_same, build, kinds, random_feeds

HIGH = "float32[n, 3, 1, 2, 4, 2]"
HIGH_RANKS = [
    ("broadcast_at_low_rank", lambda b, x: x * np.arange(8).reshape(4, 2)),
    ("broadcast_at_low_rank", lambda b, x: x * np.arange(12).reshape(3, 1, 1, 4, 1)),
    ("one_axis_at_a_time", lambda b, x: x[1:, :, :, :, ::-2]),
    ("one_axis_at_a_time", lambda b, x: b.pad(x, {0: (1, 0), 4: (2, 1)}, 5)),
    ("one_axis_at_a_time", lambda b, x: b.gather(x, b.create_const([[3, -1], [0, 0]]), 4)),
    ("reduce_at_low_rank", lambda b, x: b.reduce("mean", x, [0, 1, 4])),
    ("axis_in_the_middle", lambda b, x: b.concat([x, x], 3)),
    ("axis_in_the_middle", lambda b, x: b.top_k(x, 2, 4)),
    ("axis_in_the_middle", lambda b, x: b.arg_reduce("max", x, 1)),
    ("transpose_at_low_rank", lambda b, x: b.transpose(x, [4, 2, 0, 5, 1, 3])),
]
OTHERS = [
    ("one_axis_fewer", lambda b, x: x + np.arange(3), "float32[2, 5, 2, 2, 3]"),
    ("abs_by_maximum", lambda b, x: b.abs(x), "int32[6]"),
    ("bool_by_comparing", lambda b, x: b.create_cast(b.floor(x), "bool"), "float32[9]"),
    ("bools_as_int32", lambda b, x: b.reduce("max", x, [1]), "bool[2, 0]"),
    ("softplus_without_overflow", lambda b, x: b.create_base_op(Softplus, [x * 100]), "float32[9]"),
    ("vectors_as_matrices", lambda b, x: x @ x, "float32[3]"),
    ("vectors_as_matrices", lambda b, x: x[0, :, 0] @ x, "float32[2, 3, 4]"),
    ("vectors_as_matrices", lambda b, x: x @ x[0, 0], "float32[2, 3, 4]"),
    ("indices_from_start", lambda b, x: b.gather_nd(x, b.create_const([[-1, 1], [0, -4]])), "float32[n, 4]"),
    ("indices_from_start", lambda b, x: b.gather_elements(x, b.create_const([[-1, 1]]), 0), "float32[n, 4]"),
    (
        "gather_elements_flat",
        lambda b, x: b.gather_elements(x, b.full(x.shape, -2, np.dtype("int64")), 1),
        "float32[n, 4]",
    ),
    ("range_towards_its_stop", lambda b, x: b.create_base_op(Range, [x, x + 2, b.scalar(-1, x.dtype)]), "int32[]"),
    ("slice_as_split", lambda b, x: x[1:3, 1::2], "float32[4, 6]"),
    (
        "resize_on_an_image",
        lambda b, x: b.create_base_op(Resize, [x, b.size_tensor([7])], mode="linear", coordinates="half_pixel"),
        "float32[1, 2, 3]",
    ),
]


def bridged(name, function, type_):
    """Give the graph with the bridge taken for its last op, having checked the results."""
    graph = build(function, x=type_)
    feeds = random_feeds(graph)
    want = canon.run(graph, feeds)
    node = graph.outputs[0].producer
    outcome = attempt(node, shared_bridges()[name], node)
    assert isinstance(outcome, Rewrite), outcome
    outcome.commit()
    assert_same(canon.run(graph, feeds), want)
    return graph


@pytest.mark.parametrize(("name", "function"), HIGH_RANKS)
def test_only_reshapes_keep_a_high_rank(name, function):
    nodes = [node for node in bridged(name, function, HIGH).ordered() if not isinstance(node.op, Reshape | Expand)]
    assert all(y.rank <= LOW_RANK for node in nodes if node.is_computation for y in node.outputs)


@pytest.mark.parametrize(("name", "function", "type_"), OTHERS)
def test_a_bridge_keeps_the_result(name, function, type_):
    bridged(name, function, type_)


def test_only_an_angle_that_may_be_large_is_checked():
    graph = build(lambda b, x: b.sin(b.cos(x)), x="float32[2]")
    guard_angles(graph, largest=100)
    assert kinds(graph).count("Require") == 1
    assert_same(canon.run(graph, {"x": np.float32([0, -100])}), [np.sin(np.cos(np.float32([0, -100])))])
    with pytest.raises(canon.CanonError, match="no angle is beyond 100"):
        canon.run(graph, {"x": np.float32([0, -101])})


def test_one_check_serves_all_windows():
    pool = MaxPool(kernel=(2,), strides=(2,), pads=(0, 0))
    graph = build(lambda b, x: b.create_base_op(pool, [b.create_base_op(pool, [x])]), x="float32[1, 1, n]")
    require_windows_to_fit(graph)
    assert kinds(graph).count("Require") == 1
    assert canon.run(graph, random_feeds(graph, n=4))[0].shape == (1, 1, 1)
    with pytest.raises(canon.CanonError, match="each window fits"):
        canon.run(graph, random_feeds(graph, n=3))
