"""What fits float16 comes out right, though a step on the way would not fit. Whole numbers stay exact."""

import functools

import numpy as np
import pytest

import canon
from canon.primitives.pool import AveragePool
from canon.runtimes.rknn import Simulator
from tests.support.graphs import assert_same, build, kinds
from tests.targets.faults import traced
from tests.targets.fitting import fitted

rng = np.random.default_rng(0)


def spread(*shape):
    """Rows of ordinary numbers, of large ones, of tiny ones, and of zeros."""
    sizes = np.array([1, 15, 9000, 1e-3, 0]).reshape(-1, *[1] * len(shape))
    return (rng.standard_normal((5, *shape)) * sizes).astype("float16").astype("float32")


def squares(b, x, how="sum", keepdims=True):
    return b.reduce(how, x * x, [1], keepdims)


def cosine(b, x, y):
    product = squares(b, x, keepdims=False) * squares(b, y, keepdims=False)
    return b.reduce("sum", x * y, [1]) / b.sqrt(b.clip(product, 1e-16, 3e38))


def deviation(b, x):
    return b.sqrt(b.reduce("sum", (x - b.reduce("mean", x, [1], True)) ** 2, [1]) / 511)


def response_norm(b, x):
    window = AveragePool(kernel=(3, 1), strides=(1, 1), pads=(0,) * 4)
    return x / (b.create_base_op(window, [b.pad(x * x, {2: (1, 1)})]) * 1e-4 + 1) ** 0.75


def overlap(b, x, y):
    common = b.minimum(x[:, :1], y[:, :1]) * b.minimum(x[:, 1:], y[:, 1:])
    return common / (x[:, :1] * x[:, 1:] + y[:, :1] * y[:, 1:] - common + 1e-10)


def place(b, x):
    return b.create_cast(b.arg_reduce("max", x, 1), "float32")


X, Y, MAP = spread(512), spread(512), spread(1, 6, 4)
PEAKS = np.eye(9000, dtype="float32")[[2049, 4099, 8191]]
IDS = np.array([[1, 2049, 2**24 + 1, 2**31 + 5, -(2**33)]])
FLOATS = {
    "l2": (lambda b, x: x / b.maximum(b.sqrt(squares(b, x)), 1e-12), X),
    "l2 of a map": (lambda b, x: x / b.sqrt(b.reduce("sum", x * x, [2], True) + 1e-12), MAP),
    "l2 of two axes": (lambda b, x: x / b.maximum(b.sqrt(b.reduce("sum", x * x, [2, 3], True)), 1e-12), MAP),
    "l2 of a vector": (lambda b, x: x / b.sqrt(b.reduce("sum", x * x) + 1e-12), X[1]),
    "l1": (lambda b, x: x / b.maximum(b.reduce("sum", b.abs(x), [1], True), 1e-12), X),
    "rms": (lambda b, x: x * (squares(b, x, "mean") + 1e-6) ** -0.5, X),
    "another over an rms": (lambda b, x, y: y * (1 / b.sqrt(squares(b, x, "mean") + 1e-6)), X, Y),
    "third norm": (lambda b, x: b.reduce("sum", b.abs(x) ** 3, [1]) ** (1 / 3), X[:, :9]),
    "distance": (lambda b, x, y: b.sqrt(squares(b, x - y)), X[:, :9], Y[:, :9]),
    "hypot": (lambda b, x, y: b.sqrt(x * x + y * y), X, Y),
    "deviation": (deviation, X),
    "mean square": (lambda b, x: squares(b, x, "mean"), PEAKS[:, 2000:2512] * 3000),
    "logarithm of an energy": (lambda b, x: b.log(squares(b, x) + 1e-10), X),
    "logarithm of 0": (lambda b, x: b.log(b.relu(x) + 1e-10), X.round()),
    "cosine": (cosine, X, X + Y),
    "cosine of unlike sizes": (cosine, X, np.roll(X / 2 + Y, 2, 0) + X / 64),
    "response norm": (response_norm, MAP),
    "overlap": (overlap, abs(X[:, :2]), abs(Y[:, :2])),
    "sum over a count": (lambda b, x: b.reduce("sum", b.relu(x), [1], True) / np.float32([500, 512]), X),
}
WHOLE = {
    "row": (lambda b, x: b.floor(place(b, x) / 64), PEAKS),
    "column": (lambda b, x: place(b, x) % 96, PEAKS),
    "column by subtraction": (lambda b, x: (at := place(b, x)) - b.floor(at / 96) * 96, PEAKS),
    "truncated": (lambda b, x: b.create_cast((place(b, x) + 1) / 3, "int32"), PEAKS),
    "same place": (lambda b, x: b.equal(place(b, x), 2048), PEAKS),
    "count": (lambda b, x: b.create_cast(b.reduce("sum", b.create_cast(x < 1, "float32"), [1]), "int64"), PEAKS),
    "bounded ids": (lambda b, x: b.clip(x, 3, 2**32), IDS),
    "hashed ids": (lambda b, x: x * 31 % 97, IDS),
    "round and not": (lambda b, x: b.where(~(x < -2), b.round(x), 0), np.float32([[0.5, 1.5, 2.5, -0.5, -1.5, -3]])),
}


