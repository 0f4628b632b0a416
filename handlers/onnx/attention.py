"""Attention, linear attention, and rotary embedding."""

from __future__ import annotations

import functools
import math
from typing import Literal

from canon.builder import Builder
from canon.errors import InvalidOp
from canon.frontend.parameters import Call
from canon.handlers.onnx.parameters import ElementType
from canon.handlers.shared.attention import (
    as_bias,
    attention_scores,
    cut_into_heads,
    masked_softmax,
    merge_heads,
    repeat_heads,
    rotate,
    soft_capped,
    split_heads,
)
from canon.ir import sizes
from canon.ir.graph import Value
from canon.ir.sizes import Size
from canon.primitives.norm import working_dtype
from canon.primitives.recurrent import scan
from canon.registry import fixed, handler, onnx


@handler(onnx("Attention"), onnx("Attention", until=23, mask_may_be_short=fixed(False)))
def attention(
    b: Builder,
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    key_counts: Value | None = None,
    *,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
    scale: float | None = None,
    softcap: float = 0.0,
    is_causal: bool = False,
    left_window_size: int = -1,
    right_window_size: int = -1,
    softmax_precision: ElementType | None = None,
    qk_matmul_output_mode: Literal[0, 1, 2, 3] = 0,
    mask_may_be_short: bool = True,
) -> tuple[Value, Value, Value, Value]:
    """The last result is the scores at one of four stages. `key_counts` tells how many keys are not padding."""
    is_packed = query.rank == 3
    if not query.rank == key.rank == value.rank in (3, 4) or (past_key is None) != (past_value is None):
        raise InvalidOp("the queries, keys and values must all have 3 axes or 4, and a past needs keys and values")
    if is_packed:
        query = split_heads(b, query, q_num_heads)
        key, value = split_heads(b, key, kv_num_heads), split_heads(b, value, kv_num_heads)
    if past_key is not None and past_value is not None:
        key, value = b.concat([past_key, key], 2), b.concat([past_value, value], 2)
    heads, queries, keys = query.shape[1], query.shape[2], key.shape[2]
    plain = attention_scores(b, query, repeat_heads(b, key, heads), scale)
    scores = soft_capped(b, plain, softcap)

    past = 0 if past_key is None else past_key.shape[2]
    ahead = 0 if is_causal else right_window_size
    masks = _visible(b, queries, keys, past, key_counts, left_window_size, ahead)
    biases = [as_bias(b, each, query.dtype) for each in masks]
    if mask is not None:
        given = as_bias(b, mask if mask.rank else mask[None], query.dtype)
        biases.append(_for_all_keys(b, given, keys) if mask_may_be_short and mask.rank else given)
    wide = b.create_cast(scores, softmax_precision or scores.dtype)
    if not biases:
        biased, shares = scores, b.create_softmax(wide)
    else:
        bias = functools.reduce(b.add, biases)
        biased, term = scores + bias, b.create_cast(bias, wide.dtype)
        sees_first_key = mask is None and key_counts is None and left_window_size < 0
        shares = b.create_softmax(wide + term) if sees_first_key else masked_softmax(b, wide, term)
    shares = b.create_cast(shares, query.dtype)
    y = shares @ b.create_cast(repeat_heads(b, value, heads), query.dtype)
    return merge_heads(b, y) if is_packed else y, key, value, (plain, scores, biased, shares)[qk_matmul_output_mode]


def _visible(
    b: Builder, queries: Size, keys: Size, past: Size, key_counts: Value | None, behind: int, ahead: int
) -> list[Value]:
    """Give masks of the keys that each query sees. It looks so far behind and ahead of itself, or at -1 any way."""
    key_places, query_places, masks = b.arange(keys), b.arange(queries)[:, None], []
    if key_counts is None:
        query_places = query_places + past
    else:
        counts = b.unsqueeze(key_counts, [1, 2, 3])
        query_places = query_places + (counts - queries)
        masks.append(key_places < counts)
    if behind >= 0:
        masks.append(query_places - behind <= key_places)
    if ahead >= 0:
        masks.append(key_places <= query_places + ahead)
    return masks


def _for_all_keys(b: Builder, bias: Value, keys: Size) -> Value:
    """The keys past the end of a short mask are hidden."""
    if bias.shape[-1] == keys:
        return bias
    return b.reshape(b.pad(bias, {-1: (0, keys - bias.shape[-1])}, -math.inf), (*bias.shape[:-1], keys))


