import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import canon
from canon import registry
from canon.errors import ModelError, OptionError, OutputError
from canon.pictures.canvas import pixels_of
from canon.pictures.preprocessing import Preprocessing
from canon.pictures.steps import Colours, Letterbox, Normalize, Pad, Resize
from canon.pipeline.ocr.ends import split_steps
from tests.ocr.pages import LINES, PAGE, PIPELINE, WITH_CLS, page, read, save_pages, texts

BLANK = np.full((50, 70, 3), 255, np.uint8)


def require(target):
    if not (runtime := registry.targets[target].runtime).is_installed():
        pytest.skip(runtime.how_to_install())


@pytest.mark.parametrize("target", ["ncnn", "litert", "mnn", "rknn", "opencv", "tensorrt", "openvino", "web"])
def test_each_runtime_reads_the_page(target, tmp_path):
    output = canon.convert(WITH_CLS, f"{tmp_path}/ocr/", target=target).output
    assert output.is_dir() == (target not in ("openvino", "web"))
    require(target)
    upright, empty, turned = map(texts, read(output, page(), BLANK, page(180, 1.2)))
    assert (upright, empty, turned) == (LINES, [], LINES[::-1])
    assert canon.verify(WITH_CLS, output, feeds={"image": PAGE})


@pytest.mark.parametrize("target", ["ncnn", "litert"])
@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_a_folder_has_less_precision_on_request(target, precision, tmp_path):
    require(target)
    options = {"fp16": True} if precision == "fp16" else {"int8": save_pages(tmp_path / "pages", 4)}
    small = canon.convert(PIPELINE, tmp_path / "small", target=target, **options)
    assert small.size < 0.8 * canon.convert(PIPELINE, tmp_path / "large", target=target).size
    assert texts(read(small.output, page(1))[0]) == LINES


def test_the_manifest_says_what_lies_between(tmp_path):
    canon.convert(PIPELINE, tmp_path, target="ncnn")
    manifest = json.loads((tmp_path / "manifest.json").read_bytes())
    assert (manifest["format"], manifest["version"], manifest["target"]) == ("canon-ocr", 1, "ncnn")
    assert manifest["networks"]["rec"] == {
        "files": ["rec.param", "rec.bin"],
        "input": "pixels",
        "shape": [1, 3, 48, None],
        "outputs": ["classes", "scores"],
    }
    assert [step["step"] for step in manifest["between"]["steps"]["rec"]["steps"]] == ["resize_line", "pad"]
    assert "".join(manifest["between"]["characters"]) == "0123456789.-€"


def test_a_manifest_of_version_1_still_reads(tmp_path):
    canon.convert(WITH_CLS, tmp_path, target="tensorrt")
    shutil.copy(Path(__file__).with_name("manifest-v1.json"), tmp_path / "manifest.json")
    assert texts(read(tmp_path, page(180))[0]) == LINES[::-1]


def test_fixed_sizes_keep_a_long_pages_shape(tmp_path):
    shapes = {"det": (1, 3, 960, 960), "rec": (1, 3, 48, 320)}
    canon.convert(PIPELINE, tmp_path, target="tensorrt", input_shapes=shapes)
    receipt = np.concatenate([page(scale=1.1)] * 4)
    assert texts(read(tmp_path, receipt)[0]) == LINES * 4
    assert canon.verify(PIPELINE, tmp_path)


def test_a_target_that_needs_fixed_sizes_is_given_them_or_names_them(tmp_path):
    assert "det=1,3,960,960 --input-shape rec=1,3,48,320" in canon.convert(PIPELINE, tmp_path, target="rknn").notes[0]
    assert canon.inspect(PIPELINE, target="rknn").target.fits


def test_a_folder_replaces_an_older_one_and_nothing_else(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    canon.convert(WITH_CLS, tmp_path, target="ncnn")
    canon.convert(PIPELINE, tmp_path, target="mnn")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["det.onnx", "manifest.json", "notes.txt", "rec.onnx"]


@pytest.mark.parametrize("name", ["manifest.json", "rec.bin"])
def test_a_users_file_in_the_way_is_kept(tmp_path, name):
    (tmp_path / name).write_text("{}")
    with pytest.raises(OutputError, match=name):
        canon.convert(PIPELINE, tmp_path, target="ncnn")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [(name, "{}")]


def test_the_name_of_one_file_is_refused_with_the_flags_that_work(tmp_path):
    with pytest.raises(OutputError, match="-o ocr/ --target ncnn"):
        canon.convert(PIPELINE, tmp_path / "ocr.param")


@pytest.mark.parametrize("options", [{"rename": {"image": "page"}}, {"outputs": ["text"]}])
def test_a_folder_keeps_its_interface(tmp_path, options):
    with pytest.raises(OptionError, match="leave out --rename"):
        canon.convert(PIPELINE, tmp_path, target="ncnn", **options)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda manifest: manifest.update(version=2), "upgrade canon"),
        (lambda manifest: manifest["networks"].pop("rec"), "damaged"),
        (lambda manifest: manifest["networks"]["det"].update(files=["../det.onnx"]), "not a file in its folder"),
        (lambda manifest: manifest["networks"]["det"].update(files=["gone.onnx"]), "gone.onnx is missing"),
    ],
)
def test_a_damaged_folder_is_refused(tmp_path, damage, message):
    path = canon.convert(PIPELINE, tmp_path, target="tensorrt").output / "manifest.json"
    damage(manifest := json.loads(path.read_bytes()))
    path.write_text(json.dumps(manifest))
    with pytest.raises(ModelError, match=message):
        read(tmp_path, BLANK)


SCALED = Normalize(scale=1 / 255, mean=(0.1, 0.4, 0.7), std=(0.2, 0.3, 0.5))


@pytest.mark.parametrize(
    ("steps", "moved"),
    [
        ([Colours(to="bgr"), Resize(height=9, width=7), SCALED, Pad(width=12, fill=(0, 1, -1))], 2),
        ([Pad(height=20, fill=(9,)), Colours(to="grey"), Normalize(mean=(3,)), Pad(width=30, fill=(2,))], 2),
        ([SCALED, Letterbox(height=16, width=16)], 0),
    ],
)
def test_the_steps_inside_and_outside_a_network_come_to_the_whole(steps, moved):
    whole = Preprocessing(steps=tuple(steps))
    outside, inside = split_steps(whole)
    with canon.Builder() as b:
        pixels = pixels_of(b, b.input("picture", "uint8", [11, 13, 3]))
        b.output("whole", whole.apply(b, pixels).pixels)
        b.output("split", inside.apply(b, outside.apply(b, pixels).pixels).pixels)
    want, got = canon.run(b.graph, {"picture": np.random.default_rng(0).integers(0, 256, (11, 13, 3), np.uint8)})
    np.testing.assert_allclose(got, want, atol=1e-4)
    assert len(inside.steps) == moved
