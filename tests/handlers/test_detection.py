"""Where a runtime's own NMS would part from Paddle's, and what is refused."""

import numpy as np
import pytest

from canon.errors import Unsupported
from canon.handlers import nms, regions
from tests.support.graphs import assert_computes, build

LIMITS = {"score_threshold": 0.1, "nms_top_k": -1, "keep_top_k": -1, "background_label": -1}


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
    graph = build(
        lambda b, boxes, scores: nms.multiclass_nms(b, boxes, scores, None, **LIMITS | options)[1],
        boxes="float32[1, n, 4]",
        scores="float32[1, 1, n]",
    )
    feeds = {"boxes": np.float32([boxes]), "scores": np.float32([[[0.9, 0.8, 0.7][: len(boxes)]]])}
    assert_computes(graph, feeds, [np.int32(kept)[:, None]])


def test_polygons_are_refused():
    with pytest.raises(Unsupported, match="polygons of 8"):
        build(lambda b, x, y: nms.multiclass_nms(b, x, y, None, **LIMITS), x="float32[1, 5, 8]", y="float32[1, 2, 5]")


def test_boxes_with_no_counts_need_a_batch_of_one():
    with pytest.raises(Unsupported, match="batch must be 1"):
        build(lambda b, x, rois: regions.roi_align(b, x, rois, None), x="float32[n, 2, 4, 4]", rois="float32[r, 4]")
