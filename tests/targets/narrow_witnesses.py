"""Graphs that OpenVINO or MNN gets wrong without a workaround. Each function gives one, and the feeds of its runs."""

import os
import platform
import sys

import numpy as np

from canon.primitives.activation import PRelu, Softplus
from canon.primitives.detection_nms import NonMaxSuppression
from canon.primitives.fourier import Dft
from canon.primitives.indexing import ScatterElements
from canon.primitives.pool import AveragePool, MaxPool
from canon.primitives.recurrent import Recurrent
from canon.primitives.resize import Resize
from canon.primitives.shape import Range
from canon.runtimes.openvino import OpenVino
from tests.support.graphs import build, conv
from tests.targets.faults import traced
from tests.targets.quantized import quantized_conv

LARGE = np.array([5, 20000003, -123456789, 2**29 + 1, -(2**28) - 1])
CASES = {}


class OpenVinoOnAvx2(OpenVino):
    """As on a processor that has neither VNNI nor bfloat16."""

    @classmethod
    def is_installed(cls):
        return platform.machine() in ("x86_64", "AMD64") and super().is_installed()

    def load(self, path):
        os.environ["ONEDNN_MAX_CPU_ISA"] = "AVX2"
        sys.modules.setdefault("openvino_telemetry", None)
        import openvino

        # Under that cap, OpenVINO would still choose bfloat16 by the processor.
        settings = {"INFERENCE_NUM_THREADS": 1, "INFERENCE_PRECISION_HINT": "f32"}
        self._request = openvino.Core().compile_model(path, "CPU", settings).create_infer_request()


def case(function):
    """Both runtimes must give its answer."""
    CASES[function.__name__] = function
    return function


def floats(*shape):
    """The numbers do not depend on which tests ran before."""
    return np.random.default_rng(shape).standard_normal(shape).astype("float32")


def one_run(function, *arrays):
    graph, feeds = traced(function, *arrays)
    return graph, [feeds]


def runs_of(function, type_, *arrays):
    return build(function, x=type_), [{"x": x} for x in arrays]


@case
def large_integers():
    def function(b, x):
        return b.relu(x), b.clip(x, -(2**26) - 1, 2**26 + 1), b.pad(x, {0: (1, 0)}, 2**26 + 1), b.reduce("sum", x)

    return one_run(function, LARGE.astype("int32"))


@case
def large_constant():
    return one_run(lambda b, x: b.where(x < 0, 2**30 + 5, b.create_const([7], "int64")), floats(6))


@case
def checked_large_integer():
    return one_run(lambda b, x: b.require(x, x < 2**30, "it is small"), LARGE.astype("int32"))


@case
def negative_ranks():
    return one_run(lambda b, x: b.arg_reduce("max", x, 0), np.array([-3, -1, -2], "int32"))


@case
def added_integers():
    def function(b, x):
        return b.create_base_op(ScatterElements, [x, b.create_const([0, 0, 1]), x], axis=0, reduction="add")

    return one_run(function, np.array([-3, 70, -2], "int32"))


@case
def leading_cast():
    return one_run(lambda b, x: b.create_cast(x, "uint8"), abs(floats(1, 3, 4, 4)) * 20)


@case
def crossed_bounds():
    return one_run(lambda b, x: b.clip(x, 1, -1), floats(9) * 2)


@case
def large_softplus():
    return one_run(lambda b, x: b.create_base_op(Softplus, [x]), np.float32([0, 100, 200]))


@case
def slope_of_lower_rank():
    return one_run(lambda b, x: b.create_base_op(PRelu, [x, b.create_const(floats(3))]), floats(2, 3, 3, 3))


@case
def written_gelu():
    return one_run(lambda b, x: x * (b.erf(x / 2**0.5) + 1) * 0.5, np.linspace(-3, 0, 50, dtype="float32"))


@case
def constant_along_the_width():
    return one_run(lambda b, x: conv(b, x, 4, 1) + b.create_const(floats(4)), floats(1, 3, 4, 4))


@case
def one_bright_pixel():
    """The errors of a Winograd tile spread to the pixels that are far from it."""
    x = floats(1, 32, 24, 24)
    x[:, :, ::6, ::6] *= 1e4
    return one_run(lambda b, x: conv(b, x, 32, 3)[:, :, 2::6, 2::6], x)


@case
def uneven_counted_pads():
    pool = AveragePool(kernel=(3, 3), strides=(1, 1), pads=(0, 0, 2, 1), include_pads=True)
    return one_run(lambda b, x: b.create_base_op(pool, [x]), floats(1, 2, 5, 5))


def _short_pooling(kind, dtype="float32"):
    pool = kind(kernel=(3, 2), strides=(3, 2), pads=(0,) * 4)
    images = [floats(1, 2, h, w).astype(dtype) for h, w in [(1, 1), (7, 5), (2, 4), (6, 1)]]
    return runs_of(lambda b, x: b.create_cast(b.create_base_op(pool, [x]), "float32"), f"{dtype}[1, 2, h, w]", *images)


