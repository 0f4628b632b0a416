"""Memory, work and the file's size follow the model's size. These tests count bytes and calls, never time."""

import cProfile
import pstats
import tracemalloc

import numpy as np
import pytest

import canon
from canon import limits
from canon.ir import weights
from canon.ir.graph import Origin
from canon.primitives.conv import Conv
from tests.support.graphs import assert_same, build, onnx_runner, random_feeds
from tests.support.programs import Pir

WIDTH = 512
WEIGHT_BYTES = 4 * WIDTH * WIDTH
RNG = np.random.default_rng(0)


def numbers(*shape):
    return RNG.random(shape, np.float32) - np.float32(0.5)


def matrix(m, i):
    return m.weight(f"w{i}", numbers(WIDTH, WIDTH) / 8)


def conv(m, x, weight, groups=1):
    return m.op("conv2d", x, weight, strides=[1, 1], paddings=[0, 0], dilations=[1, 1], groups=groups)


def channel_scale(m, x, i):
    return m.op("multiply", x, m.weight(f"s{i}", numbers(WIDTH, 1, 1) + 1))


def plain(m, x, i):
    return m.op("matmul", x, matrix(m, i))


def scale_after_conv(m, x, i):
    return channel_scale(m, conv(m, x, m.weight(f"w{i}", numbers(WIDTH, WIDTH, 1, 1) / 8)), i)


