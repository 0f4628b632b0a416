"""The real worker runs in a real subprocess, where `paddle` is a small stand-in."""

import shutil

import pytest

import canon
from canon.errors import OptionError
from canon.tools.verification import verify
from tests.support.programs import Pir

STAND_IN = """
import json, types
import numpy as np

__version__ = "0.0-stand-in"
OPS = {"exp": np.exp, "sin": np.%s, "tanh": np.tanh, "unheard_of": np.sin}
enable_static = CPUPlace = lambda: None


def load_inference_model(prefix, executor):
    with open(prefix + ".json", encoding="utf-8") as file:
        ops = json.load(file)["program"]["regions"][0]["blocks"][0]["ops"]
    program = types.SimpleNamespace(ops=ops, global_block=lambda: None)
    return program, ["x"], [op["I"][0]["%%"] for op in ops if op["#"] == "1.fetch"]


def run(program, feed, fetch_list, return_numpy):
    values = {1: feed["x"]}
    for op in program.ops:
        if function := OPS.get(op["#"][2:]):
            values[op["O"][0]["%%"]] = function(values[op["I"][0]["%%"]])
    return [values[number] for number in fetch_list]


static = types.SimpleNamespace(
    load_inference_model=load_inference_model, Executor=lambda place: types.SimpleNamespace(run=run)
)
"""


def chain(folder, middle):
    model = Pir()
    value = model.op("tanh", model.op(middle, model.op("exp", model.input("x", [-1, 3]))))
    return model.output(value, "y").save(folder)


@pytest.fixture
def judged(tmp_path, monkeypatch):
    canon.convert(chain(tmp_path / "m", "sin"), tmp_path / "out.onnx")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))

    def judge(paddle, model=tmp_path / "m", **options):
        (tmp_path / "paddle.py").write_text(paddle, encoding="utf-8")
        return verify(model, tmp_path / "out.onnx", against="paddle", **options)

    return judge


def test_an_archive_is_checked_against_paddle(judged, tmp_path):
    verification = judged(STAND_IN % "sin", shutil.make_archive(tmp_path / "model", "zip", tmp_path / "m"))
    assert verification and "Paddle 0.0-stand-in" in verification.reference


def test_a_wrong_handler_is_named(judged):
    departure = judged(STAND_IN % "cos", feeds={"x": [[0.0, 0.5, 1.0]]}).departure
    assert "first at op 2, pd_op.sin" in departure and "handler is the likely cause" in departure


def test_paddle_judges_a_model_that_canon_cannot_convert(judged, tmp_path):
    assert judged(STAND_IN % "sin", chain(tmp_path / "other", "unheard_of"))


def test_a_python_without_paddle_is_explained(judged, tmp_path):
    with pytest.raises(OptionError, match=r"(?s)cannot import Paddle.*--paddle-python"):
        judged("raise ImportError('no paddle here')")
    with pytest.raises(OptionError, match="status 3"):
        judged("import os; os._exit(3)")
    with pytest.raises(OptionError, match="cannot start"):
        judged("", paddle_python=tmp_path / "absent")


def test_a_paddle_that_hangs_is_given_up_on(judged, monkeypatch):
    monkeypatch.setattr("canon.tools.verification.references.PATIENCE", 0.2)
    with pytest.raises(OptionError, match=r"timed out after 0\.2 s"):
        judged("import threading; threading.Event().wait()")


def test_what_paddles_python_prints_is_not_taken_for_its_reply(judged, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("print('a banner', end='', flush=True)", encoding="utf-8")
    assert judged("print('hello', flush=True)" + STAND_IN % "sin")
