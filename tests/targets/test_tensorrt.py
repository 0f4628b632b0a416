import shlex
import shutil
from pathlib import Path

import onnx
import pytest
from onnx import numpy_helper

import canon
from canon.primitives.detection_nms import NonMaxSuppression
from tests.support.graphs import build, kinds
from tests.targets.fitting import fitted
from tests.targets.quantized import quantized_conv

DIGITS = Path(__file__).parents[2] / "examples" / "digits" / "model"
SIDE_FILE = """
Hpi:
  backend_configs:
    paddle_infer:
      trt_dynamic_shapes: &id001
        image: {ranges}
    tensorrt:
      dynamic_shapes: *id001
"""
RANGES = [[1, 1, 28, 28], [4, 1, 28, 28], [16, 1, 56, 56]]


def convert(folder, ranges=RANGES, **options):
    model = shutil.copytree(DIGITS, folder / "model")
    (model / "inference.yml").write_text(SIDE_FILE.format(ranges=ranges), encoding="utf-8")
    return canon.convert(model, folder / "my model.onnx", target="tensorrt", **options)


def test_the_command_has_the_side_files_ranges_within_the_fixed_sizes(tmp_path):
    report = convert(tmp_path, rename={"image": "x:0"})
    assert "not run on a GPU" in report.notes[0]
    assert shlex.split(report.notes[1]) == [
        "trtexec",
        f"--onnx={tmp_path / 'my model.onnx'}",
        f"--saveEngine={tmp_path / 'my model.engine'}",
        "--minShapes='x:0':1x1x28x28",
        "--optShapes='x:0':4x1x28x28",
        "--maxShapes='x:0':16x1x28x28",
    ]


@pytest.mark.parametrize("ranges", [RANGES[:2], RANGES[::-1], [[1], [2], [3]], [["a"] * 4] * 3, "none", [[[1]]] * 3])
def test_unusable_ranges_give_a_guess_that_says_so(tmp_path, ranges):
    _, warning, command = convert(tmp_path, ranges).notes
    assert "put your own" in warning
    assert "--maxShapes=image:1x1x28x28" in command


def test_fixed_sizes_need_no_ranges(tmp_path):
    report = convert(tmp_path, input_shapes={"image": [2, 1, 28, 28]}, fp16=True)
    assert report.target_report["trtexec_flags"] == ["--stronglyTyped"]


def test_int8_is_symmetric_with_positive_scales(tmp_path):
    graph = build(lambda b, x: quantized_conv(b, x, (0.004, 0, -0.003, 0.005)), x="float32[1, 64, 4, 4]")
    done = fitted(graph, tmp_path, "tensorrt")
    done.assert_unchanged(atol=1e-4)
    written = onnx.load(done.path).graph
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in written.initializer}
    *quantizers, conv = written.node
    assert (len(quantizers), conv.op_type, done.fit.report["trtexec_flags"]) == (3, "Conv", ["--stronglyTyped"])
    for node in quantizers:
        scale, zero_point = (constants[name] for name in node.input[1:])
        assert (scale > 0).all() and zero_point.dtype == "int8" and not zero_point.any()


def test_a_placeholder_starts_a_loop_in_its_last_shape(tmp_path):
    def doubling(b, x):
        def trip(last, value):
            return [b.reduce("max", b.abs(value)) < 100, value + 1, value * 2]

        return b.loop(b.scalar(True, "bool"), [b.full([1, 2], 0, x.dtype), x], trip)[0]

    done = fitted(build(doubling, x="float32[n, 2]"), tmp_path, "tensorrt")
    done.assert_unchanged()
    (loop,) = (node for node in done.graph.walk() if node.op.kind == "While")
    assert loop.inputs[1].shape == loop.inputs[2].shape == loop.op.body.inputs[0].shape


@pytest.mark.parametrize(("count", "by_kernel"), [(5000, True), (5001, False), ("n", False)])
def test_nms_gets_no_more_boxes_than_its_layer_looks_at(tmp_path, count, by_kernel):
    op = NonMaxSuppression(threshold=0.5, limit=20, plain=True)

    def suppress(b, corners, eligible):
        return b.create_base_op(op, [b.concat([corners, corners + 1], 2), eligible])

    done = fitted(
        build(suppress, corners=f"float32[1, {count}, 2]", eligible=f"bool[1, {count}]"), tmp_path, "tensorrt"
    )
    done.assert_unchanged()
    assert ("NonMaxSuppression" in kinds(done.graph)) == by_kernel


def test_nonzero_reads_floats(tmp_path):
    done = fitted(build(lambda b, x: b.nonzero(x), x="int64[2, 5]"), tmp_path, "tensorrt")
    done.assert_unchanged()
    assert [node.op_type for node in onnx.load(done.path).graph.node] == ["Cast", "NonZero"]


@pytest.mark.parametrize(
    ("function", "x", "reason"),
    [
        (lambda b, x: b.top_k(x, 3840)[0], "float32[5000]", "at most 3839"),
        (lambda b, x: b.top_k(x, x.shape[0])[0], "float32[n]", "at most 3839"),
        (lambda b, x: b.exp(x), "float64[2]", "no float64"),
    ],
)
def test_refusals(tmp_path, function, x, reason):
    with pytest.raises(canon.CanonError, match=reason):
        fitted(build(function, x=x), tmp_path, "tensorrt")
    assert not list(tmp_path.iterdir())