def scale_before_grouped_conv(m, x, i):
    return conv(m, channel_scale(m, x, i), m.weight(f"w{i}", numbers(WIDTH, WIDTH // 2, 1, 1) / 8), groups=2)


def scale_after_matmul(m, x, i):
    return m.op("multiply", plain(m, x, i), m.weight(f"s{i}", numbers(WIDTH) + 1))


def transposed_and_reshaped(m, x, i):
    turned = m.op("transpose", m.weight(f"w{i}", numbers(WIDTH // 2, 2, WIDTH) / 8), perm=[2, 1, 0])
    return m.op("matmul", x, m.op("reshape", turned, m.ints(WIDTH, WIDTH)))


def computed(m, x, i):
    masked = m.op("multiply", m.op("tanh", matrix(m, i)), m.weight(f"s{i}", numbers(WIDTH)))
    return m.op("matmul", x, m.op("softmax", masked, axis=0))


def joined(m, x, i):
    halves = [m.weight(f"w{i}{half}", numbers(WIDTH // 2, WIDTH) / 8) for half in "ab"]
    return m.op("matmul", x, m.op("concat", m.op("0.combine", *halves), m.ints(0)))


LAYERS = [plain, scale_after_conv, scale_before_grouped_conv, scale_after_matmul, transposed_and_reshaped]
LAYERS += [computed, joined]


def stack_of(layer, depth, folder):
    m = Pir()
    x = m.input("x", [1, WIDTH, 2, 2] if "conv" in layer.__name__ else [2, WIDTH])
    for i in range(depth):
        x = m.op("tanh", layer(m, x, i))
    return m.output(x).save(folder)


def peak_bytes(function, *arguments, **options):
    tracemalloc.start()
    try:
        function(*arguments, **options)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("fp16", [False, True])
@pytest.mark.parametrize("layer", LAYERS)
def test_memory_does_not_grow_with_the_number_of_weights(layer, fp16, tmp_path):
    shallow, deep = (stack_of(layer, depth, tmp_path / str(depth)) for depth in (3, 12))
    output = tmp_path / "model.onnx"
    canon.convert(shallow, output, fp16=fp16)

    unoptimized = canon.canonicalize(canon.load(shallow))
    feeds = random_feeds(unoptimized)
    tolerance = 1e-2 if fp16 else None
    assert_same(onnx_runner(output)(feeds), canon.run(unoptimized, feeds), tolerance, tolerance)

    few, many = (peak_bytes(canon.convert, model, output, fp16=fp16) for model in (shallow, deep))
    assert many - few < WEIGHT_BYTES


def test_one_large_weight_is_scaled_and_halved_in_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr(weights, "BLOCK_ELEMENTS", 1 << 14)
    m = Pir()
    table = m.op("transpose", m.weight("w", numbers(4 * WIDTH, WIDTH)), perm=[1, 0])
    scaled = m.op("multiply", table, m.weight("s", numbers(WIDTH, 1)))
    model = m.output(m.op("matmul", m.input("x", [1, WIDTH]), scaled)).save(tmp_path / "model")
    canon.convert(model, tmp_path / "warm.onnx", fp16=True)
    assert peak_bytes(canon.convert, model, tmp_path / "model.onnx", fp16=True) < WEIGHT_BYTES


def test_a_folded_weight_has_the_bits_that_numpy_gives(tmp_path):
    m, array, scale = Pir(), numbers(2 * WIDTH, WIDTH), numbers(WIDTH)
    folded = m.op("transpose", m.op("multiply", m.weight("w", array), m.weight("s", scale)), perm=[1, 0])
    (value,) = canon.canonicalize(canon.load(m.output(folded).save(tmp_path))).outputs
    assert isinstance(value.weight, weights.LazyArray)
    assert type(value.constant) is np.ndarray
    np.testing.assert_array_equal(value.constant, (array * scale).T)


def test_a_scale_that_would_overflow_a_large_weight_is_not_folded():
    weight = np.full((WIDTH, 64, 1, 1), 1e30, np.float32)
    op = Conv(strides=(1, 1), pads=(0, 0, 0, 0), dilations=(1, 1))
    graph = build(lambda b, x: b.create_base_op(op, [x, b.create_const(weight)]) * 1e10, x="float32[1, 64, 2, 2]")
    assert canon.optimize(graph).count_ops() == 2


def constant_bytes(graph):
    return sum(node.output.weight.nbytes for node in graph.walk() if node.op.kind == "Constant")


@pytest.mark.parametrize(
    "grow",
    [
        lambda b, w: b.concat([w, w], 0),
        lambda b, w: b.concat([w, -w], 0),
        lambda b, w: b.concat([w + 1, w * 3], 0),
        lambda b, w: b.flatten(b.stack([w, w[::-1]], 1)),
        lambda b, w: b.concat([w[1:], w[:-1]], 0),
    ],
)
def test_a_chain_of_modest_folds_does_not_inflate_a_small_weight(grow):
    def model(b, x):
        w = b.create_const(np.arange(4, dtype=np.float32))
        for _ in range(24):
            w = grow(b, w)
        return x + w

    graph = build(model, x="float32[1]")
    assert constant_bytes(graph) <= 256 << 10
    assert constant_bytes(canon.optimize(graph)) <= 256 << 10


def test_many_variants_of_one_weight_are_not_all_stored():
    def model(b, x):
        w = b.create_const(numbers(128, 128))
        return [x @ (w + i) for i in range(1, 100)]

    assert constant_bytes(canon.optimize(build(model, x="float32[1, 128]"))) < 10 * 4 * 128 * 128


def test_a_long_chain_on_one_weight_still_folds_away():
    def model(b, x):
        w = b.create_const(numbers(128, 128))
        for _ in range(40):
            w = b.tanh(w + 1)
        return x @ w

    assert canon.optimize(build(model, x="float32[1, 128]")).count_ops() == 1


@pytest.mark.parametrize(
    ("op", "operands", "attributes"),
    [
        ("unbind", 0, {"axis": 0}),
        ("unstack", 0, {"axis": 0, "num": 10**7}),
        ("split_with_num", 1, {"num": 10**7}),
    ],
)
def test_a_huge_number_of_results_is_refused_before_they_are_made(op, operands, attributes, tmp_path):
    m = Pir()
    parts = m.op(op, m.input("x", [10**7]), *[m.ints(0)] * operands, **attributes)
    graph = canon.load(m.output(m.op("0.slice", parts, index=0)).save(tmp_path))
    with pytest.raises(canon.CanonError, match="10,000,000 results"):
        canon.canonicalize(graph)


def test_a_huge_tile_stays_an_op(tmp_path):
    m = Pir()
    tiled = m.op("tile", m.weight("w", numbers(4)), m.ints(10**9))
    canon.convert(m.output(m.op("add", m.input("x", [1]), tiled)).save(tmp_path / "model"), tmp_path / "model.onnx")
    assert (tmp_path / "model.onnx").stat().st_size < 1024


def test_any_op_that_is_spelt_out_without_end_is_refused(monkeypatch):
    monkeypatch.setattr(limits, "MAX_OPS_FOR_ONE", 50)
    with canon.Builder() as b:
        x = b.input("x", "float32", [1])
        for index in range(3):
            with b.at(Origin("modest", index)):
                for _ in range(50):
                    x = b.tanh(x)
        with b.at(Origin("endless", 3)), pytest.raises(canon.CanonError, match="more than 50 ops"):
            for _ in range(51):
                x = b.tanh(x)


def many_results(m, n):
    parts, total = m.op("split_with_num", m.input("x", [-1, n]), m.ints(1), num=n), m.input("h", [-1, 1])
    m.op("0.split", parts)
    results = m.ops[-1]["O"] = [{**m.ops[-1]["O"][0], "%": 10**6 + i} for i in range(n)]
    for result in results:
        total = m.op("tanh", m.op("add", total, result["%"]))
    return total


def many_picks(m, n):
    parts, total = m.op("split_with_num", m.input("x", [-1, n]), m.ints(1), num=n), m.input("h", [-1, 1])
    for i in range(n):
        total = m.op("tanh", m.op("add", total, m.op("0.slice", parts, index=i)))
    return total


def many_inputs(m, n):
    """Each dynamic size is summed away. Broadcast together, they would grow and be given up by turns."""
    total = m.input("x", [8, 8])
    for i in range(n):
        rows = m.input(f"x{i}", [-1, 8])
        total = m.op("add", total, m.op("matmul", rows, rows, transpose_x=True, transpose_y=False))
    return total


def unrolled(m, n):
    x, h = m.input("x", [-1, n]), m.input("h", [-1, 1])
    for i in range(n):
        h = m.op("tanh", m.op("add", h, m.op("slice", x, m.ints(i), m.ints(i + 1), axes=[1])))
    return h


def calls_to_convert(shape, n, folder, target):
    m = Pir()
    model = m.output(shape(m, n)).save(folder / "model")
    with cProfile.Profile() as profile:
        canon.convert(model, folder / "converted", target=target)
    return pstats.Stats(profile).total_calls


@pytest.mark.parametrize(
    ("shape", "target"), [(many_results, None), (many_picks, None), (unrolled, "npu"), (many_inputs, "npu")]
)
def test_work_is_linear_in_the_ops(shape, target, tmp_path):
    _, small, middle, large = (calls_to_convert(shape, n, tmp_path / str(n), target) for n in (20, 80, 160, 240))
    assert large - middle < 1.05 * (middle - small)


def chain_of_biases(b, n):
    x = b.input("x", "float32", [2, 8]) @ b.create_const(numbers(8, 8))
    for i in range(n):
        with b.at(Origin("add", i)):
            x = x + numbers(8)
    return x


def test_a_chain_of_rewrites_keeps_every_origin_in_linear_memory():
    def graph(n):
        with canon.Builder() as b:
            b.output("y", chain_of_biases(b, n))
        return b.graph

    (gemm,) = [node for node in canon.optimize(graph(100)).walk() if node.is_computation]
    assert gemm.absorbed == {Origin("add", i) for i in range(100)}
    assert peak_bytes(canon.optimize, graph(400)) < 5 * peak_bytes(canon.optimize, graph(100))
