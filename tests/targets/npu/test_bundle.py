import json
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import canon
from canon.bundles import folder as folder_module
from canon.bundles.bundle import open_bundle
from canon.errors import CanonError, ModelError, OptionError, OutputError, RunError
from canon.formats.manifests import is_bundle
from canon.formats.onnx import streaming
from tests.support.graphs import assert_same, build
from tests.support.programs import linear_model
from tests.targets.npu.audit import audit_model, parts_of
from tests.targets.npu.support import SAMPLES, device, write_bundle


def contents(folder):
    return {path.relative_to(folder): path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def convert(tmp_path, output="out", inner=3, **options):
    model = linear_model(tmp_path / f"model{inner}", inner)
    return canon.convert(model, tmp_path / output, target="npu", **options)


def check_linear(bundle, rows, inner=3):
    assert_same(bundle.run({"x": np.ones((rows, inner), np.float32)}), [np.full((rows, 2), inner + 1, np.float32)])


@pytest.fixture
def out(tmp_path):
    convert(tmp_path, metadata={"labels": "ja\nnein"})
    return tmp_path / "out"


def test_version_1_still_runs():
    """The sample is sin(x @ ones([3, 2])), with the output named twice."""
    bundle = open_bundle(SAMPLES / "bundle-v1")
    x = np.arange(24, dtype=np.float32).reshape(2, 4, 3)
    assert_same(bundle.run({"x": x}), [np.sin(x @ np.ones((3, 2), np.float32))] * 2)
    assert (bundle.output_names, bundle.metadata) == (["out0", "out1"], {"about": "a sample"})


def test_describes_its_interface(out):
    bundle = open_bundle(out / "manifest.json")
    assert (bundle.input_names, bundle.output_names, bundle.metadata["labels"]) == (["x"], ["y"], "ja\nnein")
    assert str(bundle.input_types["x"]) == "float32[x_dim0, 3]"
    assert sorted(bundle.files) == sorted(out.iterdir())
    assert is_bundle(out) and not is_bundle(out.parent) and not is_bundle(bundle.files[1])


def test_rebuilds_for_new_shapes_from_its_own_folder_alone(out, tmp_path, builds):
    shutil.rmtree(tmp_path / "model3")
    moved = out.rename(tmp_path / "moved")
    before, bundle = contents(moved), open_bundle(moved, cache_size=2)
    for rows in (1, 2, 1, 3, 1, 2):
        check_linear(bundle, rows)
    assert [model.graph.input[0].type.tensor_type.shape.dim[0].dim_value for model in builds] == [1, 2, 3, 2]
    assert bundle.cache_info() == {"hits": 2, "builds": 4, "kept": 2}
    for model in builds:
        audit_model(model)
    assert contents(moved) == before


def test_a_device_with_dynamic_sizes_needs_no_rebuild(tmp_path):
    write_bundle(build(lambda b, x: b.relu(x), x="float32[n]"), tmp_path, device("Relu", fixed_sizes=False))
    bundle = open_bundle(tmp_path)
    assert bundle.run({"x": [-1.0, 2.0]})[0].tolist() == [0, 2]
    assert bundle.cache_info()["builds"] == 0


def test_threads_may_share_a_bundle(out):
    bundle = open_bundle(out, cache_size=2)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: check_linear(bundle, n % 5 + 1), range(40)))
    assert bundle.cache_info()["kept"] == 2


def test_weights_past_the_limit_lie_in_files_of_their_own(tmp_path, monkeypatch):
    monkeypatch.setattr(streaming, "LARGEST_INLINE", 0)
    convert(tmp_path, inner=200)
    assert parts_of(tmp_path / "out")[0]["data"]
    check_linear(open_bundle(tmp_path / "out"), 2, inner=200)
    convert(tmp_path)
    assert not list((tmp_path / "out").glob("*.data"))


@pytest.mark.parametrize("feeds", [{}, {"x": np.ones((2, 4), np.float32)}, {"x": np.ones((2, 3))}, {"z": 1}])
def test_refuses_feeds_that_do_not_fit(out, feeds):
    with pytest.raises(RunError, match=r"give x: float32\[x_dim0, 3\]"):
        open_bundle(out).run(feeds)


