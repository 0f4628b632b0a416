"""Finding the best sequences of tags or tokens."""

from __future__ import annotations

from canon.builder import Builder
from canon.handlers.paddle.lod import sequences_of
from canon.ir import sizes
from canon.ir.dtypes import INT64
from canon.ir.graph import Value
from canon.ir.sizes import Size
from canon.primitives.ragged import places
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
    return b.gather_elements(ids, _trace_back(b, b.create_cast(parents, INT64), last, steps), 2)


def _best_paths(
    b: Builder, emissions: Value, transition: Value, ends: tuple[Value, Value] | None, lengths: Value, steps: Size
) -> tuple[Value, Value]:
    """Viterbi's algorithm. `ends` scores the first and the last tag. A path is zero past its length."""
    batch, time, tags = emissions.shape
    lengths = b.reshape(b.create_cast(lengths, INT64), (batch, 1))

    def step(t: Value, scores: Value) -> list[Value]:
        moves, alive = b.unsqueeze(scores, [2]) + transition, t < lengths
        best = b.reduce("max", moves, [1]) + b.gather(emissions, t, 1)
        # A sequence that has ended stays at its tag.
        return [b.where(alive, b.arg_reduce("max", moves, 1), b.arange(tags)), b.where(alive, best, scores)]

    first = emissions[:, 0] if ends is None else emissions[:, 0] + ends[0]
    parents, scores = scan(b, step, [first], b.full((time, batch, tags), 0, INT64), (1, steps))
    if ends is not None:
        scores = b.where(lengths > 0, scores + ends[1], scores)
    path = _trace_back(b, parents, b.arg_reduce("max", scores, 1, keepdims=True), steps)
    return b.reduce("max", scores, [1]), b.where(b.arange(steps) < lengths, b.swap_axes(b.squeeze(path, [2]), 0, 1), 0)


@handler(
    "pd_op.viterbi_decode",
    legacy("viterbi_decode", potentials="Input", lengths="Length", outputs=("Scores", "Path")),
)
def viterbi_decode(
    b: Builder, potentials: Value, transition: Value, lengths: Value, *, include_bos_eos_tag: bool = True
) -> tuple[Value, Value]:
    """The paths are as long as the longest sequence."""
    (longest,) = b.integers(b.reduce("max", lengths))
    ends = (transition[-1], transition[-2]) if include_bos_eos_tag else None
    return _best_paths(b, potentials, transition, ends, lengths, longest)


@handler("pd_op.crf_decoding", legacy("crf_decoding", outputs=("ViterbiPath",)))
def crf_decoding(
    b: Builder,
    emission: Value,
    transition: Value,
    label: Value | None,
    length: Value | None,
    images: Value | None,
    lod: Value | None,
    *,
    one_sequence: bool = False,
) -> Value:
    """Give the best paths, or with labels, 1 wherever they agree. Without lengths, steps are rows."""
    if length is None:
        sequences = sequences_of(b, emission, images, lod, one_sequence)
        labels = None if label is None else sequences.to_batch(label)
        paths = crf_decoding(b, sequences.to_batch(emission), transition, labels, sequences.lengths(), None, None)
        return sequences.to_rows(paths)[:, None]
    steps, lengths = emission.shape[1], _column(b, length)
    _, path = _best_paths(b, emission, transition[2:], (transition[0], transition[1]), lengths, steps)
    if label is None:
        return path
    return b.create_cast(b.equal(path, b.reshape(label, path.shape)) & (b.arange(steps) < lengths), INT64)


@handler("pd_op.ctc_align", legacy("ctc_align", tokens="Input", outputs=("Output", "OutputLength")))
def ctc_align(
    b: Builder,
    tokens: Value,
    input_length: Value | None,
    images: Value | None,
    lod: Value | None,
    *,
    one_sequence: bool = False,
    blank: int = 0,
    merge_repeated: bool = True,
    padding_value: int = 0,
) -> tuple[Value, Value | None]:
    """Drop blanks and repeats, and move what is left to the front of each row.

    Without lengths, tokens are rows, and so is what is left of the whole batch. If that is nothing, it is [[-1]].
    """
    if input_length is None:
        tokens = sequences_of(b, tokens, images, lod, one_sequence).to_batch(b.flatten(tokens), blank)
    steps = tokens.shape[1]
    kept = ~b.equal(tokens, blank)
    if merge_repeated:
        kept = kept & ~b.equal(tokens, b.pad(tokens, {1: (1, 0)}, -1)[:, :steps])
    if input_length is None:
        left = b.gather_nd(tokens, places(b, kept))
        return b.pad(left, {0: (0, 1)}, -1)[: sizes.maximum(left.shape[0], 1), None], None
    times = b.arange(steps)
    kept = kept & (times < _column(b, input_length))
    counts = b.reduce("sum", b.create_cast(kept, INT64), [1], keepdims=True)
    _, order = b.top_k(b.where(kept, times, times + steps), steps, largest=False)
    aligned = b.where(times < counts, b.gather_elements(tokens, order, 1), padding_value)
    return aligned, b.create_cast(counts, tokens.dtype)


def _column(b: Builder, lengths: Value) -> Value:
    return b.reshape(b.create_cast(lengths, INT64), (-1, 1))
