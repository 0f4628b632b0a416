"""Graphs on which LiteRT or tflite-runtime 2.14 fails without a workaround. tests/sweep/witnesses/ names them."""

import numpy as np

import canon
from canon.primitives.activation import PRelu
from canon.primitives.elementwise import Sin
from canon.primitives.shape import Range
from tests.support.graphs import build, conv, random_feeds
from tests.support.onnx_models import canonical, parse
from tests.sweep.judging import Run


def _with_random_feeds(function, **inputs):
    graph = build(function, **inputs)
    return graph, [random_feeds(graph)]


def huge_angle():
    graph, feeds = build(lambda b, x: b.create_base_op(Sin, [x]), x="float32[3]"), {"x": np.float32([1, -3e9, 2e12])}
    return graph, [Run(feeds, canon.run(graph, feeds), may_fail=True)]


def rank_7():
    return _with_random_feeds(lambda b, x: b.reduce("sum", x, [1, 3, 5]), x="float32[2, 3, 2, 2, 2, 3, 2]")


def broadcast_at_rank_5():
    """With a dynamic tensor in the graph, the XNNPACK of 2.14 leaves all of it to the plain kernels."""

    def function(b, x):
        return b.reshape(x, [4, 1, 6, 1, 6]) * b.reshape(x, [1, 12, 1, 12, 1]), b.nonzero(x > 0)

    return _with_random_feeds(function, x="float32[1, 4, 6, 6]")


def one_slope():
    def function(b, x):
        return b.create_base_op(PRelu, [conv(b, x, 8, 3), b.create_const([[[0.25]]], "float32")])

    return _with_random_feeds(function, x="float32[1, 4, 6, 6]")


def exp_of_nan():
    return build(lambda b, x: b.exp(x), x="float32[2]"), [{"x": np.float32([1, np.nan])}]


def empty_range():
    graph = build(lambda b, n: b.create_base_op(Range, [b.scalar(2, n.dtype), n, b.scalar(1, n.dtype)]), n="int64[]")
    return graph, [{"n": np.array(-3)}]


def _positive_rows(b, x):
    return b.gather(x, b.flatten(b.nonzero(x[:, 0] > 0)))


def sum_of_no_terms():
    def function(b, x):
        rows = _positive_rows(b, x)
        return b.swap_axes(rows, 0, 1) @ rows

    return build(function, x="float32[9, 4]"), [{"x": -np.ones((9, 4), np.float32)}]


def growing_stack():
    text = """(float[3, 2] x, float[2] start) => (float[2] last, float[3, 2] sums) {
        last, sums = Scan <num_scan_inputs = 1, body = step (float[2] sum, float[2] row) => (float[2] a, float[2] b) {
            a = Add(sum, row)
            b = Identity(a)
        }> (start, x)
    }"""
    graph = canonical(parse(text))
    return graph, [random_feeds(graph)]