def test_says_when_a_part_cannot_take_the_sizes(tmp_path):
    write_bundle(build(lambda b, x, y: x @ y, x="float32[2, n]", y="float32[m, 2]"), tmp_path)
    with pytest.raises(RunError, match=r"for inputs of shapes \[2, 3\], \[4, 2\]"):
        open_bundle(tmp_path).run({"x": np.ones((2, 3), np.float32), "y": np.ones((4, 2), np.float32)})


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda m: m.update(version=2, parts=None), "version 2, and this canon reads up to version 1"),
        (lambda m: m.pop("format"), "not the manifest of a bundle"),
        (lambda m: m.pop("inputs"), "damaged: inputs"),
        (lambda m: m["inputs"][0].update(dtype="float31"), "damaged: inputs.0.dtype"),
        (lambda m: m["parts"][0].update(device="gpu"), "damaged: parts.0.device"),
        (lambda m: m["parts"][0].update(inputs=["z"]), "reads 'z', which no earlier part gives"),
        (lambda m: m["parts"][0].update(outputs=["z", "y"]), "outputs that the manifest lists"),
        (lambda m: m.update(parts=[]), "no part gives the output 'y'"),
        (lambda m: m["parts"][0].update(file="absent.onnx"), "absent.onnx is missing"),
        (lambda m: m["parts"][0].update(data=["../a.data"]), "not a file in its folder"),
        *(
            (lambda m, name=name: m["parts"][0].update(file=name), "not a file in its folder")
            for name in ("../a.onnx", "/a.onnx", "..\\a.onnx", "C:a.onnx", "a.onnx\n")
        ),
    ],
)
def test_refuses_a_damaged_manifest(out, damage, message):
    manifest = json.loads((out / "manifest.json").read_bytes())
    damage(manifest)
    (out / "manifest.json").write_text(json.dumps(manifest), encoding="utf-8")
    with pytest.raises(ModelError, match=message):
        open_bundle(out)


@pytest.mark.parametrize("shapes", [None, {"x": [2, 3]}])
def test_refuses_a_part_that_is_cut_short(tmp_path, shapes):
    part = convert(tmp_path, input_shapes=shapes).files[0]
    part.write_bytes(part.read_bytes()[:-9])
    with pytest.raises(ModelError, match="cannot be loaded"):
        open_bundle(tmp_path / "out")


def test_says_what_else_is_wrong_when_opening(out, monkeypatch):
    with pytest.raises(ModelError, match="is not a bundle"):
        open_bundle(out.parent)
    with pytest.raises(OptionError, match="cache_size"):
        open_bundle(out, cache_size=0)
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(CanonError, match="needs onnxruntime"):
        check_linear(open_bundle(out), 1)


def test_the_same_model_gives_the_same_bytes(tmp_path):
    convert(tmp_path, "a")
    convert(tmp_path, "deep/b")
    convert(tmp_path, "deep/b")
    assert contents(tmp_path / "a") == contents(tmp_path / "deep/b")


def test_replaces_an_older_bundle_and_nothing_else(out, tmp_path):
    (out / "mine.onnx").write_bytes(b"mine")
    older = open_bundle(out)
    files = convert(tmp_path, inner=5).files
    assert sorted(out.iterdir()) == sorted([*files, out / "mine.onnx"])
    check_linear(open_bundle(out), 2, inner=5)
    check_linear(older, 2)


@pytest.mark.parametrize("step", ["part", "manifest"])
@pytest.mark.parametrize("output", ["out", "new"])
def test_a_failure_leaves_things_as_they_were(out, tmp_path, monkeypatch, output, step):
    def full_disk(*_):
        raise OSError(28, "No space left on device")

    linear_model(tmp_path / "model5", 5)
    before, replace = contents(tmp_path), Path.replace
    if step == "part":
        monkeypatch.setattr(folder_module, "crc32_of", full_disk)
    else:
        monkeypatch.setattr(Path, "replace", lambda a, b: (full_disk if b.suffix == ".json" else replace)(a, b))
    with pytest.raises(OutputError, match="No space left"):
        convert(tmp_path, output, inner=5)
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    ("name", "content", "output", "message"),
    [
        ("out", "", "out", "is a file"),
        ("out/notes.txt", "", "out", "not empty, and is not a bundle"),
        ("out/manifest.json", '{"parts": []}', "out", "not the manifest of a bundle"),
        ("out/manifest.json", '{"format": "canon-bundle", "version": 2}', "out", "version 2"),
        ("model3/notes.txt", "", "model3", "holds the model's own files"),
    ],
)
def test_leaves_what_is_not_a_bundle_alone(tmp_path, name, content, output, message):
    linear_model(tmp_path / "model3")
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text(content, encoding="utf-8")
    before = contents(tmp_path)
    with pytest.raises(OutputError, match=message):
        convert(tmp_path, output)
    assert contents(tmp_path) == before
