"""Random tensors, and dropout. They follow ONNX's distributions, and each runtime has its own generator."""

from __future__ import annotations

from canon.builder import Builder
from canon.errors import Unsupported
from canon.frontend.parameters import Scalar
from canon.handlers.onnx.parameters import ElementType
from canon.handlers.shared.floats import widened
from canon.handlers.shared.sampling import coin_flips, draw
from canon.ir.dtypes import BOOL, FLOAT32, FLOAT64, INT32
from canon.ir.graph import Value
from canon.ir.sizes import Size
from canon.registry import handler, onnx


def _whole(seed: float | None) -> int | None:
    return None if seed is None else int(seed)


@handler(onnx("RandomUniform"))
def uniform(
    b: Builder,
    *,
    shape: list[Size],
    low: float = 0.0,
    high: float = 1.0,
    dtype: ElementType = FLOAT32,
    seed: float | None,
) -> Value:
    return b.create_cast(draw(b, "uniform", shape, dtype, _whole(seed)) * (high - low) + low, dtype)


@handler(onnx("RandomUniformLike"))
def uniform_like(
    b: Builder, x: Value, *, low: float = 0.0, high: float = 1.0, dtype: ElementType | None, seed: float | None
) -> Value:
    return uniform(b, shape=list(x.shape), low=low, high=high, dtype=x.dtype if dtype is None else dtype, seed=seed)


@handler(onnx("RandomNormal"))
def normal(
    b: Builder,
    *,
    shape: list[Size],
    mean: float = 0.0,
    scale: float = 1.0,
    dtype: ElementType = FLOAT32,
    seed: float | None,
) -> Value:
    return b.create_cast(draw(b, "normal", shape, dtype, _whole(seed)) * scale + mean, dtype)


@handler(onnx("RandomNormalLike"))
def normal_like(
    b: Builder, x: Value, *, mean: float = 0.0, scale: float = 1.0, dtype: ElementType | None, seed: float | None
) -> Value:
    return normal(b, shape=list(x.shape), mean=mean, scale=scale, dtype=x.dtype if dtype is None else dtype, seed=seed)


@handler(onnx("Bernoulli"))
def bernoulli(b: Builder, x: Value, *, dtype: ElementType | None, seed: float | None) -> Value:
    return b.create_cast(coin_flips(b, x, _whole(seed)), x.dtype if dtype is None else dtype)


@handler(onnx("Multinomial"))
def multinomial(
    b: Builder, logits: Value, *, sample_size: int = 1, dtype: ElementType = INT32, seed: float | None
) -> Value:
    """The class whose logit is the largest, once each has Gumbel noise added."""
    batch, classes = logits.shape
    unit = draw(b, "uniform", [batch, sample_size, classes], logits.dtype, _whole(seed))
    noise = -b.log(-b.log(b.clip(unit, 1e-30, 1 - 1e-7)))
    return b.create_cast(b.arg_reduce("max", widened(b, logits)[:, None] + noise, -1), dtype)


@handler(onnx("Dropout", ignore=["seed"]))
def dropout(b: Builder, x: Value, ratio: Scalar = 0.5, training_mode: Scalar = False) -> tuple[Value, Value]:
    """Outside training it drops nothing."""
    if not any(_is_zero(b, setting) for setting in (ratio, training_mode)):
        raise Unsupported(
            "it may be in training mode, where it drops elements at random",
            "export the model for inference: in PyTorch, call model.eval() first",
        )
    return x, b.full(x.shape, True, BOOL)


def _is_zero(b: Builder, setting: Scalar) -> bool:
    known = b.scalar(setting, FLOAT64).constant
    return known is not None and not known
