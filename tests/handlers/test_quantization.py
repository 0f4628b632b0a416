"""The form that quantized layers take. Their values are held against Paddle's by the saved cases."""

import numpy as np
import pytest

from canon.errors import Unsupported
from canon.handlers.paddle import quantization
from canon.primitives.activation import HardSwish
from canon.primitives.conv import Conv
from tests.support.graphs import assert_computes, build, kinds

WEIGHT = np.arange(-90, 90, 15, dtype=np.float32).reshape(4, 3)


def const(b, value):
    return b.create_const(value, "float32")


def stored(graph):
    """The dtypes of the constants that are more than vectors."""
    constants = [value.constant for node in graph.ordered() for value in node.outputs]
    return [array.dtype.name for array in constants if array is not None and array.ndim > 1]


def test_a_linear_pair_is_two_ops_with_one_step():
    def model(b, x):
        operands = const(b, [2.3]), None, None, None
        codes = quantization.quantize_linear(b, x, *operands, quant_axis=-1)
        return quantization.dequantize_linear(b, codes, *operands, quant_axis=-1)

    graph = build(model, x="float32[n, 4]")
    assert kinds(graph) == ["Quantize", "Dequantize"]
    assert len({node.inputs[1] for node in graph.ordered() if node.is_computation}) == 1


def test_float_weights_that_the_model_rounds_are_stored_as_int8():
    graph = build(
        lambda b, x: (
            x @ quantization.quantize_by_measured_scale(b, const(b, WEIGHT / 7), restores=True, quant_axis=1)[0]
        ),
        x="float32[n, 4]",
    )
    assert (kinds(graph), stored(graph)) == (["Dequantize", "MatMul"], ["int8"])


@pytest.mark.parametrize("kind", ["MatMul", "Conv"])
def test_a_layer_on_bare_codes_gets_pairs_and_int8_weights(kind):
    def model(b, x):
        codes, scale = quantization.quantize_by_saved_scale(b, x, const(b, [2.3]), restores=False, round_type=0)
        if kind == "Conv":
            conv = Conv(strides=(1,), pads=(0, 0), dilations=(1,))
            y = b.create_base_op(conv, [codes, const(b, WEIGHT.T[..., None])])
        else:
            y = codes @ const(b, WEIGHT)
        scales, axis = [const(b, [1, 2, 3]), scale], 1 if kind == "Conv" else 2
        return quantization.dequantize_channels(b, y, scales, quant_bits=[8, 8], x_num_col_dims=axis)

    graph = build(model, x="float32[n, 4, 4]")
    assert (sorted(kinds(graph)), stored(graph)) == (sorted(["Quantize", "Dequantize", "Dequantize", kind]), ["int8"])


def test_weights_that_are_not_whole_numbers_are_not_rounded():
    graph = build(
        lambda b, x: x @ quantization.dequantize_max_abs(b, const(b, WEIGHT + 0.5), const(b, [2]), max_range=8),
        x="float32[4, 4]",
    )
    assert_computes(graph, {"x": np.eye(4, dtype=np.float32)}, [(WEIGHT + 0.5) / 4])


@pytest.mark.parametrize("bits", [4, 8, 12, 16])
def test_every_half_rounds_away_from_zero(bits):
    top = 2 ** (bits - 1) - 1
    halves = np.arange(-top - 2, top + 2, dtype=np.float32) + 0.5
    graph = build(
        lambda b, x: quantization.quantize_by_saved_scale(b, x, const(b, [top]), restores=False, bit_length=bits)[0],
        x="float32[n]",
    )
    assert_computes(graph, {"x": halves}, [np.clip(halves + np.sign(halves) / 2, -top, top)], opsets=(11, 17, 21))


def test_zeros_measure_a_scale_of_zero_and_stay_zeros():
    graph = build(
        lambda b, x: quantization.quantize_by_measured_scale(b, x, restores=True, quant_axis=None), x="float32[n]"
    )
    assert_computes(graph, {"x": np.zeros(3, np.float32)}, [np.zeros(3, np.float32), np.zeros(1, np.float32)])


@pytest.mark.parametrize("attribute", [{"qmax": 448}, {"bit_length": 32}, {"is_test": False}])
def test_what_is_not_honoured_is_named(attribute):
    with pytest.raises(Unsupported, match=next(iter(attribute))):
        build(
            lambda b, x: quantization.quantize_linear(b, x, const(b, [1]), None, None, None, **attribute),
            x="float32[1]",
        )


@pytest.mark.parametrize(("scale", "clamped", "code"), [(0.25, True, -127), (3.0, False, -16)])
def test_the_clamp_goes_only_where_the_activation_cannot_reach_it(scale, clamped, code):
    def model(b, x):
        return quantization.quantize_by_saved_scale(
            b, b.create_base_op(HardSwish, [x]), const(b, [scale]), restores=False
        )[0]

    graph = build(model, x="float32[1]")
    assert ("Clip" in kinds(graph)) == clamped
    assert_computes(graph, {"x": np.float32([-1.5])}, [np.float32([code])])
