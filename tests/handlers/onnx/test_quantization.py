"""Quantizers, and ops on codes. Steps are powers of two, so that no sum is rounded and no code can flip."""

import ml_dtypes
import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

from canon.errors import CompileError
from tests.support.onnx_models import assert_converts, canonical, parse
from tests.support.onnx_ops import check, codes, floats, one_op

MS = "com.microsoft."


def steps(*shape):
    return np.asarray(2.0 ** codes("int64", *shape, low=-7, high=-4), "float32")


def grid(dtype, step=2.0**-5, zero=9):
    return np.float32(step), np.array(zero, dtype)


def check_by_reference(op, *operands, **settings):
    model, feeds = one_op(op, *operands, **settings)
    assert_converts(model, feeds, want=ReferenceEvaluator(model).run(None, feeds))


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint16"])
@pytest.mark.parametrize(
    ("shape", "attributes"),
    [((), {}), ((1,), {}), ((5,), {}), ((6,), {"axis": -1}), ((2, 3, 6), {"block_size": 2})],
)
def test_granularities(dtype, shape, attributes):
    scale, zero = steps(*shape), codes(dtype, *shape, high=100)
    check("QuantizeLinear", floats(2, 5, 6) * 9, scale, zero, **attributes)
    for fed in (0, 1, 3):
        check("DequantizeLinear", codes(dtype, 2, 5, 6), scale, zero, fed=fed, **attributes)


@pytest.mark.parametrize(("domain", "opset"), [("", 10), ("", 13), (MS, 11)])
def test_older_forms(domain, opset):
    check(f"{domain}QuantizeLinear", floats(2, 5), steps(), opset=opset)
    check(f"{domain}DequantizeLinear", codes("int8", 2, 5), steps(), opset=opset)


def test_the_dtypes_of_results_may_be_attributes():
    check("QuantizeLinear", floats(2, 5), steps(), output_dtype=3)
    check_by_reference("DequantizeLinear", codes("int8", 2, 5), steps(), output_dtype=10, opset=23)


def test_an_int32_bias_becomes_floats():
    model, feeds = one_op("DequantizeLinear", codes("int32", 5, high=10**6), steps(5), fed=0, axis=0)
    assert canonical(model).outputs[0].is_constant
    assert_converts(model, feeds)


@pytest.mark.parametrize("name", ["int4", "uint4", "int2", "uint2", "float4_e2m1fn", "float8_e4m3fn", "float8_e5m2"])
@pytest.mark.parametrize(("shape", "attributes"), [((3,), {}), ((3, 3), {"axis": 0, "block_size": 4})])
def test_narrow_weights(name, shape, attributes):
    dtype = getattr(ml_dtypes, name)
    low = 0 if name.startswith("u") else -2
    weight = codes("int8", 10, 3, low=low, high=low + 4).astype(dtype)
    zero = codes("int8", *shape, high=2).astype(dtype) if "int" in name else None
    check_by_reference("DequantizeLinear", weight, steps(*shape), zero, fed=0, opset=25, **attributes)


@pytest.mark.parametrize("name", ["int4", "uint4", "int2", "float8_e4m3fn"])
def test_narrow_round_trips(name):
    text = "(float[n, 9] x) => (float[n, 9] y) { q = QuantizeLinear(x, s, z) y = DequantizeLinear(q, s, z) }"
    is_integer = "int" in name
    step, zero = (
        np.array(2**-3 if is_integer else 2**-9, "float32"),
        np.array(int(is_integer), getattr(ml_dtypes, name)),
    )
    model, feeds = parse(text, 25, s=step, z=zero), {"x": floats(3, 9)}
    assert_converts(model, feeds, want=ReferenceEvaluator(model).run(None, feeds))


@pytest.mark.parametrize("x", [floats(3, 7), np.abs(floats(3, 7)), -np.abs(floats(3, 7)), floats(3, 7) * 0])
def test_dynamic_quantize(x):
    check("DynamicQuantizeLinear", x, results=3, opset=11)


