"""Which layers a graph becomes, and then, where ncnn is installed, that they give the interpreter's answer."""

import numpy as np
import pytest

import canon
from canon.primitives.activation import HardSwish, PRelu
from canon.primitives.conv import Conv
from canon.primitives.pool import GlobalAveragePool, MaxPool
from canon.primitives.resize import Resize
from canon.primitives.transcendental import Transcendental
from tests.support.graphs import assert_same, build, random_feeds, run_onnx
from tests.targets.ncnn.converting import assert_runs, conv, converted, layers, weight

IMAGE = "float32[n, 16, h, w]"
LINE = Conv(strides=(1,), pads=(1, 1), dilations=(1,))


def shuffle(b, x):
    return b.reshape(b.swap_axes(b.reshape(x, [x.shape[0], 2, 8, *x.shape[2:]]), 1, 2), x.shape)


def read_twice(b, x):
    y = conv(b, x, 8)
    return b.relu(y), y


@pytest.mark.parametrize(
    ("model", "wanted"),
    [
        (lambda b, x: b.create_base_op(HardSwish, [conv(b, x, 8)]), {"Convolution": 1}),
        (lambda b, x: b.sigmoid(b.relu(conv(b, x, 8))), {"Convolution": 1, "Sigmoid": 1}),
        (read_twice, {"Convolution": 1, "ReLU": 1}),
        (lambda b, x: x * b.sigmoid(x), {"Swish": 1}),
        (lambda b, x: conv(b, x + 0.7, 16, groups=16), {"ConvolutionDepthWise": 1}),
        # The shift's term in the bias would swamp the result.
        (lambda b, x: conv(b, (x - 10) * 1e4, 8), {"BinaryOp": 1, "Convolution": 1}),
        (lambda b, x: x * 0.3 + weight(b, 16, 1, 1), {"Scale": 1}),
        (lambda b, x: conv(b, x, 1, kernel=5), {"ConvolutionDepthWise": 1, "Convolution": 1}),
        (shuffle, {"ShuffleChannel": 1}),
        (
            lambda b, x: x + x * b.sigmoid(conv(b, b.create_base_op(GlobalAveragePool, [x]), 16, kernel=1)),
            {"Pooling": 1, "InnerProduct": 1, "BinaryOp": 2, "Reshape": 1},
        ),
        # The batch moves, and nothing else does.
        (lambda b, x: b.transpose(b.tanh(b.transpose(x, [1, 2, 0, 3])), [2, 0, 1, 3]), {"TanH": 1}),
    ],
)
def test_fusions(tmp_path, model, wanted):
    graph = build(model, x=IMAGE)
    path = converted(graph, tmp_path)
    assert layers(path) == wanted
    assert_runs(graph, path)


@pytest.mark.parametrize(
    ("model", "wanted"),
    [
        (lambda b, x: b.relu(x[:, 0] @ weight(b, 6, 4) + weight(b, 4)), {"InnerProduct"}),
        (lambda b, x: b.relu(x @ weight(b, 6, 4) + weight(b, 4)), {"Gemm", "ReLU"}),
        # The bias lies along the rows here.
        (lambda b, x: x @ weight(b, 6) + weight(b, 3), {"Gemm", "BinaryOp"}),
        (lambda b, x: b.relu(b.create_base_op(LINE, [x, weight(b, 4, 3, 3)])), {"Convolution"}),
        (lambda b, x: b.create_base_op(PRelu, [conv(b, x[:, None], 4), weight(b, 1)]), {"Convolution"}),
    ],
)
def test_what_a_layer_takes_in(tmp_path, model, wanted):
    graph = build(model, x="float32[1, 3, 6]")
    path = converted(graph, tmp_path)
    assert set(layers(path)) - {"Reshape", "Crop"} == wanted
    assert_runs(graph, path)


def test_a_layer_that_was_fused_early_still_takes_one_sample(tmp_path):
    graph = build(lambda b, x: b.relu(conv(b, x + 0.5, 4)), x="float32[2, 3, 5, 5]")
    options = {"enable_patterns": ["fuse_shift", "fuse_activation"], "target_options": {"batch": False}}
    assert_runs(graph, converted(graph, tmp_path, **options))


def test_any_target_can_name_the_pattern_for_attention():
    graph = build(lambda b, x: attend(b, x, joint=True), x="float32[1, w, 8]")
    fused, feeds = canon.optimize(graph, enable=["attention"]), random_feeds(graph, w=5)
    assert [node.op.kind for node in fused.ordered() if node.is_computation] == ["Attention"]
    assert_same(run_onnx(fused, feeds), canon.run(graph, feeds))


