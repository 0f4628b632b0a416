"""The files beside a .param: none is lost, and none is taken for another's."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import canon
from canon.errors import ModelError, OutputError
from canon.formats.ncnn.reading import find_weights, read_metadata
from canon.tools.converted import open_converted
from tests.support.graphs import build

# relu(x @ ones + 1), from the last release that recorded no checksums.
RELEASED = Path(__file__).parents[1] / "samples" / "ncnn-v1"
SUFFIXES = [".bin", ".character.txt", ".labels.txt", ".metadata.json"]


def convert(output, number):
    """Each number gives a model of the same layers, all of whose companions differ."""
    graph = build(lambda b, x: x @ b.create_const(np.full((3, 2), number), "float32"), x="float32[1, 3]")
    metadata = {"character": f"{number}", "labels": f"{number}\nnone", "author": f"{number}"}
    return canon.convert(graph, output, target="ncnn", metadata=metadata).files


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture
def released(tmp_path):
    return shutil.copytree(RELEASED, tmp_path / "released") / "model.param"


def test_names_with_a_dot_share_no_file(tmp_path):
    first, second = convert(tmp_path / "v2.0_cls", 2), convert(tmp_path / "v2.0_det", 3)
    assert not set(first) & set(second)
    assert (find_weights(first[0]).name, read_metadata(first[0])["author"]) == ("v2.0_cls.bin", "2")


def test_an_output_without_the_suffix_does_not_take_the_files_of_one_with_it(tmp_path):
    convert(tmp_path / "a.param", 2)
    before = contents(tmp_path)
    with pytest.raises(OutputError, match="already has that name"):
        convert(tmp_path / "a", 3)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("has_older_output", [False, True])
def test_an_unrelated_file_is_kept(tmp_path, suffix, has_older_output):
    if has_older_output:
        convert(tmp_path / "a.param", 2)
    (tmp_path / f"a{suffix}").write_bytes(b"mine")
    before = contents(tmp_path)
    with pytest.raises(OutputError, match=f"move a{suffix} away"):
        convert(tmp_path / "a.param", 3)
    assert contents(tmp_path) == before


def test_a_new_conversion_replaces_or_removes_only_the_older_ones_files(tmp_path):
    convert(tmp_path / "a.param", 2)
    convert(tmp_path / "a.param", 3)
    assert read_metadata(tmp_path / "a.param")["character"] == "3"
    (tmp_path / "a.labels.txt").write_bytes(b"mine")
    canon.convert(build(lambda b, x: -x, x="float32[1, 3]"), tmp_path / "a.param")
    assert set(contents(tmp_path)) == {"a.param", "a.bin", "a.labels.txt"}


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_another_models_file_is_never_read(tmp_path, suffix):
    convert(tmp_path / "a.param", 2)
    convert(tmp_path / "b.param", 3)
    (tmp_path / f"b{suffix}").replace(tmp_path / f"a{suffix}")
    with pytest.raises(ModelError, match=rf"a{suffix} was not written with a\.param"):
        (find_weights if suffix == ".bin" else read_metadata)(tmp_path / "a.param")


def test_the_files_may_be_renamed_together_and_the_side_files_left_behind(tmp_path):
    for file in convert(tmp_path / "a.param", 2)[:2]:
        file.rename(file.with_stem("b"))
    assert (find_weights(tmp_path / "b.param").name, read_metadata(tmp_path / "b.param")) == ("b.bin", {})


def test_a_released_pair_still_opens(released):
    assert (find_weights(released).name, read_metadata(released)) == (
        "model.bin",
        {"labels": "cat\ndog", "author": "us"},
    )


def test_a_released_pair_still_runs(released):
    pytest.importorskip("ncnn")
    with open_converted(released) as file:
        assert file.run({"x": np.float32([[1, 2, 3]])})[0].tolist() == [[7, 7]]


def test_the_runtime_finds_its_own_weights_and_takes_no_others(tmp_path):
    pytest.importorskip("ncnn")
    first, second = convert(tmp_path / "v2.0_cls", 2), convert(tmp_path / "v2.0_det", 3)
    with open_converted(first[0], canon.Options(target="ncnn")) as file:
        assert file.run({"x": np.float32([[1, 2, 3]])})[0].tolist() == [[12, 12]]
    second[1].replace(first[1])
    with (
        pytest.raises(canon.CanonError, match="another model's"),
        open_converted(first[0], canon.Options(target="ncnn")),
    ):
        pass


def test_a_released_pair_can_be_converted_over(released):
    convert(released, 2)
    assert read_metadata(released)["labels"] == "2\nnone"


def test_a_released_bin_that_two_outputs_may_share_is_kept(released):
    output = released.rename(released.with_suffix(".0_cls"))
    convert(output, 2)
    assert contents(RELEASED)["model.bin"] == contents(output.parent)["model.bin"]
