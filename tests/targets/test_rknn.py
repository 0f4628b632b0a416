import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import canon
from canon.handlers.shared.attention import as_bias, masked_softmax
from canon.primitives.activation import PRelu
from canon.primitives.conv import Conv, ConvTranspose
from canon.primitives.pool import AveragePool, GlobalAveragePool, MaxPool
from canon.primitives.quantize import Dequantize
from canon.primitives.recurrent import Recurrent
from canon.runtimes.rknn import Simulator
from canon.targets.rknn.chips import CHIPS
from tests.support.graphs import build, kinds, random_feeds
from tests.sweep.drawn import judge_graph
from tests.sweep.judging import Judge
from tests.targets.faults import floats
from tests.targets.fitting import fitted
from tests.targets.onnx_witnesses import attention_with_constant, dynamically_quantized_layer
from tests.targets.quantized import batch_norm, quantized_conv, requantized

DIGITS = Path(__file__).parents[2] / "examples" / "digits" / "model"
ONE_DIGIT = {"image": [1, 1, 28, 28]}
IMAGE = "float32[1, 4, 8, 6]"
WINDOW = AveragePool(kernel=(2, 2), strides=(2, 2), pads=(0,) * 4)
VOLUME = Conv(strides=(1,) * 3, pads=(0,) * 6, dilations=(1,) * 3, groups=2)
SPREAD = ConvTranspose(strides=(1,) * 3, pads=(0,) * 6, dilations=(1,) * 3, output_padding=(0,) * 3)
CLASSES = 18385
needs_toolkit = pytest.mark.skipif(not Simulator.is_installed(), reason="rknn-toolkit2 is not installed")


def weights(b, *shape):
    return b.create_const(np.random.default_rng(0).standard_normal(shape), "float32")


def padded_average(b, x):
    return b.create_base_op(
        AveragePool, [b.pad(x, {2: (1, 0), 3: (0, 2)})], kernel=(2, 3), strides=(2, 1), pads=(0,) * 4
    )


def quantized_average(b, x, pool=None):
    return requantized(b, b.create_base_op(pool or GlobalAveragePool(), [b.tanh(quantized_conv(b, x)) * 3]), 0.005)


def quantized_classes(b, x):
    rng = np.random.default_rng(0)
    codes, scales = rng.integers(-127, 128, (8, CLASSES), np.int8), rng.uniform(0.001, 0.003, CLASSES).astype("float32")
    weight = b.create_base_op(Dequantize, [*map(b.create_const, (codes, scales, np.zeros(CLASSES, np.int8)))], axis=1)
    return requantized(b, requantized(b, b.swap_axes(x * b.sigmoid(x), 1, 2), 0.03) @ weight, 0.02)


def box_scales(b, x):
    """As BlazeFace ends. The toolkit fails on it only for a batch of several."""
    height, width = (b.unsqueeze(x[:, i] / b.exp(x[:, i + 2]), [1, 2]) for i in (0, 1))
    return b.concat([width, height, width, height], 2)


def one_table(b, x):
    """Gathers with computed and with constant indices, of which some count from the end."""
    picks = [b.arg_reduce(how, x, 1) - shift for how, shift in [("max", 0), ("min", 0), ("max", 3)]]
    rows = [b.gather(x, index) for index in (*picks, b.create_const([3, 0, 1, 1]))]
    return b.concat([*rows, b.gather(x[None], picks[1] - 1, 1)[0]], 1)


def rows_added_in_turn(b, first, rows):
    """As a short loop is when it is unrolled."""
    totals = [first]
    for row in range(3):
        totals.append(totals[-1] + b.gather(rows, b.create_const(row)))
    return b.stack(totals[1:])


def hidden_rows(b, x):
    """The mask hides the whole of some rows, and those give zeros."""
    return masked_softmax(b, x, as_bias(b, x > 1, x.dtype))


def computed_cell(b, x):
    w, r = (b.reshape(b.tanh(x), [1, 8, 2]) * scale for scale in (1, 0.5))
    return b.create_base_op(Recurrent, [b.reshape(x, [4, 2, 2]), w, r, weights(b, 1, 16)], cell="lstm")[0]


def excess_gain(b, x):
    """Magnify by how much a quantized layer's results are larger than those of the same layer in floats."""
    layer = quantized_conv(b, x, lowest=-63, highest=63)
    codes, scales, _ = (operand.constant for operand in layer.producer.inputs[1].producer.inputs)
    exact = b.create_base_op(layer.producer.op, [x, b.create_const(codes * scales.reshape(-1, 1, 1, 1))])
    return b.reduce("mean", (requantized(b, layer, 0.05) - exact) * exact * 24, [2, 3])


