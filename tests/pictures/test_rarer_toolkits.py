"""`recorded_rarer.npz` holds what PaddleX 1.3, 2.1 and 3.8, and PaddleDetection, made; see `record_rarer.py`."""

import shutil

import numpy as np
import onnx
import pytest
from PIL import Image

import canon
from canon.importers.labels import collect_metadata
from canon.importers.loading import open_source
from canon.pictures.preprocessing import Preprocessing
from tests.pictures.test_commands import MODEL, command
from tests.pictures.test_toolkits import HERE, NOISE, SHAPES, assert_within_a_level, embedded, prepared, stored, written
from tests.support.onnx_models import parse

FOLDER = HERE / "rarer_side_files"
SIDE_FILES = sorted(FOLDER.glob("*.yml"))
IMAGE = {"image": SHAPES["image"]}


def recordings(side_file):
    kind = "writing" if side_file.name.startswith("formula") else "noise"
    with np.load(HERE / "recorded_rarer.npz") as recorded:
        for number in range(4):
            start = f"{side_file.name} {number} "
            feeds = {key.removeprefix(start): recorded[key] for key in recorded if key.startswith(start)}
            yield recorded[f"{kind} {number}"], feeds


def shapes_of(feeds):
    return {name: [None, array.shape[1], *[None] * (array.ndim - 2)] for name, array in feeds.items()}


@pytest.mark.parametrize("side_file", SIDE_FILES, ids=lambda path: path.stem)
def test_the_steps_give_what_the_toolkit_does_and_so_does_one_file_that_holds_them(side_file, tmp_path):
    cases = list(recordings(side_file))
    shapes = shapes_of(cases[0][1])
    prepare_in_file = embedded(side_file, shapes, tmp_path)
    for picture, want in cases:
        assert_within_a_level(prepared(picture, side_file, shapes), want, side_file)
        assert_within_a_level(prepare_in_file(picture), want, side_file)


@pytest.mark.parametrize(("name", "answer"), [("classifier", "labels"), ("yolo", "boxes"), ("segmenter", "mask")])
@pytest.mark.parametrize("release", [1, 2])
def test_model_yml_is_found_beside_a_model_with_its_labels(tmp_path, release, name, answer):
    shutil.copytree(MODEL, tmp_path / "model", ignore=shutil.ignore_patterns("*.yml"))
    shutil.copy(FOLDER / f"paddlex{release}_{name}.yml", tmp_path / "model" / "model.yml")
    metadata = collect_metadata(open_source(tmp_path / "model"), {})
    assert (metadata["labels"], Preprocessing.required_in(metadata).answer) == ("ant\nbee\ncat", answer)


@pytest.mark.parametrize(
    ("with_background", "listed", "labels"),
    [
        ("true", "background, ant, bee", "background ant bee"),
        ("true", "ant, bee, background", "background ant bee"),
        ("True", "ant, bee", "background ant bee"),
        ("true", "_background_, ant", "_background_ ant"),
        ("false", "ant, background", "ant background"),
    ],
)
def test_the_background_of_a_static_graph_is_class_0(tmp_path, with_background, listed, labels):
    text = f"with_background: {with_background}\nPreprocess: [{{type: Normalize}}]\nlabel_list: [{listed}]"
    assert collect_metadata(None, {}, written(tmp_path, text))["labels"].split("\n") == labels.split()


def test_a_detector_that_is_told_one_factor_gets_no_stretched_picture():
    feeds = prepared(NOISE, FOLDER / "static_rcnn.yml", {"image": [1, 3, 56, 96], "im_info": [1, 3]})
    assert feeds["image"].shape == (1, 3, 56, 96)
    assert feeds["im_info"][0, 2] == pytest.approx(0.8)
    assert feeds["image"][0, 0, :40, :56].all() and np.count_nonzero(feeds["image"][0, 0]) == 40 * 56


@pytest.mark.parametrize(
    ("name", "roles", "unit"),
    [
        ("static_ssd", [], (16, 16)),
        ("static_yolo", ["im_size"], (20 / 50, 20 / 70)),
        ("static_rcnn", ["im_info", "im_size_and_1"], (17 / 50, 17 / 50)),
        ("static_ttf", ["box_scale"], (16 / 50, 16 / 70)),
        ("static_yolo", [], (1, 1)),
    ],
)
def test_what_a_detectors_boxes_are_measured_in(name, roles, unit):
    with canon.Builder() as b:
        canvas = stored(FOLDER / f"{name}.yml").apply(b, b.input("pixels", "float32", [1, 3, 50, 70]))
        np.testing.assert_allclose(canvas.box_unit(roles).constant, unit, rtol=1e-6)


def test_each_model_of_pp_shitu_has_its_steps(tmp_path):
    features = "RecPreProcess: {transform_ops: [ResizeImage: {size: [8, 6]}, ToCHWImage: ]}\n"
    objects = "DetPreProcess: {transform_ops: [DetResize: {target_size: [8, 6], keep_ratio: false}, DetPermute: {}]}\n"
    for text, shape, answer in [(features, (6, 8), "tensors"), (objects, (8, 6), "boxes")]:
        assert prepared(NOISE, written(tmp_path, text), IMAGE)["image"].shape == (1, 3, *shape)
        assert stored(written(tmp_path, text)).answer == answer
    with pytest.raises(canon.CanonError, match="steps for two models"):
        stored(written(tmp_path, features + objects))


