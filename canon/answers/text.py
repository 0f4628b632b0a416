"""A recogniser's answer."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

from canon.answers.reader import Outputs, Reader
from canon.answers.scores import are_probabilities, have_one_scale
from canon.errors import OptionError
from canon.ir.dtypes import Array, is_float
from canon.metadata import stored_lines

Lines = list[tuple[int, ...]]


class Text(Reader[Lines]):
    """Scores [lines, steps, classes], by greedy CTC. Class 0 is the blank, and a space follows the characters."""

    measure, usual_goal = "same text", 0.96

    def can_read(self, outputs: Outputs) -> bool:
        return len(outputs) == 1 and outputs[0].ndim == 3 and is_float(outputs[0].dtype) and outputs[0].shape[2] > 1

    def is_evident(self, outputs: Outputs) -> bool:
        (scores,) = outputs
        if self.metadata.get("character"):
            return scores.shape[2] - len(stored_lines(self.metadata, "character")) in (1, 2)
        blanks = scores.argmax(-1) == 0
        return are_probabilities(scores, axis=2) and 3 * int(blanks.sum()) > blanks.size

    def read(self, outputs: Outputs) -> Lines:
        lines = outputs[0].argmax(-1)
        return [tuple(best[(best != 0) & (np.diff(best, prepend=0) != 0)].tolist()) for best in lines]

    def _judged(self, outputs: Outputs) -> Lines:
        """A space before or after all characters stands for the picture's margin, and comes and goes with rounding."""
        characters = stored_lines(self.metadata, "character")
        space = len(characters) + 1 if characters else outputs[0].shape[2] - 1
        return [_stripped(line, space) for line in self.read(outputs)]

    def are_comparable(self, want: Outputs, got: Outputs) -> bool:
        return have_one_scale(want[0], got[0])

    def compare(self, want: Lines, got: Lines) -> tuple[float, float]:
        pairs = [(a, b) for a, b in itertools.zip_longest(want, got) if (a, b) != ((), ())]
        return sum(a == b for a, b in pairs), len(pairs)

    def describe(self, answer: Lines) -> list[str]:
        if not self.metadata.get("character"):
            return [f"classes {list(line)}; --metadata character=@FILE gives their characters" for line in answer]
        table = ["", *stored_lines(self.metadata, "character"), " "]
        return ["".join(table[number] for number in line) for line in answer]


def _stripped(line: tuple[int, ...], space: int) -> tuple[int, ...]:
    inked = [place for place, number in enumerate(line) if number != space]
    return line[inked[0] : inked[-1] + 1] if inked else ()


def joined(pieces: Sequence[Outputs], starts: Sequence[float]) -> list[Array]:
    """Give the scores of a whole line from those of its overlapping pieces. `starts` are in widths of a piece."""
    if not Text({}).can_read(pieces[0]):
        raise OptionError(
            "the line is too long for one run, and the outputs are no CTC scores that could be joined",
            "cut it into shorter lines",
        )
    (whole,) = pieces[0]
    for (piece,), start in zip(pieces[1:], starts[1:], strict=True):
        first = round(start * piece.shape[1])
        seam = _seam(whole[0, first:].argmax(-1), piece[0].argmax(-1))
        whole = np.concatenate([whole[:, : first + seam], piece[:, seam:]], axis=1)
    return [whole]


def _seam(left: Array, right: Array) -> int:
    """Choose the step of `right` from which it counts. `left` has the best classes of the steps that they share.

    Where both read the same on either side, no character is lost or doubled. The middle is furthest from a cut one.
    """
    shared = len(left)
    differs = left != right[:shared]

    def badness(step: int) -> tuple[int, float]:
        return int(differs[step - 1 : step + 1].sum()), abs(step - shared / 2)

    return min(range(1, shared), key=badness, default=0)
