import numpy as np
import pytest
from click.testing import CliRunner

import canon
from canon import registry
from canon.cli.app import main
from canon.errors import CompileError, OptionError
from canon.ir.graph import Origin
from canon.patterns.driver import OFF_BY_DEFAULT, apply_patterns, optimize, select_patterns
from canon.primitives.elementwise import Cos, Exp, Log, Sin
from canon.registry import Pattern
from tests.patterns.checks import batch_norm, conv, weights
from tests.support.cases import DIGITS
from tests.support.graphs import build, kinds


def plugin(root, function, name="plugin"):
    return Pattern(name, function, (root,), default=True, mandatory=False)


def names(**choice):
    return {pattern.name for pattern in select_patterns(**choice)}


def twice_transposed(b, x):
    return b.transpose(b.transpose(x, [1, 0]), [1, 0]) + 1


def test_selection():
    assert names(optimize=False) == {"dead_code"}
    assert names(optimize=False, enable=["expand_cast"]) == {"dead_code", "expand_cast"}
    assert names() - names(disable=["expand_cast"]) == {"expand_cast"}


@pytest.mark.parametrize(
    ("choice", "message"),
    [
        ({"disable": ["expandcast"]}, "try: expand_cast"),
        ({"enable": ["zzz"]}, "no pattern named 'zzz'"),
        ({"disable": ["dead_code"]}, "mandatory"),
        ({"enable": ["gelu"], "disable": ["gelu"]}, "both"),
    ],
)
def test_a_wrong_selection_is_refused(choice, message):
    with pytest.raises(OptionError, match=message):
        select_patterns(**choice)


def test_optimize_leaves_its_argument_and_always_gives_the_same():
    graph = build(lambda b, x: b.relu(batch_norm(b, conv(b, x))), x="float32[n, 2, 5, 5]")
    text = str(graph)
    assert kinds(optimize(graph)) == ["Conv", "Relu"]
    assert str(optimize(graph)) == str(optimize(optimize(graph)))
    assert str(graph) == text
    assert kinds(optimize(graph, disable=["fold_into_conv"])) == kinds(graph)


def test_optimize_refuses_a_frontend_graph():
    with pytest.raises(canon.CanonError, match="canonicalize"):
        optimize(canon.load(DIGITS / "model"))


def test_sub_graphs_are_rewritten():
    graph = build(
        lambda b, c, x: b.cond(c, lambda: [twice_transposed(b, x)], lambda: [x]), c="bool[]", x="float32[2, 3]"
    )
    assert kinds(optimize(graph)) == ["If", "Add"]
    assert kinds(graph) == ["If", "Transpose", "Transpose", "Add"]


def test_the_explanation_counts_firings_and_near_misses():
    def model(b, x):
        wide = b.expand(x, [4, 2, 3])
        return wide, b.create_cast(wide, "int32"), twice_transposed(b, x)

    explanation = apply_patterns(build(model, x="float32[2, 3]"), select_patterns())
    assert explanation.fired == {"merge_transposes": 1}
    assert explanation.declined == {("expand_cast", "the expanded tensor is needed elsewhere"): 1}
    assert "1  expand_cast: the expanded tensor is needed elsewhere" in str(explanation)


def test_cycling_rules_are_named():
    rules = [
        plugin(Sin, lambda b, node: b.cos(*node.inputs), "there"),
        plugin(Cos, lambda b, node: b.sin(*node.inputs), "back"),
    ]
    with pytest.raises(CompileError, match="back, there"):
        apply_patterns(build(lambda b, x: b.sin(x), x="float32[2]"), rules)


@pytest.mark.parametrize(
    "rule",
    [lambda b, node: b.create_cast(node.inputs[0], "int32"), lambda b, node: -node.output, lambda b, node: [None]],
)
def test_a_rule_that_would_break_the_graph_is_stopped(rule):
    graph = build(lambda b, x: b.sin(x), x="float32[2]")
    with pytest.raises(TypeError, match="a rewrite of Sin"):
        apply_patterns(graph, [plugin(Sin, rule)])
    assert kinds(graph) == ["Sin"]


