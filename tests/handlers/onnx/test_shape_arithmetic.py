"""Exporters' shape arithmetic comes out as symbolic sizes, and is never guessed."""

import numpy as np
import pytest

import canon
from canon.ir import sizes
from canon.ir.evaluation import substitute
from tests.support.graphs import assert_same, kinds, random_feeds
from tests.support.onnx_models import assert_converts, canonical, converted, original, parse

N, H = sizes.symbol("n"), sizes.symbol("h")
NUMBERS = {
    **{f"i{n}".replace("-", "_"): np.int64([n]) for n in (-5, -1, 0, 1, 2, 3, 5)},
    **{name: np.float32([n]) for name, n in [("half", 0.5), ("tenth", 0.1), ("more", 1.5), ("f3", 3), ("f5", 5)]},
}


def model_of(lines, first="n", second="h"):
    """The lines work out `t` from x's shape `s`, its sizes `n` and `h`, and `f`, which is h as a float."""
    return parse(
        f"""(float[{first}, 3, {second}] x) => (int64[k] y) {{
            s = Shape(x)  n = Gather(s, i0)  h = Gather(s, i2)  f = Cast<to = 1>(h)
            {lines}
            y = Cast<to = 7>(t)
        }}""",
        **NUMBERS,
    )


KNOWN = {
    "expand": (
        """u = Concat<axis = 0>(n, i_1, h)  r = Shape(u)  o = ConstantOfShape<value = int64[1] {1}>(r)
        m = Mul(o, i_1)  e = Equal(u, m)  t = Where(e, o, u)""",
        (N, 1, H),
    ),
    "pad_list": (
        """u = Concat<axis = 0>(i0, h, i1, n)  z = ConstantOfShape<value = int64[1] {0}>(i2)
        a = Concat<axis = 0>(u, z)  p = Concat<axis = 0>(i_1, i2)  r = Reshape(a, p)
        v = Slice(r, i_1, i_5, i0, i_1)  w = Transpose(v)  t = Reshape(w, i_1)""",
        (0, 1, 0, 0, N, H),
    ),
    "through_floats": (
        """a = Cast<to = 6>(s)  u = Cast<to = 1>(a)  v = Slice(u, i1, i3)  w = Concat<axis = 0>(v, f5)
        t = Cast<to = 6>(w)""",
        (3, H, 5),
    ),
    "product_of_floats": ("u = Cast<to = 1>(s)  t = ReduceProd(u)", (3 * N * H,)),
    "floor": ("u = Mul(f, more)  t = Floor(u)", (3 * H // 2,)),
    "ceil": ("u = Div(f, f3)  t = Ceil(u)", ((H + 2) // 3,)),
    "same_padding": ("u = Div(f, f3)  c = Ceil(u)  m = Mul(c, f3)  t = Sub(m, f)", ((H + 2) // 3 * 3 - H,)),
    "rounded": ("u = Mul(f, half)  v = Add(u, half)  t = Floor(v)", ((H + 1) // 2,)),
    "pytorch_floor_division": (
        """q = Div(h, i2)  a = Less(h, i0)  c = Less(i2, i0)  d = Xor(a, c)  m = Mod(h, i2)  e = Equal(m, i0)
        g = Not(e)  k = And(d, g)  l = Sub(q, i1)  t = Where(k, l, q)""",
        (H // 2,),
    ),
    "clamped": ("u = Sub(f, f5)  z = Constant<value_float = 0.0>()  t = Clip(u, z)", (sizes.maximum(H - 5, 0),)),
    "clamped_integer": ("u = Sub(h, i5)  z = Constant<value_int = 0>()  t = Clip(u, z)", (sizes.maximum(H - 5, 0),)),
    "decided": ("u = Add(h, i2)  e = Equal(u, i1)  l = Less(i1, u)  g = Not(l)  t = Or(e, g)", (0,)),
    "shapes_differ": ("u = Add(s, i1)  e = Equal(u, s)  t = Cast<to = 1>(e)", (0, 0, 0)),
}
# These have a formula too, but not the one that holds for large sizes.
SIGNED = {
    "truncated": "u = Sub(h, i5)  t = Div(u, i2)",
    "truncated_float": "u = Sub(f, f5)  t = Mul(u, half)",
    "absolute": "u = Sub(h, i5)  t = Abs(u)",
    "sign": "u = Sub(h, i5)  t = Sign(u)",
    "slice_start": "u = Sub(h, i5)  v = Slice(x, u, h, i2)  t = Shape(v)",
    "slice_end": "u = Sub(h, i5)  v = Slice(x, i0, u, i2)  t = Shape(v)",
    "all_but_the_last": "u = Sub(h, i1)  v = Slice(x, i0, u, i2)  t = Shape(v)",
    "backward_end": "u = Sub(h, i5)  v = Slice(x, i_1, u, i2, i_1)  t = Shape(v)",
    "backward_start": "u = Constant<value_ints = [-9999999999]>()  v = Slice(x, u, u, i2, i_1)  t = Shape(v)",
    "range": "u = Sub(h, i5)  a = Squeeze(i0)  c = Squeeze(u)  d = Squeeze(i1)  v = Range(a, c, d)  t = Shape(v)",
}
UNKNOWN = {
    "long_scale": "u = Mul(f, tenth)  t = Floor(u)",
    "rounded_twice": "u = Div(f, f3)  t = Mul(u, f3)",
    "half_precision": "u = Cast<to = 10>(h)  t = Floor(u)",
    "may_be_one": "t = Equal(h, i1)",
    "may_be_the_flag": "u = Sub(h, i2)  e = Equal(u, i_1)  t = Where(e, i1, u)",
}


@pytest.mark.parametrize("name", KNOWN)
def test_the_sizes_are_known(name):
    lines, want = KNOWN[name]
    assert canonical(model_of(lines)).outputs[0].type.content == want


@pytest.mark.parametrize("name", SIGNED)
def test_a_formula_holds_for_small_sizes_too(name):
    model = model_of(SIGNED[name])
    content = canonical(model).outputs[0].type.content
    for h in range(8):
        (want,) = original(model, {"x": np.zeros((2, 3, h), np.float32)})
        assert [substitute(size, {N.atom: 2, H.atom: h}) for size in content] == want.tolist()


@pytest.mark.parametrize("name", UNKNOWN)
def test_nothing_is_guessed(name):
    assert canonical(model_of(UNKNOWN[name])).outputs[0].type.content is None


@pytest.mark.parametrize("lines", [*(lines for lines, _ in KNOWN.values()), *SIGNED.values(), *UNKNOWN.values()])
def test_the_answer_is_the_originals_and_fixed_sizes_leave_no_op(lines):
    model = model_of(lines)
    graph, run = canonical(model), converted(model)
    for h in (1, 2, 4, 7, 30):
        feeds = random_feeds(graph, n=2, h=h)
        assert_same(run(feeds), original(model, feeds))
        assert_same(canon.run(graph, feeds), original(model, feeds))
    assert not kinds(canonical(model_of(lines, 2, 7)))


def test_the_size_of_a_tensor_is_not_the_flag_whatever_its_formula():
    lines = """p = MaxPool<kernel_shape = [5]>(x)  u = Shape(p)  e = Equal(u, i_1)  t = Where(e, i1, u)"""
    assert canonical(model_of(lines)).outputs[0].type.content == (N, 3, H - 4)


def test_sizes_stay_known_however_often_the_ops_recur():
    lines = "".join(f"f{i}_ = Cast<to = 1>(h)  m{i} = Mul(f{i}_, half)  c{i} = Cast<to = 7>(m{i})\n" for i in range(5))
    graph = canonical(model_of(lines + "t = Concat<axis = 0>(c0, c1, c2, c3, c4)"))
    assert graph.outputs[0].type.content == (H // 2,) * 5


def test_a_table_cut_to_the_inputs_length_keeps_that_length():
    text = """(float[n] x) => (float[n] y, float[n] z) {
        s = Shape(x)  p = Slice(table, i0, s)  y = Add(x, p)  z = Slice(x, i0, far)
    }"""
    graph = canonical(parse(text, table=np.ones(512, np.float32), far=np.int64([10**9]), **NUMBERS))
    assert [y.shape for y in graph.outputs] == [(N,), (N,)]


def test_a_window_of_relative_positions_has_a_plain_length():
    lines = """a = Sub(h, i5)  p = Max(a, i0)  c = Neg(a)  u = Max(c, i0)  d = Add(h, u)  e = Add(h, d)
        w = Concat<axis = 0>(p, p)  k = Add(i5, i5)  o = ConstantOfShape(k)  g = Pad(o, w)
        v = Slice(g, u, e)  t = Shape(v)"""
    assert canonical(model_of(lines)).outputs[0].type.content == (2 * H,)


def test_a_centre_crop_has_the_size_of_the_convolution_that_it_matches():
    text = """(float[n, 1, h] x) => (float[] y) {
        s = Shape(x)  l = Gather(s, i2)  u = Sub(l, i3)  v = Div(u, i2)  k = Add(v, i1)
        c = Conv<strides = [2]>(x, w)
        d = Sub(l, k)  a = Div(d, i2)  e = Add(a, k)  p = Slice(x, a, e, i2)  y = Add(p, c)
    }"""
    model = parse(text, w=np.ones((1, 1, 3), np.float32), **NUMBERS)
    assert canonical(model).outputs[0].shape == (N, 1, (H - 3) // 2 + 1)
    assert_converts(model, *(random_feeds(canonical(model), h=h) for h in (3, 4, 9)))
