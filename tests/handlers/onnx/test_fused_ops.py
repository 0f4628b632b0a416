"""The ops that onnxruntime's optimizers write, against its kernels. Those that only a GPU has go against numpy."""

import math

import numpy as np
import pytest

from canon.errors import CompileError
from tests.support.onnx_models import canonical
from tests.support.onnx_ops import check, codes, floats, one_op

MS = "com.microsoft."
X, Y, BIAS = floats(2, 5, 8), floats(2, 5, 8, seed=1), floats(8)
SCALE = floats(8, seed=1)
IMAGE, KERNEL = floats(2, 3, 6, 6), floats(4, 3, 3, 3)
IDS, MASK = codes("int32", 2, 5, high=7), np.array([[1, 1, 1, 0, 0], [1, 1, 1, 1, 1]], "int32")
SUM = {"results": ["y", "", "", "sum"], "fed": 2}


def int32(*numbers):
    return np.array(numbers, "int32")


@pytest.mark.parametrize(
    ("op", "operands", "attributes"),
    [
        ("Gelu", [X], {}),
        ("BiasGelu", [X, BIAS], {}),
        ("FastGelu", [X], {}),
        ("FastGelu", [X, BIAS], {}),
        ("QuickGelu", [X], {}),
        ("QuickGelu", [X], {"alpha": 1.0}),
        ("FusedMatMul", [X, Y], {"transB": 1, "alpha": 0.5, "fed": 2}),
        ("FusedMatMul", [X, floats(2, 5, 3)], {"transA": 1}),
        ("FusedMatMul", [floats(4, 2, 3, 5), floats(6, 2, 3, 5)], {"transBatchA": 1, "transBatchB": 1, "transB": 1}),
        ("FusedGemm", [X[0], Y[0], floats(5)], {"transB": 1, "activation": "Relu"}),
        ("FusedGemm", [X[0], Y[0].T], {"activation": "HardSigmoid", "activation_alpha": 0.1, "activation_beta": 0.4}),
        ("FusedConv", [IMAGE, KERNEL], {"activation": "Clip", "activation_params": [-1.0, 2.0], "pads": [1] * 4}),
        ("FusedConv", [IMAGE, KERNEL, floats(4), floats(2, 4, 4, 4)], {"activation": "Tanh"}),
        ("NhwcMaxPool", [codes("uint8", 2, 6, 6, 3)], {"kernel_shape": [3, 2], "strides": [2, 2]}),
        ("SkipLayerNormalization", [X, Y, SCALE], {"fed": 2}),
        ("SkipLayerNormalization", [X, Y[0], SCALE, BIAS, floats(8, seed=2)], {**SUM, "epsilon": 0.1}),
        ("SkipSimplifiedLayerNormalization", [X, Y, SCALE, BIAS], SUM),
        ("EmbedLayerNormalization", [IDS, None, floats(7, 8), floats(6, 8), None, SCALE, BIAS], {"results": 2}),
        (
            "EmbedLayerNormalization",
            [IDS, IDS % 2, floats(7, 8), floats(6, 8), floats(2, 8), SCALE, BIAS, MASK, IDS[:1] % 6],
            {"results": 3, "fed": 2},
        ),
    ],
)
def test_against_the_kernel(op, operands, attributes):
    check(MS + op, *operands, **attributes)


@pytest.mark.parametrize("op", ["LayerNormalization", "SimplifiedLayerNormalization"])
def test_norms_in_the_default_domain(op):
    check(op, X, floats(5, 8), axis=1, epsilon=0.1, opset=12)


def test_quantized_embeddings():
    tables = [codes("uint8", *shape) for shape in [(7, 8), (6, 8), (2, 8), (8,), (8,)]]
    steps, zeros = np.float32([0.1, 0.2, 0.3, 0.01, 0.02]), np.uint8([1, 120, 33, 4, 250])
    check(f"{MS}QEmbedLayerNormalization", IDS, IDS % 2, *tables, MASK, *steps, *zeros, results=2)


