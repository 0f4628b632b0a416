"""Vector norms, and the distances, similarities and spreads made from them."""

from __future__ import annotations

import math
from collections.abc import Sequence

from canon.builder import Builder
from canon.handlers.paddle.reductions import legacy_reduction
from canon.handlers.shared.reductions import over_axes
from canon.ir import sizes
from canon.ir.graph import Value
from canon.ir.sizes import Size
from canon.ir.types import normalize_axis
from canon.registry import fixed, handler, legacy, pir


def _norm(b: Builder, x: Value, order: float, axes: Sequence[int] | None = None, keepdim: bool = False) -> Value:
    if order == 0:
        return b.reduce("sum", b.create_cast(~b.equal(x, 0), x.dtype), axes, keepdim)
    if math.isinf(order):
        extreme = b.reduce("max" if order > 0 else "min", b.abs(x), axes, keepdim)
        count = x.type.numel if axes is None else sizes.product(x.shape[axis] for axis in axes)
        if sizes.at_most(1, count):
            return extreme
        # Every norm of nothing is 0.
        return b.maximum(extreme, 0) if order > 0 else b.where(b.equal(count, 0), 0, extreme)
    if order == 2:
        return b.sqrt(b.reduce("sum", x * x, axes, keepdim))
    return b.reduce("sum", b.abs(x) ** order, axes, keepdim) ** (1 / order)


# Epsilon guards only the gradient.
@handler(pir("pd_op.p_norm", ignore=["epsilon"]), legacy("p_norm", ignore=["epsilon"]))
def p_norm(
    b: Builder, x: Value, *, porder: float = 2.0, axis: int = -1, keepdim: bool = False, asvector: bool = False
) -> Value:
    return _norm(b, x, porder, None if asvector or not x.rank else [axis], keepdim)


@handler(pir("pd_op.frobenius_norm", keepdim="keep_dim"), legacy_reduction("frobenius_norm"))
def frobenius_norm(
    b: Builder, x: Value, axis: list[Size] | None, *, keepdim: bool = False, reduce_all: bool = False
) -> Value:
    return over_axes(b, x, None if reduce_all else axis, lambda axes: _norm(b, x, 2, axes, keepdim))


@handler("pd_op.l1_norm", legacy("l1_norm"))
def l1_norm(b: Builder, x: Value) -> Value:
    return _norm(b, x, 1)


@handler("pd_op.squared_l2_norm", legacy("squared_l2_norm"))
def squared_l2_norm(b: Builder, x: Value) -> Value:
    return b.reshape(b.reduce("sum", x * x), [1])


@handler("pd_op.dist", legacy("dist"))
def dist(b: Builder, x: Value, y: Value, *, p: float = 2.0) -> Value:
    return _norm(b, x - y, p)


@handler("pd_op.norm", legacy("norm", outputs=["Out", "Norm"]))
def l2_normalize(b: Builder, x: Value, *, axis: int, epsilon: float = 1e-10) -> tuple[Value, Value]:
    length = b.sqrt(b.reduce("sum", x * x, [axis], keepdims=True) + epsilon)
    return x / length, length


@handler("pd_op.clip_by_norm", legacy("clip_by_norm"))
def clip_by_norm(b: Builder, x: Value, *, max_norm: float) -> Value:
    return x * (max_norm / b.maximum(_norm(b, x, 2), max_norm))


@handler("pd_op.renorm", legacy("renorm"))
def renorm(b: Builder, x: Value, *, p: float, axis: int, max_norm: float) -> Value:
    """Shrink each slice along the axis whose norm is above `max_norm`."""
    length = _norm(b, x, p, [i for i in range(x.rank) if i != normalize_axis(axis, x.rank)], keepdim=True)
    return x * b.where(length > max_norm, max_norm / length, 1)


@handler(legacy("cos_sim", outputs=["Out", "XNorm", "YNorm"]))
def cos_sim(b: Builder, x: Value, y: Value) -> tuple[Value, Value, Value]:
    """Row by row. A single row of y serves every row of x."""
    x, y = (b.reshape(value, [value.shape[0], sizes.product(value.shape[1:])]) for value in (x, y))
    x_norm, y_norm = (_norm(b, value, 2, [1], keepdim=True) for value in (x, y))
    return b.reduce("sum", x * y, [1], keepdims=True) / (x_norm * y_norm), x_norm, y_norm


# `unbiased` has already gone into `correction`.
@handler(
    pir("pd_op.var", ignore=["unbiased"]),
    pir("pd_op.std", ignore=["unbiased"], root=fixed(True)),
    pir("pd_op.variance", correction=fixed(0)),
)
def variance(
    b: Builder,
    x: Value,
    *,
    axis: list[int] | None,
    keepdim: bool = False,
    correction: float = 1.0,
    root: bool = False,
) -> Value:
    axes = axis if axis and x.rank else range(x.rank)
    centred = x - b.reduce("mean", x, axes, keepdims=True)
    count = b.scalar(sizes.product(x.shape[i] for i in axes), x.dtype)
    result = b.reduce("sum", centred * centred, axes, keepdim) / b.relu(count - correction)
    return b.sqrt(result) if root else result
