"""`json-v1/` holds a sample of each object. A later canon may add keys, and must keep those."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

import canon
from tests.cli.test_commands import canon_command
from tests.ocr.pages import FLAGS, LINES, PAGE
from tests.pictures.test_commands import MODEL, SEVEN, damaged
from tests.support.onnx_models import parse
from tests.support.programs import Pir
from tests.support.stand_ins import STAND_INS

SAMPLES = Path(__file__).with_name("json-v1")


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def data(*arguments, status=0):
    result = canon_command(*arguments, "--json")
    assert result.exit_code == status, result.output
    return json.loads(result.stdout, parse_constant=pytest.fail)


def sample(name):
    return json.loads((SAMPLES / f"{name}.json").read_text(encoding="utf-8"))


def assert_holds(got, want, *, by_value=True):
    """Without `by_value`, only keys and types count."""
    if isinstance(want, dict):
        for key in want:
            assert_holds(got[key], want[key], by_value=by_value)
    elif isinstance(want, list):
        for pair in zip(got, want, strict=True):
            assert_holds(*pair, by_value=by_value)
    else:
        assert type(got) is type(want)
        assert not by_value or got == pytest.approx(want, abs=0.01)


def test_convert_and_verify():
    both = data("convert", MODEL, "-o", "out.onnx", "--verify", "--input", f"image={SEVEN}")
    assert_holds(both, sample("convert"), by_value=False)
    conversion, size = both["conversion"], Path("out.onnx").stat().st_size
    assert (both["version"], conversion["files"], conversion["size"]) == (1, ["out.onnx"], size)
    assert (conversion["target"], both["verification"]["status"]) == ("onnxruntime", "ok")
    alone = data("verify", MODEL, "out.onnx", "--input", f"image={SEVEN}")
    assert_holds(alone, sample("verify"), by_value=False)
    assert alone == {"version": 1, "verification": both["verification"]}
    assert "fired" in data("convert", MODEL, "-o", "out.onnx", "--explain")["conversion"]["explanation"]


def test_a_mismatch_keeps_its_exit_status():
    canon.convert(MODEL, "out.onnx")
    found = data("verify", MODEL, damaged(Path("out.onnx"), lambda array: array.size == 2880), status=1)
    assert found["verification"]["status"] == found["verification"]["runs"][0]["checks"][0]["status"] == "mismatch"
    assert "error" not in found


@pytest.mark.parametrize("kind", STAND_INS)
def test_each_kind_of_answer(kind):
    model, picture = STAND_INS[kind].saved(Path("model"))
    canon.convert(model, "whole.onnx", with_preprocessing=True, with_postprocessing=True)
    for file in (model, "whole.onnx"):
        (result,) = data("run", file, "--input", f"image={picture}")["results"]
        assert_holds(result["answer"], sample("answers")[kind])


def test_a_page_has_lines_with_boxes_and_scores():
    (result,) = data("run", *FLAGS, "--input", f"image={PAGE}")["results"]
    assert_holds(result["answer"], sample("answers")["page"], by_value=False)
    assert [line["text"] for line in result["answer"]["lines"]] == list(LINES)
    for line in result["answer"]["lines"]:
        assert line["box"] == [*np.min(line["corners"], 0), *np.max(line["corners"], 0)] and 0.8 < line["score"] <= 1


def test_run_on_a_folder():
    model, picture = STAND_INS["boxes"].saved(Path("model"))
    Path("in").mkdir()
    picture.rename("in/图.png")
    Path("in/bad.jpg").write_bytes(b"no image")
    np.savez("in/feeds.npz", image=np.zeros((1, 3, 64, 64), np.float32))
    found = data("run", model, "--input", "image=in", "--draw", "out", status=1)
    assert_holds(found, sample("run"), by_value=False)
    assert [result["name"] for result in found["results"]] == ["bad.jpg", "feeds.npz", "图.png"]
    assert found["results"][1]["outputs"][0] == {"name": "y0", "dtype": "float32", "shape": [2, 6]}
    assert [Path(file) for file in found["results"][2]["files"]] == list(Path("out").iterdir())


def test_nan_is_null():
    stand_in = STAND_INS["boxes"]._replace(outputs=[np.float32([[1, 0.75, np.nan, 0, np.inf, 1]]), np.int32([1])])
    model, picture = stand_in.saved(Path("model"))
    (result,) = data("run", model, "--input", f"image={picture}")["results"]
    assert result["answer"]["boxes"][0]["box"] == [None, 0, None, 2]
    for name, op in (("model", "Abs"), ("file", "Sqrt")):
        onnx.save(parse(f"(float[64] x) => (float[64] y) {{ y = {op}(x) }}"), f"{name}.onnx")
    np.save("x.npy", -np.ones(64, np.float32))
    found = data("verify", "model.onnx", "file.onnx", "--input", "x=x.npy", status=1)
    assert found["verification"]["status"] == "mismatch"


def test_a_refusal_has_its_problems():
    model = Pir()
    model.output(model.op("pd_op.unheard_of", model.input("x", [1]))).save(Path("model"))
    found = data("convert", "model", "-o", "out.onnx", status=1)
    assert_holds(found, sample("error"), by_value=False)
    assert "unheard_of" in found["error"]["problems"][0]["op"]


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["convert", "absent", "-o", "out.onnx"], 1, "absent"),
        (["convert", MODEL, "-o", "out.onnx", "--metadata", "a=@absent"], 1, "absent"),
        (["convert", MODEL], 2, "--output"),
        (["verify", MODEL, "--no-such-flag"], 2, "--no-such-flag"),
        (["--plugin", "absent.py", "run", MODEL], 2, "absent.py"),
        (["run", MODEL], 1, "'image' is missing"),
        (["inspect", "absent"], 1, "absent"),
        (["bench", "absent"], 1, "absent"),
    ],
)
def test_every_refusal_is_an_object(arguments, status, message):
    found = data(*arguments, status=status)
    assert list(found) == ["version", "error"] and message in found["error"]["message"]
    assert canon_command(*arguments).exit_code == status


def test_a_refusal_to_verify_still_tells_what_was_written():
    Image.new("RGB", (8, 8)).save("photo.png")
    found = data("convert", MODEL, "-o", "out.onnx", "--verify", "--input", "other=photo.png", status=1)
    assert list(found) == ["version", "conversion", "error"]


def test_an_interrupted_command_says_so(monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr("canon.tools.verification.driver.verify_with", interrupt)
    assert "KeyboardInterrupt" in data("convert", MODEL, "-o", "out.onnx", "--verify", status=1)["error"]["message"]


def test_what_a_plugin_prints_stays_off_stdout():
    Path("chatty.py").write_text("print('hello')", encoding="utf-8")
    assert "conversion" in data("convert", MODEL, "-o", "out.onnx", "--plugin", "chatty.py")


def test_the_value_of_another_flag_asks_for_no_json():
    assert "{" not in canon_command("run", MODEL, "--text", "--json").output
