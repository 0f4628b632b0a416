"""Random chains of ops. A runtime's optimizer rewrites neighbours together, so no single op shows its faults."""

import numpy as np

import canon
from canon.ir.evaluation import evaluate
from canon.primitives import activation, elementwise
from canon.primitives.conv import Conv, ConvTranspose
from canon.primitives.norm import BatchNorm, InstanceNorm, LayerNorm, standardize
from canon.primitives.pool import AveragePool, GlobalAveragePool, MaxPool
from canon.primitives.resize import Resize

LINKS = []
ACTIVATIONS = (
    *(elementwise.Relu(), elementwise.Relu(), elementwise.Sigmoid(), elementwise.Tanh(), elementwise.Neg()),
    *(elementwise.Abs(), activation.Gelu(), activation.Gelu(approximate=True), activation.HardSwish()),
    *(activation.HardSigmoid(), activation.LeakyRelu(alpha=0.1), activation.Elu(), activation.Softplus()),
)
NUMBERS = (0.5, -1.0, 2.0, 3.0, 6.0, 1 / 6, 0.1, -0.3)


def link(weight=1):
    """Register `function(chain, x)`, which gives the next value, or None if it does not suit x."""
    return lambda function: LINKS.extend([function] * weight)


class Chain:
    def __init__(self, draw, b):
        self.draw, self.b, self.values = draw, b, []

    def weight(self, *shape):
        return self.b.create_const(self.draw.array(shape) / np.float32(2))

    def axis(self, x):
        return self.draw.integer(0, x.rank - 1)

    def pair(self, low, high):
        return self.draw.integer(low, high), self.draw.integer(low, high)

    def partner(self, x):
        """A number, a constant that broadcasts to x, or an earlier value of its shape."""
        kind = self.draw.integer(0, 3)
        if kind == 0:
            return self.b.scalar(self.draw.choice(NUMBERS), x.dtype)
        if kind == 1:
            return self.draw.choice([value for value in self.values if value.shape == x.shape])
        fixed = [size if isinstance(size, int) else 1 for size in x.shape]
        if kind == 2 and x.rank > 1:
            return self.weight(fixed[1], *[1] * (x.rank - 2))
        return self.weight(*self.draw.broadcastable(fixed))


def chain_graph(draw, dynamic, links=LINKS):
    """Give a graph of a few ops, and feeds for it. With `dynamic`, there are feeds of two sizes."""
    shape = [draw.integer(1, 2), draw.choice([1, 3, 4, 8]), draw.integer(4, 9), draw.integer(4, 9)]
    shape = shape[: draw.choice([2, 3, 4, 4, 4])]
    loose = {axis for axis in (0, 2, 3) if dynamic and draw.flag()}
    with canon.Builder() as b:
        chain = Chain(draw, b)
        chain.values.append(b.input("x", "float32", [f"n{i}" if i in loose else n for i, n in enumerate(shape)]))
        length = draw.integer(3, 9)
        while len(chain.values) < length:
            following = draw.choice(links)(chain, chain.values[-1])
            if following is not None and following.rank:
                chain.values.append(following)
        b.output("y", chain.values[-1])
        if draw.integer(0, 3) == 0:  # A fusion must not swallow a value that is an output too.
            b.output("inner", draw.choice(chain.values[1:-1]))
    b.graph.remove_dead()
    shapes = [shape, [n + 2 * (i in loose) for i, n in enumerate(shape)]][: 2 if loose else 1]
    return b.graph, [{"x": draw.array(sizes)} for sizes in shapes]


def _is_image(x):
    return x.rank == 4 and isinstance(x.shape[1], int) and all(_least(size) > 2 for size in x.shape[2:])


def _least(size):
    """The batch starts at 1, and the other dynamic sizes at 4."""
    return evaluate(size, lambda symbol: 1 if symbol.name == "n0" else 4)


@link(4)
def activate(c, x):
    return c.b.create_base_op(c.draw.choice(ACTIVATIONS), [x])


@link(6)
def combine(c, x):
    function = c.draw.choice([c.b.add, c.b.add, c.b.mul, c.b.mul, c.b.sub, c.b.maximum, c.b.minimum])
    return function(x, c.partner(x)) if c.draw.flag() else function(c.partner(x), x)


@link(2)
def formula(c, x):
    b, number = c.b, c.draw.choice(NUMBERS)
    formulas = (
        lambda: x / number,
        lambda: x**2,
        lambda: x * b.sigmoid(x * number),
        lambda: x * b.clip(x + 3, 0, 6) / c.draw.choice([6, 5]),
        lambda: b.clip(x, *c.draw.choice([(0, 6), (-1, 1), (0, 1)])),
        lambda: b.where(x < number, c.partner(x), x),
        lambda: x * (b.erf(x / c.draw.choice([2**0.5, 2])) + 1) * number,
        lambda: x / b.sqrt(b.reduce("mean", x * x, [c.axis(x)], keepdims=True) + 0.1),
        lambda: x / b.sqrt(b.reduce("sum", x**2, [c.axis(x)], keepdims=True) + 0.1),
        lambda: standardize(b, x, c.draw.axes(x.rank, 1), 0.1) * c.partner(x) + c.partner(x),
        lambda: b.create_base_op(activation.PRelu, [x, c.partner(x)]),
    )
    return c.draw.choice(formulas)()


