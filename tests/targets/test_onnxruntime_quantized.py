"""A quantized model gives the same answers under onnxruntime's default optimizer, and keeps its int8 weights."""

import numpy as np
import onnx
import pytest

import canon
from canon.analysis.quantization import quantized_layer
from canon.primitives.conv import Conv
from canon.primitives.quantize import Dequantize, Quantize
from tests.support.graphs import assert_same, build, random_feeds, run_onnx


def pair(b, x, step):
    grid = b.create_const(step, "float32"), b.create_const(0, "int8")
    return b.create_base_op(Dequantize, [b.create_base_op(Quantize, [x, *grid]), *grid])


def weight(b, shape, axis, top=127, step=2**-10):
    """Steps that are powers of two make every float sum exact, so no rounding can flip."""
    codes = np.random.default_rng(0).integers(-top, top + 1, shape)
    channels = () if axis is None else shape[axis]
    operands = (codes, "int8"), (np.full(channels, step), "float32"), (np.zeros(channels), "int8")
    return b.create_base_op(Dequantize, [b.create_const(*operand) for operand in operands], axis=axis)


def floats(b, *shape):
    return b.create_const(np.random.default_rng(0).integers(-999, 999, shape) / 2**12, "float32")


def conv(b, *operands):
    return b.create_base_op(Conv, operands, strides=(1, 1), pads=(0, 0, 0, 0), dilations=(1, 1))


def q(b, x):
    return pair(b, x, 2**-6)


MODELS = {
    "eight_bit_product": lambda b, x: q(b, x) @ weight(b, (32, 40), 1),
    "small_eight_bit_product": lambda b, x: q(b, x) @ weight(b, (32, 8), 1),
    "eight_bit_convolution": lambda b, x: pair(b, conv(b, q(b, x), weight(b, (16, 8, 3, 3), 0)), 2**-4),
    "only_the_weights": lambda b, x: x @ weight(b, (32, 8), 1),
    "only_the_weights_with_one_step": lambda b, x: x @ weight(b, (32, 8), None),
    "only_the_input": lambda b, x: pair(b, conv(b, q(b, x), floats(b, 4, 8, 3, 3)), 2**-4),
    "dead_channel": lambda b, x: q(b, conv(b, q(b, x), weight(b, (4, 8, 3, 3), 0, 63, 2**-40), floats(b, 4) + 2**-13)),
    "two_pairs": lambda b, x: pair(b, q(b, x), 0.0437),
    "softmax": lambda b, x: pair(b, b.create_softmax(q(b, x)), 0.9 / 127),
    "shared_right_operand": lambda b, x: q(b, x * 2) @ (y := q(b, b.swap_axes(x * 4, 2, 3))) + b.reduce("max", y),
    "reshape_after_a_pair": lambda b, x: b.tanh(b.flatten(q(b, x))),
    "biased_product_of_rank_4": lambda b, x: q(b, x) @ weight(b, (32, 8), 1) + floats(b, 8),
}


@pytest.mark.parametrize("opset", [11, 17, 21])
@pytest.mark.parametrize("name", MODELS)
def test_onnxruntime_keeps_the_answer(name, opset):
    graph = build(MODELS[name], x="float32[2, 8, 8, 32]")
    feeds = random_feeds(graph)
    assert_same(run_onnx(graph, feeds, opset), canon.run(graph, feeds))


def exported(function, folder):
    canon.export(build(function, x="float32[2, 8, 8, 32]"), folder / "model.onnx")
    return onnx.load(folder / "model.onnx").graph


@pytest.mark.parametrize(("name", "stored"), [("eight_bit_product", "INT8"), ("small_eight_bit_product", "UINT8")])
def test_weights_that_could_saturate_are_stored_once_in_8_bits(name, stored, tmp_path):
    graph = exported(MODELS[name], tmp_path)
    assert [t.data_type for t in graph.initializer if t.dims[:1] == [32]] == [getattr(onnx.TensorProto, stored)]


@pytest.mark.parametrize(("count", "fits"), [(2**31 - 2**18, True), (2**31 - 2**14, False)])
def test_a_bias_may_fill_what_the_products_leave_of_an_int32(count, fits):
    def layer(b, x):
        return conv(b, q(b, x), weight(b, (4, 8, 3, 3), 0, top=9), b.create_const([count * 2.0**-16] * 4, "float32"))

    assert quantized_layer(build(layer, x="float32[2, 8, 8, 32]").outputs[0].producer).bias_fits == fits


def test_a_safe_layer_is_left_alone(tmp_path):
    graph = exported(lambda b, x: q(b, x) @ weight(b, (32, 8), 1, top=64), tmp_path)
    assert sorted(node.op_type for node in graph.node) == ["DequantizeLinear"] * 2 + ["MatMul", "QuantizeLinear"]
