"""A toy recogniser, for which each 8 columns are one step, and red, green and blue are three characters."""

import json

import numpy as np
import onnxruntime
import pytest
from PIL import Image

import canon
from tests.pictures.test_commands import command
from tests.support.programs import Pir

STEPS = """
PreProcess: {transform_ops: [{RecResizeImg: {image_shape: [3, 8, 64]}}]}
PostProcess: {name: CTCLabelDecode, character_dict: [r, g, b]}
"""
COLOURS = {"r": (255, 0, 0), "g": (0, 255, 0), "b": (0, 0, 255)}
LONG = "rgbbgrrrbgbrggbrgbrb"
FIXED = ["--input-shape", "x=1,3,8,64"]


def recogniser(folder, steps=STEPS):
    weight = np.float32([[0, 0, 0], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]]).reshape(4, 3, 1, 1) - 1e-3
    weight[0] = -0.75
    model = Pir()
    x = model.input("x", [-1, 3, 8, -1])
    kernel = model.weight("w", np.tile(weight / 64, (1, 1, 8, 8)).astype(np.float32))
    settings = {"paddings": [0, 0], "padding_algorithm": "EXPLICIT", "dilations": [1, 1], "data_format": "NCHW"}
    x = model.op("conv2d", x, kernel, strides=[8, 8], groups=1, **settings)
    x = model.op("transpose", model.op("flatten", x, start_axis=2, stop_axis=3), perm=[0, 2, 1])
    model.output(x, "scores").save(folder)
    (folder / "inference.yml").write_text(steps, encoding="utf-8")
    return folder


def line(text, path):
    """Each character is followed by a black step, which is CTC's blank."""
    steps = np.uint8([colour for character in text for colour in (COLOURS[character], (0, 0, 0))])
    path.parent.mkdir(exist_ok=True)
    Image.fromarray(steps[None].repeat(8, 0).repeat(8, 1)).save(path)
    return path


@pytest.fixture
def model(tmp_path):
    return recogniser(tmp_path / "model")


def converted(model, *flags):
    command("convert", model, "-o", model.parent / "out.onnx", *flags)
    return model.parent / "out.onnx"


@pytest.mark.parametrize("length", [4, 5, 7, 20])
def test_a_long_line_is_read_in_pieces(model, tmp_path, length):
    picture = f"x={line(LONG[:length], tmp_path / 'line.png')}"
    file = converted(model, *FIXED)
    assert command("run", file, "--input", picture) == f"{LONG[:length]}\n"
    assert command("run", model, "--input-shape", "x=2,3,8,48", "--input", picture) == f"{LONG[:length]}\n" * 2


def test_so_is_one_past_the_widest_that_the_steps_allow(model, tmp_path):
    assert command("run", model, "--input", f"x={line(LONG * 11, tmp_path / 'line.png')}") == f"{LONG * 11}\n"


def test_verify_bench_and_int8_read_it_in_pieces_too(model, tmp_path):
    for start in range(4):
        line(LONG[start:], tmp_path / "lines" / f"{start}.png")
    file, pictures = converted(model, *FIXED, "--int8", tmp_path / "lines"), f"x={tmp_path / 'lines'}"
    said = command("verify", model, file, "--input", pictures)
    assert "overlapping pieces" in said and "100.0% (same text)" in said
    [row] = json.loads(command("bench", model, file, "--input", pictures, "--json"))["rows"]
    assert (row["agreement"], row["samples"]) == (1, 4)


def test_what_cannot_read_in_pieces_refuses(model, tmp_path):
    picture = line(LONG, tmp_path / "line.png")
    with pytest.raises(canon.CanonError, match=r"line\.png .* too long: .* 320 wide, and the model takes 64"):
        canon.prepare_picture(model, picture, input_shapes={"x": [1, 3, 8, 64]})
    other = recogniser(tmp_path / "other", STEPS.replace("CTC", "NRTR"))
    assert "too long" in command("run", other, *FIXED, "--input", f"x={picture}", status=1)
    flags = ["-o", tmp_path / "out.onnx", "--with-preprocessing", "--input-shape", "x=8,4000,3"]
    assert "too long" in command("convert", model, *flags, status=1)


def test_a_file_that_takes_pictures_fails_on_a_long_line(model, tmp_path):
    file = converted(model, *FIXED, "--with-preprocessing")
    assert "too long" in command("run", file, "--input", f"x={line(LONG, tmp_path / 'line.png')}", status=1)
    session = onnxruntime.InferenceSession(file)
    assert session.run(None, {"x": np.zeros((16, 129, 3), np.uint8)})[0].shape == (1, 8, 4)
    with pytest.raises(Exception, match="Reshape"):
        session.run(None, {"x": np.zeros((16, 130, 3), np.uint8)})


def test_a_classifier_of_direction_still_squeezes(tmp_path):
    with canon.Builder() as b:
        b.output("y", b.relu(b.input("x", "float32", [1, 3, None, None])))
    feeds = canon.prepare_picture(b.graph, line(LONG, tmp_path / "line.png"), preprocess="ppocr-cls")
    assert feeds["x"].shape == (1, 3, 48, 192)
