"""An OCR pipeline's answer."""

from __future__ import annotations

from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np

from canon.answers.boxes import SCORE_GAP
from canon.answers.decoding import box_data, text_of
from canon.answers.reader import Framings, Outputs, Reader
from canon.ir.dtypes import UINT8, Array

# What a line counts for if only its spaces differ. Those come and go when its box moves by one pixel.
_BUT_FOR_SPACES = 0.9


class Line(NamedTuple):
    text: str
    corners: Array
    score: float


class Page(Reader[list[Line]]):
    """The outputs `text`, `boxes` and `scores`."""

    measure, usual_goal = "same lines", 0.96

    def can_read(self, outputs: Outputs) -> bool:
        return [array.ndim for array in outputs] == [2, 3, 1] and outputs[0].dtype == UINT8

    def read(self, outputs: Outputs) -> list[Line]:
        rows = zip(*outputs, strict=True)
        return [Line(text_of(text), box, score) for text, box, score in rows]

    def compare(self, want: list[Line], got: list[Line]) -> tuple[float, float]:
        """Two lines are the same if they have one text, lie in one place, and are nearly as sure."""
        free = defaultdict(list)
        for line in got:
            free[_letters(line)].append(line)
        same = 0.0
        for line in want:
            alike = free[_letters(line)]
            if (place := next((i for i, other in enumerate(alike) if _is_near(line, other)), None)) is not None:
                same += 1 if alike.pop(place).text.strip() == line.text.strip() else _BUT_FOR_SPACES
        return same, max(len(want), len(got))

    def compare_on_picture(self, want: list[Line], got: list[Line], frames: Framings) -> tuple[float, float]:
        return self.compare(want, got)

    def describe(self, answer: list[Line]) -> list[str]:
        return [line.text for line in answer] or ["no text was found"]

    def as_data(self, outputs: Outputs) -> dict[str, Any]:
        lines = [{"text": text, "score": score, **box_data(corners)} for text, corners, score in self.read(outputs)]
        return {"kind": "page", "lines": lines}


def _letters(line: Line) -> str:
    return "".join(line.text.split())


def _is_near(want: Line, got: Line) -> bool:
    """Each corner may be off by half the line's thickness. At 45 degrees, either of two may come first."""
    thickness = np.linalg.norm(want.corners[[1, 3]] - want.corners[0], axis=1).min()
    distances = np.linalg.norm(want.corners[:, None] - got.corners, axis=2).min(1)
    return bool(distances.max() <= thickness / 2 + 1 and abs(want.score - got.score) <= SCORE_GAP)
