"""The sequence ops of Paddle 1.x, which read the steps of a batch as rows, one sequence after another.

The importer adds `images` or `one_sequence` to each, to say how many equally long sequences there are.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, TypeAlias

from canon.builder import Builder
from canon.errors import Unsupported
from canon.handlers.recurrent import Activation, activate, gru_unit
from canon.ir.graph import Value
from canon.primitives.recurrent import Recurrent, scan
from canon.registry import handler, legacy

Pooling: TypeAlias = Literal["AVERAGE", "SUM", "SQRT", "MAX", "FIRST", "LAST"]


def as_batch(b: Builder, rows: Value, images: Value | None, one_sequence: bool) -> Value:
    """Give [batch, time, ...]."""
    if one_sequence:
        return b.unsqueeze(rows, [0])
    if images is None:
        raise Unsupported(
            "the lengths of its sequences are in a LoD, which ONNX lacks", "pad the batch, and use the op's padded form"
        )
    return b.reshape(rows, (images.shape[0], rows.shape[0] // images.shape[0], *rows.shape[1:]))


def _as_rows(b: Builder, batch: Value, like: Value) -> Value:
    return b.reshape(batch, (like.shape[0], *batch.shape[2:]))


def _reversed(b: Builder, x: Value, axis: int, wanted: bool = True) -> Value:
    return b.slice(x, {axis: slice(None, None, -1)}) if wanted else x


def _states(b: Builder, steps: Value, weight: Value, given: Sequence[Value | None]) -> list[Value]:
    return [b.full((steps.shape[1], weight.shape[0]), 0, steps.dtype) if s is None else s for s in given]


@handler(legacy("lstm", rows="Input", outputs=("Hidden", "Cell")))
def lstm(
    b: Builder,
    rows: Value,
    h0: Value | None,
    c0: Value | None,
    weight: Value,
    bias: Value,
    images: Value | None,
    *,
    one_sequence: bool = False,
    use_peepholes: bool = True,
    is_reverse: bool = False,
    gate_activation: Activation = "sigmoid",
    cell_activation: Activation = "tanh",
    candidate_activation: Activation = "tanh",
) -> tuple[Value, Value]:
    """The rows are already projected onto the gates: candidate, input, forget, output. Peepholes follow the bias."""
    steps = b.swap_axes(as_batch(b, rows, images, one_sequence), 0, 1)
    (time, batch, _), width = steps.shape, weight.shape[0]
    bias, *peepholes = b.split(b.flatten(bias), [4 * width, *[width] * 3 * use_peepholes], 0)

    def gate(index: int, total: Value, memory: Value) -> Value:
        return activate(b, gate_activation, total + peepholes[index] * memory if peepholes else total)

    def step(t: Value, hidden: Value, memory: Value) -> list[Value]:
        candidate, admit, forget, emit = b.split(b.gather(steps, t) + hidden @ weight + bias, [width] * 4, 1)
        memory = activate(b, candidate_activation, candidate) * gate(0, admit, memory) + memory * gate(
            1, forget, memory
        )
        hidden = gate(2, emit, memory) * activate(b, cell_activation, memory)
        return [b.concat([hidden, memory], 1), hidden, memory]

    states = _states(b, steps, weight, (h0, c0))
    both = scan(b, step, states, b.full((time, batch, 2 * width), 0, rows.dtype), (0, time), reverse=is_reverse)[0]
    hidden, memory = b.split(both, [width, width], 2)
    if not use_peepholes and (gate_activation, cell_activation, candidate_activation) == ("sigmoid", "tanh", "tanh"):
        initial = [] if h0 is None and c0 is None else states
        hidden = _reversed(b, _plain_lstm(b, _reversed(b, steps, 0, is_reverse), weight, bias, initial), 0, is_reverse)
    return _as_rows(b, b.swap_axes(hidden, 0, 1), rows), _as_rows(b, b.swap_axes(memory, 0, 1), rows)


def _plain_lstm(b: Builder, steps: Value, weight: Value, bias: Value, states: Sequence[Value]) -> Value:
    """Use the runtime's kernel, whose input weights then only put the gates in its order."""
    width = weight.shape[0]
    order = b.concat([b.arange(i * width, (i + 1) * width) for i in (1, 3, 2, 0)], 0)
    w = b.cast(b.equal(order[:, None], b.arange(4 * width)), steps.dtype)
    r = b.gather(b.swap_axes(weight, 0, 1), order)
    operands = w, r, b.pad(b.gather(bias, order), {0: (0, 4 * width)}, 0), *states
    return b.squeeze(b.apply_many(Recurrent(cell="lstm"), steps, *(b.unsqueeze(x, [0]) for x in operands))[0], [1])


