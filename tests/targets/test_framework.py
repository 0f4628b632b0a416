import pytest
from click.testing import CliRunner

import canon
from canon import registry
from canon.cli.app import main
from canon.errors import CompileError, OptionError
from canon.legalization.passes import fit_copy, legalize, tidy
from canon.options import Options
from canon.pipeline.choice import choose_target
from canon.primitives.elementwise import Max, Relu, Tanh
from canon.primitives.linalg import Gemm
from canon.targets.cpu import CpuTarget
from canon.targets.ipu import IpuTarget
from tests.support.cases import DIGITS
from tests.support.graphs import build, kinds
from tests.targets.fitting import fitted


@pytest.fixture(autouse=True)
def own_registrations(monkeypatch):
    for table in (registry.targets, registry.bridges):
        monkeypatch.setattr(table, "_entries", dict(table.load()))


def without(*banned, base=canon.Target):
    @canon.target("picky")
    class Picky(base):
        """Lacks a few ops."""

        def objection(self, node):
            return "it is banned" if isinstance(node.op, banned) else super().objection(node)

    return Picky


def test_a_plugin_bridge_comes_before_the_decomposition(tmp_path):
    without(Relu)
    graph = build(lambda b, x: b.relu(x), x="float32[4]")
    assert kinds(fitted(graph, tmp_path, "picky").graph) == ["Max"]

    canon.bridge(Relu, "picky")(lambda b, node, target: b.where(node.inputs[0] < 0, 0, node.inputs[0]))
    done = fitted(graph, tmp_path, "picky", opset=13)
    assert kinds(done.graph) == ["Less", "Where"]
    done.assert_unchanged()


def test_a_refusal_gives_the_bridges_reason_and_writes_nothing(tmp_path):
    without(Tanh)
    canon.bridge(Tanh, "picky")(lambda b, node, target: canon.Declined("there is no table for it"))
    with pytest.raises(CompileError, match="it is banned; there is no table for it"):
        fitted(build(lambda b, x: b.tanh(x), x="float32[4]"), tmp_path, "picky")
    assert not list(tmp_path.iterdir())


def test_bridges_that_undo_each_other_are_reported(tmp_path):
    without(Relu, Max)
    canon.bridge(Max, "picky")(lambda b, node, target: b.relu(node.inputs[0]))
    with pytest.raises(CompileError, match="form a cycle"):
        fitted(build(lambda b, x: b.relu(x), x="float32[4]"), tmp_path, "picky")


def test_a_derived_target_inherits_bridges(tmp_path):
    without(Tanh, base=IpuTarget).name = "picky"
    done = fitted(build(lambda b, x: x @ x, x="float32[4, 4]"), tmp_path, "picky")
    assert "GroupedMatMul" in kinds(done.graph)


def test_tidying_cleans_up_but_undoes_no_bridge():
    target = without(Gemm)()
    graph = build(
        lambda b, x, c: b.create_gemm(b.transpose(x, [1, 0]), x, c, transpose_x=True), x="float32[4, 4]", c="float32[4]"
    )
    done = fit_copy(graph, target.replace(passes=(legalize, tidy)), Options())
    assert not done.fit.illegal
    assert kinds(done.graph) == ["MatMul", "Add"]


@pytest.mark.parametrize("name", ["board.toml", "BOARD.TOML"])
def test_a_profile_goes_to_the_npu_factory(name, tmp_path):
    seen, spec = [], tmp_path / name
    spec.write_text('version = 1\ndtypes = ["float32"]\n[ops]')
    canon.target("npu", replace=True)(lambda options: seen.append(options.target) or canon.Target())
    assert (choose_target(Options(target=spec)).name, seen) == ("npu", [spec])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (Options(target="gpu"), "no target named 'gpu'"),
        (Options(target=3), "not a target"),
        (Options(target="ipu", opset=17), "writes opset 11, not 17"),
        (Options(target="picky", target_options={"speed": 1}), "has no options"),
        (Options(target=canon.Target(), target_options={"speed": 1}), "already made"),
    ],
)
def test_a_wrong_choice_is_refused(options, message):
    without()
    with pytest.raises(OptionError, match=message):
        choose_target(options)


def test_the_command_lists_plugins_too():
    without()
    result = CliRunner().invoke(main, ["targets"])
    assert ["picky", "Lacks a few ops."] in [line.split(maxsplit=1) for line in result.output.splitlines()]
    assert "runs on onnxruntime; installed" in result.output
    assert "against the rules of PopART; installed" in result.output


def test_a_shared_target_is_never_changed(tmp_path):
    graph = build(lambda b, x: x @ x, x="float32[4, 4]")
    for target in (canon.Target(None), CpuTarget(), IpuTarget(), without(Tanh)()):
        before = dict(vars(target))
        canon.convert(graph, tmp_path / "model.onnx", target=target, rename={"x": "y"}, optimize=False)
        assert vars(target) == before


def test_a_later_opset_is_in_the_report_and_not_in_the_target(tmp_path):
    target = canon.Target(None)
    graph = build(lambda b, x: b.create_base_op(Late, [x]), x="float32[4]")
    assert (canon.convert(graph, tmp_path / "model.onnx", target=target).opset, target.opset) == (18, 17)


class Late(canon.Primitive):
    def infer(self, x):
        return x

    def evaluate(self, x):
        return x

    def to_onnx(self, out, x):
        out.require(18, "lateness")
        return out.node("Identity", x)


@pytest.mark.parametrize("opset", [17, 21])
def test_a_subclass_that_narrows_nothing_writes_the_default_file(tmp_path, single_ops, opset):
    without()
    for case in single_ops.glob("ops/dequantize_linear.matmul_weight_per_column.*"):
        canon.convert(case / "model", tmp_path / "default.onnx", opset)
        canon.convert(case / "model", tmp_path / "picky.onnx", opset, target="picky")
        assert (tmp_path / "picky.onnx").read_bytes() == (tmp_path / "default.onnx").read_bytes()
    assert (tmp_path / "picky.onnx").exists()


def test_convert_takes_a_graph_at_any_stage_and_leaves_it_unchanged(tmp_path):
    canon.convert(DIGITS / "model", tmp_path / "files.onnx")
    frontend = canon.load(DIGITS / "model")
    printed = str(frontend)
    for graph in (frontend, canon.canonicalize(frontend)):
        report = canon.convert(graph, tmp_path / "graph.onnx", rename={"image": "x"})
        assert list(report.inputs) == ["x"] and graph.input_names == ["image"]
    assert str(frontend) == printed
    with pytest.raises(OptionError, match="canonical graph"):
        canon.convert(graph, tmp_path / "graph.onnx", input_shapes={"image": (1, 1, 28, 28)})
