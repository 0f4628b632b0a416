import subprocess
import sys

import numpy as np
import onnx
import pytest
from click.testing import CliRunner

from canon.cli import main
from tests.support.cases import DIGITS, ROOT
from tests.support.graphs import assert_same
from tests.support.programs import Pir, linear_model

MODEL = DIGITS / "model"


def canon_command(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def modules_after(*arguments):
    script = "import sys; from canon.cli import main; main(standalone_mode=False); print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", script, *arguments], cwd=ROOT, capture_output=True, check=True)
    return set(done.stdout.decode().split())


def test_convert_with_every_shaping_flag(tmp_path):
    (tmp_path / "labels.txt").write_bytes(("\ufeff" + "\r\n".join("零一二三四五六七八九")).encode())
    flags = ["--opset", 13, "--input-shape", "image=batch,1,28,28", "--rename", "fetch_name_0=digit", "--explain"]
    result = canon_command(
        "convert",
        MODEL,
        "-o",
        tmp_path / "新 folder" / "out.onnx",
        *flags,
        "--metadata",
        f"labels=@{tmp_path / 'labels.txt'}",
    )
    assert result.exit_code == 0
    for part in ("image: float32[batch, 1, 28, 28]", "digit: float32[batch, 10]", "opset 13", "KB", "fired"):
        assert part in result.output
    metadata = {entry.key: entry.value for entry in onnx.load(tmp_path / "新 folder" / "out.onnx").metadata_props}
    assert metadata["labels"] == "\n".join("零一二三四五六七八九")


def test_run_saves_paddles_answer(tmp_path):
    result = canon_command("run", MODEL, "--input", f"image={DIGITS / 'seven.npy'}", "-o", tmp_path / "out.npz")
    assert result.exit_code == 0
    with np.load(tmp_path / "out.npz") as arrays:
        assert_same([arrays["fetch_name_0"]], [np.load(DIGITS / "seven_expected.npy")])


@pytest.mark.parametrize(("stage", "op"), [("frontend", "pd_op.conv2d("), ("canonical", "= Conv(")])
def test_show(stage, op):
    assert op in canon_command("show", MODEL, "--stage", stage).output


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["convert", "no-such-model", "-o", "out.onnx"], 1, "no-such-model"),
        (["convert", MODEL, "-o", DIGITS], 1, "is a folder"),
        (["run", MODEL, "--input", f"image={DIGITS / 'train.py'}"], 1, "numpy.save"),
        (["run", MODEL], 1, "'image' is missing"),
        (["convert", MODEL], 2, "--output"),
        (["convert", MODEL, "-o", "out.onnx", "--opset", 7], 2, "11"),
        (["convert", MODEL, "-o", "out.onnx", "--input-shape", "1,3"], 2, "NAME=SIZES"),
        (["convert", MODEL, "-o", "out.onnx", "--input-shape", "image=1.5"], 2, "not a size"),
        (["transmute"], 2, "No such command"),
    ],
)
def test_exit_status(arguments, status, message):
    result = canon_command(*arguments)
    assert result.exit_code == status
    assert message in result.output


def test_a_models_names_cannot_drive_the_terminal(tmp_path):
    model = Pir()
    model.output(model.op("\x1b[2Jwipe", model.input("x", [1]))).save(tmp_path)
    result = CliRunner().invoke(main, ["convert", str(tmp_path), "-o", str(tmp_path / "out.onnx")], color=True)
    assert "\\x1b[2Jwipe" in result.output
    assert "\x1b" not in result.output


def test_heavy_imports_stay_off_the_quick_paths(tmp_path):
    assert modules_after("--help").isdisjoint({"numpy", "networkx", "pydantic"})
    heavy = {"onnx", "onnxruntime", "ml_dtypes", "PIL"}
    assert modules_after("convert", MODEL, "-o", tmp_path / "out.onnx").isdisjoint(heavy)
    without_side_file = modules_after("convert", linear_model(tmp_path), "-o", tmp_path / "out.onnx")
    assert without_side_file.isdisjoint({*heavy, "yaml", "canon.pictures.steps"})


def test_a_named_target_imports_no_other(tmp_path):
    modules = modules_after("convert", MODEL, "-o", tmp_path / "out.onnx", "--target", "standard")
    assert modules.isdisjoint({"canon.targets.npu", "canon.targets.ipu", "canon.targets.cpu"})


def test_a_conversion_imports_only_the_handlers_that_it_needs(tmp_path):
    modules = modules_after("convert", MODEL, "-o", tmp_path / "out.onnx")
    assert "canon.handlers.paddle.conv" in modules
    assert modules.isdisjoint(
        {"canon.handlers.paddle.nms", "canon.handlers.paddle.recurrent", "canon.primitives.unique"}
    )