WIDE = {
    "classes": (lambda b, x: b.create_softmax(x @ weights(b, 8, CLASSES) + weights(b, CLASSES)), "float32[1, 5, 8]"),
    "log softmax": (lambda b, x: b.create_softmax(x * 3, 1, log=True), f"float32[1, {CLASSES}, 2]"),
    "gemm": (
        lambda b, x: b.create_gemm(x, weights(b, CLASSES, 8), weights(b, CLASSES), transpose_y=True),
        "float32[2, 8]",
    ),
    "int8 classes": (quantized_classes, "float32[1, 8, 5]"),
    "anchors": (lambda b, x: b.create_softmax(x @ weights(b, 4, 3)), f"float32[1, {CLASSES}, 4]"),
    "times a vector": (lambda b, x: x @ weights(b, 4), f"float32[2, {CLASSES}, 4]"),
    "a vector times": (lambda b, x: x @ weights(b, CLASSES, 4, 2), "float32[4]"),
}
BRIDGED = {
    "rank 5": (lambda b, x: b.sigmoid(x) * weights(b, 3, 1, 1, 2), "float32[2, 3, 4, 5, 2]"),
    "rank 5, broadcast in turns": (lambda b, x: x + weights(b, 2, 1, 4, 1, 2), "float32[2, 3, 4, 5, 2]"),
    "softmax of rank 5": (lambda b, x: b.create_softmax(x, 3), "float32[2, 3, 2, 3, 2]"),
    "padded average": (padded_average, IMAGE),
    "a part twice": (box_scales, "float32[2, 4]"),
    "one choice": (lambda b, x: b.where((top := b.reduce("max", x, keepdims=True)) < 9, top, 0), IMAGE),
    "one computed choice": (lambda b, x: b.where(x < 2, b.exp(x), 2), "float32[1]"),
    "outer product": (lambda b, x: b.tanh(x[:, :1]) @ x[:1] * 3 + 2, "float32[3, 5]"),
    "outer gemm": (lambda b, x: b.create_gemm(x[:1], b.tanh(x[1:2]), alpha=3.0, transpose_x=True), "float32[3, 5]"),
    "vector of one": (lambda b, x: x[0, 0, :1] @ b.tanh(x[:, :1]) * 3, "float32[2, 3, 5]"),
    "one number to choose": (lambda b, x: b.where(x > 0, x, b.reduce("max", x, keepdims=True)), "float32[3, 4]"),
    "zero matrix": (lambda b, x: b.tanh(x[:, :3]) @ b.create_const(np.zeros((3, 5), "float32")) + x, "float32[4, 5]"),
    "zeros that broadcast": (lambda b, x: b.tanh((np.zeros((3, 5), "float32") + x[0]) * -2 - x), "float32[3, 5]"),
    "ones that broadcast": (lambda b, x: b.tanh(x[:1] / np.ones((3, 5), "float32") * -2) - x, "float32[3, 5]"),
    "running rows": (lambda b, x: rows_added_in_turn(b, b.reduce("max", x, [0]), x), "float32[3, 1, 4]"),
    "hidden rows": (hidden_rows, "float32[8, 3]"),
    "infinities": (lambda b, x: b.sigmoid((x + np.float32([np.inf, 0, -np.inf])) / 2e4), "float32[2, 3]"),
    "mean of all": (lambda b, x: b.sqrt(b.reduce("mean", b.exp(x), keepdims=True)) * 2, "float32[3, 4]"),
    "log of a long sum": (lambda b, x: b.log(b.reduce("sum", b.exp(x / 8), [1, 2])), "float32[1, 300, 300]"),
    "computed cell": (computed_cell, "float32[4, 4]"),
    "computed slope": (lambda b, x: b.create_base_op(PRelu, [x, b.tanh(x)]), IMAGE),
    "mask": (lambda b, x: b.create_softmax(x + b.create_cast(x < -1, "float32") * -1e9), IMAGE),
    "invalid anchors": (
        lambda b, x: b.sigmoid(b.where(x < 0, 3e38, b.log(b.abs(x) - 1e-9)) + x),
        "float32[3, 4]",
    ),
    "lowest padding": (lambda b, x: b.reduce("max", b.pad(x, {3: (1, 2)}, -1e30), [3]), IMAGE),
    "one table": (one_table, "float32[4, 4]"),
    "or": (lambda b, x: b.where((x > 1) | (x < -1), x, 0), IMAGE),
    "sign": (lambda b, x: b.sign(b.relu(x) - b.relu(x * -1 - 1)), IMAGE),
    "running sum": (lambda b, x: b.cumsum(x, 1, exclusive=True, reverse=True), IMAGE),
    "running count": (lambda b, x: b.cumsum(b.create_cast(x > 0, "int64"), 3), IMAGE),
    "wide maximum": (lambda b, x: b.create_base_op(MaxPool, [x], kernel=(9, 9), strides=(1, 1), pads=(4,) * 4), IMAGE),
    "sum of columns": (lambda b, x: b.reduce("sum", x, [1]), "float32[512, 512, 1]"),
    "long mean": (lambda b, x: b.reduce("mean", x + 9), "float32[1, 3, 120, 120]"),
    "long row": (lambda b, x: b.reduce("mean", x, [1]), "float32[1, 33000]"),
    "alpha of 0": (lambda b, x: b.create_gemm(x, x, alpha=0.0) + x, "float32[2, 2]"),
    "computed bias": (lambda b, x: b.create_gemm(x, weights(b, 2, 2), b.reduce("max", x, [0])), "float32[2, 2]"),
    "groups of a volume": (
        lambda b, x: b.create_base_op(VOLUME, [x, weights(b, 4, 2, 2, 2, 2)]),
        "float32[1, 4, 3, 3, 3]",
    ),
    "batch norm": (lambda b, x: batch_norm(b, quantized_conv(b, x), [1.5, -0.5, 0, 1]), IMAGE),
    "no opposite code": (lambda b, x: batch_norm(b, quantized_conv(b, x, lowest=-128), [1.5, -0.5, 1, 1]), IMAGE),
    "quantized average": (quantized_average, IMAGE),
    "quantized window": (lambda b, x: quantized_average(b, x, WINDOW), IMAGE),
}
GRAPHS = WIDE | BRIDGED
# The same graphs with their inputs, and those that only show a bug, for tests/sweep/witnesses/rknn.toml.
WITNESSES = {name: (f, *random_feeds(build(f, x=x)).values()) for name, (f, x) in BRIDGED.items()} | {
    "elements of int64": (lambda b, x: b.gather_elements(x, b.create_const([[0, 1]]), 0), np.int64([[4, 5], [6, 7]])),
    "bounded ids": (lambda b, x: b.clip(x, 3, 2**32), np.int64([[1, 2049, 2**24 + 1]])),
    "only a bias": (lambda b, x, y: b.create_gemm(x, y, weights(b, 4), alpha=0.0), floats(2, 3), floats(3, 4)),
    "bias that is an input": (lambda b, x, y, bias: b.create_gemm(x, y, bias), floats(2, 3), floats(3, 4), floats(4)),
    "rows added in turn": (rows_added_in_turn, floats(1, 4), floats(3, 1, 4)),
    "zeros and a term": (
        lambda b, x, y: x @ b.create_const(np.zeros((3, 5), "float32")) + y,
        floats(4, 3),
        floats(4, 5),
    ),
    "excess gain": (excess_gain, floats(1, 4, 64, 64)),
    "computed volume": (lambda b, x, w: b.create_base_op(SPREAD, [x, w]), floats(1, 1, 3, 4, 5), floats(1, 2, 3, 3, 3)),
    "padded int32": (lambda b, x: b.pad(x, {2: (1, 1), 3: (1, 1)}), np.arange(60, dtype="int32").reshape(1, 3, 4, 5)),
}


