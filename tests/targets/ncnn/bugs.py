"""Graphs on which ncnn fails without a workaround. tests/sweep/witnesses/ncnn.toml names them."""

import numpy as np

from canon.ir.dtypes import INT8
from canon.primitives.conv import Conv
from canon.primitives.fused import Int8Layer, Quantization
from canon.primitives.resize import GridSample, Resize
from canon.primitives.transcendental import Transcendental
from tests.support.graphs import build
from tests.sweep.judging import Run
from tests.targets.ncnn.converting import conv, weight

ENDS = np.array([[0, 1, -2, 41, -82, 0.25, np.inf, -np.inf] * 4], "float32")
FINITE = ENDS.clip(-9, 9)
RAMP = np.linspace(-2, 2, 120, dtype="float32")
IMAGE, VOLUME = RAMP.reshape(1, 2, 6, 10), RAMP.reshape(1, 2, 3, 4, 5)
# What is read past a channel has a weight of 0, so it shows only if it is NaN.
BESIDE_NAN = np.repeat(np.array([1, np.nan, 2], "float32"), 4).reshape(1, 3, 2, 2)
SPARSE = Conv(strides=(1, 5), pads=(0,) * 4, dilations=(1, 1), same=True)
CUBIC = Resize(mode="cubic", coordinates="half_pixel", scales=(2.0, 2.0))
PLAIN = Conv(strides=(1, 1), pads=(1,) * 4, dilations=(1, 1))
ON_INTEGERS = Int8Layer(op=PLAIN, weight=Quantization(INT8, (1.0,), (0,)), steps=(1.0,))

BUGS = {
    "division": (lambda b, x: 1 / x, ENDS),
    "logarithm": (lambda b, x: b.log(x), ENDS),
    "arctangent": (lambda b, x: b.create_base_op(Transcendental, [x], name="atan"), ENDS),
    "arcsine": (lambda b, x: b.create_base_op(Transcendental, [x], name="asin"), FINITE * 0.7),
    "maximum of infinities": (lambda b, x: b.reduce("max", x, [2]), np.repeat(ENDS[..., None], 2, 2)),
    "cube": (lambda b, x: x**3, FINITE),
    "power": (lambda b, x, y: x**y, FINITE, np.full_like(FINITE, 3)),
    "sparse windows": (lambda b, x: b.create_base_op(SPARSE, [x, weight(b, 2, 2, 3, 2)]), IMAGE),
    "small cubic": (lambda b, x: b.create_base_op(CUBIC, [x]), BESIDE_NAN),
    "reflection": (
        lambda b, x, grid: b.create_base_op(GridSample, [x, grid], padding="reflection"),
        IMAGE,
        RAMP.reshape(1, 6, 10, 2) * 3,
    ),
    "softmax of a volume": (lambda b, x: b.create_softmax(x, 2), VOLUME),
    "repeated depth": (lambda b, x: b.expand(x, VOLUME.shape), VOLUME[:, :, :1]),
    "exp of a volume": (lambda b, x: b.exp(x), VOLUME),
    "large int8 sums": (
        lambda b, x: b.create_base_op(ON_INTEGERS, [x, b.create_const(np.full((64, 64, 3, 3), 100, INT8))]),
        np.full((1, 64, 8, 8), 100, "float32"),
    ),
    "past float16": (lambda b, x: conv(b, x, 16), IMAGE * 1e5),
}


def huge_angles():
    x = RAMP[None] * 1e9
    return build(lambda b, x: b.sin(x), x="float32[1, 120]"), [Run({"x": x}, [np.sin(x)], may_fail=True)]


def _must_fail(feeds):
    """The model has no answer, so whichever the file gives is wrong."""
    return [Run(feeds, [], may_fail=True)]


def index_out_of_range():
    graph = build(lambda b, ids: b.gather(weight(b, 9, 16), ids), ids="int32[1, 2]")
    return graph, _must_fail({"ids": np.array([[1, 9]], "int32")})


def unequal_heights():
    graph = build(lambda b, x: x + weight(b, 7, 1), x="float32[1, 2, h, 10]")
    return graph, _must_fail({"x": IMAGE})
