"""Whole pieces of a transformer as one op, from `paddle.incubate` or from the passes of Paddle Inference."""

from __future__ import annotations

from typing import Literal

from canon.builder import Builder
from canon.errors import InvalidOp, Unsupported
from canon.frontend.parameters import Scalar
from canon.handlers.paddle.activations import gelu
from canon.handlers.paddle.attention import attend
from canon.handlers.paddle.linalg import folded_matmul
from canon.handlers.paddle.norms import DropoutMode, dropout, normalize_layer
from canon.ir.graph import Value
from canon.registry import handler, legacy, pir


def _seeds(*prefixes: str) -> list[str]:
    return [f"{prefix}{name}" for prefix in prefixes for name in ("seed", "fix_seed", "seed_val")]


def _plus(b: Builder, x: Value, bias: Value | None) -> Value:
    return x if bias is None else x + b.flatten(bias)


def _dropped(b: Builder, x: Value, rate: Scalar, mode: DropoutMode, is_test: bool) -> Value:
    return dropout(b, x, None, rate, is_test=is_test, mode=mode)


def _require_one_device(ring_id: int) -> None:
    if ring_id != -1:
        raise Unsupported(f"ring_id={ring_id} splits the layer over several devices", "save the model from one device")


def _split_heads(b: Builder, joined: Value, heads: int) -> list[Value]:
    """Cut [batch, steps, 3 * heads * width] into the query, key and value, each [batch, heads, steps, width]."""
    batch, steps, total = joined.shape
    parts = b.split(joined, [total // 3] * 3, 2)
    return [b.swap_axes(b.reshape(part, (batch, steps, heads, total // (3 * heads))), 1, 2) for part in parts]


def _join_heads(b: Builder, x: Value) -> Value:
    batch, heads, steps, width = x.shape
    return b.reshape(b.swap_axes(x, 1, 2), (batch, steps, heads * width))


@handler(
    pir("pd_op.fused_attention", ignore=_seeds("attn_dropout_", "dropout_")),
    legacy(
        "fused_attention",
        qkv_weight="QKVW",
        out_linear_weight="OutLinearW",
        outputs=(*[""] * 18, "CacheKVOut", "Y"),
        ignore=_seeds("attn_dropout_", "dropout_"),
    ),
)
def fused_attention(
    b: Builder,
    x: Value,
    ln_scale: Value | None,
    ln_bias: Value | None,
    qkv_weight: Value,
    qkv_bias: Value | None,
    cache_kv: Value | None,
    src_mask: Value | None,
    out_linear_weight: Value,
    out_linear_bias: Value | None,
    ln2_scale: Value | None,
    ln2_bias: Value | None,
    *,
    num_heads: int = -1,
    transpose_qkv_wb: bool = False,
    pre_layer_norm: bool = False,
    epsilon: float = 1e-5,
    ln_epsilon: float = 1e-5,
    attn_dropout_rate: float = 0.5,
    attn_dropout_implementation: DropoutMode = "upscale_in_train",
    dropout_rate: float = 0.5,
    dropout_implementation: DropoutMode = "downgrade_in_infer",
    is_test: bool = True,
    add_residual: bool = True,
    ring_id: int = -1,
) -> tuple[Value | None, ...]:
    """The first 18 results are kept only for training. Then come the grown cache and the output."""
    _require_one_device(ring_id)
    if not transpose_qkv_wb:
        _, heads, _, width = qkv_weight.shape
        assert isinstance(heads, int)
        num_heads, qkv_weight = heads, b.swap_axes(b.reshape(qkv_weight, (-1, width)), 0, 1)
    y = normalize_layer(b, x, ln_scale, ln_bias, epsilon, -1) if pre_layer_norm else x
    query, key, value = _split_heads(b, _plus(b, y @ qkv_weight, qkv_bias), num_heads)
    if cache_kv is not None:
        key, value = b.concat([cache_kv[0], key], 2), b.concat([cache_kv[1], value], 2)
    # At inference dropout is a factor, so it can wait until the values are weighted.
    y = _dropped(b, attend(b, query, key, value, src_mask), attn_dropout_rate, attn_dropout_implementation, is_test)
    y = _plus(b, _join_heads(b, y) @ out_linear_weight, out_linear_bias)
    y = _dropped(b, y, dropout_rate, dropout_implementation, is_test)
    y = x + y if add_residual else y
    y = y if pre_layer_norm else normalize_layer(b, y, ln2_scale, ln2_bias, ln_epsilon, -1)
    return *[None] * 18, b.stack([key, value]), y


@handler(
    pir("pd_op.fused_feedforward", ignore=_seeds("dropout1_", "dropout2_")),
    legacy(
        "fused_feedforward",
        dropout1_seed="Dropout1Seed",
        dropout2_seed="Dropout2Seed",
        dropout1_prob="dropout1_rate",
        dropout2_prob="dropout2_rate",
        ignore=_seeds("dropout1_", "dropout2_"),
    ),
)
def fused_feedforward(
    b: Builder,
    x: Value,
    dropout1_seed: Value | None,
    dropout2_seed: Value | None,
    linear1_weight: Value,
    linear1_bias: Value | None,
    linear2_weight: Value,
    linear2_bias: Value | None,
    ln1_scale: Value | None,
    ln1_bias: Value | None,
    ln2_scale: Value | None,
    ln2_bias: Value | None,
    *,
    pre_layer_norm: bool = False,
    ln1_epsilon: float = 1e-5,
    ln2_epsilon: float = 1e-5,
    act_method: Literal["relu", "gelu"] = "gelu",
    dropout1_prob: float = 0.5,
    dropout2_prob: float = 0.5,
    dropout1_implementation: DropoutMode = "downgrade_in_infer",
    dropout2_implementation: DropoutMode = "downgrade_in_infer",
    is_test: bool = True,
    add_residual: bool = True,
    ring_id: int = -1,
) -> Value:
    _require_one_device(ring_id)
    y = normalize_layer(b, x, ln1_scale, ln1_bias, ln1_epsilon, -1) if pre_layer_norm else x
    y = _plus(b, y @ linear1_weight, linear1_bias)
    y = _dropped(b, b.relu(y) if act_method == "relu" else gelu(b, y), dropout1_prob, dropout1_implementation, is_test)
    y = _dropped(b, _plus(b, y @ linear2_weight, linear2_bias), dropout2_prob, dropout2_implementation, is_test)
    y = x + y if add_residual else y
    return y if pre_layer_norm else normalize_layer(b, y, ln2_scale, ln2_bias, ln2_epsilon, -1)


@handler(
    pir("pd_op.fused_dropout_add", ignore=_seeds("")),
    legacy("fused_dropout_add", p=("PTensor", "p"), outputs=("out",), ignore=_seeds("")),
)
def dropout_add(
    b: Builder, x: Value, y: Value, seed_tensor: Value | None, p: Scalar, *, mode: DropoutMode, is_test: bool = True
) -> Value:
    return _dropped(b, x, p, mode, is_test) + y


@handler(
    pir("pd_op.fused_bias_dropout_residual_layer_norm", ignore=_seeds("dropout_")),
    legacy("fused_bias_dropout_residual_layer_norm", outputs=("Y",), ignore=_seeds("dropout_")),
)
def bias_dropout_residual_layer_norm(
    b: Builder,
    x: Value,
    residual: Value,
    bias: Value | None,
    ln_scale: Value | None,
    ln_bias: Value | None,
    *,
    dropout_rate: float = 0.5,
    dropout_implementation: DropoutMode = "downgrade_in_infer",
    is_test: bool = True,
    ln_epsilon: float = 1e-5,
) -> Value:
    y = _dropped(b, _plus(b, x, bias), dropout_rate, dropout_implementation, is_test)
    return normalize_layer(b, residual + y, ln_scale, ln_bias, ln_epsilon, -1)


@handler(
    "pd_op.multihead_matmul",
    legacy(
        "multihead_matmul", x="Input", transpose_q="transpose_Q", transpose_k="transpose_K", transpose_v="transpose_V"
    ),
)
def multihead_matmul(
    b: Builder,
    x: Value,
    w: Value,
    bias: Value,
    bias_qk: Value | None,
    *,
    transpose_q: Literal[False] = False,
    transpose_k: Literal[True] = True,
    transpose_v: Literal[False] = False,
    alpha: float = 1.0,
    head_number: int = 1,
) -> Value:
    query, key, value = _split_heads(b, _plus(b, x @ b.reshape(w, (w.shape[0], -1)), bias), head_number)
    return _join_heads(b, attend(b, query, key, value, bias_qk, alpha))


# The kernel normalises the last axis, whatever begin_norm_axis says.
@handler(pir("pd_op.skip_layernorm", ignore=["begin_norm_axis"]), legacy("skip_layernorm", ignore=["begin_norm_axis"]))
def skip_layer_norm(b: Builder, x: Value, y: Value, scale: Value, bias: Value, *, epsilon: float) -> Value:
    return normalize_layer(b, x + y, scale, bias, epsilon, -1)


@handler("pd_op.fused_embedding_eltwise_layernorm", legacy("fused_embedding_eltwise_layernorm"))
def embeddings_layer_norm(
    b: Builder, ids: list[Value], embs: list[Value], bias: Value, scale: Value, *, epsilon: float = 1e-5
) -> Value:
    if not ids or len(ids) != len(embs):
        raise InvalidOp(f"{len(ids)} lists of ids do not match {len(embs)} tables")
    first, *others = (b.gather(table, b.reshape(i, i.shape[:2])) for i, table in zip(ids, embs, strict=True))
    return normalize_layer(b, sum(others, first), scale, bias, epsilon, -1)


@handler("pd_op.fused_fc_elementwise_layernorm", legacy("fused_fc_elementwise_layernorm"))
def linear_residual_layer_norm(
    b: Builder,
    x: Value,
    w: Value,
    y: Value,
    bias0: Value | None,
    scale: Value | None,
    bias1: Value | None,
    *,
    x_num_col_dims: int = 1,
    activation_type: Literal["", "relu"] = "",
    epsilon: float = 1e-5,
    begin_norm_axis: int = 1,
) -> Value:
    linear = _plus(b, folded_matmul(b, x, w, x_num_col_dims=x_num_col_dims), bias0)
    activated = b.relu(linear) if activation_type else linear
    return normalize_layer(b, activated + y, scale, bias1, epsilon, begin_norm_axis)
