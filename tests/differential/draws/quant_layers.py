"""Whole quantized layers, in the forms that PaddleSlim saves, with weights that use all eight bits."""

import numpy as np
from paddle.nn import functional

from tests.differential.drawing import draw
from tests.differential.draws.quant import fixed_scales, off_halves

SCALED = {"Out": "float32", "OutScale": "float32"}


def layer_shapes(d, kind, outputs):
    """The shapes of the input and the weight, and the axis of the output channels in the weight and the result."""
    inputs = d.integer(2, 9)
    if kind in ("mul", "matmul"):
        rows = d.shape(1, 2)
        return [*rows, inputs], [inputs, outputs], 1, len(rows)
    image = [d.size(1, 2), inputs, d.size(3, 5), d.size(3, 5)]
    return (image, [outputs, inputs, 3, 3], 0, 1) if kind == "conv" else (image, [inputs, outputs, 2, 2], 1, 1)


def layer(d, kind, x, weight):
    if kind == "mul":
        return d.legacy_op("mul", {"X": x, "Y": weight}, {"Out": "float32"}, x_num_col_dims=len(x.shape) - 1)
    functions = {"matmul": functional.linear, "conv": functional.conv2d, "transposed": functional.conv2d_transpose}
    return d.call(functions[kind], x, weight)


@draw("frozen_layer", only="legacy", weight=3)
def frozen_layer(d):
    """The layer runs on bare codes, and one op scales its output."""
    kind, outputs, scale = d.pick("conv", "conv", "transposed", "mul", "matmul"), d.integer(1, 4), fixed_scales(d, 1)
    shape, weight_shape, _, axis = layer_shapes(d, kind, outputs)
    x, scale = d.feed(off_halves(d, shape, scale / 127, 140), shape), d.weight(scale)
    x = d.legacy_op("fake_quantize_moving_average_abs_max", {"X": x, "InScale": scale}, SCALED, is_test=True)[0]
    y = layer(d, kind, x, d.weight(d.values(weight_shape, "int32", -127, 127).astype("float32")))
    if d.chance():
        inputs = {"X": y, "Scale": scale}
        return d.legacy_op("fake_dequantize_max_abs", inputs, {"Out": "float32"}, max_range=127 * 127 / d.real(0.2, 2))
    inputs, options = {"X": y, "Scales": [d.weight(fixed_scales(d, outputs)), scale]}, {"x_num_col_dims": axis}
    return d.legacy_op("fake_channel_wise_dequantize_max_abs", inputs, {"Out": "float32"}, quant_bits=[8, 8], **options)


@draw("trained_layer", only="legacy", weight=3)
def trained_layer(d):
    """The weights are floats, which the model rounds on every run. A channel may be dead, and the input left alone."""
    kind, outputs, scale = d.pick("conv", "transposed", "mul", "matmul"), d.integer(1, 4), fixed_scales(d, 1)
    shape, weight_shape, axis, _ = layer_shapes(d, kind, outputs)
    x = d.feed(off_halves(d, shape, scale / 127, 140), shape)
    if d.chance(0.7):
        inputs = {"X": x, "InScale": d.weight(scale)}
        x = d.legacy_op("fake_quantize_dequantize_moving_average_abs_max", inputs, SCALED, is_test=True)[0]
    weight = d.values(weight_shape)
    np.moveaxis(weight, axis, 0)[0] *= d.pick(1, 1, 0, 1e-12)
    if d.chance(0.3):
        return layer(d, kind, x, d.legacy_op("fake_quantize_dequantize_abs_max", {"X": d.weight(weight)}, SCALED)[0])
    op = "fake_channel_wise_quantize_dequantize_abs_max"
    return layer(d, kind, x, d.legacy_op(op, {"X": d.weight(weight)}, SCALED, quant_axis=axis)[0])
