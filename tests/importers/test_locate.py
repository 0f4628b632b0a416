import os
from pathlib import Path

import pytest

from canon.errors import ModelError
from canon.importers import entries
from canon.importers.locate import locate
from tests.importers.file_samples import (
    HTML,
    LEGACY,
    LFS_POINTER,
    MODEL,
    PICKLE,
    PIR,
    WEIGHTS,
    YAML,
    find,
    inside,
    refusal,
    write,
)


def names(source):
    return Path(source.program.name).name, source.weights and Path(source.weights.name).name


def link(path, target):
    try:
        path.symlink_to(target)
    except OSError:
        pytest.skip("this account cannot make links")


@pytest.mark.parametrize(
    ("prefix", "program", "weights"),
    [
        ("inference", "inference.pdmodel", "inference.pdiparams"),
        ("inference", "inference.json", "inference.pdiparams"),
        ("识别 v1.2", "识别 v1.2.PDMODEL", "识别 v1.2.PdiParams"),
        ("__model__", "__model__", "__params__"),
        ("__model__", "__model__", "params"),
        ("model", "model", "params"),
        ("model", "model.pdmodel", "params.pdiparams"),
        ("model", "model.pdmodel", "model.pdparams"),
        ("det_model", "det_model", "det_params"),
        ("net", "net.bin", "__params__"),
    ],
)
def test_every_way_to_name_a_model(tmp_path, prefix, program, weights):
    graph = PIR if program.endswith(".json") else LEGACY
    litter = {f"._{program}": graph, "config.json": b"{}", f"{weights}.info": PICKLE}
    folder = write(tmp_path / "我的 models", {program: graph, weights: WEIGHTS, **litter})
    for path in (tmp_path, folder, f"{folder}{os.sep}", folder / program, folder / weights, folder / prefix):
        source = find(path)
        assert names(source) == (program, weights)
        assert (source.program.data, source.weights.data) == (graph, WEIGHTS)
        assert source.paths == {(folder / program).resolve(), (folder / weights).resolve()}


@pytest.mark.parametrize("path", [".", "inference", "inference.pdmodel", "inference.pdiparams"])
def test_relative_paths(tmp_path, monkeypatch, path):
    monkeypatch.chdir(write(tmp_path, MODEL))
    assert names(find(path)) == tuple(MODEL)


def test_json_is_preferred_unless_the_other_is_named(tmp_path):
    write(tmp_path, {**MODEL, "inference.json": PIR})
    for name in ("", "inference", "inference.pdiparams"):
        assert find(tmp_path / name).program.data == PIR
    assert find(tmp_path / "inference.pdmodel").program.data == LEGACY


def test_two_models_ask_which(tmp_path):
    write(tmp_path, {"P.pdmodel": LEGACY, "P.pdiparams": WEIGHTS, "R.json": PIR, "R.pdiparams": WEIGHTS})
    message = refusal(tmp_path)
    assert all(word in message for word in ("which", "P.pdmodel", "R.json"))
    assert names(find(tmp_path / "R")) == names(find(tmp_path / "R.pdiparams")) == ("R.json", "R.pdiparams")


def test_subfolders_count_only_without_a_program_above(tmp_path):
    write(tmp_path, inside("det", MODEL) | inside(".ipynb_checkpoints", MODEL))
    assert Path(find(tmp_path).program.name).parent.name == "det"
    assert "2 models" in refusal(write(tmp_path, inside("more/rec", MODEL)))
    assert "inference.json is empty" in refusal(write(tmp_path, {"inference.json": b""}))
    assert find(write(tmp_path, {"inference.json": PIR})).program.data == PIR


@pytest.mark.parametrize(
    "others",
    [
        {},
        {"other.pdiparams": WEIGHTS},
        {"net.pdparams": PICKLE},
        {"__model__": LEGACY, "__params__": WEIGHTS},
        {"params/w": WEIGHTS},
    ],
)
def test_what_is_not_its_own_is_not_paired(tmp_path, others):
    assert find(write(tmp_path, {"net.pdmodel": LEGACY, **others}) / "net.pdmodel").weights is None


def test_models_that_differ_in_case_alone_do_not_share_weights(tmp_path):
    write(tmp_path, {"a.pdmodel": LEGACY, "a.pdiparams": WEIGHTS})
    if (tmp_path / "A.pdmodel").exists():
        pytest.skip("this file system ignores case")
    assert find(write(tmp_path, {"A.pdmodel": LEGACY}) / "A.pdmodel").weights is None


@pytest.mark.parametrize("data", [b"", WEIGHTS[:7]])
@pytest.mark.parametrize("name", ["", "inference.pdiparams"])
def test_short_weights_are_left_for_the_reader(tmp_path, data, name):
    assert find(write(tmp_path, {**MODEL, "inference.pdiparams": data}) / name).weights.data == data


