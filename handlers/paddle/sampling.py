"""Random tensors. They follow Paddle's distributions, but no seed gives Paddle's own numbers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from canon.builder import Builder
from canon.frontend.parameters import PaddleDType, Scalar
from canon.handlers.paddle.creation import SHAPE
from canon.handlers.shared.sampling import coin_flips, draw
from canon.ir.dtypes import FLOAT32, FLOAT64, INT64, DType
from canon.ir.graph import Value
from canon.ir.sizes import Size
from canon.registry import handler, legacy, pir


def _draw(
    b: Builder, distribution: Literal["uniform", "normal"], shape: Sequence[Size], dtype: DType, seed: int = 0
) -> Value:
    """Paddle's seed 0 means "no seed"."""
    return draw(b, distribution, shape, dtype, seed or None)


@handler("pd_op.uniform", legacy("uniform_random", shape=SHAPE, low="min", high="max"))
def uniform(
    b: Builder,
    shape: list[Size],
    low: Scalar = -1.0,
    high: Scalar = 1.0,
    *,
    dtype: PaddleDType = FLOAT32,
    seed: int = 0,
    diag_num: int = 0,
    diag_step: int = 0,
    diag_val: float = 1.0,
) -> Value:
    """The first `diag_num` of every `diag_step + 1`-th element are `diag_val`."""
    unit = _draw(b, "uniform", shape, dtype, seed)
    least, most = b.scalar(low, unit.dtype), b.scalar(high, unit.dtype)
    result = unit * (most - least) + least
    if diag_num > 0:
        place, stride = b.reshape(b.arange(unit.type.numel), unit.shape), diag_step + 1
        result = b.where(b.equal(place % stride, 0) & (place < diag_num * stride), diag_val, result)
    return b.create_cast(result, dtype)


@handler("pd_op.gaussian", legacy("gaussian_random", shape=SHAPE))
def gaussian(
    b: Builder, shape: list[Size], *, mean: float = 0.0, std: float = 1.0, seed: int = 0, dtype: PaddleDType = FLOAT32
) -> Value:
    return b.create_cast(_draw(b, "normal", shape, dtype, seed) * std + mean, dtype)


@handler(
    pir("pd_op.uniform_random_batch_size_like", low="min", high="max"),
    legacy("uniform_random_batch_size_like", x="Input", low="min", high="max"),
)
def uniform_batch_size_like(
    b: Builder,
    x: Value,
    *,
    shape: list[Size],
    input_dim_idx: int = 0,
    output_dim_idx: int = 0,
    low: float = -1.0,
    high: float = 1.0,
    dtype: PaddleDType = FLOAT32,
    seed: int = 0,
    diag_num: int = 0,
    diag_step: int = 0,
    diag_val: float = 1.0,
) -> Value:
    shape[output_dim_idx] = x.shape[input_dim_idx]
    return uniform(
        b, shape, low, high, dtype=dtype, seed=seed, diag_num=diag_num, diag_step=diag_step, diag_val=diag_val
    )


@handler(legacy("gaussian_random_batch_size_like", x="Input"))
def gaussian_batch_size_like(
    b: Builder,
    x: Value,
    *,
    shape: list[Size],
    input_dim_idx: int = 0,
    output_dim_idx: int = 0,
    mean: float = 0.0,
    std: float = 1.0,
    seed: int = 0,
    dtype: PaddleDType = FLOAT32,
) -> Value:
    shape[output_dim_idx] = x.shape[input_dim_idx]
    return gaussian(b, shape, mean=mean, std=std, seed=seed, dtype=dtype)


@handler("pd_op.randint", legacy("randint", shape=SHAPE))
def randint(b: Builder, shape: list[Size], *, low: int, high: int, dtype: PaddleDType = INT64, seed: int = 0) -> Value:
    steps = b.create_cast(_draw(b, "uniform", shape, FLOAT64, seed) * float(high - low), INT64)
    return b.create_cast(b.minimum(steps, high - low - 1) + low, dtype)


@handler("pd_op.randperm", legacy("randperm"))
def randperm(b: Builder, *, n: int, dtype: PaddleDType = INT64, seed: int = 0) -> Value:
    return b.create_cast(b.top_k(_draw(b, "uniform", [n], FLOAT32, seed), n)[1], dtype)


@handler("pd_op.bernoulli", legacy("bernoulli"))
def bernoulli(b: Builder, x: Value) -> Value:
    return b.create_cast(coin_flips(b, x), x.dtype)


@handler("pd_op.multinomial", legacy("multinomial"))
def multinomial(b: Builder, x: Value, num_samples: Size = 1, *, replacement: bool = False) -> Value:
    """The classes run a race, each with an exponential time whose rate is its weight."""
    weights = b.create_cast(x, FLOAT64)
    if replacement:
        weights = b.expand(weights[..., None, :], [num_samples, 1])
    speeds = weights / -b.log(b.clip(_draw(b, "uniform", weights.shape, FLOAT64), 1e-30, 1 - 1e-16))
    return b.top_k(speeds, 1)[1][..., 0] if replacement else b.top_k(speeds, num_samples)[1]
