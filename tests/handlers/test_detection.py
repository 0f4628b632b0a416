"""Where a runtime's own NMS would part from Paddle's, and what is refused."""

import numpy as np
import pytest

from canon import run
from canon.errors import CanonError, InvalidOp, Unsupported
from canon.handlers.paddle import nms, regions
from canon.passes.nms import set_nms_mode
from canon.patterns.rewriting import attempt
from canon.primitives.interpreter import Schedule
from tests.support.graphs import assert_computes, build, run_onnx

LIMITS = {"score_threshold": 0.1, "nms_top_k": -1, "keep_top_k": -1, "background_label": -1}


def kept_indices(coordinates=4, **options):
    return build(
        lambda b, boxes, scores: nms.multiclass_nms(b, boxes, scores, None, **LIMITS | options)[1],
        boxes=f"float32[1, n, {coordinates}]",
        scores="float32[1, 1, n]",
    )


@pytest.mark.parametrize(
    ("boxes", "options", "kept"),
    [
        pytest.param([[0, 0, 9, 9], [1, 1, 9, 9]], {}, [0], id="ordinary"),
        pytest.param([[0, 0, 9, 9], [9, 1, 1, 9]], {}, [0, 1], id="inside out"),
        pytest.param([[5, 0, 5, 9], [5, 1, 5, 2]], {}, [0], id="touching with no area"),
        pytest.param([[0, 0, 0.1, 9], [0.2, 0, 0.3, 9]], {"normalized": False}, [0, 1], id="under a pixel apart"),
        pytest.param([[0, 0, 9, 9], [1, 1, 9, 9], [20, 20, 30, 30]], {"nms_top_k": 2}, [0], id="cut before NMS"),
    ],
)
def test_nms_keeps_what_paddle_keeps(boxes, options, kept):
    graph = kept_indices(**options)
    feeds = {"boxes": np.float32([boxes]), "scores": np.float32([[[0.9, 0.8, 0.7][: len(boxes)]]])}
    assert_computes(graph, feeds, [np.int32(kept)[:, None]])


def chain(length):
    """A doubly inverted box overlaps the first of some ordinary ones, each of which overlaps only the next."""
    boxes = np.float32([[[9, 9, 1, 1], *([4 * i, 0, 4 * i + 10, 10] for i in range(length))]])
    return {"boxes": boxes, "scores": np.linspace(0.9, 0.2, length + 1, dtype=np.float32)[None, None]}


def test_an_odd_box_changes_a_whole_chain():
    assert_computes(kept_indices(), chain(14), [np.int32(range(0, 15, 2))[:, None]])


def test_too_long_a_chain_fails_the_exact_form_and_not_the_fixed_one():
    graph = kept_indices(keep_top_k=21)
    with pytest.raises(Exception, match="cannot be reshaped"):
        run_onnx(graph, chain(40))
    set_nms_mode(graph, "fixed")
    assert_computes(graph, chain(40), [np.int32(range(0, 41, 2))[:, None], np.int32([21])], opsets=[17])


SQUARE = [0, 0, 4, 0, 4, 4, 0, 4]


@pytest.mark.parametrize(
    ("other", "overlap"),
    [
        pytest.param([0, 4, 4, 4, 4, 0, 0, 0], 1, id="the same the other way round"),
        pytest.param([2, 0, 4, 2, 2, 4, 0, 2], 1 / 2, id="a diamond inside"),
        pytest.param([2, -1, 5, 2, 2, 5, -1, 2], 14 / 20, id="a diamond that cuts the corners"),
        pytest.param([2, 0, 6, 0, 6, 4, 2, 4], 1 / 3, id="along the same lines"),
        pytest.param([0, 0, 2, 2, 4, 0, 2, 4], 1 / 4, id="concave"),
        pytest.param([0.1, 7.3, 3.3, 6.1, 4.7, 9.9, 1.3, 11.1], 0, id="apart"),
        pytest.param([0, 0, 1, 1, 2, 2, 3, 3], 0, id="no area"),
    ],
)
def test_polygons_overlap_by_their_areas(other, overlap):
    feeds = {"boxes": np.float32([[SQUARE, other]]) + 100, "scores": np.float32([[[0.9, 0.8]]])}
    above, below = (overlap + 1e-4, overlap - 1e-4) if overlap else (0, -1e-4)
    for threshold, kept in ((above, [[0], [1]]), (below, [[0]])):
        assert_computes(kept_indices(8, nms_threshold=threshold), feeds, [np.int32(kept)], opsets=[11])


def test_boxes_of_another_size_are_refused():
    with pytest.raises(InvalidOp, match="a box has 4 coordinates"):
        kept_indices(5)


@pytest.mark.parametrize("boxes", [0, 2], ids=["no boxes", "no good score"])
def test_nothing_found_never_asks_top_k_for_nothing(boxes):
    graph = kept_indices(keep_top_k=5)
    feeds = {"boxes": np.ones((1, boxes, 4), np.float32), "scores": np.zeros((1, 1, boxes), np.float32)}
    assert_computes(graph, feeds, [np.zeros((0, 1), np.int32)])
    node = graph.outputs[0].producer
    attempt(node, node.op.decompose, *node.inputs).commit()
    assert min(top_k_sizes(graph, feeds)) == 1


@pytest.mark.parametrize("size", [0, 3])
def test_no_other_op_asks_top_k_for_nothing(size):
    graph = build(lambda b, x: (b.top_k(x, x.shape[1])[0], b.top_k(x, 0)[0]), x="float32[2, n]")
    x = np.arange(2 * size, dtype=np.float32).reshape(2, size)
    assert_computes(graph, {"x": x}, [x[:, ::-1], x[:, :0]])
    assert min(top_k_sizes(graph, {"x": x})) == 1


def top_k_sizes(graph, feeds):
    results = {}
    Schedule(graph).run(list(feeds.values()), results.__setitem__)
    return [arrays[0].shape[node.op.axis] for node, arrays in results.items() if node.op.kind == "TopK"]


def test_boxes_with_no_counts_need_a_batch_of_one():
    with pytest.raises(Unsupported, match="batch must be 1"):
        build(lambda b, x, rois: regions.roi_align(b, x, rois, None), x="float32[n, 2, 4, 4]", rois="float32[r, 4]")


def test_a_polygon_whose_edges_cross_fails_the_run_if_it_is_a_candidate():
    graph, bow_tie = kept_indices(8), [0, 0, 4, 4, 4, 0, 0, 3]
    feeds = {"boxes": np.float32([[SQUARE, bow_tie]]), "scores": np.float32([[[0.9, 0.05]]])}
    assert_computes(graph, feeds, [np.int32([[0]])])
    feeds["scores"][..., 1] = 0.8
    with pytest.raises(CanonError, match="edges that cross"):
        run(graph, feeds)
    with pytest.raises(Exception, match="cannot be reshaped"):
        run_onnx(graph, feeds)
