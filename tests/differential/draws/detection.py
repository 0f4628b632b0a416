"""Making, decoding and pooling boxes."""

import numpy as np
from paddle.vision import ops

from tests.differential.drawing import FLOATS, draw
from tests.differential.images import Layout, per_axis


def boxes(d, leading, extent, dtype="float32", *, least=0.15, spill=0.0):
    """Corners x1, y1, x2, y2 of boxes that overlap often, and pass the edge by up to `spill`."""
    corner = d.values([*leading, 2], dtype, -spill, 0.5 + spill)
    sides = d.values([*leading, 2], dtype, least, 0.5)
    return np.concatenate([corner, corner + sides], axis=-1) * extent


def feed_boxes(d, leading, extent, dtype="float32", **options):
    return d.feed(boxes(d, leading, extent, dtype, **options), [*leading, 4])


def share_out(d, total, batch, least=0):
    """How many of `total` boxes each image has. Some may have only `least`."""
    owners = d.rng.integers(batch, size=total - least * batch)
    return d.feed(np.bincount(owners, minlength=batch).astype("int32") + least, [batch])


def variances(d):
    return d.pick([0.1, 0.1, 0.2, 0.2], [1.0] * 4, [d.real(0.1, 1) for _ in range(4)])


def feature_and_image(d):
    return d.input([1, 2, d.size(1, 4), d.size(1, 4)]), d.input([1, 3, d.size(8, 20), d.size(8, 20)])


@draw("yolo_box", weight=3)
def yolo_box(d):
    count, classes, iou_aware, batch, height = (
        d.integer(1, 3),
        d.integer(1, 4),
        d.chance(0.3),
        d.size(1, 2),
        d.size(),
    )
    x = d.input([batch, count * (5 + classes + iou_aware), height, d.pick(height, d.size())], d.pick(*FLOATS))
    return d.call(
        ops.yolo_box,
        x,
        d.input([batch, 2], "int32", 20, 200),
        [d.integer(4, 60) for _ in range(2 * count)],
        classes,
        conf_thresh=d.pick(0.0, 0.01, d.real(0.1, 0.9)),
        downsample_ratio=d.pick(8, 16, 32),
        clip_bbox=d.chance(),
        scale_x_y=d.pick(1.0, 1.05, 2.0),
        iou_aware=iou_aware,
        iou_aware_factor=d.pick(0.5, d.real(0, 1)),
    )


@draw("prior_box", weight=2)
def prior_box(d):
    small = [d.real(2, 8) for _ in range(d.integer(1, 3))]
    return d.call(
        ops.prior_box,
        *feature_and_image(d),
        small,
        [size + d.real(1, 6) for size in small] if d.chance() else None,
        d.sample([1.0, 2.0, 3.0, 0.5, 1.5], d.integer(1, 3)),
        variances(d),
        flip=d.chance(),
        clip=d.chance(),
        steps=d.pick([0.0, 0.0], [0.0, 0.0], [d.real(2, 8), d.real(2, 8)], [4.0, 0.0]),
        offset=d.pick(0.5, d.real(0, 1)),
        min_max_aspect_ratios_order=d.chance(),
    )


@draw("density_prior_box", only="legacy")
def density_prior_box(d):
    count, steps = d.integer(1, 3), d.pick([0.0, 0.0], [d.real(2, 8), d.real(2, 8)])
    return d.legacy_op(
        d.op,
        dict(zip(("Input", "Image"), feature_and_image(d), strict=True)),
        {"Boxes": "float32", "Variances": "float32"},
        variances=variances(d),
        clip=d.chance(),
        flatten_to_2d=d.chance(),
        step_w=steps[0],
        step_h=steps[1],
        offset=d.pick(0.5, d.real(0, 1)),
        fixed_sizes=[float(d.integer(2, 9)) for _ in range(count)],
        fixed_ratios=d.sample([1.0, 2.0, 0.5], d.integer(1, 2)),
        densities=[d.integer(1, 3) for _ in range(count)],
    )


@draw("anchor_generator", only="legacy")
def anchor_generator(d):
    return d.legacy_op(
        d.op,
        {"Input": d.input([1, 2, d.size(), d.size()])},
        {"Anchors": "float32", "Variances": "float32"},
        anchor_sizes=d.sample([16.0, 32.0, 50.0, 128.0], d.integer(1, 3)),
        aspect_ratios=d.sample([0.5, 1.0, 2.0, 3.0], d.integer(1, 3)),
        variances=variances(d),
        stride=[d.pick(4.0, 8.0, 16.0) for _ in range(2)],
        offset=d.pick(0.5, 0.0, d.real(0, 1)),
    )


@draw("box_coder", weight=3)
def box_coder(d):
    dtype, normalized, count, others = d.pick(*FLOATS), d.chance(), d.size(), d.size()
    extent, axis, form = 1 if normalized else 40, d.pick(0, 1), d.pick("list", "tensor")
    form = form if dtype == "float32" else "tensor"  # the float64 kernel misreads a list
    priors = feed_boxes(d, [count], extent, dtype)
    spread = variances(d) if form == "list" else d.input([count, 4], dtype, 0.1, 1)
    if d.chance(0.3):
        return d.call(
            ops.box_coder,
            priors,
            spread,
            feed_boxes(d, [others], extent, dtype),
            "encode_center_size",
            normalized,
        )
    deltas = d.input([count, others, 4] if axis else [others, count, 4], dtype, -1, 1)
    return d.call(ops.box_coder, priors, spread, deltas, "decode_center_size", normalized, axis)


@draw("iou_similarity", only="legacy")
def iou_similarity(d):
    dtype, normalized = d.pick(*FLOATS), d.chance()
    inputs = {slot: feed_boxes(d, [d.size()], 1 if normalized else 30, dtype) for slot in "XY"}
    return d.legacy_op(d.op, inputs, {"Out": dtype}, box_normalized=normalized)


@draw("roi_align", weight=4)
@draw("roi_pool", weight=2)
@draw("psroi_pool")
def roi_pooling(d):
    dtype, size, scale = (
        d.pick(*FLOATS),
        tuple(per_axis(d, 2, 1, 3)),
        d.pick(1.0, 0.5, 0.25, 0.0625, d.real(0.2, 1)),
    )
    dtype = "float32" if d.legacy and d.op == "roi_pool" else dtype
    channels = d.integer(2, 3) * (size[0] * size[1] if d.op == "psroi_pool" else 1)
    shape, count = Layout(2).shape(d, channels, [4, 4]), d.size(1, 6)
    rois = feed_boxes(d, [count], max(shape[2:]) / scale, dtype, least=d.pick(0.01, 0.2), spill=d.pick(0, 0.4))
    x, counts = d.input(shape, dtype), share_out(d, count, shape[0])
    if d.legacy and d.op == "psroi_pool":  # 2.6's function forgets to pass the counts on
        attributes = {"output_channels": channels // (size[0] * size[1]), "spatial_scale": scale}
        attributes |= {"pooled_height": size[0], "pooled_width": size[1]}
        return d.legacy_op(d.op, {"X": x, "ROIs": rois, "RoisNum": counts}, {"Out": dtype}, **attributes)
    options = {"sampling_ratio": d.pick(-1, 0, 1, 2, 3), "aligned": d.chance()} if d.op == "roi_align" else {}
    return d.call(getattr(ops, d.op), x, rois, counts, size, scale, **options)
