import shutil
import sys

import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from PIL import Image

import canon
from canon.cli import main
from tests.support.cases import DIGITS

MODEL, SEVEN = DIGITS / "model", DIGITS / "seven.png"
DETECTOR_STEPS = """
draw_threshold: 0.6
label_list: [cat, dog]
Preprocess: [{type: Resize, target_size: [10, 10], keep_ratio: false}, {type: Permute}]
"""
SEGMENTER_STEPS = "Deploy: {transforms: [{type: ResizeByLong, long_size: 8}, {type: Padding, target_size: [8, 8]}]}"


def command(*arguments, status=0):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def with_side_file(tmp_path, text, name="inference.yml"):
    model = shutil.copytree(MODEL, tmp_path / "model", ignore=shutil.ignore_patterns("*.yml"))
    if text is not None:
        (model / name).write_text(text, encoding="utf-8")
    return model


def converted(graph, tmp_path, steps, **options):
    (tmp_path / "steps.yml").write_text(steps, encoding="utf-8")
    canon.convert(graph, tmp_path / "out.onnx", preprocess=tmp_path / "steps.yml", **options)
    return tmp_path / "out.onnx"


def detector():
    """It finds two things at fixed places in its input, and scales them back as PaddleDetection's models do."""
    with canon.Builder() as b:
        image, factor = b.input("image", "float32", [1, 3, 10, 10]), b.input("scale_factor", "float32", [1, 2])
        corners = np.float32([[1, 5, 9, 8], [0, 0, 2, 2]]) / b.tile(factor[:, ::-1], [1, 2])
        classes_and_scores = np.float32([[1, 0.9], [0, 0.55]]) + b.minimum(b.reduce("min", image), 0)
        b.output("rows", b.concat([classes_and_scores, corners], 1))
    return b.graph


def test_the_example_picture_gives_paddles_scores():
    (scores,) = canon.run(canon.canonicalize(canon.load(MODEL)), canon.prepare_picture(MODEL, SEVEN))
    np.testing.assert_allclose(scores, np.load(DIGITS / "seven_expected.npy"), atol=1e-3)


@pytest.mark.parametrize("flags", [[], ["--with-preprocessing"], ["--with-preprocessing", "--fp16"]])
def test_a_converted_file_answers_as_the_model_does(tmp_path, flags):
    file = tmp_path / "out.onnx"
    command("convert", MODEL, "-o", file, "--rename", "image=x", *flags, "--verify", "--input", f"x={SEVEN}")
    for model, name in [(MODEL, "image"), (file, "x")]:
        assert command("run", model, "--input", f"{name}={SEVEN}").splitlines()[0].endswith("  seven")


@pytest.mark.parametrize("name", ["infer_cfg.yml", "deploy.yaml"])
def test_each_toolkits_name_for_the_side_file_is_found(tmp_path, name):
    model = with_side_file(tmp_path, (MODEL / "inference.yml").read_text("utf-8"), name)
    assert "seven" in command("run", model, "--input", f"image={SEVEN}")


def test_an_unknown_step_stops_only_a_picture(tmp_path):
    model = with_side_file(tmp_path, "PreProcess: {transform_ops: [{Sharpen: null}]}")
    assert "warning" not in command("convert", model, "-o", tmp_path / "out.onnx", "--verify")
    for subject in (model, tmp_path / "out.onnx"):
        assert "'Sharpen'" in command("run", subject, "--input", f"image={SEVEN}", status=1)
        assert "seven" in command("run", subject, "--input", f"image={SEVEN}", "--preprocess", MODEL / "inference.yml")
    assert "'Sharpen'" in command("convert", model, "-o", tmp_path / "other.onnx", "--with-preprocessing", status=1)


def test_steps_are_never_guessed(tmp_path):
    model = with_side_file(tmp_path, None)
    assert "--preprocess" in command("run", model, "--input", f"image={SEVEN}", status=1)
    assert "--preprocess" in command("convert", model, "-o", tmp_path / "out.onnx", "--with-preprocessing", status=1)
    assert "ppocr-rec" in command("run", model, "--input", f"image={SEVEN}", "--preprocess", "ppocr", status=1)


def test_without_pillow_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "PIL", None)
    assert "pip install pillow" in command("run", MODEL, "--input", f"image={SEVEN}", status=1)


@pytest.mark.parametrize("embedded", [False, True])
def test_boxes_are_printed_and_drawn_in_the_pictures_own_pixels(tmp_path, embedded):
    Image.new("RGB", (200, 100)).save(tmp_path / "photo.png")
    file = converted(detector(), tmp_path, DETECTOR_STEPS, with_preprocessing=embedded)
    output = command("run", file, "--input", f"image={tmp_path / 'photo.png'}", "--draw", tmp_path / "drawn.png")
    assert output == "0.9000  dog  [20, 50, 180, 80]\n"
    rows, columns = np.nonzero(np.asarray(Image.open(tmp_path / "drawn.png")).any(2))
    assert (columns.min(), rows.min(), columns.max(), rows.max()) == (20, 50, 180, 80)