@handler(onnx("RotaryEmbedding"))
def rotary_embedding(
    b: Builder,
    x: Value,
    cos: Value,
    sin: Value,
    position_ids: Value | None = None,
    *,
    interleaved: bool = False,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Value:
    """x is [batch, heads, steps, width], or [batch, steps, heads * width]."""
    in_heads = x if x.rank == 4 else cut_into_heads(b, x, num_heads)
    pairs = (rotary_embedding_dim or in_heads.shape[3]) // 2

    def for_each_step(table: Value) -> Value:
        table = table if position_ids is None else b.gather(table, position_ids)
        if table.rank != 3 or sizes.differ(table.shape[2], pairs):
            raise InvalidOp(f"the tables must give [batch, steps, {pairs}], not {table.type}")
        return b.unsqueeze(b.reshape(table, (*table.shape[:2], pairs)), [1 if x.rank == 4 else 2])

    return b.reshape(rotate(b, in_heads, for_each_step(cos), for_each_step(sin), neighbours=interleaved), x.shape)


@handler(onnx("LinearAttention", ignore=["chunk_size"]))
def linear_attention(
    b: Builder,
    query: Value,
    key: Value,
    value: Value,
    past_state: Value | None = None,
    decay: Value | None = None,
    beta: Value | None = None,
    *,
    call: Call,
    q_num_heads: int,
    kv_num_heads: int,
    v_num_heads: int = 0,
    scale: float = 0.0,
    update_rule: Literal["linear", "gated", "delta", "gated_delta"] = "gated_delta",
) -> tuple[Value, ...]:
    """Each head's state is a matrix from keys to values. A step lets it decay, writes to it, and then reads it."""
    if ("gated" in update_rule, "delta" in update_rule) != (decay is not None, beta is not None):
        raise InvalidOp(f"the rule {update_rule!r} takes 'decay' only if it is gated, and 'beta' only with a delta")
    heads, wide = v_num_heads or kv_num_heads, working_dtype(query.dtype)

    def rows(x: Value, own_heads: int, wanted_heads: int) -> Value:
        """Give [steps, batch, heads, 1, width]."""
        in_heads = repeat_heads(b, split_heads(b, b.create_cast(x, wide), own_heads), wanted_heads)
        return b.move_axis(in_heads, 2, 0)[..., None, :]

    queries = rows(query, q_num_heads, v_num_heads or q_num_heads)
    keys, values = rows(key, kv_num_heads, heads), rows(value, heads, heads)
    kept = None if decay is None else b.swap_axes(b.exp(rows(decay, heads, heads)), 3, 4)
    rates = None if beta is None else b.swap_axes(b.create_cast(beta, wide), 0, 1)[..., None, None]
    (steps, batch, query_heads, _, depth), width = queries.shape, values.shape[4]
    grouped = b.reshape(queries, (steps, batch, heads, query_heads // heads, depth))
    grouped = grouped * (scale or 1 / b.sqrt(b.scalar(depth, wide)))
    keeps_states = any(call.results_used[2:])

    def step(t: Value, state: Value) -> list[Value]:
        own_key, written = b.gather(keys, t), b.gather(values, t)
        if kept is not None:
            state = state * b.gather(kept, t)
        if rates is not None:
            written = b.gather(rates, t) * (written - own_key @ state)
        state = b.reshape(state + b.swap_axes(own_key, 2, 3) * written, shape)
        return [state if keeps_states else b.gather(grouped, t) @ state, state]

    shape = (batch, heads, depth, width)
    first = b.full(shape, 0, wide) if past_state is None else b.reshape(b.create_cast(past_state, wide), shape)
    blank = b.full((steps, *shape) if keeps_states else (*grouped.shape[:4], width), 0, wide)
    history, last = scan(b, step, [first], blank, (0, steps))
    y = b.reshape(
        b.swap_axes(grouped @ history if keeps_states else history, 0, 1), (batch, steps, query_heads * width)
    )
    states = [last, b.swap_axes(history, 0, 1)] if keeps_states else [last]
    state_dtype = query.dtype if past_state is None else past_state.dtype
    return b.create_cast(y, query.dtype), *(b.create_cast(each, state_dtype) for each in states)
