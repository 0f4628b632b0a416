"""Interpolation, sampling on a grid, and the ops that move pixels between axes."""

import math

import numpy as np
import paddle
from paddle import _C_ops
from paddle.nn import functional

from tests.differential.drawing import FLOATS, Dynamic, draw, is_static
from tests.differential.images import Layout, padding, parameter, per_axis, spans, window_counts

RANKS = {"linear": (1,), "bilinear": (2,), "bicubic": (2,), "trilinear": (3,), "nearest": (2, 2, 2, 3)}


def scales(d, rank):
    factors = [d.pick(2.0, 2.0, 0.5, 1.0, 1.5, 3.0, d.real(0.5, 2.5), d.real(0.5, 2.5)) for _ in range(rank)]
    return factors[:1] * rank if d.chance() else factors


def target(d, layout, dtype):
    """An input, and how `interpolate` is told the size of its output."""
    rank, form = (
        layout.rank,
        d.pick("size", "size", "size", "like", "scale", "scale", "scale", "scale tensor"),
    )
    x = d.input(layout.shape(d, d.size(1, 3), [2 if "scale" in form else 1] * rank), dtype)
    sizes = [d.size(1, 12 if rank < 3 else 6) for _ in range(rank)]
    if form == "size":
        return x, {"size": d.integers(sizes, "int32")}
    if form == "like":
        return x, {"size": paddle.shape(d.input([1, 1, *sizes]))[2:]}
    factors = scales(d, rank)
    if form == "scale":
        return x, {"scale_factor": factors[0] if len(set(factors)) == 1 else factors}
    return x, {"scale_factor": d.tensor(np.array(factors[: d.pick(1, rank)], "float32"))}


@draw("linear_interp", "trilinear_interp", weight=2)
@draw("bicubic_interp", weight=3)
@draw("bilinear_interp", "nearest_interp", weight=5)
def interpolate(d):
    mode = d.op.removesuffix("_interp")
    layout = Layout.drawn(d, d.pick(*RANKS[mode]))
    x, options = target(d, layout, d.pick(*FLOATS))
    if mode != "nearest":
        options |= {"align_corners": d.chance(0.35), "align_mode": d.pick(0, 1)}
    return d.call(functional.interpolate, x, mode=mode, data_format=layout.name.replace("L", "W"), **options)


@draw("area_interp")
def area(d):
    layout = Layout(d.pick(1, 2, 2, 3))
    x, size = d.input(layout.shape(d, d.size(1, 3))), per_axis(d, layout.rank, 1, 6)
    size = size[0] if layout.rank == 1 else size
    return d.call(functional.interpolate, x, size, mode="area", data_format=layout.name.replace("L", "W"))


@draw("raw_interp", weight=4)
@draw("v1_interp", only="legacy", weight=3)
def raw_interpolate(d):
    """The op itself: nearest with aligned corners, and several ways to give the size at once."""
    v1 = d.op == "v1_interp"
    mode = d.pick("nearest", "bilinear") if v1 else d.pick("nearest", "nearest", *RANKS)
    layout = Layout.drawn(d, RANKS[mode][0])
    rank = layout.rank
    x = d.input(layout.shape(d, d.size(1, 3), [2] * rank))
    sources = d.sample(["attributes", "scale", "OutSize", "SizeTensor", "Scale"], d.pick(1, 1, 2))

    def sizes():
        return np.array([d.size(1, 9) for _ in range(rank)], "int32")

    inputs = {"X": x, "OutSize": None, "SizeTensor": None, "Scale": None}
    if "OutSize" in sources:
        inputs["OutSize"] = d.feed(sizes())
    if "SizeTensor" in sources:
        inputs["SizeTensor"] = [d.feed(size) for size in sizes().reshape(rank, 1)]
    if "Scale" in sources:
        inputs["Scale"] = d.tensor(np.array(scales(d, 1 if v1 else rank), "float32"))
    out = [-1] * (3 - rank) + (per_axis(d, rank, 1, 9) if "attributes" in sources else [-1] * rank)
    scale = scales(d, rank) if "scale" in sources else []
    # Unless corners are aligned, Paddle would step by the scale through OutSize pixels, and leave the input.
    clash = not v1 and "OutSize" in sources and bool({"scale", "Scale"} & set(sources))
    attributes = {
        "data_layout": "NHWC" if layout.channels_last else "NCHW",
        **dict(zip(("out_d", "out_h", "out_w"), out, strict=True)),
        "scale": [*scale, 0.0][0] if v1 else scale,
        "interp_method": mode,
        "align_corners": d.chance() or clash,
        "align_mode": d.pick(0, 1),
    }
    if d.legacy:
        return d.legacy_op(f"{mode}_interp{'' if v1 else '_v2'}", inputs, {"Out": "float32"}, **attributes)
    return d.call(getattr(_C_ops, f"{mode}_interp"), *inputs.values(), *attributes.values())


