"""ONNX's pooling of regions, and its suppression of boxes."""

import numpy as np
import onnx
import pytest

import canon
from tests.handlers.onnx.layers import check, float32, int64, layer
from tests.handlers.onnx.single_ops import floats

BOXES = float32([0.5, 1, 6, 5.5], [-1, 2, 3, 9], [2, 2, 2.4, 2.3])
# Corners in any order, and scores with ties.
CANDIDATES = {"boxes": floats(2, 20, 4), "scores": floats(2, 3, 20).round()}
LIMITS = {"most": int64(4), "overlap": float32(0.2), "least": float32(0)}


@pytest.mark.parametrize("opset", [10, 16])
@pytest.mark.parametrize(("mode", "samples"), [("avg", 0), ("avg", 2), ("max", 0), ("max", 1)])
def test_roi_align(mode, samples, opset):
    attributes = f'mode = "{mode}", sampling_ratio = {samples}, output_height = 2, output_width = 3'
    feeds = {"boxes": BOXES, "x": floats(2, 2, 7, 8), "images": int64(1, 0, 1)}
    check(f"y = RoiAlign<{attributes}>(x, boxes, images)", opset, dynamic=(0,), **feeds)


def test_max_roi_pool():
    feeds = {"rois": np.c_[float32(1, 0, 1), BOXES], "x": floats(2, 2, 7, 8)}
    check("y = MaxRoiPool<pooled_shape = [2, 3]>(x, rois)", 11, dynamic=(0,), **feeds)


@pytest.mark.parametrize("operands", ["", ", most", ", most, overlap", ", most, overlap, least"])
def test_nms(operands):
    check(f"y = NonMaxSuppression(boxes, scores {operands})", 11, dynamic=(0, 1), weights=LIMITS, **CANDIDATES)


def test_nms_of_centred_boxes_with_limits_at_run_time():
    feeds = CANDIDATES | LIMITS | {"boxes": abs(CANDIDATES["boxes"])}
    check("y = NonMaxSuppression<center_point_box = 1>(boxes, scores, most, overlap, least)", 11, **feeds)


def test_nms_is_written_as_it_was_read(tmp_path):
    model = layer("y = NonMaxSuppression(boxes, scores, most, overlap, least)", CANDIDATES, 11, (0, 1), LIMITS)
    canon.convert(model.SerializeToString(), tmp_path / "model.onnx")
    assert [node.op_type for node in onnx.load(tmp_path / "model.onnx").graph.node] == ["NonMaxSuppression"]
