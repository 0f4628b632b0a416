"""On ncnn, LiteRT and MNN, layers that compute in float have int8 weights too, wherever they stand."""

import shutil

import numpy as np
import pytest

import canon
from canon import registry
from canon.errors import OptionError
from canon.files.working_folder import working_in
from canon.passes.int8.expansion import find_codes
from canon.passes.int8.tables import codes_and_table
from canon.pipeline.precision.trials import Trials
from canon.primitives.conv import ConvTranspose
from canon.primitives.recurrent import Recurrent
from canon.runtimes.mnn import Mnn
from canon.targets.mnn import CONVERT_COMMAND
from canon.tools.converted import open_converted
from tests.int8.models import constant, layer, relative_error
from tests.support.graphs import build, conv, onnx_runner, random_feeds
from tests.targets.litert.oldest import TfLite
from tests.targets.ncnn.converting import LEAST_RELEASES, nets


@pytest.fixture(autouse=True)
def short_timing(monkeypatch):
    monkeypatch.setattr("canon.runtimes.timing._MOST_ROUNDS", 1)


@pytest.fixture(params=["ncnn", "litert", "mnn"])
def target(request):
    return installed(request.param)


def installed(target):
    if not registry.targets[target].runtime.is_installed():
        pytest.skip(f"{target} is not installed")
    return target


def samples_of(graph, count=9):
    if graph.input_names == ["ids"]:
        return [{"ids": np.random.default_rng(seed).integers(0, 1100, (1, 7), np.int32)} for seed in range(count)]
    return [random_feeds(graph, seed, n=5) for seed in range(count)]


def converted(graph, folder, target, **options):
    folder.mkdir(exist_ok=True)
    return canon.convert(graph, f"{folder}/", target=target, **options)


def follow_the_summary(report):
    """Make the .mnn file with the command that canon prints."""
    import _tools

    flags = str(report).partition(CONVERT_COMMAND)[2].splitlines()[0].split()
    with working_in(report.output.parent):
        _tools.mnnconvert(["mnnconvert", *(flag.replace("FILE", report.output.stem) for flag in flags)])
    return report.output.with_suffix(".mnn")


def size_in_the_app(report, target):
    if target == "mnn":
        follow_the_summary(report)
    return report.output.with_suffix({"mnn": ".mnn", "ncnn": ".bin", "litert": ".tflite"}[target]).stat().st_size


def results_on_each_build(report, target, feeds):
    if target == "ncnn":
        LEAST_RELEASES[report.output] = report.target_report["least_release"]
        yield from (net.run(feeds) for net in nets(report.output))
        return
    with open_converted(report.output) as file:
        yield file.run(feeds)
    if target == "litert" and TfLite.is_installed():
        yield TfLite(report.output).run(feeds)


def assert_small_and_close(graph, folder, target, **options):
    unseen, *samples = samples_of(graph)
    report = converted(graph, folder / "int8", target, int8=samples, **options)
    assert size_in_the_app(report, target) < 0.36 * size_in_the_app(converted(graph, folder / "float", target), target)
    assert "quantized" in registry.targets[target].format.describe(report.output).precisions
    for results in results_on_each_build(report, target, unseen):
        assert 0 < relative_error(results, canon.run(graph, unseen)) < 0.04
    return report


def recurrent(b, x, cell="lstm", gates=4):
    x = b.transpose(x, (1, 0, 2))
    shapes = (2, gates * 96, 64), (2, gates * 96, 96), (2, 2 * gates * 96)
    return b.create_base_op(Recurrent, [x, *(b.create_const(constant(b, *shape) / 9) for shape in shapes)], cell=cell)[
        0
    ]


def product(b, x, outputs=128):
    return b.tanh(x @ (constant(b, x.shape[-1], outputs) / 11))


def loop(b, x):
    def trip(count, x):
        return [count < 2, count + 1, product(b, product(b, x))]

    return b.loop(b.scalar(True, "bool"), [b.scalar(0, "int64"), x], trip)[1]


def branches(b, x):
    return b.cond(b.reduce("sum", x) > 0, lambda: [product(b, x)], lambda: [product(b, -x)])[0]


def transposed(b, x):
    op = ConvTranspose(strides=(2, 2), pads=(1,) * 4, dilations=(1, 1), output_padding=(0, 0))
    return b.create_base_op(op, [x, b.create_const(constant(b, 48, 40, 4, 4)), b.create_const(constant(b, 40))])


def grouped(b, x):
    """Its channels differ 30-fold, and the layer before it scales them."""
    x = b.relu(layer(b, x, constant(b, 96, 96, 1, 1) * np.geomspace(1, 30, 96).reshape(-1, 1, 1, 1)))
    return conv(b, b.relu(layer(b, x, constant(b, 96, 48, 3, 3), groups=2)), 96, 1)


MODELS = {
    "lstm": (recurrent, {"x": "float32[1, 6, 64]"}),
    "lstm of any length": (recurrent, {"x": "float32[1, n, 64]"}),
    "gru": (lambda b, x: recurrent(b, x, "gru", 3), {"x": "float32[1, 6, 64]"}),
    "loop": (loop, {"x": "float32[1, 3, 128]"}),
    "branches": (branches, {"x": "float32[1, 3, 128]"}),
    "table": (lambda b, ids: b.gather(b.create_const(constant(b, 1100, 64)), ids), {"ids": "int32[1, n]"}),
    "transposed": (transposed, {"x": "float32[1, 48, 4, 4]"}),
    "grouped": (grouped, {"x": "float32[1, 96, 4, 4]"}),
}


