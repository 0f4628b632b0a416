"""What the commands write, and what they never replace."""

import errno
import io
import json
import sys
from pathlib import Path

import onnx
import pytest
from click.testing import CliRunner
from PIL import Image

import canon
from canon import registry
from canon.cli import main
from canon.errors import OutputError
from canon.formats.onnx import streaming
from canon.pipeline import conversion
from canon.pipeline.destination import total_size
from tests.importers.file_samples import pack, write
from tests.support.programs import Pir, linear_model

PROFILE = 'version = 1\ndtypes = ["float32"]\n[ops]\nRelu = {}\n'


def canon_command(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture(autouse=True)
def _in_a_folder_with_a_model(tmp_path, monkeypatch):
    linear_model(tmp_path / "model", batch=1)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("name", "content", "arguments"),
    [
        ("labels.txt", "a", "convert model -o labels.txt --metadata labels=@labels.txt"),
        ("plugin.py", "import canon", "convert model -o plugin.py --plugin plugin.py"),
        ("plugin.py", "import canon", "--plugin plugin.py show model --html plugin.py"),
        ("npu.toml", PROFILE, "convert model -o bundle --target npu.toml --report npu.toml"),
        ("ipu.toml", "version = 1", "convert model -o ipu.toml --target ipu --target-option file=ipu.toml"),
        ("model/inference.yml", "a: 1", "convert model -o out.onnx --report model/inference.yml"),
        ("x.npy", "", "convert model -o out.onnx --report x.npy --verify --input x=x.npy"),
    ],
)
def test_every_file_that_is_read_is_an_input(tmp_path, name, content, arguments):
    (tmp_path / name).write_text(content, encoding="utf-8")
    result = canon_command(*arguments.split())
    assert (result.exit_code, "one of the inputs" in result.output) == (1, True), result.output
    assert (tmp_path / name).read_text(encoding="utf-8") == content


def test_a_profile_is_an_input_in_python_too(tmp_path):
    (tmp_path / "npu.toml").write_text(PROFILE, encoding="utf-8")
    with pytest.raises(OutputError, match="one of the inputs"):
        canon.convert("model", "bundle", target="npu.toml", report="npu.toml")


@pytest.mark.parametrize(
    ("output", "report"),
    [
        ("out.onnx", "out.onnx/report"),
        ("out.onnx", "model"),
        ("out.onnx", "./out.onnx"),
        ("a/b", "a"),
        ("out.onnx/x", None),
    ],
)
def test_a_bad_destination_is_found_before_the_work(tmp_path, monkeypatch, output, report):
    (tmp_path / "out.onnx").write_bytes(b"old")
    monkeypatch.delattr(conversion, "compile_graph")
    with pytest.raises(canon.CanonError):
        canon.convert("model", output, report=report)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model", "out.onnx"]
    assert (tmp_path / "out.onnx").read_bytes() == b"old"


def test_a_model_that_is_not_written_leaves_no_report(tmp_path):
    (tmp_path / "taken").write_bytes(b"")
    with pytest.raises(OutputError):
        canon.convert("model", "taken", target="npu", report="report.json")
    assert not (tmp_path / "report.json").exists()


def test_a_trailing_slash_means_a_folder(tmp_path):
    assert canon_command("convert", "model", "-o", "results/", "--report", "results/", "--verify").exit_code == 0
    assert canon_command("show", "model", "--html", "results/").exit_code == 0
    canon.export(canon.canonicalize(canon.load("model")), "exported/")
    onnx.checker.check_model(tmp_path / "exported" / f"{tmp_path.name}.onnx")
    written = {path.name for path in (tmp_path / "results").iterdir()}
    assert written == {f"{tmp_path.name}.onnx", f"{tmp_path.name}.report.json", "graph.html"}
    assert canon_command("convert", "model", "-o", "b/", "--target", "npu", "--report", "b/r.json").exit_code == 0
    assert json.loads((tmp_path / "b" / "r.json").read_bytes())["target"] == "npu"
    assert canon.open_bundle("b").output_names == ["y"]


