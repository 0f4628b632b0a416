"""Files that take and give 8 bits."""

import numpy as np
import pytest
from click.testing import CliRunner

import canon
from canon.cli import main
from canon.errors import OptionError
from canon.passes.int8.quantizer import Quantizer
from canon.pipeline.choice import choose_target
from canon.primitives.activation import LeakyRelu
from canon.primitives.pool import AveragePool, MaxPool
from canon.primitives.resize import Resize
from canon.runtimes.litert import LiteRt
from tests.int8.models import BLOCKS, graph_of, relative_error, samples_for
from tests.support.cases import DIGITS
from tests.support.graphs import build, conv
from tests.targets.litert.converting import converted
from tests.targets.litert.oldest import TfLite
from tests.targets.quantized import quantized_conv, requantized

litert = pytest.importorskip("ai_edge_litert.interpreter")
IMAGE = "float32[1, 4, 12, 12]"


def calibrated(graph, folder, io="int8", **settings):
    options = {"int8": samples_for(graph, 40), "int8_agreement": 0, "target_options": {"io": io, **settings}}
    return canon.convert(graph, folder / "m.tflite", **options)


def float_tensors(path):
    tensors = litert.Interpreter(str(path)).get_tensor_details()
    return [tensor["name"] for tensor in tensors if tensor["dtype"] == np.float32]


def pooled(b, x):
    return b.create_base_op(AveragePool, [x], kernel=(2, 2), strides=(2, 2), pads=(0,) * 4)


UNEVEN = np.geomspace(1, 300, 4, dtype=np.float32).reshape(4, 1, 1)
MODELS = {
    "squeeze_excite": BLOCKS["squeeze_excite"],
    "branches": BLOCKS["branches"],
    "softmax": lambda b, x: b.create_softmax(b.reshape(conv(b, x, 2, 3) * 0.1, [1, -1, 4]), 2),
    "sigmoid": lambda b, x: b.sigmoid(conv(b, x, 8, 3) * 0.1),
    "tanh": lambda b, x: b.tanh(conv(b, x, 8, 1) * 0.1),
    "pooling": lambda b, x: conv(b, pooled(b, conv(b, x, 8, 3)), 8, 1),
    "mean": lambda b, x: b.reduce("mean", b.relu(conv(b, x, 8, 3)), [3]),
    "leak": lambda b, x: conv(b, b.create_base_op(LeakyRelu, [conv(b, x, 8, 3)], alpha=0.1), 8, 1),
    "joined heads": lambda b, x: b.concat([conv(b, x, 8, 3), conv(b, x, 8, 1) * 3], 1),
    "last sum": lambda b, x: b.relu(conv(b, x, 4, 3) + conv(b, x, 4, 1)),
    "normalized input": lambda b, x: conv(b, (x - 0.5) * 2, 8, 3),
    "uneven factors": lambda b, x: b.tanh(conv(b, x, 4, 1) * 0.1) * UNEVEN,
}


@pytest.mark.parametrize(("name", "io"), [*((name, "int8") for name in MODELS), ("softmax", "uint8")])
def test_no_float_is_left(tmp_path, name, io):
    graph = graph_of(MODELS[name], IMAGE)
    report = calibrated(graph, tmp_path, io)
    assert float_tensors(report.output) == []
    assert "no operator computes in float" in report.notes
    (feeds,) = samples_for(graph, 1, first=100)
    assert relative_error(LiteRt(report.output).run(feeds), canon.run(graph, feeds)) < 0.06


@pytest.mark.parametrize("io", ["int8", "uint8"])
def test_an_app_needs_only_the_scales_in_the_file(tmp_path, io):
    graph = graph_of(MODELS["sigmoid"], IMAGE)
    report, (feeds,) = calibrated(graph, tmp_path, io), samples_for(graph, 1, first=100)
    interpreter = litert.Interpreter(str(report.output))
    (source,), (result,) = interpreter.get_input_details(), interpreter.get_output_details()
    assert source["dtype"] == result["dtype"] == np.dtype(io)
    assert tuple(report.target_report["quantized_io"]["x"].values()) == source["quantization"]

    scale, zero_point = source["quantization"]
    codes = {"x": (np.rint(feeds["x"] / scale) + zero_point).clip(np.iinfo(io).min, np.iinfo(io).max).astype(io)}
    answers = [interpreter.get_signature_runner()(**codes)[result["name"]]]
    answers += TfLite(report.output).run(codes) if TfLite.is_installed() else []
    scale, zero_point = result["quantization"]
    for answer in answers:
        assert relative_error([(answer.astype(float) - zero_point) * scale], canon.run(graph, feeds)) < 0.03


