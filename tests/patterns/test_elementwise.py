"""Casts, broadcasts and algebra."""

import numpy as np
import pytest

from canon.patterns.driver import apply_patterns, select_patterns
from tests.patterns.checks import assert_declines, assert_fires, requantized
from tests.support.graphs import build, kinds


def test_expand_cast():
    assert_fires("expand_cast", lambda b, x: b.create_cast(b.expand(x, [4, 3]), "int32"), "Cast Expand", x="float32[3]")
    assert_fires(
        "expand_cast",
        lambda b, x, y: b.create_cast(b.expand(x, y.shape), "float64"),
        "ShapeOf Cast Expand",
        x="float32[3]",
        y="float32[n, 3]",
    )


def test_expand_cast_needs_the_only_use():
    def model(b, x):
        wide = b.expand(x, [4, 3])
        return wide, b.create_cast(wide, "int32")

    assert_declines("expand_cast", model, "needed elsewhere", x="float32[3]")


@pytest.mark.parametrize("shape", [[1, 3], [0, 3]])
def test_expand_cast_needs_more_elements(shape):
    assert_declines("expand_cast", lambda b, x: b.create_cast(b.expand(x, shape), "int32"), "adds no", x="float32[3]")


@pytest.mark.parametrize(("device", "left"), [(0, ["Cast", "Expand"]), (1, ["Expand", "Cast"])])
def test_expand_cast_needs_one_device(device, left):
    def model(b, x):
        with b.at(None, 0):
            wide = b.expand(x, [4, 3])
        with b.at(None, device):
            return b.create_cast(wide, "int32")

    graph = build(model, x="float32[3]")
    apply_patterns(graph, select_patterns())
    assert kinds(graph) == left


def cast_twice(middle, last):
    return lambda b, x: b.create_cast(b.create_cast(x, middle), last)


@pytest.mark.parametrize(
    ("first", "middle", "last", "left"),
    [("float32", "float64", "float32", ""), ("bool", "int32", "float32", "Cast"), ("int32", "int64", "uint8", "Cast")],
)
def test_merge_casts(first, middle, last, left):
    assert_fires("merge_casts", cast_twice(middle, last), left, x=f"{first}[n]")


@pytest.mark.parametrize(
    "chain",
    [
        "float32 int64 float32",
        "float32 float16 float32",
        "int64 float64 int64",
        "int32 float32 int32",
        "int64 int32 int64",
        "int8 uint8 int32",
        "int32 bool int32",
        "int16 float32 int8",
    ],
)
def test_a_cast_that_loses_something_stays(chain):
    first, middle, last = chain.split()
    assert_declines("merge_casts", cast_twice(middle, last), x=f"{first}[n]")


def test_drop_expand():
    assert_fires("drop_expand", lambda b, x, y: x + b.expand(y, x.shape), "Add", x="float32[n, 2]", y="float32[2]")


@pytest.mark.parametrize("x", ["float32[n, 2]", "float32[1, 2]", "float32[2]"])
def test_an_expand_that_may_enlarge_the_result_stays(x):
    assert_declines("drop_expand", lambda b, x, y: x + b.expand(y, [4, 2]), x=x, y="float32[2]")


def test_compute_before_expand():
    assert_fires("compute_before_expand", lambda b, x: b.expand(x, [4, 2]) * 3, "Mul Expand", x="float32[2]")
    assert_declines("compute_before_expand", lambda b, x: 3 // b.expand(x, [0, 2]), x="int32[2]")
    assert_declines("compute_before_expand", lambda b, x: b.expand(x, [4, 2]) * np.arange(2), x="int64[1]")


def test_repeated_op():
    assert_fires("repeated_op", lambda b, x: b.neg(-b.relu(b.relu(x))), "Relu", x="float32[n]")
    assert_declines("repeated_op", lambda b, x: -b.relu(-x), x="float32[n]")


@pytest.mark.parametrize(
    ("model", "left"),
    [
        (lambda b, c, x, y: b.where(~c, x, y), "Where"),
        (lambda b, c, x, y: b.where(b.create_const([False]), x, y), ""),
        (lambda b, c, x, y: b.where(c, True, y), "Or"),
        (lambda b, c, x, y: b.where(c, False, y), "Not And"),
        (lambda b, c, x, y: b.where(c, x, True), "Not Or"),
        (lambda b, c, x, y: b.where(c, x, False), "And"),
    ],
)
def test_simplify_where(model, left):
    assert_fires("simplify_where", model, left, c="bool[n, 9]", x="bool[n, 9]", y="bool[n, 9]")


def test_a_where_that_broadcasts_becomes_an_expand_and_one_that_mixes_stays():
    inputs = {"x": "float32[1]", "y": "float32[2]"}
    assert_fires("simplify_where", lambda b, x, y: b.where(b.create_const(True), x, y), "Expand", **inputs)
    assert_declines("simplify_where", lambda b, x, y: b.where(b.create_const([True, False]), x, y), **inputs)


def test_merge_scalar_steps():
    assert_fires("merge_scalar_steps", lambda b, x: 3 * (x * 0.1), "Mul", x="float64[n]")
    assert_fires("merge_scalar_steps", lambda b, x: (x + (2**31 - 1)) + 7, "Add", x="int32[n]")


@pytest.mark.parametrize(
    "model",
    [
        lambda b, x: b.log(x + 1.0 + 1e-10),
        lambda b, x: x * 1e30 * 1e30,
        lambda b, x: b.floor(x * 0.1 * 10),
        lambda b, x: requantized(b, x * 3) * 2,
    ],
)
def test_steps_whose_rounding_matters_stay(model):
    assert_declines("merge_scalar_steps", model, x="float32[n]")


GATED = {"x": "float32[n, 3, 4]", "y": "float32[n, 3, 1]"}


def test_residual_gate():
    assert_fires("residual_gate", lambda b, x, y: x + x * b.sigmoid(y), "Sigmoid Add Mul", **GATED)
    assert_fires("residual_gate", lambda b, x, y: b.sigmoid(y) * x + x, "Sigmoid Add Mul", **GATED)


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (lambda b, x, y: x + x * y, ""),
        (lambda b, x, y: x + x * b.sigmoid(x), ""),
        (lambda b, x, y: y + y * b.sigmoid(x), ""),
        (lambda b, x, y: (x + (gated := x * b.sigmoid(y)), gated), "needed elsewhere"),
        (lambda b, x, y: b.floor(x + x * b.sigmoid(y)), "last digit"),
    ],
)
def test_residual_gate_declines(model, reason):
    assert_declines("residual_gate", model, reason, **GATED)
