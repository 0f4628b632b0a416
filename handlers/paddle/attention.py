"""Attention, and the encodings of position that go with it."""

from __future__ import annotations

from canon.builder import Builder
from canon.errors import InvalidOp, Unsupported
from canon.frontend.parameters import Scalar
from canon.handlers.paddle.norms import require_inference
from canon.handlers.shared.attention import attention_scores, repeat_heads
from canon.ir import sizes
from canon.ir.dtypes import BOOL, FLOAT64
from canon.ir.graph import Value
from canon.ir.sizes import Size
from canon.registry import handler, legacy, pir

_RANDOM_STATE = ("rng_name", "fixed_seed_offset")


def attend(
    b: Builder,
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None = None,
    scale: float | None = None,
    reach: Size | None = None,
) -> Value:
    """Attention on [batch, heads, steps, width]. With a `reach`, query i sees only the keys up to i + reach."""
    if sizes.differ(key.shape[1], query.shape[1]):
        key, value = (repeat_heads(b, x, query.shape[1]) for x in (key, value))
    scores = attention_scores(b, query, key, scale)
    if mask is not None:
        selects = mask.dtype == BOOL
        scores = b.where(mask, scores, float("-inf")) if selects else scores + b.create_cast(mask, scores.dtype)
    return (b.create_softmax(scores) if reach is None else _causal_softmax(b, scores, reach)) @ value


def _causal_softmax(b: Builder, scores: Value, reach: Size) -> Value:
    queries, keys = scores.shape[-2:]
    visible = b.arange(keys) <= b.unsqueeze(b.arange(reach, reach + queries), [1])
    weights = b.create_softmax(b.where(visible, scores, float("-inf")))
    # A query that sees no key at all gives zeros.
    return weights if sizes.at_most(0, reach) else b.where(visible, weights, 0)


def _heads_first(b: Builder, *operands: Value) -> list[Value]:
    return [b.swap_axes(x, 1, 2) for x in operands]


@handler(
    pir("pd_op.flash_attn", ignore=(*_RANDOM_STATE, "return_softmax")),
    legacy("flash_attn", outputs=("out",), ignore=(*_RANDOM_STATE, "return_softmax")),
)
def flash_attn(
    b: Builder,
    q: Value,
    k: Value,
    v: Value,
    fixed_seed_offset: Value | None,
    attn_mask: Value | None,
    *,
    dropout: float = 0.0,
    causal: bool = False,
    is_test: bool = True,
) -> Value:
    """The operands are [batch, steps, heads, width]. Causality lines up the last query with the last key."""
    require_inference(is_test or not dropout)
    query, key, value = _heads_first(b, q, k, v)
    reach = k.shape[1] - q.shape[1] if causal else None
    return b.swap_axes(attend(b, query, key, value, attn_mask, reach=reach), 1, 2)


@handler(
    "pd_op.memory_efficient_attention",
    legacy("memory_efficient_attention", outputs=("output",), ignore=("MaxSeqlenQTensor", "MaxSeqlenKTensor")),
)
def memory_efficient_attention(
    b: Builder,
    query: Value,
    key: Value,
    value: Value,
    bias: Value | None,
    cu_seqlens_q: Value | None,
    cu_seqlens_k: Value | None,
    causal_diagonal: Value | None,
    seqlen_k: Value | None,
    max_seqlen_q: Scalar = -1,
    max_seqlen_k: Scalar = -1,
    *,
    causal: bool = False,
    dropout_p: float = 0.0,
    scale: float = -1.0,
    is_test: bool = True,
) -> Value:
    """Here causality lines up the first query with the first key. The longest lengths matter only when packed."""
    require_inference(is_test or not dropout_p)
    if any(packing is not None for packing in (cu_seqlens_q, cu_seqlens_k, causal_diagonal, seqlen_k)):
        raise Unsupported("cu_seqlens, causal_diagonal and seqlen_k are not supported", "pad the batch, and mask it")
    query, key, value = _heads_first(b, query, key, value)
    return b.swap_axes(attend(b, query, key, value, bias, None if scale < 0 else scale, 0 if causal else None), 1, 2)


@handler("pd_op.fused_softmax_mask", legacy("fused_softmax_mask"))
def masked_softmax(b: Builder, x: Value, mask: Value) -> Value:
    return b.create_softmax(x + b.create_cast(mask, x.dtype))


@handler("pd_op.fused_softmax_mask_upper_triangle", legacy("fused_softmax_mask_upper_triangle"))
def causal_softmax(b: Builder, x: Value) -> Value:
    return _causal_softmax(b, x, 0)


@handler("pd_op.add_position_encoding", legacy("add_position_encoding"))
def add_position_encoding(b: Builder, x: Value, *, alpha: float = 1.0, beta: float = 1.0) -> Value:
    if x.rank != 3 or sizes.differ(x.shape[2] % 2, 0):
        raise InvalidOp(f"[batch, steps, an even width] is needed, not {x.type}")
    half = x.shape[2] // 2
    # The exponents run from 0 to 1, and a single one is 1.
    exponents = 1 - b.arange(half - 1, -1, -1, FLOAT64) / sizes.maximum(half - 1, 1)
    # Late positions need float64 angles, even when their sines do not.
    angles = b.unsqueeze(b.arange(x.shape[1], dtype=FLOAT64), [1]) / 10000.0**exponents
    waves = b.create_cast(b.concat([b.sin(angles), b.cos(angles)], 1), x.dtype)
    return x * alpha + waves * beta
