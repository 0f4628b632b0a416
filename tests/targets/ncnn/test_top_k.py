"""ncnn cannot sort, so TopK is counted out. It is exact, ties and NaN included, and far from quadratic."""

import math

import numpy as np
import pytest

import canon
from canon.legalization.passes import fit_copy
from canon.options import Options
from canon.targets.ncnn import NcnnTarget
from tests.support.graphs import build
from tests.targets.ncnn.converting import assert_fails, converted, nets

ODD_NUMBERS = [np.nan, np.inf, -np.inf, 0, 3e38, -3e38, 1e-30]


def scores(kind, *shape):
    rng = np.random.default_rng(math.prod(shape))
    x = {
        "distinct": lambda: rng.standard_normal(shape),
        "tied": lambda: rng.integers(-20, 20, shape),
        "equal": lambda: np.full(shape, -np.inf),
        "rising": lambda: np.arange(math.prod(shape)).reshape(shape),
        "odd": lambda: np.where(rng.random(shape) < 0.01, rng.choice(ODD_NUMBERS, shape), rng.standard_normal(shape)),
    }[kind]()
    return x.astype(np.float32)


def assert_exact(graph, path, *arrays):
    for net in nets(path):
        for x in arrays:
            for got, want in zip(net.run({"x": x}), canon.run(graph, {"x": x}), strict=True):
                np.testing.assert_array_equal(got, want, strict=True)


@pytest.mark.parametrize("largest", [True, False])
@pytest.mark.parametrize(("shape", "k", "axis"), [((1, 2100), 300, 1), ((1, 900, 40), 5, 1), ((1, 3, 7), 7, 2)])
def test_fixed_sizes(shape, k, axis, largest, tmp_path):
    graph = build(lambda b, x: b.top_k(x, k, axis, largest=largest), x=f"float32{list(shape)}")
    kinds = ["distinct", "tied", "equal", "rising", "odd"]
    assert_exact(graph, converted(graph, tmp_path), *(scores(kind, *shape) for kind in kinds))


def test_one_file_serves_every_length_from_k_on(tmp_path):
    graph = build(lambda b, x: b.top_k(x, 20), x="float32[1, n]")
    path = converted(graph, tmp_path)
    assert_exact(graph, path, *(scores("tied", 1, length) for length in (20, 21, 499, 500, 13000)))
    assert_fails(path, {"x": scores("tied", 1, 19)})


def test_integers(tmp_path):
    graph = build(lambda b, x: b.top_k(x, 3, largest=False), x="int32[1, 700]")
    path, x = converted(graph, tmp_path), scores("tied", 1, 700).astype(np.int32)
    assert_exact(graph, path, x)
    assert_fails(path, {"x": x + 2**25})


@pytest.mark.parametrize("length", [8400, 300 * 80, 300 * 1203])
def test_a_detectors_sizes_need_little_memory(length):
    graph = build(lambda b, x: b.top_k(x, 300), x=f"float32[1, {length}]")
    layers = fit_copy(graph, NcnnTarget(), Options()).fit.program.layers
    assert max(math.prod(blob.shape) for layer in layers for blob in layer.outputs) <= max(600**2, 3 * length)
    assert len(layers) < 200 * math.log2(length / 100)


@pytest.mark.parametrize(
    ("k", "x", "reason"),
    [(lambda x: x.shape[1], "float32[1, n]", "must be fixed"), (lambda x: 5000, "float32[1, 9000]", "too much memory")],
)
def test_refusals(k, x, reason, tmp_path):
    with pytest.raises(canon.CanonError, match=reason):
        converted(build(lambda b, x: b.top_k(x, k(x)), x=x), tmp_path)
