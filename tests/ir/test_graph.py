import copy

import networkx as nx
import numpy as np
import pytest

import canon
from canon.primitives import elementwise as ew
from tests.support.graphs import build, kinds


def test_networkx_reads_the_graph():
    graph = build(lambda b, x: b.exp(x) + b.tanh(x), x="float32[n]")
    assert isinstance(graph, nx.MultiDiGraph)
    assert [graph.node(i).op.kind for i in nx.dag_longest_path(graph)][::3] == ["Input", "Output"]
    assert nx.is_directed_acyclic_graph(graph.copy())


def test_each_operand_and_each_output_is_a_use():
    graph = build(lambda b, x: (y := b.exp(x), y * y), x="float32[2]")
    exp, square = graph.outputs
    assert len(list(exp.uses())) == 3
    assert square.has_one_use


def test_order_puts_producers_first_after_a_rewrite():
    graph = build(lambda b, x: b.tanh(b.exp(x)), x="float32[2]")
    exp = graph.outputs[0].producer.inputs[0]
    graph.replace(exp, canon.Builder(graph).sqrt(graph.inputs[0]))
    graph.remove_dead()
    assert kinds(graph) == ["Sqrt", "Tanh"]


def test_nodes_of_a_kind_follow_rewrites_into_sub_graphs():
    graph = build(lambda b, c, x: (*b.cond(c, lambda: [b.exp(x)], lambda: [x]), b.exp(-x)), c="bool[]", x="float32[3]")
    assert [node.graph is graph for node in graph.nodes_of(ew.Exp)] == [True, False]
    graph.replace(graph.outputs[1], canon.Builder(graph).sqrt(graph.inputs[1]))
    graph.remove_dead()
    assert [node.op.kind for node in graph.nodes_of(ew.Exp, ew.Sqrt)] == ["Sqrt", "Exp"]


def test_a_clone_shares_constants_and_no_sub_graph():
    weight = np.ones(3, np.float32)
    graph = build(lambda b, c, x: b.cond(c, lambda: [x + weight], lambda: [x]), c="bool[]", x="float32[3]")
    twin = graph.clone()
    assert str(twin) == str(graph)
    assert {node.graph for node in twin.walk()}.isdisjoint(node.graph for node in graph.walk())
    assert any(value.constant is weight for node in twin.walk() for value in node.outputs)


@pytest.mark.parametrize("duplicate", [canon.Graph.copy, copy.copy, copy.deepcopy])
def test_a_copy_is_a_whole_model_of_its_own(duplicate):
    graph = build(lambda b, c, x: b.cond(c, lambda: [x + 1], lambda: [b.exp(x)]), c="bool[]", x="float32[1]")
    graph.metadata["labels"] = "cat"
    before, twin = str(graph), duplicate(graph)
    assert (str(twin), twin.metadata, list(twin.edges)) == (before, graph.metadata, list(graph.edges))
    assert set(twin.walk()).isdisjoint(graph.walk())

    twin.set_input(twin.output_nodes[0], 0, canon.Builder(twin).neg(twin.outputs[0]))
    twin.metadata.clear()
    feeds = {"c": np.array(True), "x": np.ones(1, np.float32)}
    assert (canon.run(graph, feeds), canon.run(twin, feeds)) == ([2], [-2])
    assert (str(graph), graph.metadata) == (before, {"labels": "cat"})


def test_a_deep_copy_takes_along_the_values_beside_it_however_long_the_graph():
    b = canon.Builder()
    value = b.input("x", "float32", [1])
    for _ in range(1500):
        value = b.exp(value)
    b.output("y", value)
    twin, result = copy.deepcopy((b.graph, value))
    assert result is twin.outputs[0] is not value


def test_networkx_copies_parts_and_views():
    graph = build(lambda b, x: b.tanh(b.exp(x)), x="float32[2]")
    before = str(graph)
    assert nx.transitive_closure_dag(graph).number_of_edges() == 6
    assert nx.contracted_nodes(graph, 1, 2).copy().number_of_nodes() == 3
    assert list(nx.topological_sort(graph.reverse())) == [3, 2, 1, 0]
    part = graph.subgraph([2, 3]).copy()
    assert part.node(2) is graph.node(2)
    part.remove_node(3)
    view = graph.copy(as_view=True)
    assert view.outputs == graph.outputs
    assert str(view.copy()) == str(graph) == before


def test_printed_form():
    graph = build(lambda b, x: b.create_softmax(b.concat([x, x * 2], 0)), x="float32[n, 3]")
    assert str(graph).splitlines() == [
        "graph(%x: float32[n, 3]):",
        "  %1: float32[n, 3] = Mul(%x, float32(2.0))",
        "  %2: float32[2*n, 3] = Concat(%x, %1, axis=0)",
        "  %3: float32[2*n, 3] = Softmax(%2, axis=1)",
        "  return out0=%3",
    ]


def test_printing_escapes_control_characters():
    assert "\x1b" not in str(build(lambda b, x: x, **{"\x1b[2J": "float32[1]"}))
