"""Recurrent layers, attention and decoding."""

import paddle
from paddle import nn
from paddle.nn import functional

from tests.differential.drawing import FLOATS, INTEGERS, draw
from tests.differential.images import parameter


def lengths(d, batch, steps, dtype):
    """One sequence fills every step, as in a padded batch."""
    counts = d.values([batch], dtype, 1, steps)
    counts[d.rng.integers(batch)] = steps
    return d.feed(counts, [batch])


def seeded(d, layer, *arguments, **options):
    """A layer in evaluation mode, whose weights depend only on the draw."""
    paddle.seed(d.integer(1, 1 << 30))
    made = d.call(layer, *arguments, **options)
    made.eval()
    return made


@draw("LSTM", "GRU", "SimpleRNN", weight=4)
def rnn(d):
    width, hidden, layers, directions = d.integer(1, 5), d.integer(1, 5), d.pick(1, 1, 2, 3), d.pick(1, 2)
    batch, steps, time_major = d.size(1, 3), d.size(1, 5), d.chance()
    options = {"activation": d.pick("tanh", "relu")} if d.op == "SimpleRNN" else {}
    direction = ("forward", "bidirect")[directions - 1]
    dropout = d.pick(0.0, 0.0, 0.3)
    layer = seeded(d, getattr(nn, d.op), width, hidden, layers, direction, time_major, dropout, **options)
    x = d.input([steps, batch, width] if time_major else [batch, steps, width])
    state = None
    if d.chance():
        state = [d.input([layers * directions, batch, hidden]) for _ in range(1 + (d.op == "LSTM"))]
        state = tuple(state) if d.op == "LSTM" else state[0]
    return d.call(layer, x, state, lengths(d, batch, steps, "int32") if d.chance() else None)


@draw("rnn_cell", weight=2)
def rnn_cell(d):
    width, hidden, batch, steps = d.integer(1, 5), d.integer(1, 5), d.size(1, 3), d.size(1, 4)
    cell = seeded(d, d.pick(nn.LSTMCell, nn.GRUCell, nn.SimpleRNNCell), width, hidden)
    if d.chance():
        return cell(d.input([batch, width]))
    looped = d.call(nn.RNN, cell, is_reverse=d.chance())
    return d.call(
        looped,
        d.input([batch, steps, width]),
        None,
        lengths(d, batch, steps, "int64") if d.chance() else None,
    )


@draw("multi_head_attention")
def multi_head_attention(d):
    heads, batch, queries, keys = d.integer(1, 3), d.size(1, 2), d.size(), d.size()
    width = heads * d.integer(1, 4)
    layer = seeded(d, nn.MultiHeadAttention, width, heads, dropout=d.pick(0.0, 0.1))
    query, memory = d.input([batch, queries, width]), d.input([batch, keys, width])
    return d.call(layer, query, memory, memory, d.input([batch, 1, queries, keys]) if d.chance() else None)


@draw("transformer_encoder_layer")
def transformer_encoder_layer(d):
    heads = d.integer(1, 3)
    width, options = (
        heads * d.integer(4, 6),
        {"activation": d.pick("relu", "gelu"), "normalize_before": d.chance()},
    )
    layer = seeded(d, nn.TransformerEncoderLayer, width, heads, d.integer(2, 8), **options)
    return layer(d.input([d.size(1, 2), d.size(), width]))


@draw("scaled_dot_product_attention", only="pir", weight=2)
def scaled_dot_product_attention(d):
    batch, steps, heads, width = d.size(1, 2), d.size(), d.integer(1, 3), d.integer(1, 6)
    query, key, value = (d.input([batch, steps, heads, width], low=-1, high=1) for _ in range(3))
    causal = d.chance(0.3)
    mask = d.input([batch, 1, steps, steps]) if not causal and d.chance() else None
    return d.call(functional.scaled_dot_product_attention, query, key, value, mask, is_causal=causal, training=False)


@draw("add_position_encoding", only="legacy")
def add_position_encoding(d):
    x = d.input([d.size(1, 3), d.size(), 2 * d.integer(1, 4)], d.pick(*FLOATS))
    return d.legacy_op(d.op, {"X": x}, {"Out": x.dtype}, alpha=d.real(0, 2), beta=d.real(0, 2))


@draw("viterbi_decode", weight=2)
def viterbi_decode(d):
    dtype, batch, steps, tags = d.pick(*FLOATS), d.size(1, 3), d.size(1, 5), d.integer(3, 6)
    potentials, transitions = d.input([batch, steps, tags], dtype), parameter(d, [tags, tags], dtype)
    counts = d.input([batch], "int64", 1, steps)
    return d.call(paddle.text.viterbi_decode, potentials, transitions, counts, d.chance())


@draw("gather_tree")
def gather_tree(d):
    dtype, shape = d.pick(*INTEGERS), [d.size(), d.size(1, 3), d.size(1, 4)]
    return d.call(functional.gather_tree, d.input(shape, dtype, 0, 99), d.input(shape, dtype, 0, shape[2] - 1))
