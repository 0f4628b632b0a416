"""Recurrent layers for a target that has only some of their forms."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from canon.builder import Builder
from canon.ir.dtypes import INT64
from canon.ir.graph import Node, Value
from canon.legalization.bridging import bridging
from canon.patterns.rewriting import NO_MATCH, Declined, Replacement
from canon.primitives.base import as_tuple
from canon.primitives.recurrent import Recurrent


@bridging(Recurrent)
def one_direction_at_a_time(b: Builder, node: Node[Recurrent]) -> Replacement:
    """The backward direction is the forward one on reversed sequences."""
    x, *operands = node.inputs
    if operands[0].shape[0] == 1:
        return NO_MATCH
    lengths = operands[3] if node.op.padded else None

    def reverse(steps: Value) -> Value:
        """Time is the first axis, and the batch the last but one. Padding stays where it is."""
        if lengths is None:
            return steps[::-1]
        time, ends = b.arange(x.shape[0])[:, None], b.create_cast(lengths, INT64)
        return b.reshape(at_times(b, steps, b.where(time < ends, ends - 1 - time, time)), steps.shape)

    def direction(d: int) -> list[Value]:
        return [operand if operand is lengths else operand[d : d + 1] for operand in operands]

    forward = as_tuple(b.create_base_op(node.op, [x, *direction(0)]))
    backward = as_tuple(b.create_base_op(node.op, [reverse(x), *direction(1)]))
    finals = [b.concat(pair, 0) for pair in zip(forward[1:], backward[1:], strict=True)]
    return [b.concat([forward[0], reverse(backward[0])], 1), *finals]


@bridging(Recurrent)
def without_lengths(b: Builder, node: Node[Recurrent]) -> Replacement:
    """One direction -> a plain layer over every step. Its output is masked, and gives the final state too."""
    op, (x, w, r, bias, *rest), (_, final, *memory) = node.op, node.inputs, node.outputs
    if w.shape[0] != 1 or any(state.is_used for state in memory) or not (op.padded or final.is_used):
        return NO_MATCH
    lengths, initial = op.lengths_and_states(rest)
    y, *_ = as_tuple(b.create_base_op(Recurrent, [x, w, r, bias, *initial], cell=op.cell))
    unread = [None] * len(memory)
    if lengths is None:
        return [y, y[-1], *unread]
    ends = b.minimum(b.create_cast(lengths, INT64), x.shape[0])[None, :]
    state = b.where(ends[..., None] > 0, at_times(b, y, b.maximum(ends - 1, 0)), initial[0] if initial else 0)
    return [b.where(b.arange(x.shape[0])[:, None, None, None] < ends[..., None], y, 0), state, *unread]


def at_times(b: Builder, steps: Value, times: Value) -> Value:
    """Give [n, batch, width] for times [n, batch]. Whole rows are gathered several times faster than elements."""
    batch, width = steps.shape[-2:]
    return b.gather(b.reshape(steps, [steps.shape[0] * batch, width]), times * batch + b.arange(batch))


@bridging(Recurrent)
def unrolled_steps(b: Builder, node: Node[Recurrent]) -> Replacement:
    """A layer over a fixed number of steps -> the cell's formula, once for each."""
    if not isinstance(node.inputs[0].shape[0], int):
        return Declined("its steps can be unrolled only if their number is fixed")
    return node.op.in_steps(b, _unrolled_scan, *node.inputs)


def _unrolled_scan(
    b: Builder,
    step: Callable[..., Sequence[Value]],
    carried: Sequence[Value],
    blank: Value,
    times: tuple[int, int],
    *,
    reverse: bool,
) -> list[Value]:
    order = sorted(range(*times), reverse=reverse)

    def advance(number: int) -> Value:
        nonlocal carried
        row, *carried = step(b.scalar(order[number], INT64), *carried)
        return row

    rows = b.unroll(len(order), advance)
    return [b.stack(rows[::-1] if reverse else rows) if rows else blank, *carried]
