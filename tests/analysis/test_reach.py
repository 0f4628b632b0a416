from canon.analysis.reach import downstream, moves, only, readers, sources, upstream
from canon.analysis.sensitivity import rounded_values
from canon.primitives.elementwise import Add, Exp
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


def doubled_often(x):
    for _ in range(50):
        x = x + x
    return x


def test_a_walk_has_no_horizon_and_meets_each_value_once():
    graph = build(lambda b, x: b.exp(doubled_often(x)), x="float32[2]")
    last = graph.outputs[0].producer
    assert list(readers(graph.inputs[0], only(Add))) == [(last, 0)]
    assert len(list(sources(last.inputs[0], only(Add)))) == 51


def test_a_gather_moves_its_table_and_not_its_index():
    graph = build(lambda b, x, index: b.gather(x, index), x="float32[2]", index="int64[2]")
    assert upstream(graph, graph.outputs, moves) == {graph.outputs[0], graph.inputs[0]}


def test_a_rounding_counts_after_any_plain_arithmetic():
    graph = build(lambda b, x, y: b.floor(doubled_often(x) + b.exp(y)), x="float32[2]", y="float32[2]")
    assert [x in rounded_values(graph) for x in graph.inputs] == [True, False]
