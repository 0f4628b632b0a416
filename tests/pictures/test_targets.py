"""Files that hold their preprocessing, on each runtime. CANON_ALL_SIDE_FILES=1 takes every side file, not a share."""

import os
import random
import re
import shlex
from contextlib import ExitStack

import numpy as np
import pytest
from PIL import Image

import canon
from canon import registry
from canon.pipeline.choice import choose_target
from canon.runtimes.isolation import Isolated
from tests.pictures.test_commands import MODEL, SEVEN, command
from tests.pictures.test_toolkits import (
    NOISE,
    SHAPES,
    SIDE_FILES,
    assert_within_a_level,
    prepared,
    recordings,
    written,
)
from tests.support.programs import Pir

ANY_SIZE = ["openvino", "mnn", "ncnn", "web", "litert"]
ONE_SIZE = ["litert", "tract", "opencv", "ncnn"]


def share(targets):
    for target in targets:
        count = len(SIDE_FILES) if os.environ.get("CANON_ALL_SIDE_FILES") else 4
        for side_file in random.Random(target).sample(SIDE_FILES, count):
            yield pytest.param(target, side_file, id=f"{target}-{side_file.stem}")


def runtime_of(target):
    try:
        return choose_target(canon.Options(target=target)).require_runtime()
    except canon.CanonError as error:
        pytest.skip(error.message)


@pytest.fixture(scope="module")
def in_file(tmp_path_factory):
    """Give a function that converts, and gives what the file makes of a picture."""
    folder, model, processes = tmp_path_factory.mktemp("model"), Pir(), {}
    for name, shape in SHAPES.items():
        x = model.input(name, [size or -1 for size in shape])
        model.output(model.op("add", x, x), f"twice_{name}")
    model.save(folder)

    def load(target, side_file, **options):
        file = tmp_path_factory.mktemp("file") / f"out{registry.targets[target].suffix}"
        canon.convert(folder, file, target=target, preprocess=side_file, with_preprocessing=True, **options)
        if target not in processes:
            processes[target] = stack.enter_context(Isolated(runtime_of(target), 60))
        process = processes[target]
        process.load(file)
        return lambda picture: {n: y / 2 for n, y in zip(SHAPES, process.run({"image": picture}), strict=True)}

    with ExitStack() as stack:
        yield load


@pytest.mark.parametrize(("target", "side_file"), list(share(ANY_SIZE)))
def test_one_file_serves_pictures_of_any_size(in_file, target, side_file):
    prepare = in_file(target, side_file)
    for picture, want in recordings(side_file):
        assert_within_a_level(prepare(picture), want, side_file)


@pytest.mark.parametrize(("target", "side_file"), list(share(ONE_SIZE)))
def test_a_file_for_pictures_of_one_size(in_file, target, side_file):
    picture, want = next(recordings(side_file))
    prepare = in_file(target, side_file, input_shapes={"image": picture.shape})
    assert_within_a_level(prepare(picture), want, side_file)


@pytest.mark.parametrize("target", ["onnxruntime", *ANY_SIZE])
def test_a_size_that_hangs_on_float64s_error_is_the_toolkits_or_fails(in_file, target, tmp_path):
    side_file = written(tmp_path, "Deploy: {transforms: [{type: ResizeByLong, long_size: 25}]}")
    # Exactly, each would be 12.5 high, which rounds to 12.
    plain, odd = (np.resize(NOISE, (height, 2 * height, 3)) for height in (10, 11))
    assert (round(10 * (25 / 20)), round(11 * (25 / 22))) == (12, 13)
    prepare = in_file(target, side_file)
    assert prepare(plain)["image"].shape == (1, 3, 12, 25)
    if target == "ncnn":
        with pytest.raises(canon.CanonError):
            prepare(odd)
    else:
        assert_within_a_level(prepare(odd), prepared(odd, side_file, SHAPES), side_file)
    assert in_file(target, side_file, input_shapes={"image": odd.shape})(odd)["image"].shape == (1, 3, 13, 25)


@pytest.mark.parametrize("target", ["onnxruntime", *ANY_SIZE])
def test_a_file_fails_on_a_picture_that_is_smaller_than_its_crop(in_file, target, tmp_path):
    prepare = in_file(target, written(tmp_path, "PreProcess: {transform_ops: [CropImage: {size: 50}, ToCHWImage: ]}"))
    np.testing.assert_array_equal(prepare(NOISE)["image"][0], NOISE[:, 10:60].transpose(2, 0, 1))
    with pytest.raises(canon.CanonError):
        prepare(NOISE[1:])


@pytest.mark.parametrize("target", sorted(set(registry.targets) - {"rknn"}))
def test_the_readmes_seven_is_read_at_once_or_after_pasting_the_hint(target, tmp_path):
    file, picture = tmp_path / f"out{choose_target(canon.Options(target=target)).suffix or ''}", SEVEN
    flags = ["--target", target, "--with-preprocessing", "--rename", "image=x"]
    if target in ("ipu", "opencv"):
        refusal = command("convert", MODEL, "-o", file, *flags, status=1)
        flags += shlex.split(re.search(r"try: (--input-shape [^(]*)", refusal)[1])
        picture = tmp_path / "seven.png"
        Image.open(SEVEN).resize((640, 480)).save(picture)
    command("convert", MODEL, "-o", file, *flags)
    runtime_of(target)
    assert command("run", file, "--input", f"x={picture}").splitlines()[0].endswith("  seven")


def test_a_target_without_uint8_says_to_prepare_pictures_outside_the_file(tmp_path):
    refusal = command(
        "convert", MODEL, "-o", tmp_path / "out.onnx", "--target", "rknn", "--with-preprocessing", status=1
    )
    assert "try: leave out --with-preprocessing" in refusal


@pytest.mark.parametrize("target", ANY_SIZE)
def test_a_file_fails_on_a_line_that_it_would_squeeze(in_file, target):
    prepare = in_file(target, "ppocr-rec")
    assert prepare(np.resize(NOISE, (3, 200, 3)))["image"].shape == (1, 3, 48, 3200)
    with pytest.raises(canon.CanonError):
        prepare(np.resize(NOISE, (3, 201, 3)))
