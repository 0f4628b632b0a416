"""What the WebGPU provider gets wrong is avoided. Each graph is tried on the interpreter, and then in a browser."""

import numpy as np
import onnx
import pytest

import canon
from canon.primitives.base import as_tuple
from canon.primitives.conv import Conv, ConvTranspose
from canon.primitives.elementwise import Pow
from canon.primitives.nms import MultiClassNms
from canon.primitives.norm import InstanceNorm
from canon.primitives.pool import AveragePool, GlobalAveragePool, MaxPool
from canon.primitives.quantize import Dequantize, Quantize
from canon.primitives.resize import Resize
from canon.primitives.shape import Range
from canon.primitives.transcendental import Transcendental
from tests.int8.models import BLOCKS, graph_of, relative_error, samples_for
from tests.support.cases import DIGITS
from tests.support.graphs import build, conv, kinds, random_feeds
from tests.sweep.drawn import judge_graph
from tests.sweep.judging import Run
from tests.targets.fitting import fitted
from tests.targets.quantized import quantized_conv, requantized

CLOSE = {"rtol": 1e-4, "atol": 1e-4}
VOLUME = "float32[n, 2, 5, 4, 6]"
UNEVEN = {"strides": (2, 1, 2), "pads": (1, 0, 1, 0, 1, 1)}
POOL = MaxPool(kernel=(2, 2), strides=(2, 2), pads=(0,) * 4)


def weight(b, *shape):
    return b.create_const(np.random.default_rng(0).standard_normal(shape), "float32")


def unsigned(b, x):
    operands = b.create_const(0.25, "float32"), b.create_const(9, "uint8")
    halves = b.round(x * 20) / 8
    return b.create_base_op(Dequantize, [b.create_base_op(Quantize, [halves, *operands]), *operands])


def of_the_huge(b, x):
    """No element is, so each operand is empty."""
    found = b.gather(x, b.nonzero(x > 100)[0])
    scattered = b.scatter_nd(x, b.nonzero(x > 100)[0][:, None], found)
    return b.reduce("sum", found), b.reduce("max", found) < 0, b.pad(found, {0: (1, 1)}, 2), scattered


def two_selections(b, x):
    whole = b.where(x > 0, x, x * 2)
    return b.where(whole[:, :1] > 0, whole, x[:1] * 3)


def two_tables(b, x):
    """Both indices come from wasm, and have one shape."""
    first = b.top_k(x, 3)[1]
    second = b.gather(b.create_const([5, 3, 1, 0, 2, 4]), first)
    return b.stack([b.gather(x * 2, first), b.gather(x * 3, second), b.gather(x * 4, 5 - second)])


def columns(x):
    return [x[:, i] for i in range(x.shape[1])]


def cropped(b, x):
    return conv(b, conv(b, x, 6, 1)[:, 1:4, 2:5], 2, 1)


def instance_norm(b, x):
    return b.create_base_op(InstanceNorm, [x, weight(b, 1), weight(b, 1)], epsilon=1e-5)


