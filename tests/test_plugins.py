import json
import os
import subprocess
import sys

import numpy as np
import onnx
import pytest

import canon
from canon import registry
from canon.errors import CompileError
from canon.frontend.template import starting_handler
from canon.testing import check_handler
from tests.support.cases import DIGITS, ROOT
from tests.support.graphs import assert_same, onnx_runner

EXAMPLE = ROOT / "examples" / "plugin"
X = np.array([[1, 2], [-3, 0.5]], np.float32)


@pytest.fixture(autouse=True)
def own_handlers(monkeypatch):
    monkeypatch.setattr(registry.handlers, "_entries", dict(registry.handlers.load()))


def canon_process(*arguments, path=()):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, [ROOT, *path]))}
    command = [sys.executable, "-m", "canon", *arguments]
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=False)


def test_entry_points_load_and_a_broken_one_is_named(tmp_path):
    (tmp_path / "fake-1.dist-info").mkdir()
    files = {
        "fake-1.dist-info/METADATA": "Name: fake\nVersion: 1\n",
        "fake-1.dist-info/entry_points.txt": "[canon.plugins]\nbroken = half_done\nexample = canon_example_plugin\n",
        "half_done.py": "import canon\ncanon.handler('pd_op.matmul', replace=True)(lambda b: None)\n1 / 0\n",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text, encoding="utf-8")
    done = canon_process("convert", EXAMPLE / "tiny.layers", "-o", tmp_path / "out.onnx", path=[tmp_path, EXAMPLE])
    assert done.returncode == 0
    assert done.stderr.startswith("warning: the plugin broken (half_done) failed to load")
    dense = X @ np.array([[1, 0, 2], [0, 1, 2]], np.float32)
    assert_same(onnx_runner(tmp_path / "out.onnx")({"x": X}), [dense + np.sin(dense / 2) ** 2 * 2])


def test_plugin_files_load_and_a_broken_one_is_named(tmp_path):
    (tmp_path / "bad.py").write_text("def (", encoding="utf-8")
    done = canon_process(
        "--plugin", tmp_path / "bad.py", "ops", "--json", "--plugin", EXAMPLE / "canon_example_plugin.py"
    )
    assert "bad.py failed to load" in done.stderr
    assert {"custom_op.snake", "pd_op.relu", "matmul_v2"} < {row["op"] for row in json.loads(done.stdout)}


def test_a_second_handler_must_ask_to_replace_the_first():
    def doubled(b: canon.Builder, x: canon.Value):
        return x * 2

    with pytest.raises(canon.CanonError, match="replace=True"):
        canon.handler("pd_op.relu")(doubled)
    canon.handler("pd_op.relu", replace=True)(doubled)
    check_handler("pd_op.relu", [X], X * 2)


def test_check_handler_can_fail():
    with pytest.raises(AssertionError, match="fixed sizes, in the interpreter"):
        check_handler("pd_op.relu", [X], X)
    with pytest.raises(AssertionError, match="not float64"):
        check_handler("relu", {"X": X}, np.maximum(X, 0).astype(np.float64))

    @canon.handler("custom_op.bakes_a_size")
    def bakes_a_size(b: canon.Builder, x: canon.Value):
        return x * (x.shape[0] if isinstance(x.shape[0], int) else 1)

    with pytest.raises(AssertionError, match="dynamic sizes"):
        check_handler("custom_op.bakes_a_size", [X], X * 2)


def test_check_handler_takes_lists_and_constants():
    check_handler("pd_op.concat", [[X, X], np.array(1)], np.concatenate([X, X], 1), constants=[1])
    check_handler("split", {"X": X}, [X[:, :1], X[:, 1:]], {"num": 2, "axis": 1})


def test_an_op_in_a_custom_domain(tmp_path):
    @canon.handler("custom_op.warp")
    def warp(b: canon.Builder, x: canon.Value):
        return b.custom("org.example", "Warp", [x], [x.type], {"steps": [1, 2], "mode": "fast"}, version=3)

    model = canon.FrontendBuilder()
    model.output("y", model.op("pd_op.relu", model.op("custom_op.warp", model.input("x", "float32", [-1, 2]))))
    graph = canon.canonicalize(model.graph)
    canon.export(graph, tmp_path / "out.onnx")
    written = onnx.load(tmp_path / "out.onnx")
    onnx.checker.check_model(written, full_check=True)
    node = written.graph.node[0]
    assert (node.domain, node.op_type, written.opset_import[1].version) == ("org.example", "Warp", 3)
    assert {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute} == {"steps": [1, 2], "mode": b"fast"}
    with pytest.raises(canon.CanonError, match="meaning"):
        canon.run(graph, {"x": X})


@pytest.mark.parametrize(
    ("case", "op"),
    [
        ("batch_norm.after_conv.legacy", "batch_norm"),
        ("batch_norm.after_conv.pir", "pd_op.conv2d"),
        ("select_input.plain.legacy", "select_input"),
        ("tensor_array.concat.pir", "full"),
    ],
)
def test_a_starting_handler_binds_as_it_is(single_ops, case, op):
    graph = canon.load(single_ops / "ops" / case / "model")
    exec(starting_handler(graph, op), {"__name__": "plugin"})
    with pytest.raises(CompileError) as caught:
        canon.canonicalize(graph)
    assert {problem.reason for problem in caught.value.problems} == {"this handler is not written yet"}


def test_a_starting_handler_keeps_a_models_names_as_text():
    model = canon.FrontendBuilder()
    op = "evil.x'); raise SystemExit #\n"
    model.output(
        "y", model.op(op, None, model.input("x", "float32", [1]), **{"lambda": 1.0, "a\nb": "\nraise", "b": []})
    )
    exec(starting_handler(model.graph, op), {"__name__": "plugin"})
    with pytest.raises(CompileError, match="not written yet"):
        canon.canonicalize(model.graph)


def test_new_handler_names_the_ops_that_need_one():
    done = canon_process("new-handler", DIGITS / "model", "warp")
    assert done.returncode == 1
    assert "has no op 'warp'" in done.stderr
