import numpy as np
import onnx
import pytest

import canon
from canon.errors import CompileError
from canon.primitives.control import If, While
from tests.support.graphs import assert_same
from tests.support.onnx_models import assert_converts, canonical, converted, original, parse
from tests.targets.test_unrolling import bridged


def floats(*shape):
    return np.random.default_rng(0).standard_normal(shape).astype(np.float32)


def kinds(graph):
    return {type(node.op) for node in graph.walk()}


def branch(condition, then, otherwise, result="y", type_=""):
    sides = [f"{name}_branch = g() => ({type_} {result}_{name}) {{ {body.replace('OUT', f'{result}_{name}')} }}"
             for name, body in (("then", then), ("else", otherwise))]  # fmt: skip
    return f"{result} = If<{', '.join(sides)}>({condition})"


def squeezing(x, result):
    """What PyTorch writes for x.squeeze(-1)."""
    test = f"{result}s = Shape({x}) {result}n = Gather({result}s, last) {result}c = Equal({result}n, one) "
    return test + branch(f"{result}c", f"OUT = Squeeze({x}, last)", f"OUT = Identity({x})", result)


NUMBERS = {"last": np.array([-1]), "one": np.array([1]), "zero": np.array(0)}


def test_nested_branches_read_outer_values_and_give_other_sizes():
    inner = branch("d", "OUT = Concat<axis=0>(x, x)", "OUT = Add(x, x)", "z") + " OUT = Identity(z)"
    model = parse(f"(bool c, bool[1] d, float[n] x) => (float[m] y) {{ {branch('c', inner, 'OUT = Mul(x, x)')} }}")
    assert_converts(
        model, *({"c": np.array(c), "d": np.array([d]), "x": floats(3)} for c in (True, False) for d in (True, False))
    )


@pytest.mark.parametrize("test", ["k = Size(s) c = Less(zero, k)", "c = Equal(s, s)", "k = Less(s, zero) c = Not(k)"])
def test_a_branch_on_a_known_size_vanishes_and_the_other_needs_no_handler(test):
    choice = branch("c", "OUT = Add(x, x)", "OUT = local.Unheard(x)")
    model = parse(f"(float[n] x) => (float[n] y) {{ s = Shape(x) {test} {choice} }}", **NUMBERS)
    assert If not in kinds(canonical(model))
    assert_converts(model, {"x": floats(3)}, want=[2 * floats(3)])


def test_a_branch_that_may_run_needs_its_handlers():
    choice = branch("c", "OUT = local.Unheard(x)", "OUT = local.Unseen(x)")
    with pytest.raises(CompileError, match=r"(?s)Unheard.*Unseen"):
        canonical(parse(f"(bool c, float[2] x) => (float[2] y) {{ {choice} }}"))


def test_the_rest_of_the_model_chooses_between_ranks_in_each_branch():
    then, otherwise = (
        f"{squeezing('x', a)} {a}2 = Concat<axis=0>({a}, w) {squeezing('x', b)} OUT = Concat<axis=0>({a}2, {b})"
        for a, b in ("ab", "de")
    )
    model = parse(
        f"(bool c, float[n, 3, t] x) => (float[m, 3] y) {{ {branch('c', then, otherwise)} }}", w=floats(3, 3), **NUMBERS
    )
    assert_converts(model, *({"c": np.array(c), "x": floats(2, 3, 1)} for c in (True, False)))


def test_a_run_that_needs_the_other_rank_fails_even_if_only_the_shape_is_read():
    model = parse(
        f"(float[2, t] x) => (int64[1] y) {{ {squeezing('x', 'a')} s = Shape(a) y = Reshape(s, one) }}", **NUMBERS
    )
    assert_converts(model, {"x": floats(2, 1)})
    with pytest.raises(canon.CanonError, match="takes its then branch"):
        canon.run(canonical(model), {"x": floats(2, 2)})
    with pytest.raises(Exception, match="Reshape"):
        converted(model)({"x": floats(2, 2)})


