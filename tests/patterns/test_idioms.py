"""What exporters write for lookups, attention, recurrent cells and channels-last layers."""

import math

import numpy as np
import pytest

import canon
from canon.handlers.shared.attention import as_bias, masked_softmax, merge_heads, split_heads
from canon.primitives.linalg import MatMul
from canon.primitives.shape import ShapeOf
from tests.patterns.checks import assert_declines, assert_equivalent, assert_fires, conv, weights
from tests.support.graphs import assert_same, build, kinds

TABLE = weights(6, 4) - 1
FIRST, LAST = (0, 3, 1, 2), (0, 2, 3, 1)
IMAGE = "float32[n, 3, 8, 8]"


def one_hot(b, index, positions=range(6)):
    return b.create_cast(b.equal(index[..., None], np.array(positions, index.dtype)), "float32")


def test_one_hot_to_gather():
    graph = build(lambda b, index: b.tanh(one_hot(b, index) @ TABLE + weights(4)), index="int32[n]")
    after, feeds = canon.optimize(graph), {"index": np.int32([0, 5, 6, -1, -6, 2**31 - 1, -(2**31)])}
    assert kinds(after) == ["Clip", "Add", "Gather"]
    assert_same(canon.run(after, feeds), canon.run(graph, feeds))


@pytest.mark.parametrize(
    "model",
    [
        lambda b, index: one_hot(b, index, range(1, 7)) @ TABLE,
        lambda b, index: one_hot(b, index, [0, 1, 2, 4, 3, 5]) @ TABLE,
        lambda b, index: one_hot(b, b.create_cast(index, "float32") / 2) @ TABLE,
        lambda b, index: one_hot(b, index) @ np.full_like(TABLE, np.inf),
    ],
)
def test_what_only_looks_like_a_lookup(model):
    assert_declines("one_hot_to_gather", model, index="int64[n]")


@pytest.mark.parametrize(
    "model",
    [
        lambda b, index: b.gather(b.create_const(TABLE), index) + weights(6, 4),
        lambda b, index: b.gather(b.create_const(TABLE.T), index, 1) + weights(6),
        lambda b, index: b.floor(b.tanh(b.gather(b.create_const(TABLE), index))),
    ],
)
def test_what_a_table_cannot_take_in(model):
    assert_declines("compute_on_table", model, index="int64[6]")


def by_flat_index(b, x, stride=None, start=0):
    rows, columns = x.shape
    index = (b.arange(rows) * (stride or columns))[:, None, None] + b.arange(start, columns + start)[None, None]
    return b.gather(b.flatten(x), index)


def by_coordinates(b, x, order=1):
    grids = b.arange(x.shape[0])[:, None, None], b.arange(x.shape[1])[None, None]
    return b.gather_nd(x, b.stack([b.expand(grid, (x.shape[0], 1, x.shape[1])) for grid in grids][::order], -1))


@pytest.mark.parametrize("model", [by_flat_index, by_coordinates])
@pytest.mark.parametrize("x", ["float32[n, m]", "float32[1, 5]", "float32[2, 5]"])
def test_gather_in_order(model, x):
    before = build(model, x=x)
    after = canon.optimize(before)
    assert kinds(after) in (["Unsqueeze"], ["Reshape"])
    assert_equivalent(before, after)


@pytest.mark.parametrize(
    "model",
    [
        lambda b, x: by_flat_index(b, x, stride=1),
        lambda b, x: by_flat_index(b, x, start=-1),
        lambda b, x: by_coordinates(b, x, order=-1),
        lambda b, x: b.gather(x, b.arange(x.shape[0] - 1)),
    ],
)
@pytest.mark.parametrize("x", ["float32[n, n]", "float32[4, 4]"])
def test_gathers_out_of_order(model, x):
    assert_declines("gather_in_order", model, x=x)


def test_a_mask_that_hides_nothing_goes():
    def model(b, x):
        return x + b.where(b.create_const(np.ones((80, 80), bool)), b.scalar(0, x.dtype), -1e9)

    assert_fires("simplify_where", model, "", x="float32[n, 80, 80]")


def test_merge_product_scales():
    inputs = {"q": "float32[n, 3, 4]", "k": "float32[n, 4, 3]"}
    assert_fires("merge_product_scales", lambda b, q, k: (q * 0.3) @ (k / 3), "Mul MatMul", **inputs)
    assert_declines("merge_product_scales", lambda b, q, k: (q * 1e30) @ (k * 1e30), "overflow", **inputs)
    assert_declines("merge_product_scales", lambda b, q, k: (q * weights(4)) @ (k * 0.3), **inputs)
    assert_declines("merge_product_scales", lambda b, q, k: b.floor((q * 0.3) @ (k * 0.3)), "last digit", **inputs)