def fit(name, folder, **settings):
    function, x = GRAPHS[name]
    return fitted(build(function, x=x), folder, "rknn", **settings)


@pytest.mark.parametrize("name", GRAPHS)
def test_a_workaround_keeps_the_meaning(name, tmp_path):
    done = fit(name, tmp_path)
    assert str(done.graph) != str(done.original)
    done.assert_unchanged(rtol=1e-4, atol=1e-4)


def test_only_the_last_op_has_all_the_classes(tmp_path):
    graph = fit("classes", tmp_path).graph
    assert [node.op.kind for node in graph.walk() if any(CLASSES in v.shape for v in node.outputs)] == ["Concat"]


def test_each_piece_of_an_int8_layer_has_its_own_codes(tmp_path):
    products = [node for node in fit("int8 classes", tmp_path).graph.walk() if node.op.kind == "MatMul"]
    assert [node.inputs[1].producer.inputs[0].constant.dtype for node in products] == ["int8"] * 3


def test_a_map_of_dynamic_size_may_be_smaller_than_its_window(tmp_path):
    graph = build(BRIDGED["wide maximum"][0], x="float32[1, 4, h, w]")
    assert kinds(fitted(graph, tmp_path, "rknn", dynamic=True).graph) == ["Pad", "MaxPool"]


