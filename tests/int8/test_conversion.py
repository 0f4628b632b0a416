import json
import shutil
from dataclasses import replace

import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from PIL import Image

import canon
from canon import registry
from canon.cli import main
from canon.errors import OptionError
from canon.options import Options
from canon.runtimes.onnxruntime import OnnxRuntime
from canon.tools.converted import open_converted
from tests.int8.models import BLOCKS, conv, fragile, graph_of, relative_error, samples_for
from tests.support.cases import DIGITS
from tests.support.graphs import onnx_runner

MODEL = DIGITS / "model"


def command(*arguments, status=0):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


@pytest.fixture(scope="module", autouse=True)
def static_and_quick():
    """test_modes.py has the choice that the clock makes."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("canon.runtimes.timing._MOST_ROUNDS", 5)
        for target in ("onnxruntime", "openvino"):
            patch.setattr(registry.targets[target], "int8_modes", ("static",))
        yield


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pictures")
    with Image.open(DIGITS / "seven.png") as seven:
        for angle in range(-6, 6):
            seven.rotate(2 * angle).save(folder / f"{angle}.png")
    return folder


@pytest.fixture(scope="module")
def digits(pictures, tmp_path_factory):
    """The folder of one conversion, and what the command printed."""
    folder = tmp_path_factory.mktemp("digits")
    flags = ["--int8", pictures, "--report", folder / "report.json", "--verify"]
    return folder, command("convert", MODEL, "-o", folder / "digits.onnx", *flags)


def test_pictures_give_a_small_file_that_reads(digits):
    folder, printed = digits
    (scores,) = onnx_runner(folder / "digits.onnx")({"image": np.load(DIGITS / "seven.npy")})
    assert scores.argmax() == 7
    report = json.loads((folder / "report.json").read_bytes())["int8"]
    assert (report["measure"], report["agreement"], report["goal_met"]) == ("same top label", 1, True)
    assert (report["calibrated_on"], report["judged_on"], report["float_layers"]) == (6, 6, [])
    assert report["size"] == (folder / "digits.onnx").stat().st_size < 0.5 * report["float_size"]
    assert "agreement with float: 100.0% (same top label)" in printed
    assert "ok: the agreement reaches" in printed


def test_verify_names_the_first_layer_that_loses_the_answer(digits, pictures, tmp_path):
    model = onnx.load(digits[0] / "digits.onnx")
    last = [node for node in model.graph.node if node.op_type == "Conv"][-1]
    bias = next(tensor for tensor in model.graph.initializer if tensor.name == last.input[2])
    bias.CopyFrom(onnx.numpy_helper.from_array(np.full(bias.dims, -100, np.float32), bias.name))
    onnx.save(model, tmp_path / "broken.onnx")
    result = canon.verify(MODEL, tmp_path / "broken.onnx", inputs={"image": pictures})
    assert (result.status, result.agreement.value) == ("mismatch", 0)
    convolutions = [node.origin.index for node in canon.load(MODEL).ordered() if "conv2d" in node.op.kind]
    assert convolutions[-1] <= int(result.loss.split("first at op ")[1].split(",")[0]) <= convolutions[-1] + 4
    assert "\nlost " in str(result)


def test_noise_does_not_condemn_an_int8_file_but_a_given_tolerance_does(digits):
    assert canon.verify(MODEL, digits[0] / "digits.onnx").status != "mismatch"
    assert canon.verify(MODEL, digits[0] / "digits.onnx", rtol=0, atol=1e-9).status == "mismatch"


def test_verify_gives_the_agreement_of_a_float16_file(tmp_path):
    canon.convert(MODEL, tmp_path / "half.onnx", fp16=True)
    result = canon.verify(MODEL, tmp_path / "half.onnx", inputs={"image": np.load(DIGITS / "seven.npy")})
    assert (result.status, str(result.agreement), result.loss) == ("ok", "100.0% (same top label)", None)


def test_it_goes_with_preprocessing(pictures, tmp_path):
    canon.convert(MODEL, tmp_path / "digits.onnx", int8=pictures, with_preprocessing=True)
    assert canon.verify(MODEL, tmp_path / "digits.onnx", inputs={"image": pictures}).agreement.value == 1


def test_only_the_fragile_layers_stay_in_float(tmp_path):
    graph = graph_of(fragile)
    report = canon.convert(graph, tmp_path / "model.onnx", int8=iter(samples_for(graph)), optimize=False)
    assert (report.int8.goal_met, report.int8.layers, len(report.int8.float_layers)) == (True, 6, 2)
    (feeds,) = samples_for(graph, 1, first=100)
    assert relative_error(onnx_runner(tmp_path / "model.onnx")(feeds), canon.run(graph, feeds)) < 0.06


def test_a_missed_goal_is_refused_with_a_value_that_works(tmp_path):
    graph, output = graph_of(BLOCKS["relu"]), tmp_path / "model.onnx"
    output.write_bytes(b"older")
    with pytest.raises(OptionError, match="misses its goal") as refusal:
        canon.convert(graph, output, int8=samples_for(graph, 4), int8_agreement=1, report=tmp_path / "report.json")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"older"]
    flag, value, *_ = refusal.value.hint.split()
    report = canon.convert(graph, output, int8=samples_for(graph, 4), int8_agreement=float(value))
    assert flag == "--int8-agreement" and 0.9 < report.int8.goal <= report.int8.agreement.value
    assert "FEW SAMPLES: only 2 validated the file, so it could be wrong on 78%" in str(report)
    assert "FEW SAMPLES" not in "".join(replace(report.int8, unseen=50).lines())
    assert "NO FASTER" in replace(report.int8, seconds=2, float_seconds=1).lines()[-1]
    assert "NO FASTER" not in replace(report.int8, seconds=1, float_seconds=2).lines()[-1]


def test_a_model_that_finds_nothing_is_judged_by_its_scores(tmp_path):
    graph = graph_of(lambda b, x: b.sigmoid(conv(b, x, 1, 1) / 10 - 5))
    assert canon.convert(graph, tmp_path / "m.onnx", int8=samples_for(graph, 4)).int8.agreement.name == "similarity"


@pytest.mark.parametrize(("target", "module"), [("litert", "ai_edge_litert"), ("openvino", "openvino")])
@pytest.mark.parametrize("block", ["hard_swish", "squeeze_excite", "branches", "products"])
def test_other_runtimes(target, module, block, tmp_path):
    runtime = canon.registry.targets[target].runtime
    if not runtime.is_installed():
        pytest.skip(f"needs {module}")
    graph = graph_of(BLOCKS[block], "float32[1, 4, 12, 12]")
    report = canon.convert(graph, f"{tmp_path}/", target=target, int8=samples_for(graph, 60))
    assert (report.int8.runtime, report.int8.goal_met, report.int8.float_layers) == (runtime.name, True, ())
    (feeds,) = samples_for(graph, 1, first=100)
    with open_converted(report.output, Options(target=target)) as file:
        assert relative_error(file.run(feeds), canon.run(graph, feeds)) < 0.06


@pytest.mark.parametrize("target", ["tensorrt", "rknn"])
def test_no_speed_is_claimed_for_hardware_that_was_not_run(target, tmp_path):
    graph = graph_of(BLOCKS["squeeze_excite"], "float32[1, 4, 12, 12]")
    report = canon.convert(graph, tmp_path / "model.onnx", target=target, int8=samples_for(graph))
    assert report.int8.goal_met
    assert report.int8.speedup is None
    assert "speed: not measured" in str(report)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"target": "cpu"}, "does not support int8"),
        ({"fp16": True}, "both int8 and float16"),
        ({"opset": 12}, "no per-channel quantization"),
        ({"int8_agreement": 95}, "from 0 to 1"),
        ({"int8": None, "int8_agreement": 0.9}, "no calibration samples"),
        ({"int8": [{"image": np.zeros((1, 1, 28, 28), np.float32)}]}, "too few"),
    ],
)
def test_refusals(options, words, pictures, tmp_path):
    with pytest.raises(OptionError, match=words):
        canon.convert(MODEL, f"{tmp_path}/", **({"int8": pictures} | options))
    assert list(tmp_path.iterdir()) == []


def test_a_model_without_layers_is_refused(tmp_path):
    graph = graph_of(lambda b, x: b.relu(x))
    with pytest.raises(OptionError, match="no convolution or matrix product"):
        canon.convert(graph, tmp_path / "model.onnx", int8=samples_for(graph))


def test_a_damaged_sample_is_named(pictures, tmp_path):
    folder = shutil.copytree(pictures, tmp_path / "pictures")
    (folder / "torn.png").write_bytes(b"\x89PNG")
    assert "torn.png" in command("convert", MODEL, "-o", tmp_path / "model.onnx", "--int8", folder, status=1)
    assert not (tmp_path / "model.onnx").exists()


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda x: np.where(x == x.max(), np.nan, x), "is not finite: its input 'x' holds NaN"),
        (lambda x: np.where(x == x.max(), -np.inf, x), "is not finite: its input 'x' holds an infinity"),
        (lambda x: x * 0 + np.float32([1, 2, 3, 4]).reshape(4, 1, 1), "is blank"),
    ],
)
@pytest.mark.parametrize("index", range(4))
def test_a_sample_that_would_spoil_the_file_is_named(spoil, words, index, tmp_path):
    graph = graph_of(BLOCKS["relu"])
    samples = samples_for(graph, 4)
    samples[index] = {"x": spoil(samples[index]["x"])}
    with pytest.raises(OptionError, match=f"the sample at index {index} {words}"):
        canon.convert(graph, tmp_path / "model.onnx", int8=samples)


def test_a_blank_picture_and_copies_of_one_are_named(pictures, tmp_path):
    folder = shutil.copytree(pictures, tmp_path / "pictures")
    Image.new("RGB", (30, 20), "ivory").save(folder / "paper.png")
    assert "paper.png is blank" in command("convert", MODEL, "-o", tmp_path / "m.onnx", "--int8", folder, status=1)
    for path in folder.iterdir():
        shutil.copy(DIGITS / "seven.png", path)
    assert "all alike: " in command("convert", MODEL, "-o", tmp_path / "m.onnx", "--int8", folder, status=1)


def test_samples_in_which_the_model_finds_nothing_are_refused_if_its_answer_is_known(tmp_path):
    graph = graph_of(lambda b, x: b.sigmoid(conv(b, x, 1, 1) / 10 - 5), "float32[1, 3, 32, 32]")
    with pytest.raises(OptionError, match="finds nothing in the sample at index"):
        canon.convert(graph, tmp_path / "m.onnx", int8=samples_for(graph, 4), preprocess="ppocr-det")


def test_a_runtime_that_is_wrong_in_float_too_does_not_pass(tmp_path):
    class Doubling(OnnxRuntime):
        def run(self, feeds):
            return [2 * array for array in super().run(feeds)]

    class Faulty(canon.Target):
        runtime = Doubling

    graph = graph_of(BLOCKS["relu"])
    with pytest.raises(OptionError, match=r"Even in float it is 50.0%"):
        canon.convert(graph, tmp_path / "m.onnx", int8=samples_for(graph, 4), target=Faulty(None))
