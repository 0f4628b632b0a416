import threading
from unittest.mock import Mock

import numpy as np
import onnx
import pytest
from click.testing import CliRunner

import canon
from canon.cli import main
from canon.errors import ModelError, OptionError, RunError
from canon.tools.verification import noise, verify
from canon.tools.verification.candidate import Candidate
from tests.support.cases import DIGITS
from tests.support.programs import Pir, linear_model

MODEL = DIGITS / "model"


def command(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def converted(model, folder, **options):
    canon.convert(model, folder / "out.onnx", **options)
    return folder / "out.onnx"


def edit(path, change):
    model = onnx.load(path)
    change(model)
    onnx.save(model, path)
    return path


def spoil_second_relu(model):
    [node for node in model.graph.node if node.op_type == "Relu"][1].op_type = "Abs"


def unary(folder, *ops, shape=(-1, 3)):
    model = Pir()
    value = model.input("x", shape)
    for op in ops:
        value = model.op(op, value)
    return model.output(value, "y").save(folder)


def test_a_right_file_passes_at_two_sizes(tmp_path):
    result = command("convert", MODEL, "-o", tmp_path / "out.onnx", "--verify")
    assert result.exit_code == 0
    for words in ("canon's interpreter", "rtol 0.001", "float32[1, 1, 28, 28]", "float32[2, 1, 28, 28]", "ok: every"):
        assert words in result.output


@pytest.mark.parametrize("fp16", [False, True])
def test_a_wrong_file_fails_and_the_op_is_named(tmp_path, fp16):
    path = edit(converted(MODEL, tmp_path, fp16=fp16), spoil_second_relu)
    relu = [node for node in canon.load(MODEL).ordered() if node.op.kind == "pd_op.relu"][1]
    result = command("verify", MODEL, path)
    assert result.exit_code == 1
    assert f"first at {relu.origin}" in result.output


def test_half_precision_is_stated_and_a_given_tolerance_is_final(tmp_path):
    path = converted(MODEL, tmp_path, fp16=True)
    verification = verify(MODEL, path)
    assert verification and "float16 arithmetic" in verification.tolerances[0]
    assert verify(MODEL, path, rtol=0, atol=1e-8).status == "mismatch"


def test_another_converters_file_is_paired_by_position(tmp_path):
    def disguise(model):
        model.producer_name = "other"
        model.graph.node[-1].output[0] = model.graph.output[0].name = "scores"

    path = edit(converted(MODEL, tmp_path, rename={"image": "data"}), disguise)
    verification = verify(MODEL, path)
    assert verification and "scores is fetch_name_0" in str(verification)
    verification = verify(MODEL, edit(path, spoil_second_relu))
    assert (verification.status, verification.departure) == ("mismatch", None)


def test_outputs_are_paired_by_name_before_position(tmp_path):
    model = Pir()
    x = model.input("x", [3])
    folder = model.output(model.op("exp", x), "a").output(model.op("sin", x), "b").save(tmp_path / "m")
    assert verify(folder, edit(converted(folder, tmp_path), lambda model: model.graph.output.reverse()))


def test_a_file_that_fails_at_the_second_size_is_wrong(tmp_path):
    def bake_batch(model):
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.array([1, 3]), "baked"))
        model.graph.node[0].CopyFrom(onnx.helper.make_node("Reshape", ["x", "baked"], model.graph.node[0].output))

    folder = unary(tmp_path / "m", "assign", "exp")
    path = converted(unary(tmp_path / "other", "sin", "exp"), tmp_path)
    first, second = verify(folder, edit(path, bake_batch)).runs
    assert (first.checks[0].status, second.checks[0].status) == ("ok", "mismatch")
    assert "cannot run" in second.notes[0]


