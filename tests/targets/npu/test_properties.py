"""Random graphs under random profiles."""

import networkx as nx
import numpy as np
import pytest

import canon
from canon.primitives.activation import Gelu, HardSwish, LeakyRelu
from tests.support.sampling import Draw
from tests.targets.npu.audit import audit_model
from tests.targets.npu.support import ops_on, through_npu

OPS = """Add Sub Mul Div Relu Tanh Sigmoid Erf Abs Clip LeakyRelu HardSigmoid HardSwish Softmax ReduceMean ReduceSum
    ReduceMax MatMul Gemm Reshape Squeeze Unsqueeze Transpose Concat Split Slice Gather Pad Tile Expand Cast Less Where
    Shape Pow"""


def random_profile(draw):
    share = draw.choice([0.3, 0.7, 0.9, 1])
    ops = {op: {} for op in OPS.split() if draw.rng.random() < share}
    narrower = {
        "MatMul": draw.choice([{"broadcast": False}, {"broadcast": False, "ranks": [2]}, {}]),
        "Gemm": {"attributes": {"alpha": {"one_of": [1]}, "transA": {"max": 0}}},
        "LeakyRelu": {"attributes": {"alpha": {"min": 0.25}}},
        "Add": {"dtypes": ["float32", "int64"]},
        "Softmax": {"ranks": [2, 3]},
    }
    ops |= {op: rule for op, rule in narrower.items() if op in ops and (draw.flag() or op == "MatMul")}
    dtypes = ["float32", *(dtype for dtype in ("float64", "int64", "bool") if draw.integer(0, 2) == 0)]
    rules = {"dtypes": dtypes, "max_rank": draw.choice([2, 3, 4, 4, 4, 6]), "fixed_sizes": draw.integer(0, 3) > 0}
    return rules | {"opset": draw.choice([11, 13, 17, 21]), "ops": ops}


def random_step(b, draw, x, others):
    """Give a float32 result that is computed from x, and stays of moderate size."""
    axis = draw.integer(0, x.rank - 1)
    size = x.shape[axis]
    twin = draw.choice([y for y in others if y.shape == x.shape])

    def weight(*shape):
        return b.create_const(draw.array(shape) * 0.5, "float32")

    def broadcastable(shape):
        return draw.broadcastable([n if isinstance(n, int) else 1 for n in shape])

    steps = [
        lambda: draw.choice([b.relu, b.tanh, b.sigmoid, b.abs, b.erf])(x),
        lambda: b.create_base_op(
            draw.choice([Gelu(), Gelu(approximate=True), HardSwish(), LeakyRelu(alpha=0.125)]), [x]
        ),
        lambda: draw.choice([b.add, b.sub])(x, twin),
        lambda: b.tanh(x) * twin,
        lambda: x * weight(*broadcastable(x.shape)),
        lambda: b.where(x < 0, x * 0.5, twin),
        lambda: b.create_cast(b.tanh(b.create_cast(x, "float64")), "float32"),
        lambda: b.create_softmax(x, axis),
        lambda: b.reduce(draw.choice(["sum", "mean", "max"]), x, [axis], keepdims=x.rank == 1 or draw.flag()),
        lambda: b.transpose(x, draw.rng.permutation(x.rank).tolist()),
        lambda: b.unsqueeze(x, [axis]),
        lambda: b.concat([x, twin], axis),
        lambda: b.pad(x, {axis: (draw.integer(0, 1), 1)}),
        lambda: b.tile(x, [1 + (i == axis) for i in range(x.rank)]),
        lambda: b.slice(x, {axis: slice(0, None, 2)}),
    ]
    if x.rank > 1:
        steps += [
            lambda: b.gather(x, b.create_const(-1, "int64"), axis),
            lambda: b.reshape(x, (x.shape[0] * x.shape[1], *x.shape[2:])),
            lambda: b.tanh(b.tanh(x) @ b.swap_axes(b.tanh(twin), -1, -2)),
        ]
    if isinstance(size, int) and size % 2 == 0:
        steps += [lambda: b.reshape(x, (*x.shape[:axis], 2, size // 2, *x.shape[axis + 1 :]))] * 3
        steps += [lambda: draw.choice(b.split(x, [1, size - 1], axis))]
    if isinstance(inner := x.shape[-1], int):
        steps += [lambda: x @ weight(*broadcastable(x.shape[:-2]), inner, draw.integer(1, 4))] * 2
        if x.rank == 2:
            steps += [lambda: b.create_gemm(x, weight(2, inner), weight(2), alpha=0.5, transpose_y=True)] * 2
    return draw.choice(steps)()


def random_graph(draw):
    with canon.Builder() as b:
        shape = [draw.choice(["n", "m"]) if draw.integer(0, 4) == 0 else size for size in draw.shape(1, 5)]
        values = [b.input(f"x{i}", "float32", shape) for i in range(draw.integer(1, 2))]
        for _ in range(draw.integer(3, 20)):
            small = [x for x in values if x.rank < 7 and np.prod([n for n in x.shape if isinstance(n, int)]) < 2000]
            values.append(random_step(b, draw, draw.choice(small[-3:]), values))
        for i, value in enumerate([*(x for x in values if not x.is_used), draw.choice(values)]):
            b.output(f"y{i}", value)
    b.graph.remove_dead()
    return canon.optimize(b.graph) if draw.flag() else b.graph


@pytest.mark.parametrize("seed", range(70))
def test_a_partition_has_no_cycle_and_gives_the_same_numbers(seed, builds):
    draw = Draw(seed)
    graph, rules = random_graph(draw), random_profile(draw)
    _, fit = through_npu(graph, rules, runs=[{"n": 2, "m": 4}, {"n": 1, "m": 3}])
    for model in builds:
        audit_model(model, rules)
    flow = [(fit.parts.get(x.producer), part) for node, part in fit.parts.items() for x in node.inputs]
    assert nx.is_directed_acyclic_graph(nx.DiGraph((a, b) for a, b in flow if a not in (None, b)))
    assert len(fit.report["host_ops"]) == sum(part.startswith("host") for part in fit.parts.values())


@pytest.mark.parametrize("seed", range(40))
def test_every_matmul_up_to_rank_7_runs_on_the_device(seed):
    draw = Draw(seed)
    batch, inner = draw.shape(0, 5), draw.integer(2, 4)
    left = (inner,) if seed % 7 == 0 else (*draw.broadcastable(batch), draw.integer(1, 4), inner)
    right = (inner,) if seed % 5 == 0 else (*draw.broadcastable(batch), inner, draw.integer(1, 4))
    with canon.Builder() as b:
        y = b.create_const(draw.array(right)) if draw.flag() else b.input("y", "float32", right)
        b.output("z", b.input("x", "float32", left) @ y)
    layout, _ = through_npu(b.graph)
    assert ops_on("npu", layout).count("MatMul") == 1
    assert set(ops_on("host", layout)) <= {"Reshape", "Transpose"}