def test_scales_go_into_a_layer():
    inputs = {"x": "float32[n, 3, 6]", "k": "float32[n, 4, 4]"}
    assert_fires("scale_into_matmul", lambda b, x, k: (x @ TABLE) @ k / 3, "MatMul MatMul", **inputs)
    assert_fires("scale_into_matmul", lambda b, x, k: (x @ TABLE + 1) * weights(4), "MatMul Add", **inputs)
    assert_declines("scale_into_matmul", lambda b, x, k: (x @ TABLE) @ k * weights(4), **inputs)
    assert_declines("scale_into_matmul", lambda b, x, k: (x @ TABLE) * weights(3, 1), **inputs)


def test_gate_after_product():
    def model(b, x, v, seen):
        return (b.create_softmax(x) * b.create_cast(seen, x.dtype)) @ v

    inputs = {"x": "float32[n, 3, 3]", "v": "float32[n, 3, 3]"}
    assert_fires("gate_after_product", model, "Softmax Cast MatMul Mul", **inputs, seen="bool[n, 3, 1]")
    assert_declines("gate_after_product", model, **inputs, seen="bool[n, 1, 3]")


def keys_turned(b, x, back=(2, 3)):
    batch, heads, tokens, depth = x.shape
    return b.reshape(b.swap_axes(b.reshape(x, (batch * heads, tokens, depth)), 1, 2), (*back, depth, tokens))


def test_reshapes_around_transpose():
    assert_fires("reshapes_around_transpose", keys_turned, "Transpose", x="float32[2, 3, n, 4]")
    assert_declines("reshapes_around_transpose", lambda b, x: keys_turned(b, x, (3, 2)), x="float32[2, 3, n, 4]")


@pytest.mark.parametrize(("middle", "fires"), [((5, 12, 2), True), ((5, 3, 8), True), ((5, 4, 6), False)])
def test_transposes_around_reshape(middle, fires):
    def model(b, x):
        return b.transpose(b.reshape(b.transpose(x, (3, 1, 2, 0)), middle), (1, 0, 2))

    if fires:
        assert_fires("transposes_around_reshape", model, "Transpose Reshape", x="float32[2, 3, 4, 5]")
    else:
        assert_declines("transposes_around_reshape", model, x="float32[2, 3, 4, 5]")


def channels_last_conv(b, x, **options):
    return b.transpose(conv(b, b.transpose(x, FIRST), **options), LAST)


def excited(b, x):
    gate = b.sigmoid(b.reduce("mean", x, (1, 2)) @ (weights(6, 6) - 1))
    return x * gate[:, None, None]


@pytest.mark.parametrize(
    ("between", "result"),
    [
        (lambda b, x: b.pad(b.relu(x), {1: (0, 1), 2: (2, 0)}), "Relu"),
        (lambda b, x: b.pad(x, {1: (0, 1), 3: (0, 2)}, mode="edge"), "Pad"),
        (lambda b, x: x[:, 1:, :, :4], "Slice"),
        (lambda b, x: b.mul(*b.split(x, [3, 3], 3)), "Split Mul"),
        (lambda b, x: x - b.reduce("max", x, (1, 2), keepdims=True), "Reduce Sub"),
        (lambda b, x: x + channels_last_conv(b, b.pad(x, {1: (1, 1), 2: (1, 1)})), "Conv Add"),
        (excited, "Reduce MatMul Sigmoid Unsqueeze Mul"),
    ],
)
def test_transposes_between_layers_cancel(between, result):
    def model(b, x):
        return conv(b, b.transpose(between(b, b.transpose(conv(b, x), LAST)), FIRST))

    assert_fires("sink_transpose", model, f"Conv {result} Conv", x=IMAGE)


def test_a_transpose_ends_at_pooling():
    def model(b, x):
        return b.reduce("mean", b.relu(b.transpose(conv(b, x), LAST) + weights(6)), (1, 2))

    assert_fires("sink_transpose", model, "Conv Relu Reduce", x=IMAGE)


def test_a_bias_reaches_its_layer_past_a_squeeze():
    def model(b, x, shape=(6, 1)):
        return b.squeeze(conv(b, x), [3]) + weights(*shape)

    assert_fires("step_before_squeeze", model, "Conv Squeeze", x="float32[n, 3, 8, 3]")
    assert_declines("step_before_squeeze", lambda b, x: model(b, x, (6,)), x="float32[n, 3, 8, 3]")


def test_a_bias_reaches_its_layer_past_a_reshape():
    def model(b, x, shape=(2, 2)):
        return b.reshape(b.reshape(x, (-1, 6)) @ TABLE, (x.shape[0], 2, 2, 2)) + weights(*shape)

    assert_fires("step_before_reshape", model, "Reshape Gemm Reshape", x="float32[n, 2, 6]")
    for shape in [(2,), (2, 2, 1), (2, 1, 2)]:
        assert_declines("step_before_reshape", lambda b, x, shape=shape: model(b, x, shape), x="float32[n, 2, 6]")