def attend(b, x, *, joint, mask=None, shares_too=False):
    tokens = x.shape[1]
    if joint:
        parts = b.transpose(b.reshape(x @ weight(b, 8, 24) + weight(b, 24), [1, tokens, 3, 2, 4]), [2, 0, 3, 1, 4])
        query, key, value = parts[0], parts[1], parts[2]
    else:
        query, key, value = (b.swap_axes(b.reshape(x @ weight(b, 8, 8), [1, tokens, 2, 4]), 1, 2) for _ in range(3))
    scores = (query * 0.7) @ b.swap_axes(key, 2, 3) * 0.5
    shares = b.create_softmax(scores if mask is None else scores + mask)
    result = b.reshape(b.swap_axes(shares @ value, 1, 2), [1, tokens, 8]) @ weight(b, 8, 8) + weight(b, 8)
    return (result, shares) if shares_too else result


@pytest.mark.parametrize("joint", [False, True])
@pytest.mark.parametrize("mask", [None, "1, 1, 1, w", "1, 2, w, w", "w, w"])
def test_attention_is_one_layer(tmp_path, joint, mask):
    masks = {"mask": f"float32[{mask}]"} if mask else {}
    graph = build(lambda b, x, mask=None: attend(b, x, joint=joint, mask=mask), x="float32[1, w, 8]", **masks)
    path = converted(graph, tmp_path, target_options={"batch": False})
    assert layers(path)["MultiHeadAttention"] == 1
    assert not {"Gemm", "MatMul", "Softmax"} & set(layers(path))
    assert_runs(graph, path)


def test_attention_whose_shares_are_read_stays_apart(tmp_path):
    graph = build(lambda b, x: attend(b, x, joint=True, shares_too=True), x="float32[1, w, 8]")
    path = converted(graph, tmp_path)
    assert "MultiHeadAttention" not in layers(path)
    assert_runs(graph, path)