@pytest.mark.parametrize(
    ("program", "archive", "given", "stem"),
    [
        ("det/inference.json", None, "det", "det"),
        ("det/inference.json", None, "det/inference.pdiparams", "det"),
        ("v2.0_cls/Model.json", None, "v2.0_cls/Model", "v2.0_cls"),
        ("det/inference/__model__", None, "det/inference/.", "det"),
        ("det/best.v2.json", None, "det", "best.v2"),
        ("export/inference.json", "v4.0_det.tar.gz", "v4.0_det.tar.gz", "v4.0_det"),
        ("model.json", "det.ZIP", "det.ZIP/model", "det"),
        ("PNet/inference.json", "mtcnn.zip", "mtcnn.zip/PNet", "PNet"),
        ("det/inference.json", "inference.tar", "inference.tar", "det"),
    ],
)
def test_in_a_folder_a_nameless_program_takes_its_models_name(tmp_path, program, archive, given, stem):
    files = {
        program: (tmp_path / "model/inference.json").read_bytes(),
        str(Path(program).with_suffix(".pdiparams")): (tmp_path / "model/inference.pdiparams").read_bytes(),
    }
    pack(tmp_path / archive, files) if archive else write(tmp_path, files)
    assert canon.convert(given, "out/").files == (Path("out", f"{stem}.onnx"),)
    assert canon.convert(given, "out/", target="ncnn").files[1] == Path("out", f"{stem}.bin")


def test_in_its_own_folder_a_program_keeps_the_name_that_paddlex_looks_for(monkeypatch):
    monkeypatch.chdir("model")
    assert canon.convert(".", "./").output == Path("inference.onnx")


@pytest.mark.parametrize(
    ("target", "output", "report"),
    [
        *(("ncnn", "a.param", name) for name in ("a.bin", "A.BIN", "a.bin/r.json", "a.labels.txt", "a.metadata.json")),
        ("rknn", "a.onnx", "a.build_rknn.py"),
        ("npu", "a", "a/manifest.json"),
    ],
)
def test_a_report_never_takes_the_place_of_a_companion(tmp_path, target, output, report):
    options = {"target": target, "metadata": {"labels": "a\nb", "author": "us"}}
    with pytest.raises(OutputError, match=r"two of the outputs|a\.bin is a folder"):
        canon.convert("model", output, report=report, **options)
    assert [path.name for path in tmp_path.iterdir()] == ["model"]
    before = {path: path.read_bytes() for path in canon.convert("model", output, **options).files}
    with pytest.raises(OutputError):
        canon.convert("model", output, report=report, **options)
    assert {path: path.read_bytes() for path in before} == before


def test_a_report_never_takes_the_place_of_a_file_that_is_named_by_its_content(monkeypatch):
    monkeypatch.setattr(streaming, "LARGEST_INLINE", 0)
    linear_model(Path("large"), inner=5000, batch=1)
    for output, target in (("a.onnx", None), ("bundle", "npu")):
        files = canon.convert("large", output, target=target).files
        assert len(files) > 1
        for file in files:
            content = file.read_bytes()
            with pytest.raises(OutputError, match="two of the outputs"):
                canon.convert("large", output, target=target, report=file)
            assert file.read_bytes() == content


def test_run_writes_neither_of_two_outputs_that_share_a_path():
    Image.new("RGB", (8, 8)).save("photo.png")
    result = canon_command("run", "model", "--input", "x=photo.png", "-o", "out.png", "--draw", "./out.png")
    assert ("two of the outputs" in result.output, Path("out.png").exists()) == (True, False)


def test_a_renamed_model_keeps_its_external_data(monkeypatch):
    monkeypatch.setattr(streaming, "LARGEST_INLINE", 0)
    model, data = canon.convert(linear_model(Path("first"), inner=5000), "a.onnx").files
    model.rename("kept.onnx")
    for inner in (5001, 5002):
        newest = canon.convert(linear_model(Path(f"{inner}"), inner=inner), "a.onnx").files[1]
    assert set(Path().glob("*.data")) == {data, newest}