def model(name):
    function, inputs = MODELS[name]
    return build(function, **inputs)


@pytest.mark.parametrize("name", MODELS)
def test_every_weight_takes_a_byte(tmp_path, target, name):
    assert assert_small_and_close(model(name), tmp_path, target).int8.float_layers == ()


@pytest.mark.parametrize("name", ["grouped", "transposed"])
def test_weights_alone_are_taken_on_request(tmp_path, target, name):
    assert assert_small_and_close(model(name), tmp_path, target, int8_mode="weights").int8.mode == "weights"


@pytest.mark.parametrize("target", ["ncnn", "litert"])
def test_no_clock_chooses_the_mode(tmp_path, monkeypatch, target):
    monkeypatch.setattr(Trials, "times", lambda *graphs: (10, 1))
    graph = build(product, x="float32[1, 3, 128]")
    assert converted(graph, tmp_path, installed(target), int8=samples_of(graph)).int8.mode == "static"


@pytest.mark.parametrize("target", ["ncnn", "litert"])
def test_weights_are_taken_where_integers_miss_the_goal(tmp_path, target):
    graph = build(lambda b, x: x @ np.tile(np.float32([[1], [-1]]), (64, 96)), x="float32[1, 4, 128]")
    # The result is a small difference of large numbers.
    samples = [{"x": feeds["x"] + 1000} for feeds in samples_of(graph)]
    assert converted(graph, tmp_path, installed(target), int8=samples).int8.mode == "weights"


def test_a_model_of_tiny_layers_is_told_why(tmp_path):
    graph = build(lambda b, x: product(b, x, 4), x="float32[1, 3, 8]")
    with pytest.raises(OptionError, match="too few to save space"):
        converted(graph, tmp_path, "ncnn", int8=samples_of(graph), int8_mode="weights")


def test_litert_multiplies_integers_in_the_dynamic_mode(tmp_path):
    def two_products(b, x):
        operands = b.reshape(product(b, x), [-1, 128]), *map(b.create_const, (constant(b, 90, 128), constant(b, 90)))
        return b.create_gemm(*operands, transpose_y=True)

    graph = build(two_products, x="float32[1, n, 128]")
    report = assert_small_and_close(graph, tmp_path, installed("litert"), int8_mode="dynamic")
    assert report.target_report["int8_layers"] == 2 and "QUANTIZE" not in report.target_report["operators"]


def test_xnnpack_takes_a_product_with_int8_weights_and_a_long_bias(tmp_path):
    interpreters = pytest.importorskip("ai_edge_litert.interpreter")
    graph = build(lambda b, x: x @ constant(b, 32, 1024) + constant(b, 1024), x="float32[1, 3, 32]")
    report = converted(graph, tmp_path, "litert", int8=samples_of(graph), int8_mode="weights")
    interpreter = interpreters.Interpreter(str(report.output))
    interpreter.allocate_tensors()
    (delegate,) = [op for op in interpreter._get_ops_details() if op["op_name"] == "DELEGATE"]
    assert interpreter.get_output_details()[0]["index"] in delegate["outputs"]


def test_mnn_rounds_no_other_layer_with_the_recurrent_ones(tmp_path, monkeypatch):
    graph = build(lambda b, x: product(b, recurrent(b, x), 2), x="float32[1, 6, 64]")
    unseen, *samples = samples_of(graph)
    report = converted(graph, tmp_path, installed("mnn"), int8=samples)
    assert report.int8.layers == 1 and "--weightQuantBits 8" in str(report)
    file = follow_the_summary(report)
    monkeypatch.setattr("canon.runtimes.mnn.convert_to_mnn", lambda source, result, flags: shutil.copy(file, result))
    assert relative_error(Mnn(report.output).run(unseen), onnx_runner(report.output)(unseen)) < 2e-4


def test_a_table_serves_faint_channels_too():
    weight = np.float32(np.random.default_rng(0).standard_normal((64, 300)) * np.geomspace(1, 100, 64)[:, None])
    weight[np.arange(64) % 3 > 0] = 0
    codes, table = codes_and_table(weight, np.abs(weight).max(1, keepdims=True) + 1e-20)
    assert (np.linalg.norm(table[codes] - weight, axis=1) <= 0.025 * np.linalg.norm(weight, axis=1)).all()


def test_codes_are_found_only_where_nothing_is_lost():
    rng = np.random.default_rng(0)
    codes, scales = rng.integers(-127, 128, (2, 40, 5)), np.float32(rng.uniform(0.01, 1, (2, 1, 5)))
    codes[1, :, 2] = 0
    weight = np.float32(codes * scales)
    assert (find_codes(weight, [-2])[0] == codes).all()
    weight[1, 7, 4] += scales[1, 0, 4] / 20
    assert find_codes(weight, [-2]) is None


def test_onnxruntime_stands_in_with_the_same_tables(tmp_path, monkeypatch):
    graph = model("lstm")
    on_ncnn = converted(graph, tmp_path, installed("ncnn"), int8=samples_of(graph)).int8
    monkeypatch.setattr(registry.targets["ncnn"].runtime, "is_installed", classmethod(lambda runtime: False))
    in_its_place = converted(graph, tmp_path, "ncnn", int8=samples_of(graph)).int8
    assert in_its_place.stands_in_for == "ncnn"
    assert 1 - in_its_place.agreement.value == pytest.approx(1 - on_ncnn.agreement.value, rel=0.02)