@pytest.mark.parametrize(
    "model",
    [
        lambda b, x: b.reshape(b.tanh(b.swap_axes(b.reshape(x, [1, 16, -1]), 1, 2)), [1, *x.shape[2:], 16]),
        lambda b, x: x + b.arange(x.shape[3], dtype="float32") / b.scalar(x.shape[2] - 20, "float32"),
        lambda b, x: x[:, :, 1 : x.shape[2] // 2 + 1, ::-2],
        lambda b, x: b.pad(x, {2: (0, -x.shape[2] % 4), 3: (-x.shape[3] % 4, 1)}, 0.5),
        lambda b, x: b.tile(x[:, :2], [1, 1, 2, 1]),
        lambda b, x: b.arg_reduce("min", b.round(x), 3),
    ],
)
def test_one_file_serves_every_size(tmp_path, model):
    graph = build(model, x="float32[1, 16, h, w]")
    assert_runs(graph, converted(graph, tmp_path))


@pytest.mark.parametrize("spread", [(2, 2, 1, 1), (2, 1, 3, 1)])
def test_broadcasting_over_five_axes(tmp_path, spread):
    graph = build(lambda b, x: b.flatten(b.reshape(x, [-1, 2, 2, 3, 3]) * weight(b, *spread)), x="float32[h, 36]")
    assert_runs(graph, converted(graph, tmp_path, target_options={"batch": False}))


@pytest.mark.parametrize("coordinates", ["half_pixel", "half_pixel_or_edge", "align_corners"])
def test_resizing_from_and_to_one_pixel(tmp_path, coordinates):
    op = Resize(mode="linear", coordinates=coordinates)
    graph = build(
        lambda b, x, y: b.create_base_op(op, [x, b.size_tensor(y.shape[2:])]), x=IMAGE, y="float32[n, 1, p, q]"
    )
    sizes = [dict(zip("hwpq", each, strict=True)) for each in [(1, 1, 3, 4), (1, 5, 3, 1), (4, 3, 1, 1), (3, 4, 7, 5)]]
    assert_runs(graph, converted(graph, tmp_path), *(random_feeds(graph, n=1, **each) for each in sizes))


def test_pooling_an_image_that_is_smaller_than_the_window(tmp_path):
    graph = build(lambda b, x: b.create_base_op(MaxPool, [x], kernel=(2, 2), strides=(2, 2), pads=(0,) * 4), x=IMAGE)
    assert_runs(graph, converted(graph, tmp_path), random_feeds(graph, n=1, h=1, w=6))


@pytest.mark.parametrize(
    "model",
    [
        lambda b, x: 1 / x,
        lambda b, x: b.log(x),
        lambda b, x: b.where(x > 0, b.sqrt(x), -np.inf),
        lambda b, x: b.where(x > 0, b.relu(x), 3),
        lambda b, x: b.clip(x, -9, 9) ** 1.5,
        lambda b, x: x**3,
        lambda b, x: b.floor(b.clip(x, -99, 99) / 41),
        lambda b, x: x <= np.inf,
        lambda b, x: b.exp(x + 88.5),
        lambda b, x: b.create_base_op(Transcendental, [x - 1.01], name="acos"),
    ],
)
def test_zeros_and_infinities(tmp_path, model):
    graph = build(model, x="float32[1, 32]")
    x = np.array([[0, 1, -2, 41, -82, 0.25, np.inf, -np.inf] * 4], "float32")
    assert_runs(graph, converted(graph, tmp_path), {"x": x})


def test_nan_equals_nothing_and_is_chosen_whole(tmp_path):
    graph = build(
        lambda b, x: (b.equal(x, x), b.where(b.equal(x, x), x, 7), b.where(x < 0, 0, x), 2 / x), x="float32[1, 32]"
    )
    assert_runs(graph, converted(graph, tmp_path), {"x": np.array([[np.nan, np.inf, -np.inf, 1] * 8], "float32")})


def test_a_gate_keeps_the_last_digit_where_that_is_rounded(tmp_path):
    graph = build(lambda b, x, gate: b.floor(x + x * gate), x="float32[1, 4, 8, 8]", gate="float32[1, 4, 1, 1]")
    x, gate = np.arange(256, dtype="float32") * 10, np.array([-0.1, -0.3, 0.3, -0.6], "float32")
    feeds = {"x": x.reshape(1, 4, 8, 8), "gate": gate.reshape(1, 4, 1, 1)}
    assert_runs(graph, converted(graph, tmp_path), feeds, rtol=0, atol=0)


@pytest.mark.parametrize("options", [{"optimize": False}, {"disable_patterns": ["one_channel_by_depthwise"]}])
def test_a_speedup_can_be_switched_off(tmp_path, options):
    graph = build(lambda b, x: conv(b, x, 1, kernel=5), x=IMAGE)
    assert layers(converted(graph, tmp_path, **options)) == {"Convolution": 1}


def test_a_cubic_resize_of_a_padded_image(tmp_path):
    op = Resize(mode="cubic", coordinates="half_pixel")
    graph = build(
        lambda b, x: b.create_base_op(op, [b.pad(x, {2: (2, 2), 3: (1, 2)}, 0), b.size_tensor([1, 5])]), x=IMAGE
    )
    assert_runs(graph, converted(graph, tmp_path))


def test_a_number_is_clipped_to_a_size(tmp_path):
    graph = build(lambda b, x: b.gather(x, b.clip(b.create_const([6]), 0, x.shape[3] - 1), 3), x=IMAGE)
    assert_runs(graph, converted(graph, tmp_path))


def test_ids_reach_a_large_table_as_they_are(tmp_path):
    graph = build(lambda b, ids: b.gather(weight(b, 5000, 16), ids), ids="int64[1, w]")
    path = converted(graph, tmp_path)
    assert layers(path) == {"Embed": 1}
    assert_runs(graph, path, {"ids": np.array([[0, 4999, 2049]])})


def test_positions_stay_exact_where_ncnn_computes_in_16_bits(tmp_path):
    ncnn = pytest.importorskip("ncnn")
    graph = build(lambda b, x: b.arg_reduce("max", b.relu(x), 2), x="float32[1, 4, 3072]")
    path, net, x = converted(graph, tmp_path), ncnn.Net(), np.zeros((4, 3072), "float32")
    x[range(4), [3071, 2049, 1027, 1]] = 1
    net.opt.use_bf16_storage, net.opt.use_fp16_storage = True, False
    assert net.load_param(str(path)) == net.load_model(str(path.with_suffix(".bin"))) == 0
    with net.create_extractor() as extractor:
        extractor.input("x", ncnn.Mat(x).clone())
        np.testing.assert_array_equal(np.array(extractor.extract("out0")[1]), canon.run(graph, {"x": x[None]})[0][0])
