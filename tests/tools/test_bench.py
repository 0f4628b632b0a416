"""`canon bench`, on onnxruntime and on runtimes that misbehave."""

import json
import tempfile

import numpy as np
import pytest
from click.testing import CliRunner

import canon
from canon import registry
from canon.cli.app import main
from canon.errors import RunError
from canon.runtimes.onnxruntime import OnnxRuntime
from canon.tools.bench import driver
from canon.tools.bench.converting import timed_targets
from tests.support.cases import DIGITS
from tests.support.graphs import build

MODEL = DIGITS / "model"
SEVEN = np.load(DIGITS / "seven.npy")


@pytest.fixture(autouse=True)
def quick_and_apart(monkeypatch):
    monkeypatch.setattr(registry.targets, "_entries", dict(registry.targets.load()))
    monkeypatch.setattr(driver, "_SECONDS_FOR_EACH_FILE", 0)


def invoke(*arguments):
    return CliRunner().invoke(main, ["bench", *map(str, arguments)])


def measured(*arguments):
    result = invoke(*arguments, "--json")
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def register(name, settings=(), **members):
    class Local(OnnxRuntime):  # Being local, it runs in this process.
        pass

    for key, member in members.items():
        setattr(Local, key, member)
    canon.target(name)(type("Mock", (canon.OnnxTarget,), {"runtime": Local, **dict(settings)}))


def samples(folder, batches):
    folder.mkdir()
    rng = np.random.default_rng(0)
    for number, batch in enumerate(batches):
        images = SEVEN.repeat(batch, 0) * rng.uniform(0.5, 1)
        np.savez(folder / f"{number}.npz", image=images)
    return folder


def test_every_precision_is_measured_and_nothing_is_left(tmp_path, monkeypatch):
    folder = samples(tmp_path / "samples", [1] * 6)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    found = measured(MODEL, "--target", "onnxruntime", "--int8", folder)
    rows = found["rows"]
    assert [row["precision"] for row in rows] == ["float32", "float16", "int8"]
    assert rows[0]["size"] > 1.5 * max(rows[1]["size"], rows[2]["size"])
    assert all(row["seconds"] > 0 and row["agreement"] == 1 and row["samples"] == 3 for row in rows)
    assert list(tmp_path.iterdir()) == [folder]


def test_the_json_of_version_1():
    register("mock")
    found = measured(MODEL, "--target", "mock", "--precision", "float32", "--input-shape", "image=3,1,28,28")
    [row] = found.pop("rows")
    assert " ".join(row) == "runtime precision target flags file size seconds agreement samples why_not"
    assert " ".join(found) == "version threads clock inputs sizes_from reference measure samples samples_from"
    assert (found["version"], found["threads"], found["sizes_from"]) == (1, 1, "--input-shape")
    assert found["inputs"] == {"image": "float32[3, 1, 28, 28]"}


def test_each_failure_has_its_row_and_the_others_go_on():
    def fail(self, argument):
        raise RunError("out of order")

    register("good")
    register("wrong", run=lambda self, feeds: [np.eye(1, 10, dtype="float32")])
    register("absent", module="no_such_module", requirement="absent-runtime")
    for verb in ("load", "run", "time"):
        register(verb, **{verb: fail})
    targets = [f"--target={name}" for name in ("absent", "load", "run", "time", "wrong", "good")]
    result = invoke(MODEL, *targets, "--precision=float32", "--input", f"image={DIGITS / 'seven.npy'}")
    assert result.exit_code == 0 and "on 1 thread" in result.stdout
    absent, *failed, wrong, good = result.stdout.splitlines()[-6:]
    assert absent.endswith("not installed: pip install absent-runtime")
    for verb, line in zip(("load", "run", "time"), failed, strict=True):
        assert line.endswith(f"cannot {verb} the file: out of order") and "%" not in line
    assert " 0.0%" in wrong and "100.0%" in good
    assert invoke(MODEL, "--target=load").exit_code == 1


def test_a_target_of_fixed_sizes_gets_the_commonest(tmp_path):
    register("fixed", {"needs_fixed_inputs": True})
    register("free")
    folder = samples(tmp_path / "samples", [1, 2, 2])
    found = measured(MODEL, "--target=fixed", "--target=free", "--precision=float32", "--input", f"image={folder}")
    assert [(row["flags"], row["samples"]) for row in found["rows"]] == [
        ("--input-shape image=2,1,28,28", 2),
        (None, 3),
    ]


def test_files_are_judged_by_the_first_or_by_the_model(tmp_path):
    register("mock")
    full = canon.convert(MODEL, tmp_path / "full.onnx", target="mock").output
    half = tmp_path / "half.onnx"
    canon.convert(MODEL, half, target="mock", fp16=True, input_shapes={"image": [2, 1, 28, 28]}, rename={"image": "x"})
    fixed = canon.convert(MODEL, tmp_path / "fixed.onnx", target="mock", input_shapes={"image": [2, 1, 28, 28]}).output
    for arguments, reference in (((), str(full)), ((MODEL,), "the model")):
        found = measured(*arguments, full, half, fixed)
        assert (found["reference"], found["inputs"]) == (reference, {"image": "float32[2, 1, 28, 28]"})
        facts = [(row["precision"], row["size"], row["agreement"]) for row in found["rows"][:2]]
        assert facts == [("float32", full.stat().st_size, 1), ("float16", half.stat().st_size, 1)]


def test_typical_sizes_and_the_threads_are_stated(tmp_path):
    path = canon.convert(build(lambda b, x: b.relu(x), x="float32[n, 3, h, w]"), tmp_path / "m.onnx").output
    printed = invoke(path, "--threads", 2).stdout
    assert "x: float32[1, 3, 224, 224]" in printed and "typical" in printed
    assert "wall time of one run on 2 threads" in printed


@pytest.mark.parametrize(("flags", "shape"), [([], "480, 640, 3"), (["--input-shape=image=30,40,3"], "30, 40, 3")])
def test_a_file_that_takes_pictures(flags, shape, tmp_path):
    register("mock")
    path = canon.convert(MODEL, tmp_path / "m.onnx", target="mock", with_preprocessing=True).output
    found = measured(path, *flags)
    assert (found["inputs"], found["rows"][0]["agreement"]) == ({"image": f"uint8[{shape}]"}, 1)


def test_simulators_and_stand_ins_are_not_timed():
    first, *others = timed_targets()
    assert first == "onnxruntime" and {"litert", "opencv", "openvino"} <= set(others)
    assert not {"rknn", "standard", "tensorrt", "npu"} & set(others)


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["--target", "nowhere"], 1, "no target named 'nowhere'"),
        (["--precision", "int8"], 2, "--int8 SAMPLES"),
        (["--int8", "nowhere"], 1, "no image or folder nowhere"),
        ([MODEL], 2, "give only one model"),
        (["nowhere.onnx"], 2, "does not exist"),
        ([DIGITS / "seven.npy"], 1, "is not an ONNX file"),
    ],
)
def test_mistakes_are_refused(arguments, status, message):
    result = invoke(MODEL, *arguments)
    assert result.exit_code == status and message in result.output


def test_an_int8_file_that_misses_its_goal_has_its_row_and_the_flag_that_it_needs(tmp_path):
    register("wrong", {"int8_scheme": canon.Target.int8_scheme}, run=lambda self, feeds: [np.eye(1, 10, dtype="f")])
    [row] = measured(MODEL, "--target=wrong", "--precision=int8", "--int8", samples(tmp_path / "s", [1] * 4))["rows"]
    assert (row["flags"], row["agreement"], row["why_not"]) == ("--int8-agreement 0", 0, None)
