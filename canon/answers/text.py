"""A recogniser's answer."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from canon.answers.decoding import Decoding, Parts, text_of
from canon.answers.reader import Outputs
from canon.answers.scores import are_probabilities, have_one_scale
from canon.builder import Builder
from canon.errors import OptionError
from canon.ir.dtypes import FLOAT32, Array
from canon.ir.types import TensorType
from canon.metadata import stored_lines
from canon.postprocessing.ctc import best_of, seam
from canon.postprocessing.text import Ctc
from canon.primitives.interpreter import Schedule

# Without a list of characters, a line has its classes.
Line = str | tuple[int, ...]


class Text(Decoding[list[Line]]):
    measure, usual_goal = "same text", 0.96

    def is_evident(self, outputs: Outputs) -> bool:
        (scores,) = outputs
        if self.metadata.get("character"):
            return scores.shape[2] - len(stored_lines(self.metadata, "character")) in (1, 2)
        blanks = scores.argmax(-1) == 0
        return are_probabilities(scores, axis=2) and 3 * int(blanks.sum()) > blanks.size

    def answer_of(self, parts: Parts) -> list[Line]:
        if "text" in parts:
            return [text_of(row) for row in parts["text"]]
        return [tuple(row[row != 0].tolist()) for row in parts["classes"]]

    def _judged(self, outputs: Outputs) -> list[Line]:
        """A space before or after all characters stands for the picture's margin, and comes and goes with rounding."""
        return [_stripped(line, outputs[0].shape[-1] - 1) for line in self.read(outputs)]

    def are_comparable(self, want: Outputs, got: Outputs) -> bool:
        return have_one_scale(want[0], got[0])

    def compare(self, want: list[Line], got: list[Line]) -> tuple[float, float]:
        pairs = [(a, b) for a, b in itertools.zip_longest(want, got) if a or b or None in (a, b)]
        return sum(a == b for a, b in pairs), len(pairs)

    def describe(self, answer: list[Line]) -> list[str]:
        hint = "--metadata character=@FILE gives their characters"
        return [line if isinstance(line, str) else f"classes {list(line)}; {hint}" for line in answer]

    def as_data(self, outputs: Outputs) -> dict[str, Any]:
        parts = self.parts(outputs, in_picture=True)
        line = self.answer_of(parts)[0]
        spelt = {"text": line} if isinstance(line, str) else {"text": None, "classes": line}
        return {"kind": "text", **spelt, "score": parts["scores"][0]}


def _stripped(line: Line, space: int) -> Line:
    if isinstance(line, str):
        return line.strip(" ")
    inked = [place for place, number in enumerate(line) if number != space]
    return line[inked[0] : inked[-1] + 1] if inked else ()


def joined(pieces: Sequence[Outputs], starts: Sequence[float]) -> list[Array]:
    """Give the scores of a whole line from those of its overlapping pieces. `starts` are in widths of a piece."""
    if not Ctc().operands(list(map(TensorType.of, pieces[0])), {}):
        raise OptionError(
            "the line is too long for one run, and the outputs are no CTC scores that could be joined",
            "cut it into shorter lines, or convert without --with-postprocessing",
        )
    (whole,) = pieces[0]
    for (piece,), start in zip(pieces[1:], starts[1:], strict=True):
        first = round(start * piece.shape[1])
        (cut,) = _seaming().run([whole[0, first:].astype(FLOAT32), piece[0].astype(FLOAT32)])
        whole = np.concatenate([whole[:, : first + cut.item()], piece[:, cut.item() :]], axis=1)
    return [whole]


@functools.cache
def _seaming() -> Schedule:
    """From the scores of the steps that two pieces share, and from those of the second piece, to their seam."""
    with Builder() as b:
        left, right = (best_of(b, b.input(name, FLOAT32, [None, None])).classes for name in ("left", "right"))
        b.output("cut", b.size_tensor([seam(b, left, right, 0)]))
    b.graph.remove_dead()
    return Schedule(b.graph)
