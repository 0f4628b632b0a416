"""Pooling of every kind, and unpooling."""

from paddle import _C_ops
from paddle.nn import functional

from tests.differential.drawing import FLOATS, draw, is_static
from tests.differential.draws.conv import spatial_rank
from tests.differential.images import Layout, padding, per_axis


def window(d, rank, **spellings):
    """Options under which every window holds some of the input. An empty one gives NaN or -FLT_MAX."""
    kernel, stride = per_axis(d, rank, 1, 5 if rank < 3 else 3), per_axis(d, rank, 1, 3)
    ceil_mode, most = d.chance(0.4), [size - 1 for size in kernel]
    if ceil_mode:
        stride = list(map(min, stride, kernel))
        most = [size - step for size, step in zip(kernel, stride, strict=True)]
    pads = padding(d, most, **spellings)
    return {
        "kernel_size": kernel,
        "stride": stride,
        "padding": pads,
        "ceil_mode": ceil_mode and pads != "VALID",
    }


def image(d, layout, options):
    least = None if options.get("padding") == "SAME" else options.get("kernel_size")
    shape = layout.shape(d, d.size(1, 3), least)
    return d.feed(d.distinct(shape, d.pick(*FLOATS)), shape)


@draw("avg_pool1d", "avg_pool3d", "max_pool1d", "max_pool3d")
@draw("avg_pool2d", "max_pool2d", weight=4)
def pool(d):
    rank = spatial_rank(d.op)
    layout, options = Layout(rank), window(d, rank)
    if rank > 1:
        layout = Layout.drawn(d, rank)
        options["data_format"] = layout.name
    if d.op.startswith("avg"):
        options["exclusive"] = d.chance()
        if rank > 1 and d.chance(0.1):
            options["divisor_override"] = d.integer(1, 7)
    return d.call(getattr(functional, d.op), image(d, layout, options), **options)


@draw("lp_pool1d", "lp_pool2d", only="pir")
def lp_pool(d):
    layout = Layout.drawn(d, spatial_rank(d.op))
    options, power = window(d, layout.rank), d.pick(1.0, 2.0, 2.0, 3.0, 1.5, float("inf"))
    shape = layout.shape(d, d.size(1, 3), options["kernel_size"])
    # Paddle takes no absolute value, so an odd root of a negative sum would be NaN.
    x = d.input(shape, d.pick(*FLOATS), low=-3 if power in (1, 2) else 0.1)
    return d.call(getattr(functional, d.op), x, power, data_format=layout.name, **options)


@draw("max_pool1d_with_index", "max_pool2d_with_index", "max_pool3d_with_index")
def max_pool_with_index(d):
    rank = spatial_rank(d.op)
    options = window(d, rank, named=False, uneven=False)
    x = image(d, Layout(rank), options)
    return d.call(getattr(functional, f"max_pool{rank}d"), x, return_mask=True, **options)


@draw("adaptive_avg_pool1d", "adaptive_avg_pool3d", "adaptive_max_pool1d", "adaptive_max_pool3d")
@draw("adaptive_avg_pool2d", "adaptive_max_pool2d", weight=2)
def adaptive_pool(d):
    rank, average = spatial_rank(d.op), "avg" in d.op
    layout = Layout.drawn(d, rank) if average and rank > 1 else Layout(rank)
    size = per_axis(d, rank, 1, d.pick(1, 3, 5))
    divisible = d.chance(0.3)
    spatial = [d.size(1, 3, step=count) if divisible else d.size(1, 9) for count in size]
    shape = layout.arrange(d.size(1, 2), d.size(1, 3), spatial)
    if rank > 1 and is_static(spatial[:1]) and d.chance(0.15):
        size[0] = None
    options = {"data_format": layout.name} if rank > 1 else {}
    x = d.feed(d.distinct(shape, d.pick(*FLOATS)), shape)
    options = options if average else {"return_mask": d.chance()}
    return d.call(getattr(functional, d.op), x, size[0] if rank == 1 else size, **options)


@draw("raw_pool2d", weight=2)
@draw("raw_pool3d")
def raw_pool(d):
    """Attributes that the Python API never sets or combines: `global_pooling` above all."""
    layout = Layout.drawn(d, spatial_rank(d.op))
    options = window(d, layout.rank, named=False)
    x, op = image(d, layout, options), d.op.removeprefix("raw_")
    kind = d.pick("global", "global", "adaptive", "windows", "windows")
    attributes = {
        "ksize": options["kernel_size"],
        "strides": options["stride"],
        "paddings": options["padding"],
        "ceil_mode": options["ceil_mode"],
        "exclusive": d.chance(),
        "data_format": layout.name,
        "pooling_type": d.pick("avg", "max"),
        "global_pooling": kind == "global",
        "adaptive": kind == "adaptive",
        "padding_algorithm": d.pick("EXPLICIT", "EXPLICIT", "SAME", "VALID"),
    }
    if d.legacy:
        return d.legacy_op(op, {"X": x}, {"Out": x.dtype}, **attributes)
    return d.call(getattr(_C_ops, op), x, *attributes.values())


@draw("max_unpool1d", "max_unpool2d", "max_unpool3d")
def max_unpool(d):
    rank = spatial_rank(d.op)
    kernel = per_axis(d, rank, 2, 3)
    stride, pads = [d.integer(1, size) for size in kernel], [d.integer(0, size // 3) for size in kernel]
    # Sizes that the windows tile exactly, so that every index lies inside the default output.
    spatial = [d.integer(1, 3) * s + k - 2 * p for k, s, p in zip(kernel, stride, pads, strict=True)]
    shape = [d.size(1, 2), d.size(1, 3), *spatial]
    x = d.feed(d.distinct(shape, d.pick(*FLOATS)), shape)
    pooled = d.call(getattr(functional, f"max_pool{rank}d"), x, kernel, stride, pads, return_mask=True)
    size = [n + d.integer(0, step - 1) for n, step in zip(spatial, stride, strict=True)]
    options = {"output_size": size} if rank > 1 and d.chance() else {}
    return d.call(getattr(functional, d.op), *pooled, kernel, stride, pads, **options)
