import errno
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

import canon
from canon.formats.onnx import streaming
from canon.primitives.base import Primitive
from tests.support.cases import DIGITS, ROOT
from tests.support.graphs import assert_computes, assert_same, build, onnx_runner, random_feeds
from tests.support.programs import Pir, linear_model


def scaling_by(weight):
    return build(lambda b, x: x * weight, x=f"float32[{len(weight)}]")


def definitions(graph):
    yield from (entry.name for entry in [*graph.input, *graph.initializer])
    for node in graph.node:
        yield from node.output
        for attribute in node.attribute:
            yield from definitions(attribute.g)


def test_interface_and_names(tmp_path):
    canon.convert(linear_model(tmp_path), tmp_path / "out.onnx", optimize=False)
    model = onnx.load(tmp_path / "out.onnx")
    assert model.opset_import[0].version == 17
    assert [onnx.helper.printable_value_info(v) for v in [*model.graph.input, *model.graph.output]] == [
        "%x[FLOAT, x_dim0x3]",
        "%y[FLOAT, x_dim0x2]",
    ]
    assert [node.name for node in model.graph.node] == ["matmul.2", "add.4", "relu.5"]


@pytest.mark.parametrize("opset", range(11, 24))
def test_ir_version_is_the_lowest_for_the_opset(tmp_path, opset):
    canon.export(scaling_by(np.arange(3.0)), tmp_path / "out.onnx", opset)
    model = onnx.load(tmp_path / "out.onnx")
    assert model.ir_version == onnx.helper.find_min_ir_version_for(model.opset_import)


def test_outputs_that_are_inputs_constants_or_repeats(tmp_path):
    model = Pir()
    x, weight = model.input("x", [2]), model.weight("w", np.ones(2, np.float32))
    y = model.op("exp", x)
    graph = canon.canonicalize(canon.load(model.output(x, "x").output(y).output(y).output(weight).save(tmp_path)))
    zeros, ones = np.zeros(2, np.float32), np.ones(2, np.float32)
    assert_computes(graph, {"x": zeros}, [zeros, ones, ones, ones])


def test_no_name_is_defined_twice(single_ops, tmp_path):
    for case in single_ops.glob("ops/while.*"):
        canon.convert(case / "model", tmp_path / "out.onnx")
        names = list(definitions(onnx.load(tmp_path / "out.onnx").graph))
        assert len(names) == len(set(names)), case.name


def test_a_transposed_weight_is_written_in_its_own_order():
    weight = np.arange(600, dtype=np.float32).reshape(20, 30).T
    graph = build(lambda b, x: x + weight, x="float32[30, 20]")
    assert_computes(graph, {"x": np.zeros((30, 20), np.float32)}, [weight])


def test_a_refusal_names_the_lowest_opset_that_works(tmp_path):
    class Rectify(Primitive):
        def infer(self, x):
            return x

        def evaluate(self, x):
            return np.maximum(x, 0)

        def to_onnx(self, out, x):
            out.require(19, "this rectifier")
            return out.node("Relu", x)

    graph = build(lambda b, x: b.create_base_op(Rectify, [x]), x="float32[2]")
    with pytest.raises(canon.CanonError, match=r"(?s)Rectify.*--opset 19"):
        canon.export(graph, tmp_path / "out.onnx", opset=13)
    canon.export(graph, tmp_path / "out.onnx")
    assert onnx.load(tmp_path / "out.onnx").opset_import[0].version == 19


def test_the_same_bytes_in_any_process_and_thread(single_ops, tmp_path):
    models = [DIGITS / "model", *sorted(single_ops.glob("ops/while.*/model"))[:7]]

    def converted(numbered):
        canon.convert(numbered[1], tmp_path / f"{numbered[0]}.onnx")
        return (tmp_path / f"{numbered[0]}.onnx").read_bytes()

    alone = list(map(converted, enumerate(models)))
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(converted, enumerate(models * 3))) == alone * 3
    command = [sys.executable, "-m", "canon", "convert", models[1], "-o", tmp_path / "other.onnx"]
    subprocess.run(command, check=True, cwd=ROOT, env=os.environ | {"PYTHONHASHSEED": "7"}, capture_output=True)
    assert (tmp_path / "other.onnx").read_bytes() == alone[1]


