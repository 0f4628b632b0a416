import math

import numpy as np
import pytest

import canon
from canon.analysis.ranges import Interval, value_ranges
from canon.primitives.activation import Elu, Gelu, HardSwish, LeakyRelu, Softplus
from canon.primitives.bits import Bitwise
from tests.support.graphs import build

INF = math.inf


def bounds(function, longest=1000, **inputs):
    graph = build(function, **inputs)
    ranges = value_ranges(graph, longest=longest)
    return [ranges[value] for value in graph.outputs]


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda b, x: x % 97, (0, 96)),
        (lambda b, x: x % -97, (-96, 0)),
        (lambda b, x: b.clip(x, -3, 5) * 2 + 1, (-5, 11)),
        (lambda b, x: b.clip(x, 0, 2**62 + 1) - 1, (-1, 2**62)),
        (lambda b, x: b.reduce("sum", b.create_cast(x < 0, "int64")), (0, 1000)),
        (lambda b, x: b.where(x < 0, b.scalar(7, "int64"), x % 3), (0, 7)),
        (lambda b, x: b.top_k(x, 1)[1], (0, 999)),
        (lambda b, x: b.arange(x.shape[0]), (0, 1000)),
        (lambda b, x: x + 1, (-(2**63), 2**63 - 1)),
    ],
)
def test_integers(function, expected):
    assert bounds(function, x="int64[n]") == [expected]


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda b, x: b.reduce("sum", x * x) + 0.5, (0.5, INF)),
        (lambda b, x: b.sqrt(x**2 + 4), (2, INF)),
        (lambda b, x: b.log(b.exp(x) + 1), (0, INF)),
        (lambda b, x: b.sigmoid(x) * 255, (0, 255)),
        (lambda b, x: 1 / (b.abs(x) + 2), (0, 0.5)),
        (lambda b, x: 1 / b.relu(x), (-INF, INF)),
        (lambda b, x: b.create_cast(b.tanh(x) * 2.5, "int32"), (-2, 2)),
        (lambda b, x: b.clip(x, 1e-30, 1) * 1e-30, (0, np.float32(1e-30))),
    ],
)
def test_floats(function, expected):
    assert bounds(function, x="float32[n]") == [expected]


def test_what_may_wrap_is_told_apart_from_what_only_may_be_anything():
    graph = build(lambda b, x: (x + 1, x[::-1], b.create_cast(x, "int32") + 1, b.create_cast(x, "int8")), x="uint8[4]")
    wrapping = value_ranges(graph).wrapping
    assert [value in wrapping for value in graph.outputs] == [True, False, False, True]


def test_what_is_given_carries_on():
    graph = build(lambda b, x: x * x, x="int64[4]")
    assert value_ranges(graph, {graph.inputs[0]: Interval(-3, 2)})[graph.outputs[0]] == (0, 9)


def test_a_branch_gives_either_result():
    def choosing(b, x):
        return b.cond(b.reduce("sum", x) < 1, lambda: [x % 3], lambda: [x % 3 + 10])

    assert bounds(choosing, x="int64[2]") == [(0, 12)]


def test_a_loop_keeps_what_stays_bounded_and_counts_its_trips():
    def looping(b, x):
        def trip(i, kept, doubled):
            return [i < b.reduce("sum", x), i + 1, (kept + 1) % 5, doubled * 2]

        return b.loop(b.reduce("sum", x) < 1, [b.scalar(0, "int64"), x % 2, x % 2], trip)

    assert bounds(looping, x="int64[2]") == [(0, 1001), (0, 4), Interval.of(np.dtype("int64"))]


BOTH = [
    lambda b, x, y: x * y - x,
    lambda b, x, y: x / y,
    lambda b, x, y: x % y,
    lambda b, x, y: b.abs(x) ** y,
    lambda b, x, y: b.maximum(-x, b.minimum(x, y)) + b.sign(y),
    lambda b, x, y: b.cumsum(x, 0) + b.reduce("prod", y[:3]),
    lambda b, x, y: x[None] @ y[:, None],
    lambda b, x, y: b.pad(x, {0: (1, 1)}, 11),
]
WHOLE = [
    lambda b, x, y: x // y,
    lambda b, x, y: x**y,
    *(lambda b, x, y, how=how: b.create_base_op(Bitwise, [x, y], how=how) for how in ("and", "or", "xor")),
]
ACTIVATIONS = [
    lambda b, x, y, op=op: b.create_base_op(op, [x])
    for op in (Gelu(), HardSwish(), Softplus(), Elu(), LeakyRelu(alpha=-2))
]


@pytest.mark.parametrize(
    ("dtype", "function"), [*(("int64", f) for f in BOTH + WHOLE), *(("float64", f) for f in BOTH + ACTIVATIONS)]
)
def test_every_result_lies_in_its_interval(dtype, function):
    generator = np.random.default_rng(0)
    graph = build(function, x=f"{dtype}[64]", y=f"{dtype}[64]")
    for _ in range(30):
        given = [Interval(*sorted(generator.choice(range(-6, 7), 2, replace=False).tolist())) for _ in "xy"]
        x, y = (generator.integers(low, high + 1, 64).astype(dtype) for low, high in given)
        y[y == 0] = given[1].low or given[1].high
        (result,) = canon.run(graph, {"x": x, "y": y})
        low, high = value_ranges(graph, dict(zip(graph.inputs, given, strict=True)))[graph.outputs[0]]
        assert low <= result.min() and result.max() <= high, given
