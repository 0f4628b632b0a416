"""ONNX for NVIDIA's TensorRT, by its parser's documented rules."""

from __future__ import annotations

from pathlib import Path

from canon import registry
from canon.legalization.passes import graph_pass, legalize, tidy
from canon.legalization.sigmoid_tails import keep_sigmoid_tails
from canon.legalization.target import OnnxTarget
from canon.passes.int8.scheme import LAYERS, Scheme
from canon.runtimes.onnxruntime import AsWritten
from canon.targets.tensorrt.rules import RULES, TensorRtWriter, round_in_floats
from canon.targets.tensorrt.trtexec import suggest_trtexec


@registry.target("tensorrt")
class TensorRt(OnnxTarget):
    """ONNX for TensorRT 10 and 11, by its documented rules. It was not run on a GPU."""

    name = "tensorrt"
    profile_file = Path(__file__).with_name("tensorrt.toml")
    onnx_writer = TensorRtWriter
    rules = RULES
    passes = (keep_sigmoid_tails, graph_pass(round_in_floats), legalize, tidy, suggest_trtexec)
    runtime = AsWritten
    stands_in_for = "TensorRT 10.1, with no GPU"
    # Its quantizers have no zero point. It wants them ahead of layers only, and fuses what lies between by itself.
    int8_scheme = Scheme(symmetric=True, float_results=LAYERS, between_layers=frozenset())