def test_ranks_that_both_make_sense_are_refused_until_the_sizes_are_given():
    model = parse(f"(float[2, t] x) => (float y) {{ {squeezing('x', 'a')} y = ReduceSum<keepdims=0>(a) }}", **NUMBERS)
    with pytest.raises(CompileError, match=r"(?s)different ranks.*--input-shape"):
        canonical(model)
    assert_same(converted(model, input_shapes={"x": [2, 3]})({"x": floats(2, 3)}), [np.array(floats(2, 3).sum())])


def test_a_branch_that_cannot_be_right_fails_the_run():
    choice = branch("c", "OUT = Add(x, w)", "OUT = Add(x, x)")
    graph = canonical(parse(f"(bool c, float[2] x) => (float[2] y) {{ {choice} }}", w=floats(3)))
    assert_same(canon.run(graph, {"c": np.array(False), "x": floats(2)}), [2 * floats(2)])
    with pytest.raises(canon.CanonError, match="takes its else branch"):
        canon.run(graph, {"c": np.array(True), "x": floats(2)})


def counting(operands, **weights):
    return parse(
        f"""(int64 m, bool c, int64 stop, float[n, 2] x) => (float[n, 2] y, float[t, n, 2] ys, int64[t] steps) {{
        y, ys, steps = Loop<body = g(int64 i, bool going, float[n, 2] a) => (again, b, item, step) {{
            b = Add(a, x) item = Mul(b, b) again = Less(i, stop) step = Identity(i) }}>({operands}, x) }}""",
        **weights,
    )


def run(trips, starts=True, stop=3):
    return {"m": np.array(trips), "c": np.array(starts), "stop": np.array(stop), "x": floats(3, 2)}


@pytest.mark.parametrize("operands", ["m, c", 'm, ""', '"", c', "two, c"])
def test_a_loop_ends_by_its_count_or_its_condition(operands):
    assert_converts(counting(operands, two=np.array(2)), run(1), run(2), run(9))


@pytest.mark.parametrize(
    ("operands", "feeds"), [("m, c", run(0)), ("m, c", run(-1)), ("m, c", run(2, False)), ("zero, c", run(2))]
)
def test_a_loop_of_no_trips(operands, feeds):
    assert_converts(counting(operands, **NUMBERS), feeds, want=[feeds["x"], floats(0, 3, 2), np.zeros(0, np.int64)])


@pytest.mark.parametrize("opset", [11, 17])
def test_stacks_are_written_as_scan_outputs_and_not_copied_each_trip(opset, tmp_path):
    canon.convert(counting("m, c").SerializeToString(), tmp_path / "out.onnx", opset)
    (loop,) = [node for node in onnx.load(tmp_path / "out.onnx").graph.node if node.op_type == "Loop"]
    assert "Concat" not in [node.op_type for node in loop.attribute[0].g.node]


def test_items_whose_size_only_a_trip_tells():
    model = parse("""(int64 m, float[n] x) => (int64[t, 1, k] ys) {
        ys = Loop<body = g(int64 i, bool c) => (bool d, int64[1, k] y) { d = Identity(c) y = NonZero(x) }>(m, "") }""")
    assert_converts(model, {"m": np.array(2), "x": np.array([1, 0, 2], np.float32)})


def test_a_carried_weight_stays_a_constant_and_a_counted_loop_is_unrolled_for_ncnn(tmp_path):
    model = parse(
        """(float[1, 2, 4] x) => (float[3, 1, 2, 4] ys) {
        y, v, ys = Loop<body = g(int64 i, bool c, a, k) => (bool d, b, l, item) {
            d = Identity(c) l = Identity(k) b = Conv(a, k) item = Relu(b) }>(m, "", x, w) }""",
        m=np.array(3), w=floats(2, 2, 1),
    )  # fmt: skip
    assert_converts(model)
    assert canon.convert(model.SerializeToString(), tmp_path / "out.param").outputs == {"ys": "float32[3, 1, 2, 4]"}


