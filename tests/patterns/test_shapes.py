"""Reshapes, transposes, slices, joins, reductions and shape arithmetic."""

import numpy as np
import pytest

from canon.primitives.control import Append
from canon.primitives.shape import Reshape, ShapeOf
from tests.patterns.checks import assert_declines, assert_fires, batch_norm, conv, requantized, weights

TO_FIRST, TO_LAST = (0, 3, 1, 2), (0, 2, 3, 1)


def shape_of(b, x):
    return b.create_base_op(ShapeOf, [x])


def both(inner, outer):
    """A model that gives the value in between too."""
    return lambda b, x: (y := inner(b, x), outer(b, y))


@pytest.mark.parametrize(
    ("model", "left"),
    [
        (lambda b, x: b.reshape(b.reshape(x, [x.shape[0], 6]), [x.shape[0], 3, 2]), "Reshape"),
        (lambda b, x: b.reshape(b.reshape(x, [-1]), x.shape), ""),
        # The 0 of the second reshape copies a size that x does not have at that place.
        (lambda b, x: b.reshape(b.reshape(x, [-1, 3]), [x.shape[0] * 2, 3, 1]), "Reshape"),
        (lambda b, x: b.unsqueeze(b.unsqueeze(x, [0]), [2]), "Unsqueeze"),
        (lambda b, x: b.transpose(b.unsqueeze(x, [0]), [1, 2, 0, 3]), "Unsqueeze"),
    ],
)
def test_merge_reshapes(model, left):
    assert_fires("merge_reshapes", model, left, x="float32[n, 2, 3]")


def test_reshapes_that_stay_apart():
    assert_declines("merge_reshapes", lambda b, x: b.flatten(b.transpose(x, [1, 0])), x="float32[n, 2]")
    assert_declines("merge_reshapes", lambda b, x: b.flatten(requantized(b, b.unsqueeze(x, [0]))), x="float32[n, 2]")
    assert_declines(
        "merge_reshapes", lambda b, x: b.unsqueeze(b.squeeze(x, [0]), [1]), "run time", x="float32[1, n, m]"
    )


def test_resolve_reshape():
    def model(b, x):
        return b.create_base_op(Reshape, [x, b.concat([shape_of(b, x)[:1], b.create_const([3, 2])], 0)])

    assert_fires("resolve_reshape", model, "Reshape", x="float32[n, 6]")
    assert_declines("resolve_reshape", lambda b, x: b.reshape(x, x.shape[::-1]), x="float32[n, m]")
    # [0, -1] would not give [0, 0] for an x of [0, 0, 2].
    assert_declines(
        "resolve_reshape",
        lambda b, x: b.create_base_op(Reshape, [x, b.size_tensor([x.shape[0], x.shape[1] * 2])], allow_zero=True),
        x="float32[n, m, 2]",
    )
    assert_declines(
        "resolve_reshape", lambda b, x, s: b.create_base_op(Reshape, [x, s]), "data", x="float32[n, 2]", s="int64[1]"
    )


def test_squeeze_before_pad():
    def model(b, x):
        return b.squeeze(b.pad(b.unsqueeze(x, [1]), {2: (1, 2)}, mode="reflect"), [1])

    assert_fires("squeeze_before_pad", model, "Pad", x="float32[n, 4]")
    assert_declines("squeeze_before_pad", lambda b, x: b.squeeze(b.pad(x[None], {1: (1, 0)}), [1]), x="float32[0]")


def test_merge_transposes():
    def twice(second):
        return lambda b, x: b.transpose(b.transpose(x, [1, 2, 0]), second)

    assert_fires("merge_transposes", twice([0, 2, 1]), "Transpose", x="float32[n, 2, 4]")
    assert_fires("merge_transposes", twice([2, 0, 1]), "", x="float32[n, 2, 4]")
    assert_declines(
        "merge_transposes", lambda b, x: b.swap_axes(requantized(b, b.swap_axes(x, 0, 1)), 0, 1), x="float32[2, 4]"
    )


def test_sink_transpose_through_a_channels_last_block():
    def model(b, x):
        def layer(y):
            return b.transpose(conv(b, b.transpose(y, TO_FIRST), pad=1), TO_LAST)

        y = layer(x) + weights(6)
        y = y * b.sigmoid(y)
        return layer(b.relu(layer(y) + y))

    left = "Transpose Conv Sigmoid Mul Conv Add Relu Conv Transpose"
    assert_fires("sink_transpose", model, left, x="float32[n, 4, 5, 2]")


def test_sink_transpose_through_a_join():
    def model(b, x, y):
        return b.concat([b.transpose(x, [2, 0, 1]), b.transpose(y, [2, 0, 1])], 0)

    assert_fires("sink_transpose", model, "Concat Transpose", x="float32[n, 2, 4]", y="float32[n, 2, 5]")


def test_a_transpose_that_would_gain_nothing_stays():
    assert_declines("sink_transpose", lambda b, x: b.relu(b.swap_axes(x, 0, 1)), x="float32[2, 2]")
    assert_declines("sink_transpose", lambda b, x: b.swap_axes(b.swap_axes(x, 0, 1) + x, 0, 1), x="float32[2, 2]")


@pytest.mark.parametrize(
    "model",
    [
        lambda b, x: x[1:][:, ::-1],
        lambda b, x: x[:, 1:-1:2][:, 1:],
        lambda b, x: x[:, 5:][:, 7:],
        lambda b, x: x[1:5][1:],
        lambda b, x: x[1:][2:],
    ],
)
def test_merge_slices(model):
    assert_fires("merge_slices", model, "Slice", (7, 1, 0), x="float32[n, 9]")