def test_a_mask_is_drawn_without_its_padding(tmp_path):
    pixels = np.zeros((8, 16, 3), np.uint8)
    pixels[4:, 8:] = 255
    Image.fromarray(pixels).save(tmp_path / "photo.png")
    with canon.Builder() as b:
        b.output("classes", b.create_cast(b.input("x", "float32", [1, 3, None, None])[:, 0] > 200, "int32"))
    file = converted(b.graph, tmp_path, SEGMENTER_STEPS)
    command("run", file, "--input", f"x={tmp_path / 'photo.png'}", "--draw", tmp_path / "drawn.png")
    np.testing.assert_array_equal((np.asarray(Image.open(tmp_path / "drawn.png")) != pixels).any(2), pixels.any(2))


def test_a_drawing_replaces_no_input_and_needs_something_to_draw(tmp_path):
    photo = shutil.copy(SEVEN, tmp_path / "photo.png")
    file = converted(detector(), tmp_path, DETECTOR_STEPS)
    command("run", file, "--input", f"image={photo}", "--draw", photo, status=1)
    assert photo.read_bytes() == SEVEN.read_bytes()
    assert "--input image=" in command("run", file, "--input", f"scale_factor={photo}", status=1)
    assert "nothing to draw" in command(
        "run", MODEL, "--input", f"image={photo}", "--draw", tmp_path / "a.png", status=1
    )


def test_a_folder_is_verified_and_summed_up(tmp_path):
    for turn in range(5):
        Image.open(SEVEN).rotate(10 * turn).save(tmp_path / f"{turn}.png")
    np.savez(tmp_path / "5.npz", image=np.load(DIGITS / "seven.npy"))
    canon.convert(MODEL, tmp_path / "out.onnx")
    verification = canon.verify(MODEL, tmp_path / "out.onnx", inputs={"image": tmp_path})
    assert [run.sample for run in verification.runs] == ["0.png", "1.png", "2.png", "3.png", "4.png", "5.npz"]
    assert "6 of 6 are ok" in str(verification)
    assert (verification.status, str(verification.agreement)) == ("ok", "100.0% (same top label)")


def damaged(path, is_wanted):
    model = onnx.load(path)
    tensor = next(tensor for tensor in model.graph.initializer if is_wanted(onnx.numpy_helper.to_array(tensor)))
    tensor.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(tensor) * np.float32(-1), tensor.name))
    onnx.save(model, path)
    return path


@pytest.mark.parametrize("embedded", [False, True])
def test_wrong_weights_are_found_on_a_picture(tmp_path, embedded):
    canon.convert(MODEL, tmp_path / "out.onnx", with_preprocessing=embedded)
    file = damaged(tmp_path / "out.onnx", lambda array: array.size == 2880)
    verification = canon.verify(MODEL, file, inputs={"image": SEVEN})
    assert (verification.status, verification.agreement.value) == ("mismatch", 0)
    assert verification.departure


def test_wrong_steps_in_a_file_are_found_with_no_picture_given(tmp_path):
    canon.convert(MODEL, tmp_path / "out.onnx", with_preprocessing=True)
    assert canon.verify(MODEL, tmp_path / "out.onnx").status == "ok"
    file = damaged(tmp_path / "out.onnx", lambda array: array.size == 3 and np.isclose(array.max(), 0.587))
    assert "the preprocessing is off by" in command("verify", MODEL, file, status=1)


def test_a_picture_of_a_fixed_size(tmp_path):
    flags = ["-o", tmp_path / "out.onnx", "--with-preprocessing", "--input-shape", "image=84,84,3"]
    assert "image: uint8[84, 84, 3]" in command("convert", MODEL, *flags, "--verify", "--input", f"image={SEVEN}")
    flags = ["-o", tmp_path / "out.onnx", "--with-preprocessing", "--target", "ipu"]
    assert "image=480,640,3" in command("convert", MODEL, *flags, status=1)


def test_the_steps_get_a_device_if_the_models_ops_have_one(tmp_path):
    options = {"target": "ipu", "target_options": {"device": 1}, "input_shapes": {"image": (84, 84, 3)}}
    canon.convert(MODEL, tmp_path / "out.onnx", with_preprocessing=True, **options)
    nodes = onnx.load(tmp_path / "out.onnx").graph.node
    assert all(any(attribute.name == "__ipu_number" for attribute in node.attribute) for node in nodes)