def gelu(x):
    return (x * (1 + np.vectorize(math.erf)(x / 2**0.5)) / 2).astype("float32")


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def test_sums_and_gates():
    check(f"{MS}BiasAdd", X, BIAS, Y, want=[X + BIAS + Y])
    check(f"{MS}BiasSplitGelu", X, BIAS, want=[(X + BIAS)[..., :4] * gelu((X + BIAS)[..., 4:])])
    check(f"{MS}BiasSoftmax", X, Y[:, :1], axis=2, is_inner_broadcast=1, want=[softmax(X + Y[:, :1])])
    check(f"{MS}BiasSoftmax", X, Y[0], axis=2, is_inner_broadcast=0, want=[softmax(X + Y[0])])


def test_group_norm():
    x, skip = floats(2, 3, 3, 8), floats(2, 8)
    total = x + skip[:, None, None]
    groups = total.reshape(2, 9, 2, 4)
    y = (groups - groups.mean((1, 3), keepdims=True)) / np.sqrt(groups.var((1, 3), keepdims=True) + 1e-5)
    y = y.reshape(x.shape) * SCALE + BIAS
    check(f"{MS}GroupNorm", total, SCALE, BIAS, groups=2, activation=1, want=[y / (1 + np.exp(-y))])
    check(f"{MS}SkipGroupNorm", x, SCALE, BIAS, skip, groups=2, activation=0, results=2, want=[y, total])


@pytest.mark.parametrize(
    ("is_bidirectional", "first_row", "last_row"),
    [(1, [0, 5, 6, 6, 6, 7, 7], [3, 3, 2, 2, 2, 1, 0]), (0, [0] * 7, [5, 4, 4, 3, 2, 1, 0])],
)
def test_relative_positions(is_bidirectional, first_row, last_row):
    table = np.arange(16, dtype="float32").reshape(8, 2)
    lengths = np.array(7), np.array(7)
    model, _ = one_op(
        f"{MS}RelativePositionBias", table, *lengths, fed=0, max_distance=10, is_bidirectional=is_bidirectional
    )
    bias = canonical(model).outputs[0].constant
    assert bias[0, 0, [0, -1]].tolist() == [first_row, last_row]
    assert (bias[0, 1] == bias[0, 0] + 8).all()


MASKS = {
    "none": None,
    "ends": int32(3, 5),
    "ends_and_starts": int32(4, 5, 0, 2),
    "keys": MASK,
    "left_padding": MASK[:, ::-1],
    "pairs": codes("int32", 2, 5, 5, high=2) | np.eye(5, dtype="int32"),
}


@pytest.mark.parametrize("mask", MASKS)
@pytest.mark.parametrize("causal", [0, 1])
def test_attention_masks(mask, causal):
    # A query that sees only masked keys has scores near -10,000, which keep few digits.
    tolerance = 2e-3 if causal and mask in ("left_padding", "ends_and_starts") else None
    operands = X, floats(8, 24) / 3, floats(24), MASKS[mask]
    check(f"{MS}Attention", *operands, num_heads=2, unidirectional=causal, tolerance=tolerance)


def test_attention_with_a_past_a_bias_or_other_widths():
    weights, past = (floats(8, 24) / 3, floats(24)), floats(2, 2, 2, 3, 4)
    for x in (X, X[:, :1]):
        check(f"{MS}Attention", x, *weights, None, past, num_heads=2, unidirectional=1, results=2, fed=5)
    check(f"{MS}Attention", X, *weights, MASK, None, floats(1, 2, 5, 5), num_heads=2, mask_filter_value=-2.0)
    check(f"{MS}Attention", X, *weights, num_heads=2, qkv_hidden_sizes=[6, 6, 12], scale=0.3)


def test_quantized_attention():
    weight, scales = codes("int8", 8, 24, low=-64, high=64), (np.float32(0.02), np.abs(floats(24)) / 99)
    operands = codes("uint8", 2, 5, 8), weight, floats(24), *scales, MASK, np.uint8(128), np.zeros(24, "int8")
    check(f"{MS}QAttention", *operands, num_heads=2)


KEYS, VALUES = floats(2, 3, 8), floats(2, 3, 8, seed=1)
PAST = floats(2, 2, 4, 4), floats(2, 2, 4, 4, seed=1)


