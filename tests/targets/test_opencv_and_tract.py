"""Each workaround keeps the meaning, which needs only onnxruntime, and avoids its fault, which needs the runtime."""

import numpy as np
import pytest

import canon
from canon.primitives.activation import Gelu, HardSigmoid, PRelu, Softplus
from canon.primitives.base import as_tuple
from canon.primitives.conv import Conv, ConvTranspose
from canon.primitives.norm import LocalResponseNorm
from canon.primitives.pixels import DepthToSpace
from canon.primitives.pool import AveragePool, MaxPool
from canon.primitives.recurrent import Recurrent
from canon.runtimes.opencv import OpenCv
from canon.runtimes.tract import Tract
from tests.support.cases import DIGITS
from tests.support.graphs import assert_same, build, kinds, random_feeds
from tests.support.onnx_models import parse
from tests.sweep.drawn import judge_graph
from tests.sweep.judging import Judge
from tests.targets.faults import INDEX, MULTIPLES, ODD, floats, traced, weight
from tests.targets.fitting import fitted
from tests.targets.quantized import requantized

RUNTIMES = {"opencv": OpenCv, "tract": Tract}
WHOLE = np.arange(-9, 9).reshape(3, 6)
UNEVEN = {"strides": (1, 1), "pads": (0, 0, 1, 1), "dilations": (1, 1), "output_padding": (0, 0)}
MASKED = np.float32([[-np.inf, -np.inf], [-np.inf, np.finfo("float32").min], [-np.inf, 3], [np.inf, 1]])


def convolved(b, x, outputs, stride=1):
    op = Conv(strides=(stride, stride), pads=(0,) * 4, dilations=(1, 1))
    return b.create_base_op(op, [x, weight(b, outputs, x.shape[1], 1, 1)])


def recurrent(b, cell, x, *lengths):
    gates = {"lstm": 8, "gru": 6, "relu": 2}[cell]
    weights = weight(b, 2, gates, x.shape[2]), weight(b, 2, gates, 2), weight(b, 2, 2 * gates)
    return as_tuple(b.create_base_op(Recurrent, [x, *weights, *lengths], cell=cell, padded=bool(lengths)))


def reused_constant(b, x):
    shared = weight(b, 20, 20)
    return b.concat([x + shared, shared], 0) @ shared, b.concat([x, shared], 1)


def truncated(b, x):
    return b.clip(b.create_cast(x, "int64"), -99, 99)


