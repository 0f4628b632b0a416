import operator
import pickle
import random
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import assume, given, settings, strategies as st

import canon
from canon.ir import sizes
from canon.ir.evaluation import substitute
from canon.ir.piecewise import simplified
from canon.ir.sizes import Call, Symbol
from tests.support.graphs import assert_computes

H, W = sizes.symbol("h"), sizes.symbol("w")
OPERATIONS = {
    operator.add: operator.add,
    operator.sub: operator.sub,
    operator.mul: operator.mul,
    operator.floordiv: operator.floordiv,
    operator.mod: operator.mod,
    sizes.minimum: min,
    sizes.maximum: max,
}
TREES = st.recursive(
    st.sampled_from(["h", "w"]) | st.integers(-4, 8),
    lambda branches: st.tuples(st.sampled_from(list(OPERATIONS)), branches, branches),
    max_leaves=7,
)
SIZES = st.fixed_dictionaries({"h": st.integers(0, 20), "w": st.integers(0, 20)})


def plain(tree, known):
    if not isinstance(tree, tuple):
        return known.get(tree, tree)
    operation, left, right = tree[0], plain(tree[1], known), plain(tree[2], known)
    assume(right != 0 or operation not in (operator.floordiv, operator.mod))
    return OPERATIONS[operation](left, right)


def symbolic(tree):
    if isinstance(tree, tuple):
        return tree[0](symbolic(tree[1]), symbolic(tree[2]))
    return sizes.symbol(tree) if isinstance(tree, str) else tree


def evaluate(size, known):
    if isinstance(size, Symbol):
        return known[size.name]
    if isinstance(size, Call):
        function = {"floordiv": operator.floordiv, "min": min, "max": max}[size.function]
        return function(*(evaluate(argument, known) for argument in size.arguments))
    if isinstance(size, int):
        return size
    return sum(c * int(np.prod([evaluate(atom, known) for atom in m])) for m, c in size.terms.items())


@settings(max_examples=400)
@given(TREES, SIZES)
def test_normal_form_keeps_the_value_and_bounds_it(tree, known):
    want, size = plain(tree, known), symbolic(tree)
    low, high = sizes.bounds(size)
    assert evaluate(size, known) == want
    assert low <= want <= high


@settings(max_examples=40)
@given(TREES, SIZES)
def test_a_size_is_computed_at_run_time(tree, known):
    want = plain(tree, known)
    with canon.Builder() as b:
        b.input("x", "float32", ["h", "w"])
        b.output("size", b.size_tensor([W, symbolic(tree), 5]))
    feeds = {"x": np.zeros((known["h"], known["w"]), np.float32)}
    assert_computes(b.graph, feeds, [np.array([known["w"], want, 5], np.int64)], opsets=[17])


def test_strides_compose_into_one_division():
    assert str(((H + 1) // 2 + 1) // 2) == "(h + 3)//4"


def test_polynomials_divide_exactly():
    assert (H + 1) * (W // 2) * 6 // ((H + 1) * 3) == W // 2 * 2


def test_dynamic_sizes_are_not_taken_for_equal():
    assert sizes.unknown() != sizes.unknown()
    assert sizes.broadcast(H, W) not in (H, W)
    assert sizes.broadcast(sizes.broadcast(H, W), H) == sizes.broadcast(W, H)
    assert not sizes.differ(H, W)
    assert sizes.differ(H + 1, 0)


def test_a_size_has_no_truth_value():
    with pytest.raises(TypeError, match="run time"):
        bool(H)


def test_only_a_loosened_size_is_refused_against_a_number():
    assert sizes.agree(H, 4, "sizes") == 4
    with pytest.raises(canon.InvalidOp, match="keep batch fixed"):
        sizes.agree(sizes.symbol("batch", loosened=True), 4, "sizes")


def test_a_pickled_type_hashes_like_one_made_in_its_new_process():
    type_ = canon.TensorType(np.dtype("float32"), (H, 3))
    hash(type_)
    check = "t = pickle.load(sys.stdin.buffer); assert hash(t) == hash(t.with_shape(t.shape))"
    subprocess.run([sys.executable, "-c", f"import pickle, sys; {check}"], input=pickle.dumps(type_), check=True)


@pytest.mark.parametrize("seed", range(5))
def test_a_simplified_size_is_equal_for_every_value(seed):
    rng, n, changed = random.Random(seed), sizes.symbol("n"), 0
    for _ in range(40):
        pool = [n, 2 * n - rng.randint(0, 9), rng.randint(0, 9) - n, rng.randint(0, 9), n // 2]
        for _ in range(4):
            combine = rng.choice([operator.add, operator.sub, sizes.minimum, sizes.maximum])
            pool.append(combine(pool[-1], rng.choice(pool)))
        size = pool[-1] + sizes.maximum(n - 4, 0) + sizes.minimum(n, 4)
        changed += simplified(size) != size
        assert all(substitute(simplified(size), {n.atom: i}) == substitute(size, {n.atom: i}) for i in range(60))
    assert changed
