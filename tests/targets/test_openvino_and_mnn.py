import numpy as np
import pytest

import canon
from canon.errors import CompileError
from canon.formats.onnx.writer import OnnxWriter
from canon.primitives.activation import Gelu, HardSigmoid, LeakyRelu
from canon.primitives.conv import Conv
from canon.primitives.quantize import Dequantize, Quantize
from canon.runtimes.isolation import Isolated
from canon.runtimes.mnn import Mnn
from canon.runtimes.openvino import OpenVino
from tests.support.graphs import assert_same, build, conv, kinds
from tests.sweep.drawn import draw_graph, judge_graph
from tests.sweep.judging import Judge
from tests.sweep.needed import outcome as outcome_on
from tests.targets import onnx_witnesses
from tests.targets.faults import FAULTS, LOOPS_AND_SETS, floats, traced, weight
from tests.targets.fitting import fitted
from tests.targets.narrow_witnesses import CASES, attention, equal_overlaps
from tests.targets.quantized import quantized_conv

RUNTIMES = {"openvino": OpenVino, "mnn": Mnn}
GRAPHS = FAULTS | LOOPS_AND_SETS


@pytest.fixture(scope="module", params=RUNTIMES)
def target(request):
    return request.param


@pytest.fixture(scope="module")
def judge(target):
    if not RUNTIMES[target].is_installed():  # Importing OpenVINO here would start its telemetry.
        pytest.skip(f"{target} is not installed")
    with Judge(target, target_options={"narrow": True}) as judge:
        yield judge


def is_refused(name, target):
    return (name, target) == ("unique rows", "mnn")


@pytest.mark.parametrize("name", GRAPHS)
def test_a_workaround_keeps_the_meaning(name, target, tmp_path):
    graph, feeds = traced(*GRAPHS[name])
    if is_refused(name, target):
        with pytest.raises(CompileError, match="MNN has no Unique"):
            fitted(graph, tmp_path, target, narrow=True)
    else:
        fitted(graph, tmp_path, target, narrow=True).assert_unchanged(feeds)


@pytest.mark.parametrize("name", GRAPHS)
def test_a_fault_is_avoided(name, target, judge):
    graph, feeds = traced(*GRAPHS[name])
    outcome, detail = judge_graph(judge, graph, [feeds])
    assert outcome == ("refused" if is_refused(name, target) else "pass"), detail


@pytest.mark.parametrize("name", CASES)
def test_a_witness_of_either_runtime_gives_the_right_answer_on_both(name, judge):
    assert judge_graph(judge, *CASES[name]()) == ("pass", "")


@pytest.mark.parametrize("name", onnx_witnesses.CASES)
def test_an_onnx_witness_gives_the_right_answer_on_both(name, judge):
    assert judge_graph(judge, *onnx_witnesses.CASES[name]()) == ("pass", "")


@pytest.mark.parametrize("rounding", ["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"])
@pytest.mark.parametrize("coordinates", ["asymmetric", "half_pixel", "align_corners"])
def test_nearest_takes_the_pixels_of_onnx_at_dynamic_sizes(coordinates, rounding, judge):
    assert judge_graph(judge, *onnx_witnesses.nearest_like_another(f"{coordinates} {rounding}")) == ("pass", "")


def test_openvino_sums_no_terms_to_zero():
    with Judge.or_skip("openvino") as judge:
        assert judge_graph(judge, *onnx_witnesses.product_of_no_terms()) == ("pass", "")


def test_openvino_gathers_by_the_result_of_a_branch(single_ops):
    with Judge.or_skip("openvino") as judge:
        assert judge(single_ops / "ops" / "generate_proposals.pixel_offset_min_size.pir") == ("pass", "")


@pytest.mark.parametrize(
    "case",
    [
        "tests.targets.faults:FAULTS comparisons",
        "tests.targets.faults:FAULTS where that broadcasts",
        "tests.targets.narrow_witnesses:large_constant",
    ],
)
def test_mnn_needs_its_own_writer(case):
    with Judge.or_skip("mnn") as judge:
        assert outcome_on(judge, judge.target.replace(onnx_writer=OnnxWriter), case, None)[0] in ("wrong", "broken")


