import itertools

import numpy as np
import pytest

import canon
from canon.passes.channels_last import move_channels_last
from canon.primitives.pool import MaxPool
from tests.support.graphs import assert_same, build, conv, kinds, random_feeds
from tests.sweep.drawn import draw_graph

IMAGE = "float32[2, 4, 6, 5]"


def moved(graph, feeds=None):
    """Give the graph after the pass, which must compute the same."""
    result, feeds = graph.clone(), feeds or random_feeds(graph)
    move_channels_last(result)
    assert_same(canon.run(result, feeds), canon.run(graph, feeds), 1e-4, 1e-4)
    return result


BETWEEN = {
    "nothing": lambda b, x: x,
    "activation": lambda b, x: x * b.sigmoid(x),
    "constant by channel": lambda b, x: x * np.arange(4).reshape(4, 1, 1),
    "squeeze and excitation": lambda b, x: x * b.tanh(conv(b, b.reduce("mean", x, [2, 3], True), 4, 1)),
    "split and concat": lambda b, x: b.concat(b.split(x, [1, 3], 1)[::-1], 1),
    "slice, pad and tile": lambda b, x: b.tile(b.pad(x[:, 1:, ::2], {1: (2, 0), 3: (0, 1)}, 2), [1, 1, 2, 1]),
    "gather": lambda b, x: b.gather(x, b.create_const([3, 0, 1]), 2),
    "softmax over the channels": lambda b, x: b.create_softmax(x, 1),
    "pooling": lambda b, x: b.create_base_op(MaxPool, [x], kernel=(2, 2), strides=(1, 2), pads=(0,) * 4),
    "tokens": lambda b, x: b.reshape(
        b.swap_axes(b.create_softmax(b.swap_axes(b.reshape(x, [2, 4, 30]), 1, 2)), 1, 2), x.shape
    ),
}


@pytest.mark.parametrize("name", BETWEEN)
def test_transposes_are_left_only_at_the_edges(name):
    found = kinds(moved(build(lambda b, x: conv(b, BETWEEN[name](b, conv(b, x, 4, 3)), 3, 1), x=IMAGE)))
    assert found[0] == found[-1] == "Transpose" and not {"Transpose", "Conv"} & set(found[1:-1])


def test_a_channel_shuffle_keeps_only_its_own_transpose():
    def shuffled(b, x):
        groups = b.reshape(conv(b, x, 6, 1), [2, 2, 3, 6, 5])
        return conv(b, b.reshape(b.swap_axes(groups, 1, 2), [2, 6, 6, 5]), 3, 1)

    assert kinds(moved(build(shuffled, x=IMAGE))).count("Transpose") == 3


def test_a_residual_shares_the_inputs_transpose():
    assert kinds(moved(build(lambda b, x: x + conv(b, x, 4, 3), x=IMAGE))).count("Transpose") == 2


def test_a_channels_last_model_keeps_none():
    graph = build(lambda b, x: b.move_axis(b.relu(conv(b, b.move_axis(x, -1, 1), 3, 3)), 1, -1), x=IMAGE)
    assert kinds(moved(graph)) == ["ConvChannelsLast", "Relu"]


def test_a_transpose_of_the_models_is_not_multiplied():
    graph = build(lambda b, x: [y @ y for y in b.split(b.transpose(x, [2, 0, 1]), [1, 1], 0)], x="float32[3, 3, 2]")
    assert kinds(moved(graph)) == kinds(graph)


def test_branches_are_moved_too():
    graph = build(lambda b, c, x: b.cond(c, lambda: [conv(b, x, 4, 1)], lambda: [-x]), c="bool[]", x=IMAGE)
    assert "ConvChannelsLast" in kinds(moved(graph, random_feeds(graph) | {"c": np.array(True)}))


def test_the_interface_moves_for_images_alone():
    def model(b, x, table):
        y = conv(b, x * 2, 3, 3)
        return y, b.reduce("max", y, [1]), -table

    graph = build(model, x=IMAGE, table="float32[1, 2, 3, 4]")
    result, feeds = graph.clone(), random_feeds(graph)
    assert move_channels_last(result, interface=True) == ["x", "out0"]
    assert "Transpose" not in kinds(result)
    image, *others = canon.run(graph, feeds)
    assert_same(canon.run(result, feeds | {"x": np.moveaxis(feeds["x"], 1, -1)}), [np.moveaxis(image, 1, -1), *others])


@pytest.mark.parametrize("first_seed", range(0, 200, 50))
def test_random_chains_compute_the_same(first_seed):
    for seed in range(first_seed, first_seed + 50):
        graph, runs = draw_graph("Chain", seed)
        moved(graph, runs[-1])


@pytest.mark.parametrize("perm", list(itertools.permutations(range(3)))[1:])
@pytest.mark.parametrize("axes", [[0], [2], [1, 4]])
def test_axes_of_size_1_come_and_go_under_a_transpose_at_dynamic_sizes(perm, axes):
    def function(b, x):
        return b.squeeze(-b.unsqueeze(b.transpose(x, perm), axes), axes)

    graph, feeds = build(function, x="float32[n, 3, m]"), {"x": np.arange(24, dtype=np.float32).reshape(2, 3, 4)}
    move_channels_last(graph)
    assert kinds(graph)[-1] == "Transpose"
    np.testing.assert_array_equal(canon.run(graph, feeds)[0], -feeds["x"].transpose(perm))