@pytest.mark.parametrize(("stride", "length"), [(1, "n"), (2, "?")])
def test_a_condition_that_counts_tells_the_length_of_the_stacks(stride, length):
    model = parse(
        """(float[n, 2] x) => (float[t, 2] ys) { s = Shape(x) n = Gather(s, zero) c = Less(zero, n)
        k, ys = Loop<body = g(int64 i, bool going, int64 a) => (bool d, int64 b, float[2] y) {
            y = Gather(x, a) b = Add(a, stride)
            f = Cast<to=1>(b) end = Cast<to=1>(n) d = Less(f, end) }>("", c, zero) }""",
        stride=np.array(stride),
        **NUMBERS,
    )
    assert str(canonical(model).outputs[0].type) == f"float32[{length}, 2]"
    assert_converts(model, *({"x": floats(n, 2)} for n in (0, 1, 5)))


@pytest.mark.parametrize("trips", [1, 3])
def test_a_stack_of_known_length_can_have_it_all_along(trips):
    model = parse(
        """(float[2] x) => (float[2] y, float[t, 2] ys) { y, ys = Loop<body = g(int64 i, bool c, float[2] a)
            => (bool d, float[2] b, float[2] item) { d = Identity(c) b = Add(a, x) item = Neg(b) }>(m, "", x) }""",
        m=np.array(trips),
    )
    graph = bridged(canonical(model), While, "full_stacks")
    assert all(value.type.fixed_shape is not None for node in graph.walk() for value in node.outputs)
    assert_same(canon.run(graph, {"x": floats(2)}), original(model, {"x": floats(2)}))


def test_a_stack_can_start_from_a_spare_row():
    model = counting("m, c")
    whole, padded = canonical(model), bridged(canonical(model), While, "stacks_with_a_spare_row")
    assert not any(0 in value.shape for node in padded.walk() if node.op.regions for value in node.inputs)
    for feeds in (run(0), run(3)):
        assert_same(canon.run(padded, feeds), canon.run(whole, feeds))


SCAN_BODY = "body = g(s, a, b) => (t, u, v) { p = Mul(s, a) t = Add(p, b) u = Identity(t) v = Sub(a, b) }"


@pytest.mark.parametrize(
    "settings",
    [
        "scan_input_axes=[0, 0]",
        "scan_input_axes=[1, -1], scan_output_axes=[-1, 0]",
        "scan_input_directions=[1, 0], scan_output_directions=[0, 1], scan_output_axes=[0, 1]",
    ],
)
def test_scan(settings):
    model = parse(f"""(float[k] s0, float[n, m] x, float[n, m] z) => (float[k] y, float[?, ?] us, float[?, ?] vs) {{
        y, us, vs = Scan<num_scan_inputs=2, {settings}, {SCAN_BODY}>(s0, x, z) }}""")
    assert_converts(model, *({"s0": floats(n), "x": floats(n, n), "z": floats(n, n) + 1} for n in (1, 3)))


@pytest.mark.parametrize("lengths", ['""', "lengths"])
def test_scan_of_opset_8(lengths):
    model = parse(
        f"""(int64[n] lengths, float[n, 2] s0, float[n, t, 2] x)
        => (float[n, 2] y, float[n, t, 2] us, float[n, t, 2] vs) {{
        y, us, vs = Scan<num_scan_inputs=2, directions=[0, 1], {SCAN_BODY}>({lengths}, s0, x, x) }}""",
        8,
    )
    assert_converts(model, {"lengths": np.array([3, 2]), "s0": floats(2, 2), "x": floats(2, 3, 2)})


CUTS = {
    "rows": "s = SplitToSequence<keepdims=0>(x)",
    "unbound rows": "s = SplitToSequence<keepdims=0>(x, single)",
    "kept rows": "s = SplitToSequence(x)",
    "columns": "s = SplitToSequence<axis=-1>(x)",
    "twos": "s = SplitToSequence(x, two)",
    "given": "s = SplitToSequence(x, lengths)",
    "listed": "d = Add(x, x) s = SequenceConstruct(x, d, x)",
}


