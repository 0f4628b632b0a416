"""Normalisation layers, and dropout."""

from __future__ import annotations

from typing import Literal, TypeAlias

from canon import limits
from canon.builder import Builder
from canon.errors import Unsupported
from canon.frontend.parameters import Scalar
from canon.handlers.shared.norms import (
    in_groups,
    moments,
    normalize_batch,
    normalize_groups,
    normalize_instances,
    running_average,
    scale_and_shift,
    shaped_weight,
)
from canon.ir.dtypes import FLOAT32
from canon.ir.graph import Value
from canon.ir.types import normalize_axis
from canon.primitives.norm import LayerNorm, LocalResponseNorm
from canon.registry import handler, legacy, pir

Layout: TypeAlias = Literal["NC", "NCL", "NCHW", "NCDHW", "NLC", "NHWC", "NDHWC", "AnyLayout"]
DropoutMode: TypeAlias = Literal["downgrade_in_infer", "downscale_in_infer", "upscale_in_train"]

_BATCH_NORM_OUTPUTS = ("Y", "MeanOut", "VarianceOut")
_RANDOM_STATE = ("Seed", "seed", "fix_seed")


def require_inference(drops_nothing: bool) -> None:
    if not drops_nothing:
        raise Unsupported("with is_test=False it drops elements at random", "call model.eval() before saving the model")


def _channel_axis(x: Value, layout: Layout) -> int:
    return x.rank - 1 if layout.endswith("C") else 1


@handler(
    "pd_op.batch_norm",
    "pd_op.sync_batch_norm",
    legacy(
        "batch_norm", outputs=_BATCH_NORM_OUTPUTS, data_format="data_layout", momentum=("MomentumTensor", "momentum")
    ),
    legacy("sync_batch_norm", outputs=_BATCH_NORM_OUTPUTS, data_format="data_layout"),
)
def batch_norm(
    b: Builder,
    x: Value,
    mean: Value,
    variance: Value,
    scale: Value | None,
    bias: Value | None,
    *,
    epsilon: float = 1e-5,
    data_format: Layout = "NCHW",
    is_test: bool = True,
    use_global_stats: bool = False,
    trainable_statistics: bool = False,
    momentum: Scalar = 0.9,
    fuse_with_relu: bool = False,
) -> tuple[Value, Value, Value]:
    """The last two results are the running statistics, which a layer that is called twice reads again."""
    axis = _channel_axis(x, data_format)
    used = mean, variance
    if not use_global_stats and (trainable_statistics or not is_test):
        used = moments(b, x, [i for i in range(x.rank) if i != axis])
        mean, variance = (running_average(b, *pair, momentum) for pair in zip((mean, variance), used, strict=True))
    y = normalize_batch(b, b.move_axis(x, axis, 1), scale, bias, *used, epsilon, mean.dtype)
    y = b.relu(y) if fuse_with_relu else y
    return b.move_axis(b.create_cast(y, x.dtype), 1, axis), mean, variance


def normalize_layer(b: Builder, x: Value, scale: Value | None, bias: Value | None, epsilon: float, axis: int) -> Value:
    """Paddle's scale and bias are flat, however many axes are normalised."""
    axis = normalize_axis(axis, x.rank)
    inner = x.shape[axis:]
    if len(inner) == 1 and (known := scale if scale is not None else bias) is not None:
        inner = (known.type.numel,)
    weights = [shaped_weight(b, scale, 1, inner, x.dtype)]
    if bias is not None:
        weights.append(shaped_weight(b, bias, 0, inner, x.dtype))
    return b.create_base_op(LayerNorm, [x, *weights], axis=axis, epsilon=epsilon)


@handler("pd_op.layer_norm", legacy("layer_norm", outputs=("Y", "Mean", "Variance")))
def layer_norm(
    b: Builder, x: Value, scale: Value | None, bias: Value | None, *, epsilon: float = 1e-5, begin_norm_axis: int = 1
) -> tuple[Value, Value, Value]:
    mean, variance = moments(b, x, range(normalize_axis(begin_norm_axis, x.rank), x.rank))
    return normalize_layer(b, x, scale, bias, epsilon, begin_norm_axis), mean, variance


@handler("pd_op.instance_norm", legacy("instance_norm", outputs=("Y",)))
def instance_norm(b: Builder, x: Value, scale: Value | None, bias: Value | None, *, epsilon: float = 1e-5) -> Value:
    return normalize_instances(b, x, scale, bias, epsilon)


