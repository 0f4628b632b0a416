"""Where the samples of a batch end up."""

import numpy as np
import pytest

import canon
from canon.analysis.mixing import Apart, Lost, samples_in_outputs
from tests.support.graphs import assert_same, build, conv, random_feeds

MATRIX = np.arange(16, dtype="float32").reshape(4, 4)

APART = {
    "convolution": (lambda b, x: conv(b, x, 3, 3), Apart(0)),
    "softmax": (lambda b, x: b.create_softmax(x, 1), Apart(0)),
    "attention": (lambda b, x: x @ b.swap_axes(x, -1, -2) @ MATRIX, Apart(0)),
    "transposed sum": (lambda b, x: b.reduce("sum", b.transpose(x, [1, 2, 0, 3]), [0]), Apart(1)),
    "merged and split": (lambda b, x: b.reshape(b.reshape(x, [-1, 4]) @ MATRIX, [-1, 32]), Apart(0)),
    "token": (lambda b, x: b.concat([b.full([x.shape[0], 1, 4, 4], 2, x.dtype), x], 1), Apart(0)),
    "lookup": (lambda b, x: b.gather(b.create_const(MATRIX), b.create_cast(x > 0, "int64"), 1), Apart(1)),
}
MIXED = {
    "mean": lambda b, x: x - b.reduce("mean", x, [0], keepdims=True),
    "softmax": lambda b, x: b.create_softmax(x, 0),
    "pairs": lambda b, x: (rows := b.reshape(x, [-1, 32])) @ b.transpose(rows, [1, 0]),
    "reversed": lambda b, x: b.slice(x, {0: slice(None, None, -1)}),
    "running sum": lambda b, x: b.cumsum(x, 0),
    "count": lambda b, x: x * b.create_cast(b.size_tensor([x.shape[0]]), x.dtype),
    "dealt out": lambda b, x: b.reshape(x, [2, -1]),
}


@pytest.mark.parametrize(("model", "place"), APART.values(), ids=APART)
def test_a_sample_that_stays_apart_can_run_alone(model, place):
    graph = build(model, x="float32[n, 2, 4, 4]")
    assert samples_in_outputs(graph) == [place]
    feeds = random_feeds(graph)
    assert_same(canon.run(graph, {"x": feeds["x"][1:2]}), [canon.run(graph, feeds)[0].take([1], place.axis)])


@pytest.mark.parametrize("model", MIXED.values(), ids=MIXED)
def test_samples_mix(model):
    assert samples_in_outputs(build(model, x="float32[n, 2, 4, 4]")) == [Lost.MIXED]


def test_each_output_has_its_own_answer():
    graph = build(lambda b, x, y: (b.flatten(x), b.reduce("max", x), -y), x="float32[n, 3]", y="float32[2]")
    assert samples_in_outputs(graph) == [Apart(0, inner=3), Lost.MIXED, None]