@pytest.mark.parametrize("kind", ["Chain", "Conv", "Dft", "Quantize", "Recurrent", "Resize"])
def test_drawn_graphs(kind, judge):
    for seed in range(4):
        assert judge_graph(judge, *draw_graph(kind, seed)) == ("pass", ""), seed


def test_openvino_finds_unique_rows_at_a_dynamic_size():
    with Judge.or_skip("openvino") as judge:
        assert judge_graph(judge, *draw_graph("Unique", 1)) == ("pass", "")


def test_mnn_runs_a_quantized_model_in_floats(tmp_path):
    def layer(b, x):
        settings = b.scalar(0.05, x.dtype), b.create_const(3, "int8")
        return b.create_base_op(
            Dequantize, [b.create_base_op(Quantize, [x @ weight(b, 4, 8) * 3, *settings]), *settings]
        )

    graph, feeds = traced(layer, floats(5, 4))
    done = fitted(graph, tmp_path, "mnn")
    done.assert_unchanged(feeds)
    assert kinds(done.graph)[-1] == "Snap"
    assert "_tools.mnnconvert" in done.fit.summary[-1]


@pytest.mark.parametrize(("largest", "vnni", "fences"), [(127, False, 1), (127, True, 0), (64, False, 0)])
def test_openvino_keeps_weights_of_8_bits_off_integers(tmp_path, largest, vnni, fences):
    graph, feeds = traced(lambda b, x: quantized_conv(b, x, lowest=-largest, highest=largest), floats(1, 4, 6, 6))
    done = fitted(graph, tmp_path, "openvino", vnni=vnni)
    done.assert_unchanged(feeds)
    assert kinds(done.graph).count("Fence") == len(done.fit.summary) == fences


def test_a_divisor_follows_a_dynamic_batch(judge):
    graph = build(lambda b, x: x / b.scalar(x.shape[0], x.dtype), x="float32[n, 3]")
    assert judge_graph(judge, graph, [{"x": floats(2, 3)}, {"x": floats(5, 3)}]) == ("pass", "")


def test_a_sort_of_one_element(judge):
    graph = build(lambda b, x: b.top_k(x, 1), x="float32[3, n]")
    assert judge_graph(judge, graph, [{"x": floats(3, 1)}, {"x": floats(3, 4)}]) == ("pass", "")


@pytest.mark.parametrize("op", [HardSigmoid(alpha=1 / 6, beta=0), HardSigmoid(alpha=0, beta=0.3), LeakyRelu(alpha=0)])
def test_an_attribute_of_0_is_not_taken_for_unset(op, judge):
    graph, feeds = traced(lambda b, x: b.create_base_op(op, [x]), floats(4, 5) * 4)
    assert judge_graph(judge, graph, [feeds]) == ("pass", "")


@pytest.mark.parametrize("threshold", [0, 0.25, 0.5, 1])
def test_a_box_whose_overlap_equals_the_threshold_stays(threshold, judge):
    assert judge_graph(judge, *equal_overlaps(threshold)) == ("pass", "")


@pytest.mark.parametrize("fast_math", [False, True])
def test_attention_after_a_first_run_of_one_step(fast_math, tmp_path):
    if not OpenVino.is_installed():
        pytest.skip("openvino is not installed")
    path = fitted(build(attention, x="float32[1, n, 32]"), tmp_path, "openvino", fast_math=fast_math).path
    line = {"x": floats(1, 40, 32)}
    with Isolated(OpenVino, 60) as process:
        process.load(path)
        want = process.run(line)
        process.load(path)
        process.run({"x": floats(1, 1, 32)})
        assert_same(process.run(line), want)


def swish(b, x):
    return x * b.sigmoid(x)