def test_a_batch_norm_goes_into_the_scales(tmp_path):
    assert sorted(kinds(fit("batch norm", tmp_path).graph)) == ["Conv", "Dequantize", "Dequantize", "Quantize"]


def test_the_summary_names_what_float16_may_decide_otherwise(tmp_path, single_ops):
    def notes(case):
        model = single_ops / case / "model"
        return canon.convert(model, tmp_path / "m.onnx", target="rknn", target_options={"dynamic": True}).notes

    assert notes("core/arg_max.ties.pir")[-1].endswith("a near tie otherwise than the model: 1 pd_op.argmax")
    assert not any("near tie" in note for note in notes("ops/relu.plain.pir"))


@pytest.mark.parametrize(("chip", "on_cpu"), [("rk3588", ["Exp"]), ("RK3568", ["Exp", "Softmax"])])
def test_the_report_says_what_falls_back(tmp_path, chip, on_cpu):
    done = fitted(build(lambda b, x: b.create_softmax(b.exp(x) + 1), x=IMAGE), tmp_path, "rknn", chip=chip)
    assert [entry["op"] for entry in done.fit.report["cpu"]] == on_cpu
    assert "1 Exp" in done.fit.summary[0]
    assert f"target_platform={chip.lower()!r}" in (tmp_path / "model.build_rknn.py").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("function", "x", "reason"),
    [
        (lambda b, x: x * 1e9, IMAGE, "cannot hold a constant"),
        (lambda b, x: b.sigmoid(b.where(x < 0, 3e38, x) / 1e4), IMAGE, "cannot hold a constant"),
        (lambda b, x: x * 2, "float32[]", "a scalar or empty"),
        (lambda b, x: [x * 2, weights(b, 3)], IMAGE, "output that is constant"),
        (lambda b, x: [x * 2, x * 0 + 1], IMAGE, "output that is constant"),
        (lambda b, x: b.gather_elements(x, x, 1), "int64[2, 3]", "GatherElements of int64"),
        (lambda b, x: x, "uint8[2]", "no input of uint8"),
        (lambda b, x: b.create_cast(x, "float32"), "int8[1, 2, 3, 4]", "int8 with four axes"),
        (lambda b, x: x @ x, "int64[2, 2]", "MatMul"),
        (lambda b, x: b.require(x, x > 0, "x is positive"), IMAGE, "cannot make a run fail"),
        (lambda b, x: [x * 2] * 2, IMAGE, "output that is repeated"),
        (lambda b, x: x * 2, "float32[1, 600000]", "rk3588 takes 16383"),
        (lambda b, x: x * 2, "float32[n, 3]", "--input-shape"),
    ],
)
def test_refusals(tmp_path, function, x, reason):
    with pytest.raises(canon.CanonError, match=reason):
        fitted(build(function, x=x), tmp_path, "rknn")
    assert not list(tmp_path.iterdir())


def test_a_detector_is_told_to_leave_out_its_nms(tmp_path, single_ops):
    case = next(single_ops.glob("ops/multiclass_nms3.*.pir"))
    with pytest.raises(canon.CanonError, match="--nms none"):
        canon.convert(case / "model", tmp_path / "model.onnx", target="rknn", target_options={"dynamic": True})


def test_an_unused_input_is_left_out(tmp_path):
    done = fitted(build(lambda b, im_shape, x: b.relu(x), im_shape="float32[1, 2]", x=IMAGE), tmp_path, "rknn")
    assert (done.graph.input_names, "im_shape" in done.fit.summary[0]) == (["x"], True)


def test_an_unknown_chip_is_refused(tmp_path):
    with pytest.raises(canon.CanonError, match="rk3588"):
        canon.convert(DIGITS, tmp_path / "model.onnx", target="rknn", target_options={"chip": "rk3399"})


def test_neither_file_appears_without_the_other(tmp_path):
    (tmp_path / "model.build_rknn.py").mkdir()
    with pytest.raises(canon.CanonError, match="is a folder"):
        canon.convert(DIGITS, tmp_path / "model.onnx", target="rknn", input_shapes=ONE_DIGIT)
    assert [path.name for path in tmp_path.iterdir()] == ["model.build_rknn.py"]


@pytest.fixture(scope="module")
def judge():
    with Judge("rknn") as judge:
        yield judge


@needs_toolkit
@pytest.mark.parametrize("name", GRAPHS)
def test_the_simulator_agrees(name, tmp_path, judge):
    done = fit(name, tmp_path)
    feeds = random_feeds(done.original)
    assert judge.failure(done.path, [(feeds, canon.run(done.original, feeds))], {"rtol": 0, "atol": 0}) is None


