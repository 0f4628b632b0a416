"""Paddle runs these ops only on a GPU, so they are held against their documented formulas."""

import numpy as np
import pytest

from canon.errors import Unsupported
from canon.handlers.paddle import attention, norms, residual_norms, transformer_blocks
from tests.support.graphs import assert_computes, build, random_feeds


def attended(q, k, v, mask=0.0, scale=None):
    """On [batch, steps, heads, width]."""
    k, v = (np.repeat(x, q.shape[2] // x.shape[2], 2) for x in (k, v))
    powers = np.exp(np.einsum("bqhd,bkhd->bhqk", q, k) * (scale or q.shape[3] ** -0.5) + mask)
    return np.einsum("bhqk,bkhd->bqhd", powers / np.maximum(powers.sum(-1, keepdims=True), 1e-30), v)


def normed(x, scale, bias):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5) * scale + bias


def check(model, formula, sizes=None, **inputs):
    graph = build(model, **{name: f"float32[{shape}]" for name, shape in inputs.items()})
    feeds = {name: array / 2 for name, array in random_feeds(graph, **sizes or {}).items()}
    assert_computes(graph, feeds, [formula(*feeds.values()).astype(np.float32)])


@pytest.mark.parametrize(("queries", "keys"), [(3, 3), (2, 5), (4, 2)])
def test_causal_flash_attention_lines_up_the_last_steps(queries, keys):
    mask = np.where(np.tri(queries, keys, keys - queries, bool), 0, -np.inf)
    check(
        lambda b, q, k, v: attention.flash_attn(b, q, k, v, None, None, causal=True),
        lambda q, k, v: attended(q, k, v, mask),
        {"queries": queries, "keys": keys},
        q="n, queries, 4, 5",
        k="n, keys, 2, 5",
        v="n, keys, 2, 5",
    )


def test_memory_efficient_attention_lines_up_the_first_steps():
    mask = np.where(np.tri(2, 4, dtype=bool), 0, -np.inf)
    check(
        lambda b, *operands: attention.memory_efficient_attention(b, *operands, *[None] * 4, causal=True, scale=0.3),
        lambda q, k, v, bias: attended(q, k, v, mask + bias, 0.3),
        q="n, 2, 2, 5",
        k="n, 4, 2, 5",
        v="n, 4, 2, 3",
        bias="n, 1, 2, 4",
    )


@pytest.mark.parametrize("before", [False, True])
def test_fused_attention(before):
    def model(b, x, scale, bias, qkv, qkv_bias, mask, out):
        operands = x, scale, bias, qkv, qkv_bias, None, mask, out, bias, scale, bias
        return transformer_blocks.fused_attention(b, *operands, pre_layer_norm=before, dropout_rate=0.25)[-1]

    def formula(x, scale, bias, qkv, qkv_bias, mask, out):
        parts = np.einsum("bse,phde->pbshd", normed(x, scale, bias) if before else x, qkv) + qkv_bias[:, None, None]
        y = x + 0.75 * (attended(*parts, mask).reshape(x.shape) @ out + bias)
        return y if before else normed(y, scale, bias)

    shapes = {"qkv": "3, 2, 3, 6", "qkv_bias": "3, 2, 3", "mask": "n, 1, t, t", "out": "6, 6"}
    check(model, formula, {"t": 4}, x="n, t, 6", scale="6", bias="6", **shapes)


@pytest.mark.parametrize("before", [False, True])
def test_fused_feedforward(before):
    def model(b, x, up, down, scale, bias):
        operands = x, None, None, up, None, down, bias, scale, bias, scale, bias
        return transformer_blocks.fused_feedforward(b, *operands, pre_layer_norm=before, act_method="relu")

    def formula(x, up, down, scale, bias):
        y = x + (np.maximum((normed(x, scale, bias) if before else x) @ up, 0) / 2 @ down + bias) / 2
        return y if before else normed(y, scale, bias)

    check(model, formula, x="n, t, 6", up="6, 4", down="4, 6", scale="6", bias="6")


def test_multihead_matmul():
    def formula(x, w, bias, mask):
        parts = np.einsum("bse,epf->pbsf", x, w) + bias[:, None, None]
        return attended(*parts.reshape(3, 3, 4, 2, 3), mask, 0.3).reshape(x.shape)

    check(
        lambda b, *operands: transformer_blocks.multihead_matmul(b, *operands, alpha=0.3, head_number=2),
        formula,
        x="n, 4, 6",
        w="6, 3, 6",
        bias="3, 6",
        mask="n, 2, 4, 4",
    )


def test_both_ops_named_rms_norm():
    def rms(x):
        return x / np.sqrt(np.square(x).mean((1, 2), keepdims=True) + 1e-5)

    check(
        lambda b, x, weight: residual_norms.rms_norm(b, x, weight, None, None, None, normalized_shape=[2, 3])[0],
        lambda x, weight: rms(x) * weight,
        x="n, 2, 3",
        weight="2, 3",
    )
    check(
        lambda b, x, y, weight: residual_norms.rms_norm(b, x, weight, y, weight, weight, begin_norm_axis=1)[0],
        lambda x, y, weight: (rms(x + y + weight.reshape(2, 3)) + 1) * weight.reshape(2, 3),
        x="n, 2, 3",
        y="n, 2, 3",
        weight="6",
    )


def test_dropout_in_training_is_refused():
    with pytest.raises(Unsupported, match="is_test"):
        build(lambda b, x: norms.dropout(b, x, None, 0.5, is_test=False), x="float32[3]")
