"""Normalisation layers, and dropout."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, TypeAlias

from canon import limits
from canon.builder import Builder
from canon.errors import InvalidOp, Unsupported
from canon.frontend.parameters import Scalar
from canon.ir import sizes
from canon.ir.dtypes import FLOAT32, DType
from canon.ir.graph import Value
from canon.ir.sizes import Size
from canon.ir.types import normalize_axis
from canon.primitives.norm import BatchNorm, InstanceNorm, LayerNorm, LocalResponseNorm, along, working_dtype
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


def _weight(b: Builder, given: Value | None, default: float, shape: Sequence[Size], dtype: DType) -> Value:
    return b.full(shape, default, dtype) if given is None else b.reshape(b.create_cast(given, dtype), shape)


def _moments(b: Builder, x: Value, axes: Sequence[int]) -> tuple[Value, Value]:
    x = b.create_cast(x, working_dtype(x.dtype))
    mean = b.reduce("mean", x, axes, keepdims=True)
    centred = x - mean
    return b.squeeze(mean, axes), b.reduce("mean", centred * centred, axes)


def _scale_and_shift(b: Builder, x: Value, scale: Value | None, bias: Value | None, axis: int) -> Value:
    if scale is not None:
        x = x * along(b, b.create_cast(b.flatten(scale), x.dtype), axis, x.rank)
    if bias is not None:
        x = x + along(b, b.create_cast(b.flatten(bias), x.dtype), axis, x.rank)
    return x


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
        used = _moments(b, x, [i for i in range(x.rank) if i != axis])
        kept = b.scalar(momentum, mean.dtype)
        mean, variance = (
            old * kept + b.create_cast(new, old.dtype) * (1 - kept)
            for old, new in zip((mean, variance), used, strict=True)
        )
    # A float16 model keeps its statistics in float32, and needs their range.
    dtype = mean.dtype if mean.dtype.itemsize > x.dtype.itemsize else x.dtype
    defaults = zip((scale, bias, *used), (1, 0, 0, 1), strict=True)
    vectors = [_weight(b, given, default, [mean.type.numel], dtype) for given, default in defaults]
    y = b.create_base_op(BatchNorm, [b.create_cast(b.move_axis(x, axis, 1), dtype), *vectors], epsilon=epsilon)
    y = b.relu(y) if fuse_with_relu else y
    return b.move_axis(b.create_cast(y, x.dtype), 1, axis), mean, variance


def normalize_layer(b: Builder, x: Value, scale: Value | None, bias: Value | None, epsilon: float, axis: int) -> Value:
    """Paddle's scale and bias are flat, however many axes are normalised."""
    axis = normalize_axis(axis, x.rank)
    inner = x.shape[axis:]
    if len(inner) == 1 and (known := scale if scale is not None else bias) is not None:
        inner = (known.type.numel,)
    weights = [_weight(b, scale, 1, inner, x.dtype)]
    if bias is not None:
        weights.append(_weight(b, bias, 0, inner, x.dtype))
    return b.create_base_op(LayerNorm, [x, *weights], axis=axis, epsilon=epsilon)


@handler("pd_op.layer_norm", legacy("layer_norm", outputs=("Y", "Mean", "Variance")))
def layer_norm(
    b: Builder, x: Value, scale: Value | None, bias: Value | None, *, epsilon: float = 1e-5, begin_norm_axis: int = 1
) -> tuple[Value, Value, Value]:
    mean, variance = _moments(b, x, range(normalize_axis(begin_norm_axis, x.rank), x.rank))
    return normalize_layer(b, x, scale, bias, epsilon, begin_norm_axis), mean, variance


@handler("pd_op.instance_norm", legacy("instance_norm", outputs=("Y",)))
def instance_norm(b: Builder, x: Value, scale: Value | None, bias: Value | None, *, epsilon: float = 1e-5) -> Value:
    if x.rank == 2:
        return b.squeeze(instance_norm(b, b.unsqueeze(x, [2]), scale, bias, epsilon=epsilon), [2])
    channels = [x.shape[1] if scale is None else scale.type.numel]
    weights = _weight(b, scale, 1, channels, x.dtype), _weight(b, bias, 0, channels, x.dtype)
    return b.create_base_op(InstanceNorm, [x, *weights], epsilon=epsilon)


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
    if groups < 1 or sizes.differ(x.shape[1] % groups, 0):
        raise InvalidOp(f"{x.shape[1]} channels do not make {groups} equal groups")
    grouped = b.reshape(x, (x.shape[0], groups, sizes.product(x.shape[1:]) // groups))
    if x.shape[1] == groups:
        y = instance_norm(b, x, scale, bias, epsilon=epsilon)
    else:
        y = b.reshape(instance_norm(b, grouped, None, None, epsilon=epsilon), x.shape)
        y = _scale_and_shift(b, y, scale, bias, 1)
    return b.move_axis(y, 1, axis), *_moments(b, grouped, [2])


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
    return _scale_and_shift(b, x, scale, bias, 1 if data_layout == "NCHW" else x.rank - 1)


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
        y = _scale_and_shift(b, y, scale_w, bias, 1)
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