GRAPHS = {
    "a quantized layer": (lambda b, x: requantized(b, quantized_conv(b, x), 2**-10), "float32[n, 1, 2, 2]"),
    "codes below their zero point, and ties": (unsigned, "float32[n, 16]"),
    "a sum that runs backwards": (lambda b, x: b.cumsum(x, 1, reverse=True), "float32[n, 4]"),
    "a max pool in 3-D": (lambda b, x: b.create_base_op(MaxPool, [x], kernel=(2, 2, 3), **UNEVEN), VOLUME),
    "an average pool in 3-D": (lambda b, x: b.create_base_op(AveragePool, [x], kernel=(2, 2, 3), **UNEVEN), VOLUME),
    "a global pool in 3-D": (lambda b, x: b.create_base_op(GlobalAveragePool, [x]), VOLUME),
    "a convolution in 3-D": (
        lambda b, x: b.create_base_op(
            Conv, [x, weight(b, 4, 1, 2, 2, 3), weight(b, 4)], dilations=(2, 1, 1), groups=2, **UNEVEN
        ),
        VOLUME,
    ),
    "a transposed one": (
        lambda b, x: b.create_base_op(
            ConvTranspose, [x, weight(b, 2, 1, 2, 2, 2)], dilations=(1,) * 3, output_padding=(0,) * 3, **UNEVEN
        ),
        VOLUME,
    ),
    "a transposed one with uneven pads": (
        lambda b, x: b.create_base_op(
            ConvTranspose,
            [x, weight(b, 2, 2, 3, 2)],
            strides=(2, 2),
            pads=(0, 1, 1, 0),
            dilations=(1, 1),
            output_padding=(0, 0),
        ),
        "float32[n, 2, 3, 4]",
    ),
    "a dilated one": (
        lambda b, x: b.create_base_op(
            ConvTranspose,
            [x, weight(b, 2, 1, 3, 1)],
            strides=(1, 2),
            pads=(1,) * 4,
            dilations=(2, 2),
            output_padding=(0, 0),
        ),
        "float32[n, 2, 5, 6]",
    ),
    "elements of rank 5": (lambda b, x: b.gather_elements(x, b.create_cast(x[:, :1, :2] > 0, "int64"), 2), VOLUME),
    "twelve pieces": (lambda b, x: (*b.split(x, [1] * 12, 1), *columns(x * 2)), "float32[n, 12]"),
    "more rows than workgroups": (lambda b, x: b.reduce("sum", x, [1]), "float32[131072, 2]"),
    "an instance norm of few elements": (instance_norm, "float32[4, 1, 2, 2]"),
    "an empty reduction": (lambda b, x: of_the_huge(b, x)[:2], "float32[6]"),
    "an empty pad": (lambda b, x: of_the_huge(b, x)[2], "float32[6]"),
    "an empty scatter": (lambda b, x: of_the_huge(b, x)[3], "float32[6]"),
    "an empty piece": (lambda b, x: b.split(x, [2, 0, 3], 1), "float32[n, 5]"),
    "an atanh that does not exist": (
        lambda b, x: b.create_base_op(Transcendental, [x * 3], name="atanh"),
        "float32[n, 9]",
    ),
    "sines": (lambda b, x: (b.sin(x * 3), b.cos(x * 3), b.sin(x * 4096), b.cos(x * 4096)), "float32[n, 500]"),
    "a scaled size that is rounded": (
        lambda b, x: b.create_base_op(Resize, [x], mode="linear", coordinates="asymmetric", scales=(1.5, 1.5)),
        "float32[1, 2, n, 3]",
    ),
    "a pool of very low values": (lambda b, x: b.create_base_op(POOL, [x * 1e6]), "float32[n, 8, 4, 4]"),
    "an argmax of changing length": (lambda b, x: b.arg_reduce("max", x, 1), "float32[8, n]"),
    "many maxima of changing length": (lambda b, x: b.reduce("max", x, [1]), "float32[1100, n]"),
    "a selection that broadcasts, after one that does not": (two_selections, "float32[n, 4]"),
    "uploads of one shape": (two_tables, "float32[6]"),
    "a slice between convolutions": (cropped, "float32[n, 3, 6, 6]"),
    "slices that run backwards or are empty": (lambda b, x: (x[::-1], x[:, ::-2], x[2:-1]), "float32[n, 5]"),
    "an empty range": (
        lambda b, x: b.create_base_op(Range, [b.abs(x) + 3, b.scalar(0, x.dtype), b.scalar(1, x.dtype)]),
        "float32[]",
    ),
    "no coordinates": (lambda b, x: b.gather_nd(x, b.transpose(b.nonzero(x > 100), [1, 0])), "float32[n, 3]"),
    "large int32": (lambda b, x: (b.reduce("max", x + 2**30 + 1), b.reduce("sum", x + 2**27 + 1)), "int32[n]"),
    "no int32": (lambda b, x: of_the_huge(b, x % 9)[0], "int32[6]"),
    "numbers that do not exist": (
        lambda b, x: (b.log(x), b.log(b.relu(x)), b.create_base_op(Pow, [x, b.scalar(0.3, x.dtype)])),
        "float32[n, 4]",
    ),
}


def runs_of(graph):
    return [(feeds, canon.run(graph, feeds)) for feeds in (random_feeds(graph, n=2), random_feeds(graph, 1, n=7))]


def witness(name):
    function, x = GRAPHS[name]
    graph = build(function, x=x)
    return graph, [feeds for feeds, _ in runs_of(graph)]


def model_in_float16():
    """It is not among the graphs, since the other bundle does not load it."""
    graph = build(lambda b, x: b.floor(x[:, 1:] * 4), x="float16[n, 3]")
    return graph, [random_feeds(graph, n=2)]


def small_map():
    """Paddle's pooling takes what is there."""
    graph = build(lambda b, x: b.create_base_op(POOL, [b.relu(x)]), x="float32[1, 2, n, 4]")
    feeds = random_feeds(graph, n=1)
    return graph, [Run(feeds, canon.run(graph, feeds), may_fail=True)]


@pytest.mark.parametrize("name", GRAPHS)
def test_a_workaround_computes_the_same(tmp_path, name):
    function, x = GRAPHS[name]
    fitted(build(function, x=x), tmp_path, "web").assert_unchanged(**CLOSE)


@pytest.mark.parametrize("name", GRAPHS)
def test_a_workaround_in_the_browser(tmp_path, either_judge, name):
    function, x = GRAPHS[name]
    done = fitted(build(function, x=x), tmp_path, "web")
    assert either_judge.failure(done.path, runs_of(done.original), CLOSE) is None


