"""An OCR pipeline's answer."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

from canon.answers.reader import Framings, Outputs, Reader
from canon.ir.dtypes import UINT8, Array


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
        return [Line(text.tobytes().rstrip(b"\0").decode(errors="replace"), box, score) for text, box, score in rows]

    def compare(self, want: list[Line], got: list[Line]) -> tuple[float, float]:
        wanted, found = (Counter(line.text.strip() for line in lines) for lines in (want, got))
        return (wanted & found).total(), max(len(want), len(got))

    def compare_on_picture(self, want: list[Line], got: list[Line], frames: Framings) -> tuple[float, float]:
        return self.compare(want, got)

    def describe(self, answer: list[Line]) -> list[str]:
        return [line.text for line in answer] or ["no text was found"]