def ramp(c, x):
    """Patterns make a hard sigmoid of this, with whichever slope and offset."""
    slope, offset, top = c.draw.choice(NUMBERS), c.draw.choice(NUMBERS), c.draw.choice([1, 6])
    return c.b.clip(x * slope + offset, 0, top) / top


@link(5)
def convolve(c, x):
    if not _is_image(x):
        return None
    channels = x.shape[1]
    groups = c.draw.choice([1, 1, channels, 2 - channels % 2])
    outputs, kernel = groups * c.draw.integer(1, 4), c.draw.choice([(1, 1), (3, 3), c.pair(1, 3)])
    bias = [c.weight(outputs)] if c.draw.flag() else []
    pads = [c.draw.integer(0, size // 2) for size in kernel * 2]
    common = {"strides": c.pair(1, 2), "pads": pads, "dilations": (1, 1), "groups": groups}
    if c.draw.integer(0, 4):
        return c.b.create_base_op(Conv, [x, c.weight(outputs, channels // groups, *kernel), *bias], **common)
    weight = c.weight(channels, outputs // groups, *kernel)
    return c.b.create_base_op(ConvTranspose, [x, weight, *bias], **common, output_padding=(0, 0))


@link(2)
def pool(c, x):
    if not _is_image(x):
        return None
    common = {"kernel": c.pair(2, 3), "strides": c.pair(1, 2), "pads": c.draw.choice([(0, 0), c.pair(0, 1)]) * 2}
    ops = [MaxPool(**common), AveragePool(**common, include_pads=c.draw.flag()), GlobalAveragePool()]
    return c.b.create_base_op(c.draw.choice(ops), [x])


@link()
def resize(c, x):
    if not _is_image(x):
        return None
    mode, coordinates = c.draw.choice(
        [("nearest", "asymmetric"), ("linear", "half_pixel"), ("linear", "align_corners")]
    )
    return c.b.create_base_op(
        Resize, [x], mode=mode, coordinates=coordinates, scales=(c.draw.choice([2.0, 1.5, 0.5]),) * 2
    )


@link(2)
def normalize(c, x):
    if x.rank < 3 or not isinstance(channels := x.shape[1], int) or not isinstance(last := x.shape[-1], int):
        return None
    scale, bias = c.weight(channels), c.weight(channels)
    forms = (
        (BatchNorm(epsilon=0.1), scale, bias, c.weight(channels), c.b.abs(c.weight(channels))),
        (InstanceNorm(epsilon=0.1), scale, bias),
        (LayerNorm(axis=x.rank - 1, epsilon=0.1), c.weight(last), c.weight(last)),
    )
    op, *operands = c.draw.choice(forms)
    return c.b.create_base_op(op, [x, *operands])


@link(3)
def multiply(c, x):
    if x.rank < 2:
        return None
    if isinstance(x.shape[-1], int) and c.draw.integer(0, 2):
        return x @ c.weight(x.shape[-1], c.draw.integer(1, 6))
    scores = x @ c.b.swap_axes(x, -1, -2)
    return c.b.create_softmax(scores * 0.1) @ x if c.draw.flag() else scores


@link(2)
def reduce(c, x):
    how = c.draw.choice(["sum", "mean", "mean", "max", "min", "softmax"])
    if how == "softmax":
        return c.b.create_softmax(x, c.axis(x), log=c.draw.flag())
    return c.b.reduce(how, x, c.draw.axes(x.rank, 1)[-2:], c.draw.flag())


@link(2)
def pad(c, x):
    axes = range(2, 4) if x.rank == 4 else [c.axis(x)]
    return c.b.pad(x, {axis: c.pair(0, 1) for axis in axes}, c.draw.choice([0, 0, 1.5]))


@link(6)
def move(c, x):
    b, axis = c.b, c.axis(x)
    moves = (
        lambda: b.transpose(x, c.draw.rng.permutation(x.rank).tolist()),
        lambda: b.move_axis(x, axis, -1),
        lambda: b.reshape(x, [*x.shape[:axis], -1]),
        lambda: b.reshape(x, [-1, *x.shape[axis + 1 :]]),
        lambda: b.unsqueeze(x, [axis]) if x.rank < 5 else None,
        lambda: b.squeeze(x, [i for i, size in enumerate(x.shape) if size == 1]),
        lambda: b.slice(x, {axis: slice(None, None, c.draw.choice([2, -1]))}),
        lambda: b.concat([x, c.draw.choice([value for value in c.values if value.shape == x.shape])], axis),
        lambda: b.gather(x, b.create_const(np.array(c.draw.choice([0, -1, [0, -1, 0]]))), axis),
        lambda: b.gather_elements(x, b.arg_reduce("max", b.round(x * 0), axis, keepdims=True) - 1, axis),
        lambda: b.slice(x, {axis: slice(0, 2)}),
        lambda: b.tile(x, [1 + (i == axis) for i in range(x.rank)]),
    )
    return c.draw.choice(moves)()