@handler("pd_op.group_norm", legacy("group_norm", outputs=("Y", "Mean", "Variance"), data_format="data_layout"))
def group_norm(
    b: Builder,
    x: Value,
    scale: Value | None,
    bias: Value | None,
    *,
    groups: int,
    epsilon: float = 1e-5,
    data_format: Layout = "NCHW",
) -> tuple[Value, Value, Value]:
    axis = _channel_axis(x, data_format)
    x = b.move_axis(x, axis, 1)
    y = normalize_groups(b, x, scale, bias, groups, epsilon)
    return b.move_axis(y, 1, axis), *moments(b, in_groups(b, x, groups), [2])


@handler("pd_op.lrn", legacy("lrn"))
def lrn(
    b: Builder,
    x: Value,
    *,
    n: int = 5,
    k: float = 2.0,
    alpha: float = 1e-4,
    beta: float = 0.75,
    data_format: Layout = "NCHW",
) -> Value:
    axis = _channel_axis(x, data_format)
    # Paddle's alpha scales the window's sum, not its mean.
    op = LocalResponseNorm(size=n, alpha=alpha * n, beta=beta, bias=k)
    return b.move_axis(b.create_base_op(op, [b.move_axis(x, axis, 1)]), 1, axis)


@handler("pd_op.affine_channel", legacy("affine_channel"))
def affine_channel(b: Builder, x: Value, scale: Value, bias: Value, *, data_layout: Layout = "AnyLayout") -> Value:
    # Unlike the norms, this op takes whatever is not NCHW for channels last.
    return scale_and_shift(b, x, scale, bias, 1 if data_layout == "NCHW" else x.rank - 1)


@handler(
    legacy(
        "data_norm",
        outputs=("Y", "Means", "Scales"),
        ignore=("epsilon", "summary_decay_rate", "sync_stats", "data_layout"),
    )
)
def data_norm(
    b: Builder,
    x: Value,
    batch_size: Value,
    batch_sum: Value,
    batch_square_sum: Value,
    scale_w: Value | None,
    bias: Value | None,
    *,
    slot_dim: int = -1,
    enable_scale_and_shift: bool = False,
) -> tuple[Value, Value, Value]:
    means, scales = batch_sum / batch_size, b.sqrt(batch_size / batch_square_sum)
    y = (x - means) * scales
    if enable_scale_and_shift:
        y = scale_and_shift(b, y, scale_w, bias, 1)
    if slot_dim > 0:
        # Each slot starts with its show count, and one that was never shown gives zeros.
        shows = b.gather(x, b.arange(x.shape[1]) // slot_dim * slot_dim, 1)
        y = b.where(b.abs(shows) < 1e-7, 0, y)
    return y, means, scales


@handler("pd_op.spectral_norm", legacy("spectral_norm"))
def spectral_norm(
    b: Builder, weight: Value, u: Value, v: Value, *, dim: int = 0, power_iters: int = 1, eps: float = 1e-12
) -> Value:
    def unit(vector: Value) -> Value:
        return vector / (b.sqrt(b.reduce("sum", vector * vector)) + eps)

    limits.check_parts(power_iters, "iterations")
    matrix = b.reshape(b.move_axis(weight, dim, 0), (weight.shape[dim], -1))
    row, column = b.reshape(u, (1, -1)), b.reshape(v, (-1, 1))
    for _ in range(power_iters):
        column = b.reshape(unit(row @ matrix), (-1, 1))
        row = b.reshape(unit(matrix @ column), (1, -1))
    return weight / b.reshape(row @ matrix @ column, ())


@handler(
    pir("pd_op.dropout", ignore=_RANDOM_STATE),
    legacy("dropout", p="dropout_prob", mode="dropout_implementation", ignore=_RANDOM_STATE),
    legacy("dropout_nd", p="dropout_prob", mode="dropout_implementation", ignore=(*_RANDOM_STATE, "axis")),
)
def dropout(
    b: Builder,
    x: Value,
    seed_tensor: Value | None,
    p: Scalar = 0.5,
    *,
    is_test: bool = True,
    mode: DropoutMode = "downgrade_in_infer",
) -> Value:
    rate = b.scalar(p, FLOAT32)
    require_inference(is_test or (rate.constant is not None and not rate.constant))
    return x if mode == "upscale_in_train" else x * b.create_cast(1 - rate, x.dtype)
