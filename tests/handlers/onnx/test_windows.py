"""ONNX's convolutions and pools."""

import numpy as np
import pytest

from canon.errors import CanonError
from tests.handlers.onnx.layers import check, float32, int64, layer
from tests.handlers.onnx.single_ops import floats
from tests.support.onnx_models import canonical

IMAGE = {"x": floats(2, 2, 7, 8), "dynamic": (0, 2, 3)}


@pytest.mark.parametrize(
    ("attributes", "becomes"),
    [
        ("pads = [1, 0, 2, 1], dilations = [2, 1]", ["Conv"]),
        ('auto_pad = "SAME_UPPER", strides = [2, 2]', ["Conv"]),
        ('auto_pad = "SAME_LOWER", strides = [2, 2]', None),
        ('auto_pad = "VALID", kernel_shape = [3, 2]', ["Conv"]),
    ],
)
def test_conv(attributes, becomes):
    weights = {"w": floats(4, 1, 3, 2), "bias": floats(4)}
    check(f"y = Conv<group = 2, {attributes}>(x, w, bias)", 7, weights=weights, becomes=becomes, **IMAGE)


def test_same_pads_cover_a_dilated_kernel():
    body = 'y = Conv<auto_pad = "SAME_UPPER", strides = [2, 2], dilations = [2, 3]>(x, w)'
    check(body, weights={"w": floats(3, 2, 3, 2)}, by_reference=True, **IMAGE)


@pytest.mark.parametrize(
    "attributes",
    [
        "pads = [1, 0, 0, 1], output_padding = [1, 0]",
        'auto_pad = "SAME_UPPER"',
        'auto_pad = "SAME_LOWER"',
        "output_shape = [14, 17]",
    ],
)
def test_conv_transpose(attributes):
    check(f"y = ConvTranspose<strides = [2, 2], {attributes}>(x, w)", weights={"w": floats(2, 3, 3, 2)}, **IMAGE)


def test_deform_conv():
    body = "y = DeformConv<pads = [1, 0, 0, 1], offset_group = 2>(x, w, offset, bias, mask)"
    operands = {"offset": floats(1, 16, 4, 4), "mask": floats(1, 8, 4, 4)}
    weights = {"w": floats(3, 2, 2, 2), "bias": floats(3)}
    check(body, 19, weights=weights, by_reference=True, x=floats(1, 2, 4, 4), **operands)


@pytest.mark.parametrize("length", [0, 1, 6])
def test_causal_conv(length):
    body = 'y, state = CausalConvWithState<activation = "silu">(x, w, "", past)'
    feeds = {"x": floats(2, 3, length), "past": floats(2, 3, 2)}
    check(body, 27, dynamic=(2,), weights={"w": floats(3, 1, 3)}, by_reference=True, **feeds)


@pytest.mark.parametrize(
    "op", ["MaxPool<", "AveragePool<", "AveragePool<count_include_pad = 1,", "LpPool<p = 3,"], ids=str
)
@pytest.mark.parametrize(
    "attributes",
    [
        "pads = [1, 1, 1, 1], ceil_mode = 1",
        "pads = [1, 0, 2, 1], dilations = [2, 2]",
        'auto_pad = "SAME_UPPER"',
        'auto_pad = "SAME_LOWER"',
    ],
)
def test_pools(op, attributes):
    check(f"y = {op} kernel_shape = [3, 2], strides = [3, 2], {attributes}>(x)", **IMAGE)


@pytest.mark.parametrize("kind", ["MaxPool", "AveragePool"])
def test_ceil_mode_stays_one_pool(kind):
    check(f"y = {kind}<kernel_shape = [3, 3], strides = [2, 2], ceil_mode = 1>(x)", becomes=[kind], **IMAGE)


@pytest.mark.parametrize("attributes", ["storage_order = 1", "dilations = [2, 2]"])
def test_indices_of_maxima(attributes):
    check(f"y, places = MaxPool<kernel_shape = [3, 2], pads = [1, 1, 1, 1], {attributes}>(x)", **IMAGE)


def test_max_pool_of_integers():
    check("y = MaxPool<kernel_shape = [2], pads = [1, 1]>(x)", x=np.int8([[[-128, -5, 127, -7]]]))


@pytest.mark.parametrize("op", ["GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool<p = 3>"])
def test_global_pools(op):
    check(f"y = {op}(x)", 11, **IMAGE)


def test_unpool():
    feeds = {"x": float32(1, 2, 3, 4).reshape(1, 2, 2), "places": int64(1, 2, 4, 7).reshape(1, 2, 2)}
    check("y = MaxUnpool<kernel_shape = [2], strides = [2]>(x, places)", dynamic=(0, 2), **feeds)


def test_a_kernel_that_contradicts_the_weight_is_refused():
    model = layer("y = Conv<kernel_shape = [2, 2]>(x, w)", {"x": IMAGE["x"], "w": floats(1, 2, 3, 3)})
    with pytest.raises(CanonError, match="'kernel_shape' is"):
        canonical(model)
