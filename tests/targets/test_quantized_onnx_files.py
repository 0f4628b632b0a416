"""Files from onnxruntime's own quantizer stay small, run on integers, and give the same answers."""

import collections
import platform
import shutil
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
from onnxruntime import quantization

import canon
from canon.runtimes.openvino import OpenVino
from tests.support.graphs import assert_same, kinds
from tests.support.onnx_models import canonical, converted, original, parse
from tests.support.onnx_ops import codes, floats, one_op

NETWORK = """(float[1, 8, 10, 10] x) => (float[1, 16] y) {
    a = Conv <pads = [1, 1, 1, 1]> (x, kernel, bias)
    b = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (a)
    c = Flatten(b)
    d = MatMul(c, matrix)
    y = Add(d, shift)
}"""
FEEDS = {"x": floats(1, 8, 10, 10)}
STATIC = {
    "pairs": {"per_channel": True},
    "operators": {"quant_format": quantization.QuantFormat.QOperator, "activation_type": quantization.QuantType.QUInt8},
}


class Samples(quantization.CalibrationDataReader):
    def __init__(self):
        self.feeds = iter([FEEDS])

    def get_next(self):
        return next(self.feeds, None)


def quantized(form, folder):
    """Weights of 7 bits, on which the original is right on every processor."""
    model = parse(
        NETWORK, kernel=floats(16, 8, 3, 3), bias=floats(16), shift=floats(16, seed=1), matrix=floats(400, 16)
    )
    source, path = folder / "float.onnx", folder / "int8.onnx"
    onnx.save(model, source)
    if form == "dynamic":
        quantization.quantize_dynamic(source, path, reduce_range=True)
    else:
        quantization.quantize_static(source, path, Samples(), reduce_range=True, **STATIC[form])
    return onnx.load(path)


def kernels(model, folder):
    """Convert a model, and count the ops that onnxruntime runs."""
    canon.convert(model.SerializeToString(), folder / "out.onnx")
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(folder / "optimized.onnx")
    onnxruntime.InferenceSession(folder / "out.onnx", options, ["CPUExecutionProvider"])
    return collections.Counter(node.op_type for node in onnx.load(folder / "optimized.onnx").graph.node)


@pytest.mark.parametrize(
    ("form", "kernel"), [("pairs", "QLinearConv"), ("operators", "QLinearConv"), ("dynamic", "DynamicQuantizeMatMul")]
)
def test_on_onnxruntime(form, kernel, tmp_path):
    model = quantized(form, tmp_path)
    assert kernels(model, tmp_path)[kernel] == 1
    assert (tmp_path / "out.onnx").stat().st_size < model.ByteSize() + 2000  # As floats, the weights would add 22 kB.
    assert_same(converted(model)(FEEDS), original(model, FEEDS), atol=0.01)  # One step of the result.


@pytest.mark.parametrize("form", STATIC)
def test_litert_gets_int8_operators(form, tmp_path):
    litert = pytest.importorskip("ai_edge_litert.interpreter")
    model = quantized(form, tmp_path)
    canon.convert(model.SerializeToString(), tmp_path / "out.tflite")
    interpreter = litert.Interpreter(str(tmp_path / "out.tflite"))
    dtypes = {tensor["index"]: tensor["dtype"] for tensor in interpreter.get_tensor_details()}
    on_codes = {op["op_name"] for op in interpreter._get_ops_details() if dtypes[op["inputs"][0]] == np.int8}
    assert {"CONV_2D", "MAX_POOL_2D", "FULLY_CONNECTED"} <= on_codes
    assert_same(list(interpreter.get_signature_runner()(**FEEDS).values()), original(model, FEEDS), atol=0.01)


def test_the_dynamic_form_needs_no_integers(tmp_path):
    graph = canon.optimize(canonical(model := quantized("dynamic", tmp_path)))
    assert kinds(graph).count("DynamicRounding") == 2
    assert not {"IntegerProduct", "DynamicQuantize", "Cast"} & set(kinds(graph))
    assert_same(canon.run(graph, FEEDS), original(model, FEEDS))


@pytest.mark.parametrize("target", ["tensorrt", "standard"])
@pytest.mark.parametrize("form", [*STATIC, "dynamic"])
def test_on_other_targets(form, target, tmp_path):
    model = quantized(form, tmp_path)
    canon.convert(model.SerializeToString(), tmp_path / "out.onnx", target=target)
    assert_same(original(onnx.load(tmp_path / "out.onnx"), FEEDS), original(model, FEEDS), atol=0.01)


@pytest.mark.parametrize("target", ["tensorrt", "rknn"])
def test_a_table_of_codes_where_none_can_be_looked_up(target, tmp_path):
    text = "(int64[1, 3] ids) => (float[1, 3, 64] y) { q = Gather(table, ids) y = DequantizeLinear(q, s, z) }"
    model = parse(text, table=codes("uint8", 99, 64), s=np.array(0.1, "float32"), z=np.array(120, "uint8"))
    canon.convert(model.SerializeToString(), tmp_path / "out.onnx", target=target)
    feeds = {"ids": np.array([[0, 98, 7]])}
    assert_same(original(onnx.load(tmp_path / "out.onnx"), feeds), original(model, feeds))


