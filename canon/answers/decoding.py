"""Answers that a decoder gives, whether that runs on the interpreter or lies in the file."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import Any, TypeAlias, TypeVar

import numpy as np

from canon.answers.reader import Answer, Framings, Outputs, Reader
from canon.ir.dtypes import Array
from canon.ir.types import TensorType
from canon.pictures.frame import Framing
from canon.pictures.preprocessing import Preprocessing
from canon.postprocessing.decoder import Nms
from canon.postprocessing.running import decoded, placed
from canon.postprocessing.stored import AnyDecoder, Decoded

Parts: TypeAlias = Mapping[str, Array]
Self = TypeVar("Self", bound="Decoding")  # type: ignore[type-arg]


class Decoding(Reader[Answer]):
    """A subclass describes and compares. The decoder does all the rest."""

    def __init__(self, metadata: Mapping[str, str], decoder: AnyDecoder, frame: Framing | None = None) -> None:
        super().__init__(metadata)
        self.decoder, self.frame, self.inside = decoder, frame, Decoded.stored_in(metadata)
        told = (Preprocessing.stored_in(metadata) or Preprocessing()).threshold
        # The least score of a box or a point that is shown.
        self.shown_from = 0.5 if told is None else told

    @property
    def least_score(self) -> float:
        """A box below this score does not matter."""
        return 0

    def can_read(self, outputs: Outputs) -> bool:
        types = list(map(TensorType.of, outputs))
        if self.inside:
            return self.inside.decoder == self.decoder and self.inside.fits(types)
        return bool(self.decoder.operands(types, self.metadata))

    def read(self, outputs: Outputs) -> Answer:
        return self.answer_of(self.parts(outputs, in_picture=True))

    def answer_of(self, parts: Parts) -> Answer:
        raise NotImplementedError

    def parts(self, outputs: Outputs, *, in_picture: bool, nms: Nms | None = None) -> Parts:
        """Without a frame, a side of the input counts as 1."""
        in_picture = in_picture and self.frame is not None and self.decoder.has_places
        frame = self.frame or Framing.whole((1, 1))
        if self.inside is None:
            nms = Nms(least_score=self.least_score) if nms is None else nms
            return decoded(self.decoder, self.metadata, outputs, frame, nms, in_picture=in_picture)
        parts = dict(zip(self.inside.parts, outputs, strict=True))
        return placed(self.decoder, parts, frame) if in_picture and not self.inside.in_picture else parts

    def _sides(self, got_metadata: Mapping[str, str], frames: Framings | None) -> tuple[Reader[Answer], Reader[Answer]]:
        """Both spell with one list of characters, since either may come without it."""
        ours, theirs = frames or (self.frame, self.frame)
        listed = {key: source[key] for source in (got_metadata, self.metadata) for key in source.keys() & {"character"}}
        return self._twin({**self.metadata, **listed}, ours), self._twin({**got_metadata, **listed}, theirs)

    def at(self: Self, frame: Framing | None) -> Self:
        return self._twin(self.metadata, frame)

    def _twin(self: Self, metadata: Mapping[str, str], frame: Framing | None) -> Self:
        twin = copy.copy(self)
        twin.metadata, twin.frame, twin.inside = metadata, frame, Decoded.stored_in(metadata)
        return twin

    def _framed(self, frame: Framing) -> Framing:
        return Framing.whole(frame.picture_size) if self.inside and self.inside.in_picture else frame


def text_of(row: Array) -> str:
    return row.astype(np.uint8).tobytes().rstrip(b"\0").decode(errors="replace")


def by_image(rows: Array, counts: Array) -> list[Array]:
    """Rows past the counts are padding."""
    return np.split(rows, np.cumsum(counts))[:-1]


def box_data(corners: Array) -> dict[str, Any]:
    """Give a box by its two corners; or by four, and the upright box around them."""
    points = corners.reshape(-1, 2)
    if len(points) == 2:
        return {"box": points.ravel()}
    return {"box": [*points.min(0), *points.max(0)], "corners": points}


def whole_numbers(numbers: Array) -> str:
    """Adding 0 turns -0 into 0."""
    return "[" + ", ".join(f"{np.rint(number) + 0:.0f}" for number in numbers.flat) + "]"