@case
def short_maximum():
    return _short_pooling(MaxPool)


@case
def short_average():
    return _short_pooling(AveragePool)


@case
def short_double_average():
    return _short_pooling(AveragePool, "float64")


def double_transform():
    def function(b, x):
        return [b.create_cast(part, "float32") for part in b.create_base_op(Dft, [b.create_const(8), x, x], axis=1)]

    return one_run(function, floats(2, 8).astype("float64"))


@case
def infinite_extremes():
    lowest = np.finfo("float32").min
    x = np.array([[-np.inf, -np.inf], [lowest, -np.inf], [1, -np.inf]], "float32")
    return one_run(lambda b, x: (b.reduce("max", x, [1]), b.reduce("min", -x, [1])), x)


def _of_the_large(reduce):
    return runs_of(lambda b, x: reduce(b, b.gather(x, b.nonzero(x > 100)[0])), "float32[5]", floats(5), floats(5) + 200)


@case
def mean_of_nothing():
    return _of_the_large(lambda b, x: b.reduce("mean", x))


@case
def product_of_nothing():
    return _of_the_large(lambda b, x: (b.reduce("prod", x), b.reduce("max", x > 0)))


def equal_overlaps(threshold=1):
    boxes = np.array([[[0, 0, 4, 4], [0, 0, 4, 2], [2, 2, 4, 4], [0, 0, 4, 4], [9, 9, 10, 10]]], "float32")
    suppress = NonMaxSuppression(threshold=threshold, plain=True)
    return one_run(lambda b, *operands: b.create_base_op(suppress, operands), boxes, np.ones((1, 5), bool))


@case
def tiled_image():
    images = [floats(1, 1, n, n) for n in (1, 4, 2)]
    return runs_of(lambda b, x: b.tile(x, [3, 3, 1, 3]), "float32[1, 1, n, n]", *images)


@case
def slight_scale():
    resize = Resize(mode="linear", coordinates="half_pixel", scales=(1.2, 2.0))
    return one_run(lambda b, x: b.create_base_op(resize, [x]), floats(1, 2, 4, 3))


@case
def batch_of_weights():
    return runs_of(lambda b, x: x @ b.create_const(floats(3, 4, 5)), "float32[n, 4]", floats(2, 4), floats(6, 4))


@case
def range_away_from_its_stop():
    def function(b, x):
        return b.pad(b.create_base_op(Range, [x[0], x[1], x[2]]), {0: (0, 1)})

    return runs_of(function, "int32[3]", np.int32([1, 5, 2]), np.int32([5, 1, 2]), np.int32([1, 5, -2]))


@case
def early_bound():
    return runs_of(lambda b, x: x[-5:], "float32[n]", floats(7), floats(3), floats(2))


@case
def layer_after_branches():
    def branching(b, x):
        (y,) = b.cond(b.reduce("sum", x) > 0, lambda: [b.concat([x, x], 0)], lambda: [x * 3])
        return conv(b, y, 4, 3)

    x = abs(floats(2, 3, 4, 4))
    return runs_of(branching, "float32[2, 3, 4, 4]", x, -x)


def _gru(b, x, *state):
    weights = [b.create_const(floats(*shape)) for shape in [(1, 12, 4), (1, 12, 4), (1, 24)]]
    return b.create_base_op(Recurrent, [x, *weights, *state], cell="gru")[0]


@case
def fixed_state():
    return runs_of(lambda b, x: _gru(b, x, b.create_const(floats(1, 3, 4))), "float32[2, n, 4]", floats(2, 3, 4))


def recurrent_in_a_branch():
    def steps(b, x):
        return [_gru(b, x[:, None, None] * b.create_const(floats(1, 2, 4)))]

    def branching(b, x):
        return b.cond(b.reduce("sum", x) < 1e9, lambda: steps(b, x), lambda: steps(b, -x))

    return one_run(branching, floats(5))


@case
def product_with_a_vector():
    return one_run(lambda b, x: x @ b.create_const(floats(4)), floats(2, 3, 5, 4))


@case
def large_bounds():
    return one_run(lambda b, x: b.clip(x, -(2**26) - 1, 2**26 + 1), LARGE)


@case
def mean_of_no_rows():
    x = floats(5, 3)
    return runs_of(lambda b, x: b.reduce("mean", b.gather(x, b.nonzero(x[:, 0] > 9)[0])), "float32[5, 3]", x, x + 20)


@case
def largest_codes():
    return one_run(quantized_conv, np.sign(floats(1, 16, 6, 6)) * np.float32(127 * 0.03))


def attention(b, x):
    q, k, v = (b.swap_axes(b.reshape(x @ b.create_const(w), [1, -1, 2, 16]), 1, 2) for w in floats(3, 32, 32))
    return b.create_softmax(q @ b.swap_axes(k, 2, 3) * 0.01) @ v


@case
def attention_after_one_step():
    return runs_of(attention, "float32[1, n, 32]", floats(1, 1, 32), floats(1, 40, 32))
