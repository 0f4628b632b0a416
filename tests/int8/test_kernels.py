"""What onnxruntime makes of an int8 file, once its optimizer has fused it."""

from collections import Counter

import numpy as np
import onnx
import onnxruntime
import pytest

import canon
from canon.passes.int8.quantizer import Quantizer
from canon.pipeline.precision.trials import Trials
from canon.primitives.quantize import Quantize
from canon.targets.onnxruntime.quantized import CPU_SCHEME, SCHEME
from tests.int8.models import (
    BLOCKS,
    constant,
    conv,
    even,
    gelu,
    graph_of,
    hard_swish,
    layer,
    relative_error,
    samples_for,
    swish,
    uneven,
)
from tests.support.graphs import onnx_runner

MOVES = {"Transpose", "Reshape", "Concat", "Expand", "Shape", "Gather", "Clip"}


def fused_ops(function, tmp_path, scheme=CPU_SCHEME, image="float32[n, 4, 24, 24]", **options):
    graph = graph_of(function, image)
    quantizer = Quantizer(graph, scheme, samples_for(graph))
    path = canon.convert(quantizer.corrected(quantizer.layers), tmp_path / "model.onnx", **options).output
    (feeds,) = samples_for(graph, 1, first=100)
    assert relative_error(onnx_runner(path)(feeds), canon.run(graph, feeds)) < 0.06
    settings = onnxruntime.SessionOptions()
    settings.optimized_model_filepath, settings.log_severity_level = str(tmp_path / "fused.onnx"), 3
    onnxruntime.InferenceSession(str(path), settings)
    return Counter(node.op_type for node in onnx.load(tmp_path / "fused.onnx").graph.node)


def in_float(ops):
    return {op: count for op, count in ops.items() if not op.startswith("QLinear") and op not in MOVES}


@pytest.mark.parametrize("block", ["hard_swish", "relu", "squeeze_excite", "residual_gate"])
def test_a_file_for_a_device_stays_on_integers_from_end_to_end(block, tmp_path):
    ops = fused_ops(BLOCKS[block], tmp_path, SCHEME, optimize=False)
    assert in_float(ops) == {"QuantizeLinear": 1, "DequantizeLinear": 1}


@pytest.mark.parametrize("opset", [13, 21])
@pytest.mark.parametrize("activation", [hard_swish, swish, gelu])
@pytest.mark.parametrize(("block", "layers"), [(even, 3), (uneven, 5)])
def test_only_uneven_channels_cost_layers_for_the_gate_and_the_shift(block, layers, activation, opset, tmp_path):
    ops = fused_ops(lambda b, x: block(b, x, activation), tmp_path, opset=opset)
    assert ops["QLinearConv"] == layers and in_float(ops) == {"QuantizeLinear": 1, "DequantizeLinear": 1}


def test_an_equalized_gelu_may_stay_in_float():
    graph = graph_of(lambda b, x: uneven(b, x, gelu))
    quantizer, (feeds,) = Quantizer(graph, CPU_SCHEME, samples_for(graph)), samples_for(graph, 1, first=100)
    for node in quantizer.layers:
        assert relative_error(canon.run(quantizer.quantized([node]), feeds), canon.run(graph, feeds)) < 0.06


def test_pools_and_upsampling_use_the_fast_kernels(tmp_path):
    ops = fused_ops(BLOCKS["pyramid"], tmp_path, image="float32[1, 4, 12, 12]")
    assert in_float(ops) == {"QuantizeLinear": 1, "DequantizeLinear": 1}
    assert "QLinearAveragePool" not in ops and ops["Transpose"] <= 3


@pytest.mark.parametrize("block", ["squeeze_excite", "residual_gate"])
def test_a_gate_is_worked_out_in_float_and_applied_on_integers(block, tmp_path):
    ops = fused_ops(BLOCKS[block], tmp_path)
    assert ops["QLinearGlobalAveragePool"] == 1 and ops["QLinearMul"] and ops["QuantizeLinear"] == 2


def test_a_last_dense_layer_is_on_integers_despite_its_bias(tmp_path):
    def dense(b, x):
        return b.create_gemm(x, b.create_const(constant(b, 32, 10)), b.create_const(constant(b, 10)))

    assert fused_ops(dense, tmp_path, image="float32[n, 32]")["QGemm"] == 1


def test_a_loud_channel_in_a_gate_does_not_spoil_it():
    def gated(b, x):
        x = conv(b, x, 16, 3)
        means = b.reduce("mean", x, [2, 3], keepdims=True)
        squeezed = b.relu(layer(b, means, constant(b, 4, 16, 1, 1), [300, 1, 1, 1]))
        weight = constant(b, 16, 4, 1, 1)
        return conv(b, x * b.sigmoid(layer(b, squeezed, weight, -300 * weight[:, 0].ravel())), 8, 1)

    graph = graph_of(gated)
    quantizer, (feeds,) = Quantizer(graph, CPU_SCHEME, samples_for(graph)), samples_for(graph, 1, first=100)
    assert relative_error(canon.run(quantizer.corrected(quantizer.layers), feeds), canon.run(graph, feeds)) < 0.04


def test_each_channel_gets_its_own_scale_before_any_layer_goes_to_float(tmp_path, monkeypatch):
    """The last layer reads only the quiet channels, which the layer before it cannot know."""

    def quiet_ones_matter(b, x):
        gains = np.repeat([1, 20], 8).reshape(-1, 1, 1, 1)
        x = hard_swish(b, layer(b, x, constant(b, 16, 4, 1, 1) * gains))
        x = layer(b, x, constant(b, 16, 1, 3, 3), groups=16)
        return layer(b, x, constant(b, 8, 16, 1, 1) * (gains == 1).reshape(1, -1, 1, 1))

    monkeypatch.setattr(Trials, "times", lambda trials, graph, *rest: (0.5 if graph.nodes_of(Quantize) else 1, 1))
    graph = graph_of(quiet_ones_matter)
    for goal, layers in [(0.5, 3), (0.997, 4)]:
        report = canon.convert(graph, tmp_path / "a.onnx", int8=samples_for(graph, 40), int8_agreement=goal)
        assert (report.int8.mode, report.int8.float_layers) == ("static", ())
        assert [node.op_type for node in onnx.load(report.output).graph.node].count("Conv") == layers


def test_a_profile_gets_codes_only_in_pairs(tmp_path):
    (profile := tmp_path / "board.toml").write_text(
        'version = 2\ntarget = "onnxruntime"\nlacks = []\nfixed_sizes = false\n'
    )
    graph = graph_of(lambda b, x: BLOCKS["pyramid"](b, even(b, x)))

    def reads_bare_codes(target):
        asked = {"int8": samples_for(graph), "int8_mode": "static", "int8_agreement": 0.5}
        nodes = onnx.load(canon.convert(graph, tmp_path / "a.onnx", target=target, **asked).output).graph.node
        codes = {node.output[0] for node in nodes if node.op_type == "QuantizeLinear"}
        return any(node.op_type != "DequantizeLinear" and codes.intersection(node.input) for node in nodes)

    assert reads_bare_codes("onnxruntime") and not reads_bare_codes(str(profile))
