"""Quantization: the linear pair, and the fake_quantize family that came before it."""

import numpy as np
from paddle import _C_ops
from paddle.nn import functional

from tests.differential.drawing import draw


def bit_length(d):
    """The number of bits, and the largest code."""
    bits = d.pick(8, 8, 8, 8, 4, 6)
    return bits, 2 ** (bits - 1) - 1


def channel_shape(d, axis):
    """A shape whose `axis` is static. -1 stands for one scale for the whole tensor."""
    shape = d.shape(max(axis + 1, 2), 4)
    if axis >= 0:
        shape[axis] = d.integer(1, 4)
    return shape


def along(scales, axis, rank):
    return scales.reshape([-1 if index == axis else 1 for index in range(rank)])


def fixed_scales(d, count):
    """From the choices, not the data, because the second pass must know what the first one saved."""
    return np.array([d.real(0.2, 4) for _ in range(count)], "float32")


def off_halves(d, shape, step, reach):
    """Data within `reach` steps of zero and far from any half step, where the order of operations decides."""
    codes = d.values(shape, "int32", -reach, reach) + d.values(shape, low=-0.45, high=0.45)
    return (codes * step).astype("float32")


def linear(d, op, x, scales, axis, bits, **attributes):
    inputs = {"X": x, "Scale": d.weight(scales), "ZeroPoint": d.weight(np.zeros_like(scales))}
    attributes = {"round_type": 0, "is_test": True, "only_observer": False} | attributes
    if d.legacy:
        return d.legacy_op(op, inputs, {"Y": "float32"}, quant_axis=axis, bit_length=bits, **attributes)
    state, top = [d.weight(np.zeros(1, "float32")) for _ in range(2)], 2 ** (bits - 1) - 1
    return d.call(getattr(_C_ops, op), *inputs.values(), *state, axis, bits, -top - 1, top, *attributes.values())[0]