def test_softmax_by_rows():
    def model(b, q, k, axis=2):
        scores = b.transpose(k, (0, 2, 1, 3)) @ b.transpose(q, (0, 2, 3, 1))
        return b.swap_axes(b.create_softmax(scores, axis), 2, 3)

    inputs = {"q": "float32[n, 5, 2, 4]", "k": "float32[n, 3, 2, 4]"}
    assert_fires("softmax_by_rows", model, "Transpose Transpose MatMul Softmax", **inputs)
    assert_declines("softmax_by_rows", lambda b, q, k: model(b, q, k, 3), **inputs)


def test_a_product_is_not_taken_for_its_shape_alone():
    def model(b, x, y):
        return b.create_base_op(ShapeOf, [b.swap_axes(x @ y, 0, 1)])

    before = build(model, x="float32[n, 3]", y="float32[3, m]")
    after = canon.optimize(before)
    assert set(kinds(after)) == {"ShapeOf", "Gather", "Concat"}
    assert_same(canon.run(after, {"x": weights(2, 3), "y": weights(3, 5)}), [np.int64([5, 2])])


def recurrent(b, x, state, step=1):
    def trip(index, state):
        following = index + step
        mixed = b.gather(x, index) @ TABLE + state @ (weights(4, 4) - 1)
        return [following < x.shape[0], following, b.tanh(mixed)]

    return b.loop(b.less(b.scalar(0, "int64"), x.shape[0]), [b.scalar(0, "int64"), state], trip)[1]


def test_project_before_loop():
    inputs = {"x": "float32[n, 2, 6]", "state": "float32[2, 4]"}
    before = build(recurrent, **inputs)
    after = canon.optimize(before)
    assert [node.output.rank for node in after.ordered() if node.op == MatMul()] == [3]
    assert_equivalent(before, after)
    assert_declines("project_before_loop", lambda b, x, state: recurrent(b, x, state, step=8), **inputs)


def linear(b, x, seed, as_gemm):
    matrix, bias = b.create_const(weights(8, 8, seed=seed) - 1), b.create_const(weights(8, seed=seed))
    if as_gemm:
        return b.reshape(b.create_gemm(b.reshape(x, (-1, 8)), matrix, bias, transpose_y=True), x.shape)
    return x @ matrix + bias


def attending(b, x, seen, masked=lambda b, scores, seen: scores, as_gemm=False, heads=(1, 2), joined=(1, 0, 2)):
    q, k, v = (b.reshape(linear(b, x, seed, as_gemm), (5, 2, 4)) for seed in range(3))
    q, k, v = (b.reshape(b.swap_axes(y, 0, 1), (*heads, 5, 4)) for y in (q, k, v))
    shares = b.create_softmax(masked(b, q @ b.swap_axes(k, -1, -2) / 3, seen))
    mixed = b.transpose(b.reshape(shares @ v, (2, 5, 4)), joined)
    return linear(b, b.reshape(mixed, x.shape), 3, as_gemm)


def fused(model, x="float32[1, 5, 8]"):
    before = build(model, x=x, seen="bool[5, 5]")
    after = canon.optimize(canon.optimize(before), enable=["attention"])
    assert_equivalent(before, after)
    return "Attention" in kinds(after)


@pytest.mark.parametrize(
    "change",
    [
        {},
        {"as_gemm": True},
        {"heads": (2,)},
        {"masked": lambda b, scores, seen: b.where(seen, scores, float(np.finfo("float32").min))},
        {"masked": lambda b, scores, seen: b.where(seen, -1e38, scores + weights(2, 5, 5))},
    ],
)
@pytest.mark.parametrize("x", ["float32[1, 5, 8]", "float32[5, 1, 8]"])
def test_attention(change, x):
    assert fused(lambda b, x, seen: attending(b, x, seen, **change), x)


@pytest.mark.parametrize(
    "change",
    [
        {"joined": (1, 2, 0)},
        {"joined": (0, 1, 2)},
        # A row that is hidden whole has equal scores, which a sum would not give it.
        {"masked": lambda b, scores, seen: b.where(seen, scores, -1e4)},
    ],
)
def test_what_only_looks_like_attention(change):
    assert not fused(lambda b, x, seen: attending(b, x, seen, **change))


def test_attention_that_gives_zero_for_a_hidden_row():
    def model(b, x, seen):
        q, k, v = (split_heads(b, linear(b, x, seed, False), 2) for seed in range(3))
        bias = as_bias(b, seen & b.create_const(np.tri(5, k=-1, dtype=bool)), x.dtype)
        shares = masked_softmax(b, q @ b.swap_axes(k, 2, 3) / math.sqrt(3), bias)
        return linear(b, merge_heads(b, shares @ v), 3, False)

    assert fused(model)
