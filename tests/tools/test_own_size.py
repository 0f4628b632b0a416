"""A file of fixed sizes is judged against the model on the picture at its own size."""

import json

import numpy as np
import pytest
from PIL import Image

import canon
from tests.pictures.test_commands import command
from tests.support.programs import Pir


@pytest.fixture
def model(tmp_path):
    """A detector for which bright pixels are text."""
    model = Pir()
    x, kernel = model.input("x", [1, 3, -1, -1]), model.weight("w", np.full((1, 3, 1, 1), 2, np.float32))
    settings = {"paddings": [0, 0], "padding_algorithm": "EXPLICIT", "dilations": [1, 1], "data_format": "NCHW"}
    x = model.op("conv2d", x, kernel, strides=[1, 1], groups=1, **settings)
    return model.output(model.op("sigmoid", x), "map").save(tmp_path / "model")


@pytest.fixture
def pages(tmp_path):
    """Their strokes are lost at a sixteenth of the size."""
    (tmp_path / "pages").mkdir()
    for number in range(4):
        pixels = np.zeros((256, 256, 3), np.uint8)
        pixels[32 * number + 16 : 32 * number + 20] = 255
        Image.fromarray(pixels).save(tmp_path / "pages" / f"{number}.png")
    return tmp_path / "pages"


def options(side):
    return {"preprocess": "ppocr-det", "input_shapes": {"x": [1, 3, side, side]}}


@pytest.mark.parametrize(("side", "share"), [(16, 0), (320, 1)])
def test_verify_and_bench(model, pages, tmp_path, side, share):
    file = canon.convert(model, tmp_path / "out.onnx", **options(side)).output
    verification = canon.verify(model, file, inputs={"x": pages})
    assert (verification.agreement.value, verification.status) == (share, "ok" if share else "mismatch")
    assert ("at the file's fixed shapes" in str(verification)) == (not share)
    for flags in ([], ["--preprocess=ppocr-det"]):
        [row] = json.loads(command("bench", model, file, *flags, "--input", f"x={pages}", "--json"))["rows"]
        assert row["agreement"] == share
    free = canon.convert(model, tmp_path / "free.onnx", preprocess="ppocr-det").output
    rows = json.loads(command("bench", free, file, "--input", f"x={pages}", "--json"))["rows"]
    assert [row["agreement"] for row in rows] == [1, share]


def test_a_file_that_takes_pictures(model, pages, tmp_path):
    file = canon.convert(model, tmp_path / "out.onnx", with_preprocessing=True, **options(16)).output
    assert canon.verify(model, file, inputs={"x": pages}).status == "mismatch"


def test_int8(model, pages, tmp_path):
    for number, path in enumerate(sorted(pages.iterdir())):
        pixels = np.array(Image.open(path))
        pixels[7:9, 7:9] = 10 * number
        Image.fromarray(pixels).save(path)
    with pytest.raises(canon.CanonError, match=r"Even in float it is 0\.0%"):
        canon.convert(model, tmp_path / "out.onnx", int8=pages, **options(16))
