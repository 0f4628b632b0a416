"""Small quantized layers, as Paddle's handlers leave them."""

import numpy as np

from canon.primitives.conv import Conv
from canon.primitives.norm import BatchNorm
from canon.primitives.quantize import Dequantize, Quantize
from tests.support.graphs import build, random_feeds


def requantized(b, x, step):
    operands = b.create_const(step, "float32"), b.create_const(0, "int8")
    return b.create_base_op(Dequantize, [b.create_base_op(Quantize, [x, *operands]), *operands])


def quantized_conv(b, x, scales=(0.004, 0.002, 0.003, 0.005), lowest=-127, highest=127):
    codes = np.random.default_rng(0).integers(-highest, highest + 1, (len(scales), x.shape[1], 3, 3)).astype(np.int8)
    codes[:, 0, 0, 0] = lowest
    operands = codes, np.float32(scales), np.zeros(len(scales), np.int8)
    weight = b.create_base_op(Dequantize, [*map(b.create_const, operands)], axis=0)
    return b.create_base_op(
        Conv, [requantized(b, x, 0.03), weight], strides=(1, 1), pads=(1, 1, 1, 1), dilations=(1, 1)
    )


def batch_norm(b, x, gains):
    vectors = gains, [0.1, -0.2, 0.3, 0.4], [0.5, 0, -0.5, 1], [1, 2, 0.5, 3]
    return b.create_base_op(BatchNorm, [x, *(b.create_const(vector, "float32") for vector in vectors)], epsilon=1e-5)


def weights_alone():
    """A product whose weights are quantized, and whose input is not."""

    def product(b, x):
        codes = np.random.default_rng(0).integers(-60, 60, (384, 384)).astype(np.int8)
        operands = codes, np.full(384, 0.002, np.float32), np.zeros(384, np.int8)
        return x @ b.create_base_op(Dequantize, [*map(b.create_const, operands)], axis=1)

    graph = build(product, x="float32[1, 16, 384]")
    return graph, [random_feeds(graph)]
