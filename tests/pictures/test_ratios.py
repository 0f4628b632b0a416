"""Python's own float64 is the reference, on the sizes where it departs from exact arithmetic."""

import math
from fractions import Fraction

import numpy as np
import pytest

import canon
from canon.ir import sizes
from canon.ir.dtypes import FLOAT64, INT64
from canon.ir.evaluation import evaluate
from canon.pictures.ratios import Ratio, scale_at_run_time, scale_by_formula, source_pixels

ROUNDINGS = {"floor": math.floor, "ceil": math.ceil, "round": round}


def ties(count):
    """Give sizes and ratios whose product is whole, or a half, and their neighbours."""
    rng = np.random.default_rng(0)
    for _ in range(count):
        one, two, three, four = (int(2 ** rng.uniform(0, 7)) for _ in range(4))
        yield one * two + int(rng.random() < 0.1), three * four, one * three * int(rng.integers(1, 3))


def of_numbers(compute, count):
    with canon.Builder() as b:
        b.output("y", compute(b, *b.integers(b.input("x", "int64", [count]))))
    assert all(value.dtype != FLOAT64 for node in b.graph.walk() for value in node.outputs)
    return lambda *numbers: canon.run(b.graph, {"x": np.array(numbers)})[0]


@pytest.mark.parametrize("rounding", ROUNDINGS)
def test_a_size_is_rounded_as_python_rounds_it(rounding):
    scaled = of_numbers(lambda b, n, *ratio: b.scalar(scale_at_run_time(b, n, Ratio(*ratio), rounding), INT64), 3)
    whole, cases = ROUNDINGS[rounding], list(ties(20_000))
    inexact = [(n, top, low) for n, top, low in cases if whole(n * (top / low)) != whole(Fraction(n * top, low))]
    assert len(inexact) > 40
    for n, top, low in [*inexact[:60], *cases[:120]]:
        assert scaled(n, top, low) == whole(n * (top / low)), (n, top, low)


@pytest.mark.parametrize("rounding", ROUNDINGS)
def test_a_formula_is_exact(rounding):
    n, top, low = map(sizes.symbol, "012")
    formula = scale_by_formula(n, Ratio(top, low), rounding)
    for case in ties(500):
        got = evaluate(formula, lambda symbol, case=case: case[int(symbol.name)])
        assert got == ROUNDINGS[rounding](Fraction(case[0] * case[1], case[2]))


def test_pixels_are_read_where_opencv_reads_them():
    sources = of_numbers(lambda b, count, size: source_pixels(b, count, Ratio(count, size)), 2)
    for count, _, size in ties(200):
        np.testing.assert_array_equal(sources(count, size), np.floor(np.arange(count) * (1 / (count / size))))
