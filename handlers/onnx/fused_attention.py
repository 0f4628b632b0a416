"""onnxruntime's own ops for attention, and for the encodings of position that go with it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from canon import limits
from canon.builder import Builder
from canon.errors import InvalidOp, Unsupported
from canon.handlers.onnx.parameters import MICROSOFT
from canon.handlers.onnx.quantized_layers import floats
from canon.handlers.shared.attention import (
    as_bias,
    attention_scores,
    merge_heads,
    repeat_heads,
    rotate,
    soft_capped,
    split_heads,
)
from canon.ir import sizes
from canon.ir.dtypes import FLOAT32, INT64
from canon.ir.graph import Value
from canon.ir.sizes import Size
from canon.primitives.norm import divide_by_rms
from canon.registry import handler, onnx

# What is added to the score of a key that is masked, unless the op says otherwise.
_MASKED = -10000.0


@handler(onnx("Attention", domain=MICROSOFT, causal="unidirectional", masked="mask_filter_value"))
def attention(
    b: Builder,
    x: Value,
    weight: Value,
    bias: Value | None,
    mask: Value | None,
    past: Value | None,
    attention_bias: Value | None,
    *,
    num_heads: int,
    qkv_hidden_sizes: list[int] | None = None,
    causal: bool = False,
    scale: float = 0.0,
    masked: float = _MASKED,
    do_rotary: Literal[0] = 0,
    past_present_share_buffer: Literal[0] = 0,
) -> tuple[Value, Value | None]:
    """The weight holds the three projections side by side."""
    widths: Sequence[Size] = qkv_hidden_sizes or [weight.shape[1] // 3] * 3
    projections = _with_biases(b, [x @ part for part in b.split(weight, widths, 1)], bias)
    return _self_attention(b, projections, num_heads, past, mask, attention_bias, causal, scale, masked)


@handler(onnx("QAttention", domain=MICROSOFT, causal="unidirectional", masked="mask_filter_value"))
def quantized_attention(
    b: Builder,
    x: Value,
    weight: Value,
    bias: Value,
    x_scale: Value,
    weight_scale: Value,
    mask: Value | None,
    x_zero: Value | None,
    weight_zero: Value | None,
    past: Value | None,
    *,
    num_heads: int,
    causal: bool = False,
    scale: float = 0.0,
    masked: float = _MASKED,
    do_rotary: Literal[0] = 0,
    past_present_share_buffer: Literal[0] = 0,
) -> tuple[Value, Value | None]:
    product = b.create_cast(floats(b, x, x_scale, x_zero) @ floats(b, weight, weight_scale, weight_zero), bias.dtype)
    projections = b.split(product + bias, [weight.shape[1] // 3] * 3, 2)
    return _self_attention(b, projections, num_heads, past, mask, None, causal, scale, masked)


@handler(onnx("MultiHeadAttention", domain=MICROSOFT, causal="unidirectional", masked="mask_filter_value"))
def multi_head_attention(
    b: Builder,
    query: Value,
    key: Value | None,
    value: Value | None,
    bias: Value | None,
    mask: Value | None,
    attention_bias: Value | None,
    past_key: Value | None,
    past_value: Value | None,
    *,
    num_heads: int,
    causal: bool = False,
    scale: float = 0.0,
    masked: float = _MASKED,
) -> tuple[Value, Value, Value]:
    """The query may hold all three, and the key the values too. Keys that come in heads have their bias already."""
    if key is None:
        query, key, value = _unpacked(b, query)
    elif value is None:
        key, value = _unpacked(b, key)
    assert value is not None
    if key.rank == 4:
        query = split_heads(b, query if bias is None else query + bias[: query.shape[2]], num_heads)
    else:
        query, key, value = (split_heads(b, x, num_heads) for x in _with_biases(b, [query, key, value], bias))
    past: Size = 0
    if past_key is not None and past_value is not None:
        past, key, value = past_key.shape[2], b.concat([past_key, key], 2), b.concat([past_value, value], 2)
    return _attend(b, query, key, value, mask, attention_bias, past if causal else None, scale, masked), key, value


def _unpacked(b: Builder, packed: Value) -> list[Value]:
    """[batch, steps, heads, n, width] becomes n times [batch, steps, heads * width]."""
    if packed.rank != 5 or not isinstance(count := packed.shape[3], int):
        raise InvalidOp(f"without the other operands, {packed.type} must be [batch, steps, heads, 2 or 3, width]")
    batch, steps, heads, _, width = packed.shape
    return [b.reshape(part, [batch, steps, heads * width]) for part in b.split(packed, [1] * count, 3)]


def _with_biases(b: Builder, projections: list[Value], bias: Value | None) -> list[Value]:
    if bias is None:
        return projections
    parts = b.split(bias, [x.shape[2] for x in projections], 0)
    return [x + part for x, part in zip(projections, parts, strict=True)]


def _self_attention(
    b: Builder,
    projections: list[Value],
    heads: int,
    past: Value | None,
    mask: Value | None,
    attention_bias: Value | None,
    causal: bool,
    scale: float,
    masked: float,
) -> tuple[Value, Value | None]:
    """The past and the present hold the keys and the values, one after the other."""
    query, key, value = (split_heads(b, x, heads) for x in projections)
    reach: Size = 0
    if past is not None:
        reach, key, value = past.shape[3], b.concat([past[0], key], 2), b.concat([past[1], value], 2)
    present = None if sizes.differ(key.shape[3], value.shape[3]) else b.stack([key, value])
    return _attend(b, query, key, value, mask, attention_bias, reach if causal else None, scale, masked), present


def _attend(
    b: Builder,
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None,
    attention_bias: Value | None,
    reach: Size | None,
    scale: float,
    masked: float,
) -> Value:
    """With a `reach`, query i sees only the keys up to i + reach. A single query sees them all."""
    scores = attention_scores(b, query, key, scale or None)
    batch, _, queries, keys = scores.shape
    if attention_bias is not None:
        scores += attention_bias
    if mask is not None:
        scores += b.where(_unmasked(b, mask, batch, queries, keys), b.scalar(0, scores.dtype), masked)
    if reach is not None:
        last = b.arange(reach, reach + queries) + b.scalar(sizes.maximum(2 - queries, 0) * keys, INT64)
        scores += as_bias(b, b.arange(keys) <= last[:, None], scores.dtype)
    return merge_heads(b, b.create_softmax(scores) @ value)


def _unmasked(b: Builder, mask: Value, batch: Size, queries: Size, keys: Size) -> Value:
    """Give which keys count, to broadcast to [batch, heads, queries, keys]. A vector holds ends, then any starts."""
    if mask.rank == 4:
        return mask[:, :, keys - queries : keys, :keys] > 0
    if mask.rank > 1:
        return b.unsqueeze(mask > 0, [1, 2] if mask.rank == 2 else [1])
    bounds, places = b.create_cast(mask, INT64)[:, None, None, None], b.arange(keys)
    if mask.shape[0] == batch:
        return places < bounds
    has_starts = b.equal(b.scalar(mask.shape[0], INT64), 2 * batch)
    starts = b.where(has_starts, b.concat([bounds, bounds], 0)[batch : 2 * batch], 0)
    return (places < bounds[:batch]) & (places >= starts)


@handler(onnx("GroupQueryAttention", domain=MICROSOFT, window="local_window_size"))
def group_query_attention(
    b: Builder,
    query: Value,
    key: Value | None,
    value: Value | None,
    past_key: Value | None,
    past_value: Value | None,
    last_places: Value,
    total_length: Size,
    cos: Value | None,
    sin: Value | None,
    position_ids: Value | None,
    attention_bias: Value | None,
    head_sink: Value | None,
    k_scale: Value | None,
    v_scale: Value | None,
    q_norm_weight: Value | None,
    k_norm_weight: Value | None,
    *,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0.0,
    softcap: float = 0.0,
    window: int = -1,
    causal: bool = True,
    do_rotary: bool = False,
    rotary_interleaved: bool = False,
    smooth_softmax: int = -1,
    qk_norm_epsilon: float = 1e-6,
    qk_output: Literal[0] = 0,
    sliding_window_cache: Literal[0] = 0,
    k_quant_type: Literal["NONE"] = "NONE",
    v_quant_type: Literal["NONE"] = "NONE",
) -> tuple[Value, Value, Value]:
    """Each sample has its own length. Its new keys follow its own past, in a cache that may have room to spare."""
    if k_scale is not None or v_scale is not None:
        raise Unsupported("its cache is quantized", "export the model with a cache of floats")
    if key is None or value is None:
        heads = split_heads(b, query, num_heads + 2 * kv_num_heads)
        query, key, value = b.split(heads, [num_heads, kv_num_heads, kv_num_heads], 1)
    else:
        query = split_heads(b, query, num_heads)
        key, value = split_heads(b, key, kv_num_heads), split_heads(b, value, kv_num_heads)
    steps = sizes.agree(query.shape[2], key.shape[2], "the numbers of queries and of new keys")
    if q_norm_weight is not None and k_norm_weight is not None:
        query = b.create_cast(divide_by_rms(b, query, [3], qk_norm_epsilon), query.dtype) * q_norm_weight
        key = b.create_cast(divide_by_rms(b, key, [3], qk_norm_epsilon), key.dtype) * k_norm_weight
    ends = b.reshape(b.create_cast(last_places, INT64), [query.shape[0], 1]) + 1
    starts = b.maximum(ends - steps, 0)
    places = starts + b.arange(steps)
    if do_rotary and cos is not None and sin is not None:
        positions = places if position_ids is None else _given_positions(b, position_ids, steps, total_length)
        query, key = (_rotated(b, x, positions, cos, sin, rotary_interleaved) for x in (query, key))
    key, value = (
        _cached(b, past, new, starts, ends, total_length) for past, new in ((past_key, key), (past_value, value))
    )
    scores = soft_capped(b, attention_scores(b, query, repeat_heads(b, key, num_heads), scale or None), softcap)
    if attention_bias is not None:
        scores += b.pad(attention_bias, {3: (0, key.shape[2] - attention_bias.shape[3])})
    last = b.minimum(places, ends - 1) if causal else ends - 1
    distances = last[:, None, :, None] - b.arange(key.shape[2])
    scores += as_bias(b, (distances >= 0) & (distances < window) if window > 0 else distances >= 0, scores.dtype)
    sink = b.full([num_heads], 0, scores.dtype) if head_sink is None and smooth_softmax == 1 else head_sink
    return merge_heads(b, _softmax_with_sink(b, scores, sink) @ repeat_heads(b, value, num_heads)), key, value


def _given_positions(b: Builder, position_ids: Value, steps: Size, total_length: Size) -> Value:
    """A first prompt counts on from the first of them."""
    is_prompt = b.equal(b.scalar(steps, INT64), total_length)
    return b.where(is_prompt, position_ids[0, 0] + b.arange(steps), position_ids[:, :steps])


def _cached(b: Builder, past: Value | None, new: Value, starts: Value, ends: Value, total_length: Size) -> Value:
    """Give each sample's past up to its start, its new rows up to its end, and then zeros."""
    batch, heads, _, width = new.shape
    room = 0 if past is None else past.shape[2]
    rows = b.concat([*([] if past is None else [past]), new, b.full([batch, heads, 1, width], 0, new.dtype)], 2)
    count, places = rows.shape[2], b.arange(sizes.maximum(room, total_length))
    sources = b.where(places < starts, places, b.where(places < ends, places - starts + room, count - 1))
    firsts = b.reshape(b.arange(batch * heads) * count, [batch, heads, 1])
    return b.gather(b.reshape(rows, [batch * heads * count, width]), firsts + sources[:, None])


