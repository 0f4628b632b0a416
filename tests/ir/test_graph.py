import networkx as nx
import numpy as np

import canon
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


def test_a_clone_shares_constants_and_no_sub_graph():
    weight = np.ones(3, np.float32)
    graph = build(lambda b, c, x: b.cond(c, lambda: [x + weight], lambda: [x]), c="bool[]", x="float32[3]")
    twin = graph.clone()
    assert str(twin) == str(graph)
    assert {node.graph for node in twin.walk()}.isdisjoint(node.graph for node in graph.walk())
    assert any(value.constant is weight for node in twin.walk() for value in node.outputs)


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
