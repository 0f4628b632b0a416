"""A recogniser reads from the left. Unicode's bidirectional algorithm (UAX #9) gives the order of Arabic or Hebrew.

The comments name its rules. Like PaddleX, this leaves out those for explicit embeddings and for pairs of brackets.
"""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress

from canon.builder import Builder
from canon.ir.dtypes import FLOAT32, INT32, INT64
from canon.ir.graph import Value
from canon.postprocessing.spelling import flagged_last

# The types of characters: the strong ones, then the numbers, then the others.
_L, _R, _AL, _EN, _AN, _ES, _CS, _ET, _NEUTRAL, _NSM = range(10)
_TYPES = {"L": _L, "R": _R, "AL": _AL, "EN": _EN, "AN": _AN, "ES": _ES, "CS": _CS, "ET": _ET, "NSM": _NSM, "BN": _NSM}
# The name of a character's mirror image has the other word of a pair.
_PAIRS = {
    "LEFT": "RIGHT",
    "LESS-THAN": "GREATER-THAN",
    "SUBSET": "SUPERSET",
    "ELEMENT OF": "CONTAINS AS MEMBER",
    "TILDE OPERATOR": "REVERSED TILDE",
    "DIVISION SLASH": "REVERSE SOLIDUS OPERATOR",
}
_OPPOSITES = _PAIRS | {second: first for first, second in _PAIRS.items()}


def has_right_to_left(pieces: Sequence[str]) -> bool:
    return any(_type_of(piece) in (_R, _AL) for piece in pieces)


def in_reading_order(b: Builder, numbers: Value, pieces: Sequence[str]) -> tuple[Value, list[str]]:
    """Each row of int32[lines, steps] names pieces, and ends in empty ones. Give new numbers, and their pieces."""
    types = b.gather(b.create_const([_type_of(piece) for piece in pieces], FLOAT32), numbers)
    is_mark = b.gather(b.create_const([_is_mark(piece) for piece in pieces], FLOAT32), numbers) > 0
    levels = _levels(b, types)
    # L4
    numbers = numbers + b.create_cast(b.equal(levels, 1), INT32) * len(pieces)
    return b.gather_elements(numbers, _order(b, levels, is_mark), 1), [*pieces, *map(_mirrored, pieces)]


def _levels(b: Builder, types: Value) -> Value:
    """Give 1 for what runs from the right, 2 for what runs from the left within such text, and else 0."""
    # P2 and P3
    base = b.minimum(_next(b, types, types <= _AL, types[:, :1] * 0)[:, :1], _R)
    types = _without_weak_types(b, types, base)
    # N1 and N2
    is_firm, sides = types <= _AN, b.minimum(types, _R)
    before, after = _last(b, sides, is_firm, base), _next(b, sides, is_firm, base)
    types = b.where(is_firm, types, b.where(b.equal(before, after), before, base))
    # I1 and I2
    return b.where(types >= _EN, 2, b.where(b.equal(types, _R), 1, 2 * base))


def _without_weak_types(b: Builder, types: Value, base: Value) -> Value:
    # W1 and W2
    types = _last(b, types, types < _NSM, base)
    strong = _last(b, types, types <= _AL, base)
    types = b.where(b.equal(types, _EN) & b.equal(strong, _AL), _AN, types)
    # W3 and W4
    types = b.where(b.equal(types, _AL), _R, types)
    before, after = _previous(b, types), b.pad(types, {1: (0, 1)})[:, 1:]
    joins_european = b.equal(before, _EN) & (b.equal(types, _ES) | b.equal(types, _CS))
    joins_arabic = b.equal(before, _AN) & b.equal(types, _CS)
    types = b.where((joins_european | joins_arabic) & b.equal(before, after), before, types)
    # W5
    is_other = ~b.equal(types, _ET)
    is_at_number = b.equal(_last(b, types, is_other, base), _EN) | b.equal(_next(b, types, is_other, base), _EN)
    types = b.where(is_at_number, _EN, types)
    # W7
    return b.where(b.equal(types, _EN) & b.equal(strong, _L), _L, types)


def _order(b: Builder, levels: Value, is_mark: Value) -> Value:
    """L2 and L3. A run above level 0 is reversed in blocks: a stretch of level 2, or a letter with its marks."""
    earlier = _previous(b, levels)
    is_in_run = (levels > 0) & (earlier > 0)
    is_in_block = is_in_run & (is_mark | (levels + earlier > 3))
    blocks = b.cumsum(b.create_cast(~is_in_block, FLOAT32), 1)
    ends_run = b.pad(b.create_cast(is_in_run, FLOAT32), {1: (0, 1)})[:, 1:] < 1
    first, last = _last(b, blocks, ~is_in_run, blocks[:, :1]), _next(b, blocks, ends_run, blocks[:, :1])
    return b.top_k(first + last - blocks, levels.shape[1], largest=False)[1]


def _previous(b: Builder, rows: Value) -> Value:
    return b.pad(rows, {1: (1, 0)})[:, :-1]


def _last(b: Builder, rows: Value, flags: Value, otherwise: Value) -> Value:
    """Give for each step the latest flagged element up to it. `otherwise` is [lines, 1]."""
    flagged = b.concat([otherwise, b.gather_elements(rows, flagged_last(b, ~flags), 1)], 1)
    return b.gather_elements(flagged, b.create_cast(b.cumsum(b.create_cast(flags, FLOAT32), 1), INT64), 1)


def _next(b: Builder, rows: Value, flags: Value, otherwise: Value) -> Value:
    return _last(b, rows[:, ::-1], b.create_cast(flags, FLOAT32)[:, ::-1] > 0, otherwise)[:, ::-1]


def _type_of(piece: str) -> int:
    return _TYPES.get(unicodedata.bidirectional(piece[0]), _NEUTRAL) if piece else _NEUTRAL


def _is_mark(piece: str) -> bool:
    return bool(piece) and unicodedata.category(piece[0]).startswith("M")


def _mirrored(piece: str) -> str:
    if len(piece) == 1 and unicodedata.mirrored(piece):
        with suppress(KeyError):
            name = re.sub("|".join(_OPPOSITES), lambda word: _OPPOSITES[word[0]], unicodedata.name(piece))
            return unicodedata.lookup(name)
    return piece
