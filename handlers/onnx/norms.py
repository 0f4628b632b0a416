"""Normalisation. Statistics are taken in at least float32, which is what a `stash_type` asks for, or more."""

from __future__ import annotations

from typing import Literal

from canon.builder import Builder
from canon.frontend.parameters import Call
from canon.handlers.onnx.parameters import ElementType
from canon.handlers.shared.norms import (
    in_groups,
    moments,
    normalize_batch,
    normalize_groups,
    normalize_instances,
    running_average,
)
from canon.ir import sizes
from canon.ir.dtypes import FLOAT32, FLOAT64, DType
from canon.ir.graph import Value
from canon.ir.types import Shape, normalize_axis
from canon.primitives.norm import LayerNorm, LocalResponseNorm, divide_by_rms, working_dtype
from canon.registry import handler, onnx


def _stashed(b: Builder, x: Value, stash_type: DType) -> Value:
    return b.create_cast(x, FLOAT64) if stash_type == FLOAT64 else x


@handler(onnx("BatchNormalization"))
def batch_norm(
    b: Builder,
    x: Value,
    scale: Value,
    bias: Value,
    mean: Value,
    variance: Value,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: bool = False,
) -> tuple[Value, Value, Value]:
    """In training, the batch's own statistics are used, and the last two results are the new running ones."""
    image = x[:, None] if x.rank == 1 else x
    used = mean, variance
    if training_mode:
        used = moments(b, image, [0, *range(2, x.rank)])
        mean, variance = (running_average(b, *pair, momentum) for pair in zip((mean, variance), used, strict=True))
    y = normalize_batch(b, image, scale, bias, *used, epsilon, used[0].dtype)
    return b.reshape(b.create_cast(y, x.dtype), x.shape) if x.rank == 1 else b.create_cast(y, x.dtype), mean, variance


@handler(onnx("BatchNormalization", until=13))
def batch_norm_by_outputs(
    b: Builder,
    x: Value,
    *weights: Value,
    call: Call,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: bool = True,
) -> tuple[Value, ...]:
    """It trains if it has more than one output. Unless it is `spatial`, each element of a sample is a channel."""
    image = x if spatial else b.reshape(x, (x.shape[0], sizes.product(x.shape[1:])))
    is_training = len(call.results_used) > 1
    y, *running = batch_norm(
        b, image, *map(b.flatten, weights), epsilon=epsilon, momentum=momentum, training_mode=is_training
    )
    return y if spatial else b.reshape(y, x.shape), *(b.reshape(each, weights[0].shape) for each in running)


@handler(onnx("InstanceNormalization"))
def instance_norm(b: Builder, x: Value, scale: Value, bias: Value, *, epsilon: float = 1e-5) -> Value:
    return normalize_instances(b, x, scale, bias, epsilon)


@handler(onnx("LayerNormalization"))
def layer_norm(
    b: Builder,
    x: Value,
    scale: Value,
    bias: Value | None = None,
    *,
    call: Call,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: ElementType = FLOAT32,
) -> Value | tuple[Value, Value, Value]:
    """The scale and the bias broadcast against x. The other results are the mean, and 1 / the standard deviation."""
    axis, wide = normalize_axis(axis, x.rank), _stashed(b, x, stash_type)
    inner, axes = x.shape[axis:], range(axis, x.rank)
    weights = [b.create_cast(weight, wide.dtype) for weight in (scale, bias) if weight is not None]
    op = LayerNorm(axis=axis, epsilon=epsilon)
    if all(size == 1 for weight in weights for size in weight.shape[: -len(inner)]):
        y = b.create_base_op(op, [wide, *(_spread(b, weight, inner) for weight in weights)])
    else:
        y = sum(weights[1:], b.create_base_op(op, [wide, b.full(inner, 1, wide.dtype)]) * weights[0])
    y = b.create_cast(y, x.dtype)
    if not any(call.results_used[1:]):
        return y
    mean, variance = (b.unsqueeze(moment, axes) for moment in moments(b, wide, axes))
    return y, b.create_cast(mean, stash_type), b.create_cast(1 / b.sqrt(variance + epsilon), stash_type)


def _spread(b: Builder, weight: Value, shape: Shape) -> Value:
    """Broadcast a weight to a shape. Its own fixed sizes are better known than dynamic ones there."""
    own = ((1,) * len(shape) + weight.shape)[-len(shape) :]
    wanted = [have if isinstance(have, int) and have != 1 else size for have, size in zip(own, shape, strict=True)]
    return b.expand(b.reshape(weight, own), wanted)


@handler(onnx("GroupNormalization"))
def group_norm(
    b: Builder,
    x: Value,
    scale: Value,
    bias: Value,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: ElementType = FLOAT32,
) -> Value:
    return b.create_cast(normalize_groups(b, _stashed(b, x, stash_type), scale, bias, num_groups, epsilon), x.dtype)


@handler(onnx("GroupNormalization", until=20))
def group_norm_with_group_weights(
    b: Builder, x: Value, scale: Value, bias: Value, *, num_groups: int, epsilon: float = 1e-5
) -> Value:
    """The weights have an element for each group. Some exporters gave each channel one even then."""
    if sizes.differ(scale.type.numel, num_groups):
        return normalize_groups(b, x, scale, bias, num_groups, epsilon)
    return b.reshape(normalize_instances(b, in_groups(b, x, num_groups), scale, bias, epsilon), x.shape)


@handler(onnx("RMSNormalization"))
def rms_norm(
    b: Builder, x: Value, scale: Value, *, axis: int = -1, epsilon: float = 1e-5, stash_type: ElementType = FLOAT32
) -> Value:
    y = divide_by_rms(b, _stashed(b, x, stash_type), range(normalize_axis(axis, x.rank), x.rank), epsilon)
    return b.create_cast(b.create_cast(y, x.dtype), scale.dtype) * scale


@handler(onnx("LpNormalization"))
def lp_norm(b: Builder, x: Value, *, axis: int = -1, p: Literal[1, 2] = 2) -> Value:
    """Zeros stay zeros. Dividing by the largest element first keeps the sum within range."""

    def divided(values: Value, divisor: Value) -> Value:
        return values / b.where(b.equal(divisor, 0), 1, divisor)

    wide = b.create_cast(x, working_dtype(x.dtype))
    scaled = divided(wide, b.reduce("max", b.abs(wide), [axis], keepdims=True))
    total = b.reduce("sum", b.abs(scaled) if p == 1 else scaled * scaled, [axis], keepdims=True)
    return b.create_cast(divided(scaled, total if p == 1 else b.sqrt(total)), x.dtype)


@handler(onnx("LRN"))
def lrn(b: Builder, x: Value, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0) -> Value:
    return b.create_base_op(LocalResponseNorm, [x], size=size, alpha=alpha, beta=beta, bias=bias)
