"""The chips that compute only in int8, and the script's mean and deviation."""

import runpy
import sys

import numpy as np
import pytest

import canon
from canon.analysis.quantization import quantization_of
from canon.passes.int8.quantizer import Quantizer
from canon.pictures import steps
from canon.pictures.preprocessing import Preprocessing
from canon.primitives.pool import AveragePool
from canon.primitives.resize import Resize
from canon.runtimes.rknn import Simulator
from canon.targets.rknn import Rknn
from canon.targets.rknn.chips import INTEGER_CHIPS
from canon.targets.rknn.pixels import levels_of
from tests.int8.models import BLOCKS, constant, conv, fragile, graph_of, relative_error, samples_for
from tests.support.graphs import build
from tests.targets.quantized import quantized_conv, requantized
from tests.targets.test_rknn import needs_toolkit, run_script

IMAGE = "float32[1, 4, 12, 12]"
RV1106 = {"target": "rknn", "target_options": {"chip": "rv1106"}}
IMAGENET = steps.Normalize(scale=1 / 255, mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225))
HALVES = steps.Normalize(scale=1 / 255, mean=(0.5,), std=(0.5,))
BGR = steps.Colours(to="bgr")


def attention(b, x):
    rows = b.swap_axes(b.reshape(conv(b, x, 32, 1), [1, 32, 144]), 1, 2)
    heads = (b.reshape(rows @ (constant(b, 32, 32) / 32) + constant(b, 32), [1, 144, 4, 8]) for _ in range(3))
    queries, keys, values = (b.swap_axes(part, 1, 2) for part in heads)
    mixed = b.create_softmax(queries @ b.swap_axes(keys, 2, 3), 3) @ values
    return b.reshape(b.swap_axes(mixed, 1, 2), [1, 144, 32]) @ constant(b, 32, 16)


def concat(b, x):
    return conv(b, b.concat([b.relu(conv(b, x, 480, 1)), conv(b, x, 448, 1)], 1), 60, 3)


def pyramid(b, x):
    x = b.relu(conv(b, x, 16, 3))
    small = b.create_base_op(AveragePool, [x], kernel=(2, 2), strides=(2, 2), pads=(0,) * 4)
    large = b.create_base_op(Resize, [conv(b, small, 16, 1)], mode="nearest", coordinates="asymmetric", scales=(2, 2))
    return b.create_softmax(conv(b, x + large, 4, 1), 1)


MODELS = {"attention": attention, "concat": concat, "pyramid": pyramid, "squeeze_excite": BLOCKS["squeeze_excite"]}


def quantized(name):
    graph = graph_of(MODELS[name], IMAGE)
    scheme = Rknn.from_options(canon.Options(**RV1106)).int8_scheme
    quantizer = Quantizer(graph, scheme, samples_for(graph))
    return quantizer.quantized(quantizer.layers), samples_for(graph, 1)


@pytest.mark.parametrize("name", MODELS)
def test_every_float_lies_between_quantizers(name):
    graph, (feeds,) = quantized(name)
    for node in graph.ordered():
        if node.is_computation and quantization_of(node) is None:
            assert all(quantization_of(user) or user.op.kind == "Relu" for user in node.output.users), node
    assert relative_error(canon.run(graph, feeds), canon.run(graph_of(MODELS[name], IMAGE), feeds)) < 0.1


@pytest.mark.parametrize("chip", INTEGER_CHIPS)
def test_a_float_model_is_told_of_int8(chip, tmp_path):
    with pytest.raises(canon.CanonError, match=f"(?s){chip} computes only in int8.*--int8 SAMPLES"):
        canon.convert(graph_of(pyramid, IMAGE), tmp_path / "m.onnx", target="rknn", target_options={"chip": chip})
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("after", "words"),
    [
        (lambda b, x: conv(b, x, 4, 1), "reads or gives floats"),
        (lambda b, x: b.tanh(quantized_conv(b, x)), "reads or gives floats"),
        (lambda b, x: b.sin(x), "has no Sin for the CPU"),
    ],
)
def test_a_quantized_model_needs_a_kernel_for_each_op(after, words, tmp_path):
    def layer(b, x):
        return requantized(b, quantized_conv(b, x), 0.05)

    assert canon.convert(graph_of(layer, IMAGE), tmp_path / "m.onnx", **RV1106).target_report["chip"] == "rv1106"
    with pytest.raises(canon.CanonError, match=words):
        canon.convert(graph_of(lambda b, x: after(b, layer(b, x)), IMAGE), tmp_path / "m.onnx", **RV1106)