def test_the_files_fixed_sizes_and_its_cut_are_honoured(tmp_path):
    folder = linear_model(tmp_path / "m")
    path = converted(folder, tmp_path, input_shapes={"x": [5, 3]}, outputs=["v3"])
    verification = verify(folder, path)
    assert verification and [run.inputs for run in verification.runs] == [{"x": "float32[5, 3]"}] * 2
    with pytest.raises(OptionError, match="fixes the input"):
        verify(folder, path, input_shapes={"x": [4, 3]})


def test_shaping_flags_and_given_inputs(tmp_path):
    folder = linear_model(tmp_path / "m")
    np.save(tmp_path / "x.npy", np.ones((7, 3), np.float32))
    flags = ["--outputs", "v3", "--rename", "x=in", "--rename", "v3=out", "--input", f"in={tmp_path / 'x.npy'}"]
    result = command("convert", folder, "-o", tmp_path / "out.onnx", "--verify", *flags)
    assert result.exit_code == 0
    assert "in: float32[7, 3]" in result.output and "run 2" not in result.output


def test_a_bundle_is_judged_too(tmp_path):
    canon.convert(MODEL, tmp_path / "bundle", target="npu")
    assert verify(MODEL, tmp_path / "bundle")
    edit(next((tmp_path / "bundle").glob("00-*.onnx")), spoil_second_relu)
    assert "pd_op.relu" in verify(MODEL, tmp_path / "bundle").departure


def test_random_and_nan_outputs_are_unchecked(tmp_path):
    model = Pir()
    x = model.input("x", [3])
    noise = model.op("gaussian", model.ints(3), mean=0.0, std=1.0, seed=0, dtype="float32")
    nan = model.op("log", model.op("subtract", model.op("sin", x), model.weight("two", np.float32([2]))))
    model.output(model.op("add", x, noise), "noisy").output(nan, "nan").output(model.op("exp", x), "plain")
    folder = model.save(tmp_path / "m")
    verification = verify(folder, converted(folder, tmp_path))
    assert not verification
    assert (verification.status, verification.unchecked) == ("unchecked", ("noisy", "nan"))


@pytest.mark.parametrize(("gap", "status", "runs"), [(2e-7, "unchecked", (1, 2)), (0.1, "mismatch", (4,))])
def test_only_a_tie_that_rounding_decides_is_excused(tmp_path, monkeypatch, gap, status, runs):
    monkeypatch.setattr(noise, "_disturbed", disturbed := Mock(wraps=noise._disturbed))

    def ranking(folder, weights):
        model = Pir()
        scores = model.op("matmul", model.input("x", [1, 1]), model.weight("w", np.float32([weights])))
        return model.output(model.op("argmax", scores, model.ints(1), dtype="int64"), "best").save(folder)

    path = converted(ranking(tmp_path / "a", [1, 1 + gap]), tmp_path)
    assert verify(ranking(tmp_path / "b", [1 + gap, 1]), path, feeds={"x": [[1.0]]}).status == status
    assert disturbed.call_count in runs


def test_bad_input_is_refused(tmp_path):
    path = converted(MODEL, tmp_path)
    with pytest.raises(ModelError, match="not an ONNX file"):
        verify(MODEL, MODEL / "inference.json")
    with pytest.raises(ModelError, match="cannot read"):
        verify(MODEL, tmp_path / "absent.onnx")
    with pytest.raises(OptionError, match="no input named 'x'"):
        verify(MODEL, path, feeds={"x": np.ones(3)})
    with pytest.raises(RunError, match=r"is float64\[3\]"):
        verify(MODEL, path, feeds={"image": np.ones(3)})
    with pytest.raises(OptionError, match="rtol is nan"):
        verify(MODEL, path, rtol=float("nan"))
    assert command("convert", MODEL, "-o", path, "--rtol", 0).exit_code == 2


