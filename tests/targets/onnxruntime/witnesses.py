"""For each of onnxruntime's workarounds, a small graph that it gets wrong without."""

import numpy as np

from canon.primitives.activation import Gelu
from canon.primitives.base import as_tuple
from canon.primitives.fourier import Dft
from canon.primitives.indexing import ScatterElements
from canon.primitives.pool import AveragePool, MaxPool
from canon.primitives.recurrent import Recurrent
from canon.primitives.reduce import Reduce
from canon.primitives.resize import Resize
from tests.patterns.test_precision import WHOLE_NUMBERS
from tests.targets.faults import floats, traced, weight
from tests.targets.test_onnxruntime_precision import TAIL
from tests.targets.test_onnxruntime_quantized import MODELS


def empty_sequence(b, x, lengths):
    operands = x, weight(b, 1, 9, 4), weight(b, 1, 9, 3), weight(b, 1, 18), lengths, weight(b, 1, 2, 3)
    return as_tuple(b.create_base_op(Recurrent, operands, cell="gru", padded=True))


def shrinking_cubic(b, x):
    image = b.transpose(x, [0, 3, 1, 2])
    small = b.create_base_op(Resize, [image], mode="cubic", coordinates="half_pixel", scales=(0.5, 0.5))
    return b.transpose(small, [0, 2, 3, 1])


def padded_pool(b, x):
    padded = b.pad(-b.abs(x), {2: (1, 1), 3: (1, 1)})
    return b.create_base_op(MaxPool, [padded], kernel=(2, 2), strides=(1, 1), pads=(0,) * 4)


def counted_pads(b, x):
    return b.create_base_op(AveragePool, [x], kernel=(3, 3), strides=(2, 2), pads=(2, 0, 2, 0), include_pads=True)


def gelu_beside_a_half(b, x):
    return b.create_base_op(Gelu, [x], approximate=True) * 3, b.exp(x * 0.5)


def racing_updates():
    """Threads must meet at one element, so there are many updates, and many runs."""
    count = 2**20
    arrays = np.zeros(2, "float32"), np.zeros((count, 1), "int64"), np.ones(count, "float32")
    graph, feeds = traced(lambda b, x, index, updates: b.scatter_nd(x, index, updates, "add"), *arrays)
    return graph, [feeds] * 20


WITNESSES = {
    "double_sigmoid": (lambda b, x: x * b.sigmoid(x), np.float64([1, -2])),
    "relu_before_clip": (lambda b, x: b.clip(b.relu(x), -1, 2), np.float64([-4, 1, 5])),
    "tanh_gelu": (gelu_beside_a_half, np.float32([-20, 0, 20])),
    "counted_pads": (counted_pads, floats(1, 2, 5, 8)),
    "huge_sum": (lambda b, x: b.create_base_op(Reduce, [x], how="sum", axes=(0,), huge=True), np.int64([2**60, 1, 2])),
    "empty_mean": (lambda b, x: b.reduce("mean", b.gather(x, b.nonzero(x > 100)[0])), floats(3)),
    "integer_reciprocal": (lambda b, x: (1 / x) * (x * 6), np.int64([1, -1, 2, -3])),
    "narrow_scatter": (
        lambda b, x, index: b.create_base_op(ScatterElements, [x, index, x], axis=0, reduction="add"),
        np.float16([1, 2]),
        np.int64([0, 0]),
    ),
    "empty_bools": (lambda b, x: b.reduce("max", b.gather(x, b.nonzero(x > 100)[0]) > 0), floats(3)),
    "emptying_expand": (lambda b, x: b.reduce("sum", b.expand(x[:, None], [2, 0, 3]), [1]), floats(2, 3)),
    "product_with_a_vector": (lambda b, x, y: b.transpose(x, [1, 0]) @ y, floats(2, 3), floats(2)),
    "double_product": (lambda b, x, y: b.swap_axes(x, 1, 2) @ y, np.ones((2, 2, 3)), np.ones((2, 2, 4))),
    "odd_transform": (
        lambda b, x: as_tuple(b.create_base_op(Dft, [b.create_const(16000), x], axis=1)),
        floats(1, 16000),
    ),
    "pad_before_pooling": (padded_pool, floats(1, 2, 3, 3)),
    "empty_sequence": (empty_sequence, floats(3, 2, 4), np.int32([0, 2])),
    "shrinking_cubic": (shrinking_cubic, floats(1, 8, 8, 3)),
    "keep_sigmoid_tails": (lambda b, x: b.log(b.sigmoid(x)), TAIL),
    "keep_precision": (lambda b, x: b.floor((1 / (x + 1)) * b.abs(x + 1)), WHOLE_NUMBERS),
    "compare_int64_rightly": (lambda b, x: b.maximum(x, 5), np.int64([3 << 30] * 16)),
    "guard_quantized_ops": (MODELS["two_pairs"], floats(64)),
}
