"""Sizes and numbers that only a run tells give Paddle's answer, or else fail the run."""

import numpy as np
import pytest

import canon
from canon.frontend.builder import FrontendBuilder
from canon.handlers.paddle import distances, elimination, padding, slicing, sorting
from canon.ir import sizes
from tests.support.cases import ROOT
from tests.support.graphs import assert_computes, build, kinds, run_onnx


@pytest.mark.parametrize(
    ("mode", "widths", "want"),
    [
        ("constant", [-1, 1], [1, 2, 3, 0]),
        ("constant", [2, -3], [0, 0, 0]),
        ("reflect", [-2, 2], [2, 3, 2, 1]),
        ("replicate", [1, -1], [0, 0, 1, 2]),
        ("circular", [-1, 2], [1, 2, 3, 0, 1]),
    ],
)
def test_a_padding_that_is_negative_at_run_time_cuts(mode, widths, want):
    graph = build(
        lambda b, x, widths: padding.pad3d(b, x, [*b.integers(widths), 0, 0, 0, 0], mode=mode),
        x="float32[1, 1, 1, 1, n]",
        widths="int64[2]",
    )
    feeds = {"x": np.arange(4, dtype=np.float32).reshape(1, 1, 1, 1, 4), "widths": np.array(widths, np.int64)}
    assert_computes(graph, feeds, [np.float32(want).reshape(1, 1, 1, 1, -1)])


@pytest.mark.parametrize("n", [0, 1, 3, 4, 5, 9])
def test_a_slices_bound_that_is_negative_for_small_sizes_counts_from_the_end(n):
    def tail_and_its_length(b, x):
        tail = slicing.slice_(b, x, [x.shape[0] - 5], [x.shape[0]], axes=[0])
        return tail, b.size_tensor(tail.shape)

    x = np.arange(n, dtype=np.float32)
    assert_computes(build(tail_and_its_length, x="float32[n]"), {"x": x}, [x[n - 5 :], np.int64(x[n - 5 :].shape)])


def test_padding_to_a_length_cuts_what_is_longer():
    graph = build(lambda b, x: padding.pad(b, x, paddings=[0, 3 - x.shape[0]]), x="float32[n]")
    assert graph.outputs[0].shape == (3,)
    assert_computes(graph, {"x": np.float32([1, 2])}, [np.float32([1, 2, 0])])
    assert_computes(graph, {"x": np.float32([1, 2, 3, 4])}, [np.float32([1, 2, 3])])


def test_padding_to_a_multiple_needs_no_cut():
    assert "Slice" not in kinds(build(lambda b, x: padding.pad(b, x, paddings=[0, -x.shape[0] % 7]), x="float32[n]"))


@pytest.mark.parametrize(
    "formula",
    [
        lambda n: 6 - n % 7,
        lambda n: 5 - n % 7,
        lambda n: (n + 31) // 32 * 32 - n,
        lambda n: (n + 30) // 32 * 32 - n,
        lambda n: -((n + 1) // 2) % 7,
        lambda n: n // 2 - n // 3 - 1,
    ],
)
def test_a_size_is_proved_never_negative_if_it_is(formula):
    assert sizes.is_never_negative(formula(sizes.symbol("n"))) == all(formula(n) >= 0 for n in range(100))


@pytest.mark.parametrize(
    ("reduction", "of_nothing", "of_three"),
    [
        (lambda b, x: sorting.median(b, x, axis=[0], keepdim=False)[0], np.nan, 2),
        (lambda b, x: distances.p_norm(b, x, porder=np.inf, axis=0), 0, 3),
        (lambda b, x: distances.p_norm(b, x, porder=-np.inf, axis=0), 0, 1),
    ],
)
def test_reductions_of_nothing(reduction, of_nothing, of_three):
    graph = build(reduction, x="float32[n]")
    assert_computes(graph, {"x": np.float32([])}, [np.float32(of_nothing)])
    assert_computes(graph, {"x": np.float32([3, 1, 2])}, [np.float32(of_three)])


def test_a_singular_matrix_fails_the_run():
    graph = build(elimination.inverse, x="float32[2, 2]")
    assert_computes(graph, {"x": np.float32([[0, 2], [4, 0]])}, [np.float32([[0, 0.25], [0.5, 0]])])
    with pytest.raises(Exception, match="cannot be reshaped"):
        run_onnx(graph, {"x": np.ones((2, 2), np.float32)})


@pytest.mark.parametrize("scale", [1e-30, 1, 1e30])
def test_complex_magnitudes_and_quotients_of_any_size(scale):
    b = FrontendBuilder()
    z, w = (b.op("pd_op.as_complex", b.input(name, "float32", [1, 2])) for name in "zw")
    b.output("size", b.op("pd_op.log", b.op("pd_op.abs", z)))
    b.output("quotient", b.op("pd_op.as_real", b.op("pd_op.divide", z, w)))
    feeds = {"z": np.float32([[3 * scale, 4 * scale]]), "w": np.float32([[scale, scale]])}
    assert_computes(canon.canonicalize(b.graph), feeds, [np.float32([np.log(5 * scale)]), np.float32([[3.5, 0.5]])])


LOOPS = ROOT / "tests" / "cases" / "loops"
X = np.float32([0, 1, 2, 3])


def test_a_variable_from_a_loop_without_trips_fails_the_run():
    """`y = 5.0`, then `y = x * 2` n times, and `y + x`."""
    graph = canon.canonicalize(canon.load(LOOPS / "assigned_in_loop.pir"))
    assert_computes(graph, {"x": X, "n": np.array(2, np.int64)}, [X * 3])
    with pytest.raises(Exception, match="cannot be reshaped"):
        run_onnx(graph, {"x": X, "n": np.array(0, np.int64)})


def test_such_a_variable_may_go_unread():
    """`y = x * 2` n times, and `x + y if n > 0 else x`."""
    graph = canon.canonicalize(canon.load(LOOPS / "read_only_after_a_trip.pir"))
    assert_computes(graph, {"x": X, "n": np.array(0, np.int64)}, [X])
