"""What well-spread random boxes miss: ties, boxes with no area or inside out, and Paddle 1.x's use of LoD."""

import paddle
from paddle import _C_ops
from paddle.vision import ops

from tests.differential.drawing import FLOATS, draw
from tests.differential.draws.detection import boxes, feed_boxes
from tests.differential.draws.detection_selection import limits, scores


def awkward_boxes(d, leading, dtype):
    """Corners on a coarse grid of halves, so that boxes repeat, touch, and lie less than a pixel apart."""
    corners = boxes(d, leading, d.pick(4, 8, 20), dtype, least=d.pick(-0.3, 0, 0.2))
    return d.feed((corners * 2).round() / 2, [*leading, 4])


@draw("multiclass_nms3_awkward", weight=3)
def multiclass_nms3(d):
    dtype, shape = d.pick("float32", *FLOATS), [d.size(1, 2), d.integer(1, 3), d.size(6, 20)]
    corners, values = awkward_boxes(d, shape[::2], dtype), d.feed(d.values(shape, dtype, 0, 1).round(1), shape)
    attributes = limits(d) | {
        "nms_threshold": d.pick(0.0, 0.125, 0.25, 0.5, 0.75, 1.0),
        "normalized": d.chance(),
        "nms_eta": d.pick(1.0, 1.0, 0.75),
        "background_label": d.pick(-1, 0, 5),
    }
    if not d.legacy:
        return d.call(_C_ops.multiclass_nms3, corners, values, None, *attributes.values())
    outputs = {"Out": dtype, "Index": "int32", "NmsRoisNum": "int32"}
    return d.legacy_op("multiclass_nms3", {"BBoxes": corners, "Scores": values}, outputs, **attributes)


@draw("matrix_nms_awkward")
def matrix_nms(d):
    shape = [d.size(1, 2), d.integer(1, 3), d.size(6, 20)]
    return d.call(
        ops.matrix_nms,
        awkward_boxes(d, shape[::2], "float32"),
        d.feed(scores(d, shape), shape),
        **limits(d),
        post_threshold=0.01,  # The order of scores that fall to 0 is open.
        use_gaussian=d.chance(),
        background_label=-1,
        normalized=d.chance(),
        return_index=True,
    )


@draw("nms_awkward")
def nms(d):
    return d.call(ops.nms, awkward_boxes(d, [d.size(6, 20)], d.pick(*FLOATS)), d.pick(0.0, 0.25, 0.5, 1.0))


@draw("two_stages_by_lod", only="legacy")
def two_stages_by_lod(d):
    """Faster R-CNN as Paddle 1.x saved it, on one image."""
    grid, classes = [d.size(2, 4), d.size(2, 4)], 2
    im_info = d.feed(d.values([1, 3], low=[50, 50, 0.5], high=[64, 64, 2]))
    inputs = {
        "Scores": d.feed(scores(d, [1, 2, *grid]), [1, 2, *grid]),
        "BboxDeltas": d.input([1, 8, *grid], low=-1, high=1),
        "ImInfo": im_info,
        "Anchors": feed_boxes(d, [*grid, 2], 60),
        "Variances": d.input([*grid, 2, 4], low=0.2, high=1),
    }
    options = {"pre_nms_topN": 12, "post_nms_topN": 8, "nms_thresh": 0.7, "min_size": d.pick(0.0, 12.0), "eta": 1.0}
    rois, _ = d.legacy_op("generate_proposals", inputs, {"RpnRois": "float32", "RpnRoiProbs": "float32"}, **options)
    features = d.input([1, 5 * classes, 8, 8])
    pooled = d.legacy_op("roi_align", {"X": features, "ROIs": rois}, {"Out": "float32"}, spatial_scale=0.125)
    scale = d.legacy_op("sequence_expand", {"X": im_info[:, 2:3], "Y": rois}, {"Out": "float32"})
    inputs = {"PriorBox": rois / scale, "TargetBox": paddle.reshape(pooled[:, classes:], [-1, classes, 4])}
    options = {"code_type": "decode_center_size", "box_normalized": False, "axis": 1, "variance": [0.5] * 4}
    decoded = d.legacy_op("box_coder", inputs, {"OutputBox": "float32"}, **options)
    clipped = d.legacy_op("box_clip", {"Input": decoded, "ImInfo": im_info}, {"Output": "float32"})
    inputs = {"BBoxes": clipped, "Scores": paddle.reshape(pooled[:, :classes], [-1, classes])}
    options = {"score_threshold": 0.05, "nms_top_k": -1, "keep_top_k": 4, "normalized": False}
    return d.legacy_op("multiclass_nms", inputs, {"Out": "float32"}, **options)
