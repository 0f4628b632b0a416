"""The fused ops of language models. Paddle has only GPU kernels for them."""

from __future__ import annotations

from typing import Literal

from canon.builder import Builder
from canon.errors import InvalidOp, Unsupported
from canon.handlers.paddle.activations import gelu, swish
from canon.handlers.paddle.linalg import matmul
from canon.handlers.paddle.unary import round_half_away
from canon.handlers.shared.attention import pair_members
from canon.ir import sizes
from canon.ir.dtypes import FLOAT32, INT8, INT32, DType
from canon.ir.graph import Value
from canon.ir.sizes import Size
from canon.primitives.norm import working_dtype
from canon.registry import fixed, handler, legacy


@handler(
    "pd_op.fused_rotary_position_embedding",
    legacy("fused_rotary_position_embedding", outputs=("out_q", "out_k", "out_v")),
)
def rotary_position_embedding(
    b: Builder,
    q: Value,
    k: Value | None,
    v: Value | None,
    sin: Value | None,
    cos: Value | None,
    position_ids: Value | None,
    *,
    use_neox_rotary_style: bool = True,
    time_major: bool = False,
    rotary_emb_base: float = 10000.0,
) -> tuple[Value | None, ...]:
    """Rotate each of q, k and v, which are [batch, steps, heads, width].

    Paddle's "neox" style pairs neighbours, and the other pairs the two halves. Elsewhere it is the other way round.
    """
    if q.rank != 4 or sizes.differ(q.shape[3] % 2, 0):
        raise InvalidOp(f"[batch, steps, heads, an even width] is needed, not {q.type}")
    wide = working_dtype(q.dtype)
    if sin is None or cos is None:
        if position_ids is not None:
            raise Unsupported("Paddle's versions differ on position_ids without sin and cos", "give it sin and cos")
        angles = _angles(b, q.shape[0 if time_major else 1], q.shape[3], rotary_emb_base, wide)
        sin, cos = b.sin(angles), b.cos(angles)
    sines, cosines = (_at_positions(b, b.create_cast(table, wide), position_ids, time_major) for table in (sin, cos))

    def rotate(x: Value) -> Value:
        y = b.create_cast(x, wide)
        return b.create_cast(y * cosines + _quarter_turn(b, y, neighbours=use_neox_rotary_style) * sines, x.dtype)

    return tuple(None if x is None else rotate(x) for x in (q, k, v))


def _angles(b: Builder, steps: Size, width: Size, base: float, dtype: DType) -> Value:
    """Give [steps, width], in which neighbours share a frequency."""
    exponents = b.create_cast(b.arange(width) // 2 * 2, dtype) / b.scalar(width, dtype)
    return b.arange(steps, dtype=dtype)[:, None] * (1 / base**exponents)


def _at_positions(b: Builder, table: Value, position_ids: Value | None, time_major: bool) -> Value:
    """Make a table of [steps, width] or [1, steps, 1, width] broadcast against the queries."""
    if position_ids is not None:
        table = b.gather(b.reshape(table, (-1, table.shape[-1])), position_ids)[:, :, None]
    elif table.rank == 2:
        table = table[None, :, None]
    return b.swap_axes(table, 0, 1) if time_major else table


def _quarter_turn(b: Builder, x: Value, *, neighbours: bool) -> Value:
    """Turn each pair (first, second) into (-second, first)."""
    first, second = pair_members(b, x, neighbours=neighbours)
    return b.reshape(b.concat([-second, first], -1), x.shape)


@handler("pd_op.fused_gemm_epilogue", legacy("fused_gemm_epilogue", folds_x=fixed(True)))
def gemm_epilogue(
    b: Builder,
    x: Value,
    y: Value,
    bias: Value,
    *,
    trans_x: bool = False,
    trans_y: bool = False,
    activation: Literal["none", "relu", "gelu"] = "none",
    folds_x: bool = False,
) -> Value:
    """With `trans_x`, the first axis of x is the inner one. cuBLAS has only the tanh form of GELU."""
    if trans_x and x.rank > 2 and not folds_x:
        raise Unsupported(f"Paddle 3's kernel and its shape rule disagree on trans_x for {x.type}")
    result = matmul(b, b.move_axis(x, 0, -1) if trans_x else x, y, transpose_y=trans_y) + bias
    if activation == "gelu":
        return gelu(b, result, approximate=True)
    return b.relu(result) if activation == "relu" else result


_COMPUTE_DTYPES = {"fp16": "float16", "bf16": "bfloat16", "fp32": "float32"}


@handler("pd_op.fused_bias_act", legacy("fused_bias_act", outputs=["out"]))
def bias_activation(
    b: Builder,
    x: Value,
    bias: Value | None,
    dequant_scales: Value | None,
    shift: Value | None,
    smooth: Value | None,
    *,
    act_method: Literal["gelu", "relu", "geglu", "swiglu"] = "gelu",
    compute_dtype: Literal["default", "fp16", "bf16", "fp32"] = "default",
    quant_scale: float = -1.0,
    quant_round_type: int = 1,
    quant_max_bound: float = 127.0,
    quant_min_bound: float = -127.0,
) -> Value:
    """x may be the int32 result of a quantized product, and a positive `quant_scale` asks for int8 again."""
    if x.dtype == INT32:
        if dequant_scales is None or compute_dtype == "default":
            raise InvalidOp("an int32 operand needs dequant_scales and a compute_dtype")
        x = b.create_cast(b.create_cast(x, FLOAT32) * dequant_scales, _COMPUTE_DTYPES[compute_dtype])
    elif dequant_scales is not None:
        raise InvalidOp(f"dequant_scales need an int32 operand, not {x.type}")
    y = _activate(b, x if bias is None else x + bias, act_method)
    if shift is not None or smooth is not None:
        if shift is None or smooth is None:
            raise InvalidOp("shift and smooth must come together")
        y = (y + shift) * smooth
    if quant_scale <= 0:
        return y
    if quant_max_bound > 127:
        raise Unsupported(f"quant_max_bound={quant_max_bound} stands for a float8 result, which is not supported")
    steps = b.create_cast(y, FLOAT32) * (b.scalar(quant_max_bound, FLOAT32) * quant_scale)
    codes = round_half_away(b, steps) if quant_round_type else b.round(steps)
    return b.create_cast(b.clip(codes, quant_min_bound, quant_max_bound), INT8)


def _activate(b: Builder, x: Value, method: str) -> Value:
    if method in ("geglu", "swiglu"):
        gate, value = b.split(x, [x.shape[-1] // 2] * 2, -1)
        return (gelu(b, gate) if method == "geglu" else swish(b, gate)) * value
    return gelu(b, x) if method == "gelu" else b.relu(x)
