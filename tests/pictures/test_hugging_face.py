"""`recorded_hugging_face.npz` holds what transformers 5.27 made of noise; see `record_hugging_face.py`."""

import json

import numpy as np
import pytest

import canon
from canon.errors import OptionError
from canon.metadata import PREPROCESSING_KEY
from canon.pictures.feeds import prepare
from canon.pictures.preprocessing import Preprocessing
from tests.pictures.test_toolkits import (
    HERE,
    NOISE,
    assert_within_a_level,
    embedded,
    passing_through,
    prepared,
    stored,
)

PROCESSORS = HERE / "image_processors"
IMAGE = {"image": [None, 3, None, None]}
VIT = {"image_processor_type": "ViTImageProcessor"}


def recordings(file):
    with np.load(HERE / "recorded_hugging_face.npz") as recorded:
        for number in range(4):
            yield recorded[f"picture {number}"], {"image": recorded[f"{file.name} {number} image"]}


def written(folder, settings, name="preprocessor_config.json"):
    (folder / name).write_text(json.dumps(settings), encoding="utf-8")
    return folder / name


@pytest.mark.parametrize("file", sorted(PROCESSORS.glob("*.json")), ids=lambda path: path.stem)
def test_the_steps_give_what_transformers_does(file):
    for picture, want in recordings(file):
        assert_within_a_level(prepared(picture, file, IMAGE), want, file)


@pytest.mark.parametrize("name", ["vit", "convnext", "bit", "mobilevit"])
def test_so_does_a_file_that_holds_them(name, tmp_path):
    file = PROCESSORS / f"{name}.json"
    prepare_in_file = embedded(file, IMAGE, tmp_path)
    for picture, want in recordings(file):
        assert_within_a_level(prepare_in_file(picture), want, file)


def test_a_detectors_steps_fit_into_a_file_for_one_size(tmp_path):
    file, model = PROCESSORS / "detr.json", tmp_path / "model.onnx"
    canon.convert(passing_through(IMAGE), model)
    options = {"preprocess": file, "with_preprocessing": True}
    with pytest.raises(OptionError, match="--input-shape image=480,640,3"):
        canon.convert(model, tmp_path / "out.onnx", **options)
    picture, want = next(recordings(file))
    canon.convert(model, tmp_path / "out.onnx", input_shapes={"image": picture.shape}, **options)
    (negative,) = canon.run(canon.canonicalize(canon.load(tmp_path / "out.onnx")), {"image": picture})
    assert_within_a_level({"image": -negative}, want, file)


@pytest.mark.parametrize(("sides", "made"), [([None, None], (15, 21)), ([64, 64], (64, 64))])
def test_a_detectors_mask_is_ones(sides, made):
    feeds = prepared(NOISE, PROCESSORS / "detr.json", IMAGE | {"pixel_mask": [None, *sides]})
    np.testing.assert_array_equal(feeds["pixel_mask"], np.ones((1, *made)))


def test_an_input_with_its_channels_last_gets_them_so():
    file = PROCESSORS / "convnext.json"
    first, last = (prepared(NOISE, file, shapes)["image"] for shapes in (IMAGE, {"image": [None, 16, 16, 3]}))
    np.testing.assert_array_equal(last, first.transpose(0, 2, 3, 1))


def test_convnext_stretches_from_384_on(tmp_path):
    file = written(tmp_path, {"image_processor_type": "ConvNextImageProcessor", "size": 384, "crop_pct": None})
    assert [step.step for step in stored(file).steps] == ["resize", "normalize"]


def test_an_old_file_goes_by_the_type_of_the_model(tmp_path):
    file = written(tmp_path, {"size": 16, "image_mean": [0.5] * 3})
    with pytest.raises(OptionError, match="no image_processor_type"):
        stored(file)
    written(tmp_path, {"model_type": "vit"}, "config.json")
    assert prepared(NOISE, file, IMAGE)["image"].shape == (1, 3, 16, 16)


def test_the_steps_may_be_part_of_a_processor_that_takes_text_too(tmp_path):
    settings = json.loads((PROCESSORS / "clip.json").read_bytes())
    file = written(tmp_path, {"image_processor": settings, "processor_class": "CLIPProcessor"}, "processor_config.json")
    assert stored(file) == stored(PROCESSORS / "clip.json")


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"image_processor_type": "DonutImageProcessor"}, "DonutImageProcessor"),
        (VIT | {"keep_aspect_ratio": True}, "keep_aspect_ratio"),
        (VIT | {"pad_size": {"height": 8, "width": 8}}, "pad_size"),
        (VIT | {"resample": 1}, "resample"),
        (VIT | {"size": {"max_height": 8, "max_width": 8}}, "max_height and max_width"),
        (VIT | {"size": -1}, "size"),
        (VIT | {"image_std": [1, 0, 1]}, "std"),
        ({"feature_extractor_type": "WhisperFeatureExtractor", "sampling_rate": 16000}, "not an image processor's"),
        ([], "not a JSON object"),
    ],
)
def test_what_canon_cannot_follow_is_refused_by_name(settings, named, tmp_path):
    with pytest.raises(OptionError, match=named):
        stored(written(tmp_path, settings))


def test_steps_are_stored_in_the_lowest_version_that_has_them():
    assert [stored(PROCESSORS / f"{name}.json").version for name in ("vit", "bit")] == [1, 2]


def test_version_2_of_the_stored_steps_is_read():
    text = (
        '{"version":2,"steps":[{"method":"antialiased_linear","step":"resize_short","short":10,"long":12,"patch":2}],'
        '"layout":"nchw","inputs":{"image":"x","pixel_mask":"mask"},"embedded":false,"answer":"tensors"}'
    )
    inputs = passing_through({"x": [1, 3, None, None], "mask": [1, None, None]}).input_types
    feeds = prepare(NOISE, Preprocessing.required_in({PREPROCESSING_KEY: text}), inputs)
    assert {name: array.shape for name, array in feeds.items()} == {"x": (1, 3, 8, 12), "mask": (1, 8, 12)}