@pytest.mark.parametrize(
    ("script", "is_own"),
    [
        ("print('my own')", False),
        ("model = Path(__file__).with_name('b.onnx')", False),
        ("# An earlier one, edited.\nmodel = Path(__file__).with_name('a.onnx')\nsizes = [[[1, 3]]]", True),
    ],
)
def test_rknns_script_replaces_only_the_one_for_the_same_model(script, is_own):
    Path("a.build_rknn.py").write_text(script, encoding="utf-8")
    result = canon_command("convert", "model", "-o", "a.onnx", "--target", "rknn")
    assert (result.exit_code == 0) == Path("a.onnx").exists() == is_own
    assert (Path("a.build_rknn.py").read_text(encoding="utf-8") != script) == is_own


@pytest.mark.parametrize("target", [None, *sorted(registry.targets)])
def test_every_report_names_a_target_that_exists_and_has_a_version(target):
    canon.convert("model", "out", target=target, report="report.json")
    report = json.loads(Path("report.json").read_bytes())
    assert (report["target"], "opset" in report, report["version"] >= 1) == (target or "onnxruntime", True, True)


@pytest.mark.parametrize(("name", "kind"), [("a.param", "ncnn"), ("a.tflite", "LiteRT")])
def test_a_converted_file_is_not_called_damaged(name, kind):
    canon.convert("model", name)
    assert f"{kind} model already" in canon_command("inspect", name).output


def test_a_toolkits_suffix_leads_to_its_target():
    with pytest.raises(OutputError, match=r"write model\.onnx to convert further, with --target rknn"):
        canon.convert("model", "model.rknn")


@pytest.mark.parametrize("name", ["model.rknn", "MODEL.Engine", "model.onnx.zip"])
def test_another_formats_suffix_never_gets_onnx(tmp_path, name):
    with pytest.raises(OutputError, match="promises"):
        canon.convert("model", name)
    with pytest.raises(OutputError, match="promises"):
        canon.export(canon.canonicalize(canon.load("model")), name)
    assert not (tmp_path / name).exists()


def test_losing_a_race_for_the_output_is_a_refusal(tmp_path):
    with pytest.raises(OutputError, match="another conversion"):
        total_size([tmp_path / "gone.onnx"])


@pytest.mark.parametrize("arguments", [["show", "model"], ["ops"], ["--help"], ["paddle2onnx", "--version"]])
def test_a_full_disk_behind_standard_output(monkeypatch, capsys, arguments):
    class FullDisk(io.BytesIO):
        def write(self, data):
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="1"):
        patch.setattr(sys, "stdout", io.TextIOWrapper(FullDisk(), encoding="utf-8"))
        main(arguments)
    assert "error: cannot write the output: No space left" in capsys.readouterr().err


@pytest.mark.parametrize("op", ["sin", "un\nforged"])
@pytest.mark.parametrize("arguments", ["convert odd -o out.onnx --verify", "inspect odd", "show odd", "run odd"])
def test_a_name_cannot_forge_a_line(tmp_path, op, arguments):
    model = Pir()
    model.output(model.op(op, model.input("x\nforged", [-1])), "y\nforged").save(tmp_path / "odd")
    said = canon_command(*arguments.split()).output
    assert "forged" in said and "\nforged" not in said


@pytest.mark.parametrize("kept", [0, 10, -1])
def test_inspect_does_not_pass_truncated_weights(tmp_path, kept):
    weights = tmp_path / "model" / "inference.pdiparams"
    weights.write_bytes(weights.read_bytes()[:kept])
    assert "no: not with these weights" in canon_command("inspect", "model").output
    assert json.loads(canon_command("inspect", "model", "--json").output)["convertible"] is False


def test_a_target_with_its_own_writer_gets_the_path_as_given(tmp_path):
    class Vendor(canon.Target):
        def write(self, graph, fit, output, progress=None):
            return super().write(graph, fit, output / "source.onnx")

    (tmp_path / "out.rknn").mkdir()
    assert canon.convert("model", "out.rknn", target=Vendor()).files[0].parts == ("out.rknn", "source.onnx")
