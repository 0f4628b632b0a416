import json

import numpy as np
import pytest

import canon
from canon import limits
from canon.importers.paddle.framework import framework
from tests.support.graphs import assert_computes, kinds
from tests.support.programs import Pir, linear_model


def legacy_program(single_ops, case):
    (path,) = (single_ops / case / "model").glob("*.pdmodel")
    return framework().Program.FromString(path.read_bytes())


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_json_as_an_editor_saves_it(tmp_path, encoding):
    clean = str(canon.load(linear_model(tmp_path)))
    path = tmp_path / "inference.json"
    text = json.dumps(json.loads(path.read_bytes()), indent="\t", sort_keys=True).replace("\n", "\r\n")
    path.write_bytes(text.encode(encoding))
    assert str(canon.load(tmp_path)) == clean


def test_a_truncated_program_is_named(tmp_path, single_ops):
    path = linear_model(tmp_path) / "inference.json"
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(canon.CanonError, match=r"inference\.json is truncated"):
        canon.load(tmp_path)
    with pytest.raises(canon.CanonError, match="truncated"):
        canon.load(legacy_program(single_ops, "ops/cond.plain.legacy").SerializeToString()[:-40])


def test_an_in_place_op_changes_what_later_ops_read(tmp_path):
    model = Pir()
    y = model.op("abs", model.input("x", [2]))
    before = model.op("assign", y)
    model.op("exp_", model.op("sqrt_", y))
    graph = canon.canonicalize(canon.load(model.output(before).output(y).save(tmp_path)))
    x = np.array([-4, 9], np.float32)
    assert_computes(graph, {"x": x}, [np.abs(x), np.exp(np.array([2, 3], np.float32))])


def test_a_legacy_if_and_else_become_one_op(single_ops):
    graph = canon.canonicalize(canon.load(single_ops / "ops/cond.plain.legacy/model"))
    assert kinds(graph).count("If") == 1
    assert str(graph.outputs[0].type) == "float32[x_dim0, 3]"


def test_the_device_comes_from_ipu_index(single_ops):
    program = legacy_program(single_ops, "ops/relu.plain.legacy")
    next(op for op in program.blocks[0].ops if op.type == "relu").attrs.add(name="ipu_index", type=0, int=1)
    graph = canon.canonicalize(canon.load(program.SerializeToString()))
    assert [node.device for node in graph.walk() if node.op.kind == "Relu"] == [1]


def test_a_training_program_is_recognised(single_ops):
    program = legacy_program(single_ops, "ops/relu.plain.legacy")
    program.blocks[0].ops.add(type="relu_grad")
    with pytest.raises(canon.CanonError, match=r"training program.*relu_grad") as caught:
        canon.load(program.SerializeToString())
    assert "save_inference_model" in caught.value.hint


def test_a_block_that_runs_itself_is_refused(single_ops):
    program = legacy_program(single_ops, "ops/cond.plain.legacy")
    program.blocks[1].ops.append(next(op for op in program.blocks[0].ops if op.type == "conditional_block"))
    with pytest.raises(canon.CanonError, match="run by two ops"):
        canon.load(program.SerializeToString())


def test_limit_on_nesting(tmp_path):
    model = Pir()
    model.output(model.op("if", model.input("c", [], "bool")))
    outer = model.ops[1]
    for _ in range(limits.MAX_NESTING + 1):
        inner = {"#": "1.if", "I": [{"%": 1}], "O": []}
        outer["regions"], outer = [{"blocks": [{"args": [], "ops": [inner]}]}], inner
    with pytest.raises(canon.CanonError, match="nested blocks"):
        canon.load(model.save(tmp_path))


def test_limit_on_ops(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_OPS", 5)
    with pytest.raises(canon.CanonError, match="more than 5 ops"):
        canon.load(linear_model(tmp_path))


def test_limit_on_a_tensors_size(tmp_path):
    model = Pir()
    model.output(model.op("full", shape=[1 << 30, 1 << 30], value=1.0, dtype="float32"))
    with pytest.raises(canon.CanonError, match="limit"):
        canon.convert(model.save(tmp_path), tmp_path / "out.onnx")


@pytest.mark.parametrize(
    ("version", "shape"), [(0, "x_dim2, x_dim3"), (2000002, "x_dim2, x_dim3"), (2006002, "32, 100")]
)
def test_paddleocr_2_0s_placeholder_size_is_dynamic(single_ops, version, shape):
    program = legacy_program(single_ops, "ops/relu.plain.legacy")
    program.version.version = version
    next(v for v in program.blocks[0].vars if v.name == "x").type.tensor.desc.dims[:] = [-1, 3, 32, 100]
    assert str(canon.load(program.SerializeToString()).inputs[0].type) == f"float32[x_dim0, 3, {shape}]"


def test_a_name_that_is_not_text_is_refused(tmp_path):
    model = Pir()
    with pytest.raises(canon.CanonError, match="damaged"):
        canon.load(model.output(model.input("\ud800", [-1])).save(tmp_path))


def test_ops_whose_attributes_have_the_same_bytes_do_not_share_a_list(single_ops):
    program = legacy_program(single_ops, "ops/relu.plain.legacy")
    ops = program.blocks[0].ops
    relu = next(op for op in ops if op.type == "relu")
    relu.attrs.add(name="axes", type=3, ints=[1, 2])
    ops.append(relu)
    graph = canon.load(program.SerializeToString())
    first, second = (node.op.settings["axes"] for node in graph.walk() if node.op.kind == "relu")
    assert first == second == [1, 2]
    assert first is not second
