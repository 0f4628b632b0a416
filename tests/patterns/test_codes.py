"""The patterns that work on bare codes give the codes that the float ops gave."""

import numpy as np
import pytest

import canon
from canon.patterns.driver import apply_patterns, named_patterns
from canon.primitives.activation import HardSwish
from canon.primitives.conv import ConvTranspose
from canon.primitives.fused import Quantization
from canon.primitives.pool import AveragePool, GlobalAveragePool
from canon.primitives.resize import Resize
from tests.int8.models import constant, tiled
from tests.patterns.checks import assert_equivalent
from tests.support.graphs import build, kinds, run_onnx

IMAGE = "uint8[n, 3, h, w]"


def grid(scale, zero):
    return Quantization(np.dtype("uint8"), (float(np.float32(scale)),), (zero,))


USUAL = grid(0.05, 60)


def between(function, before=USUAL, after=USUAL):
    return lambda b, x: after.quantize(b, function(b, before.dequantize(b, x)))


def hard_swish(b, x):
    return b.create_base_op(HardSwish, [x])


def resized(mode="nearest", coordinates="asymmetric", scales=(2.0, 4.0), **others):
    return lambda b, x: b.create_base_op(Resize, [x], mode=mode, coordinates=coordinates, scales=scales, **others)


def to_size(b, x):
    return b.create_base_op(Resize, [x, b.size_tensor([7, 13])], mode="nearest", coordinates="align_corners")


def averaged(**others):
    return lambda b, x: b.create_base_op(AveragePool, [x], kernel=(3, 3), strides=(2, 1), pads=(1,) * 4, **others)


def upsampled(tile=(2, 3), strides=(2, 3), axis=1):
    def function(b, x):
        codes = np.random.default_rng(0).integers(-60, 60, (3, 5, *tile)).astype(np.int8)
        scales = np.linspace(1e-3, 5e-3, 1 if axis is None else codes.shape[axis], dtype=np.float32)
        weight = Quantization.of(scales, np.zeros(len(scales), np.int8), axis).dequantize(b, b.create_const(codes))
        op = ConvTranspose(strides=strides, pads=(0,) * 4, dilations=(1, 1), output_padding=(0, 0))
        return b.create_base_op(op, [x, weight, b.create_const(constant(b, 5))])

    return function


def gated(b, x):
    shares = grid(1 / 255, 0)
    return shares.dequantize(b, shares.quantize(b, b.create_base_op(GlobalAveragePool, [x]) / 4)) * x


def rewritten(pattern, function, x=IMAGE):
    before = build(function, x=x)
    after = before.clone()
    return before, after, apply_patterns(after, named_patterns([pattern], canon.Options())).fired[pattern]


@pytest.mark.parametrize(
    ("pattern", "function", "gone"),
    [
        ("gate_by_clipping", between(hard_swish, after=grid(0.0413, 10)), "HardSwish"),
        ("gate_by_clipping", between(hard_swish, grid(0.1, 100)), "HardSwish"),
        ("gate_by_clipping", between(hard_swish, grid(0.02, 150)), "HardSwish"),
        ("step_by_zero_point", between(lambda b, x: x + 0.31, after=grid(0.05, 54)), "Add"),
        ("step_by_zero_point", between(lambda b, x: x * 3, after=grid(0.15, 60)), "Mul"),
        ("average_on_integers", between(averaged(include_pads=True), after=grid(0.04, 20)), "AveragePool"),
        ("repeat_pixels", between(resized()), "Resize"),
        ("repeat_pixels", between(resized(coordinates="half_pixel", rounding="round_prefer_floor")), "Resize"),
        ("gather_pixels", between(resized(scales=(2.0, 1.5))), None),
        ("gather_pixels", between(resized(coordinates="half_pixel", scales=(1.25, 3.0), rounding="ceil")), None),
        ("gather_pixels", between(to_size), None),
        ("upsample_on_integers", between(upsampled()), "ConvTranspose"),
        ("upsample_on_integers", between(upsampled(axis=None)), "ConvTranspose"),
        ("gate_by_rows", between(gated), None),
    ],
)
@pytest.mark.parametrize("shape", [(2, 3, 9, 10), (1, 3, 1, 1)])
def test_the_codes_stay(pattern, function, gone, shape):
    before, after, fired = rewritten(pattern, function)
    assert fired == 1 and gone not in kinds(after)
    feeds = {"x": np.random.default_rng(0).integers(0, 256, shape).astype(np.uint8)}
    (want,) = canon.run(before, feeds)
    for (got,) in canon.run(after, feeds), run_onnx(after, feeds):
        errors = np.abs(got.astype(int) - want)
        assert got.shape == want.shape and errors.max() <= 1 and errors.mean() < 0.03


@pytest.mark.parametrize(
    ("pattern", "function"),
    [
        ("gate_by_clipping", between(hard_swish, grid(0.07, 60))),
        ("gate_by_clipping", between(hard_swish, grid(0.05, 59))),
        ("step_by_zero_point", between(lambda b, x: x + 0.31)),
        ("step_by_zero_point", between(lambda b, x: x * 1.01)),
        ("step_by_zero_point", between(lambda b, x: x + np.float32([0, 0, 1]).reshape(3, 1, 1))),
        ("average_on_integers", between(averaged(include_pads=False))),
        ("repeat_pixels", between(resized(), after=grid(0.05, 61))),
        ("repeat_pixels", between(resized("linear"))),
        ("repeat_pixels", between(resized(scales=(2.0, 1.5)))),
        ("repeat_pixels", between(resized(coordinates="align_corners"))),
        ("repeat_pixels", between(resized(rounding="round_prefer_ceil"))),
        ("gather_pixels", between(resized("linear"))),
        ("upsample_on_integers", between(upsampled(strides=(1, 3)))),
        ("upsample_on_integers", between(upsampled(axis=0))),
    ],
)
def test_other_ops_are_left(pattern, function):
    assert not rewritten(pattern, function)[2]


@pytest.mark.parametrize("tiles", [((2, 2), (2, 2)), ((1, 3), (2, 2))])
def test_two_upsamplings_become_one(tiles):
    before, after, fired = rewritten(
        "upsample_once", lambda b, x: tiled(b, b.relu(tiled(b, x, 4, tiles[0])), 2, tiles[1]), "float32[n, 3, h, w]"
    )
    assert fired and kinds(after) == ["Conv", "Relu", "ConvTranspose"]
    assert_equivalent(before, after, (3, 1))