@pytest.mark.parametrize("x", ["uint8", "int8"])
@pytest.mark.parametrize("w", ["uint8", "int8"])
def test_integer_products(x, w):
    for zeros in [(), (codes(x), codes(w)), (codes(x, 1), codes(w, 4))]:
        check_by_reference("MatMulInteger", codes(x, 2, 3, 8), codes(w, 8, 4), *zeros, opset=10)
    operands = codes(x, 2, 4, 5, 5), codes(w, 4, 2, 3, 3), codes(x), codes(w, 4)
    check_by_reference("ConvInteger", *operands, pads=[1, 0, 1, 2], group=2)


def test_a_zero_point_for_each_row():
    x, w, zeros = codes("uint8", 3, 3), codes("uint8", 3, 4), codes("uint8", 3)
    check("MatMulInteger", x, w, zeros, want=[(x.astype("int32") - zeros[:, None]) @ w])


def weight(*shape, axis=None):
    """Seven bits, on which onnxruntime's own kernels are right on every processor."""
    channels = () if axis is None else (shape[axis],)
    return codes("int8", *shape, low=-64, high=64), steps(*channels), np.zeros(channels, "int8")


def data(*shape, **settings):
    return codes("uint8", *shape), *grid("uint8", **settings)


OUT, BIAS = grid("uint8", 2.0**-3, 120), codes("int32", 4, low=-999, high=999)
WINDOW = {"kernel_shape": [3, 3], "pads": [1, 1, 1, 1], "strides": [2, 2]}
ON_CODES = {
    "QLinearConv": ([*data(2, 3, 6, 6), *weight(4, 3, 3, 3, axis=0), *OUT, BIAS], WINDOW),
    f"{MS}QLinearConv": ([*data(2, 6, 6, 3), *weight(4, 3, 3, 3), *OUT], {"channels_last": 1}),
    "QLinearMatMul": ([*data(2, 3, 8), *weight(8, 4, axis=1), *OUT], {}),
    f"{MS}QGemm": ([*data(3, 8), *weight(4, 8, axis=0), BIAS, *OUT], {"transB": 1, "alpha": 0.5}),
    f"{MS}QLinearAdd": ([*data(3, 8), *data(8, step=2.0**-6), *grid("uint8", 2.0**-6)], {}),
    f"{MS}QLinearMul": ([*data(3, 8), *data(8), *OUT], {}),
    f"{MS}QLinearSigmoid": ([*data(3, 8), *grid("uint8", 2.0**-8, 0)], {}),
    f"{MS}QLinearLeakyRelu": ([*data(3, 8, zero=128), *OUT], {"alpha": 0.25}),
    f"{MS}QLinearAveragePool": ([*data(2, 6, 6, 3), *grid("uint8", 0.0437)], {**WINDOW, "channels_last": 1}),
    f"{MS}QLinearGlobalAveragePool": ([*data(2, 3, 5, 5), *OUT], {}),
    f"{MS}QLinearWhere": ([floats(3, 8) > 0, *data(3, 8), *data(8, zero=3), *OUT], {}),
    f"{MS}QLinearConcat": ([*OUT, *data(3, 8), *data(3, 2, step=0.5)], {"axis": 1, "fed": 0}),
    f"{MS}MatMulIntegerToFloat": (
        [codes("uint8", 3, 8), weight(8, 4)[0], steps(), steps(4), codes("uint8"), None, floats(4)],
        {},
    ),
    f"{MS}DynamicQuantizeMatMul": ([floats(2, 3, 8), *weight(8, 4, axis=1), floats(4)], {}),
}


@pytest.mark.parametrize("op", ON_CODES)
def test_ops_on_codes(op):
    operands, attributes = ON_CODES[op]
    check(op, *operands, **attributes)


def test_gemm_gives_floats_without_a_scale():
    check(f"{MS}QGemm", *data(8, 3), *weight(8, 4), BIAS, transA=1)


def test_softmax_and_mean():
    x, step, zero = data(3, 8)
    real = (x - zero.astype("float32")) * step
    powers = np.exp(real)
    softmax = np.rint(powers / powers.sum(1, keepdims=True) * 256).astype("uint8")
    model, feeds = one_op(f"{MS}QLinearSoftmax", x, step, zero, *grid("uint8", 2.0**-8, 0), axis=1)
    model.graph.node[0].attribute.add(name="opset", i=13, type=2)
    assert_converts(model, feeds, want=[softmax])
    mean = (np.rint(real.mean(1) * 8) + 120).astype("uint8")
    check(f"{MS}QLinearReduceMean", x, step, zero, *OUT, axes=[1], keepdims=0, want=[mean])


