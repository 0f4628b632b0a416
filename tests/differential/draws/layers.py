"""Normalisation, and the other layers that act on channels."""

import math

from paddle import _C_ops
from paddle.nn import functional

from tests.differential.drawing import FLOATS, draw
from tests.differential.images import Layout, parameter


def epsilon(d):
    return d.pick(1e-5, 1e-5, 1e-6, 1e-3)


def affine(d, shape, dtype):
    """A scale and a bias, either of which may be missing."""
    return [parameter(d, shape, dtype, -2, 2) if d.chance(0.8) else None for _ in range(2)]


@draw("batch_norm", weight=3)
def batch_norm(d):
    layout, dtype, channels = Layout.drawn(d, d.pick(0, 1, 2, 2, 3)), d.pick(*FLOATS), d.integer(1, 5)
    x = d.input(layout.shape(d, channels), dtype)
    mean, variance = d.weight(d.values([channels], dtype)), d.weight(d.values([channels], dtype, 0.01, 2))
    options = {"epsilon": epsilon(d), "data_format": layout.name, "use_global_stats": d.pick(None, True)}
    return d.call(functional.batch_norm, x, mean, variance, *affine(d, [channels], dtype), **options)


@draw("layer_norm", weight=3)
def layer_norm(d):
    dtype, inner = d.pick(*FLOATS), [d.integer(1, 4) for _ in range(d.pick(0, 0, 1, 2))] + [d.integer(4, 9)]
    x = d.input([*d.shape(1, 2), *inner], dtype)
    return d.call(functional.layer_norm, x, inner, *affine(d, [math.prod(inner)], dtype), epsilon(d))


@draw("instance_norm", weight=2)
def instance_norm(d):
    layout, dtype, channels = Layout(d.pick(1, 2, 2, 3)), d.pick(*FLOATS), d.integer(1, 4)
    x = d.input(layout.shape(d, channels, [4] + [1] * (layout.rank - 1)), dtype)
    weight, bias = affine(d, [channels], dtype)
    return d.call(functional.instance_norm, x, weight=weight, bias=bias, eps=epsilon(d))


@draw("group_norm", weight=3)
def group_norm(d):
    layout, dtype, groups = Layout.drawn(d, d.pick(1, 2, 2, 2, 3)), d.pick(*FLOATS), d.integer(1, 3)
    channels = groups * d.integer(1, 3)
    x = d.input(layout.shape(d, channels, [4] + [1] * (layout.rank - 1)), dtype)
    scale, bias = affine(d, [channels], dtype)
    if not d.legacy:
        return d.call(functional.group_norm, x, groups, epsilon(d), scale, bias, layout.name)
    return d.legacy_op(
        d.op,
        {"X": x, "Scale": scale, "Bias": bias},
        dict.fromkeys(("Y", "Mean", "Variance"), dtype),
        groups=groups,
        epsilon=epsilon(d),
        data_layout=Layout(2, layout.channels_last).name,
    )[0]


@draw("local_response_norm")
def local_response_norm(d):
    layout = Layout.drawn(d, d.pick(1, 2, 2, 3))
    x = d.input([d.size(1, 2), *(d.integer(1, 5) for _ in range(layout.rank + 1))])
    options = {"alpha": d.real(0.01, 1), "beta": d.pick(0.75, 0.5, 1.0), "k": d.real(0.5, 2)}
    return d.call(functional.local_response_norm, x, d.integer(1, 5), data_format=layout.name, **options)


@draw("lrn", only="legacy")
def lrn(d):
    layout = Layout.drawn(d, 2)
    x = d.input(layout.shape(d, d.integer(1, 7)))
    options = {
        "n": d.pick(1, 3, 5),
        "alpha": d.real(0.01, 1),
        "beta": d.pick(0.75, 0.5, 1.0),
        "k": d.real(0.5, 2),
    }
    return d.legacy_op(d.op, {"X": x}, {"Out": x.dtype, "MidOut": x.dtype}, data_format=layout.name, **options)[0]


@draw("normalize")
def normalize(d):
    shape = d.shape(1, 4)
    x = d.input(shape, d.pick(*FLOATS))
    return d.call(functional.normalize, x, d.pick(2, 2, 1, 3, 1.5), d.axis(len(shape)), d.pick(1e-12, 2.0))