def _softmax_with_sink(b: Builder, scores: Value, sink: Value | None) -> Value:
    """A sink is the score of one more key, whose value is zero."""
    if sink is None:
        return b.create_softmax(scores)
    column = b.expand(sink[:, None, None], [*scores.shape[:3], 1])
    return b.reshape(b.create_softmax(b.concat([scores, column], 3))[..., :-1], scores.shape)


@handler(onnx("RotaryEmbedding", domain=MICROSOFT))
def rotary_embedding(
    b: Builder,
    x: Value,
    position_ids: Value,
    cos: Value,
    sin: Value,
    *,
    interleaved: bool = False,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
    is_packed_batching: Literal[0] = 0,
) -> Value:
    """A single position is that of the first step."""
    if scale != 1 or (rotary_embedding_dim and sizes.differ(2 * cos.shape[1], rotary_embedding_dim)):
        raise Unsupported("it has a scale, or tables that are not half as wide as 'rotary_embedding_dim'")
    if position_ids.rank < 2:
        position_ids = (b.scalar(position_ids, INT64) + b.arange(x.shape[-2]))[None]
    if x.rank == 4:
        return _rotated(b, x, position_ids, cos, sin, interleaved)
    width = x.shape[2] // num_heads if rotary_embedding_dim else 2 * cos.shape[1]
    heads = b.reshape(x, [*x.shape[:2], x.shape[2] // width, width])
    tables = (b.gather(table, position_ids)[:, :, None] for table in (cos, sin))
    return b.reshape(rotate(b, heads, *tables, neighbours=interleaved), x.shape)


def _rotated(b: Builder, x: Value, positions: Value, cos: Value, sin: Value, interleaved: bool) -> Value:
    return rotate(b, x, *(b.gather(table, positions)[:, None] for table in (cos, sin)), neighbours=interleaved)


@handler(onnx("RelativePositionBias", domain=MICROSOFT))
def relative_position_bias(
    b: Builder, table: Value, queries: Size, keys: Size, *, max_distance: int, is_bidirectional: bool = False
) -> Value:
    """T5's bias. The table's shape says [buckets, heads], but its elements lie head by head."""
    buckets, heads = table.shape
    if not isinstance(buckets, int):
        raise Unsupported("the number of its buckets is known only at run time", "set a fixed --input-shape")
    one_way = buckets // 2 if is_bidirectional else buckets
    behind = b.arange(queries)[:, None] - b.arange(keys)
    distances = b.clip(b.abs(behind) if is_bidirectional else behind, 0, max_distance)
    index = b.gather(b.create_const(_buckets(one_way, max_distance), INT64), distances)
    index = b.where(behind < 0, index + one_way, index) if is_bidirectional else index
    return b.gather(b.reshape(table, [heads, buckets]), index, 1)[None]


def _buckets(count: int, max_distance: int) -> list[int]:
    """Give each distance's bucket. Half of them hold one distance each, and the others grow by a constant factor."""
    limits.check_table(max_distance)
    exact = count // 2
    ratios = np.arange(exact, max_distance + 1, dtype=FLOAT32) / exact
    far = exact + np.log(ratios) / math.log(max_distance / exact) * (count - exact)
    return [*range(exact), *np.minimum(far.astype(INT64), count - 1).tolist()]
