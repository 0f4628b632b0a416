"""The sequence ops of Paddle 1.x, which read the steps of a batch as rows, one sequence after another.

The importer adds `images`, `lod` or `one_sequence` to each, to say where the sequences end.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Literal, TypeAlias

from canon import limits
from canon.builder import Builder
from canon.errors import InvalidOp
from canon.frontend.spelling import Place
from canon.handlers.paddle.lod import Sequences, sequences_of
from canon.handlers.paddle.recurrent import Activation, activate, gru_unit
from canon.ir.dtypes import lowest
from canon.ir.graph import Value
from canon.primitives.base import as_tuple
from canon.primitives.recurrent import Recurrent, scan
from canon.registry import fixed, handler, legacy

Pooling: TypeAlias = Literal["AVERAGE", "SUM", "SQRT", "MAX", "FIRST", "LAST"]

# The choice of kernel, and settings that count only for int8 data.
_FUSED_RNN_SETTINGS = ("use_seq", "Scale_data", "Shift_data")


def _to_steps(b: Builder, sequences: Sequences, rows: Value, reverse: bool) -> Value:
    """Give [time, batch, width], in the order in which a recurrent layer reads it."""
    batch = sequences.to_batch(rows)
    return b.swap_axes(sequences.reverse(batch) if reverse else batch, 0, 1)


def _from_steps(b: Builder, sequences: Sequences, steps: Value, reverse: bool) -> Value:
    batch = b.swap_axes(steps, 0, 1)
    return sequences.to_rows(sequences.reverse(batch) if reverse else batch)


def _states(b: Builder, steps: Value, weight: Value, given: Sequence[Value | None]) -> list[Value]:
    return [b.full((steps.shape[1], weight.shape[0]), 0, steps.dtype) if s is None else s for s in given]


@handler(
    legacy("lstm", rows="Input", outputs=("Hidden", "Cell")),
    legacy("fusion_lstm", rows="X", weight="WeightH", outputs=("Hidden", "Cell"), ignore=_FUSED_RNN_SETTINGS),
)
def lstm(
    b: Builder,
    rows: Value,
    weight_x: Value | None,
    h0: Value | None,
    c0: Value | None,
    weight: Value,
    bias: Value,
    images: Value | None,
    lod: Value | None,
    *,
    one_sequence: bool = False,
    use_peepholes: bool = True,
    is_reverse: bool = False,
    gate_activation: Activation = "sigmoid",
    cell_activation: Activation = "tanh",
    candidate_activation: Activation = "tanh",
) -> tuple[Value, Value]:
    """The gates are the candidate, input, forget and output. Peepholes follow the bias.

    Without `weight_x`, the rows are already projected onto the gates.
    """
    sequences = sequences_of(b, rows, images, lod, one_sequence)
    steps = _to_steps(b, sequences, rows if weight_x is None else rows @ weight_x, is_reverse)
    (time, batch, _), width = steps.shape, weight.shape[0]
    bias, *peepholes = b.split(b.flatten(bias), [4 * width, *[width] * 3] if use_peepholes else [4 * width], 0)

    def gate(index: int, total: Value, memory: Value) -> Value:
        return activate(b, gate_activation, total + peepholes[index] * memory if peepholes else total)

    def step(t: Value, hidden: Value, memory: Value) -> list[Value]:
        candidate, admit, forget, emit = b.split(b.gather(steps, t) + hidden @ weight + bias, [width] * 4, 1)
        admitted = activate(b, candidate_activation, candidate) * gate(0, admit, memory)
        memory = admitted + memory * gate(1, forget, memory)
        hidden = gate(2, emit, memory) * activate(b, cell_activation, memory)
        return [b.concat([hidden, memory], 1), hidden, memory]

    states = _states(b, steps, weight, (h0, c0))
    both = scan(b, step, states, b.full((time, batch, 2 * width), 0, rows.dtype), (0, time), reverse=False)[0]
    hidden, memory = b.split(both, [width, width], 2)
    if not use_peepholes and (gate_activation, cell_activation, candidate_activation) == ("sigmoid", "tanh", "tanh"):
        hidden = _plain_lstm(b, steps, weight, bias, [] if h0 is None and c0 is None else states)
    return _from_steps(b, sequences, hidden, is_reverse), _from_steps(b, sequences, memory, is_reverse)


def _plain_lstm(b: Builder, steps: Value, weight: Value, bias: Value, states: Sequence[Value]) -> Value:
    """Use the runtime's kernel, whose input weights then only put the gates in its order."""
    width = weight.shape[0]
    order = b.concat([b.arange(i * width, (i + 1) * width) for i in (1, 3, 2, 0)], 0)
    w = b.create_cast(b.equal(order[:, None], b.arange(4 * width)), steps.dtype)
    r = b.gather(b.swap_axes(weight, 0, 1), order)
    operands = w, r, b.pad(b.gather(bias, order), {0: (0, 4 * width)}, 0), *states
    hidden, *_ = as_tuple(b.create_base_op(Recurrent, [steps, *(b.unsqueeze(x, [0]) for x in operands)], cell="lstm"))
    return b.squeeze(hidden, [1])