@draw("l2_norm")
def l2_norm(d):
    shape = d.shape(1, 4)
    x, axis, floor = d.input(shape, d.pick(*FLOATS)), d.axis(len(shape)), d.pick(1e-10, 0.1)
    if d.legacy:
        return d.legacy_op("norm", {"X": x}, {"Out": x.dtype, "Norm": x.dtype}, axis=axis, epsilon=floor)[0]
    return d.call(_C_ops.norm, x, axis, floor, False)[0]


@draw("affine_channel")
def affine_channel(d):
    layout, dtype, channels = Layout.drawn(d, 2), d.pick(*FLOATS), d.integer(1, 5)
    inputs = {"X": d.input(layout.shape(d, channels), dtype)}
    inputs |= {slot: parameter(d, [channels], dtype) for slot in ("Scale", "Bias")}
    if d.legacy:
        return d.legacy_op(d.op, inputs, {"Out": dtype}, data_layout=layout.name)
    return d.call(_C_ops.affine_channel, *inputs.values(), layout.name)


@draw("data_norm", only="legacy")
def data_norm(d):
    channels, shifted = d.integer(1, 6), d.chance(0.3)
    slots = ["BatchSize", "BatchSum", "BatchSquareSum"] + ["scale_w", "bias"] * shifted
    inputs = {"X": d.input([d.size(), channels])} | {slot: parameter(d, [channels], low=1, high=9) for slot in slots}
    outputs = dict.fromkeys(("Y", "Means", "Scales"), "float32")
    return d.legacy_op(d.op, inputs, outputs, enable_scale_and_shift=shifted)[0]


@draw("spectral_norm")
def spectral_norm(d):
    shape, axis = [d.integer(2, 4) for _ in range(d.integer(2, 4))], d.pick(0, 1)
    rows = shape[axis]
    inputs = {"Weight": d.input(shape, low=0.1)}
    inputs |= {
        "U": d.weight(d.values([rows], low=0.1)),
        "V": d.weight(d.values([math.prod(shape) // rows], low=0.1)),
    }
    attributes = {"dim": axis, "power_iters": d.integer(0, 3), "eps": 1e-12}
    if d.legacy:
        return d.legacy_op(d.op, inputs, {"Out": "float32"}, **attributes)
    return d.call(_C_ops.spectral_norm, *inputs.values(), *attributes.values())


@draw("dropout")
def dropout(d):
    x, rate = d.input(d.shape(1), d.pick(*FLOATS)), d.pick(0.5, 0.1, 1.0, d.real(0.01, 0.99))
    mode = d.pick("upscale_in_train", "downscale_in_infer")
    return d.call(functional.dropout, x, rate, training=False, mode=mode)


@draw("prelu", weight=2)
def prelu(d):
    layout, dtype, channels = Layout.drawn(d, d.pick(0, 1, 2, 2, 3)), d.pick(*FLOATS), d.integer(1, 5)
    mode = d.pick("all", "channel", "channel", "element")
    if mode != "element":
        x, slope = d.input(layout.shape(d, channels), dtype), [1 if mode == "all" else channels]
        return d.call(functional.prelu, x, parameter(d, slope, dtype), layout.name)
    item = [d.integer(1, 4) for _ in range(layout.rank + 1)]
    x, slope = d.input([d.size(), *item], dtype), parameter(d, [1, *item], dtype)
    if d.legacy:
        return d.legacy_op(d.op, {"X": x, "Alpha": slope}, {"Out": dtype}, mode=mode, data_format="NCHW")
    return d.call(_C_ops.prelu, x, slope, "NCHW", mode)


@draw("maxout")
def maxout(d):
    layout, groups = Layout.drawn(d, 2), d.integer(2, 4)
    x = d.input(layout.shape(d, groups * d.integer(1, 3)), d.pick(*FLOATS))
    return d.call(functional.maxout, x, groups, d.pick(-1, 3) if layout.channels_last else 1)


@draw("bilinear")
def bilinear(d):
    dtype, batch, (left, right, out) = d.pick(*FLOATS), d.size(), [d.integer(1, 4) for _ in range(3)]
    x, y = d.input([batch, left], dtype), d.input([batch, right], dtype)
    bias = parameter(d, [1, out], dtype) if d.chance() else None
    return d.call(functional.bilinear, x, y, parameter(d, [out, left, right], dtype), bias)