# Paddle 3.3's dequantize_linear is at fault on CPU.
@draw("quantize_linear", weight=3)
@draw("quantize_dequantize_linear", only="legacy", weight=2)
def quantize_linear(d):
    axis, (bits, top) = d.pick(-1, -1, 0, 1), bit_length(d)
    shape = channel_shape(d, axis)
    scales = fixed_scales(d, 1 if axis < 0 else shape[axis])
    data = off_halves(d, shape, along(scales, axis, len(shape)) / top, top + top // 3)
    if axis < 0 and d.chance(0.3):  # a step of exactly 1, so that halves are exact
        scales, data = (
            np.array([top], "float32"),
            d.values(shape, "int32", -3 * top, 3 * top).astype("float32") / 2,
        )
    options = {"round_type": d.pick(0, 0, 1), "only_observer": d.legacy and d.chance(0.1)}
    codes = linear(d, "quantize_linear", d.feed(data, shape), scales, axis, bits, **options)
    return codes if d.op == "quantize_linear" else linear(d, "dequantize_linear", codes, scales, axis, bits, **options)


@draw("dequantize_linear", only="legacy")
def dequantize_linear(d):
    axis, (bits, top) = d.pick(-1, 0, 1), bit_length(d)
    shape = channel_shape(d, axis)
    codes = d.values(shape, "int32", -top - 1, top).astype(d.pick("float32", "float32", "int8"))
    return linear(d, d.op, d.feed(codes, shape), fixed_scales(d, 1 if axis < 0 else shape[axis]), axis, bits)


@draw("quantized_layer", only="legacy", weight=2)
def quantized_layer(d):
    """A convolution or a matrix product whose weights are codes, held as floats."""
    conv, inputs, outputs, scale = d.chance(), d.integer(1, 4), d.integer(1, 4), fixed_scales(d, 1)
    shape = [d.size(1, 2), inputs, d.size(3, 6), d.size(3, 6)] if conv else [*d.shape(1, 2), inputs]
    x = d.feed(off_halves(d, shape, scale / 127, 140), shape)
    x = linear(d, "dequantize_linear", linear(d, "quantize_linear", x, scale, -1, 8), scale, -1, 8)
    codes = d.values([outputs, inputs, 3, 3] if conv else [inputs, outputs], "int32", -127, 127)
    axis = d.pick(-1, 0 if conv else 1, 0 if conv else 1)
    scales = fixed_scales(d, 1 if axis < 0 else outputs)
    weight = linear(d, "dequantize_linear", d.weight(codes.astype("float32")), scales, axis, 8)
    return d.call(functional.conv2d if conv else functional.linear, x, weight, d.weight(d.values([outputs])))


# Once saved, fake_channel_wise_quantize_abs_max reads a scale that nothing wrote, so it is not drawn.
@draw("fake_quantize_abs_max", "fake_quantize_dequantize_abs_max")
@draw("fake_channel_wise_quantize_dequantize_abs_max")
def measured_scale(d):
    axis, (bits, top) = d.pick(0, 1) if "channel" in d.op else -1, bit_length(d)
    shape = channel_shape(d, axis)
    data = off_halves(d, shape, 1, top - 1)
    data[tuple(slice(None) if index == axis else 0 for index in range(len(shape)))] = d.pick(top, -top)
    x = d.feed(data * along(fixed_scales(d, 1 if axis < 0 else shape[axis]), axis, len(shape)) / top, shape)
    attributes = {"bit_length": bits, "round_type": d.pick(1, 1, 0)} | ({"quant_axis": axis} if axis >= 0 else {})
    if d.legacy:
        del attributes["round_type"]
        return d.legacy_op(d.op, {"X": x}, {"Out": "float32", "OutScale": "float32"}, **attributes)
    return d.call(getattr(_C_ops, d.op), x, *attributes.values())


@draw("fake_quantize_moving_average_abs_max", "fake_quantize_dequantize_moving_average_abs_max")
@draw("fake_quantize_range_abs_max")
def saved_scale(d):
    shape, scale, (bits, top) = d.shape(1, 4), fixed_scales(d, 1), bit_length(d)
    x, scale = d.feed(off_halves(d, shape, scale / top, top + top // 3), shape), d.weight(scale)
    if d.legacy:
        outputs = {"Out": "float32", "OutScale": "float32"}
        return d.legacy_op(d.op, {"X": x, "InScale": scale}, outputs, bit_length=bits, is_test=True)[0]
    training = (None, 10000) if "range" in d.op else (None, None, 0.9)
    return d.call(getattr(_C_ops, d.op), x, scale, *training, bits, True, d.pick(1, 1, 0))[0]


@draw("moving_average_abs_max_scale", only="legacy")
def observer(d):
    outputs = {"Out": "float32", "OutScale": "float32"}
    return d.legacy_op(d.op, {"X": d.input(d.shape(1, 4))}, outputs, is_test=True)[0]


@draw("fake_dequantize_max_abs")
def dequantize_max_abs(d):
    x, scale = d.input(d.shape(1, 4), low=-127, high=127), d.weight(fixed_scales(d, 1))
    top = d.pick(127.0, 7.0, 127.0 * 127)
    if d.legacy:
        return d.legacy_op(d.op, {"X": x, "Scale": scale}, {"Out": "float32"}, max_range=top)
    return d.call(_C_ops.fake_dequantize_max_abs, x, scale, top)


@draw("fake_channel_wise_dequantize_max_abs")
def dequantize_channels(d):
    """One scale undoes a weight. Two undo a layer's output, whose channels follow its batch axes."""
    count, axis = d.pick(1, 2), d.pick(0, 1)
    shape = channel_shape(d, axis if count == 1 else 1)
    scales = [d.weight(fixed_scales(d, size)) for size in (shape[axis if count == 1 else 1], 1)[:count]]
    x = d.input(shape, low=-127, high=127)
    attributes = {"quant_bits": [bit_length(d)[0] for _ in scales], "quant_axis": axis, "x_num_col_dims": 1}
    if d.legacy:
        return d.legacy_op(d.op, {"X": x, "Scales": scales}, {"Out": "float32"}, **attributes)
    return d.call(getattr(_C_ops, d.op), x, scales, *attributes.values())
