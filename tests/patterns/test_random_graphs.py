"""All the patterns together keep the meaning of graphs that nobody wrote with them in mind."""

import contextlib
import random

import networkx as nx
import pytest

import canon
from canon.patterns.driver import apply_patterns, optimize, select_patterns
from tests.patterns.checks import weights
from tests.support.graphs import assert_same, build, random_feeds


def random_step(b, rng, x, y):
    axis = rng.randrange(x.rank) if x.rank else 0
    perm = rng.sample(range(x.rank), x.rank)
    ones = [i for i, size in enumerate(x.shape) if size == 1]
    cut = slice(rng.choice([None, 0, 1, 2, -1, -2]), rng.choice([None, 1, 2, 3, -1]), rng.choice([1, 1, 1, 2, -1]))
    tail = [size if isinstance(size, int) and rng.random() < 0.6 else 1 for size in x.shape[axis:]]
    constant = weights(*rng.choice([(), tail]), seed=rng.randrange(2), dtype=x.dtype)
    arithmetic = rng.choice([b.add, b.sub, b.mul, b.maximum])
    steps = [
        lambda: b.transpose(x, perm),
        lambda: b.transpose(b.relu(b.transpose(x, perm)) * 2, [perm.index(i) for i in range(x.rank)]),
        lambda: b.reshape(x, [x.shape[i] for i in perm]),
        lambda: b.reshape(x, [*x.shape[:axis], x.type.with_shape(x.shape[axis:]).numel]),
        lambda: b.unsqueeze(x, [rng.randint(0, x.rank)]),
        lambda: b.squeeze(x, rng.sample(ones, min(len(ones), 1))),
        lambda: b.slice(x, {axis: cut}),
        lambda: b.concat([b.slice(x, {axis: part}) for part in rng.sample([slice(1), slice(1, None)], 2)], axis),
        lambda: b.concat([x, rng.choice([x, y])], axis),
        lambda: b.expand(x, rng.choice([y.shape, (2, *x.shape)])),
        lambda: b.pad(x, {axis: (1, 0)}),
        lambda: arithmetic(x, constant),
        lambda: arithmetic(constant, x),
        lambda: arithmetic(x, y),
        lambda: b.where(~(x < 0), x, y),
        lambda: b.create_cast(b.create_cast(x, "float64"), x.dtype),
        lambda: b.reduce(rng.choice(["max", "sum"]), x, [axis], rng.random() < 0.5),
        lambda: x @ weights(x.shape[-1], 2) if x.rank and isinstance(x.shape[-1], int) else -x,
        lambda: b.clip(x, 0, 1),
        lambda: b.cond(b.reduce("sum", b.sign(x)) < 0, lambda: [x, y], lambda: [-x, y])[rng.randrange(2)],
    ]
    return rng.choice(steps)()


def idiomatic_step(b, rng, x, y):
    """Parts of norms and of attention, on any axes, with transposes wherever they may stand."""
    if not x.rank:
        return y
    axes = rng.sample(range(x.rank), rng.randint(1, x.rank))
    others = axes if rng.random() < 0.8 else [rng.randrange(x.rank)]
    perm, axis = rng.sample(range(x.rank), x.rank), axes[0]
    along = weights(x.shape[axis] if isinstance(x.shape[axis], int) else 1, *[1] * (x.rank - 1 - axis))

    def statistic(how, x, axes):
        kept = rng.random() < 0.5
        return b.unsqueeze(b.reduce(how, x, axes, keepdims=kept), () if kept else axes)

    def normed(centre):
        factor = 1 / b.sqrt(statistic("mean", (x - centre) * (x - centre), others) + 0.5) * along
        return (x - centre) * factor if rng.random() < 0.5 else x * factor + (along - centre * factor)

    def softmax(powers):
        return powers / statistic("sum", powers, others)

    steps = [
        *[lambda: b.transpose(x, perm)] * 3,
        *[lambda: random_step(b, rng, x, y)] * 3,
        lambda: b.transpose(x * 0.5, perm) * b.tanh(b.transpose(x, perm)) + b.transpose(x, perm),
        lambda: normed(statistic("mean", x, axes)),
        lambda: x / b.sqrt(statistic("mean", x * x, axes) + 0.5),
        lambda: softmax(b.exp(x - statistic("max", x, axes))),
        lambda: b.create_softmax(x, axis),
        lambda: x * b.sigmoid(statistic("mean", x, axes)),
        lambda: x * along + along,
        lambda: b.minimum(b.maximum(x, rng.choice([0, -1])), 0.5),
        lambda: (x * 0.3) @ (b.swap_axes(x, -1, -2) / 3),
        lambda: b.reshape(x, [x.type.with_shape(x.shape[: axis + 1]).numel, *x.shape[axis + 1 :]]),
        lambda: b.reshape(x, y.shape) if x.type.numel == y.type.numel else x,
        lambda: b.gather(x, b.arange(x.shape[axis]), axis),
        lambda: x * b.transpose(b.full([x.shape[i] for i in perm], 1, x.dtype), [perm.index(i) for i in range(x.rank)]),
    ]
    return rng.choice(steps)()


def random_graph(seed, step):
    rng = random.Random(seed)

    def model(b, *inputs):
        values = list(inputs)
        for _ in range(14):
            x = values[-1] if rng.random() < 0.8 else rng.choice(values)
            with contextlib.suppress(canon.InvalidOp):
                values.append(step(b, rng, x, rng.choice(values[-3:])))
        return values[-1], rng.choice(values)

    return build(model, x=rng.choice(["float32[n, 2, 3]", "float32[n, m]", "float32[2, 1, 4]"]), y="float32[m, 3]")


def check(seed, step=random_step):
    before = random_graph(seed, step)
    after = optimize(before)
    assert nx.is_directed_acyclic_graph(after)
    assert not apply_patterns(after.clone(), select_patterns()).fired, "the queue missed a change"
    compared = 0
    for n, m in ((2, 2), (3, 3), (1, 2), (3, 1), (0, 2), (2, 0)):
        feeds = random_feeds(before, n=n, m=m)
        try:
            wanted = canon.run(before, feeds)
        except canon.CanonError:  # These sizes do not fit the graph.
            continue
        assert_same(canon.run(after, feeds), wanted)
        compared += 1
    return compared


@pytest.mark.parametrize("first", range(0, 200, 50))
def test_random_graphs(first):
    assert sum(map(check, range(first, first + 50))) > 150


def test_random_idioms():
    assert sum(check(seed, idiomatic_step) for seed in range(60)) > 150


@pytest.mark.parametrize("seed", [793, 940, 1573])
def test_graphs_that_once_failed(seed):
    assert check(seed)


def test_two_transposes_of_ones_do_not_chase_each_other():
    assert check(578, idiomatic_step)


def test_a_reshape_of_a_tensor_whose_every_axis_is_empty():
    assert check(2899, idiomatic_step)
