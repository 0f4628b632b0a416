"""A file is right with ncnn's default options, on Arm and on older releases too. See builds.py for how to get those."""

from pathlib import Path

import numpy as np
import pytest

import canon
from canon.primitives.activation import Softplus
from canon.primitives.elementwise import Erf
from tests.support.graphs import assert_same, build, random_feeds
from tests.targets.ncnn.builds import BUILDS, OnBuild
from tests.targets.ncnn.converting import LEAST_RELEASES, assert_runs, conv, converted, nets

DIGITS = Path(__file__).parents[3] / "examples" / "digits" / "model"
BY_RELEASE = {
    "20241226": lambda b, x: (b.sign(x), x < 0.5, b.arg_reduce("max", x, 1)),
    "20250428": lambda b, x: x[:, :, : x.shape[2] // 2],
    "20250916": lambda b, x: x[:, ::-1],
}


@pytest.mark.parametrize("fp16", [False, True])
def test_numbers_that_float16_cannot_hold(tmp_path, fp16):
    graph = build(lambda b, x: conv(b, b.relu(conv(b, x, 16)), 16), x="float32[1, 16, 12, 12]")
    path, feeds = converted(graph, tmp_path, fp16=fp16), {"x": random_feeds(graph)["x"] * 1e5}
    assert all(line.endswith(" 31=23") for line in path.read_text(encoding="utf-8").splitlines()[2:])
    assert_runs(graph, path, feeds, atol=1e-3 if fp16 else None)


def test_four_axes(tmp_path):
    def model(b, x, ids):
        functions = [
            b.exp(x),
            b.create_base_op(Erf, [x]),
            b.create_base_op(Softplus, [x]),
            b.create_softmax(x, 2),
            x > 0,
        ]
        return *functions, b.create_cast(ids, "float32"), b.expand(x[:, :, :1], x.shape)

    graph = build(model, x="float32[1, 2, 3, 4, 5]", ids="int32[1, 2, 3, 4, 5]")
    assert_runs(graph, converted(graph, tmp_path))


def test_a_trained_model(tmp_path):
    graph = canon.canonicalize(canon.load(DIGITS))
    feeds = {"image": np.random.default_rng(0).random((1, 1, 28, 28), np.float32)}
    for net in nets(converted(DIGITS, tmp_path)):
        assert_same(net.run(feeds), canon.run(graph, feeds))


@pytest.mark.parametrize("release", BY_RELEASE)
def test_a_file_runs_from_the_release_that_is_named_and_loads_on_none_before(tmp_path, release):
    graph = build(BY_RELEASE[release], x="float32[1, 8, h, 4]")
    assert f"ncnn {release} or later" in str(canon.convert(graph, tmp_path / "model.param"))
    path = converted(graph, tmp_path)
    assert_runs(graph, path)
    for older in (name for name in BUILDS if name.isdigit() and name < LEAST_RELEASES[path]):
        with pytest.raises(canon.CanonError):
            OnBuild(path, build=older)
