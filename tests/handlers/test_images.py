"""The handlers of image ops give the one obvious ONNX op where there is one, and Paddle's pixels where there is not."""

import numpy as np
import onnx
import pytest

import canon
from canon.handlers.paddle.conv import conv, conv_transpose
from canon.handlers.paddle.pool import fractional_max_pool, pool
from canon.handlers.paddle.resize import interpolate
from tests.support.graphs import assert_computes, build

IMAGE = "float32[n, 4, h, w]"


def onnx_ops(graph, tmp_path, opset=11):
    canon.export(graph, tmp_path / "model.onnx", opset=opset)
    return [node.op_type for node in onnx.load(tmp_path / "model.onnx").graph.node]


def nearest(b, x, size=None, **attributes):
    return interpolate(b, x, size, interp_method="nearest", align_corners=False, **attributes)


def pool2d(b, x, kind, kernel, stride=1, pad=0, **attributes):
    return pool(b, x, [kernel] * 2, pooling_type=kind, strides=[stride] * 2, paddings=[pad] * 2, **attributes)


def weight(b, *shape):
    return b.create_const(np.ones(shape, "float32"))


@pytest.mark.parametrize(
    ("function", "op"),
    [
        (lambda b, x: conv(b, x, weight(b, 2, 4, 3, 3), strides=[2, 2], paddings=[], padding_algorithm="SAME"), "Conv"),
        (lambda b, x: conv_transpose(b, x, weight(b, 4, 2, 2, 2), strides=[2, 2], paddings=[0, 0]), "ConvTranspose"),
        (lambda b, x: pool2d(b, x, "max", 3, 2, 1, ceil_mode=True), "MaxPool"),
        (lambda b, x: pool2d(b, x, "avg", 2, 2, ceil_mode=True, exclusive=False), "AveragePool"),
        (lambda b, x: pool2d(b, x, "avg", 1, adaptive=True), "GlobalAveragePool"),
        (lambda b, x: nearest(b, x, scale=[3.0, 0.5]), "Resize"),
        (lambda b, x: nearest(b, x, scale=[2.0], generation=1), "Resize"),
        (lambda b, x: interpolate(b, x, [4 * size for size in x.shape[2:]]), "Resize"),
    ],
)
def test_dynamic_sizes_need_no_arithmetic(function, op, tmp_path):
    assert onnx_ops(build(function, x=IMAGE), tmp_path) == [op]


def test_a_scale_gives_symbolic_sizes():
    graph = build(lambda b, x: nearest(b, x, scale=[2.0, 1.5]), x=IMAGE)
    height, width = graph.inputs[0].shape[2:]
    assert graph.outputs[0].shape[2:] == (2 * height, 3 * width // 2)


def test_a_pyramid_level_is_resized_by_one_node(tmp_path):
    graph = build(lambda b, x: nearest(b, pool2d(b, x, "max", 3, 2, 1), list(x.shape[2:])), x=IMAGE)
    assert onnx_ops(graph, tmp_path).count("Resize") == 1


@pytest.mark.parametrize("spec", ["float32[1, 1, 1, 2]", "float32[1, 1, 1, w]"])
def test_nearest_rounds_in_float32_as_paddle_does(spec):
    # 41 * float32(2 / 82) falls just short of 1, so the first pixel is taken 42 times.
    graph = build(lambda b, x: nearest(b, x, [1, 82]), x=spec)
    x = np.array([[[[5, 7]]]], "float32")
    assert_computes(graph, {"x": x}, [np.repeat(x, [42, 40], -1)])


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda b, x: conv(b, x, weight(b, 2, 3, 1, 1), strides=[1, 1], paddings=[0, 0]), "channels"),
        (lambda b, x: conv(b, x, weight(b, 2, 4, 1, 1), strides=[0, 1], paddings=[0, 0]), "strides"),
        (lambda b, x: conv(b, x, weight(b, 2, 4, 1, 1), strides=[1, 1], paddings=[0, 0, 0]), "paddings"),
        (lambda b, x: pool2d(b, x, "max", x.shape[2]), "kernel_size"),
        (nearest, "cannot be resized"),
        (lambda b, x: fractional_max_pool(b, x, output_size=[2, 2], kernel_size=[0, 0], random_u=0), "random_u"),
    ],
)
def test_refusals_name_the_cause(function, message):
    with pytest.raises(canon.CanonError, match=message):
        build(function, x=IMAGE)
