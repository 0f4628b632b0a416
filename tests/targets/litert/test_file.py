"""The file as an app meets it: names, signature, metadata, layout and weights."""

import json
import subprocess
import sys
import tracemalloc
import zipfile

import numpy as np
import pytest

import canon
from canon.errors import CompileError, ModelError, OptionError
from canon.formats.litert import flatbuffer, schema
from canon.runtimes.litert import LiteRt
from tests.support.graphs import assert_same, build, conv, random_feeds
from tests.support.onnx_models import parse
from tests.targets.litert.converting import converted

DIGITS = "examples/digits/model"
RNG = np.random.default_rng(0)


def digits(path, **options):
    graph = canon.load(DIGITS)
    shape = [size if isinstance(size, int) else 1 for size in graph.inputs[0].shape]
    return canon.convert(DIGITS, path, input_shapes={graph.input_names[0]: shape}, **options)


def interpreter(path):
    return pytest.importorskip("ai_edge_litert.interpreter").Interpreter(str(path))


def two_layers(b, x):
    y = b.relu(conv(b, x, 32, 3))
    return conv(b, y, 4, 1), b.reduce("mean", y, [2, 3])


def test_writing_needs_no_runtime(tmp_path):
    script = (
        "import sys, canon; sys.modules['ai_edge_litert'] = None; b = canon.Builder();"
        "b.output('y', b.relu(b.input('x', 'float32', [2]))); canon.convert(b.graph, sys.argv[1]);"
        "assert not {'onnx', 'canon.targets.npu'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path / "m.tflite"], check=True)
    assert [port.name for port in LiteRt.describe(tmp_path / "m.tflite").outputs] == ["y"]


def test_names_and_order_are_the_models(tmp_path):
    """An output may be an input, a constant or another output, and an input may be unused."""
    graph = build(
        lambda b, z, a, spare: (z - a, a, b.create_const([1, 2], "int32"), a),
        z="float32[2]",
        a="float32[2]",
        spare="bool[]",
    )
    done = converted(graph, tmp_path)
    interface = LiteRt.describe(done.path)
    assert [(port.name, port.shape) for port in interface.inputs] == [("z", (2,)), ("a", (2,)), ("spare", ())]
    assert [port.name for port in interface.outputs] == graph.output_names
    done.assert_unchanged()
    feeds = random_feeds(graph)
    results = interpreter(done.path).get_signature_runner("serving_default")(**feeds)
    assert_same([results[name] for name in graph.output_names], canon.run(graph, feeds))


def test_labels_travel_in_the_metadata_and_as_a_packed_file(tmp_path):
    report = digits(tmp_path / "m.tflite", metadata={"character": "中\n文", "empty": ""})
    metadata = LiteRt.describe(report.output).metadata
    assert metadata["character"] == "中\n文" and metadata["empty"] == "" and len(metadata["labels"].split("\n")) == 10
    with zipfile.ZipFile(report.output) as archive:
        assert {name: archive.read(name).decode() for name in archive.namelist()} == {
            f"{key}.txt": metadata[key] for key in ("labels", "character")
        }


@pytest.mark.parametrize("layout", ["nchw", "nhwc"])
def test_verify_runs_the_file_on_litert(tmp_path, layout):
    pytest.importorskip("ai_edge_litert")
    report = digits(tmp_path / "m.tflite", target_options={"layout": layout})
    assert canon.verify(DIGITS, report.output).status == "ok"


def test_the_report_names_what_xnnpack_does_not_take(tmp_path):
    graph = build(lambda b, x: b.cumsum(b.tanh(x), 0), x="float32[4]")
    report = canon.convert(graph, tmp_path / "m.tflite", report=tmp_path / "report.json")
    assert report.notes == ("2 LiteRT operators, 1 of them outside XNNPACK: 1 CUMSUM",)
    stored = json.loads((tmp_path / "report.json").read_bytes())
    assert (stored["opset"], [entry["operator"] for entry in stored["outside_xnnpack"]]) == (None, ["CUMSUM"])


def test_xnnpack_takes_whole_what_the_report_says_it_does(tmp_path):
    done = converted(build(two_layers, x="float32[1, 3, 8, 8]"), tmp_path)
    assert done.fit.report["outside_xnnpack"] == []
    loaded = interpreter(done.path)
    loaded.allocate_tensors()
    (delegate,) = (op for op in loaded._get_ops_details() if op["op_name"] == "DELEGATE")
    assert loaded.get_input_details()[0]["index"] in delegate["inputs"]
    assert set(delegate["outputs"]) == {port["index"] for port in loaded.get_output_details()}


def test_nhwc_moves_the_images_alone(tmp_path):
    graph = build(two_layers, x="float32[1, 3, 8, 6]")
    done = converted(graph, tmp_path, target_options={"layout": "nhwc"})
    assert done.fit.report["channels_last"] == ["x", "out0"] and "TRANSPOSE" not in done.operators
    feeds = random_feeds(graph)
    image, means = canon.run(graph, feeds)
    assert_same(done.load().run(feeds), [image, means])
    results = interpreter(done.path).get_signature_runner()(x=np.moveaxis(feeds["x"], 1, -1))
    assert_same([results["out0"], results["out1"]], [np.moveaxis(image, 1, -1), means])


def test_fp16_halves_the_weights_but_not_what_would_suffer(tmp_path):
    weight, table = RNG.standard_normal((256, 256), np.float32) / 16, np.arange(4096, dtype=np.float32) + 0.25
    graph = build(lambda b, x, y: (x @ weight, y + table), x="float32[2, 256]", y="float32[4096]")
    done = converted(graph, tmp_path, fp16=True)
    assert 0 < done.path.stat().st_size - weight.nbytes / 2 - table.nbytes < 2048
    feeds = random_feeds(graph)
    assert_same(done.load().run(feeds), [feeds["x"] @ weight.astype(np.float16), feeds["y"] + table])


def test_weights_past_the_limit_of_a_flatbuffer(tmp_path, monkeypatch):
    monkeypatch.setattr(flatbuffer, "LARGEST_INLINE", 100)
    graph = build(two_layers, x="float32[1, 3, 8, 8]")
    graph.metadata["labels"] = "a\nb"
    done = converted(graph, tmp_path)
    assert LiteRt.describe(done.path).metadata["labels"] == "a\nb"
    done.assert_unchanged()


def test_weights_are_streamed(tmp_path):
    weights = [RNG.standard_normal((512, 512), np.float32) for _ in range(24)]

    def layers(b, x):
        for weight in weights:
            x = b.tanh(x @ weight)
        return x

    converted(build(lambda b, x: x @ weights[0], x="float32[1, 512]"), tmp_path, fp16=True)  # imports
    tracemalloc.start()
    try:
        converted(build(layers, x="float32[1, 512]"), tmp_path, fp16=True)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 5 * weights[0].nbytes


@pytest.mark.parametrize(
    ("function", "spec", "options", "error", "message"),
    [
        (lambda b, x: -x, "float64[2]", {}, OptionError, "'x' is float64"),
        (
            lambda b, x: b.create_cast(b.exp(b.create_cast(x, "float64")), "float32"),
            "float32[2]",
            {},
            CompileError,
            "no float64",
        ),
        (lambda b, x: -x, "float32[2]", {"opset": 17}, OptionError, "no opset"),
        (lambda b, x: -x, "float32[2]", {"target_options": {"layout": "hwc"}}, OptionError, "'nchw' or 'nhwc'"),
    ],
)
def test_refusals_write_nothing(tmp_path, function, spec, options, error, message):
    with pytest.raises(error, match=message):
        canon.convert(build(function, x=spec), tmp_path / "m.tflite", **options)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("length", [0, 6, 12, 200])
def test_a_damaged_file_is_named(tmp_path, length):
    path = digits(tmp_path / "m.tflite").output
    path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(ModelError, match="not a LiteRT file"):
        LiteRt.describe(path)


def test_the_codes_are_litert_s_own():
    generated = pytest.importorskip("ai_edge_litert.schema_py_generated")
    for name, builtin in schema.BUILTINS.items():
        assert builtin.code == getattr(generated.BuiltinOperator, name)
    for name, code in schema.TENSOR_TYPES.items():
        assert code == getattr(generated.TensorType, name.upper())


def test_the_hinted_length_fits_the_table_of_positions(tmp_path):
    text = """(float[1, n, 4] x) => (float[1, n, 4] y) <int64 zero = {0}, int64 one = {1}> {
        sizes = Shape(x)
        length = Gather(sizes, one)
        positions = Range(zero, length, one)
        rows = Gather(table, positions)
        y = Add(x, rows)
    }"""
    model = parse(text, table=np.ones((40, 4), np.float32)).SerializeToString()
    with pytest.raises(canon.CanonError, match="--input-shape x=1,32,4"):
        canon.convert(model, tmp_path / "model.onnx", target="rknn")
