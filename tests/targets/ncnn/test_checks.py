"""Where ncnn's layers would give a wrong answer, or one where the model has none, the run fails."""

import numpy as np
import pytest

import canon
from canon.primitives.conv import Conv, ConvTranspose
from canon.primitives.pool import AveragePool, MaxPool
from canon.primitives.resize import Resize
from tests.support.graphs import build, random_feeds
from tests.targets.ncnn.converting import LEAST_RELEASES, assert_fails, assert_runs, conv, converted, nets, weight

UNPADDED = {"strides": (2, 2), "pads": (0, 0, 0, 0)}
TRIMMED = ConvTranspose(strides=(3, 1), pads=(2, 0, 2, 0), dilations=(1, 1), output_padding=(0, 0))


@pytest.mark.parametrize(
    ("model", "good", "bad"),
    [
        (lambda b, x: b.create_base_op(Conv, [x, weight(b, 4, 8, 3, 3)], **UNPADDED, dilations=(1, 1)), [3, 8], [1, 2]),
        (lambda b, x: b.create_base_op(TRIMMED, [x, weight(b, 8, 4, 1, 1)]), [3, 4], [1, 2]),
        (lambda b, x: b.create_base_op(AveragePool, [x], **UNPADDED, kernel=(3, 3)), [3, 6], [1, 2]),
        (lambda b, x: b.create_base_op(AveragePool, [x], **UNPADDED, kernel=(2, 2), include_pads=True), [2], [1]),
        (lambda b, x: b.create_base_op(AveragePool, [x], **UNPADDED, kernel=(2, 2)), [1, 2], []),
        (lambda b, x: b.create_base_op(MaxPool, [x], **UNPADDED, kernel=(4, 4)), [3, 4], [1, 2]),
        (lambda b, x: x[:, :, 2:-1], [4, 9], [1, 3]),
        (lambda b, x: x[:, :, : x.shape[2] // 4], [4, 9], [3]),
        (lambda b, x: x[:, :, 3], [4], [3]),
        (lambda b, x: b.pad(x, {2: (2, 0)}, 0, "reflect"), [3], [2]),
        (lambda b, x: b.squeeze(x, [2]), [1], [2]),
        (lambda b, x: b.split(x, [1, 3], 2), [4], [3, 5]),
        (lambda b, x: b.reshape(x[:, :1, :, :1], [1, -1, 2]), [2, 6], [3]),
        (lambda b, x: x + weight(b, 3, 1), [1, 3], [2, 4]),
        (lambda b, x: x + b.swap_axes(x, 2, 3), [1, 5], [2, 6]),
        (lambda b, x: b.concat([x, b.swap_axes(x, 2, 3)], 1), [5], [1, 6]),
        (lambda b, x: weight(b, 2, 3) @ x, [3], [2, 4]),
    ],
)
def test_a_height_that_the_model_cannot_take(tmp_path, model, good, bad):
    graph = build(model, x="float32[1, 8, h, w]")
    path = converted(graph, tmp_path)
    assert_runs(graph, path, *(random_feeds(graph, h=h, w=5) for h in good))
    assert_fails(path, *(random_feeds(graph, h=h, w=5) for h in bad))


@pytest.mark.parametrize(
    "model",
    [
        lambda b, x: b.arange(x.shape[2] // 3, dtype="float32"),
        lambda b, x: b.expand(x[:, :, :1], [1, 8, x.shape[2] // 3, x.shape[3]]),
        lambda b, x: b.tile(x, [1, 1, 1, x.shape[2] // 3]),
        lambda b, x: b.create_base_op(
            Resize, [x, b.size_tensor([x.shape[2] // 3, 2])], mode="nearest", coordinates="asymmetric"
        ),
        lambda b, x: b.create_base_op(
            Resize, [x, b.size_tensor([x.shape[2] // 3, 2])], mode="linear", coordinates="half_pixel"
        ),
        lambda b, x: b.create_base_op(
            Resize, [x, b.size_tensor([x.shape[2] // 3, 2])], mode="linear", coordinates="align_corners"
        ),
    ],
)
def test_a_size_that_becomes_zero(tmp_path, model):
    graph = build(model, x="float32[1, 8, h, w]")
    path = converted(graph, tmp_path)
    assert_runs(graph, path, random_feeds(graph, h=6))
    assert_fails(path, random_feeds(graph, h=2))


def test_a_least_size_needs_no_later_release(tmp_path):
    op = Conv(**UNPADDED, dilations=(1, 1))
    graph = build(lambda b, x: b.create_base_op(op, [conv(b, x, 8), weight(b, 4, 8, 3, 3)]), x="float32[1, 3, h, w]")
    assert LEAST_RELEASES[converted(graph, tmp_path)] == "20241226"


@pytest.mark.parametrize(
    ("rows", "good", "bad"), [(5000, [0, 4999], [-1, 5000, 2**24 + 1]), (9, [-9, 8], [-10, 9, 2**31 - 1])]
)
def test_an_id_out_of_range(tmp_path, rows, good, bad):
    graph = build(lambda b, ids: b.gather(weight(b, rows, 16), ids), ids="int64[1, w]")
    path = converted(graph, tmp_path)
    assert_runs(graph, path, {"ids": np.array([good])})
    assert_fails(path, *({"ids": np.array([[1, each]])} for each in bad))


def test_an_integer_that_float32_would_round(tmp_path):
    graph = build(lambda b, x: b.create_cast(x, "int64") % 7, x="float32[1, w]")
    path = converted(graph, tmp_path)
    assert_runs(graph, path, {"x": np.arange(2**24 - 99, 2**24, dtype="float32")[None]})
    assert_fails(path, {"x": np.array([[1, 2**26]], "float32")})


def test_an_integer_input_that_float32_would_round(tmp_path):
    graph = build(lambda b, x: (x + 1, x // 3), x="int32[1, 2]")
    path = converted(graph, tmp_path)
    assert_runs(graph, path, {"x": np.array([[-7, 2**24 - 2]], "int32")})
    assert_fails(path, {"x": np.array([[1, 2**24 + 1]], "int32")})


def test_an_angle_that_ncnn_cannot_reduce(tmp_path):
    graph = build(lambda b, x: b.sin(x), x="float32[1, 32]")
    path, x = converted(graph, tmp_path), np.linspace(-1e6, 1e6, 32, dtype="float32")[None]
    assert_runs(graph, path, {"x": x})
    assert_fails(path, {"x": x * 1e3})


@pytest.mark.parametrize("sample", ["", ", 4", ", w", ", 4, w", ", h, w", ", 3, h, w", ", 8, 5, 5"])
def test_several_samples(tmp_path, sample):
    graph = build(lambda b, x, y: (b.tanh(x), -y), x=f"float32[n{sample}]", y="float32[n, 1]")
    path, feeds = converted(graph, tmp_path), random_feeds(graph, n=2)
    assert_runs(graph, path, random_feeds(graph, n=1))
    for net in nets(path):
        with pytest.raises(canon.CanonError, match="status"):
            net.extract({"x": feeds["x"], "y": feeds["y"][0]})


def test_rows_that_mix_are_no_batch(tmp_path):
    graph = build(lambda b, x: x - b.reduce("mean", x, [0]), x="float32[n, 4]")
    assert_runs(graph, converted(graph, tmp_path), *(random_feeds(graph, n=n) for n in (1, 3, 8)))
