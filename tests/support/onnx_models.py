"""Small ONNX models for tests, in ONNX's own text form, and the check that canon computes what they mean."""

import tempfile
from pathlib import Path

import onnx
import onnx.parser
from onnx import numpy_helper

import canon
from tests.support.graphs import assert_same, onnx_runner, random_feeds


def parse(graph, opset=17, functions="", **weights):
    """`graph` reads "(float[n, 3] x) => (float[n, 3] y) { y = Relu(x) }". Each keyword is an initializer."""
    domains = f'"": {opset}, "com.microsoft": 1, "local": 1'
    model = onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{domains}]> main {graph} {functions}")
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in weights.items())
    return model


def canonical(model):
    return canon.canonicalize(canon.load(model.SerializeToString()))


def original(model, feeds):
    """Give onnxruntime's answer, with its optimizer off."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"]).run(None, feeds)


def converted(model, **options):
    """Give a function that runs canon's file on onnxruntime."""
    with tempfile.TemporaryDirectory() as scratch:
        canon.convert(model.SerializeToString(), Path(scratch, "model.onnx"), **options)
        return onnx_runner(Path(scratch, "model.onnx"))


def assert_converts(model, *runs, want=None, rtol=None, atol=None):
    """The interpreter and canon's file give `want`, or else what the original gives. The feeds default to random."""
    graph, run = canonical(model), converted(model)
    for feeds in runs or [random_feeds(graph)]:
        expected = original(model, feeds) if want is None else want
        assert_same(canon.run(graph, feeds), expected, rtol, atol)
        assert_same(run(feeds), expected, rtol, atol)
