import numpy as np
import pytest

import canon
from canon.errors import CompileError, OptionError
from canon.primitives.base import as_tuple
from canon.primitives.conv import ConvTranspose
from canon.primitives.norm import LayerNorm
from canon.primitives.pool import AveragePool
from canon.primitives.quantize import Dequantize, Quantize
from canon.primitives.recurrent import Recurrent
from canon.primitives.shape import Range
from tests.support.cases import ROOT
from tests.support.graphs import build, random_array, random_feeds
from tests.targets.fitting import fitted
from tests.targets.onnx_rules import check_ipu

RNG = np.random.default_rng(0)
INDEX = np.array([[1, -1], [0, 2], [-3, 1]])


def weight(b, *shape, dtype="float32"):
    return b.create_const(random_array(RNG, dtype, shape))


def quantized_layer(b, x):
    scale, zero = b.scalar(0.05, x.dtype), b.scalar(3, np.dtype("int8"))
    x = b.create_base_op(Dequantize, [b.create_base_op(Quantize, [x, scale, zero]), scale, zero])
    return x @ b.create_base_op(Dequantize, [weight(b, 100, 90, dtype="int8"), scale, zero])


def two_way(b, x, *lengths):
    operands = (
        weight(b, 2, 12, 4),
        weight(b, 2, 12, 3),
        weight(b, 2, 24),
        *lengths,
        weight(b, 2, 2, 3),
        weight(b, 2, 2, 3),
    )
    return as_tuple(b.create_base_op(Recurrent, [x, *operands], cell="lstm", padded=bool(lengths)))


def window(b, x, i):
    (start,) = b.integers(i)
    return b.create_base_op(Range, [i, b.scalar(start + 3, i.dtype), b.scalar(1, i.dtype)]), x


GRAPHS = {
    "vectors": (lambda b, x, y: [x @ x, x @ y, b.swap_axes(y, 1, 2) @ x], {"x": "float32[3]", "y": "float32[2, 3, 4]"}),
    "integers": (lambda b, x: x @ b.swap_axes(x, 0, 1), {"x": "int64[2, 3]"}),
    "half": (lambda b, x: x @ x, {"x": "float16[2, 3, 3]"}),
    "gemm": (
        lambda b, x: b.create_gemm(x, weight(b, 5, 3), weight(b, 5), transpose_y=True, alpha=0.5),
        {"x": "float32[2, 3]"},
    ),
    "empty": (lambda b, x, y: [x @ y, b.swap_axes(x, 0, 1) @ x], {"x": "float32[0, 3]", "y": "float32[2, 3, 4]"}),
    "empty reshape": (lambda b, x: b.reshape(x, [5, 0, 2]), {"x": "float32[0, 3]"}),
    "softmax": (lambda b, x: [b.create_softmax(x, axis) for axis in range(3)], {"x": "float32[2, 3, 4]"}),
    "layer norm": (
        lambda b, x: b.create_base_op(LayerNorm, [x, weight(b, 4)], axis=1, epsilon=1e-5),
        {"x": "float32[3, 4]"},
    ),
    "integer extremes": (lambda b, x: [b.maximum(x, 2), b.clip(x, -3, 3), b.relu(x)], {"x": "int32[9]"}),
    "remainder": (lambda b, x: [x % 4, x % -4], {"x": "int64[20]"}),
    "moving clip": (lambda b, x, top: b.clip(x, -1, top), {"x": "float32[9]", "top": "float32[]"}),
    "gather elements": (lambda b, x: b.gather_elements(x, b.create_const(INDEX), 1), {"x": "float32[4, 3]"}),
    "gather rows": (lambda b, x: b.gather_nd(x, b.create_const(INDEX)), {"x": "float32[4, 3, 2]"}),
    "scatter": (lambda b, x: b.scatter_nd(x, b.create_const(INDEX[:2]), weight(b, 2)), {"x": "float32[4, 3]"}),
    "long range": (lambda b, x: x + b.arange(5000), {"x": "int64[1]"}),
    "moving range": (window, {"x": "float32[9]", "i": "int64[]"}),
    "padded average": (
        lambda b, x: b.create_base_op(AveragePool, [x], kernel=(3,), strides=(2,), pads=(1, 2), include_pads=True),
        {"x": "float32[1, 2, 7]"},
    ),
    "dilated deconvolution": (
        lambda b, x: b.create_base_op(
            ConvTranspose, [x, weight(b, 2, 3, 3)], strides=(2,), pads=(0, 1), dilations=(2,), output_padding=(0,)
        ),
        {"x": "float32[1, 2, 7]"},
    ),
    "quantized": (quantized_layer, {"x": "float32[2, 3, 100]"}),
    "two-way LSTM": (two_way, {"x": "float32[5, 2, 4]"}),
    "padded LSTM": (lambda b, x: two_way(b, x, b.create_const([3, 5], "int32")), {"x": "float32[5, 2, 4]"}),
    "branch": (lambda b, x, c: b.cond(c, lambda: [x @ x], lambda: [-x]), {"x": "float32[3, 3]", "c": "bool[]"}),
}


@pytest.mark.parametrize("name", GRAPHS)
def test_keeps_the_rules_and_the_numbers(name, tmp_path):
    function, inputs = GRAPHS[name]
    done = fitted(build(function, **inputs), tmp_path, "ipu", narrow=True)
    check_ipu(done.path)
    done.assert_unchanged()


def test_the_check_can_fail(tmp_path):
    canon.export(build(lambda b, x: x @ x, x="float32[3, 3]"), tmp_path / "plain.onnx", opset=11)
    with pytest.raises(AssertionError, match=r"\[3, 3\] x \[3, 3\]"):
        check_ipu(tmp_path / "plain.onnx")


def test_nothing_is_expanded_even_if_the_model_does_it(tmp_path):
    graph = build(lambda b, x, y: x @ b.expand(y, [6, 3, 4]), x="float32[6, 2, 3]", y="float32[3, 4]")
    done = fitted(graph, tmp_path, "ipu")
    file = check_ipu(done.path)
    assert {node.op_type for node in file.nodes} == {"MatMul", "Reshape"}
    assert [file.shapes[name] for name in file.of_type("MatMul")[0].input] == [[1, 12, 3], [1, 3, 4]]
    done.assert_unchanged(random_feeds(graph))


@pytest.mark.parametrize(
    ("function", "dtype", "reason"),
    [
        (lambda b, x: x @ x, "float64", "no float64"),
        (lambda b, x: x, "float64", "no float64"),
        (lambda b, x: b.nonzero(x), "float32", "depends on the data"),
    ],
)
def test_what_cannot_fit_is_refused(function, dtype, reason, tmp_path):
    with pytest.raises(CompileError, match=reason):
        fitted(build(function, x=f"{dtype}[3, 3]"), tmp_path, "ipu")


def test_a_dynamic_input_is_refused_with_the_flag_that_fixes_it(tmp_path):
    model, output = ROOT / "examples" / "digits" / "model", tmp_path / "digits.onnx"
    with pytest.raises(OptionError, match="--input-shape image=1,1,28,28"):
        canon.convert(model, output, target="ipu", rename={"image": "pixels"})
    canon.convert(model, output, target="ipu", input_shapes={"image": [1, 1, 28, 28]})
    assert len(check_ipu(output).of_type("MatMul")) == 1