@pytest.mark.parametrize(("data", "what"), [(LFS_POINTER, "a Git LFS"), (HTML, "an HTML"), (PICKLE, "a pickle")])
@pytest.mark.parametrize("broken", MODEL)
@pytest.mark.parametrize("given", ["", "inference", *MODEL])
def test_a_stand_in_is_named_however_the_model_is(tmp_path, data, what, broken, given):
    assert f"{broken} is {what}" in refusal(write(tmp_path, {**MODEL, broken: data}) / given)


def test_params_as_a_file(tmp_path):
    write(tmp_path, {**inside("m", MODEL), "m/inference.pdiparams": LFS_POINTER, "w.bin": WEIGHTS})
    source = find(tmp_path / "m", tmp_path / "w.bin")
    assert source.weights.data == WEIGHTS
    assert (tmp_path / "w.bin").resolve() in source.paths
    assert "gone does not exist" in refusal(tmp_path / "m", tmp_path / "gone")


def test_params_as_a_folder_is_never_mixed_with_the_programs(tmp_path):
    model = write(tmp_path / "m", {**MODEL, "a": WEIGHTS, "b": WEIGHTS, "inference.yml": YAML})
    source = find(model, write(tmp_path / "w", {"a": WEIGHTS + b"!"}))
    assert source.weights is None
    assert source.sibling("a").data == WEIGHTS + b"!"
    assert source.sibling("b") is None
    assert source.sibling("inference.yml").data == YAML
    assert find(model, write(tmp_path / "c", {"inference.pdiparams": b"new"})).weights.data == b"new"


def test_siblings(tmp_path):
    source = find(write(tmp_path, {"__model__": LEGACY, "fc/w..0": WEIGHTS, "pointer": LFS_POINTER}))
    assert source.sibling("fc/w..0").data == WEIGHTS
    assert (tmp_path / "fc/w..0").resolve() in source.paths
    assert [source.sibling(name) for name in ("gone", "fc", "", "x" * 5000, "\ud800")] == [None] * 5
    with pytest.raises(ModelError, match="Git LFS"):
        source.sibling("pointer")


@pytest.mark.parametrize("name", ["..", "../w", "a/../../w", ".. /w", "/w", "//a/b/w", "C:w", "c:/w", "a\\w", "w\0"])
def test_a_sibling_stays_in_the_folder(tmp_path, name):
    source = find(write(tmp_path, {"m/__model__": LEGACY, "w": WEIGHTS}) / "m")
    with pytest.raises(ModelError, match="leads out"):
        source.sibling(name)


def test_a_link_out_of_the_folder_is_refused(tmp_path):
    write(tmp_path, {"m/__model__": LEGACY, "w": WEIGHTS})
    link(tmp_path / "m/w", tmp_path / "w")
    link(tmp_path / "m/up", tmp_path)
    for name in ("w", "up/w"):
        with pytest.raises(ModelError, match="leads out"):
            find(tmp_path / "m").sibling(name)


def test_a_hugging_face_cache(tmp_path):
    blobs = write(tmp_path / "blobs", {"1": PIR, "2": WEIGHTS, "3": YAML})
    snapshot = write(tmp_path / "snapshots/main", {})
    for blob, suffix in zip("123", ("json", "pdiparams", "yml"), strict=True):
        link(snapshot / f"inference.{suffix}", Path("../../blobs", blob))
    for path in (snapshot, snapshot / "inference.json"):
        source = find(path)
        assert (source.weights.data, source.sibling("inference.yml").data) == (WEIGHTS, YAML)
        assert source.paths == set(blobs.resolve().iterdir())


def test_a_plugins_format_is_found_by_content_even_if_it_is_a_zip(tmp_path):
    write(tmp_path, {"net.toy": b"PK\x03\x04toy", "notes.toy": b"other"})
    for path in (tmp_path, tmp_path / "net.toy"):
        assert names(locate(path, lambda file: file.data[-3:] == b"toy")) == ("net.toy", None)


def test_paths_without_a_model(tmp_path):
    assert "path is empty" in refusal("")
    assert "no files" in refusal(tmp_path)
    assert "gone does not exist" in refusal(tmp_path / "long" / "gone")
    write(tmp_path, {"best.pdparams": PICKLE, "deploy.yaml": YAML, **{f"{n}.txt": b"?" for n in range(20)}})
    message = refusal(tmp_path)
    assert all(word in message for word in ("best.pdparams: a pickle", "a YAML", "14 more", "paddle.jit.save"))
    write(tmp_path, {"a.pdiparams": WEIGHTS, "b.pdmodel": LEGACY})
    assert "a.pdiparams is weights without their model file" in refusal(tmp_path / "a.pdiparams")


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_never_opened(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    assert "is a pipe" in refusal(tmp_path / "pipe")
    assert find(write(tmp_path, MODEL)).sibling("pipe") is None


@pytest.mark.parametrize("locked", MODEL)
def test_an_unreadable_file(tmp_path, monkeypatch, locked):
    def map_file(path):
        if path.name == locked:
            raise PermissionError(13, "Permission denied")
        return memoryview(path.read_bytes())

    monkeypatch.setattr(entries, "map_file", map_file)
    assert f"{locked} cannot be read: Permission denied" in refusal(write(tmp_path, MODEL))