@handler(legacy("gru", rows="Input", outputs=("Hidden",)))
def gru(
    b: Builder,
    rows: Value,
    h0: Value | None,
    weight: Value,
    bias: Value | None,
    images: Value | None,
    *,
    one_sequence: bool = False,
    is_reverse: bool = False,
    activation: Activation = "tanh",
    gate_activation: Activation = "sigmoid",
    origin_mode: bool = False,
) -> Value:
    steps = b.swap_axes(as_batch(b, rows, images, one_sequence), 0, 1)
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
    hidden = scan(b, step, _states(b, steps, weight, [h0]), blank, (0, time), reverse=is_reverse)[0]
    return _as_rows(b, b.swap_axes(hidden, 0, 1), rows)


@handler(
    legacy(
        "sequence_conv",
        weight="Filter",
        start="contextStart",
        length="contextLength",
        stride="contextStride",
        trained_padding="paddingTrainable",
    )
)
def sequence_conv(
    b: Builder,
    x: Value,
    weight: Value,
    images: Value | None,
    *,
    one_sequence: bool = False,
    length: int,
    start: int = 0,
    stride: Literal[1] = 1,
    trained_padding: Literal[False] = False,
) -> Value:
    """Step t sees the `length` steps from `t + start`, and zeros beyond its sequence."""
    batch = as_batch(b, x, images, one_sequence)
    time, before = batch.shape[1], max(-start, 0)
    padded = b.pad(batch, {1: (before, max(start + length - 1, 0))}, 0)
    context = b.concat([padded[:, first : first + time] for first in range(before + start, before + start + length)], 2)
    return _as_rows(b, context, x) @ weight


@handler(legacy("sequence_pool"))
def sequence_pool(
    b: Builder,
    x: Value,
    images: Value | None,
    *,
    one_sequence: bool = False,
    pooltype: Pooling = "AVERAGE",
    pad_value: float = 0.0,
) -> Value:
    """An empty sequence gives `pad_value`."""
    batch = as_batch(b, x, images, one_sequence)
    time = b.scalar(batch.shape[1], x.dtype)
    steps = batch[:, :1] if pooltype == "FIRST" else batch[:, -1:] if pooltype == "LAST" else batch
    pooled = b.reduce("max" if pooltype == "MAX" else "sum", steps, [1])
    if pooltype in ("AVERAGE", "SQRT"):
        pooled = pooled / (time if pooltype == "AVERAGE" else b.sqrt(time))
    return b.where(time > 0, pooled, pad_value)


@handler(legacy("sequence_reverse", outputs=("Y",)))
def sequence_reverse(b: Builder, x: Value, images: Value | None, *, one_sequence: bool = False) -> Value:
    return _as_rows(b, _reversed(b, as_batch(b, x, images, one_sequence), 1), x)


@handler(legacy("sequence_softmax"))
def sequence_softmax(b: Builder, x: Value, images: Value | None, *, one_sequence: bool = False) -> Value:
    return _as_rows(b, b.create_softmax(as_batch(b, x, images, one_sequence), 1), x)