def test_a_file_that_starts_inside_the_model(tmp_path):
    folder = unary(tmp_path / "m", "no_such_op", "exp", "sin")
    result = command("convert", folder, "-o", tmp_path / "out.onnx", "--inputs", "v2", "--verify")
    assert result.exit_code == 0 and "ok: every" in result.output
    assert verify(folder, tmp_path / "out.onnx", inputs=["v2"])
    assert verify(folder, tmp_path / "out.onnx", inputs=["v2"], feeds={"v2": np.ones(9, np.float32)})
    with pytest.raises(OptionError, match="give them all as feeds"):
        verify(folder, tmp_path / "out.onnx", inputs={"v2": np.ones(9)}, feeds={})
    verification = verify(folder, tmp_path / "out.onnx", inputs={"v2": np.ones(9, np.float32)})
    assert verification and "the file starts at v2" in str(verification)


def test_what_is_unchecked_fails_with_strict(tmp_path):
    folder = unary(tmp_path / "m", "exp", shape=[0])
    path = converted(folder, tmp_path)
    assert command("verify", folder, path).exit_code == 0
    assert command("verify", folder, path, "--strict").exit_code == 1
    assert command("convert", folder, "-o", path, "--verify", "--strict").exit_code == 1
    assert command("convert", folder, "-o", path, "--strict").exit_code == 2
    assert command("convert", MODEL, "-o", path, "--verify", "--strict").exit_code == 0


@pytest.mark.parametrize(("saved", "tied"), [([1, -1, -1], (1, "s", "s")), ([-1, 3, -1, -1], ("n", 3, "n", "n"))])
def test_a_file_that_ties_independent_sizes_is_wrong_unless_that_is_promised(tmp_path, saved, tied):
    model = Pir()
    folder = model.output(model.op("shape64", model.input("x", saved)), "y").save(tmp_path / "m")

    def confuse(model):
        picks = [*range(len(saved) - 1), len(saved) - 2]
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.int64(picks), "picks"))
        del model.graph.node[:]
        model.graph.node.append(onnx.helper.make_node("Shape", ["x"], ["shape"]))
        model.graph.node.append(onnx.helper.make_node("Gather", ["shape", "picks"], ["y"]))

    path = edit(converted(folder, tmp_path, input_shapes={"x": tied}), confuse)
    assert verify(folder, path, input_shapes={"x": tied})
    verification = verify(folder, path)
    assert verification.status == "mismatch" and "repeat its --input-shape" in str(verification)


@pytest.mark.parametrize(("shift", "is_wrong"), [(1e-7, False), (1e-4, True)])
def test_the_root_of_a_sigmoid_near_zero_is_excused_only_for_its_last_bit(tmp_path, shift, is_wrong):
    def add_shift(model):
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(shift), "shift"))
        del model.graph.node[:]
        model.graph.node.append(onnx.helper.make_node("Sigmoid", ["x"], ["score"]))
        model.graph.node.append(onnx.helper.make_node("Add", ["score", "shift"], ["shifted"]))
        model.graph.node.append(onnx.helper.make_node("Sqrt", ["shifted"], ["y"]))

    folder = unary(tmp_path / "m", "sigmoid", "sqrt", shape=[50])
    path = edit(converted(folder, tmp_path), add_shift)
    verification = verify(folder, path, feeds={"x": np.linspace(-25, -15, 50, dtype=np.float32)})
    assert verification.status == ("mismatch" if is_wrong else "unchecked")


def test_a_slow_step_is_told_while_it_lasts_though_stderr_is_no_terminal(tmp_path, monkeypatch):
    heard = threading.Event()
    run = Candidate.run

    def say(text, err=False):
        if err and "running the file" in text:
            heard.set()

    def run_once_told(self, feeds):
        assert heard.wait(60)
        return run(self, feeds)

    monkeypatch.setattr("canon.cli.progress._FIRST_PAUSE", 0.01)
    monkeypatch.setattr("canon.cli.progress.say", say)
    monkeypatch.setattr(Candidate, "run", run_once_told)
    assert command("verify", MODEL, converted(MODEL, tmp_path)).exit_code == 0
