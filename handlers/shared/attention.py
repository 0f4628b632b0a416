"""The parts of attention. Queries, keys and values are [batch, heads, steps, width]."""

from __future__ import annotations

import math

from canon.builder import Builder
from canon.errors import InvalidOp
from canon.ir import sizes
from canon.ir.dtypes import BOOL, FLOAT64, DType
from canon.ir.graph import Value
from canon.ir.sizes import Size


def cut_into_heads(b: Builder, x: Value, heads: int) -> Value:
    """[batch, steps, heads * width] becomes [batch, steps, heads, width]."""
    if x.rank != 3 or heads < 1 or sizes.differ(x.shape[2] % heads, 0):
        raise InvalidOp(f"{x.type} cannot be cut into {heads} heads")
    return b.reshape(x, (*x.shape[:2], heads, x.shape[2] // heads))


def split_heads(b: Builder, x: Value, heads: int) -> Value:
    """[batch, steps, heads * width] becomes [batch, heads, steps, width]."""
    return b.swap_axes(cut_into_heads(b, x, heads), 1, 2)


def merge_heads(b: Builder, x: Value) -> Value:
    batch, heads, steps, width = x.shape
    return b.reshape(b.swap_axes(x, 1, 2), (batch, steps, heads * width))


def repeat_heads(b: Builder, x: Value, heads: Size) -> Value:
    """Have each head serve a run of query heads, of which there are this many in all."""
    if x.shape[1] == heads:
        return x
    if x.shape[1] == 0 or sizes.differ(heads % x.shape[1], 0):
        raise InvalidOp(f"{heads} query heads cannot share the heads of {x.type} equally")
    return b.gather(x, b.arange(heads) // (heads // x.shape[1]), 1)


def attention_scores(b: Builder, query: Value, key: Value, scale: float | None = None) -> Value:
    """The scale is 1 / sqrt(width) unless it is given."""
    factor = b.create_cast(1 / b.sqrt(b.scalar(query.shape[3], FLOAT64)), query.dtype) if scale is None else scale
    return (query * factor) @ b.swap_axes(key, 2, 3)


def soft_capped(b: Builder, scores: Value, cap: float) -> Value:
    """A cap of 0 is none."""
    return b.tanh(scores / cap) * cap if cap > 0 else scores


def as_bias(b: Builder, mask: Value, dtype: DType) -> Value:
    """Give a mask as a term of the scores. One of bools is true where a query sees a key."""
    return b.where(mask, b.scalar(0, dtype), -math.inf) if mask.dtype == BOOL else b.create_cast(mask, dtype)


def masked_softmax(b: Builder, scores: Value, bias: Value) -> Value:
    """softmax(scores + bias), in which a query that sees no key gives zeros."""
    sees = b.reduce("max", b.create_cast(bias > -math.inf, bias.dtype), [-1], keepdims=True)
    if sees.constant is not None and sees.constant.all():
        return b.create_softmax(scores + bias)
    return b.create_softmax(scores + b.where(sees > 0, bias, 0)) * sees


def pair_members(b: Builder, x: Value, *, neighbours: bool) -> list[Value]:
    """Give the first and the second of each pair on the last axis. `neighbours` are on a new axis of size 1."""
    half = x.shape[-1] // 2
    if neighbours:
        return b.split(b.reshape(x, (*x.shape[:-1], half, 2)), [1, 1], -1)
    return b.split(x, [half, half], -1)


def rotate(b: Builder, x: Value, cos: Value, sin: Value, *, neighbours: bool) -> Value:
    """Rotary embedding: turn pairs of neighbours on the last axis, or else pairs from its two halves.

    The tables have one column for each pair, and broadcast against x. What lies past their pairs stays as it is.
    """
    width = 2 * cos.shape[-1]
    turning = x if width == x.shape[-1] else x[..., :width]
    first, second = pair_members(b, turning, neighbours=neighbours)
    if neighbours:
        cos, sin = cos[..., None], sin[..., None]
    turned = b.reshape(b.concat([first * cos - second * sin, first * sin + second * cos], -1), turning.shape)
    return turned if turning is x else b.reshape(b.concat([turned, x[..., width:]], -1), x.shape)