def test_a_map_below_its_window_fails_the_run(tmp_path, judge):
    done = fitted(build(lambda b, x: b.create_base_op(POOL, [b.relu(x)]), x="float32[1, 2, n, 4]"), tmp_path, "web")
    assert judge.failure(done.path, runs_of(done.original), CLOSE) is None
    with pytest.raises(canon.CanonError, match="Reshape"):
        judge.runtime.run(random_feeds(done.original, n=1))


def test_too_many_rows_fail_the_run(tmp_path, either_judge):
    done = fitted(build(lambda b, x: b.create_softmax(b.create_softmax(x) * 9), x="float32[n, 4, 2]"), tmp_path, "web")
    assert kinds(done.graph).count("Require") == 1
    assert either_judge.failure(done.path, runs_of(done.original), CLOSE) is None
    with pytest.raises(canon.CanonError, match="Reshape"):
        either_judge.runtime.run(random_feeds(done.original, n=2**14))


@pytest.mark.parametrize("x", ["float32[n, 20000, 2]", "float32[n, 100, w, 2]", "float32[1, h, w, 2]"])
def test_rows_that_are_likely_to_be_many_get_a_spare_one(tmp_path, x):
    done = fitted(build(lambda b, x: b.create_softmax(x), x=x), tmp_path, "web")
    assert "Pad" in kinds(done.graph) and "Require" not in kinds(done.graph)


def test_rows_that_are_broadcast_with_the_batch_are_taken_to_be_few(tmp_path):
    graph = build(lambda b, x, state: b.create_softmax(x + state[0]), x="float32[n, 4]", state="float32[2, m, 4]")
    assert "Require" in kinds(fitted(graph, tmp_path, "web").graph)


def test_a_sum_over_as_many_as_the_data_decide_may_be_empty(judge):
    graph = build(
        lambda b, x, k: b.reduce("sum", b.expand(x, [2, *b.integers(k)]), [1]), x="float32[2, 1]", k="int64[1]"
    )
    runs = [{"x": np.float32([[2], [3]]), "k": np.array([k])} for k in (3, 0)]
    assert judge_graph(judge, graph, runs) == ("pass", "")


def test_a_pool_after_a_relu_stays_one_op(tmp_path):
    done = fitted(build(lambda b, x: b.create_base_op(POOL, [b.relu(x)]), x="float32[n, 8, 4, 4]"), tmp_path, "web")
    assert kinds(done.graph) == ["Relu", "MaxPool"]


def test_quantized_weights_stay_small_and_all_else_on_the_gpu(tmp_path):
    done = fitted(build(quantized_conv, x="float32[n, 64, 4, 4]"), tmp_path, "web")
    largest = max(onnx.load(done.path).graph.initializer, key=lambda tensor: np.prod(tensor.dims))
    assert largest.data_type == onnx.TensorProto.INT8
    assert done.fit.report["webgpu_lacks"] == {}


@pytest.mark.parametrize("block", ["squeeze_excite", "products"])
def test_a_model_that_canon_quantized(tmp_path, either_judge, block):
    graph = graph_of(BLOCKS[block])
    path = canon.convert(graph, tmp_path / "model.onnx", target="web", int8=samples_for(graph, 60)).output
    (feeds,) = samples_for(graph, 1, first=100)
    either_judge.runtime.load(path)
    assert relative_error(either_judge.runtime.run(feeds), canon.run(graph, feeds)) < 0.06


def test_fp16_halves_the_weights_and_needs_no_float16_of_the_gpu(tmp_path, either_judge):
    whole, half = (canon.convert(DIGITS / "model", tmp_path / f"{n}.onnx", target="web", fp16=n).output for n in (0, 1))
    assert half.stat().st_size < 0.65 * whole.stat().st_size
    run = {"image": np.load(DIGITS / "seven.npy")}, [np.load(DIGITS / "seven_expected.npy")]
    assert either_judge.failure(half, [run], {"rtol": 1e-2, "atol": 1e-3}) is None


def test_a_model_in_float16(judge):
    assert judge_graph(judge, *model_in_float16()) == ("pass", "")


@pytest.mark.parametrize("form", ["exact", "fixed"])
def test_a_detector_with_many_objects_a_few_and_none(tmp_path, either_judge, form):
    op = MultiClassNms(score_threshold=0.3, nms_top_k=30, keep_top_k=8, nms_threshold=0.4, form=form)

    def detect(b, corners, scores):
        return as_tuple(b.create_base_op(op, [b.concat([corners, corners + 3], 2), scores]))

    done = fitted(build(detect, corners="float32[1, 40, 2]", scores="float32[1, 3, 40]"), tmp_path, "web")
    rng = np.random.default_rng(0)
    corners, scores = rng.random((1, 40, 2), np.float32) * 10, rng.random((1, 3, 40), np.float32)
    feeds = [{"corners": corners, "scores": scores * np.float32(best)} for best in (1, 0.31, 0.2)]
    assert either_judge.failure(done.path, [(each, canon.run(done.original, each)) for each in feeds], CLOSE) is None
