"""Tells the sequence ops of Paddle 1.x how their rows divide into sequences.

Paddle keeps that beside each tensor, as its LoD, and hands it on from op to op. ONNX has no such thing, but two
sources of it need none: `im2sequence` makes one sequence of each image, all equally long, and a model's input is
taken to hold one sequence.
"""

from __future__ import annotations

from canon.importers.program import Block, Statement, Variable
from canon.ir.ops import LEGACY

# The slot that holds each op's sequences.
_READERS = {
    **dict.fromkeys(("lstm", "gru", "ctc_align"), "Input"),
    **dict.fromkeys(("sequence_conv", "sequence_pool", "sequence_reverse", "sequence_softmax"), "X"),
    "crf_decoding": "Emission",
}
_FED, _RAGGED = object(), object()


def mark_sequences(block: Block) -> None:
    """Give each sequence op the operand `Images`, or the attribute `one_sequence`, or neither if neither holds."""
    sources: dict[Variable, object] = dict.fromkeys(block.arguments, _FED)
    for statement in block.statements:
        kind = statement.op.removeprefix(LEGACY)
        slots = dict(statement.reads)
        if kind in _READERS:
            source = sources.get(slots.get(_READERS[kind]), _RAGGED)
            _mark(statement, source)
            if source is not _FED and kind in ("ctc_align", "sequence_pool"):
                source = _RAGGED
        elif kind == "im2sequence":
            source = slots.get("X", _RAGGED)
        elif found := {sources[variable] for _, variable in statement.reads if variable in sources}:
            joins_batches = kind == "concat" and not statement.attributes.get("axis")
            source = found.pop() if len(found) == 1 and not joins_batches else _RAGGED
        else:
            continue
        sources |= {variable: source for _, variable in statement.writes}


def _mark(statement: Statement, source: object) -> None:
    if source is _FED:
        statement.attributes["one_sequence"] = True
    elif source is not _RAGGED:
        statement.reads.append(("Images", source))