@handler(
    legacy("gru", rows="Input", outputs=("Hidden",)),
    legacy("fusion_gru", rows="X", weight="WeightH", outputs=("Hidden",), ignore=_FUSED_RNN_SETTINGS),
)
def gru(
    b: Builder,
    rows: Value,
    weight_x: Value | None,
    h0: Value | None,
    weight: Value,
    bias: Value | None,
    images: Value | None,
    lod: Value | None,
    *,
    one_sequence: bool = False,
    is_reverse: bool = False,
    activation: Activation = "tanh",
    gate_activation: Activation = "sigmoid",
    origin_mode: bool = False,
) -> Value:
    """Without `weight_x`, the rows are already projected onto the gates."""
    sequences = sequences_of(b, rows, images, lod, one_sequence)
    steps = _to_steps(b, sequences, rows if weight_x is None else rows @ weight_x, is_reverse)
    time, batch, _ = steps.shape

    def step(t: Value, hidden: Value) -> list[Value]:
        *_, hidden = gru_unit(
            b,
            b.gather(steps, t),
            hidden,
            weight,
            bias,
            activation=activation,
            gate_activation=gate_activation,
            origin_mode=origin_mode,
        )
        return [hidden, hidden]

    blank = b.full((time, batch, weight.shape[0]), 0, rows.dtype)
    hidden = scan(b, step, _states(b, steps, weight, [h0]), blank, (0, time), reverse=False)[0]
    return _from_steps(b, sequences, hidden, is_reverse)


_CONTEXT: dict[str, Place] = {"start": "contextStart", "length": "contextLength", "stride": "contextStride"}


@handler(
    legacy("sequence_conv", outputs=["Out"], ignore=[], trained_padding="paddingTrainable", **_CONTEXT),
    legacy("fusion_seqconv_eltadd_relu", outputs=["Out"], ignore=[], with_relu=fixed(True), **_CONTEXT),
)
def sequence_conv(
    b: Builder,
    x: Value,
    filter: Value,
    bias: Value | None,
    images: Value | None,
    lod: Value | None,
    *,
    one_sequence: bool = False,
    length: int,
    start: int = 0,
    stride: Literal[1] = 1,
    trained_padding: Literal[False] = False,
    with_relu: bool = False,
) -> Value:
    """Step t sees the `length` steps from `t + start`, and zeros beyond its sequence."""
    sequences = sequences_of(b, x, images, lod, one_sequence)
    y = sequences.to_rows(b.concat(_shifted(b, sequences.to_batch(x), start, length), 2)) @ filter
    y = y if bias is None else y + b.flatten(bias)
    return b.relu(y) if with_relu else y


def _shifted(b: Builder, batch: Value, start: int, count: int) -> list[Value]:
    """Give what lies `start`, `start + 1` and so on ahead of each step."""
    time, before = batch.shape[1], max(-start, 0)
    padded = b.pad(batch, {1: (before, max(start + count - 1, 0))}, 0)
    limits.check_parts(count, "steps of context")
    return [padded[:, first : first + time] for first in range(before + start, before + start + count)]


@handler("pd_op.row_conv", legacy("row_conv"))
def row_conv(
    b: Builder, x: Value, filter: Value, images: Value | None, lod: Value | None, *, one_sequence: bool = False
) -> Value:
    """Weigh each step and those after it, channel by channel. x is rows, or else [batch, time, width]."""
    taps = filter.shape[0]
    if filter.rank != 2 or not isinstance(taps, int):
        raise InvalidOp(f"the filter must be [a fixed number of steps, width], not {filter.type}")

    def convolve(batch: Value) -> Value:
        first, *others = (ahead * filter[tap] for tap, ahead in enumerate(_shifted(b, batch, 0, taps)))
        return sum(others, first)

    if x.rank == 3:
        return convolve(x)
    sequences = sequences_of(b, x, images, lod, one_sequence)
    return sequences.to_rows(convolve(sequences.to_batch(x)))


@handler(legacy("sequence_pool"))
def sequence_pool(
    b: Builder,
    x: Value,
    images: Value | None,
    lod: Value | None,
    *,
    one_sequence: bool = False,
    pooltype: Pooling = "AVERAGE",
    pad_value: float = 0.0,
) -> Value:
    """An empty sequence gives `pad_value`."""
    sequences = sequences_of(b, x, images, lod, one_sequence)
    steps = sequences.to_batch(x, lowest(x.dtype) if pooltype == "MAX" else 0)
    if pooltype in ("FIRST", "LAST"):
        steps = (steps if pooltype == "FIRST" else sequences.reverse(steps))[:, :1]
    pooled = b.reduce("max" if pooltype == "MAX" else "sum", steps, [1])
    time = sequences.length_like(pooled)
    if pooltype in ("AVERAGE", "SQRT"):
        pooled = pooled / (time if pooltype == "AVERAGE" else b.sqrt(time))
    return b.where(time > 0, pooled, pad_value)


@handler(legacy("sequence_reverse", outputs=("Y",)))
def sequence_reverse(
    b: Builder, x: Value, images: Value | None, lod: Value | None, *, one_sequence: bool = False
) -> Value:
    sequences = sequences_of(b, x, images, lod, one_sequence)
    return sequences.to_rows(sequences.reverse(sequences.to_batch(x)))


@handler(legacy("sequence_softmax"))
def sequence_softmax(
    b: Builder, x: Value, images: Value | None, lod: Value | None, *, one_sequence: bool = False
) -> Value:
    sequences = sequences_of(b, x, images, lod, one_sequence)
    return sequences.to_rows(b.create_softmax(sequences.to_batch(x, -math.inf), 1))
