import json

import numpy as np
import pytest

import canon
from canon.errors import CompileError, OptionError
from canon.targets.ipu import plans
from tests.support.cases import ROOT
from tests.support.graphs import build, onnx_runner, random_feeds
from tests.targets.fitting import fitted, layer
from tests.targets.onnx_rules import attributes, check_ipu


def three_layers(b, x):
    rng = np.random.default_rng(0)
    for i, name in enumerate(["encoder/0", "encoder/1", "head"]):
        with layer(b, name, i):
            x = b.tanh(x @ rng.standard_normal((8, 8), np.float32))
    return x, x


GRAPH = build(three_layers, x="float32[2, 5, 8]")


def written_settings(done):
    return [attributes(node) for node in check_ipu(done.path).of_type("MatMul")]


def test_without_options_nothing_is_written_and_equal_layers_share_a_plan(tmp_path):
    done = fitted(GRAPH, tmp_path, "ipu")
    assert written_settings(done) == [{}, {}, {}]
    assert [(plan["plan"], plan["uses"]) for plan in done.fit.report["plans"]] == [(0, 3)]


def test_a_later_pattern_wins_and_other_options_make_another_plan(tmp_path):
    ops = {"encoder/*": {"available_memory": 0.25}, "*/1/*": {"available_memory": 1, "partials": "float"}}
    done = fitted(GRAPH, tmp_path, "ipu", partials="half", fully_connected_pass="training_forward", ops=ops)
    assert written_settings(done) == [
        {"__partials_type": b"half", "__available_memory": 0.25},
        {"__partials_type": b"float", "__available_memory": 1.0},
        {"__partials_type": b"half"},
    ]
    matmuls = done.fit.report["matmuls"]
    assert [(m["plan"], m["options"]["fully_connected_pass"]) for m in matmuls] == [
        (i, "training_forward") for i in range(3)
    ]
    done.assert_unchanged()


def test_a_half_output_type_rounds_the_product(tmp_path):
    graph = build(lambda b, x: x @ x, x="float32[4, 4]")
    done, feeds = fitted(graph, tmp_path, "ipu", output_type="half"), random_feeds(graph)
    assert written_settings(done) == [{"__output_type": b"FLOAT16"}]
    want = (feeds["x"] @ feeds["x"]).astype(np.float16).astype(np.float32)
    for (got,) in (canon.run(done.graph, feeds), onnx_runner(done.path)(feeds)):
        np.testing.assert_array_equal(got, want, strict=True)


def test_once_one_op_has_a_device_all_have_and_plans_are_still_shared(tmp_path):
    done = fitted(GRAPH, tmp_path, "ipu", ops={"encoder/1/*": {"device": 2}})
    file = check_ipu(done.path)
    assert [attributes(node)["__ipu_number"] for node in file.of_type("MatMul", "Identity")] == [0, 2, 2, 2]
    assert [(m["plan"], m["device"]) for m in done.fit.report["matmuls"]] == [(0, 0), (0, 2), (0, 2)]
    done.assert_unchanged()


def test_options_come_from_a_file_and_flags_override_it(tmp_path):
    file = tmp_path / "ipu.toml"
    file.write_text('version = 1\npartials = "half"\n[ops."head/*"]\navailable_memory = 0.5\n', "utf-8")
    done = fitted(GRAPH, tmp_path, "ipu", file=file, partials="float")
    assert written_settings(done)[2] == {"__partials_type": b"float", "__available_memory": 0.5}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("partials = 'half'", "'version' is missing"),
        ("version = 2", "'version' is 2"),
        ("[", "not valid TOML"),
        (None, "cannot read"),
    ],
)
def test_a_wrong_file_is_refused(text, message, tmp_path):
    if text is not None:
        (tmp_path / "ipu.toml").write_text(text, "utf-8")
    with pytest.raises(OptionError, match=message):
        fitted(GRAPH, tmp_path, "ipu", file=str(tmp_path / "ipu.toml"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"available_memory": 0}, "'available_memory' is 0"),
        ({"available_memory": 1.01}, "less than or equal to 1"),
        ({"available_memory": float("nan")}, "'available_memory' is nan"),
        ({"device": -1}, "'device' is -1"),
        ({"device": True}, "'device' is True"),
        ({"partial": "half"}, "no key 'partial'\n  try: partials"),
        ({"ops": {"head/*": {"partials": "double"}}}, r"'ops.head/\*.partials' is 'double'"),
        ({"ops": {"decoder/*": {"device": 1}}}, "matches no op of the model"),
        ({"fp8": "1-4-3", "partials": "float"}, "both fp8 and partials=float"),
        ({"fp8": ["1-4-3", "off"]}, "both operands"),
    ],
)
def test_wrong_options_are_refused(options, message, tmp_path):
    with pytest.raises(OptionError, match=message):
        fitted(GRAPH, tmp_path, "ipu", **options)


def test_lowering_adds_no_plan(tmp_path, monkeypatch):
    plan_all = plans.PlanCache.__init__

    def forget(cache, *arguments, **keywords):
        plan_all(cache, *arguments, **keywords)
        cache.numbers.clear()

    monkeypatch.setattr(plans.PlanCache, "__init__", forget)
    with pytest.raises(CompileError, match="no plan was made"):
        fitted(GRAPH, tmp_path, "ipu")


def test_the_report_describes_a_matmul(tmp_path):
    graph = build(lambda b, x, y: x @ y, x="float32[2, 1, 4, 5, 1, 7, 8]", y="float32[2, 3, 1, 5, 6, 8, 9]")
    (entry,) = fitted(graph, tmp_path, "ipu").fit.report["matmuls"]
    assert [entry[key] for key in "GMKN"] == [10, 28, 8, 162]
    assert (entry["flops"], entry["bytes"]) == (725_760, 4 * (2240 + 12_960 + 45_360))
    assert entry["layouts"]["rhs"] == {
        "shape": [2, 3, 1, 5, 6, 8, 9],
        "permutation": [0, 3, 2, 5, 1, 4, 6],
        "grouped": [10, 8, 162],
        "stored_grouped": False,
    }


def test_a_model_gets_its_options_and_a_versioned_report(tmp_path):
    options = {"ops": {"*/Conv2D_1/*": {"partials": "half"}, "*/matmul.*": {"available_memory": 0.5}}}
    model, shapes = ROOT / "examples" / "digits" / "model", {"image": [2, 1, 28, 28]}
    output, report_path = tmp_path / "m.onnx", tmp_path / "plans.json"
    canon.convert(model, output, target="ipu", input_shapes=shapes, target_options=options, report=report_path)
    assert [attributes(node).get("__partials_type") for node in check_ipu(output).of_type("Conv")] == [
        None,
        b"half",
        None,
    ]
    report = json.loads(report_path.read_bytes())
    (entry,) = report["matmuls"]
    assert (report["version"], entry["options"]["available_memory"], entry["layouts"]["rhs"]["stored_grouped"]) == (
        1,
        0.5,
        True,
    )
    with pytest.raises(OptionError, match="no op that takes 'partials'"):
        canon.convert(
            model,
            output,
            target="ipu",
            input_shapes=shapes,
            target_options={"ops": {"Softmax/*": {"partials": "half"}}},
        )
