"""Tells the sequence ops of Paddle 1.x how their rows divide into sequences.

Paddle keeps that beside each tensor, as its LoD, and hands it on from op to op. ONNX has no such thing, so each LoD is
traced to its source: `im2sequence` makes one sequence of each image, all equally long; `sequence_unpad` and
`lod_reset` are given lengths; and a model's input is taken to hold one sequence.
"""

from __future__ import annotations

from collections.abc import Container, Mapping
from enum import Enum, auto
from typing import TypeAlias

from canon.importers.paddle.program import Block, Statement, Variable
from canon.ir.ops import LEGACY

# The slot that holds each op's sequences.
_READERS = {
    **dict.fromkeys(("lstm", "gru", "ctc_align"), "Input"),
    **dict.fromkeys(("sequence_conv", "sequence_pad", "sequence_pool", "sequence_reverse", "sequence_softmax"), "X"),
    **dict.fromkeys(("fusion_gru", "fusion_lstm", "fusion_seqconv_eltadd_relu", "row_conv"), "X"),
    "crf_decoding": "Emission",
}
# These take the boxes of one image. They are given any lengths that their boxes have, and so refuse them.
_ONE_IMAGE = {"multiclass_nms": "BBoxes", "multiclass_nms2": "BBoxes", "collect_fpn_proposals": "MultiLevelRois"}
_IMAGES, _LOD = "Images", "LoD"


class _Implicit(Enum):
    ONE_SEQUENCE = auto()
    UNKNOWN = auto()


# Otherwise it is the operand that tells a reader of the sequences: its slot and its variable.
_Source: TypeAlias = _Implicit | tuple[str, Variable]


def mark_sequences(block: Block, with_lod: Container[Variable] = ()) -> None:
    """Give each sequence op the operand `Images` or `LoD`, or the attribute `one_sequence`, or nothing if none holds.

    `with_lod` holds the variables that may have a LoD. Any other that `lod_reset` reads holds offsets.
    """
    kinds = {statement.op.removeprefix(LEGACY) for statement in block.statements}
    if kinds.isdisjoint([*_READERS, *_ONE_IMAGE, "lod_reset"]):
        return
    sources: dict[Variable, _Source] = dict.fromkeys(block.arguments, _Implicit.ONE_SEQUENCE)
    for statement in block.statements:
        kind = statement.op.removeprefix(LEGACY)
        if kind in _ONE_IMAGE:
            boxes = _source_at(statement, _ONE_IMAGE[kind], sources)
            if isinstance(boxes, tuple) and boxes[0] == _LOD:
                statement.reads.append(boxes)
        if kind in _READERS:
            source = _mark(statement, kind, _source_at(statement, _READERS[kind], sources))
        elif kind == "lod_reset":
            source = _reset(statement, sources, with_lod)
        else:
            source = _passed_on(statement, kind, sources)
        if source is not None:
            sources |= {variable: source for _, variable in statement.writes}


def _source_at(statement: Statement, slot: str, sources: Mapping[Variable, _Source]) -> _Source:
    return sources.get(dict(statement.reads).get(slot), _Implicit.UNKNOWN)


def _mark(statement: Statement, kind: str, source: _Source) -> _Source | None:
    """Tell a sequence op of its source, and give that of its results."""
    if source is _Implicit.ONE_SEQUENCE:
        statement.attributes["one_sequence"] = True
    elif isinstance(source, tuple):
        statement.reads.append(source)
        if kind in ("ctc_align", "sequence_pad", "sequence_pool"):
            return _Implicit.UNKNOWN
    return source


def _reset(statement: Statement, sources: Mapping[Variable, _Source], with_lod: Container[Variable]) -> _Source | None:
    model = dict(statement.reads).get("Y")
    if model in with_lod:
        return _source_at(statement, "Y", sources)
    if model is None and len(statement.attributes.get("target_lod", ())) == 2:
        return _Implicit.ONE_SEQUENCE
    lengths = (_LOD, statement.origin)
    statement.writes.append((_LOD, lengths))
    return _LOD, lengths


def _passed_on(statement: Statement, kind: str, sources: Mapping[Variable, _Source]) -> _Source | None:
    slots = dict(statement.reads)
    if kind == "im2sequence":
        return _IMAGES, slots.get("X")
    if kind == "sequence_unpad":
        return _LOD, slots.get("Length")
    if "elementwise_" in kind and isinstance(first := _source_at(statement, "X", sources), tuple):
        return first
    if not (found := {sources[variable] for _, variable in statement.reads if variable in sources}):
        return None
    joins_batches = kind == "concat" and not statement.attributes.get("axis")
    return found.pop() if len(found) == 1 and not joins_batches else _Implicit.UNKNOWN
