"""A loop that spells a recurrent layer becomes that layer, and no other loop does."""

import numpy as np
import pytest

import canon
from canon.legalization.bridges.cells import loop_as_recurrent
from canon.patterns.rewriting import replace_node
from canon.primitives.control import While
from tests.support.graphs import assert_same
from tests.support.onnx_models import canonical, original, parse

CELLS = {
    "lstm": """
        xw = MatMul(row, w4) hr = MatMul(h, r4) both = Add(xw, hr) z = Add(both, b4)
        zi, zf, zc, zo = Split<axis = 1>(z)
        i = Sigmoid(zi) f = Sigmoid(zf) o = Sigmoid(zo) g = Tanh(zc)
        kept = Mul(f, c) added = Mul(i, g) c1 = Add(kept, added) t1 = Tanh(c1) h1 = Mul(o, t1)""",
    "gru": """
        xw = Gemm(row, w3, b3) hr = MatMul(h, r3) hb = Add(hr, b3)
        xz, xr, xh = Split<axis = 1>(xw) hz, hq, hh = Split<axis = 1>(hb)
        zz = Add(xz, hz) zr = Add(xr, hq) z = Sigmoid(zz) reset = Sigmoid(zr)
        past = Mul(reset, hh) zh = Add(xh, past) g = Tanh(zh)
        kept = Mul(z, h) rest = Sub(one, z) added = Mul(rest, g) h1 = Add(kept, added) c1 = Identity(c)""",
    "tanh": "xw = Gemm(row, w1, b1) z = Gemm<transB = 1>(h, r1, xw) h1 = Tanh(z) c1 = Identity(c)",
}
MASKINGS = {
    "none": "h2 = Identity(h1) c2 = Identity(c1) y = Identity(h1)",
    "held": "m = Gather(mask, t) h2 = Where(m, h1, h) c2 = Where(m, c1, c) y = Identity(h2)",
    "zeros": "m = Gather(mask, t) h2 = Where(m, h1, h) c2 = Where(m, c1, c) y = Where(m, h1, zero)",
    "products": """
        m = Gather(mask, t) not = Not(m) on = Cast<to = 1>(m) off = Cast<to = 1>(not)
        ha = Mul(on, h1) hb2 = Mul(h, off) h2 = Add(ha, hb2) ca = Mul(c1, on) cb = Mul(c, off) c2 = Add(cb, ca)
        yb = Mul(h0, off) y = Add(ha, yb)""",
}


def spelt(cell, masking, batch="n", trips="length", last="hn"):
    rng = np.random.default_rng(0)
    shapes = {"w": (3,), "r": (4,), "b": ()}
    weights = {f"{k}{n}": rng.standard_normal((*s, 4 * n), "float32") for k, s in shapes.items() for n in (1, 3, 4)}
    numbers = {"one": np.array(1, "float32"), "zero": np.array(0, "float32"), "first": np.array(0), "two": np.array(2)}
    text = f"""(float[{batch}, time, 3] x, bool[{batch}, time, 1] present, float[{batch}, 4] h0, float[{batch}, 4] c0)
        => (float[{batch}, ?, 4] out, float[{batch}, 4] final) {{
        rows = Transpose<perm = [1, 0, 2]>(x) mask = Transpose<perm = [1, 0, 2]>(present)
        shape = Shape(rows) length = Gather(shape, first)
        hn, cn, ys = Loop({trips}, , h0, c0) <body = step(int64 t, bool go, float[?, 4] h, float[?, 4] c)
            => (bool on_and_on, float[?, 4] h2, float[?, 4] c2, float[?, 4] y) {{
            on_and_on = Identity(go) row = Gather(rows, t) {cell} {masking} }}>
        out = Transpose<perm = [1, 0, 2]>(ys) final = Identity({last}) }}"""
    return parse(text, **weights, **numbers)


def feeds_for(*masks):
    rng, present = np.random.default_rng(1), np.array(masks, bool)[..., None]
    x, h0, c0 = (rng.standard_normal((len(masks), *s), "float32") for s in ((present.shape[1], 3), (4,), (4,)))
    return {"x": x, "present": present, "h0": h0, "c0": c0}


def bridged(model):
    graph = canon.optimize(canonical(model))
    for node in [node for node in graph.ordered() if isinstance(node.op, While)]:
        replace_node(node, loop_as_recurrent)
    return graph, any(isinstance(node.op, While) for node in graph.ordered())


@pytest.mark.parametrize("masking", MASKINGS)
@pytest.mark.parametrize("cell", CELLS)
def test_a_spelt_cell_becomes_a_layer(cell, masking):
    model = spelt(CELLS[cell], MASKINGS[masking])
    graph, has_loop = bridged(model)
    assert not has_loop
    for feeds in (feeds_for([1, 0, 0, 1, 1, 0], [0, 1, 1, 0, 1, 1], [0] * 6), feeds_for([1])):
        assert_same(canon.run(graph, feeds), original(model, feeds), 1e-5, 1e-5)


def test_an_unmasked_lstm_gives_its_memory():
    model, feeds = spelt(CELLS["lstm"], MASKINGS["none"], last="cn"), feeds_for([1, 1, 1])
    graph, has_loop = bridged(model)
    assert not has_loop
    assert_same(canon.run(graph, feeds), original(model, feeds), 1e-5, 1e-5)


@pytest.mark.parametrize(
    "model",
    [
        spelt(CELLS["lstm"], MASKINGS["none"], trips="two"),
        spelt(CELLS["lstm"], MASKINGS["held"], last="cn"),
        spelt(CELLS["lstm"], MASKINGS["held"].replace("Where(m, c1, c)", "Identity(c1)")),
        spelt(CELLS["lstm"], MASKINGS["held"].replace("Where(m, h1, h)", "Where(m, h1, c)")),
        spelt(CELLS["lstm"].replace("MatMul(h, r4)", "MatMul(c, r4)"), MASKINGS["none"]),
        spelt(CELLS["lstm"].replace("Tanh(zc)", "Relu(zc)"), MASKINGS["none"]),
        spelt(CELLS["gru"].replace("Mul(z, h)", "Mul(z, h0)"), MASKINGS["none"]),
        spelt(CELLS["gru"].replace("Add(xh, past)", "Add(hh, past)"), MASKINGS["none"]),
    ],
    ids=["early end", "masked memory", "half a mask", "swap", "peephole", "relu", "other state", "past the reset"],
)
def test_a_near_miss_stays_a_loop(model):
    assert bridged(model)[1]
