"""Any target takes its rules from a profile. tests/targets/npu has those of version 1."""

import pytest

import canon
from canon.errors import CompileError, OptionError
from canon.primitives.elementwise import Cast
from tests.support.graphs import assert_same, build, onnx_runner, random_feeds
from tests.targets.test_standard import op_types


def profile(folder, text, target="onnxruntime"):
    path = folder / "board.toml"
    path.write_text(f'version = 2\ntarget = "{target}"\nname = "Board"\nfixed_sizes = false\n{text}', encoding="utf-8")
    return path


@pytest.mark.parametrize("target", ["onnxruntime", "standard", "cpu"])
def test_a_profile_narrows_its_target_and_names_bridges(tmp_path, target):
    path = profile(tmp_path, 'opset = 13\nlacks = ["Abs", "DeformConv"]\nbridges = ["abs_by_relu"]', target)
    graph = build(lambda b, x: b.abs(x), x="float32[n]")
    assert "Abs" not in op_types(graph, tmp_path, target=path)
    assert canon.convert(graph, tmp_path / "model.onnx", target=path).opset == 13
    feeds = random_feeds(graph)
    assert_same(onnx_runner(tmp_path / "model.onnx")(feeds), canon.run(graph, feeds))


@pytest.mark.parametrize(
    ("condition", "holds"),
    [
        ("", True),
        ('dtypes = ["float32"]', True),
        ('dtypes = ["int8"]', False),
        ("ranks = [2]", True),
        ("ranks = [3]", False),
        ("attributes.axis.min = 1", True),
        ("attributes.axis.max = 0", False),
        ('given = ["indices"]', True),
        ('computed = ["indices"]', False),
        ('computed = ["data"]', True),
        ("dynamic = true", True),
        ("dynamic = true\nranks = [1]", False),
    ],
)
def test_a_fault_holds_only_if_all_its_conditions_do(tmp_path, condition, holds):
    path = profile(tmp_path, f'lacks = []\n[[faults]]\nops = ["Gather"]\nreason = "is off"\n{condition}')
    graph = build(lambda b, x: b.gather(x, b.create_const([2, 0]), 1), x="float32[n, 3]")
    problems = canon.inspect(graph, target=path).target.problems
    assert [problem.reason for problem in problems] == (["Board's Gather is off"] if holds else [])


def test_sizes_that_depend_on_data_can_be_ruled_out(tmp_path):
    path = profile(tmp_path, "lacks = []\ndata_dependent_sizes = false")
    assert op_types(
        build(lambda b, x: b.create_base_op(Cast, [x], dtype="bool"), x="float32[n]"), tmp_path, target=path
    )
    with pytest.raises(CompileError, match="Board has no sizes that depend on the data"):
        canon.convert(build(lambda b, x: b.nonzero(x), x="float32[n]"), tmp_path / "model.onnx", target=path)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "should list either"),
        ('has = ["Relu"]\nlacks = []', "should list either"),
        ('lacks = ["relu"]', "Relu"),
        ('lacks = []\nbridges = ["nothing"]', "no shared bridge named 'nothing'"),
        ("lacks = []\nopsets = [17, 13]", "lowest and the highest"),
        ('ops.Clip.constant = ["low"]', "'low' is not an input of Clip"),
    ],
)
def test_a_mistake_is_named(tmp_path, text, message):
    with pytest.raises(OptionError, match=message):
        canon.convert(build(lambda b, x: -x, x="float32[2]"), tmp_path / "model.onnx", target=profile(tmp_path, text))


def test_a_refusal_names_the_flags_that_work(tmp_path, single_ops):
    path = profile(tmp_path, 'lacks = ["NonMaxSuppression", "Loop", "If"]\ndata_dependent_sizes = false')
    model = single_ops / "ops" / "multiclass_nms3.keep_top_k.pir" / "model"
    with pytest.raises(CompileError, match=r"try: .*--nms (fixed|none)"):
        canon.convert(model, tmp_path / "model.onnx", target=path)
    assert "--nms" in canon.inspect(model, target=path).target.verdict
