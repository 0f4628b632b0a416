"""Convolutions, plain and transposed, and the ops that cut an image into patches."""

import math

import paddle
from paddle import _C_ops
from paddle.nn import functional

from tests.differential.drawing import FLOATS, draw, is_static
from tests.differential.images import Layout, padding, parameter, per_axis, spans, window_counts


def spatial_rank(op):
    return next(int(letter) for letter in op if letter.isdigit())


def channels(d):
    """Groups, input channels and output channels."""
    if d.op.startswith("depthwise"):
        groups = d.integer(2, 5)
        return groups, groups, groups * d.pick(1, 1, 2, 3)
    groups = d.pick(1, 1, 1, 2, 3)
    return groups, groups * d.integer(1, 3), groups * d.integer(1, 3)


def window(d, rank):
    """Kernel, stride and dilation."""
    kernel, stride = per_axis(d, rank, 1, 5 if rank < 3 else 3), per_axis(d, rank, 1, 3)
    return kernel, stride, per_axis(d, rank, 1, d.pick(1, 1, 2, 3 if rank < 3 else 2))


@draw("conv1d", "conv3d", "depthwise_conv2d", weight=2)
@draw("conv2d", weight=4)
def conv(d):
    rank, dtype = spatial_rank(d.op), d.pick(*FLOATS)
    layout, (groups, inputs, outputs) = Layout.drawn(d, rank), channels(d)
    kernel, stride, dilation = window(d, rank)
    pads = padding(d, [3] * rank)
    x = d.input(layout.shape(d, inputs, None if pads == "SAME" else spans(kernel, dilation)), dtype)
    weight = parameter(d, [outputs, inputs // groups, *kernel], dtype)
    bias = parameter(d, [outputs], dtype) if d.chance() else None
    options = {"stride": stride, "padding": pads, "dilation": dilation, "groups": groups}
    return d.call(getattr(functional, f"conv{rank}d"), x, weight, bias, data_format=layout.name, **options)


@draw("conv_padding_mode")
def conv_padding_mode(d):
    rank = d.pick(1, 2, 2, 3)
    layout, (groups, inputs, outputs) = Layout.drawn(d, rank), channels(d)
    kernel, stride, dilation = window(d, rank)
    x = d.input(layout.shape(d, inputs, [max(span, 3) for span in spans(kernel, dilation)]))
    weight = d.values([outputs, inputs // groups, *kernel], low=-1, high=1)
    layer = d.call(
        getattr(paddle.nn, f"Conv{rank}D"),
        *(inputs, outputs, kernel, stride, d.integer(1, 2), dilation, groups),
        padding_mode=d.pick("reflect", "replicate", "circular"),
        weight_attr=paddle.nn.initializer.Assign(weight),
        bias_attr=False,
        data_format=layout.name,
    )
    return layer(x)


@draw("conv1d_transpose", "conv3d_transpose", "depthwise_conv2d_transpose", weight=2)
@draw("conv2d_transpose", weight=4)
def conv_transpose(d):
    rank, dtype = spatial_rank(d.op), d.pick(*FLOATS)
    layout, (groups, inputs, outputs) = Layout.drawn(d, rank), channels(d)
    kernel, stride, dilation = window(d, rank)
    span = spans(kernel, dilation)
    pads = padding(d, [size // 2 for size in span])
    shape = layout.shape(d, inputs, [2] * rank)
    options = {"stride": stride, "padding": pads, "dilation": dilation, "groups": groups}
    extra, enlarge = [d.integer(0, step - 1) for step in stride], d.pick(None, "padding", "size")
    if enlarge == "size" and isinstance(pads, list) and (rank == 2 or is_static(layout.spatial(shape))):
        cut = (
            [2 * pad for pad in pads] if len(pads) == rank else list(map(sum, zip(pads[::2], pads[1::2], strict=True)))
        )
        terms = zip(layout.spatial(shape), stride, span, cut, extra, strict=True)
        sizes = [type(n)((n - 1) * s + k - c + e) for n, s, k, c, e in terms]
        options["output_size"] = d.integers(sizes, "int32") if rank == 2 else sizes
    elif enlarge:
        options["output_padding"] = extra
    x, weight = d.input(shape, dtype), parameter(d, [inputs, outputs // groups, *kernel], dtype)
    bias = parameter(d, [outputs], dtype) if d.chance() else None
    function = getattr(functional, f"conv{rank}d_transpose")
    return d.call(function, x, weight, bias, data_format=layout.name, **options)


@draw("raw_conv2d", "raw_depthwise_conv2d", "raw_conv2d_transpose", only="legacy")
def raw_conv(d):
    """Attributes that the Python API never combines, such as paddings beside a padding algorithm."""
    d.op = op = d.op.removeprefix("raw_")
    groups, inputs, outputs = channels(d)
    kernel, stride, dilation = window(d, 2)
    span = spans(kernel, dilation)
    filters = [inputs, outputs // groups] if op.endswith("transpose") else [outputs, inputs // groups]
    return d.legacy_op(
        op,
        {"Input": d.input(Layout(2).shape(d, inputs, span)), "Filter": parameter(d, [*filters, *kernel])},
        {"Output": "float32"},
        strides=stride,
        paddings=padding(d, [(size - 1) // 2 for size in span], named=False),
        padding_algorithm=d.pick("EXPLICIT", "SAME", "VALID"),
        dilations=dilation,
        groups=groups,
        data_format=d.pick("NCHW", "AnyLayout"),
    )


@draw("unfold")
def unfold(d):
    kernel, stride, dilation = window(d, 2)
    x = d.input(Layout(2).shape(d, d.size(1, 3), spans(kernel, dilation)), d.pick(*FLOATS))
    return d.call(functional.unfold, x, kernel, stride, padding(d, [2, 2], named=False), dilation)


@draw("fold")
def fold(d):
    kernel, stride, dilation = window(d, 2)
    span, pads = spans(kernel, dilation), per_axis(d, 2, 0, 2)
    size = [least + d.integer(1, 5) for least in span]
    count = math.prod(window_counts(size, span, stride, [2 * pad for pad in pads]))
    shape = [d.size(1, 2), d.integer(1, 3) * math.prod(kernel), count]
    x = d.input(shape, d.pick(*FLOATS))
    # 3.3's own function refuses a dynamic batch, which its op takes.
    return d.call(functional.fold if d.legacy else _C_ops.fold, x, size, kernel, stride, pads * 2, dilation)


@draw("im2sequence", only="legacy")
def im2sequence(d):
    kernel, stride = per_axis(d, 2, 1, 3), per_axis(d, 2, 1, 3)
    x = d.input(Layout(2).shape(d, d.integer(1, 3), kernel))
    pads = per_axis(d, 4, 0, 1)
    return d.legacy_op(d.op, {"X": x}, {"Out": "float32"}, kernels=kernel, strides=stride, paddings=pads)