@draw("grid_sample", weight=4)
def grid_sample(d):
    rank, dtype, reach = d.pick(2, 2, 2, 3), d.pick(*FLOATS), d.pick(1, 1.3, 4)
    shape = Layout(rank).shape(d, d.size(1, 3))
    grid = d.input([shape[0], *d.shape(rank, rank), rank], dtype, -reach, reach)
    return d.call(
        functional.grid_sample,
        d.input(shape, dtype),
        grid,
        mode=d.pick("bilinear", "bilinear", "nearest"),
        padding_mode=d.pick("zeros", "border", "reflection"),
        align_corners=d.chance(),
    )


@draw("affine_grid", weight=2)
def affine_grid(d):
    rank, batch, align_corners = d.pick(2, 2, 3), d.size(1, 3), d.chance()
    theta = d.input([batch, rank, rank + 1], d.pick(*FLOATS))
    # With aligned corners, Paddle divides by zero on a side of one pixel.
    shape = [batch, 2, *d.shape(rank, rank, low=1 + align_corners)]
    fixed = d.chance(0.7) and is_static(shape)
    return d.call(functional.affine_grid, theta, shape if fixed else d.feed(np.array(shape, "int32")), align_corners)


@draw("deformable_conv", weight=3)
def deformable_conv(d):
    dtype, groups, offset_groups = d.pick(*FLOATS), d.pick(1, 1, 2), d.pick(1, 1, 2, 3)
    inputs, outputs = (math.lcm(groups, offset_groups) * d.integer(1, 2) for _ in range(2))
    kernel, stride, dilation = per_axis(d, 2, 1, 3), per_axis(d, 2, 1, 2), per_axis(d, 2, 1, 2)
    span, pads = spans(kernel, dilation), padding(d, [2, 2], named=False, uneven=False)
    shape = Layout(2).shape(d, inputs, span)
    counts = window_counts(shape[2:], span, stride, [2 * pad for pad in pads])
    counts = counts if is_static(shape[2:]) else list(map(Dynamic, counts))
    taps, reach = offset_groups * math.prod(kernel), d.pick(0.5, 2, 6)
    return d.call(
        paddle.vision.ops.deform_conv2d,
        d.input(shape, dtype),
        d.input([shape[0], 2 * taps, *counts], dtype, -reach, reach),
        parameter(d, [outputs, inputs // groups, *kernel], dtype),
        parameter(d, [outputs], dtype) if d.chance(0.3) else None,
        *(stride, pads, dilation, offset_groups, groups),
        mask=d.input([shape[0], taps, *counts], dtype, 0, 1) if d.chance(0.6) else None,
    )


@draw("pixel_shuffle", "pixel_unshuffle", "channel_shuffle")
def shuffle(d):
    layout, factor = Layout.drawn(d, 2), d.integer(1, 3)
    channel_step, pixel_step = {"pixel_shuffle": (factor**2, 1), "pixel_unshuffle": (1, factor)}.get(d.op, (factor, 1))
    # Paddle refuses to unshuffle a dynamic size.
    spatial = [d.integer(1, 3) * pixel_step if pixel_step > 1 else d.size() for _ in range(2)]
    x = d.input(layout.arrange(d.size(1, 2), d.integer(1, 3) * channel_step, spatial), d.pick(*FLOATS))
    return d.call(getattr(functional, d.op), x, factor, layout.name)


@draw("shuffle_channel", only="legacy")
def shuffle_channel(d):
    groups = d.integer(1, 4)
    x = d.input(Layout(2).shape(d, groups * d.integer(1, 3)))  # the float64 kernel copies half of each plane
    return d.legacy_op(d.op, {"X": x}, {"Out": x.dtype}, group=groups)


@draw("temporal_shift")
def temporal_shift(d):
    layout, segments = Layout.drawn(d, 2), d.integer(1, 4)
    shape = layout.arrange(d.size(1, 2, step=segments), d.integer(1, 12), d.shape(2, 2, high=3))
    ratio = d.pick(0.25, 0.125, 0.1, d.real(0.05, 0.49))
    return d.call(functional.temporal_shift, d.input(shape, d.pick(*FLOATS)), segments, ratio, data_format=layout.name)