def in_float16(graph, feeds):
    """Run a graph, and round each constant and each result."""

    def rounded(array):
        return array.astype("float16").astype(array.dtype) if array.dtype.kind == "f" else array

    arrays = dict(zip(graph.inputs, feeds.values(), strict=True))
    with np.errstate(all="ignore"):
        for node in graph.ordered():
            if node.is_computation:
                operands = [rounded(x.constant) if x.is_constant else arrays[x] for x in node.inputs]
                results = node.op.compute(operands, [y.type for y in node.outputs])
                arrays.update(zip(node.outputs, map(rounded, results), strict=True))
    return [arrays[y] for y in graph.outputs]


def assert_rows_close(got, want):
    """Each row is held to its own size, so that a large one excuses no other."""
    for mine, theirs in zip(got, want, strict=True):
        np.testing.assert_allclose(mine, theirs, 0.01, 0.005 * np.abs(theirs).max() + 1e-4, equal_nan=False)


# The toolkit makes one layer of these, which only its simulator shows.
FUSED = {"l2", "l2 of a map", "rms"}


@pytest.mark.parametrize("name", sorted(FLOATS.keys() - FUSED))
def test_no_step_overflows(name, tmp_path):
    graph, feeds = traced(*FLOATS[name])
    (got,), (want,) = in_float16(fitted(graph, tmp_path, "rknn").graph, feeds), canon.run(graph, feeds)
    assert_rows_close(got, want)


@pytest.mark.parametrize("name", sorted(FUSED))
def test_a_norm_is_spelt_as_the_toolkit_fuses_it(name, tmp_path):
    graph, feeds = traced(*FLOATS[name])
    done = fitted(graph, tmp_path, "rknn")
    assert kinds(done.graph)[:5] == ["Mul", "Reduce", "Add", "Sqrt", "Div"]
    done.assert_unchanged(feeds)


@pytest.mark.parametrize("name", WHOLE)
def test_whole_numbers_stay_exact(name, tmp_path):
    graph, feeds = traced(*WHOLE[name])
    assert_same(in_float16(fitted(graph, tmp_path, "rknn").graph, feeds), canon.run(graph, feeds), 0, 0)


def test_a_norm_may_have_a_dynamic_length(tmp_path):
    graph, feeds = build(lambda b, x: b.sqrt(squares(b, x)), x="float32[5, n]"), {"x": X[:, :9]}
    done = fitted(graph, tmp_path, "rknn", dynamic=True)
    run = Simulator(done.path).run if Simulator.is_installed() else functools.partial(in_float16, done.graph)
    assert_rows_close(*run(feeds), *canon.run(graph, feeds))


def test_what_cannot_overflow_is_left_alone(tmp_path):
    graph = build(lambda b, x: b.sqrt(squares(b, b.tanh(x))), x="float32[2, 512]")
    assert kinds(fitted(graph, tmp_path, "rknn").graph) == kinds(graph)


@pytest.mark.parametrize(
    ("function", "x", "reason"),
    [
        (lambda b, x: b.floor(place(b, x) * 0.3), "float32[1, 9000]", "round an integer past 2,048"),
        (
            lambda b, x: b.create_cast((y := b.create_cast(x, "float32")) @ y, "int64"),
            "int64[2, 2]",
            "round an integer past 2,048",
        ),
        (lambda b, x: place(b, x) / 300, "float32[1, 90000]", "may pass 65,504"),
        (
            lambda b, x: b.gather(b.create_const(PEAKS[0]), b.create_cast(x, "int64")),
            "float32[1, 3]",
            "round this index",
        ),
    ],
)
def test_what_would_be_miscounted_is_refused(function, x, reason, tmp_path):
    with pytest.raises(canon.CanonError, match=reason):
        fitted(build(function, x=x), tmp_path, "rknn")


@pytest.mark.skipif(not Simulator.is_installed(), reason="rknn-toolkit2 is not installed")
@pytest.mark.parametrize("name", FLOATS | WHOLE)
def test_the_simulator_agrees(name, tmp_path):
    graph, feeds = traced(*(FLOATS | WHOLE)[name])
    got, want = Simulator(fitted(graph, tmp_path, "rknn").path).run(feeds), canon.run(graph, feeds)
    if name in WHOLE:
        assert_same(got, want, 0, 0)
    else:
        assert_rows_close(*got, *want)
