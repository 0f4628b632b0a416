"""`recorded.npz` holds what PaddleX 3.7, PaddleDetection and PaddleSeg 2.8 made of noise; see `record.py`."""

from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import canon
from canon.importers.labels import collect_metadata
from canon.pictures.feeds import prepare
from canon.pictures.preprocessing import Preprocessing
from canon.pipeline.stages import load_shaped

HERE = Path(__file__).parent
SIDE_FILES = sorted((HERE / "side_files").glob("*.yml"))
SHAPES = {"image": [None, 3, None, None], "im_shape": [None, 2], "scale_factor": [None, 2]}
NOISE = np.random.default_rng(0).integers(0, 256, (50, 70, 3), np.uint8)


def passing_through(shapes):
    with canon.Builder() as b:
        for name, shape in shapes.items():
            b.output(f"negative_{name}", -b.input(name, "float32", shape))
    return b.graph


def prepared(picture, preprocess, shapes):
    graph = load_shaped(passing_through(shapes), canon.Options(preprocess=preprocess))
    return prepare(picture, Preprocessing.required_in(graph.metadata), graph.input_types)


def embedded(side_file, shapes, folder):
    canon.convert(passing_through(shapes), folder / "out.onnx", preprocess=side_file, with_preprocessing=True)
    session = onnxruntime.InferenceSession(folder / "out.onnx")
    assert [(port.name, port.type) for port in session.get_inputs()] == [("image", "tensor(uint8)")]
    return lambda picture: dict(zip(shapes, map(np.negative, session.run(None, {"image": picture})), strict=True))


def written(folder, text):
    (folder / "steps.yml").write_text(text, encoding="utf-8")
    return folder / "steps.yml"


def stored(side_file):
    return Preprocessing.required_in(collect_metadata(None, {}, side_file))


def recordings(side_file):
    with np.load(HERE / "recorded.npz") as recorded:
        for number in range(4):
            keys = {name: f"{side_file.name} {number} {name}" for name in SHAPES}
            yield recorded[f"picture {number}"], {name: recorded[key] for name, key in keys.items() if key in recorded}


def assert_within_a_level(got, want, side_file):
    level = stored(side_file).level
    assert level <= 1
    for name in want:
        assert got[name].shape == want[name].shape
        np.testing.assert_allclose(got[name], want[name], rtol=1e-6, atol=1.001 * level if name == "image" else 0)


@pytest.mark.parametrize("side_file", SIDE_FILES, ids=lambda path: path.stem)
def test_the_steps_give_what_the_toolkit_does(side_file):
    for picture, want in recordings(side_file):
        assert_within_a_level(prepared(picture, side_file, SHAPES), want, side_file)


@pytest.mark.parametrize("side_file", SIDE_FILES, ids=lambda path: path.stem)
def test_so_does_one_file_that_holds_them_for_pictures_of_any_size(side_file, tmp_path):
    prepare_in_file = embedded(side_file, SHAPES, tmp_path)
    for picture, want in recordings(side_file):
        assert_within_a_level(prepare_in_file(picture), want, side_file)


@pytest.mark.parametrize(
    ("preset", "shape"),
    [("ppocr-det", (64, 64)), ("ppocr-rec", (48, 320)), ("ppocr-cls", (48, 192)), ("imagenet", (224, 224))],
)
def test_presets(preset, shape):
    red = np.full((50, 70, 3), (255, 0, 0), np.uint8)
    image = prepared(red, preset, SHAPES)["image"]
    assert image.shape == (1, 3, *shape)
    assert image[0, :, 0, 0].argmax() == (0 if preset == "imagenet" else 2)


@pytest.mark.parametrize("name", ["page_at_most", "line", "boxes_stretched", "boxes_strided", "boxes_padded", "table"])
def test_a_model_of_fixed_sizes_gets_pictures_of_those(name, tmp_path):
    side_file, shapes = HERE / "side_files" / f"{name}.yml", SHAPES | {"image": [2, 3, 64, 96]}
    feeds = prepared(NOISE, side_file, shapes)
    assert feeds["image"].shape == (2, 3, 64, 96)
    np.testing.assert_allclose(feeds["scale_factor"], feeds["im_shape"] / NOISE.shape[:2], rtol=1e-6)
    assert_within_a_level(embedded(side_file, shapes, tmp_path)(NOISE), feeds, side_file)


@pytest.mark.parametrize(
    ("model_name", "settings", "shape"),
    [
        ("STFPM", "target_size: [100, 90]", (90, 100)),
        ("STFPM", "target_size: [100, 90], keep_ratio: true", (71, 100)),
        ("OCRNet", "target_size: [100, 90]", (96, 128)),
        ("OCRNet", "target_size: [100, 90], size_divisor: null", (71, 100)),
        ("OCRNet", "target_size: [100, 90], keep_ratio: NULL, size_divisor: ~", (90, 100)),
        ("OCRNet", "target_size: -1", (50, 70)),
    ],
)
def test_paddlex_resizes_for_each_kind_of_segmenter(tmp_path, model_name, settings, shape):
    text = f"Global: {{model_name: {model_name}}}\nDeploy: {{transforms: [{{type: Resize, {settings}}}]}}"
    assert prepared(NOISE, written(tmp_path, text), SHAPES)["image"].shape == (1, 3, *shape)


