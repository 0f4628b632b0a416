"""Windows that hang over the input's edge, and the poolings that few models use."""

from paddle.nn import functional

from tests.differential.drawing import FLOATS, draw
from tests.differential.images import Layout, per_axis


def image(d, spatial):
    shape = [d.size(1, 2), d.pick(2, 16), *spatial]
    return d.feed(d.distinct(shape, d.pick(*FLOATS)), shape)


@draw("overhanging_pool", weight=4)
def overhanging_pool(d):
    """With `ceil_mode`, the last window may hold nothing but padding."""
    kernel, stride = per_axis(d, 2, 1, 3), per_axis(d, 2, 1, 3)
    x, pads = image(d, [d.size(size, size + 5) for size in kernel]), [d.integer(0, size - 1) for size in kernel]
    if d.chance():
        return d.call(functional.avg_pool2d, x, kernel, stride, d.pick(pads, pads, "SAME"), True, d.chance())
    return d.call(functional.max_pool2d, x, kernel, stride, pads, return_mask=d.chance(), ceil_mode=True)


@draw("oversized_pool", weight=2)
def oversized_pool(d):
    """A window that is larger than the input by less than a stride gives one result."""
    kernel = per_axis(d, 2, 3, 5)
    x = image(d, [d.integer(size - 2, size) for size in kernel])
    if d.chance():
        return d.call(functional.avg_pool2d, x, kernel, exclusive=d.chance())
    return d.call(functional.max_pool2d, x, kernel)


@draw("padded_pool", weight=2)
def padded_pool(d):
    """Zeros from a padding op take part in a maximum, and in a mean, unlike the pooling's own padding."""
    x = d.call(functional.pad, image(d, d.shape(2, 2, low=3)) - 9, per_axis(d, 4, 0, 2))
    return d.call(d.pick(functional.max_pool2d, functional.avg_pool2d), x, 3, d.integer(1, 2), d.pick(0, 0, 1))


@draw("fractional_max_pool2d", "fractional_max_pool3d", only="pir")
def fractional_max_pool(d):
    rank = 2 if d.op.endswith("2d") else 3
    size, kernel = per_axis(d, rank, 2, 4), d.pick(None, per_axis(d, rank, 1, 3))
    x = image(d, [d.size(count + 3, count + 6) for count in size])
    return d.call(getattr(functional, d.op), x, size, kernel, d.real(0.05, 0.95), return_mask=d.chance())


@draw("spp", only="legacy")
def spatial_pyramid_pool(d):
    x = d.input([d.size(1, 2), 2, d.pick(4, 7, 10), d.pick(8, 11, 13)])
    options = {"pyramid_height": d.integer(1, 3), "pooling_type": d.pick("max", "avg")}
    return d.legacy_op(d.op, {"X": x}, {"Out": "float32"}, **options)


@draw("wide_same_conv")
def wide_same_conv(d):
    """Wide enough for the blocked layouts that runtimes switch to."""
    x = d.input(Layout(2).shape(d, 16, [3, 3]))
    weight = d.weight(d.values([16, 16, 3, 3], low=-1, high=1))
    x = d.call(functional.conv2d, x, weight, stride=d.integer(1, 4), padding="SAME")
    return d.call(functional.conv2d_transpose, x, weight, stride=d.integer(1, 4), padding="SAME")
