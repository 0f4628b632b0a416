"""One recurrent layer, with its weights laid out as in ONNX."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, TypeVar

import numpy as np

from canon.errors import InvalidOp
from canon.ir.dtypes import INT32, INT64, Array, is_float
from canon.ir.graph import Value
from canon.ir.sizes import Size
from canon.ir.types import TensorType, common_dtype
from canon.primitives.base import Primitive
from canon.primitives.norm import working_dtype
from canon.primitives.onnx import Name, NodeWriter
from canon.primitives.shape import check_shape

if TYPE_CHECKING:
    from canon.builder import Builder

Cell: TypeAlias = Literal["lstm", "gru", "tanh", "relu"]
Tensor = TypeVar("Tensor")

_GATES = {"lstm": 4, "gru": 3, "tanh": 1, "relu": 1}
# What a cell asks of a builder.
_ON_ARRAYS = SimpleNamespace(
    split=lambda x, sections, axis: np.split(x, len(sections), axis),
    sigmoid=lambda x: 1 / (1 + np.exp(-x)),
    tanh=np.tanh,
    relu=lambda x: np.maximum(x, 0),
)


def scan(
    b: Builder,
    step: Callable[..., Sequence[Value]],
    carried: Sequence[Value],
    rows: Value,
    times: tuple[Size, Size],
    *,
    reverse: bool = False,
) -> Sequence[Value]:
    """For each t in `range(*times)`, do `rows[t], *carried = step(t, *carried)`. Give `rows, *carried`."""
    start, stop = (b.scalar(time, INT64) for time in times)

    def trip(t: Value, rows: Value, *carried: Value) -> list[Value]:
        row, *updated = step(t, *carried)
        rows = b.scatter_nd(rows, b.reshape(t, [1, 1]), b.unsqueeze(row, [0]))
        following = t - 1 if reverse else t + 1
        return [start <= following if reverse else following < stop, following, rows, *updated]

    return b.loop(start < stop, [stop - 1 if reverse else start, rows, *carried], trip)[1:]


def within_lengths(
    b: Builder, advance: Callable[..., Sequence[Value]], lengths: Value | None
) -> Callable[..., Sequence[Value]]:
    """Give the `step` of a cell whose first state is its output. Past its length, a sequence keeps its states."""

    def step(t: Value, *old: Value) -> list[Value]:
        new = advance(t, *old)
        if lengths is None:
            return [new[0], *new]
        alive = b.create_cast(t, INT32) < b.unsqueeze(lengths, [1])
        return [b.where(alive, new[0], 0), *(b.where(alive, *pair) for pair in zip(new, old, strict=True))]

    return step


class Recurrent(Primitive):
    """Run a cell over x[time, batch, input]. Give every step's output, and then the final states.

    The operands are x, w[directions, gates * hidden, input], r[directions, gates * hidden, hidden] and
    bias[directions, 2 * gates * hidden]; then, if `padded`, int32 lengths[batch]; then, unless they are zero, the
    initial states, each [directions, batch, hidden]. A second direction runs backwards. The output is
    [time, directions, batch, hidden], and zero past a sequence's length.

    An LSTM has the gates input, output, forget and cell, and two states. A GRU has the gates update, reset and
    candidate, and applies the reset after the product with r.
    """

    cell: Cell
    padded: bool = False

    @property
    def state_count(self) -> int:
        return 2 if self.cell == "lstm" else 1

    def infer(
        self, x: TensorType, w: TensorType, r: TensorType, bias: TensorType, *rest: TensorType
    ) -> list[TensorType]:
        lengths, states = self.lengths_and_states(rest)
        if not is_float(common_dtype(x, w, r, bias, *states)) or x.rank != 3 or r.rank != 3:
            raise InvalidOp(f"a recurrent layer takes floats of rank 3, not {x} and {r}")
        (time, batch, width), (directions, _, hidden) = x.shape, r.shape
        if directions not in (1, 2) or not isinstance(hidden, int) or len(states) not in (0, self.state_count):
            raise InvalidOp(f"{r} and {len(states)} states do not make one or two directions of a fixed {self.cell}")
        gates, state = _GATES[self.cell] * hidden, (directions, batch, hidden)
        check_shape(w, (directions, gates, width), "input weights")
        check_shape(r, (directions, gates, hidden), "recurrent weights")
        check_shape(bias, (directions, 2 * gates), "bias")
        for initial in states:
            check_shape(initial, state, "initial state")
        if lengths is not None:
            check_shape(lengths, (batch,), "lengths")
            if lengths.dtype != INT32:
                raise InvalidOp(f"the lengths must be int32, not {lengths}")
        return [x.with_shape((time, *state)), *[x.with_shape(state)] * self.state_count]

    def evaluate(self, x: Array, w: Array, r: Array, bias: Array, *rest: Array) -> list[Array]:
        lengths, initial = self.lengths_and_states(rest)
        dtype, (directions, gates, hidden) = working_dtype(x.dtype), r.shape
        x, w, r, bias = (array.astype(dtype, copy=False) for array in (x, w, r, bias))
        y = np.zeros((len(x), directions, x.shape[1], hidden), dtype)
        finals = np.array(initial, dtype) if initial else np.zeros((self.state_count, *y.shape[1:]), dtype)
        for d in range(directions):
            fed = np.tensordot(x, w[d], (2, 1)) + bias[d, :gates]
            for t in range(len(x))[:: -1 if d else 1]:
                recurred = finals[0, d] @ r[d].T + bias[d, gates:]
                states = self._advance(_ON_ARRAYS, hidden, fed[t], recurred, list(finals[:, d]))
                alive = slice(None) if lengths is None else t < lengths
                y[t, d, alive] = states[0][alive]
                finals[:, d, alive] = [state[alive] for state in states]
        return [y, *finals]

    def to_onnx(self, out: NodeWriter, x: Name, w: Name, r: Name, bias: Name, *rest: Name) -> tuple[Name, ...]:
        lengths, initial = self.lengths_and_states(rest)
        directions, _, hidden = r.shape
        both = directions == 2
        return out.nodes(
            {"lstm": "LSTM", "gru": "GRU"}.get(self.cell, "RNN"),
            *(x, w, r, bias, lengths, *initial),
            count=1 + self.state_count,
            hidden_size=hidden,
            direction="bidirectional" if both else "forward",
            linear_before_reset=1 if self.cell == "gru" else None,
            activations=[self.cell.title()] * (1 + both) if self.cell in ("tanh", "relu") else None,
        )

    def decompose(self, b: Builder, x: Value, w: Value, r: Value, bias: Value, *rest: Value) -> list[Value]:
        return self.in_steps(b, scan, x, w, r, bias, *rest)

    def in_steps(
        self, b: Builder, scan: Callable[..., Sequence[Value]], x: Value, w: Value, r: Value, bias: Value, *rest: Value
    ) -> list[Value]:
        """Spell the cell out, and have a function like this module's `scan` take it through time."""
        lengths, initial = self.lengths_and_states(rest)
        (time, batch, _), (directions, gates, hidden) = x.shape, r.shape
        dtype = working_dtype(x.dtype)

        def run(d: int) -> Sequence[Value]:
            own_w, own_r, own_bias, *states = (b.create_cast(value[d], dtype) for value in (w, r, bias, *initial))
            fed = b.create_cast(x, dtype) @ b.swap_axes(own_w, 0, 1) + own_bias[:gates]

            def advance(t: Value, *old: Value) -> list[Value]:
                recurred = old[0] @ b.swap_axes(own_r, 0, 1) + own_bias[gates:]
                return self._advance(b, hidden, b.gather(fed, t), recurred, old)

            states = states or [b.full((batch, hidden), 0, dtype)] * self.state_count
            step = within_lengths(b, advance, lengths)
            return scan(b, step, states, b.full((time, batch, hidden), 0, dtype), (0, time), reverse=d == 1)

        y, *finals = zip(*(run(d) for d in range(2 if directions == 2 else 1)), strict=True)
        return [b.create_cast(result, x.dtype) for result in (b.stack(y, 1), *map(b.stack, finals))]

    def flops(self, operands: Sequence[TensorType], results: Sequence[TensorType]) -> Size:
        x, w, r = operands[:3]
        return 2 * x.shape[0] * x.shape[1] * (w.numel + r.numel)

    def lengths_and_states(self, rest: Sequence[Tensor]) -> tuple[Tensor | None, Sequence[Tensor]]:
        """Tell the lengths from the initial states."""
        if self.padded and not rest:
            raise InvalidOp("a padded recurrent layer needs the lengths")
        return (rest[0], rest[1:]) if self.padded else (None, rest)

    def _advance(self, ops: Any, hidden: Size, fed: Any, recurred: Any, states: Sequence[Any]) -> list[Any]:
        """The cell's formula, on arrays or on values: the next states, from the input's and the state's terms."""
        if self.cell == "lstm":
            admit, emit, forget, candidate = ops.split(fed + recurred, [hidden] * 4, 1)
            memory = ops.sigmoid(forget) * states[1] + ops.sigmoid(admit) * ops.tanh(candidate)
            return [ops.sigmoid(emit) * ops.tanh(memory), memory]
        if self.cell == "gru":
            own, past = (ops.split(terms, [hidden] * 3, 1) for terms in (fed, recurred))
            update, reset = ops.sigmoid(own[0] + past[0]), ops.sigmoid(own[1] + past[1])
            return [update * states[0] + (1 - update) * ops.tanh(own[2] + reset * past[2])]
        return [(ops.tanh if self.cell == "tanh" else ops.relu)(fed + recurred)]
