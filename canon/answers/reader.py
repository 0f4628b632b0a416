"""What every kind of answer has."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np

from canon.ir.dtypes import Array
from canon.metadata import stored_lines
from canon.pictures.frame import Framing

Outputs = Sequence[Array]
# Where the picture lay for the model, and where for what is judged.
Framings = tuple[Framing, Framing]
Answer = TypeVar("Answer")


@dataclass(frozen=True)
class Agreement:
    name: str
    # From 0 to 1.
    value: float
    # How many lines, boxes or pixels it rests on. With none, neither answer holds anything.
    weight: float = 1

    def __str__(self) -> str:
        return f"{self.value:.1%} ({self.name})" if self.weight else f"nothing found to compare ({self.name})"


def pooled(agreements: Iterable[Agreement]) -> Agreement:
    """Join the agreements on one or more samples."""
    parts = list(agreements)
    return _share(parts[0].name, sum(p.value * p.weight for p in parts), sum(p.weight for p in parts))


def _share(name: str, agreeing: float, count: float) -> Agreement:
    return Agreement(name, float(agreeing / count) if count else 1.0, float(count))


class Reader(Generic[Answer]):
    """One kind of answer."""

    measure: ClassVar[str]
    # The agreement that a file of less precision is held to, unless its user says otherwise.
    usual_goal: ClassVar[float]

    def __init__(self, metadata: Mapping[str, str]) -> None:
        self.metadata = metadata
        self.names = stored_lines(metadata, "labels")

    def can_read(self, outputs: Outputs) -> bool:
        """Tell whether outputs of these shapes can be read so."""
        raise NotImplementedError

    def is_evident(self, outputs: Outputs) -> bool:
        """Tell whether outputs that fit are of this kind, though nothing says so."""
        return True

    def read(self, outputs: Outputs) -> Answer:
        raise NotImplementedError

    def are_comparable(self, want: Outputs, got: Outputs) -> bool:
        """Tell whether outputs that both fit are alike in what their answers do not show."""
        return True

    def compare(self, want: Answer, got: Answer) -> tuple[float, float]:
        """Give how many things agree, and of how many. What is empty on both sides does not count."""
        raise NotImplementedError

    def compare_on_picture(self, want: Answer, got: Answer, frames: Framings) -> tuple[float, float]:
        """`compare`, for one picture that each side prepared in its own way. A fixed batch holds copies of it."""
        return self.compare(want[:1], got[:1])  # type: ignore[index]

    def describe(self, answer: Answer) -> list[str]:
        raise NotImplementedError

    def as_data(self, outputs: Outputs) -> dict[str, Any]:
        """Give the answer for one picture or text, with its `kind`. A fixed batch holds copies, which are left out."""
        raise NotImplementedError

    def agreement(
        self,
        want: Outputs,
        got: Outputs,
        got_metadata: Mapping[str, str] | None = None,
        frames: Framings | None = None,
        *,
        is_one_picture: bool = True,
    ) -> Agreement:
        """`got_metadata` is for outputs in another form, as from a file that was made with another `--nms`.

        Without `is_one_picture`, the frames are those of a batch that was given as arrays.
        """
        if not self.can_read(want):
            return Agreement(self.measure, 1.0, weight=0)
        ours, theirs = self._sides(self.metadata if got_metadata is None else got_metadata, frames)
        if not theirs.can_read(got):
            return Agreement(self.measure, 0.0)
        answers = ours._judged(want), theirs._judged(got)
        if frames and is_one_picture:
            agreeing, count = ours.compare_on_picture(*answers, (ours._framed(frames[0]), theirs._framed(frames[1])))
        else:
            agreeing, count = ours.compare(*answers)
        if _are_finite(want) != _are_finite(got):
            return Agreement(self.measure, 0.0, max(float(count), 1))
        return _share(self.measure, agreeing if self.are_comparable(want, got) else 0, count)

    def _sides(self, got_metadata: Mapping[str, str], frames: Framings | None) -> tuple[Reader[Answer], Reader[Answer]]:
        """Give a reader for what is wanted, and one for what is judged."""
        return self, self

    def _framed(self, frame: Framing) -> Framing:
        """Tell where the picture lies in a judged answer."""
        return frame

    def _judged(self, outputs: Outputs) -> Answer:
        """Give as much of the answer as must agree."""
        return self.read(outputs)

    def label(self, number: int) -> str:
        return self.names[number] if 0 <= number < len(self.names) else f"class {number}"

    def class_data(self, number: int) -> dict[str, Any]:
        return {"class": number, "label": self.label(number)}


def _are_finite(outputs: Outputs) -> bool:
    return all(np.isfinite(array).all() for array in outputs)
