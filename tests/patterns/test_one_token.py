"""Only the token that is read goes through a transformer's last layer."""

import pytest

import canon
from canon.primitives.attention import Attention
from canon.primitives.linalg import MatMul
from canon.primitives.norm import LayerNorm
from tests.patterns.checks import weights
from tests.support.graphs import assert_same, build, random_feeds


def last_layer(b, x, mask):
    matrix, row = b.create_const(weights(4, 4)), b.create_const(weights(4))
    x = x + b.create_base_op(Attention, [x, matrix, row] * 3 + [matrix, row, mask], heads=2, scale=0.5)
    normed = b.create_base_op(LayerNorm, [x, row, row], axis=2, epsilon=1e-5)
    return x, x + b.tanh(normed @ b.create_const(weights(4, 6))) @ b.create_const(weights(6, 4))


def tokens_computed(read):
    graph = build(lambda b, x, mask: read(b, *last_layer(b, x, mask)), x="float32[2, n, 4]", mask="float32[n, n]")
    after = canon.optimize(graph, enable=["only_the_token_read"])
    for count in (1, 5):
        feeds = random_feeds(graph, n=count)
        assert_same(canon.run(after, feeds), canon.run(graph, feeds), 1e-5, 1e-5)
    return [str(node.output.shape[1]) for node in after.ordered() if isinstance(node.op, Attention | MatMul)]


@pytest.mark.parametrize("index", [0, -1])
def test_an_end_of_the_sequence_is_computed_alone(index):
    assert "n" not in tokens_computed(lambda b, hidden, y: y[:, index])


def test_what_is_needed_elsewhere_stays_whole():
    attention, *products = tokens_computed(lambda b, hidden, y: [y[:, 0], hidden])
    assert attention == "n" and "n" not in products


def test_tokens_that_mix_stay_whole():
    assert tokens_computed(lambda b, hidden, y: b.create_softmax(y, 1)[:, 0]) == ["n"] * 3