def looping(b, x):
    matrix = b.create_const(floats(8, 8) / 3)
    return b.loop(b.reduce("sum", x) < 1e9, [b.scalar(0, "int64"), x], lambda i, x: [i < 2, i + 1, x @ matrix])[1]


def quantized_product(b, x):
    settings = b.scalar(0.05, x.dtype), b.create_const(0, "int8")
    x = b.create_base_op(Dequantize, [b.create_base_op(Quantize, [x, *settings]), *settings])
    codes, scales = (floats(8, 8) * 10).astype("int8"), abs(floats(8)) + 0.1
    matrix = b.create_base_op(Dequantize, [*map(b.create_const, (codes, scales, np.zeros(8, "int8")))], axis=1)
    return x @ matrix + weight(b, 8) + x @ matrix


# By default, OpenVINO computes these in bfloat16 where the processor has it, and MNN has rougher kernels for some.
NETWORKS = {
    "convolutions": lambda b, x: conv(b, b.relu(conv(b, x, 32, 3)), 32, 3),
    "products": lambda b, x: swish(b, x @ weight(b, 8, 8) + weight(b, 8)) @ weight(b, 8, 5),
    "scaled between layers": lambda b, x: conv(b, b.tanh(conv(b, x, 8, 1)) * 0.7 + 0.1, 8, 1),
    "unequal ranks": lambda b, x: x @ x[0, 0, :8],
    "attention": lambda b, x: attention(b, b.reshape(x, [1, -1, 32])[:, :20]),
    "loop": looping,
    "quantized product": quantized_product,
    "gelu": lambda b, x: b.create_base_op(Gelu, [x]) @ b.create_const(np.eye(8, dtype="float32") + floats(8, 8) / 99),
    "gelu written out": lambda b, x: x * (b.erf(x * 0.5**0.5) + 1) * 0.5,
}


@pytest.mark.parametrize("height", [24, "h"])
@pytest.mark.parametrize("name", NETWORKS)
def test_default_options_keep_the_digits_of_float32(name, height, judge, tmp_path):
    graph, feeds = build(NETWORKS[name], x=f"float32[2, 32, {height}, 8]"), {"x": floats(2, 32, 24, 8)}
    path = fitted(graph, tmp_path, judge.target.name).path
    assert judge.failure(path, [(feeds, canon.run(graph, feeds))], {"rtol": 1e-5, "atol": 1e-5}) is None


def test_openvino_fails_a_run_that_it_computes_in_16_bits(tmp_path):
    graph = fitted(build(lambda b, x: x + x, x="float32[3]"), tmp_path, "openvino").graph
    (probe,) = (node for node in graph.ordered() if isinstance(node.op, Conv))
    with canon.Builder.replacing(probe) as b:
        graph.set_input(probe, 0, b.create_cast(b.create_cast(probe.inputs[0], "float16"), "float32"))
    with pytest.raises(canon.CanonError):
        canon.run(graph, {"x": floats(3)})


@pytest.mark.parametrize(
    ("kernel", "pads"), [(2, (0, 0, 1, 1)), (3, (0, 0, 0, 0)), (3, (1, 1, 1, 1)), (5, (2, 0, 0, 3))]
)
def test_mnn_gets_no_square_kernel(kernel, pads, tmp_path):
    op = Conv(strides=(1, 1), pads=pads, dilations=(1, 1), groups=2)
    graph = build(
        lambda b, x: b.create_base_op(op, [x, weight(b, 6, 2, kernel, kernel), weight(b, 6)]), x="float32[1, 4, h, 7]"
    )
    done = fitted(graph, tmp_path, "mnn")
    done.assert_unchanged({"x": floats(1, 4, 6, 7)})
    assert kinds(done.graph).count("Conv") == 2


def test_fast_math_leaves_the_layers_as_they_are(target, tmp_path):
    graph = build(lambda b, x: conv(b, x, 4, 3) @ weight(b, 6, 6), x="float32[1, 4, 6, 6]")
    assert kinds(fitted(graph, tmp_path, target, fast_math=True).graph) == ["Conv", "MatMul"]