@pytest.mark.parametrize(("cut", "position"), [*((cut, "at") for cut in CUTS), ("twos", "minus"), ("listed", "minus")])
def test_sequences(cut, position):
    rank = "?" if cut in ("rows", "unbound rows") else "?, ?"
    model = parse(
        f"""(float[n, 3] x, int64[k] lengths, int64 at) => (float[{rank}] y, float[{rank}] item, int64 count) {{
        {CUTS[cut]} item = SequenceAt(s, {position}) other = Neg(item)
        longer = SequenceInsert(s, other, {position}) longest = SequenceInsert(longer, item)
        shorter = SequenceErase(longest, two) count = SequenceLength(shorter)
        mapped = SequenceMap<body = g(float[{rank}] a, float b) => (float[{rank}] c) {{ c = Mul(a, b) }}>(shorter, half)
        y = ConcatFromSequence<axis=0>(mapped) }}""",
        two=np.array(2), single=np.array(1), minus=np.array(-1), half=np.array(0.5, np.float32),
    )  # fmt: skip
    assert_converts(model, *({"x": floats(5, 3), "lengths": np.array([1, 3, 1]), "at": np.array(at)} for at in (1, -2)))


@pytest.mark.parametrize("cut", ["twos", "listed"])
@pytest.mark.parametrize(
    ("use", "outside"),
    [
        ("y = SequenceAt(s, at)", (3, -4)),
        ("t = SequenceErase(s, at) y = ConcatFromSequence<axis=0>(t)", (3, -4)),
        ("t = SequenceInsert(s, x, at) y = ConcatFromSequence<axis=0>(t)", (4, -4)),
    ],
)
def test_a_position_out_of_range_fails_the_run(cut, use, outside):
    model = parse(
        f"(float[n, 3] x, int64[k] lengths, int64 at) => (float[?, ?] y) {{ {CUTS[cut]} {use} }}", two=np.array(2)
    )
    feeds = {"x": floats(5, 3), "lengths": np.array([1, 3, 1])}
    assert_converts(model, *(feeds | {"at": np.array(at)} for at in (outside[0] - 1, outside[1] + 1)))
    run = converted(model)
    for at in outside:
        with pytest.raises(Exception, match="Reshape"):
            run(feeds | {"at": np.array(at)})
        with pytest.raises(Exception, match="within the sequence"):
            canon.run(canonical(model), feeds | {"at": np.array(at)})


def test_reversing_whole_sequences_is_a_slice():
    model = parse(
        """(float[t, n, 2] x) => (float[t, n, 2] y) {
        steps = Shape<end=1>(x) batch = Shape<start=1, end=2>(x) lengths = Expand(steps, batch)
        y = ReverseSequence(x, lengths) }"""
    )
    assert_converts(model, {"x": floats(4, 3, 2)})
    assert canon.optimize(canonical(model)).count_ops() == 1


@pytest.mark.parametrize(("trips", "has_loop"), [("m", True), ("three", False)])
def test_a_loop_fills_a_sequence(trips, has_loop):
    model = parse(
        f"""(int64 m, float[n] x) => (float[n, t] y) {{ e = SequenceEmpty()
        s = Loop<body = g(int64 i, bool c, seq(float[n]) a) => (bool d, seq(float[n]) b) {{
            d = Identity(c) f = Cast<to=1>(i) item = Add(x, f) b = SequenceInsert(a, item) }}>({trips}, "", e)
        y = ConcatFromSequence<axis=1, new_axis=1>(s) }}""",
        three=np.array(3),
    )
    assert (While in kinds(canonical(model))) == has_loop
    assert_converts(model, {"m": np.array(4), "x": floats(2)})


def test_an_optional_that_only_one_branch_fills():
    made = branch("c", "OUT = Optional(x)", "OUT = Optional<type=float[2]>()", "o", "optional(float[2])")
    read = branch("has", "v = OptionalGetElement(o) OUT = Add(v, v)", "OUT = Neg(x)")
    model = parse(f"(bool c, float[2] x) => (float[2] y, bool has) {{ {made} has = OptionalHasElement(o) {read} }}", 18)
    assert_converts(model, *({"c": np.array(c), "x": floats(2)} for c in (True, False)))
