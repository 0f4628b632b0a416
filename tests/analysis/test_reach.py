from canon.analysis.reach import downstream, upstream
from canon.primitives.elementwise import Exp
from tests.support.graphs import build


def anything(node, position):
    return True


def test_an_op_that_does_not_pass_it_on_ends_the_way():
    graph = build(lambda b, x: (-x, -b.exp(x)), x="float32[2]")
    reached = downstream(graph, graph.inputs, lambda node, _: not isinstance(node.op, Exp))
    assert [value in reached for value in graph.outputs] == [True, False]


def test_a_loop_hands_a_value_from_one_place_to_another_over_its_trips():
    def shifting(b, x, y, z):
        return b.loop(b.reduce("sum", x) < 1, [x, y, z], lambda x, y, z: [b.reduce("sum", x) < 1, y + 1, z, z])

    graph = build(shifting, x="float32[2]", y="float32[2]", z="float32[2]")
    x, y, z = graph.inputs
    assert [value in downstream(graph, [z], anything) for value in graph.outputs] == [True, True, True]
    assert [value in downstream(graph, [y], anything) for value in graph.outputs] == [True, True, False]
    assert upstream(graph, graph.outputs[1:2], anything) & {x, y, z} == {y, z}


def test_a_branch_hands_on_only_what_it_reads():
    def choosing(b, x, y):
        return b.cond(b.reduce("sum", x) < 1, lambda: [x + 1, y], lambda: [x, -y])

    graph = build(choosing, x="float32[2]", y="float32[2]")
    assert [value in downstream(graph, graph.inputs[1:], anything) for value in graph.outputs] == [False, True]