def test_slices_that_stay_apart():
    assert_declines("merge_slices", lambda b, x: x[:-1][-2:], "dynamic", x="float32[n]")
    assert_declines("merge_slices", lambda b, x: x[::-1][1:], "backwards", x="float32[5]")


@pytest.mark.parametrize(
    "model",
    [
        lambda b, x: b.squeeze(x[:, 2:3], [1]),
        lambda b, x: b.reshape(x[:, -99:1], x.shape[:1]),
        lambda b, x: b.squeeze(x[-1:], [0]),
        lambda b, x: b.squeeze(b.gather(x, b.create_const([1]), 1), [1]),
    ],
)
def test_slice_to_gather(model):
    assert_fires("slice_to_gather", model, "Gather", (3, 1), x="float32[n, 4]")


def test_a_slice_that_is_no_gather():
    assert_declines("slice_to_gather", lambda b, x: b.squeeze(x[:, 2:3], [0]), x="float32[1, 4]")
    assert_declines("slice_to_gather", lambda b, x: b.squeeze(x[0:2], [0]), x="float32[n, 4]")


def test_slices_to_split():
    assert_fires("slices_to_split", lambda b, x: (x[:, -2:], x[:, :1], x[:, 1:3]), "Split", x="float32[n, 5]")
    assert_declines("slices_to_split", lambda b, x: (x[:2], x[1:]), x="float32[5]")
    assert_declines("slices_to_split", lambda b, x: (x[:2], x[2:4]), x="float32[5]")
    assert_declines("slices_to_split", lambda b, x: (x[:2], x[2:]), x="float32[n]")


def test_merge_concats():
    def model(axis):
        return lambda b, x, y: b.concat([b.concat([x, y], axis), b.concat([y, y], 1)], 1)

    assert_fires("merge_concats", model(1), "Concat", x="float32[n, 2]", y="float32[n, 3]")
    assert_fires("merge_concats", lambda b, x, y: b.concat([x, y], 1), "", x="float32[n, 2]", y="float32[n, 0]")
    assert_declines("merge_concats", lambda b, x: b.concat([b.concat([x, x], 0)] * 2, 1), x="float32[n, 2]")


def test_append_as_concat():
    def model(b, stack, x):
        return b.create_base_op(Append, [stack, x])

    assert_fires("append_as_concat", model, "Unsqueeze Concat", stack="float32[2, 3]", x="float32[3]")
    assert_declines("append_as_concat", model, stack="float32[n, 3]", x="float32[3]")


def test_concat_of_split():
    assert_fires("concat_of_split", lambda b, x: b.concat(b.split(x, [1, 3], 1), 1), "", x="float32[n, 4]")
    assert_declines("concat_of_split", lambda b, x: b.concat(b.split(x, [1, 3], 1)[::-1], 1), x="float32[n, 4]")


def test_part_of_concat():
    inputs = {"x": "float32[n, 2]", "y": "float32[n, 3]"}
    assert_fires("part_of_concat", lambda b, x, y: b.split(b.concat([x, y], 1), [2, 3], 1), "", **inputs)
    assert_fires("part_of_concat", lambda b, x, y: b.concat([x, y], 1)[:, 2:], "", **inputs)
    assert_declines("part_of_concat", lambda b, x, y: b.split(b.concat([x, y], 1), [3, 2], 1), **inputs)


@pytest.mark.parametrize("keepdims", [False, True])
def test_merge_reductions(keepdims):
    def model(outer):
        return lambda b, x: b.reduce(outer, b.reduce("max", x, [1], keepdims), [-1], keepdims)

    assert_fires("merge_reductions", model("max"), "Reduce", x="float32[n, 2, 4]")
    assert_declines("merge_reductions", model("min"), x="float32[n, 2, 4]")


def test_reshape_into_reduction():
    inputs = {"x": "float32[n, 2, 4]"}
    assert_fires("reshape_into_reduction", lambda b, x: b.reduce("sum", x, [1])[:, None], "Reduce", **inputs)
    assert_fires(
        "reshape_into_reduction", lambda b, x: b.squeeze(b.arg_reduce("max", x, 2, True), [2]), "ArgReduce", **inputs
    )
    assert_declines("reshape_into_reduction", lambda b, x: b.reduce("sum", x, [1])[None], **inputs)


def test_reuse_sizes():
    def there_and_back(b, sizes):
        return b.create_cast(b.create_cast(sizes, "int32"), "int64")

    def from_data(b, x):
        b.integers(x)
        return there_and_back(b, x)

    assert_fires("reuse_sizes", lambda b, x: there_and_back(b, shape_of(b, x)), "ShapeOf", x="float32[n, 2]")
    assert_declines("reuse_sizes", from_data, x="int64[2]")


def test_sizes_from_inputs():
    def model(b, x):
        return shape_of(b, b.swap_axes(x, 0, 1))[1], shape_of(b, b.sin(x))

    assert_fires("sizes_from_inputs", model, "ShapeOf Gather", x="float32[n, 2]")
    assert_declines("sizes_from_inputs", lambda b, x: shape_of(b, b.concat([x, x], 0))[0], x="float32[n, 2]")


def test_shape_of_result_lets_the_layer_fuse():
    model = both(conv, lambda b, y: b.relu(batch_norm(b, y)))

    def shape_and_result(b, x):
        y, result = model(b, x)
        return shape_of(b, y), result

    assert_fires("shape_of_result", shape_and_result, "Conv Relu ShapeOf", x="float32[n, 2, 5, 5]")


def test_shape_of_result_makes_no_cycle():
    def model(b, x):
        y = b.concat([x, x], 0)
        return y / b.create_cast(shape_of(b, y), np.dtype("float32"))[0]

    assert_declines("shape_of_result", model, x="float32[n]")