def test_an_input_cannot_be_the_output(tmp_path):
    weights = linear_model(tmp_path) / "inference.pdiparams"
    before = weights.read_bytes()
    with pytest.raises(canon.CanonError, match="one of the inputs"):
        canon.convert(tmp_path, tmp_path / "sub" / ".." / "inference.pdiparams")
    assert weights.read_bytes() == before


class TestExternalData:
    OLD, NEW = np.arange(20_000, dtype=np.float32), np.arange(20_000, dtype=np.float32) * 2

    @pytest.fixture
    def output(self, tmp_path, monkeypatch):
        monkeypatch.setattr(streaming, "LARGEST_INLINE", 1000)
        canon.export(scaling_by(self.OLD), tmp_path / "out.onnx")
        return tmp_path / "out.onnx"

    @staticmethod
    def assert_scales_by(output, weight):
        feeds = random_feeds(scaling_by(weight))
        assert_same(onnx_runner(output)(feeds), [feeds["x"] * weight])

    def test_a_new_export_replaces_both_files(self, output):
        assert output.stat().st_size < 1000
        canon.export(scaling_by(self.NEW), output)
        self.assert_scales_by(output, self.NEW)
        assert len(list(output.parent.iterdir())) == 2

    @pytest.mark.parametrize("step", ["chunks", "write"])
    @pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()])
    def test_a_full_disk_or_ctrl_c_changes_nothing(self, output, monkeypatch, step, error):
        def fail(*arguments):
            raise error

        before = set(output.parent.iterdir())
        monkeypatch.setattr(streaming, step, fail)
        with pytest.raises(canon.CanonError if isinstance(error, OSError) else KeyboardInterrupt):
            canon.export(scaling_by(self.NEW), output)
        self.assert_scales_by(output, self.OLD)
        assert set(output.parent.iterdir()) == before

    def test_a_kill_between_the_two_files_leaves_the_old_model_whole(self, output, tmp_path_factory):
        script = (
            "import os, pathlib, sys, canon\n"
            "from canon.formats.onnx import streaming; streaming.LARGEST_INLINE = 1000\n"
            "rename = pathlib.Path.replace; pathlib.Path.replace = lambda *a: (rename(*a), os._exit(9))\n"
            "canon.convert(*sys.argv[1:])"
        )
        model = linear_model(tmp_path_factory.mktemp("model"), inner=5000)
        assert subprocess.run([sys.executable, "-c", script, model, output], cwd=ROOT, check=False).returncode == 9
        self.assert_scales_by(output, self.OLD)


def test_a_loop_holds_its_own_weights_for_onnxruntime_and_a_branch_holds_none(tmp_path):
    weights = np.random.default_rng(0).standard_normal((3, 40, 40)).astype(np.float32) / 6

    def model(b, x, flag):
        def trip(count, y):
            (z,) = b.cond(flag, lambda: [y @ weights[1]], lambda: [y])
            return [count < 2, count + 1, z @ weights[2]]

        return b.loop(flag, [b.scalar(0, "int64"), x @ weights[0]], trip)[1]

    def matrices(graph):
        inner = [count for node in graph.node for a in node.attribute if a.g.node for count in matrices(a.g)]
        return [sum(tensor.dims == [40, 40] for tensor in graph.initializer), *inner]

    graph, feeds = build(model, x="float32[2, 40]", flag="bool[]"), {"x": weights[0, :2], "flag": np.array(True)}
    path = canon.convert(graph, tmp_path / "loop.onnx", optimize=False).output
    assert matrices(onnx.load(path).graph) == [1, 2, 0, 0]
    assert_same(onnx_runner(path)(feeds), canon.run(graph, feeds))