def test_a_scale_that_is_not_the_codes_own_is_kept():
    text = """(float[2, 8] x) => (float[2, 4] y) {
        q, s, z = DynamicQuantizeLinear(x)
        sums = MatMulInteger(q, w, z)
        real = Cast <to = 1> (sums)
        factor = Mul(s, by_row)
        y = Mul(real, factor)
    }"""
    model, feeds = parse(text, w=codes("uint8", 8, 4), by_row=floats(2, 1)), {"x": floats(2, 8)}
    assert "IntegerProduct" in kinds(canon.optimize(canonical(model)))
    assert_same(converted(model)(feeds), original(model, feeds))


def test_4_bit_weights_stay_packed(tmp_path):
    operands = floats(3, 256), codes("uint8", 256, 8, 16), floats(256, 8)
    model, _ = one_op("com.microsoft.MatMulNBits", *operands, K=256, N=256, block_size=32)
    assert kernels(model, tmp_path) == {"MatMulNBits": 1}
    assert (tmp_path / "out.onnx").stat().st_size < 1.02 * model.ByteSize()


@pytest.mark.skipif(not OpenVino.is_installed(), reason="needs OpenVINO")
def test_4_bit_weights_are_multiplied_in_float32_on_openvino(tmp_path):
    text = """(float[1, 16, 384] x) => (float[1, 16, 384] y) {
        h = com.microsoft.MatMulNBits <K = 384, N = 384, block_size = 32> (x, w, s)
        y = com.microsoft.MatMulNBits <K = 384, N = 384, block_size = 32> (h, w, s)
    }"""
    model, feeds = parse(text, w=codes("uint8", 384, 12, 16), s=floats(384, 12) / 99), {"x": floats(1, 16, 384)}
    canon.convert(model.SerializeToString(), tmp_path / "out.onnx", target="openvino")
    assert_same(OpenVino(tmp_path / "out.onnx").run(feeds), original(model, feeds))


def test_a_small_table_in_blocks_on_tensorrt(tmp_path):
    text = "(int64[3] ids) => (float[3, 512] y) { y = com.microsoft.GatherBlockQuantized(table, ids, s) }"
    model, feeds = parse(text, table=codes("uint8", 2, 256), s=floats(2, 4)), {"ids": np.array([1, 0, 1])}
    canon.convert(model.SerializeToString(), tmp_path / "out.onnx", target="tensorrt")
    assert_same(original(onnx.load(tmp_path / "out.onnx"), feeds), original(model, feeds))


X, W = np.full((8, 64), 255, "uint8"), np.full((64, 32), 127, "int8")
ONE, UNSIGNED, SIGNED = np.float32(1), np.uint8(0), np.int8(0)
LARGEST_SUMS = {
    "weights": one_op("MatMulInteger", X, W),
    "two_inputs": one_op("MatMulInteger", X, W, fed=2),
    "dynamic": one_op("com.microsoft.DynamicQuantizeMatMul", X.astype("float32"), W, ONE / 2),
    "static": one_op("QLinearMatMul", X, ONE, UNSIGNED, W, ONE, SIGNED, np.float32(2**13), UNSIGNED),
    "static_inputs": one_op("com.microsoft.MatMulIntegerToFloat", X, W, ONE, ONE, fed=2),
    "signed_inputs": one_op("MatMulInteger", X.view("int8") * -127, W, fed=2),
}
RUN = """
import sys, numpy as np, onnxruntime
for path in sys.argv[1:]:
    np.save(path + ".npy", onnxruntime.InferenceSession(path).run(None, dict(np.load(path + ".npz")))[0])
"""


def test_a_choice_of_weights_costs_nothing_at_run_time(tmp_path):
    assert kernels(LARGEST_SUMS["dynamic"][0], tmp_path) == {"DynamicQuantizeMatMul": 1}


def test_a_choice_of_weights_leaves_nothing_to_fold_in_its_branches(tmp_path):
    """onnxruntime 1.24 to 1.27 could not load the file."""
    canon.convert(LARGEST_SUMS["dynamic"][0].SerializeToString(), tmp_path / "m.onnx")
    (choice,) = [node for node in onnx.load(tmp_path / "m.onnx").graph.node if node.op_type == "If"]
    assert [len(branch.g.node) for branch in choice.attribute] == [1, 1]


@pytest.mark.skipif(
    platform.machine() != "x86_64" or not shutil.which("qemu-x86_64-static"), reason="needs QEMU on x86"
)
def test_no_sum_saturates_without_vnni(tmp_path):
    for name, (model, feeds) in LARGEST_SUMS.items():
        canon.convert(model.SerializeToString(), tmp_path / f"{name}.onnx")
        np.savez(tmp_path / f"{name}.onnx.npz", **feeds)
    onnx.save(LARGEST_SUMS["weights"][0], tmp_path / "original.onnx")
    np.savez(tmp_path / "original.onnx.npz", x0=X)
    command = ["qemu-x86_64-static", "-cpu", "Haswell", sys.executable, "-c", RUN, *tmp_path.glob("*.onnx")]
    subprocess.run(command, check=True, capture_output=True)
    assert np.load(tmp_path / "original.onnx.npy").max() < 64 * 255 * 127
    for name, (model, feeds) in LARGEST_SUMS.items():
        assert_same([np.load(tmp_path / f"{name}.onnx.npy")], canon.run(canonical(model), feeds))