@pytest.mark.parametrize(
    ("others", "settings", "method"),
    [
        ("", "backend: pil", "antialiased_linear"),
        ("PostProcess: {NormalizeFeatures: }", "backend: pil, interpolation: bicubic", "antialiased_cubic"),
        (
            "PostProcess: {NormalizeFeatures: }\nGlobal: {model_name: a}",
            "backend: pil, interpolation: bicubic",
            "linear",
        ),
    ],
)
def test_each_toolkit_picks_its_way_to_resize(tmp_path, others, settings, method):
    text = f"PreProcess: {{transform_ops: [{{ResizeImage: {{size: 8, {settings}}}}}]}}\n{others}"
    assert stored(written(tmp_path, text)).steps[0].method == method


@pytest.mark.parametrize(
    ("text", "answer", "threshold"),
    [
        ("Global: {model_name: STFPM}\nDeploy: {transforms: []}", "mask", 0.01),
        ("PreProcess: {transform_ops: []}\nPostProcess: {MultiLabelThreshOutput: {threshold: 0.3}}", "labels", 0.3),
        ("PreProcess: {transform_ops: []}\nPostProcess: {PersonAttribute: }", "labels", 0.5),
    ],
)
def test_the_threshold_of_an_answer(tmp_path, text, answer, threshold):
    found = stored(written(tmp_path, text))
    assert (found.answer, found.threshold) == (answer, threshold)


def test_a_line_keeps_its_shape_in_a_fixed_width():
    image = prepared(np.full((10, 30, 3), 255, np.uint8), "ppocr-rec", {"image": [1, 3, 32, 100]})["image"]
    np.testing.assert_allclose(image[0, 0, 0], [1] * 96 + [0] * 4, atol=1e-6)


def test_grey_is_the_same_from_either_order_of_colours(tmp_path):
    steps = "[{DecodeImage: {img_mode: BGR}}, {RecResizeImg: {image_shape: [1, 2, 2]}}]"
    (tmp_path / "steps.yml").write_text(f"PreProcess: {{transform_ops: {steps}}}", encoding="utf-8")
    image = prepared(np.full((2, 2, 3), (255, 0, 0), np.uint8), tmp_path / "steps.yml", {"image": [1, 1, 2, 2]})[
        "image"
    ]
    np.testing.assert_allclose(image, 76 / 127.5 - 1, rtol=1e-6)


def test_a_crop_of_another_size_is_refused():
    with pytest.raises(canon.CanonError, match=r"\[1, 3, 224, 224\], but the input 'image' is"):
        prepared(NOISE, "imagenet", {"image": [1, 3, 128, 128]})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Preprocess: [{type: Sharpen}]", "does not know its step 'Sharpen'"),
        ("Preprocess: [{type: Permute, to_bgr: true}]", "does not know the setting 'to_bgr'"),
        ("Preprocess: [{type: Resize}]", "'target_size' is missing"),
        ("Preprocess: [{type: Resize, target_size: 8, interp: 4}]", "cannot follow 'interp'"),
        ("Preprocess: [{type: Resize, target_size: [0, 8]}]", "cannot follow 'target_size'"),
        ("Preprocess: [{type: Resize, target_size: 60000}]", "canon's limit"),
        ("Preprocess: [{type: NormalizeImage, mean: [1, 2]}]", "2 numbers for 3 channels"),
        ("Preprocess: [{type: NormalizeImage, std: [0, 1, 1]}]", "cannot follow 'std'"),
        ("Preprocess: Resize", "not a list"),
        ("PreProcess: {transform_ops: [{NormalizeImage: {scale: 'exit()'}}]}", "cannot follow 'scale'"),
        ("PreProcess: {transform_ops: [{CropImage: {size: 60}}]}", "50 by 70 where 60 by 60"),
        ("Deploy: {transforms: [{size: 3}]}", "has no name"),
        ("Global: {}", "has no preprocessing steps"),
        ("[", "not valid YAML"),
    ],
)
def test_what_cannot_be_followed_is_refused_by_name(tmp_path, text, message):
    (tmp_path / "steps.yml").write_text(text, encoding="utf-8")
    with pytest.raises(canon.CanonError, match=message):
        prepared(NOISE, tmp_path / "steps.yml", SHAPES)


def test_version_1_of_the_stored_steps_is_read_and_a_later_one_is_refused():
    stored = (
        '{"version":1,"steps":[{"step":"colours","to":"bgr"},{"method":"linear","step":"resize","height":1,"width":2},'
        '{"step":"normalize","scale":0.5,"mean":[1.0],"std":[2.0]}],"layout":"nchw","inputs":{"image":"image"},'
        '"embedded":false,"answer":"labels"}'
    )
    preprocessing = Preprocessing.required_in({"canon.preprocessing": stored})
    feeds = prepare(np.full((3, 3, 3), (2, 6, 10), np.uint8), preprocessing, passing_through(SHAPES).input_types)
    assert feeds["image"].tolist() == [[[[2, 2]], [[1, 1]], [[0, 0]]]]
    for text, message in [(stored.replace(":1,", ":3,", 1), "version 3"), ("{", "damaged"), ('{"steps":1}', "damaged")]:
        with pytest.raises(canon.CanonError, match=message):
            Preprocessing.required_in({"canon.preprocessing": text})


def test_the_outputs_of_a_file_with_steps_keep_the_names_of_their_sizes(tmp_path):
    embedded("ppocr-rec", {"image": SHAPES["image"]}, tmp_path)
    assert onnxruntime.InferenceSession(tmp_path / "out.onnx").get_outputs()[0].shape == [1, 3, 48, "image_dim3"]
