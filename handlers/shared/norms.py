"""Normalisation. Channels are on axis 1, unless an axis is named."""

from __future__ import annotations

from collections.abc import Sequence

from canon.builder import Builder
from canon.errors import InvalidOp
from canon.frontend.parameters import Scalar
from canon.ir import sizes
from canon.ir.dtypes import DType
from canon.ir.graph import Value
from canon.ir.sizes import Size
from canon.primitives.norm import BatchNorm, InstanceNorm, along, working_dtype


def shaped_weight(b: Builder, given: Value | None, default: float, shape: Sequence[Size], dtype: DType) -> Value:
    return b.full(shape, default, dtype) if given is None else b.reshape(b.create_cast(given, dtype), shape)


def moments(b: Builder, x: Value, axes: Sequence[int]) -> tuple[Value, Value]:
    x = b.create_cast(x, working_dtype(x.dtype))
    mean = b.reduce("mean", x, axes, keepdims=True)
    centred = x - mean
    return b.squeeze(mean, axes), b.reduce("mean", centred * centred, axes)


def scale_and_shift(b: Builder, x: Value, scale: Value | None, bias: Value | None, axis: int) -> Value:
    if scale is not None:
        x = x * along(b, b.create_cast(b.flatten(scale), x.dtype), axis, x.rank)
    if bias is not None:
        x = x + along(b, b.create_cast(b.flatten(bias), x.dtype), axis, x.rank)
    return x


def running_average(b: Builder, old: Value, new: Value, momentum: Scalar) -> Value:
    kept = b.scalar(momentum, old.dtype)
    return old * kept + b.create_cast(new, old.dtype) * (1 - kept)


def normalize_batch(
    b: Builder,
    x: Value,
    scale: Value | None,
    bias: Value | None,
    mean: Value,
    variance: Value,
    epsilon: float,
    dtype: DType,
) -> Value:
    """A float16 model keeps its statistics in a wider `dtype`, and needs their range. The result has the wider one."""
    dtype = dtype if dtype.itemsize > x.dtype.itemsize else x.dtype
    defaults = zip((scale, bias, mean, variance), (1, 0, 0, 1), strict=True)
    vectors = [shaped_weight(b, given, default, [mean.type.numel], dtype) for given, default in defaults]
    return b.create_base_op(BatchNorm, [b.create_cast(x, dtype), *vectors], epsilon=epsilon)


def normalize_instances(b: Builder, x: Value, scale: Value | None, bias: Value | None, epsilon: float) -> Value:
    if x.rank == 2:
        return b.squeeze(normalize_instances(b, b.unsqueeze(x, [2]), scale, bias, epsilon), [2])
    channels = [x.shape[1] if scale is None else scale.type.numel]
    weights = shaped_weight(b, scale, 1, channels, x.dtype), shaped_weight(b, bias, 0, channels, x.dtype)
    return b.create_base_op(InstanceNorm, [x, *weights], epsilon=epsilon)


def in_groups(b: Builder, x: Value, groups: int) -> Value:
    """Give [batch, groups, the rest]."""
    if x.rank < 2 or groups < 1 or sizes.differ(x.shape[1] % groups, 0):
        raise InvalidOp(f"the channels of {x.type} do not make {groups} equal groups")
    return b.reshape(x, (x.shape[0], groups, sizes.product(x.shape[1:]) // groups))


def normalize_groups(
    b: Builder, x: Value, scale: Value | None, bias: Value | None, groups: int, epsilon: float
) -> Value:
    """The scale and the bias have one element for each channel."""
    grouped = in_groups(b, x, groups)
    if x.shape[1] == groups:
        return normalize_instances(b, x, scale, bias, epsilon)
    return scale_and_shift(b, b.reshape(normalize_instances(b, grouped, None, None, epsilon), x.shape), scale, bias, 1)
