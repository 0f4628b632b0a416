"""The norms of large language models, which may add a residual first."""

from __future__ import annotations

from canon.builder import Builder
from canon.errors import Unsupported
from canon.handlers.paddle.norms import normalize_layer
from canon.ir.graph import Value
from canon.ir.types import normalize_axis
from canon.primitives.norm import divide_by_rms
from canon.registry import handler, legacy, pir

# These matter only with a quant_scale.
_OUTPUT_GRID = ("quant_round_type", "quant_max_bound", "quant_min_bound")


def _summed(b: Builder, x: Value, bias: Value | None, residual: Value | None, axis: int, quant_scale: float) -> Value:
    if quant_scale > 0:
        raise Unsupported(f"quant_scale={quant_scale} asks for a quantized result, which is not supported")
    if residual is None and bias is not None:
        raise Unsupported("a bias without a residual is not supported")
    x = x if residual is None else x + residual
    return x if bias is None else x + b.reshape(bias, x.shape[axis:])


@handler(
    pir("pd_op.rms_norm", ignore=_OUTPUT_GRID),
    pir("pd_op.fused_rms_norm_quant", ignore=_OUTPUT_GRID),
    "pd_op.fused_rms_norm_ext",
    legacy("rms_norm", outputs=("out", "residual_out"), ignore=_OUTPUT_GRID),
)
def rms_norm(
    b: Builder,
    x: Value,
    bias: Value | None,
    residual: Value | None,
    norm_weight: Value | None,
    norm_bias: Value | None,
    *,
    epsilon: float = 1e-5,
    begin_norm_axis: int | None = None,
    normalized_shape: list[int] | None = None,
    quant_scale: float = -1.0,
) -> tuple[Value, Value | None]:
    if begin_norm_axis is None:
        # Paddle 3.3 gave the name rms_norm to an op of only x and a weight.
        bias, norm_weight, begin_norm_axis = None, bias, -len(normalized_shape or [0])
    axis = normalize_axis(begin_norm_axis, x.rank)
    x = _summed(b, x, bias, residual, axis, quant_scale)
    y = divide_by_rms(b, x, range(axis, x.rank), epsilon)
    y = y if norm_weight is None else y * b.reshape(b.create_cast(norm_weight, y.dtype), x.shape[axis:])
    y = y if norm_bias is None else y + b.reshape(b.create_cast(norm_bias, y.dtype), x.shape[axis:])
    return b.create_cast(y, x.dtype), None if residual is None else x


@handler(
    pir("pd_op.fused_bias_residual_layernorm", ignore=_OUTPUT_GRID),
    legacy("fused_bias_residual_layernorm", outputs=("out", "residual_out"), ignore=_OUTPUT_GRID),
)
def residual_layer_norm(
    b: Builder,
    x: Value,
    bias: Value | None,
    residual: Value | None,
    norm_weight: Value | None,
    norm_bias: Value | None,
    *,
    epsilon: float,
    begin_norm_axis: int,
    residual_alpha: float = 1.0,
    quant_scale: float = -1.0,
) -> tuple[Value, Value | None]:
    """With neither a weight nor a bias for the norm, there is no norm."""
    x = _summed(b, x, bias, None if residual is None else residual * residual_alpha, begin_norm_axis, quant_scale)
    if norm_weight is None and norm_bias is None:
        return x, None
    return normalize_layer(b, x, norm_weight, norm_bias, epsilon, begin_norm_axis), None if residual is None else x