@pytest.mark.parametrize("shape", [(2,), (2, 16)])
def test_dynamic_lstm(shape):
    """The state is not rounded, so the results differ by a part of one of its steps."""
    scale, zero = steps(*shape) / 4, np.zeros(shape, "int8")
    operands = [floats(5, 3, 6), weight(2, 6, 16)[0], weight(2, 4, 16)[0], floats(2, 32), *[None] * 4]
    attributes = {"hidden_size": 4, "direction": "bidirectional", "results": 3, "tolerance": 2e-3}
    check(f"{MS}DynamicQuantizeLSTM", *operands, scale, zero, scale, zero, **attributes)


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("zeros", ["none", "packed"])
@pytest.mark.parametrize("x", [floats(3, 40), floats(2, 3, 40)])
def test_n_bits(bits, zeros, x):
    zero = codes("uint8", 5 * -(-3 * bits // 8)) if zeros == "packed" else None
    operands = x, codes("uint8", 5, 3, 2 * bits), steps(15), zero, None, floats(5)
    check(f"{MS}MatMulNBits", *operands, K=40, N=5, bits=bits, block_size=16)


@pytest.mark.parametrize("others", [[floats(5, 3)], [None, codes("int32", 48, high=3)]])
def test_n_bits_with_float_zero_points_or_groups(others):
    check(f"{MS}MatMulNBits", floats(3, 48), codes("uint8", 5, 3, 8), steps(5, 3), *others, K=48, N=5, block_size=16)


@pytest.mark.parametrize("kind", [0, 1])
def test_bnb4(kind):
    check(f"{MS}MatMulBnb4", floats(3, 21), codes("uint8", 53), steps(7), K=21, N=5, block_size=16, quant_type=kind)


@pytest.mark.parametrize("has_zeros", [False, True])
@pytest.mark.parametrize(
    ("table", "scales", "zeros", "attributes"),
    [
        (codes("uint8", 6, 24), (6, 3), codes("uint8", 6, 2), {}),
        (codes("uint8", 6, 40), (6, 3), codes("uint8", 6, 3), {"bits": 8}),
        (codes(ml_dtypes.int4, 6, 40), (6, 3), codes(ml_dtypes.int4, 6, 3), {}),
        (codes(ml_dtypes.uint4, 20, 4), (2, 4), codes(ml_dtypes.uint4, 2, 4), {"quantize_axis": 0}),
    ],
)
def test_gather_blocks(table, scales, zeros, attributes, has_zeros):
    operands = table, np.array([[0, 5, -2], [99, 1, -99]]), steps(*scales), zeros if has_zeros else None
    model, feeds = one_op(f"{MS}GatherBlockQuantized", *operands, fed=0, block_size=16, **attributes)
    assert_converts(model, feeds)


@pytest.mark.parametrize(
    ("name", "length"),
    {"q4_0": 18, "q4_1": 20, "q5_0": 22, "q5_1": 24, "q8_0": 34, "q8_1": 36, "iq4_nl": 18, "mxfp4": 17}.items(),
)
def test_gguf(name, length):
    blocks = codes("uint8", 6, length)
    blocks[:, :4] &= 0xBF  # Finite scales.
    check_by_reference("DequantizePacked", blocks.ravel(), format=f"gguf:{name}", shape=[3, 64], opset=29)


def test_other_gguf_formats_are_refused():
    model, _ = one_op("DequantizePacked", codes("uint8", 66), format="gguf:iq2_xxs", shape=[256], opset=29)
    with pytest.raises(CompileError, match="quantize to one of gguf:q4_0"):
        canonical(model)


@pytest.mark.parametrize("attributes", [{"bits": 3}, {"radix": 3, "group_size": 5}])
def test_pack_and_unpack(attributes):
    check_by_reference("Pack", codes("uint8", 2, 7, high=3), opset=29, **attributes)
    check_by_reference(
        "Unpack", codes("uint8", 2, 2, high=243), np.array(5 if "bits" in attributes else 7), opset=29, **attributes
    )