def test_what_a_declining_rule_built_is_removed():
    def rule(b, node):
        b.cos(*node.inputs)
        return canon.Declined("on second thoughts")

    graph = build(lambda b, x: b.sin(x), x="float32[2]")
    assert apply_patterns(graph, [plugin(Sin, rule)]).declined == {("plugin", "on second thoughts"): 1}
    assert kinds(graph) == ["Sin"]


@pytest.mark.parametrize(("devices", "left"), [((0, 1, 1), ["Abs"]), ((0, 0, 1), ["Abs", "Log", "Exp"])])
def test_no_plugin_merges_across_devices(devices, left):
    def model(b, x):
        for device, step in zip(devices, (b.abs, b.log, b.exp), strict=True):
            with b.at(None, device):
                x = step(x)
        return x

    graph = build(model, x="float32[2]")
    apply_patterns(graph, [plugin(Exp, lambda b, node: node.inputs[0].producer.inputs[0])])
    assert kinds(graph) == left


def test_no_plugin_hands_work_to_another_device():
    def model(b, x):
        with b.at(None, 0):
            first = b.sin(x)
        with b.at(None, 1):
            return first, b.sin(x)

    graph = build(model, x="float32[2]")
    explanation = apply_patterns(graph, [plugin(Sin, lambda b, node: graph.outputs[0])])
    assert explanation.declined == {("plugin", "the ops are on different devices"): 1}
    assert kinds(optimize(graph)) == ["Sin", "Sin"]


def test_a_fused_layer_keeps_its_origin_and_device():
    def model(b, x):
        with b.at(Origin("matmul", 1), 2):
            product = x @ weights(3, 4)
        with b.at(Origin("add", 2), 2):
            return product + weights(4)

    node = optimize(build(model, x="float32[n, 3]")).outputs[0].producer
    assert (node.op.kind, node.origin.op, node.device, node.absorbed) == ("Gemm", "matmul", 2, {Origin("add", 2)})


def test_a_size_that_becomes_known_is_passed_on():
    def model(b, x):
        (chosen,) = b.cond(b.input("c", "bool", []), lambda: [x], lambda: [x[:2]])
        return b.full(b.relu(chosen).shape, 1, x.dtype)

    graph = build(model, x="float32[4]")
    graph.replace(graph.inputs[1], graph.add_constant(np.array(True)))
    assert optimize(graph).outputs[0].constant.tolist() == [1, 1, 1, 1]


def test_the_work_grows_linearly():
    def visits(length):
        def model(b, x):
            for _ in range(length):
                x = b.sin(twice_transposed(b, x))
            return x

        seen = []
        counter = plugin(canon.Primitive, lambda b, node: seen.append(node))
        apply_patterns(build(model, x="float32[2, 3]"), [counter, *select_patterns()])
        return len(seen)

    assert visits(200) <= 10 * visits(20) + 20


def test_the_command_lists_every_pattern():
    rows = [line.split()[:2] for line in CliRunner().invoke(main, ["patterns"]).output.splitlines()]
    assert [name for name, _ in rows] == sorted(registry.patterns)
    assert ["dead_code", "mandatory"] in rows
    assert ["expand_cast", "on"] in rows


def test_no_default_pattern_lies_in_a_module_that_is_imported_late():
    late = [each for each in registry.patterns.values() if each.function.__module__.split(".")[-1] in OFF_BY_DEFAULT]
    assert {each.function.__module__.split(".")[-1] for each in late} == set(OFF_BY_DEFAULT)
    assert not any(each.default for each in late)


def test_a_pattern_is_asked_only_after_the_ops_that_it_names():
    asked = []
    pattern = Pattern("noting", lambda b, node: asked.append(node.inputs[0].producer.op), (Log,), True, False, (Exp,))
    apply_patterns(build(lambda b, x: [b.log(b.exp(x)), b.log(b.abs(x))], x="float32[n]"), [pattern])
    assert asked == [Exp()]
