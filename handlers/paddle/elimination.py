"""Inverses, determinants and linear systems."""

from __future__ import annotations

from canon.builder import Builder
from canon.errors import Unsupported
from canon.handlers.shared.elimination import eliminate
from canon.ir import sizes
from canon.ir.graph import Value
from canon.ir.types import broadcast_shapes
from canon.registry import handler, legacy


def _identity_like(b: Builder, x: Value) -> Value:
    rows = b.arange(sizes.agree(x.shape[-2], x.shape[-1], "the sides of a square matrix"))
    return b.expand(b.create_cast(b.equal(b.unsqueeze(rows, [1]), rows), x.dtype), x.shape)


def _holds_vectors(x: Value, y: Value) -> bool:
    """Paddle reads y as one vector for each matrix whenever its shape allows."""
    if y.rank == 1 or y.shape == x.shape[:-1]:
        return True
    if y.rank != x.rank - 1 or any(map(sizes.differ, y.shape, x.shape)):
        return False
    if sizes.differ(y.shape[-2], x.shape[-1]):
        return True
    raise Unsupported("dynamic shapes decide whether y holds vectors or matrices", "set a fixed --input-shape")


@handler("pd_op.solve", legacy("solve"))
def solve(b: Builder, x: Value, y: Value) -> Value:
    """A singular matrix, at which Paddle stops with an error, fails the run."""
    if _holds_vectors(x, y):
        return b.squeeze(solve(b, x, b.unsqueeze(y, [-1])), [-1])
    batch = broadcast_shapes(x.shape[:-2], y.shape[:-2])
    solved, pivots = eliminate(b, b.concat([b.expand(side, batch + side.shape[-2:]) for side in (x, y)], -1))
    return b.require(solved[..., x.shape[-1] :], ~b.equal(pivots, 0), "a matrix to invert is not singular")


@handler("pd_op.inverse", legacy("inverse", x="Input", outputs=["Output"]))
def inverse(b: Builder, x: Value) -> Value:
    return solve(b, x, _identity_like(b, x))


@handler("pd_op.det", legacy("determinant", x="Input"))
def determinant(b: Builder, x: Value) -> Value:
    return b.reduce("prod", eliminate(b, x)[1], [-1])


@handler("pd_op.slogdet", legacy("slogdeterminant", x="Input"))
def sign_and_log_determinant(b: Builder, x: Value) -> Value:
    _, pivots = eliminate(b, x)
    logarithm = b.reduce("sum", b.log(b.abs(pivots)), [-1])
    return b.stack([b.reduce("prod", b.sign(pivots), [-1]), b.create_cast(logarithm, x.dtype)])


@handler("pd_op.matrix_power", legacy("matrix_power"))
def matrix_power(b: Builder, x: Value, *, n: int) -> Value:
    if n <= 0:
        return matrix_power(b, inverse(b, x), n=-n) if n else _identity_like(b, x)
    if n == 1:
        return x
    half = matrix_power(b, x @ x, n=n // 2)
    return half @ x if n % 2 else half