def test_it_goes_with_dynamic_sizes_and_channels_last(tmp_path):
    def model(b, x):
        y = b.create_base_op(MaxPool, [conv(b, x, 8, 3)], kernel=(2, 2), strides=(2, 2), pads=(0,) * 4)
        y = b.create_base_op(Resize, [y], mode="nearest", coordinates="asymmetric", scales=(2.0, 2.0))
        return b.sigmoid(conv(b, y, 8, 1) * 0.1)

    graph = build(model, x="float32[1, 4, h, w]")
    rng = np.random.default_rng(0)
    runs = [{"x": rng.standard_normal((1, 4, 6 + i % 3, 9 - i % 2), np.float32)} for i in range(20)]
    settings = {"io": "uint8", "layout": "nhwc"}
    report = canon.convert(graph, tmp_path / "m.tflite", int8=runs, int8_agreement=0, target_options=settings)
    assert (report.inputs, float_tensors(report.output)) == ({"x": "uint8[1, h, w, 4]"}, [])
    runtime = LiteRt(report.output)
    assert max(relative_error(runtime.run(feeds), canon.run(graph, feeds)) for feeds in runs[:3]) < 0.03


def test_a_quantized_model_keeps_its_own_scales(tmp_path):
    graph = build(lambda b, x: requantized(b, quantized_conv(b, x), 0.1), x="float32[1, 4, 6, 6]")
    done = converted(graph, tmp_path, target_options={"io": "int8"})
    assert set(done.operators) == {"TRANSPOSE", "CONV_2D"}
    assert done.fit.report["quantized_io"]["out0"]["scale"] == pytest.approx(0.1)
    (feeds,) = samples_for(graph, 1)
    np.testing.assert_allclose(done.load().run(feeds)[0], canon.run(graph, feeds)[0], atol=0.101)


def test_what_stays_in_float_is_named(tmp_path):
    def model(b, x):
        y = b.sin(conv(b, x, 8, 1) * 0.1)
        return y, b.sigmoid(y)

    graph = graph_of(model, IMAGE)
    report = calibrated(graph, tmp_path)
    assert [type_.partition("[")[0] for type_ in report.outputs.values()] == ["float32", "int8"]
    assert report.target_report["float_io"] == ["out0"]
    assert {"SIN", "LOGISTIC"} <= {entry["operator"] for entry in report.target_report["float_operators"]}
    ports, operators = (note for note in report.notes if note.startswith("STILL FLOAT"))
    assert "out0" in ports and "SIN" in operators
    (feeds,) = samples_for(graph, 1, first=100)
    assert relative_error(LiteRt(report.output).run(feeds), canon.run(graph, feeds)) < 0.06


def test_layers_that_are_left_in_float_keep_their_edges(tmp_path):
    graph = graph_of(lambda b, x: conv(b, conv(b, conv(b, x, 8, 3), 8, 1), 8, 1), IMAGE)
    target = choose_target(canon.Options(target="litert", target_options={"io": "int8"}))
    quantizer = Quantizer(graph, target.int8_scheme, samples_for(graph, 20))
    done = converted(quantizer.quantized(quantizer.layers[1:2]), tmp_path, target_options={"io": "int8"})
    assert (done.fit.report["float_io"], done.fit.report["int8_layers"]) == ([], 1)
    (feeds,) = samples_for(graph, 1, first=100)
    assert relative_error(done.load().run(feeds), canon.run(graph, feeds)) < 0.06


def test_a_float_model_is_refused(tmp_path):
    with pytest.raises(OptionError, match="add --int8 SAMPLES"):
        canon.convert(DIGITS / "model", tmp_path / "m.tflite", target_options={"io": "int8"})
    assert not list(tmp_path.iterdir())


def test_the_commands_take_the_model_s_floats(tmp_path):
    def command(*arguments):
        result = CliRunner().invoke(main, list(map(str, arguments)))
        assert result.exit_code == 0, result.output
        return result.output

    samples, rng = tmp_path / "samples", np.random.default_rng(0)
    samples.mkdir()
    for i in range(8):
        np.savez(samples / f"{i}.npz", image=np.roll(np.load(DIGITS / "seven.npy"), rng.integers(-2, 3, 2), (2, 3)))
    file, seven = tmp_path / "m.tflite", f"image={DIGITS / 'seven.png'}"
    command("convert", DIGITS / "model", "-o", file, "--int8", samples, "--target-option", "io=uint8")
    assert float_tensors(file) == []
    assert command("run", file, "--input", seven).splitlines()[0].endswith("  seven")
    command("verify", DIGITS / "model", file, "--input", seven)
    assert " ms" in command("bench", file)
