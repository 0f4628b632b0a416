"""ONNX by the specification alone, run on the specification's own evaluator."""

import random

import numpy as np
import onnx
import pytest

import canon
from canon.primitives.detection_roi import RoiAlign
from canon.primitives.random import Random
from tests.support.cases import single_op_names
from tests.support.graphs import build
from tests.sweep.judging import Judge

# onnx.reference cannot run these.
BEYOND_THE_EVALUATOR = ("rnn.", "roi_pool.", "conv2d_transpose.groups", "depthwise_conv2d_transpose.")


def op_types(graph, folder, **options):
    canon.convert(graph, folder / "model.onnx", **options)
    onnx.checker.check_model(folder / "model.onnx", full_check=True)
    return [node.op_type for node in onnx.load(folder / "model.onnx").graph.node]


@pytest.mark.skipif(onnx.__version__.startswith("1.18."), reason="its evaluator gets some grouped convolutions wrong")
@pytest.mark.parametrize("opset", [None, 23])
def test_a_share_of_the_cases_gives_paddles_answer(single_ops, opset):
    names = [name for name in single_op_names() if not name.partition("/")[2].startswith(BEYOND_THE_EVALUATOR)]
    with Judge("standard", dynamic=True, opset=opset) as judge:
        outcomes = {name: judge(single_ops / name) for name in random.Random(opset or 0).sample(names, 100)}
    assert {name: outcome for name, outcome in outcomes.items() if outcome[0] != "pass"} == {}


def test_it_takes_none_of_onnxruntimes_detours(tmp_path):
    graph = build(lambda b, x, v: b.relu(x @ v), x="float64[2, 3]", v="float64[3]")
    assert op_types(graph, tmp_path, target="standard") == ["MatMul", "Relu"]
    assert "Relu" not in op_types(graph, tmp_path)


def test_it_has_the_ops_whose_kernels_onnxruntime_lacks(tmp_path):
    def model(b, x, boxes):
        pooled = b.create_base_op(RoiAlign, [x, boxes, b.create_const([0])], bins=(2, 2))
        return pooled + b.create_base_op(
            Random, [b.size_tensor([2])], distribution="uniform", dtype=np.dtype("float32")
        )

    graph = build(model, x="float32[1, 1, 8, 8]", boxes="float32[1, 4]")
    assert {"RoiAlign", "RandomUniformLike"} <= set(op_types(graph, tmp_path, target="standard", opset=22))
