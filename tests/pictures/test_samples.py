import numpy as np
import pytest
from PIL import Image

import canon
from canon.pictures.preprocessing import Preprocessing
from canon.pictures.steps import Resize
from canon.samples import feeds_of, open_samples


def model(*, has_steps=True):
    with canon.Builder() as b:
        b.output("y", b.relu(b.input("x", "float32", [None, 3, 2, 2])))
    if has_steps:
        b.graph.metadata |= Preprocessing(steps=[Resize(height=2, width=2)], inputs={"image": "x"}).as_metadata()
    return b.graph


def filled(value):
    return {"x": np.full((1, 3, 2, 2), value, np.float32)}


def levels(samples, **traits):
    return [feeds_of(sample, model(**traits))[0]["x"].mean() for sample in samples]


def test_a_folder_gives_its_pictures_and_feeds_by_name_as_often_as_asked(tmp_path):
    Image.new("L", (5, 4), 7).save(tmp_path / "a.PNG")
    np.savez(tmp_path / "b.npz", **filled(9))
    (tmp_path / "notes.txt").write_bytes(b"no sample")
    (tmp_path / "._a.png").write_bytes(b"left by an archiver")
    samples = open_samples(tmp_path)
    assert levels(samples) == levels(samples) == [7, 9]
    assert levels(samples[1:]) == [9]


@pytest.mark.parametrize("name", ["bad.png", "bad.npz"])
def test_a_sample_is_read_only_when_asked_for_and_named_if_damaged(tmp_path, name):
    (tmp_path / name).write_bytes(b"damaged")
    samples = open_samples(tmp_path)
    with pytest.raises(canon.CanonError, match=name):
        levels(samples)


def test_feeds_that_do_not_fit_are_named(tmp_path):
    np.savez(tmp_path / "a.npz", image=filled(1)["x"])
    with pytest.raises(canon.CanonError, match=r"a\.npz does not fit the model.*'image'"):
        levels(open_samples(tmp_path))


def test_a_generator_can_be_read_twice():
    samples = open_samples(filled(value) for value in range(3))
    assert levels(samples) == levels(samples) == [0, 1, 2]


def test_pictures_need_steps(tmp_path):
    Image.new("L", (2, 2)).save(tmp_path / "a.png")
    with pytest.raises(canon.CanonError, match="--preprocess"):
        levels(open_samples(tmp_path), has_steps=False)


def test_no_samples_are_refused(tmp_path):
    for source in (tmp_path, tmp_path / "absent", [], filled(1)):
        with pytest.raises(canon.CanonError, match=r"no image|no folder|no samples|neither"):
            open_samples(source)


def test_a_linked_folder_is_read_once_and_a_broken_link_is_named(tmp_path):
    for name, level in (("samples", 1), ("elsewhere", 2)):
        (tmp_path / name).mkdir()
        Image.new("L", (2, 2), level).save(tmp_path / name / "a.png")
    (tmp_path / "samples" / "linked").symlink_to(tmp_path / "elsewhere", target_is_directory=True)
    (tmp_path / "elsewhere" / "back").symlink_to(tmp_path / "samples", target_is_directory=True)
    assert levels(open_samples(tmp_path / "samples")) == [1, 2]
    (tmp_path / "samples" / "more").symlink_to(tmp_path / "unmounted", target_is_directory=True)
    with pytest.raises(canon.CanonError, match="more is a broken link"):
        open_samples(tmp_path / "samples")
