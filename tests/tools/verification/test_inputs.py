import numpy as np
import pytest

import canon
from canon.errors import RunError
from canon.primitives.indexing import Gather
from canon.tools.verification.comparison import DOUBLE, Tolerance, compare
from canon.tools.verification.feeds import generate_feeds
from canon.tools.verification.sizing import Search
from tests.support.graphs import build


def accepted_shapes(graph, given=()):
    def attempt(shapes, number):
        canon.run(graph, generate_feeds(graph, shapes, number))
        return shapes

    return list(Search(graph, dict(given), attempt).two_runs())


def look_up(b, rows, index):
    return b.create_base_op(Gather, [b.create_const(np.ones((rows, 2), np.float32)), index], axis=0)


@pytest.mark.parametrize(
    ("use", "highest"),
    [
        (lambda b, ids: look_up(b, 7, ids), 6),
        (lambda b, ids: (look_up(b, 50, ids), look_up(b, 5, b.create_cast(ids[:, None], np.dtype("int32")))), 4),
        (lambda b, ids: look_up(b, 7, ids + 2), 4),
        (lambda b, ids: b.equal(ids[:, None], b.arange(9)), 8),
    ],
)
def test_an_index_fills_its_table_and_stays_inside(use, highest):
    ids = generate_feeds(build(use, ids="int64[n]"), {"ids": (500,)}, 0)["ids"]
    assert (ids.min(), ids.max()) == (0, highest)


def test_sizes_lengths_and_masks_make_sense():
    types = {"image": "float32[n,3,h,w]", "im_shape": "float32[n,2]", "scale_factor": "float32[n,2]"}
    types |= {"attention_mask": "int64[n,t]", "seq_len": "int64[n]"}
    graph = build(lambda b, *inputs: inputs, **types)
    shapes = dict(zip(types, [(9, 3, 64, 96), (9, 2), (9, 2), (9, 10), (9,)], strict=True))
    feeds = generate_feeds(graph, shapes, 1)
    assert feeds["im_shape"].tolist() == [[64, 96]] * 9
    assert feeds["scale_factor"].min() >= 0.5
    assert 1 <= feeds["seq_len"].min() < feeds["seq_len"].max() == 10
    mask = feeds["attention_mask"]
    assert mask[:, 0].all() and not mask.all() and (np.diff(mask) <= 0).all()


def test_inputs_share_their_batch_and_length_and_both_vary():
    graph = build(lambda b, x, y: b.concat([x, y], 2), x="float32[a,b,1]", y="float32[c,d,1]")
    first, second = accepted_shapes(graph)
    assert first["x"][0] != second["x"][0] and first["x"][1] != second["x"][1]
    assert accepted_shapes(graph, {"x": (5, 9, 1)})[0]["y"] == (5, 9, 1)


def test_a_size_that_the_model_needs_is_found_or_asked_for():
    def needing(height):
        return build(lambda b, x: x + b.create_const(np.ones((height, 1), np.float32)), x="float32[n,3,h,w]")

    first, second = (shapes["x"] for shapes in accepted_shapes(needing(48)))
    assert first[2] == second[2] == 48 and first[3] != second[3]
    with pytest.raises(RunError, match="--input-shape"):
        accepted_shapes(needing(37))


@pytest.mark.parametrize(
    ("got", "want", "status"),
    [
        (np.float32([1.0005, np.nan, np.inf]), np.float32([1, np.nan, np.inf]), "ok"),
        (np.float32([1.01]), np.float32([1]), "mismatch"),
        (np.float64([1.00001]), np.float64([1]), "mismatch"),
        (np.float32([np.nan]), np.float32([1]), "mismatch"),
        (np.float32([1]), np.float32([np.nan]), "mismatch"),
        (np.float32([-np.inf]), np.float32([np.inf]), "mismatch"),
        (np.int64([2**60 + 1]), np.int64([2**60]), "mismatch"),
        (np.int32([1]), np.int64([1]), "mismatch"),
        (np.float32([[1]]), np.float32([1]), "mismatch"),
        (np.array(True), np.array(True), "ok"),
        (np.float32([]), np.float32([]), "unchecked"),
        (np.float32([0]), np.float32([1e-6]), "unchecked"),
        (np.float32([1e-6]), np.float32([1e-6]), "ok"),
    ],
)
def test_comparison(got, want, status):
    assert compare("y", got, want, Tolerance(DOUBLE)).status == status


def test_sizes_that_the_model_leaves_independent_differ():
    graph = build(lambda b, x, y: (b.exp(x), b.exp(y)), x="float32[a,b,c]", y="float32[d,e]")
    shapes = accepted_shapes(graph)[1]
    assert len({*shapes["x"], *shapes["y"]}) == 5


def test_a_sequence_moves_with_its_mask():
    types = {"source": "float32[1,a]", "source_mask": "float32[1,b]", "target": "float32[1,c]", "keep": "float32[1,d]"}
    graph = build(lambda b, source, source_mask, target, keep: (source * source_mask, target * keep), **types)
    shapes = accepted_shapes(graph)[1]
    assert shapes["source"] == shapes["source_mask"] != shapes["target"] == shapes["keep"]


@pytest.mark.parametrize("type_", ["float32[n,3,n,n]", "float32[n,3,s,s]", "float32[n,3,h,w]", "float32[3,h,w]"])
def test_an_image_has_a_realistic_size_whatever_is_tied(type_):
    first, second = (shapes["x"] for shapes in accepted_shapes(build(lambda b, x: b.exp(x), x=type_)))
    assert min(first[-2:]) >= 32 and first[-1] != second[-1]


def test_feature_maps_form_a_pyramid():
    def merge(b, coarse, fine):
        return fine[:, :1, ::2, ::2] + coarse[:, :1]

    for shapes in accepted_shapes(build(merge, coarse="float32[1,64,a,b]", fine="float32[1,32,c,d]")):
        assert shapes["fine"][2] == 2 * shapes["coarse"][2] > 2


def test_a_cache_is_not_as_long_as_the_new_tokens():
    types = {"tokens": "float32[1,a]", "past": "float32[1,b]", "mask": "float32[1,c]"}
    graph = build(lambda b, tokens, past, mask: b.concat([past, tokens], 1) * mask, **types)
    for shapes in accepted_shapes(graph):
        assert shapes["tokens"] != shapes["past"]
