"""RT-DETR's decoder, which has a top_k and grid samples in its middle, on the targets that have no such layers."""

import numpy as np
import pytest

import canon
from canon.primitives.resize import GridSample
from canon.runtimes.isolation import Isolated
from tests.support.graphs import build

HEADS, POINTS = 4, 3


def dense(b, x, outputs):
    weight = np.random.default_rng(b.graph.next_id).standard_normal((x.shape[-1], outputs)) / x.shape[-1] ** 0.5
    return x @ b.create_const(weight, "float32")


def attend(b, queries, centres, memory, sides):
    """Each query reads a few points around its centre, in each level and for each head."""
    _, count, width = queries.shape
    offsets = b.reshape(dense(b, queries, HEADS * len(sides) * POINTS * 2), [1, count, HEADS, len(sides), POINTS, 2])
    grids = (centres[:, :, None, None, None] + offsets * 0.1) * 2 - 1
    shares = b.create_softmax(b.reshape(dense(b, queries, HEADS * len(sides) * POINTS), [count, HEADS, -1]), 2)
    levels, sampled = b.split(dense(b, memory, width), [side * side for side in sides], 1), []
    for number, (level, side) in enumerate(zip(levels, sides, strict=True)):
        image = b.reshape(b.swap_axes(level, 1, 2), [HEADS, width // HEADS, side, side])
        grid = b.reshape(b.swap_axes(grids[:, :, :, number], 1, 2), [HEADS, count, POINTS, 2])
        sampled.append(b.create_base_op(GridSample, [image, grid]))
    mixed = b.reduce("sum", b.concat(sampled, 3) * b.swap_axes(shares, 0, 1)[:, None], [3])
    return b.swap_axes(b.reshape(mixed, [1, width, count]), 1, 2)


def decoder(sides, width, count, classes):
    def model(b, memory, interest):
        _, chosen = b.top_k(b.reduce("max", interest, [2]), count)
        queries = b.gather(memory[0], chosen)
        centres = b.sigmoid(dense(b, queries, 2))
        queries = queries + attend(b, queries, centres, memory, sides)
        scores, index = b.top_k(b.reshape(b.sigmoid(dense(b, queries, classes)), [1, -1]), count)
        query = b.floor_divide(index, classes)
        return b.gather(chosen[0], query), index - query * classes, scores, b.gather(centres[0], query)

    candidates = sum(side * side for side in sides)
    return build(model, memory=f"float32[1, {candidates}, {width}]", interest=f"float32[1, {candidates}, 2]")


def feeds_for(graph):
    """float16 holds each candidate's interest exactly, so that all take the same queries."""
    rng, (memory, interest) = np.random.default_rng(0), (value.shape for value in graph.inputs)
    levels = rng.permutation(interest[1] * 2) - (interest[1] * 2 - 2000)
    return {"memory": rng.standard_normal(memory, np.float32), "interest": np.float32(levels).reshape(interest)}


def detections(candidates, labels, scores, centres):
    keys = zip(candidates[0].tolist(), labels[0].tolist(), strict=True)
    return dict(zip(keys, np.column_stack([scores[0], centres[0]]), strict=True))


def assert_same_detections(got, want, tolerance):
    """Two whose scores are within the tolerance may change places, and so the last few may drop out."""
    got, want = detections(*got), detections(*want)
    least = min(score for score, *_ in want.values())
    assert len(got) == len(want)
    assert got.keys() >= {key for key, (score, *_) in want.items() if score > least + tolerance}
    for key in got.keys() & want.keys():
        np.testing.assert_allclose(got[key], want[key], atol=tolerance)


@pytest.mark.parametrize(("target", "tolerance"), [("ncnn", 1e-5), ("rknn", 0.01)])
def test_a_decoder_gives_the_models_detections(target, tolerance, tmp_path):
    graph = decoder(sides=(48, 12), width=16, count=30, classes=80)
    report, feeds = canon.convert(graph, f"{tmp_path}/", target=target), feeds_for(graph)
    runtime = canon.registry.targets[target].runtime
    if not runtime.is_installed():
        pytest.skip(f"needs {runtime.name}")
    with Isolated(runtime) as process:
        process.load(report.output)
        assert_same_detections(process.run(feeds), canon.run(graph, feeds), tolerance)


@pytest.mark.parametrize(
    ("op", "side", "reason"), [(GridSample(), 300, "among 256 pixels"), (GridSample(mode="nearest"), 8, "bilinear")]
)
def test_rknn_refuses_samples_whose_positions_float16_would_miss(op, side, reason, tmp_path):
    shapes = {"x": f"float32[1, 2, 8, {side}]", "grid": "float32[1, 3, 3, 2]"}
    with pytest.raises(canon.CanonError, match=reason):
        canon.convert(
            build(lambda b, x, grid: b.create_base_op(op, [x, grid]), **shapes), f"{tmp_path}/", target="rknn"
        )
