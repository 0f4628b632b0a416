"""ONNX's attention, linear attention and rotary embedding, against its reference implementation."""

import numpy as np
import pytest

from tests.handlers.onnx.layers import check, int64
from tests.handlers.onnx.single_ops import floats

HEADS = {"q": floats(2, 4, 3, 4), "k": floats(2, 2, 5, 4, seed=1), "v": floats(2, 2, 5, 6, seed=2)}


@pytest.mark.parametrize("attributes", ["is_causal = 1", "softcap = 2.0, scale = 0.3", "left_window_size = 1"])
@pytest.mark.parametrize("stage", [1, 3])
def test_attention_with_a_past(attributes, stage):
    body = f"y, keys, values, scores = Attention<{attributes}, qk_matmul_output_mode = {stage}>(q, k, v, mask, pk, pv)"
    more = {"mask": floats(3, 7), "pk": floats(2, 2, 2, 4), "pv": floats(2, 2, 2, 6)}
    check(body, 25, dynamic=(0, 2), by_reference=True, **HEADS, **more)


def test_a_query_that_sees_no_key_gives_zeros():
    mask = np.array([[1, 0, 1, 1], [0, 0, 0, 0], [0, 1, 1, 0]], bool)
    check("y = Attention(q, k, v, mask)", 24, by_reference=True, **HEADS, mask=mask)


def test_a_mask_broadcasts_over_the_keys_in_opset_23():
    values = HEADS["v"].repeat(2, 1).mean(2, keepdims=True).repeat(3, 2)
    check("y = Attention(q, k, v, mask)", 23, want=[values], **HEADS | {"q": 0 * HEADS["q"]}, mask=floats(3, 1))


def test_padded_keys():
    body = 'y = Attention<is_causal = 1>(q, k, v, "", "", "", counts)'
    check(body, 24, dynamic=(0, 2), by_reference=True, **HEADS, counts=int64(2, 4))


def test_packed_heads():
    feeds = {"q": floats(2, 3, 8), "k": floats(2, 5, 4), "v": floats(2, 5, 6)}
    check("y = Attention<q_num_heads = 4, kv_num_heads = 2>(q, k, v)", 23, dynamic=(0, 1), by_reference=True, **feeds)


@pytest.mark.parametrize("shape", [(2, 2, 3, 6), (2, 3, 12)], ids=str)
@pytest.mark.parametrize("interleaved", [0, 1])
def test_rotary_embedding(shape, interleaved):
    body = (
        f"y = RotaryEmbedding<interleaved = {interleaved}, num_heads = 2, rotary_embedding_dim = 4>(x, cos, sin, ids)"
    )
    feeds = {"x": floats(*shape), "cos": floats(5, 2), "sin": floats(5, 2, seed=1), "ids": int64([0, 1, 2], [4, 3, 0])}
    check(body, 23, dynamic=(0, len(shape) - 2), by_reference=True, **feeds)


@pytest.mark.parametrize(
    ("results", "rule", "more"),
    [("y, state", "linear", ""), ("y, state, states", "gated_delta", ", past, decay, beta")],
)
def test_linear_attention(results, rule, more):
    body = f'{results} = LinearAttention<q_num_heads = 4, kv_num_heads = 2, update_rule = "{rule}">(q, k, v {more})'
    feeds = {"q": floats(2, 3, 8), "k": floats(2, 3, 4) / 4, "v": floats(2, 3, 6)}
    gates = {"past": floats(2, 2, 2, 3), "decay": -abs(floats(2, 3, 4)), "beta": floats(2, 3, 1)}
    check(body, 29, dynamic=(0, 1), by_reference=True, **feeds, **gates)
