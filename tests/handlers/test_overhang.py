"""A strided window that is a little larger than its input still gives one result. The values are Paddle's."""

import numpy as np
import pytest

from canon.errors import InvalidOp
from canon.handlers.paddle import conv, pixels, pool
from tests.support.graphs import assert_computes, build


@pytest.mark.parametrize("height", ["1", "h"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("ceil_mode", [False, True])
def test_an_inclusive_average_does_not_count_the_overhang(height, dtype, ceil_mode):
    def model(b, x):
        settings = {"strides": [2, 2], "paddings": [1, 0], "exclusive": False, "ceil_mode": ceil_mode}
        return pool.pool(b, x, [4, 3], pooling_type="avg", **settings)

    graph = build(model, x=f"{dtype}[1, 1, {height}, 5]")
    assert_computes(graph, {"x": np.ones((1, 1, 1, 5), dtype)}, [np.full((1, 1, 1, 2), 1 / 3, dtype)], (11, 21))


@pytest.mark.parametrize("height", ["2", "h"])
def test_unfold_reads_zeros_in_the_overhang(height):
    def model(b, x):
        return pixels.unfold(b, x, kernel_sizes=[3, 3], strides=[2, 2], paddings=[0] * 4, dilations=[1, 1])

    want = np.float32([1] * 6 + [0] * 3).reshape(1, 9, 1)
    assert_computes(build(model, x=f"float32[1, 1, {height}, 3]"), {"x": np.ones((1, 1, 2, 3), "float32")}, [want])


def test_a_deformable_kernel_may_overhang():
    def model(b, x):
        offset, kernel = b.full((1, 18, 1, 1), 0, x.dtype), b.full((1, 1, 3, 3), 1, x.dtype)
        return conv.deformable_conv(b, x, offset, kernel, strides=[2, 2], paddings=[0, 0], dilations=[1, 1])

    feeds = {"x": np.ones((1, 1, 2, 3), "float32")}
    assert_computes(build(model, x="float32[1, 1, 2, 3]"), feeds, [np.full((1, 1, 1, 1), 6, "float32")])


def test_a_kernel_that_is_a_whole_stride_too_large_is_refused():
    def model(b, x):
        return conv.conv(b, x, b.full((1, 1, 4, 3), 1, x.dtype), strides=[2, 2], paddings=[0, 0])

    with pytest.raises(InvalidOp, match="does not fit"):
        build(model, x="float32[1, 1, 2, 3]")
