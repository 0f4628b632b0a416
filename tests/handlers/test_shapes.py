"""What the shape and slicing handlers promise beyond the right numbers: few ops, and sizes that stay known."""

import functools
import itertools

import numpy as np
import pytest

import canon
from canon.errors import InvalidOp
from canon.handlers.paddle import creation, joining, reshaping, scattering, slicing
from canon.ir import sizes
from canon.ir.dtypes import FLOAT32
from tests.support.graphs import assert_computes, assert_same, build, kinds, run_onnx


def size_of(b, x, axis):
    return slicing.slice_(b, creation.shape(b, x), [axis], [axis + 1], axes=[0], decrease_axis=[0])


def test_a_shape_taken_apart_and_rebuilt_is_a_constant_target():
    def split_heads(b, x):
        target = joining.stack(b, [size_of(b, x, 0), size_of(b, x, 1), b.scalar(2, "int32"), b.scalar(-1, "int32")])
        return reshaping.reshape(b, x, b.integers(target))

    assert kinds(build(split_heads, x="float32[n, t, 8]")) == ["Reshape"]


def test_a_float_range_over_a_size_has_that_size():
    def positions(b, x):
        return creation.arange(b, b.scalar(0, FLOAT32), b.create_cast(size_of(b, x, 0), FLOAT32), b.scalar(1, FLOAT32))

    graph = build(positions, x="float32[n]")
    assert graph.outputs[0].shape == graph.inputs[0].shape


def test_writing_one_column_keeps_the_shape_and_needs_one_scatter():
    def write(b, x, column, i):
        (start,) = b.integers(i)
        return slicing.set_value_with_tensor(b, x, column, [start], [start + 1], [1], axes=[1], decrease_axes=[1])

    graph = build(write, x="float32[n, 4]", column="float32[n]", i="int64[1]")
    assert graph.outputs[0].shape == graph.inputs[0].shape
    assert [kind for kind in kinds(graph) if kind.startswith("Scatter")] == ["ScatterElements"]
    assert not {"Range", "NonZero"} & set(kinds(graph))
    feeds = {"x": np.zeros((2, 4), np.float32), "column": np.float32([1, 2]), "i": np.array([2])}
    assert_computes(graph, feeds, [np.float32([[0, 0, 1, 0], [0, 0, 2, 0]])])


def test_bounds_that_are_fed_slice_as_numpy_does():
    bounds = [-(2**31), -5, -4, -1, 0, 2, 4, 2**31 - 1]
    cuts = list(itertools.product(bounds, bounds, [2, -1]))

    def cut(b, x, given):
        start, end, step = b.integers(given)
        return slicing.strided_slice(b, x, [start], [end], [step], axes=[0])

    graph, x = build(cut, x="int64[n]", given="int64[3]"), np.arange(4)
    for given in cuts:
        assert_same(canon.run(graph, {"x": x, "given": np.array(given)}), [x[slice(*given)]])
    for given in [(2, 2**31 - 1, -1), (-5, -(2**31), -1), (0, 2**31 - 1, 2)]:
        assert_same(run_onnx(graph, {"x": x, "given": np.array(given)}), [x[slice(*given)]])


def test_a_size_that_turns_out_zero_is_not_copied_at_early_opsets():
    graph = build(lambda b, x: b.reshape(x, [x.shape[1] * 2, x.shape[0]]), x="float32[n, m, 2]")
    assert_computes(graph, {"x": np.zeros((0, 3, 2), np.float32)}, [np.zeros((6, 0), np.float32)])


def test_a_reshape_that_relies_on_a_loosened_size_is_refused():
    with canon.Builder() as b, pytest.raises(InvalidOp, match="for every size") as refusal:
        reshaping.reshape(b, b.input("x", "float32", [3, sizes.symbol("width", loosened=True)]), [-1, 4])
    assert "keep width fixed" in refusal.value.hint


def test_squeeze_warns_when_it_assumes_a_size(recwarn):
    build(lambda b, x: reshaping.squeeze(b, x, [1, 2]), x="float32[n, 1, 3]")
    assert not recwarn
    with pytest.warns(canon.CanonWarning, match=r"assumes a size of 1 for the dynamic axes \[0\].*--input-shape"):
        graph = build(lambda b, x: reshaping.squeeze(b, x, [0, 1]), x="float32[n, 1, 3]")
    assert graph.outputs[0].shape == (3,)


@pytest.mark.filterwarnings("ignore::canon.CanonWarning")
@pytest.mark.parametrize(("axes", "good", "bad"), [(None, [0, 2], 1), ([0, 1], [1], 2)])
def test_squeeze_fails_the_run_where_paddle_gives_another_rank(axes, good, bad):
    model = build(lambda b, x: b.flatten(b.create_softmax(reshaping.squeeze(b, x, axes), 0)), x="float32[n, 1, 2]")
    graph = canon.optimize(model)
    for n in good:
        assert_computes(graph, {"x": np.ones((n, 1, 2), np.float32)}, [np.full(2 * n, 0.5, np.float32)])
    with pytest.raises(Exception, match="cannot be reshaped"):
        run_onnx(graph, {"x": np.ones((bad, 1, 2), np.float32)})


@pytest.mark.parametrize("rows", ["4", "n"])
@pytest.mark.parametrize(("t", "row"), [(0, 0), (3, 3), (-2, 2), (-4, 0), (-1, None), (4, None), (-5, None)])
def test_a_tensor_index_of_minus_one_or_out_of_range_writes_nothing(rows, t, row):
    def write(b, x, t):
        (start,), (end,) = b.integers(t), b.integers(t + 1)
        return slicing.set_value(b, x, [0, start], [3, end], [2, 1], axes=[1, 0], decrease_axes=[0], values=[9.0])

    x = np.arange(12, dtype=np.float32).reshape(4, 3)
    want = x.copy()
    if row is not None:
        want[row, ::2] = 9
    assert_computes(build(write, x=f"float32[{rows}, 3]", t="int64[]"), {"x": x, "t": np.array(t, np.int64)}, [want])


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_the_mean_of_nothing_is_nan(dtype):
    graph = build(lambda b, x: b.reduce("mean", x, [0]), x=f"{dtype}[n, 2]")
    assert_computes(graph, {"x": np.zeros((0, 2), dtype)}, [np.full(2, np.nan, dtype)])
    assert_computes(graph, {"x": np.full((8, 2), 30000, dtype)}, [np.full(2, 30000, dtype)])


@pytest.mark.parametrize("sizes_", [("2", "4"), ("k", "4"), ("2", "m"), ("k", "m")])
@pytest.mark.parametrize(
    "write", [scattering.scatter, functools.partial(scattering.scatter, overwrite=False), scattering.index_add]
)
def test_spare_updates_are_ignored(write, sizes_):
    graph = build(write, x="float32[3, 2]", index=f"int64[{sizes_[0]}]", updates=f"float32[{sizes_[1]}, 2]")
    feeds = {
        "x": np.zeros((3, 2), FLOAT32),
        "index": np.array([2, 0]),
        "updates": np.arange(8, dtype=FLOAT32).reshape(4, 2),
    }
    assert_computes(graph, feeds, [np.float32([[2, 3], [0, 0], [0, 1]])])
