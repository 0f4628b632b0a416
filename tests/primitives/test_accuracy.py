"""Functions that canon spells out itself keep their digits, near 0 and far from it."""

import math
import typing

import numpy as np
import pytest

import canon
from canon.primitives.transcendental import Function, Transcendental
from tests.support.graphs import build, run_onnx

SIZES = np.concatenate([[0, 1, np.inf, np.nan], np.geomspace(1e-30, 1e30, 121), np.linspace(0.001, 7, 3000)])
POINTS = np.concatenate([SIZES, -SIZES])


@pytest.mark.parametrize("name", typing.get_args(Function))
def test_float64_functions_match_numpy(name):
    graph = build(lambda b, x: b.create_base_op(Transcendental, [x], name=name), x="float64[n]")
    # Far out, the digits of a tangent depend on the runtime's own argument reduction.
    feeds = {"x": POINTS[np.abs(POINTS) < 1.5] if name == "tan" else POINTS}
    np.testing.assert_allclose(run_onnx(graph, feeds)[0], canon.run(graph, feeds)[0], rtol=1e-13)


@pytest.mark.parametrize(
    ("run", "dtype", "rtol"), [(canon.run, "float32", 4e-7), (canon.run, "float64", 0), (run_onnx, "float64", 1e-14)]
)
def test_erf_matches_the_c_library(run, dtype, rtol):
    x = POINTS.astype(dtype)
    (got,) = run(build(lambda b, x: b.erf(x), x=f"{dtype}[n]"), {"x": x})
    np.testing.assert_allclose(got, [math.erf(point) for point in x.tolist()], rtol=rtol)
