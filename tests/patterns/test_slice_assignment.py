"""Writing into a slice, and a run-time check that was read back."""

import numpy as np
import pytest

from canon.primitives.require import Require
from tests.patterns.checks import assert_declines, assert_fires


def assign(b, x, rows, columns, reduction="none"):
    """x[rows, columns] = 7, as PyTorch writes it."""
    shape = rows.shape[0], columns.shape[0]
    index = b.stack([b.expand(b.reshape(rows, [shape[0], 1]), shape), b.expand(columns, shape)], -1)
    return b.scatter_nd(x, index, b.full(shape, 7, x.dtype), reduction)


def test_a_box_of_fixed_size():
    def function(b, x):
        return assign(b, x, b.arange(1, 3), b.arange(2, 5))

    assert_fires("scatter_to_concat", function, "Split Slice Concat Concat", x="float32[4, 5]")


def test_whole_columns_of_a_dynamic_size():
    def function(b, x):
        return assign(b, x, b.arange(x.shape[0]), b.arange(2))

    assert_fires("scatter_to_concat", function, "ShapeOf Gather Concat Expand Slice Concat", x="float32[n, 5]")


def test_all_rows_but_the_first():
    def function(b, x):
        return b.scatter_nd(x, b.arange(x.shape[0])[1:, None], -x[1:])

    assert_fires("scatter_to_concat", function, "Slice Neg Slice Concat", x="float32[n, 5]")


@pytest.mark.parametrize(
    ("columns", "reduction"), [([0, 2], "none"), ([1, 0], "none"), ([-1, 0], "none"), ([4, 5], "none"), ([0, 1], "add")]
)
@pytest.mark.parametrize("x", ["float32[3, 5]", "float32[n, 5]"])
def test_any_other_scatter_stays(x, columns, reduction):
    def function(b, x):
        return assign(b, x, b.arange(x.shape[0]), b.create_const(np.int64(columns)), reduction)

    assert_declines("scatter_to_concat", function, x=x)


def checked(b, x, factor):
    breaches = b.scalar(x.shape[0] // 4, "int64")
    return x * b.create_base_op(Require, [b.scalar(factor, "float32"), breaches], assumption="it is short")


def test_a_checked_one_checks_its_partner():
    result = "ShapeOf FloorDiv Squeeze Require"
    assert_fires("check_the_operand", lambda b, x: checked(b, x, 1), result, x="float32[n]")
    assert_declines("check_the_operand", lambda b, x: checked(b, x, 2), x="float32[n]")
