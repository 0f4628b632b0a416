import numpy as np
import pytest

import canon
from tests.handlers.onnx.single_ops import check, floats, model_of
from tests.support.onnx_models import canonical


@pytest.mark.parametrize(
    ("settings", "x", "z"),
    [
        ("transB=1, alpha=0.5, beta=2.0", (2, 3), (4, 3)),
        ("transA=1", (3, 2), (3, 4)),
        ("transA=1, alpha=2.0", (5, 3, 2), (3, 4)),
        ("transA=1, transB=1", (3,), (4, 3)),
    ],
)
def test_gemm(settings, x, z):
    check(f"y = Gemm<{settings}>(x, z, c)", 29, x=floats(*x), z=floats(*z), c=floats(4))


def test_gemm_does_not_read_a_bias_that_counts_for_nothing():
    x = floats(2, 2)
    check("y = Gemm<beta=0.0>(x, x, c)", 9, x=x, c=np.float32([np.nan]), want=x @ x)


def test_gemm_takes_only_matrices_before_opset_29():
    with pytest.raises(canon.CanonError, match="two matrices"):
        canonical(model_of("y = Gemm(x, z)", {"x": floats(2, 2, 2), "z": floats(2, 2)}))


def test_gemm_of_integers():
    x = np.int32([[1, 2], [3, 4]])
    check("y = Gemm<alpha=0.5, beta=2.0>(x, x, x)", x=x, want=np.int32([[5, 9], [13, 19]]))


@pytest.mark.parametrize("rows", [0, 1, 5])
@pytest.mark.parametrize("dynamic", [False, True])
def test_grouped_matmul(rows, dynamic):
    x, w, c, groups = floats(rows, 4), floats(3, 2, 4), floats(3, 2), np.arange(rows * 2).reshape(rows, 2) % 3
    want = np.einsum("mk,msnk->msn", x, w[groups]) + c[groups]
    check(
        "y = GroupedMatMul<transB=1>(x, w, g, c)",
        29,
        x=x,
        g=groups,
        weights={"w": w, "c": c},
        dynamic=dynamic,
        want=want,
    )


@pytest.mark.parametrize("equation", ["bij, bjk -> bik", "...ii,...jk", "aIj,akI"])
def test_einsum(equation):
    check(f'y = Einsum<equation="{equation}">(x, z)', x=floats(2, 3, 3), z=floats(2, 3, 3, seed=1))


@pytest.mark.parametrize("shape", [(2, 3, 3), (6, 6)])
def test_det(shape):
    check("y = Det(x)", x=floats(*shape))
