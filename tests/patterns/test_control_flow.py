import numpy as np
import pytest

import canon
from canon.patterns.driver import apply_patterns, optimize, select_patterns
from canon.primitives.base import as_tuple
from canon.primitives.control import If
from tests.patterns.checks import (
    assert_declines,
    assert_equivalent,
    assert_fires,
    requantized,
    weights,
    with_known_input,
)
from tests.support.graphs import assert_same, build, kinds, random_feeds

X = "float32[n, 2]"


def fires_on_both_sides(pattern, model, left, **inputs):
    after = assert_fires(pattern, model, left, c="bool[]", **inputs)
    before = build(model, c="bool[]", **inputs)
    for condition in (False, True):
        feeds = random_feeds(before) | {"c": np.array(condition)}
        assert_same(canon.run(after, feeds), canon.run(before, feeds))
    return after


def three_trips(b, carried, step, start=True):
    """Run `carried = step(*carried)` three times."""

    def body(i, *values):
        return [i < 2, i + 1, *step(*values)]

    start = b.create_const(True) if start is True else start
    return b.loop(start, [b.create_const(0), *carried], body)[1:]


def branch(b, x, c):
    return b.cond(c, lambda: [b.sin(x)], lambda: [b.cos(x)[1:]])


def loop(b, x, c):
    return three_trips(b, [x], lambda y: [b.sin(y)], start=c)


@pytest.mark.parametrize(
    ("model", "condition", "left"), [(branch, True, ["Sin"]), (branch, False, ["Cos", "Slice"]), (loop, False, [])]
)
def test_constant_condition(model, condition, left):
    before = with_known_input(model, np.array(condition), x=X, c="bool[]")
    after = before.clone()
    assert apply_patterns(after, select_patterns()).fired["constant_condition"] == 1
    assert kinds(after) == left
    assert_equivalent(before, after)


def test_a_loop_that_starts_stays():
    assert "While" in kinds(optimize(with_known_input(loop, np.array(True), x=X, c="bool[]")))
    assert_declines("constant_condition", branch, x=X, c="bool[]")


def test_trim_branches():
    def model(b, c, x, y):
        def side(op):
            return lambda: [result := op(x), b.exp(y), x, result]

        first, _, same, again = b.cond(~c, side(b.sin), side(b.cos))
        return first, same, again

    after = fires_on_both_sides("trim_branches", model, "If Cos Sin", x=X, y=X)
    node = after.outputs[0].producer
    assert (len(node.inputs), len(node.outputs)) == (2, 1)
    assert_declines("trim_branches", lambda b, c, x, y: b.cond(c, lambda: [x], lambda: [y]), c="bool[]", x=X, y=X)


def test_trim_captures():
    def model(b, c, x):
        first, second, zero = b.sin(x), b.sin(x), b.cond(c, lambda: [x], lambda: [x])[0] * 1
        return b.cond(c, lambda: [first + second], lambda: [zero])

    after = fires_on_both_sides("trim_captures", model, "Sin If Add", x=X)
    assert len(after.outputs[0].producer.inputs) == 3
    assert_declines("trim_captures", branch, x=X, c="bool[]")


def test_a_captured_constant_folds_inside():
    def model(b, c, x):
        regions = [build(side, x=X, k="float32[]") for side in (lambda b, x, k: x * b.exp(k), lambda b, x, k: x)]
        return as_tuple(b.create_base_op(If, [c, x, b.scalar(2, x.dtype)], then=regions[0], otherwise=regions[1]))

    fires_on_both_sides("trim_captures", model, "If Mul", x=X)


def test_branch_to_where():
    def choice(b, c, x, y):
        return b.cond(c, lambda: [x], lambda: [y])

    fires_on_both_sides("branch_to_where", choice, "Where", x="float32[1]", y="float32[1]")
    assert_declines("branch_to_where", choice, c="bool[]", x="float32[1]", y="float32[n]")
    assert_declines(
        "branch_to_where", lambda b, c, x: b.cond(c, lambda: [1 // x], lambda: [x]), c="bool[]", x="int32[]"
    )


def test_trim_loop():
    def model(b, c, x, y):
        # `delayed` matters only through a later trip, `fixed` never changes, and nothing needs `idle`.
        def step(total, delayed, fixed, idle):
            return [total + delayed, delayed * fixed, fixed, b.exp(idle)]

        total, _, fixed, _ = three_trips(b, [x, x, y, y], step, start=c)
        return total, fixed

    after = fires_on_both_sides("trim_loop", model, "While Less Add Add Mul", x=X, y=X)
    assert after.outputs[0].producer.op.carried == 3


def test_values_that_swap_are_still_carried():
    assert_declines("trim_loop", lambda b, x, y: three_trips(b, [x, y], lambda p, q: [q, p])[0], x=X, y=X)


def test_hoist_from_loop():
    def model(b, x, y):
        return three_trips(b, [x], lambda total: [total + b.tanh(y @ weights(2, 2))])

    assert_fires("hoist_from_loop", model, "MatMul Tanh While Less Add Add", x=X, y=X)


def test_what_stays_in_a_loop():
    def may_not_run(b, c, x, i):
        return three_trips(b, [x], lambda total: [total + b.gather(x, i)], start=c)

    assert_declines("hoist_from_loop", may_not_run, "may not run", c="bool[]", x=X, i="int64[]")
    assert_declines("hoist_from_loop", lambda b, x: three_trips(b, [x], lambda y: [y * requantized(b, x)]), x=X)