@needs_toolkit
@pytest.mark.parametrize("part", ["q", "k", "v"])
def test_the_simulator_takes_attention_with_a_constant(part, judge):
    assert judge_graph(judge, *attention_with_constant(part)) == ("pass", "")


@needs_toolkit
def test_the_simulator_takes_a_dynamically_quantized_layer(judge):
    assert judge_graph(judge, *dynamically_quantized_layer()) == ("pass", "")


@needs_toolkit
@pytest.mark.parametrize("case", ["clip.integers_i32", "nearest_interp.rank5", "temporal_shift.ratio_0p4_nhwc"])
def test_the_compiler_does_not_crash(case, single_ops, judge):
    assert judge(single_ops / "ops" / f"{case}.pir") == ("pass", "")


@needs_toolkit
def test_a_quantized_layer_keeps_its_gain(tmp_path):
    def layer(b, x):
        return requantized(b, quantized_conv(b, x, lowest=-63, highest=63), 0.05)

    graph = build(layer, x="float32[1, 4, 64, 64]")
    feeds = random_feeds(graph)
    (got,), (want,) = Simulator(fitted(graph, tmp_path, "rknn").path).run(feeds), canon.run(graph, feeds)
    assert (got * want).sum() / (want * want).sum() == pytest.approx(1, abs=0.003)


@needs_toolkit
def test_the_toolkit_leaves_the_working_folder_alone(tmp_path, monkeypatch):
    done = fit("sign", tmp_path)
    monkeypatch.chdir(tmp_path)
    theirs = tmp_path / "check_external_data" / "another_run.npy"
    theirs.parent.mkdir()
    theirs.touch()
    Simulator(Path(done.path.name)).run(random_feeds(done.original))
    assert theirs.exists()


@needs_toolkit
@pytest.mark.parametrize("chip", CHIPS)
def test_the_simulator_has_each_chip(chip, tmp_path, judge):
    done = fit("padded average", tmp_path, chip=chip)
    feeds = random_feeds(done.original)
    assert judge.failure(done.path, [(feeds, canon.run(done.original, feeds))], {"rtol": 0, "atol": 0}) is None


def run_script(path):
    return subprocess.run([sys.executable, path], capture_output=True, text=True, errors="replace", cwd=path.parent)


@needs_toolkit
def test_the_script_builds_without_overflowing_a_register(tmp_path):
    def head(b, x, mask):
        return x @ weights(b, 8, CLASSES) + mask

    fitted(build(head, x="float32[1, 40, 8]", mask=f"float32[1, 40, {CLASSES}]"), tmp_path, "rknn", chip="rk3568")
    result = run_script(tmp_path / "model.build_rknn.py")
    assert (result.returncode, "REGTASK" in result.stdout + result.stderr) == (0, False)
    assert (tmp_path / "model.rknn").stat().st_size


@needs_toolkit
def test_the_script_leaves_no_file_that_overflows_a_register(tmp_path):
    fitted(
        build(lambda b, x, y: x + y, x="float32[1, n]", y="float32[1, n]"),
        tmp_path,
        "rknn",
        dynamic=True,
        chip="rk3568",
    )
    script = tmp_path / "model.build_rknn.py"
    script.write_text(script.read_text(encoding="utf-8").replace("None]", f"{CLASSES}]"), encoding="utf-8")
    result = run_script(script)
    assert (result.returncode, "too large for this chip" in result.stderr) == (1, True)
    assert not list(tmp_path.glob("*.rknn"))


@needs_toolkit
def test_dynamic_sizes_are_filled_in_later(tmp_path):
    model, script = canon.convert(DIGITS, tmp_path / "m.onnx", target="rknn", target_options={"dynamic": True}).files
    assert "in place of None" in run_script(script).stderr
    script.write_text(script.read_text(encoding="utf-8").replace("[None,", "[2,"), encoding="utf-8")
    assert run_script(script).returncode == 0
    assert canon.verify(DIGITS, model)


@needs_toolkit
def test_a_false_assumption_about_a_size_fails_the_build(tmp_path):
    graph = build(lambda b, x: b.require_at_least(x + 1, x.shape[1], 3, "h is 3 or more"), x="float32[1, h, 4]")
    simulator = Simulator(fitted(graph, tmp_path, "rknn", dynamic=True).path)
    assert (simulator.run({"x": np.ones((1, 3, 4), "float32")})[0] == 2).all()
    with pytest.raises(canon.CanonError):
        simulator.run({"x": np.ones((1, 2, 4), "float32")})
