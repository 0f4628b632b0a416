"""Options and ops of the layers that Paddle's usual API does not reach."""

import numpy as np
import paddle
from paddle import _C_ops
from paddle.nn import functional

from tests.differential.drawing import FLOATS, INTEGERS, draw
from tests.differential.images import Layout, parameter


@draw("batch_norm_twice")
def batch_norm_twice(d):
    """One layer is called twice, perhaps on the statistics of the batch."""
    layout, channels = Layout.drawn(d, 2), d.integer(1, 4)
    x = d.input(layout.shape(d, channels, [3, 3]))
    weights = [d.weight(d.values([channels], low=0.5, high=2)) for _ in range(4)]
    options = {"data_format": layout.name, "use_global_stats": None if d.legacy else d.pick(None, False)}
    return d.call(
        functional.batch_norm, d.call(functional.batch_norm, x, *weights, **options).tanh(), *weights, **options
    )


@draw("group_norm_statistics", only="legacy")
def group_norm_statistics(d):
    layout, groups = Layout.drawn(d, 2), d.integer(1, 3)
    x = d.input(layout.shape(d, groups * d.integer(1, 3), [3, 1]))
    outputs = dict.fromkeys(("Y", "Mean", "Variance"), "float32")
    return d.legacy_op("group_norm", {"X": x}, outputs, groups=groups, data_layout=layout.name)


@draw("raw_rnn", only="legacy", weight=4)
def raw_rnn(d):
    """Float64, and sequences that are empty or all shorter than the input."""
    mode, gates = d.pick(("LSTM", 4), ("GRU", 3), ("RNN_TANH", 1), ("RNN_RELU", 1))
    dtype, both, layers = d.pick("float32", "float64"), d.chance(), d.integer(1, 2)
    width, hidden, batch, steps = d.integer(1, 4), d.integer(1, 4), d.size(1, 3), d.size(1, 4)
    widths = [hidden * (1 + both) if layer else width for layer in range(layers) for _ in range(1 + both)]
    shapes = [[gates * hidden, size] for own in widths for size in (own, hidden)] + [[gates * hidden]] * 2 * len(widths)
    states = [d.input([len(widths), batch, hidden], dtype) for _ in range(1 + (mode == "LSTM"))]
    inputs = {
        "Input": d.input([steps, batch, width], dtype),
        "PreState": states,
        "WeightList": [parameter(d, shape, dtype, -1, 1) for shape in shapes],
        "SequenceLength": d.input([batch], "int32", 0, steps) if d.chance(0.7) else None,
    }
    outputs = {"Out": dtype, "State": [dtype] * len(states), "Reserve": "uint8", "DropoutState": "uint8"}
    sizes = {"input_size": width, "hidden_size": hidden, "num_layers": layers}
    y, finals, *_ = d.legacy_op("rnn", inputs, outputs, mode=mode, is_bidirec=both, is_test=True, **sizes)
    return [y, *finals]


@draw("gru_unit", only="legacy")
def gru_unit(d):
    batch, width = d.size(), d.integer(1, 4)
    inputs = {
        "Input": d.input([batch, 3 * width]),
        "HiddenPrev": d.input([batch, width]),
        "Weight": parameter(d, [width, 3 * width]),
        "Bias": parameter(d, [1, 3 * width]) if d.chance() else None,
    }
    options = {"activation": d.integer(0, 3), "gate_activation": d.integer(0, 3), "origin_mode": d.chance()}
    return d.legacy_op(d.op, inputs, dict.fromkeys(("Gate", "ResetHiddenPrev", "Hidden"), "float32"), **options)


@draw("crf_decoding", only="legacy")
def crf_decoding(d):
    batch, steps, tags = d.size(1, 3), d.size(), d.integer(2, 5)
    inputs = {
        "Emission": d.input([batch, steps, tags]),
        "Transition": parameter(d, [tags + 2, tags]),
        "Label": d.input([batch, steps], "int64", 0, tags - 1) if d.chance(0.3) else None,
        "Length": d.input([batch], "int64", 0, steps),
    }
    return d.legacy_op(d.op, inputs, {"ViterbiPath": "int64"})


@draw("ctc_align", only="legacy")
def ctc_align(d):
    dtype, batch, steps = d.pick(*INTEGERS), d.size(1, 3), d.size(1, 8)
    inputs = {"Input": d.input([batch, steps], dtype, 0, 2), "InputLength": d.input([batch, 1], dtype, 0, steps)}
    options = {"blank": d.integer(0, 2), "merge_repeated": d.chance(0.7), "padding_value": d.pick(0, -1)}
    return d.legacy_op(d.op, inputs, {"Output": dtype, "OutputLength": dtype}, **options)


@draw("cross_entropy_of_probabilities", only="legacy")
def cross_entropy_of_probabilities(d):
    dtype, rows, classes, soft = d.pick(*FLOATS), d.shape(1, 2), d.integer(2, 4), d.chance(0.3)
    x = d.input([*rows, classes], dtype, 0.05, 1)
    label = d.input([*rows, classes], dtype, 0, 1) if soft else d.input([*rows, 1], "int64", 0, classes - 1)
    options = {"soft_label": soft, "ignore_index": d.pick(-100, 0)}
    if d.chance():
        return d.legacy_op("cross_entropy", {"X": x, "Label": label}, {"Y": dtype}, **options)
    outputs = {"Loss": dtype, "Softmax": dtype}
    return d.legacy_op(
        "softmax_with_cross_entropy", {"Logits": x, "Label": label}, outputs, use_softmax=False, **options
    )


@draw("log_loss", "hinge_loss", only="pir")
def column_loss(d):
    shape = [d.size(), 1]
    x, label = d.input(shape, low=0.05, high=0.95), d.feed(np.round(d.values(shape, low=0, high=1)), shape)
    return d.call(functional.log_loss if d.op == "log_loss" else _C_ops.hinge_loss, x, label)


@draw("sigmoid_cross_entropy_with_logits")
def sigmoid_cross_entropy_with_logits(d):
    shape = d.shape(1, 3)
    x, label = d.input(shape), d.feed(d.values(shape, "int32", -1, 1).astype("float32"), shape)
    weight = d.input(shape, low=0.5) if d.chance() else None
    if d.legacy:
        inputs = {"X": x, "Label": label, "pos_weight": weight}
        return d.legacy_op(d.op, inputs, {"Out": "float32"}, normalize=d.chance(), ignore_index=-1)
    return d.call(_C_ops.sigmoid_cross_entropy_with_logits, x, label, weight, d.chance(), -1)


@draw("fused_softmax_mask", only="pir")
def masked_softmax(d):
    batch, steps = d.size(1, 2), d.size()
    x = d.input([batch, d.integer(1, 3), steps, steps])
    return d.call(paddle.incubate.softmax_mask_fuse, x, d.input([batch, 1, steps, steps]))