def test_no_layer_may_stay_in_float_to_reach_the_goal(tmp_path):
    graph = graph_of(fragile, IMAGE)
    with pytest.raises(canon.CanonError, match="--int8-agreement"):
        canon.convert(graph, tmp_path / "m.onnx", int8=samples_for(graph), optimize=False, **RV1106)


@needs_toolkit
@pytest.mark.parametrize("name", MODELS)
def test_the_toolkit_builds_and_simulates_the_file(name, tmp_path):
    graph, (feeds,) = quantized(name)
    model, script = canon.convert(graph, tmp_path / "m.onnx", **RV1106).files
    assert run_script(script).returncode == 0
    assert relative_error(Simulator(model).run(feeds), canon.run(graph, feeds)) < 0.05


@needs_toolkit
def test_the_script_leaves_no_file_with_an_op_that_the_board_lacks(tmp_path):
    graph = graph_of(BLOCKS["branches"], IMAGE)
    _, script = canon.convert(graph, tmp_path / "m.onnx", int8=samples_for(graph), **RV1106).files
    assert "This chip cannot run" in run_script(script).stderr
    assert not list(tmp_path.glob("*.rknn"))


def with_steps(*listed, layout="nchw"):
    def model(b, size, x):
        return conv(b, x, 4, 3) * size[0, 0]

    graph = build(model, size="float32[1, 2]", x="float32[1, 3, 8, 8]")
    told = Preprocessing(steps=(steps.Resize(height=8, width=8), *listed), inputs={"image": "x"}, layout=layout)
    graph.metadata[Preprocessing.key] = told.model_dump_json()
    return graph


@pytest.mark.parametrize(
    ("listed", "means", "deviations", "padding", "order"),
    [
        ((BGR, IMAGENET), [123.675, 116.28, 103.53], [58.395, 57.12, 57.375], None, "BGR"),
        ((IMAGENET, BGR), [103.53, 116.28, 123.675], [57.375, 57.12, 58.395], None, "BGR"),
        ((HALVES, steps.Pad(width=8)), [127.5] * 3, [127.5] * 3, [128] * 3, "RGB"),
        ((steps.Normalize(scale=1 / 255), steps.Normalize(mean=(0.5,))), [127.5] * 3, [255] * 3, None, "RGB"),
    ],
)
def test_the_mean_and_the_deviation_are_in_pixels(listed, means, deviations, padding, order):
    assert levels_of(with_steps(*listed)) == ("x", means, deviations, padding, order)


@pytest.mark.parametrize(
    "listed",
    [(), (HALVES, steps.Clip(low=(0,), high=(1,))), (HALVES, steps.Pad(fill=(-3,))), (steps.Normalize(scale=-1),)],
)
def test_steps_that_the_chip_cannot_follow_stay_with_the_app(listed):
    assert levels_of(with_steps(*listed)) is None


@pytest.mark.parametrize("normalize", [True, False])
def test_the_user_is_told_what_the_built_file_takes(normalize, tmp_path):
    options = {"target": "rknn", "target_options": {"normalize": normalize}}
    report = canon.convert(with_steps(BGR, IMAGENET), tmp_path / "m.onnx", **options)
    assert ("takes 'x' as uint8 BGR pixels" in str(report)) == normalize
    assert ("mean_values=[" in report.files[1].read_text(encoding="utf-8")) == normalize


@needs_toolkit
def test_the_built_model_takes_pixels(tmp_path, monkeypatch):
    from rknn.api import RKNN

    graph, built = with_steps(BGR, IMAGENET), []
    _, script = canon.convert(graph, tmp_path / "m.onnx", target="rknn").files
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [str(script), "--worker"])
    monkeypatch.setattr(RKNN, "export_rknn", lambda toolkit, path: built.append(toolkit))
    with pytest.raises(SystemExit):
        runpy.run_path(str(script))
    pixels, size = np.random.default_rng(0).integers(0, 256, (1, 8, 8, 3), np.uint8), np.float32([[2, 3]])
    built[0].init_runtime()
    x = np.float32((pixels / 255 - IMAGENET.mean) / IMAGENET.std).transpose(0, 3, 1, 2)
    assert relative_error(built[0].inference([size, pixels]), canon.run(graph, {"size": size, "x": x})) < 0.005
