"""Small graphs with the traits that make real models hard to quantize."""

import numpy as np

from canon.primitives.activation import Gelu, HardSigmoid, HardSwish
from canon.primitives.conv import Conv, ConvTranspose
from canon.primitives.pool import AveragePool, GlobalAveragePool, MaxPool
from canon.primitives.resize import Resize
from tests.support.graphs import build, conv, random_feeds

IMAGE = "float32[n, 4, 12, 12]"


def constant(b, *shape):
    return np.random.default_rng(b.graph.next_id).standard_normal(shape).astype(np.float32)


def layer(b, x, weight, bias=None, groups=1):
    op = Conv(strides=(1, 1), pads=(weight.shape[2] // 2,) * 4, dilations=(1, 1), groups=groups)
    return b.create_base_op(
        op, [x, *(b.create_const(array, "float32") for array in (weight, bias) if array is not None)]
    )


def hard_swish(b, x):
    return b.create_base_op(HardSwish, [x])


def uneven(b, x, activation=hard_swish):
    """Channels that differ 300-fold in size, and matter alike."""
    gains = np.geomspace(1, 300, 16).reshape(-1, 1, 1, 1)
    x = activation(b, layer(b, x, constant(b, 16, 4, 1, 1) * gains)) * 0.7 + 0.4
    return conv(b, layer(b, x, constant(b, 16, 1, 3, 3) / gains, groups=16), 8, 1)


def gate_of(b, x, bias=0.0):
    squeezed = b.relu(conv(b, b.create_base_op(GlobalAveragePool, [x]), 4, 1))
    channels = x.shape[1]
    return b.create_base_op(
        HardSigmoid, [layer(b, squeezed, constant(b, channels, 4, 1, 1) / 50, np.full(channels, bias))]
    )


def squeeze_excite(b, x, bias=0.0):
    x = hard_swish(b, conv(b, x, 16, 3))
    return conv(b, x * gate_of(b, x, bias), 8, 1)


def residual_gate(b, x):
    x = conv(b, x, 16, 3)
    return conv(b, x + x * gate_of(b, x), 8, 1)


def branches(b, x):
    left, right = b.relu(uneven(b, x)), conv(b, x, 8, 3) * 20
    joined = b.concat([left + right, left, right], 1)
    return conv(b, b.create_base_op(MaxPool, [joined], kernel=(2, 2), strides=(2, 2), pads=(0,) * 4), 8, 1), left


def grouped_and_transposed(b, x):
    x = b.relu(layer(b, x, constant(b, 8, 2, 3, 3) * np.geomspace(1, 50, 8).reshape(-1, 1, 1, 1), groups=2))
    op = ConvTranspose(strides=(2, 2), pads=(0,) * 4, dilations=(1, 1), output_padding=(0, 0))
    return b.create_base_op(op, [x, b.create_const(constant(b, 8, 3, 2, 2)), b.create_const(constant(b, 3))])


def products(b, x):
    rows = b.reshape(x, [x.shape[0], 48, 12]) * np.geomspace(1, 100, 12)
    hidden = b.relu(rows @ constant(b, 12, 20) + constant(b, 20))
    flat = b.reshape(hidden @ constant(b, 20, 2), [x.shape[0], 96])
    return b.create_gemm(flat, b.create_const(constant(b, 30, 96)), b.create_const(constant(b, 30)), transpose_y=True)


def scaled_rows(b, x):
    """The image is as wide as it has channels, so factors on the wrong axis would fit."""
    x = hard_swish(b, layer(b, x * np.geomspace(1, 100, 12), constant(b, 12, 4, 1, 1)))
    return (x * 0.7 + 0.4) @ constant(b, 12, 5)


def dense_swish(b, x):
    weight = constant(b, 12, 16) * np.geomspace(0.1, 10, 16, dtype=np.float32)
    hidden = b.create_gemm(b.reshape(x, [-1, 12]), b.create_const(weight), b.create_const(constant(b, 16)))
    return b.create_gemm(hidden * b.sigmoid(hidden), b.create_const(constant(b, 16, 5)))


def swish(b, x):
    return x * b.sigmoid(x)


def gelu(b, x):
    return b.create_base_op(Gelu, [x])


def even(b, x, activation=hard_swish):
    """A separable block whose channels are much alike, with a shift ahead of its padded layer."""
    x = activation(b, layer(b, x, constant(b, 16, 4, 1, 1))) + 0.3
    return conv(b, activation(b, layer(b, x, constant(b, 16, 1, 3, 3) / 2, groups=16)), 8, 1)


def tiled(b, x, outputs, tile=(2, 2)):
    op = ConvTranspose(strides=tile, pads=(0,) * 4, dilations=(1, 1), output_padding=(0, 0))
    weight = constant(b, x.shape[1], outputs, *tile) / 4
    return b.create_base_op(op, [x, b.create_const(weight), b.create_const(constant(b, outputs))])


def pyramid(b, x):
    x = conv(b, x, 16, 3)
    small = conv(b, b.create_base_op(AveragePool, [x], kernel=(2, 2), strides=(2, 2), pads=(0,) * 4), 16, 1)
    large = b.create_base_op(Resize, [small], mode="nearest", coordinates="asymmetric", scales=(2.0, 2.0))
    return tiled(b, b.relu(tiled(b, b.relu(conv(b, x + large, 8, 3)), 8)), 1)


BLOCKS = {
    "even_hard_swish": even,
    "even_swish": lambda b, x: even(b, x, swish),
    "even_gelu": lambda b, x: even(b, x, gelu),
    "pyramid": pyramid,
    "scaled_rows": scaled_rows,
    "dense_swish": dense_swish,
    "hard_swish": uneven,
    "relu": lambda b, x: uneven(b, x, lambda b, x: b.relu(x)),
    "swish": lambda b, x: uneven(b, x, swish),
    "squeeze_excite": squeeze_excite,
    "nearly_shut_gate": lambda b, x: squeeze_excite(b, x, bias=-2.3),
    "residual_gate": residual_gate,
    "branches": branches,
    "grouped_and_transposed": grouped_and_transposed,
    "one_channel": lambda b, x: conv(b, b.relu(conv(b, x, 16, 1)), 1, 5),
    "products": products,
}


def fragile(b, x):
    """The fourth of its six layers reads a faint signal that rides on a strong one, which it cancels."""
    for _ in range(2):
        x = conv(b, x, 4, 3) / 2
    strong, faint = constant(b, 4, 4, 1, 1) * 100, np.eye(4).reshape(4, 4, 1, 1)
    x = layer(b, x, np.concatenate([strong, strong + faint]))
    x = layer(b, x, np.concatenate([-faint, faint], 1))
    return conv(b, conv(b, x, 4, 3), 4, 3)


def graph_of(function, image=IMAGE):
    return build(function, x=image)


def samples_for(graph, count=24, first=0):
    return [random_feeds(graph, seed) for seed in range(first, first + count)]


def relative_error(got, want):
    return max(np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in zip(got, want, strict=True))
