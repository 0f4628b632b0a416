"""A sigmoid becomes its formula just where its smallest results count."""

import numpy as np
import pytest

import canon
from canon.ir.dtypes import INT64
from canon.legalization.passes import Fitting
from canon.legalization.sigmoid_tails import keep_sigmoid_tails
from canon.primitives.base import as_tuple
from canon.primitives.nms import MultiClassNms
from tests.support.graphs import assert_same, build, conv, kinds, run_onnx

TAIL = np.float32([-25, -22, -19, -30, -21, -40])
BOXES = np.float32([[[10 * i, 0, 10 * i + 5, 5] for i in range(6)]])


def keep_tails(graph):
    keep_sigmoid_tails.run(Fitting(graph, canon.Target(), canon.Options()))


def detections(b, scores, threshold):
    op = MultiClassNms(score_threshold=threshold, nms_top_k=-1, keep_top_k=3, nms_threshold=0.5)
    return as_tuple(b.create_base_op(op, [b.create_const(BOXES), b.reshape(scores, [1, 1, 6])]))[1]


def after_many_ops(b, x):
    for _ in range(21):
        x = x[::-1] * 1.25
    return x


def after_a_loop(b, x):
    return b.loop(b.scalar(True, bool), [b.scalar(0, INT64), x], lambda i, y: [i < 2, i + 1, y * 0.5])[1]


COUNTS = {
    "argmax": lambda b, s: b.arg_reduce("max", s, 0),
    "top-k": lambda b, s: b.top_k(s, 3)[1],
    "a sum of two": lambda b, s: b.arg_reduce("min", s + s[::-1] * 0.5, 0),
    "a low threshold": lambda b, s: s > 1e-10,
    "a threshold after scaling": lambda b, s: s * 1e9 > 0.5,
    "a comparison": lambda b, s: s < s[::-1],
    "a cast to bool": lambda b, s: b.create_cast(s, bool),
    "a floor": lambda b, s: b.floor(s * 1e10),
    "NMS without a threshold": lambda b, s: detections(b, s, 0),
    "NMS after a root": lambda b, s: detections(b, b.sqrt(b.sqrt(s)), 0.005),
    "a far logarithm": lambda b, s: b.log(after_many_ops(b, s)),
    "a logarithm after a loop": lambda b, s: b.log(after_a_loop(b, s)),
    "a complement": lambda b, s: b.log(1 - s),
    "a plain matrix": lambda b, s: b.arg_reduce("max", s @ np.eye(6), 0),
}
DOES_NOT_COUNT = {
    "an output": lambda b, s: s,
    "a mask": lambda b, s: s > 0.5,
    "pixels": lambda b, s: b.create_cast(s * 255, np.uint8),
    "a large addend": lambda b, s: b.log(b.exp(1 + s)),
    "a detector's scores": lambda b, s: detections(b, b.sqrt(s * s[::-1] + 1e-9), 0.025),
    "a trained layer": lambda b, s: b.arg_reduce("max", conv(b, b.reshape(s, [1, 6, 1, 1]), 8, 1), 1),
}


@pytest.mark.parametrize("case", COUNTS)
def test_a_tail_that_counts_is_kept(case):
    graph = build(lambda b, x: COUNTS[case](b, b.sigmoid(x)), x="float32[6]")
    want = canon.run(graph, {"x": TAIL})
    keep_tails(graph)
    assert "Sigmoid" not in kinds(graph)
    assert_same(run_onnx(graph, {"x": TAIL}), want)


@pytest.mark.parametrize("case", DOES_NOT_COUNT)
def test_any_other_sigmoid_stays(case):
    graph = build(lambda b, x: DOES_NOT_COUNT[case](b, b.sigmoid(x)), x="float32[6]")
    keep_tails(graph)
    assert "Sigmoid" in kinds(graph)
