"""ONNX's resizing, and its sampling on a grid."""

import numpy as np
import onnx
import pytest

import canon
from tests.handlers.onnx.layers import check, float32, int64, layer
from tests.handlers.onnx.single_ops import floats
from tests.support.graphs import kinds
from tests.support.onnx_models import assert_converts, canonical, parse

IMAGE = {"x": floats(1, 2, 5, 6), "dynamic": (2, 3)}
TARGETS = {"scales": float32(1, 1, 2, 1.5), "sizes": int64(1, 2, 13, 4)}
OPERANDS = ['x, "", scales', 'x, "", "", sizes']


def resize(mode, coordinates, operands, more=""):
    return f'y = Resize<mode = "{mode}", coordinate_transformation_mode = "{coordinates}" {more}>({operands})'


@pytest.mark.parametrize("operands", OPERANDS)
@pytest.mark.parametrize(
    ("mode", "coordinates", "rounding"),
    [
        ("nearest", "asymmetric", "floor"),
        ("nearest", "asymmetric", "ceil"),
        ("nearest", "half_pixel", "round_prefer_floor"),
        ("nearest", "half_pixel", "round_prefer_ceil"),
        ("nearest", "align_corners", "round_prefer_ceil"),
        ("linear", "asymmetric", "floor"),
        ("linear", "pytorch_half_pixel", "floor"),
        ("linear", "align_corners", "floor"),
        ("cubic", "half_pixel", "floor"),
    ],
)
def test_usual_exports_are_one_primitive(mode, coordinates, rounding, operands):
    body = resize(mode, coordinates, operands, f', nearest_mode = "{rounding}"')
    check(body, 13, weights=TARGETS, becomes=["Resize"], **IMAGE)


@pytest.mark.parametrize("coordinates", ["asymmetric", "half_pixel"])
def test_doubling_needs_no_rounding(coordinates):
    body, scales = resize("nearest", coordinates, OPERANDS[0]), {"scales": float32(1, 1, 2, 2)}
    graph = canonical(layer(body, {"x": IMAGE["x"]}, 13, (2, 3), scales))
    (op,) = (node.op for node in graph.walk() if node.is_computation)
    assert (op.coordinates, op.rounding) == ("asymmetric", None)


def test_sizes_of_another_image():
    text = """(float[n, 2, h, w] x, float[n, 2, height, width] other) => (float[n, 2, height, width] y) {
        sizes = Shape(other)
        y = Resize<coordinate_transformation_mode = "asymmetric", nearest_mode = "floor">(x, "", "", sizes)
    }"""
    runs = [{"x": floats(2, 2, 6, 14), "other": floats(2, 2, *size)} for size in [(74, 46), (3, 5)]]
    assert_converts(parse(text), *runs)
    assert [kind for kind in kinds(canonical(parse(text))) if kind == "Resize"] == ["Resize"]


def test_channels_last():
    body, scales = resize("linear", "half_pixel", OPERANDS[0]), {"scales": float32(1, 2, 2, 1)}
    check(body, weights=scales, becomes=["Transpose", "Resize", "Transpose"], x=floats(1, 3, 4, 2), dynamic=(0, 1, 2))


@pytest.mark.parametrize("at_run_time", [False, True])
@pytest.mark.parametrize(
    "body",
    [
        resize("linear", "half_pixel_symmetric", OPERANDS[0]),
        resize("linear", "half_pixel", OPERANDS[1], ", antialias = 1"),
        resize("cubic", "half_pixel", OPERANDS[1], ", antialias = 1, exclude_outside = 1, cubic_coeff_a = -0.5"),
        resize("cubic", "pytorch_half_pixel", 'x, "", "", pair', ", axes = [3, -2]"),
        resize("linear", "half_pixel", 'x, "", "", pair', ', axes = [2, 3], keep_aspect_ratio_policy = "not_smaller"'),
        resize("linear", "tf_crop_and_resize", 'x, roi, "", sizes', ", extrapolation_value = 9.0"),
    ],
)
def test_rarer_settings(body, at_run_time):
    every = {"scales": float32(1, 1, 1.7, 0.6), "sizes": int64(1, 2, 3, 4), "pair": int64(1, 9)}
    every["roi"] = float32(0, 0, 0.1, 0.3, 1, 1, 0.8, 1.2)
    read = {name: array for name, array in every.items() if name in body}
    check(body, 19, by_reference=True, **IMAGE, **(read if at_run_time else {"weights": read}))


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize(
    ("body", "opset", "scales"),
    [
        ('y = Upsample<mode = "MODE", scales = [1.0, 1.0, 2.0, 1.5]>(x)', 7, [1, 1, 1, 1]),
        ('y = Upsample<mode = "MODE">(x, scales)', 9, [1, 1, 2, 1.5]),
        ('y = Resize<mode = "MODE">(x, scales)', 10, [1, 1, 0.6, 2.5]),
    ],
)
def test_old_opsets(body, opset, scales, mode):
    check(body.replace("MODE", mode), opset, weights={"scales": float32(*scales)}, **IMAGE)


def test_integers_are_rounded():
    body, x = resize("linear", "half_pixel", OPERANDS[0]), np.uint8([[[[0, 255]]]])
    check(body, weights={"scales": float32(1, 1, 1, 2)}, want=[np.uint8([[[[0, 64, 191, 255]]]])], x=x)


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize(("mode", "opset", "rank"), [("bilinear", 16, 2), ("bicubic", 16, 2), ("nearest", 20, 3)])
def test_grid_sample(mode, opset, rank, padding):
    feeds = {"x": floats(1, 2, *[4] * rank), "grid": floats(1, *[3] * rank, rank) / 2}
    check(f'y = GridSample<mode = "{mode}", padding_mode = "{padding}">(x, grid)', opset, dynamic=(2, 3), **feeds)


@pytest.mark.parametrize("corners", [0, 1])
def test_affine_grid(corners):
    check(f"y = AffineGrid<align_corners = {corners}>(x, size)", 20, x=floats(2, 2, 3), size=int64(2, 1, 3, 4))


@pytest.mark.parametrize(
    ("target", "coordinates", "rounding"),
    [
        *((target, "asymmetric", "ceil") for target in ("mnn", "opencv")),
        ("mnn", "align_corners", "round_prefer_ceil"),
        ("openvino", "align_corners", "round_prefer_floor"),
    ],
)
def test_pixels_are_gathered_for_a_runtime_that_takes_others(target, coordinates, rounding, tmp_path):
    body = resize("nearest", coordinates, OPERANDS[1], f', nearest_mode = "{rounding}"')
    model = layer(body, {"x": floats(1, 2, 4, 4)}, 13, (), {"sizes": int64(1, 2, 5, 5)})
    canon.convert(model.SerializeToString(), tmp_path / "model.onnx", target=target)
    written = {node.op_type for node in onnx.load(tmp_path / "model.onnx").graph.node}
    assert "Gather" in written and "Resize" not in written
