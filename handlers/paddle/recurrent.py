"""Recurrent layers."""

from __future__ import annotations

from typing import Literal, TypeAlias, get_args

from canon.builder import Builder
from canon.errors import InvalidOp
from canon.frontend.parameters import Region
from canon.handlers.paddle.norms import require_inference
from canon.handlers.shared.recurrent import is_zero
from canon.ir.dtypes import INT32, INT64
from canon.ir.graph import Value
from canon.primitives.base import as_tuple
from canon.primitives.recurrent import Cell, Recurrent
from canon.registry import handler, legacy, pir

# Each mode's cell, and where Paddle keeps each of that cell's gates.
_MODES: dict[str, tuple[Cell, tuple[int, ...]]] = {
    "LSTM": ("lstm", (0, 3, 1, 2)),
    "GRU": ("gru", (1, 0, 2)),
    "RNN_TANH": ("tanh", (0,)),
    "RNN_RELU": ("relu", (0,)),
}
# The weights say the sizes again.
_IMPLIED = ("seed", "input_size", "hidden_size")

Activation: TypeAlias = Literal["identity", "sigmoid", "tanh", "relu"]
# A place in that list.
ActivationCode: TypeAlias = Literal[0, 1, 2, 3]


def activate(b: Builder, which: Activation | ActivationCode, x: Value) -> Value:
    name = which if isinstance(which, str) else get_args(Activation)[which]
    return x if name == "identity" else {"sigmoid": b.sigmoid, "tanh": b.tanh, "relu": b.relu}[name](x)


@handler(
    pir("pd_op.rnn", ignore=_IMPLIED),
    legacy("rnn", x="Input", outputs=("Out", "DropoutState", "State"), ignore=_IMPLIED),
)
def rnn(
    b: Builder,
    x: Value,
    pre_state: list[Value],
    weight_list: list[Value],
    sequence_length: Value | None,
    dropout_state_in: Value | None,
    *,
    mode: Literal["LSTM", "GRU", "RNN_TANH", "RNN_RELU"] = "RNN_TANH",
    num_layers: int = 1,
    is_bidirec: bool = False,
    dropout_prob: float = 0.0,
    is_test: bool = True,
) -> tuple[Value, Value | None, list[Value]]:
    """The weight list holds two matrices for each layer and direction, and then two biases for each."""
    require_inference(is_test or num_layers == 1 or not dropout_prob)
    directions, (cell, order) = 1 + is_bidirec, _MODES[mode]
    count = num_layers * directions
    if len(weight_list) != 4 * count or not count:
        raise InvalidOp(f"{count} layers and directions need {4 * count} weights, not {len(weight_list)}")

    def reordered(weight: Value) -> Value:
        gates = b.split(weight, [weight.shape[0] // len(order)] * len(order), 0)
        return b.concat([gates[i] for i in order], 0)

    weights = [reordered(weight) for weight in weight_list]
    matrices, biases = weights[: 2 * count], weights[2 * count :]
    lengths = [] if sequence_length is None else [b.create_cast(b.flatten(sequence_length), INT32)]
    # Leaving out zero states saves computing their dynamic shape.
    initial = [] if all(map(is_zero, pre_state)) else pre_state
    finals = []
    for first in range(0, count, directions):
        own = range(first, first + directions)
        w, r = (b.stack([matrices[2 * i + side] for i in own]) for side in (0, 1))
        bias = b.stack([b.concat(biases[2 * i : 2 * i + 2], 0) for i in own])
        states = [state[own.start : own.stop] if num_layers > 1 else state for state in initial]
        operands = [x, w, r, bias, *lengths, *states]
        y, *last = as_tuple(b.create_base_op(Recurrent, operands, cell=cell, padded=bool(lengths)))
        time, _, batch, hidden = y.shape
        x = b.reshape(b.swap_axes(y, 1, 2), (time, batch, 2 * hidden)) if is_bidirec else b.squeeze(y, [1])
        finals.append(last)
    return x, dropout_state_in, [b.concat(layers, 0) for layers in zip(*finals, strict=True)]


@handler("pd_op.gru_unit", legacy("gru_unit", x="Input", outputs=("Gate", "ResetHiddenPrev", "Hidden")))
def gru_unit(
    b: Builder,
    x: Value,
    hidden_prev: Value,
    weight: Value,
    bias: Value | None,
    *,
    activation: Activation | ActivationCode = "tanh",
    gate_activation: Activation | ActivationCode = "sigmoid",
    origin_mode: bool = False,
) -> tuple[Value, Value, Value]:
    """One step. Whatever its shape says, the weight holds the gates' matrix, and then the candidate's."""
    width = weight.shape[0]
    for_gates, for_candidate = b.split(b.flatten(weight), [2 * width * width, width * width], 0)
    gates, candidate = b.split(x if bias is None else x + bias, [2 * width, width], 1)
    gates = activate(b, gate_activation, gates + hidden_prev @ b.reshape(for_gates, (width, 2 * width)))
    update, reset = b.split(gates, [width, width], 1)
    remembered = reset * hidden_prev
    candidate = activate(b, activation, candidate + remembered @ b.reshape(for_candidate, (width, width)))
    start, end = (candidate, hidden_prev) if origin_mode else (hidden_prev, candidate)
    return b.concat([gates, candidate], 1), remembered, start + update * (end - start)


@handler(legacy("lstm_unit", outputs=("C", "H")))
def lstm_unit(b: Builder, x: Value, c_prev: Value, *, forget_bias: float = 0.0) -> tuple[Value, Value]:
    admit, forget, emit, candidate = b.split(x, [c_prev.shape[1]] * 4, 1)
    memory = b.sigmoid(forget + forget_bias) * c_prev + b.sigmoid(admit) * b.tanh(candidate)
    return memory, b.sigmoid(emit) * b.tanh(memory)


@handler(legacy("recurrent", outputs=("outputs",), ignore=("parameters", "has_states", "is_train")))
def static_rnn(
    b: Builder, inputs: list[Value], initial_states: list[Value] | None, step: Region, *, reverse: bool = False
) -> list[Value]:
    """`step` takes a row of each input, and the states. It gives a row of each output, and the next states."""
    states, time = initial_states or [], inputs[0].shape[0]
    count = len(step.graph.outputs) - len(states)

    def trip(done: Value, *carried: Value) -> list[Value]:
        t = total - 1 - done if reverse else done
        results = step(*(b.gather(x, t) for x in inputs), *carried[count:])
        place = b.reshape(t, [1, 1])
        pairs = zip(carried[:count], results[:count], strict=True)
        written = [b.scatter_nd(rows, place, b.unsqueeze(row, [0])) for rows, row in pairs]
        return [done + 1 < total, done + 1, *written, *results[count:]]

    # This step is traced only for its types.
    blanks = [b.full((time, *row.shape), 0, row.dtype) for row in step(*(x[0] for x in inputs), *states)[:count]]
    total = b.scalar(time, INT64)
    return list(b.loop(total > 0, [b.scalar(0, INT64), *blanks, *states], trip)[1 : 1 + count])


@handler(legacy("rnn_memory_helper", ignore=("dtype",)))
def remember(b: Builder, x: Value) -> Value:
    return x
