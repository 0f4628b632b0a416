"""Finding the best sequences of tags or tokens."""

from __future__ import annotations

from canon.builder import Builder
from canon.ir.dtypes import INT64
from canon.ir.graph import Value
from canon.ir.sizes import Size
from canon.primitives.recurrent import scan
from canon.registry import handler, legacy


def _trace_back(b: Builder, parents: Value, last: Value, steps: Size) -> Value:
    """Follow parents[time, batch, choice] back from last[batch, path]. Give each path's choice at each time."""

    def step(t: Value, choice: Value) -> list[Value]:
        return [choice, b.gather_elements(b.gather(parents, t), choice, 1)]

    return scan(b, step, [last], b.full((steps, *last.shape), 0, INT64), (0, steps), reverse=True)[0]


@handler("pd_op.gather_tree", legacy("gather_tree"))
def gather_tree(b: Builder, ids: Value, parents: Value) -> Value:
    steps, batch, beams = ids.shape
    last = b.expand(b.arange(beams), (batch, beams))
    return b.gather_elements(ids, _trace_back(b, b.cast(parents, INT64), last, steps), 2)


@handler(
    "pd_op.viterbi_decode",
    legacy("viterbi_decode", potentials="Input", lengths="Length", outputs=("Scores", "Path")),
)
def viterbi_decode(
    b: Builder, potentials: Value, transition: Value, lengths: Value, *, include_bos_eos_tag: bool = True
) -> tuple[Value, Value]:
    """The paths are as long as the longest sequence, and zero past their own."""
    batch, time, tags = potentials.shape
    (longest,) = b.integers(b.reduce("max", lengths))
    lengths = b.reshape(b.cast(lengths, INT64), (batch, 1))

    def step(t: Value, scores: Value) -> list[Value]:
        moves, alive = b.unsqueeze(scores, [2]) + transition, t < lengths
        best = b.reduce("max", moves, [1]) + b.gather(potentials, t, 1)
        # A sequence that has ended stays at its tag.
        return [b.where(alive, b.arg_reduce("max", moves, 1), b.arange(tags)), b.where(alive, best, scores)]

    # The last row scores the first tag, and the row before it the last tag.
    first = potentials[:, 0] + transition[-1] if include_bos_eos_tag else potentials[:, 0]
    parents, scores = scan(b, step, [first], b.full((time, batch, tags), 0, INT64), (1, longest))
    if include_bos_eos_tag:
        scores = b.where(lengths > 0, scores + transition[-2], scores)
    times = b.arange(longest)
    path = _trace_back(b, parents, b.arg_reduce("max", scores, 1, keepdims=True), longest)
    return b.reduce("max", scores, [1]), b.where(times < lengths, b.swap_axes(b.squeeze(path, [2]), 0, 1), 0)