# Both runtimes take each of these, and at least one gets it wrong as the specification spells it.
GRAPHS = {
    "gate by another tensor": (
        lambda b, x: x * b.create_base_op(HardSigmoid, [x[::-1]], alpha=1 / 6, beta=0.5),
        floats(3, 4),
    ),
    "nearly softplus": (lambda b, x: b.log(b.exp(x) + 2), floats(3, 4)),
    "large softplus": (lambda b, x: b.create_base_op(Softplus, [x * 200]), floats(3, 4)),
    "tail of log_softmax": (lambda b, x: b.create_softmax(x * 200, log=True), floats(3, 4)),
    "concat of an input": (lambda b, x: b.concat([x, weight(b, 1, 4)], 1) * 2, floats(1, 4)),
    "convolution plus concat": (
        lambda b, x: b.concat([convolved(b, x, 1), convolved(b, x, 2)], 1) + convolved(b, x, 3),
        floats(1, 2, 3, 3),
    ),
    "convolution plus input": (lambda b, x, y: convolved(b, x, 2) + y, floats(1, 2, 3, 3), floats(1, 2, 3, 3)),
    "convolution that skips": (lambda b, x: convolved(b, b.reshape(x, [1, 2, 4, 3]), 2, 2), floats(2, 12)),
    "product that is an output": (lambda b, x: (y := x @ weight(b, 4, 2), y + weight(b, 2)), floats(2, 3, 4)),
    "product of a broadcast": (
        lambda b, x: b.concat([x, b.expand(x[:, :1], x.shape)], 2) @ weight(b, 8, 5),
        floats(2, 3, 4),
    ),
    "product of vectors": (lambda b, x: x @ b.relu(x), floats(4)),
    "reused constant": (reused_constant, floats(20, 20)),
    "three axes": (lambda b, x: b.reduce("sum", x, [0, 2, 3]), floats(3, 2, 4, 3)),
    "vectors and scalars": (lambda b, x, y: (b.cumsum(x, 0) * y, b.reduce("max", x, [0])), floats(5), floats()),
    "gather from one row": (lambda b, x: b.gather(b.reduce("sum", b.exp(x) * 2, [0]), b.arange(3)), floats(9, 9)),
    "index from the end": (lambda b, x, i: b.gather_nd(x, i), floats(3, 4), INDEX),
    "steps after a reshape": (lambda b, x: b.flatten(x)[::5], floats(4, 4)),
    "backwards": (lambda b, x: x[:, ::-1], floats(3, 4)),
    "slopes along the last axis": (lambda b, x: b.create_base_op(PRelu, [x, weight(b, 3)]), floats(2, 3, 3)),
    "padding that counts": (
        lambda b, x: b.create_base_op(
            AveragePool, [x], kernel=(2, 2), strides=(1, 1), pads=(1,) * 4, include_pads=True
        ),
        floats(1, 2, 3, 3),
    ),
    "logic": (lambda b, x: b.equal((x < 0) & np.array([True, False, True]), (x > 1) | (x < -1)), floats(4, 3)),
    "cast to bool": (lambda b, x: b.create_cast(x, "bool"), ODD),
    "integer division": (lambda b, x: [truncated(b, x) / 4, truncated(b, x) // 4], WHOLE.astype("float32") * 1.5),
    "integer squares": (lambda b, x: b.reduce("sum", (y := truncated(b, x)) * y, [1]), floats(3, 4) * 9),
    "floor of a quotient": (lambda b, x: b.floor(x / 41), MULTIPLES),
    "repeated rows": (
        lambda b, x: b.reshape(b.tile(x, [1, 2, 1]), [6, 4]) @ weight(b, 4, 5),
        floats(3, 1, 4),
    ),
    "keys for several heads": (
        lambda b, q, k: q @ b.swap_axes(b.reshape(b.tile(k, [1, 2, 1, 1]), [4, 3, 5]), 1, 2),
        floats(4, 3, 5),
        floats(2, 1, 3, 5),
    ),
    "lstm with lengths": (lambda b, x, n: recurrent(b, "lstm", x, n), floats(4, 2, 3), np.int32([4, 2])),
    "gru with lengths": (lambda b, x, n: recurrent(b, "gru", x, n), floats(4, 2, 3), np.int32([0, 3])),
    "gru of one feature": (lambda b, x: recurrent(b, "gru", x), floats(23, 1, 1)),
    "lstm of one feature": (lambda b, x: recurrent(b, "lstm", x), floats(23, 2, 1)),
    "relu cell": (lambda b, x: recurrent(b, "relu", x), floats(4, 2, 3)),
    "outputs that repeat": (lambda b, x: [x, x, *[b.relu(x)] * 2, *[weight(b, 2)] * 2], floats(2, 3)),
    "infinite extremes": (lambda b, x: [b.reduce("max", x, [1]), b.reduce("min", -x, [1])], MASKED),
    "bounds out of order": (lambda b, x: b.clip(x, 1, 0), floats(3, 4)),
    "tanh gelu": (lambda b, x: b.create_base_op(Gelu, [x * 2], approximate=True) - b.relu(x * 2), floats(9, 9)),
    "line padded at one end": (
        lambda b, x: b.create_base_op(Conv, [x, weight(b, 2, 2, 3)], strides=(1,), pads=(0, 2), dilations=(1,)),
        floats(1, 2, 5),
    ),
    "transposed with uneven pads": (
        lambda b, x: b.create_base_op(ConvTranspose, [x, weight(b, 2, 2, 3, 3)], **UNEVEN),
        floats(1, 2, 4, 4),
    ),
    "gru's steps": (lambda b, x: recurrent(b, "gru", x)[0], floats(4, 2, 3)),
    "lstm's memory": (lambda b, x: recurrent(b, "lstm", x), floats(4, 3, 3)),
    "quotient of integers": (lambda b, x: x / 4 * 3, WHOLE.astype("int32")),
    "truncation": (lambda b, x: truncated(b, x) * 3, floats(3, 4)),
    "vector along the rows": (lambda b, x, y: x + y, floats(3, 3), floats(3)),
    "three axes that stay": (lambda b, x: b.reduce("sum", x, [0, 2, 3], keepdims=True), floats(3, 2, 4, 3)),
    "constant output and idle input": (lambda b, x: weight(b, 2, 3), floats(3)),
}


def sigmoid_tail():
    graph, feeds = traced(lambda b, x: b.log(b.sigmoid(x - 30)), floats(3, 4))
    return graph, [feeds]


def nearly_one():
    return build(lambda b, x: x * (1 + 2e-8), x="float64[2]"), [{"x": np.ones(2)}]


def softmax_between_quantizers():
    graph = build(lambda b, x: requantized(b, b.create_softmax(requantized(b, x, 0.02)), 0.004), x="float32[2, 8]")
    return graph, [random_feeds(graph)]


def sum_of_nothing():
    return build(lambda b, x: b.reduce("sum", x, [1]), x="float32[2, n]"), [{"x": floats(2, 0)}]


def growing_sum():
    graph = build(lambda b, x: b.reduce("sum", x, [0], keepdims=True), x="float32[n, 3, 2]")
    return graph, [random_feeds(graph, n=size) for size in (1, 4)]


def squeezed_batch():
    graph = build(lambda b, x: b.relu(b.squeeze(x, [2])), x="float32[n, 3, 1, 2]")
    return graph, [random_feeds(graph, n=size) for size in (1, 4)]


def same_padding():
    op = Conv(strides=(2, 2), pads=(0,) * 4, dilations=(1, 1), same=True)
    graph = build(lambda b, x: b.create_base_op(op, [x, weight(b, 2, 2, 3, 3)]), x="float32[1, 2, h, w]")
    return graph, [random_feeds(graph, h=5, w=6), random_feeds(graph, h=8, w=7)]


@pytest.fixture(scope="module", params=RUNTIMES)
def judge(request):
    pytest.importorskip(RUNTIMES[request.param].module)
    with Judge(request.param) as judge:
        yield judge


@pytest.mark.parametrize("target", RUNTIMES)
@pytest.mark.parametrize("name", GRAPHS)
def test_a_workaround_keeps_the_meaning(name, target, tmp_path):
    graph, feeds = traced(*GRAPHS[name])
    fitted(graph, tmp_path, target).assert_unchanged(feeds)


@pytest.mark.parametrize(
    ("target", "function", "spec", "reason"),
    [
        ("opencv", lambda b, x: x + (2**24 + 1), "int64[2, 2]", "a constant here passes 2"),
        ("opencv", lambda b, x: b.expand(x, [2, 3]), "float32[n, 3]", "OpenCV"),
        ("tract", lambda b, x: b.create_base_op(DepthToSpace, [x], block=2), "float32[1, c, 2, 2]", "tract"),
        ("opencv", lambda b, x: b.create_cast(x * 2, "float32"), "uint8[2, 2]", "wrap round"),
        ("opencv", lambda b, x: x + 1, "float64[2, 2]", "no float64"),
        ("opencv", lambda b, x: b.reduce("max", x, [0]), "float32[n, 2]", "axes of fixed sizes"),
        ("opencv", lambda b, x: b.nonzero(x), "float32[2, 2]", "depend on the data"),
        ("tract", lambda b, x: b.nonzero(x), "float32[2, 2]", "depend on the data"),
        ("tract", lambda b, x: x[:3], "float32[n, 2]", "cannot follow a dynamic size"),
        ("tract", lambda b, x: x * (1 + 2e-8), "float64[2]", "for 0 or 1"),
    ],
)
def test_refusals(target, function, spec, reason, tmp_path):
    with pytest.raises(canon.CanonError, match=reason):
        fitted(build(function, x=spec), tmp_path, target)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", GRAPHS)
def test_a_fault_is_avoided(name, judge):
    graph, feeds = traced(*GRAPHS[name])
    assert judge_graph(judge, graph, [feeds]) == ("pass", "")


def test_the_tail_of_a_sigmoid_keeps_its_digits(judge):
    assert judge_graph(judge, *sigmoid_tail()) == ("pass", "")


@pytest.mark.parametrize("target", RUNTIMES)
def test_an_input_that_is_also_an_output_is_refused(target, tmp_path):
    with canon.Builder() as b:
        x = b.input("x", "float32", [2, 3])
        b.output("x", x)
        b.output("y", b.relu(x))
    with pytest.raises(canon.CanonError, match="cannot give"):
        fitted(b.graph, tmp_path, target)


def test_a_response_norm_may_have_a_negative_bias(judge):
    op = LocalResponseNorm(size=1, alpha=1.0, beta=0.0, bias=-0.5)
    graph, feeds = traced(lambda b, x: b.create_base_op(op, [x]), floats(1, 2, 2, 2))
    assert judge_graph(judge, graph, [feeds]) == ("pass", "")


def test_a_float16_weight_serves_two_products(judge):
    def products(b, x):
        shared = b.create_cast(weight(b, 1, 600), "float16")
        return x @ shared, b.relu(x) @ shared

    graph, feeds = traced(products, floats(2, 3, 1).astype("float16"))
    assert judge_graph(judge, graph, [feeds]) == ("pass", "")


def load(judge, graph, folder):
    judge.runtime.load(fitted(graph, folder, judge.options["target"]).path)
    return judge.runtime


@pytest.mark.parametrize("pool", [AveragePool, MaxPool])
def test_a_map_below_its_window_fails_the_run(pool, judge, tmp_path):
    op = pool(kernel=(3, 3), strides=(2, 2), pads=(0,) * 4)
    graph = build(lambda b, x: b.create_base_op(op, [convolved(b, x, 2, 2)]), x="float32[n, 1, h, w]")
    runtime = load(judge, graph, tmp_path)
    for h, w in [(4, 9), (9, 3)]:
        with pytest.raises(canon.CanonError) as caught:
            runtime.run(random_feeds(graph, h=h, w=w))
        assert "crashed" not in str(caught.value)
    feeds = random_feeds(graph, h=5, w=8)
    assert_same(runtime.run(feeds), canon.run(graph, feeds))


@pytest.mark.parametrize("large", [2**24 + 1, 2**31 + 5, -(2**40) - 1])
@pytest.mark.parametrize(
    "function",
    [
        lambda b, x: x + 1,
        lambda b, x: b.gather(weight(b, 97, 2), x % 97),
        lambda b, x: b.equal(x[:, :1], x[:, 1:] - 1),
        lambda b, x: b.create_cast(x[:, :1] - x[:, 1:], "float32"),
        lambda b, x: b.create_cast(b.create_cast(x, "int32"), "float32"),
        lambda b, x: b.create_cast(b.create_cast(x, "float32"), "int64") / 3,
    ],
)
def test_large_integers_are_right_or_fail_the_run(function, large, judge, tmp_path):
    graph = build(function, x="int64[n, 2]")
    runtime = load(judge, graph, tmp_path)
    fitting, beyond = {"x": np.array([[2**24 - 2, 5], [7, 8]])}, {"x": np.array([[large, large + 1]])}
    assert_same(runtime.run(fitting), canon.run(graph, fitting))
    if judge.options["target"] == "tract":
        assert_same(runtime.run(beyond), canon.run(graph, beyond))
    else:
        with pytest.raises(canon.CanonError):
            runtime.run(beyond)


def test_token_ids_need_no_guard(tmp_path):
    graph = build(lambda b, x: (b.gather(weight(b, 9, 2), x + 1), b.equal(x, 0)), x="int64[2, 3]")
    assert sorted(kinds(fitted(graph, tmp_path, "opencv").graph)) == sorted(kinds(graph))


def test_one_file_serves_several_batch_sizes(judge):
    graph = canon.canonicalize(canon.load(DIGITS / "model"))
    batch = str(graph.inputs[0].shape[0])
    assert judge_graph(judge, graph, [random_feeds(graph, **{batch: size}) for size in (1, 5, 2)]) == ("pass", "")


@pytest.mark.parametrize("name", ["n", "batch size", "floor(n/2)", "1st", "批"])
def test_tract_checks_the_sizes_of_one_name(name, tmp_path):
    model = parse("(float[n, 3] a, float[n, 3] b) => (float[k, 3] y) { y = Add(a, b) }")
    for port in model.graph.input:
        port.type.tensor_type.shape.dim[0].dim_param = name
    canon.convert(model.SerializeToString(), tmp_path / "model.onnx", target="tract")
    a, b = floats(2, 4, 3)
    with Judge.or_skip("tract") as judge:
        judge.runtime.load(tmp_path / "model.onnx")
        assert_same(judge.runtime.run({"a": a, "b": b}), [a + b])
        with pytest.raises(canon.CanonError):
            judge.runtime.run({"a": a, "b": b[:1]})


def test_opencv_takes_the_mean_of_an_image_of_dynamic_size():
    graph = build(lambda b, x: x * b.reduce("mean", x, [2, 3], keepdims=True), x="float32[n, 3, h, w]")
    with Judge.or_skip("opencv") as judge:
        assert judge_graph(judge, graph, [{"x": floats(1, 3, 1, 5)}, {"x": floats(2, 3, 6, 4)}]) == ("pass", "")


def test_a_refusal_names_the_ops_of_the_model_and_not_the_check_of_its_ties(tmp_path):
    model = parse("(float[n] a, float[n] b) => (int64[1, k] y) { c = Add(a, b) y = NonZero(c) }")
    with pytest.raises(canon.CanonError, match="NonZero") as refusal:
        canon.convert(model.SerializeToString(), tmp_path / "model.onnx", target="opencv")
    assert "op 0, --input-shape" not in str(refusal.value)