@pytest.mark.parametrize(
    ("operands", "attributes"),
    [
        ([X, KEYS, floats(2, 3, 6), floats(22)], {}),
        ([X, KEYS, VALUES, None, MASK[:, 1:4], floats(2, 1, 5, 3)], {"scale": 0.2}),
        ([X, KEYS, VALUES, None, int32(1, 3)], {}),
        ([X, *PAST, floats(24)], {}),
        ([X, Y, Y], {"unidirectional": 1}),
        ([X, Y, Y, floats(24), None, None, *PAST], {"unidirectional": 1, "results": 3}),
        ([X[:, :1], Y[:, :1], Y[:, :1], None, None, None, *PAST], {"unidirectional": 1, "results": 3}),
    ],
)
def test_multi_head_attention(operands, attributes):
    check(f"{MS}MultiHeadAttention", *operands, num_heads=2, fed=8, **attributes)


def test_packed_heads():
    parts = [floats(2, 5, 2, 4, seed=seed) for seed in range(3)]
    query, key, value = (part.swapaxes(1, 2) for part in parts)
    want = [(softmax(query @ key.swapaxes(2, 3) / 2) @ value).swapaxes(1, 2).reshape(2, 5, 8)]
    check(f"{MS}MultiHeadAttention", np.stack(parts, 3), num_heads=2, want=want)
    check(f"{MS}MultiHeadAttention", parts[0].reshape(2, 5, 8), np.stack(parts[1:], 3), num_heads=2, want=want)


TABLES = np.cos(floats(12, 8)), np.sin(floats(12, 8))


@pytest.mark.parametrize(("steps", "room", "lengths"), [(4, 0, [4, 4]), (1, 5, [6, 6]), (1, 5, [3, 6]), (3, 4, [7])])
@pytest.mark.parametrize(
    "attributes",
    [
        {},
        {"do_rotary": 1, "local_window_size": 2, "softcap": 1.5},
        {"do_rotary": 1, "rotary_interleaved": 1, "smooth_softmax": 1, "scale": 0.1},
    ],
)
def test_group_query_attention(steps, room, lengths, attributes):
    batch = len(lengths)
    new = [floats(batch, steps, width, seed=seed) for seed, width in enumerate([64, 32, 32])]
    past = [floats(batch, 2, room, 16, seed=seed) for seed in range(2)]
    rest = *past, int32(*lengths) - 1, np.int32(max(lengths)), *(TABLES if "do_rotary" in attributes else ())
    for given in (new, [np.concatenate(new, 2), None, None]):
        check(f"{MS}GroupQueryAttention", *given, *rest, num_heads=4, kv_num_heads=2, results=3, fed=7, **attributes)


def test_group_query_attention_with_positions_a_bias_and_sinks():
    new = [floats(2, 1, width, seed=seed) for seed, width in enumerate([64, 32, 32])]
    past = [floats(2, 2, 5, 16, seed=seed) for seed in range(2)]
    rest = int32(5, 5), np.int32(6), *TABLES, np.array([[7], [2]]), floats(2, 1, 1, 6), floats(4)
    check(f"{MS}GroupQueryAttention", *new, *past, *rest, num_heads=4, kv_num_heads=2, do_rotary=1, results=3, fed=7)


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize(
    ("shape", "positions", "attributes"),
    [
        ((2, 5, 32), np.array([3]), {}),
        ((2, 3, 5, 16), codes("int64", 2, 5, high=12), {}),
        ((2, 5, 48), codes("int64", 2, 5, high=12), {"num_heads": 2, "rotary_embedding_dim": 16}),
    ],
)
def test_rotary_embedding(shape, positions, attributes, interleaved):
    check(f"{MS}RotaryEmbedding", floats(*shape), positions, *TABLES, interleaved=interleaved, fed=2, **attributes)


def test_the_layout_of_one_processor_is_refused():
    with pytest.raises(CompileError, match="ORT_ENABLE_EXTENDED"):
        canonical(one_op(f"{MS}nchwc.ReorderInput", IMAGE, channels_last=0)[0])
