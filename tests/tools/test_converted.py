"""A file is checked and run on the runtime of the target that it was made for."""

import numpy as np
import pytest
from click.testing import CliRunner

import canon
from canon import registry
from canon.cli.app import main
from canon.errors import OptionError, RunError
from canon.tools.converted import open_converted
from tests.support.cases import DIGITS

MODEL = DIGITS / "model"


@pytest.fixture(autouse=True)
def own_registrations(monkeypatch):
    monkeypatch.setattr(registry.targets, "_entries", dict(registry.targets.load()))


def register(runs, installed=True):
    class Mock(canon.Runtime):
        name, module, requirement = "Mock", "numpy" if installed else "no_such_module", "mock-runtime"

        def load(self, path):
            pass

        def run(self, feeds):
            return runs(feeds)

    canon.target("mock")(type("MockTarget", (canon.OnnxTarget,), {"runtime": Mock}))


def test_the_file_records_its_target_and_a_flag_overrules_it(tmp_path):
    register(lambda feeds: [np.ones((len(feeds["image"]), 10), np.float32)])
    path = canon.convert(MODEL, tmp_path / "m.onnx", target="mock").output
    on_mock, on_default = canon.verify(MODEL, path), canon.verify(MODEL, path, target="onnxruntime")
    assert (on_mock.runtime, on_mock.status) == ("Mock", "mismatch")
    assert (on_default.runtime, on_default.status) == ("onnxruntime", "ok")


def test_a_missing_runtime_is_found_before_anything_is_written(tmp_path):
    register(None, installed=False)
    result = CliRunner().invoke(
        main, ["convert", str(MODEL), "-o", tmp_path / "m.onnx", "--target", "mock", "--verify"]
    )
    assert result.exit_code == 1 and "pip install mock-runtime" in result.output
    assert not list(tmp_path.iterdir())
    assert canon.convert(MODEL, tmp_path / "m.onnx", target="mock").files


def test_a_file_for_an_unknown_target_is_not_run_on_another(tmp_path):
    path = canon.convert(MODEL, tmp_path / "m.onnx", metadata={"canon.target": "elsewhere"}).output
    with pytest.raises(OptionError, match="made for the target 'elsewhere'"):
        canon.verify(MODEL, path)


@pytest.mark.parametrize(
    ("target", "output"), [("standard", "m.onnx"), ("onnxruntime", "m.onnx"), ("npu", "m"), ("npu", "m.param")]
)
def test_run_takes_a_converted_file(tmp_path, target, output):
    canon.convert(MODEL, tmp_path / output, target=target)
    arguments = ["run", str(tmp_path / output), "--input", f"image={DIGITS / 'seven.npy'}", "-o", tmp_path / "out.npz"]
    assert CliRunner().invoke(main, arguments).exit_code == 0
    with np.load(tmp_path / "out.npz") as saved:
        np.testing.assert_allclose(saved[saved.files[0]], np.load(DIGITS / "seven_expected.npy"), atol=1e-5)


def test_inputs_are_checked_before_the_runtime_sees_them(tmp_path):
    register(lambda feeds: pytest.fail("it must not run"))
    path = canon.convert(MODEL, tmp_path / "m.onnx", target="mock").output
    with open_converted(path) as file, pytest.raises(RunError, match=r"is float32\[1, 1, 5, 5\]"):
        file.run({"image": np.zeros((1, 1, 5, 5), np.float32)})


def test_inspect_gives_a_line_for_each_target():
    lines = {fit.name: fit.in_one_line for fit in canon.inspect(MODEL, target="all").targets}
    assert set(lines) == set(registry.targets)
    assert (lines["onnxruntime"], lines["ipu"]) == ("fits", "fits with --input-shape image=1,1,28,28")