@pytest.mark.parametrize("tokenizer", ["{fast_tokenizer_file: {version: 1}}", "{model: {vocab: {a: 0}}}"])
def test_a_formula_recognisers_tokenizer_is_no_list_of_characters(tmp_path, tokenizer):
    text = f"PreProcess: {{transform_ops: [LatexImageFormat: ]}}\nPostProcess: {{character_dict: {tokenizer}}}"
    assert list(collect_metadata(None, {}, written(tmp_path, text))) == ["canon.preprocessing"]


def test_blank_paper_is_kept_whole():
    image = prepared(np.full((10, 20, 3), 255, np.uint8), FOLDER / "formula_square.yml", {"image": [1, 1, 48, 48]})
    np.testing.assert_allclose(
        image["image"][0, 0, :40, 0] * 0.1738 + 0.7931, [0] * 10 + [1] * 20 + [0] * 10, atol=1e-5
    )


def test_ink_that_is_too_long_and_thin_is_refused():
    paper = np.full((5, 3000, 3), 255, np.uint8)
    paper[2] = 0
    with pytest.raises(canon.CanonError, match="too long and thin"):
        prepared(paper, FOLDER / "formula_square.yml", {"image": [1, 1, 48, 48]})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("PreProcess: {transform_ops: [NormalizeImage: {channel_num: 4}]}", "makes 4 channels"),
        ("Preprocess: [{type: CULaneResize, img_h: 8, img_w: 8, cut_height: 50}]", "first 50 rows are cut off"),
        ("Preprocess: [{type: Resize, target_size: 8, max_size: 0, interp: 4}]", "OpenCV's interpolation '4'"),
        ("Transforms: [Resize: {target_size: 8, interp: RANDOM}]", "cannot follow 'interp'"),
        ("Transforms: [Normalize: {mean: [1, 2]}]", "different numbers of channels"),
        ("Transforms: [Normalize: {max_val: 0}]", "cannot follow 'std'"),
        ("version: 1.3.0\nTransformsMode: rgb\nTransforms: []", "neither RGB nor BGR"),
        ("version: 1.3.0\nTransforms: [CLAHE: ]", "does not know its step 'CLAHE'"),
    ],
)
def test_what_cannot_be_followed_is_refused_by_name(tmp_path, text, message):
    with pytest.raises(canon.CanonError, match=message):
        prepared(NOISE, written(tmp_path, text), IMAGE)


def answer_of(folder, graph, name, **weights):
    onnx.save(parse(graph, **weights), folder / "model.onnx")
    Image.fromarray(NOISE).save(folder / "noise.png")
    steps, picture = FOLDER / f"{name}.yml", f"image={folder / 'noise.png'}"
    return command("run", folder / "model.onnx", "--preprocess", steps, "--input", picture)


@pytest.mark.parametrize(
    ("name", "others", "corners"),
    [
        ("static_ssd", "", (0.1, 0.2, 0.5, 0.8)),
        ("static_yolo", ", int32[N, 2] im_size", (7, 10, 35, 40)),
        ("static_rcnn", ", float[N, 3] im_info, float[N, 3] im_shape", (7, 10, 35, 40)),
    ],
)
def test_a_static_graphs_boxes_are_given_in_the_pictures_pixels(tmp_path, name, others, corners):
    graph = f"(float[N, 3, H, W] image{others}) => (float[1, 6] boxes) {{ boxes = Identity(rows) }}"
    assert "[7, 10, 35, 40]" in answer_of(tmp_path, graph, name, rows=np.float32([[1, 0.9, *corners]]))


@pytest.mark.parametrize(
    ("name", "outputs"),
    [
        ("paddlex1_segmenter", "int64[1, 2, 2, 1] classes, float[1, 3, 2, 2] scores"),
        ("paddlex2_segmenter", "int64[1, 2, 2] classes, float[1, 2, 2, 3] scores"),
    ],
)
def test_paddlex_gives_a_mask_as_classes_and_as_scores(tmp_path, name, outputs):
    graph = f"(float[N, 3, H, W] image) => ({outputs}) {{ classes = Identity(c) scores = Identity(s) }}"
    classes, scores = np.ones((1, 2, 2), np.int64), np.tile(np.float32([0, 1, 0]), (1, 2, 2, 1))
    if name == "paddlex1_segmenter":
        classes, scores = classes[..., None], scores.transpose(0, 3, 1, 2)
    assert answer_of(tmp_path, graph, name, c=classes, s=scores).split() == ["100.0%", "bee"]


def test_a_way_to_resize_that_version_1_lacks_makes_version_2(tmp_path):
    text = "PreProcess: {transform_ops: [ResizeImage: {size: 8, backend: pil, interpolation: %s}]}"
    assert [stored(written(tmp_path, text % method)).version for method in ("bicubic", "lanczos")] == [1, 2]
