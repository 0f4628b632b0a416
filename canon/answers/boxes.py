"""A detector's answer."""

from __future__ import annotations

import itertools
from typing import NamedTuple

import numpy as np

from canon.answers.reader import Framings, Outputs, Reader
from canon.errors import InvalidOp
from canon.ir.dtypes import Array, is_float, is_integer
from canon.ir.types import TensorType
from canon.metadata import NMS_KEY
from canon.primitives.nms import DetectorNms
from canon.primitives.nms.stored import stored_nms

# A box of this score must be in the other answer too: of its class, overlapping so much, and nearly as sure.
_SURE, _NEARLY_SURE, _OVERLAP = 0.3, 0.25, 0.7
# The most by which the two scores may differ.
_SCORE_GAP = 0.2


class Found(NamedTuple):
    """What one image holds, best first."""

    # Class, score and corners.
    rows: Array
    # Of instance segmentation, a mask for each row.
    masks: Array | None = None


_NOTHING = Found(np.zeros((0, 6)))


class Boxes(Reader[list[Found]]):
    """What each image holds. It reads every form that `--nms` gives."""

    measure, usual_goal = "matching boxes", 0.9

    def can_read(self, outputs: Outputs) -> bool:
        if self.metadata.get(NMS_KEY) == "none":
            return self._suits_cut_nms(outputs)
        return self._rows(outputs) is not None

    def is_evident(self, outputs: Outputs) -> bool:
        if NMS_KEY in self.metadata:
            return True
        rows, counts = self._rows(outputs), self._counts(outputs)
        return rows is not None and counts is not None and counts.sum() == len(rows) and not (rows[:, 0] % 1).any()

    def read(self, outputs: Outputs) -> list[Found]:
        if self.metadata.get(NMS_KEY) == "none":
            outputs = self._cut_nms().evaluate(*_nms_operands(outputs))
        rows, counts = self._rows(outputs), self._counts(outputs)
        assert rows is not None
        numbers = np.arange(len(rows))
        if counts is None:
            images = [numbers]
        elif self.metadata.get(NMS_KEY) == "fixed":
            images = np.array_split(numbers, len(counts))
        else:
            images = np.split(numbers, np.cumsum(counts)[:-1])
        images = [image[rows[image, 0] >= 0] for image in images]
        images = [image[np.argsort(-rows[image, 1], kind="stable")] for image in images]
        masks = next((array for array in outputs if array.ndim == 3 and len(array) == len(rows)), None)
        return [Found(rows[image], None if masks is None else masks[image]) for image in images]

    def compare(self, want: list[Found], got: list[Found]) -> tuple[float, float]:
        counts = [_match_boxes(*pair) for pair in itertools.zip_longest(want, got, fillvalue=_NOTHING)]
        return sum(matched for matched, _ in counts), sum(count for _, count in counts)

    def compare_on_picture(self, want: list[Found], got: list[Found], frames: Framings) -> tuple[float, float]:
        moved = [
            found._replace(rows=np.hstack([found.rows[:, :2], frame.in_picture(found.rows[:, 2:])]))
            for found, frame in zip((want[0], got[0]), frames, strict=True)
        ]
        return _match_boxes(*moved)

    def describe(self, answer: list[Found]) -> list[str]:
        lines = [
            f"{score:.4f}  {self.label(int(label))}  [{', '.join(map(_whole, corners))}]"
            for image in answer
            for label, score, *corners in self.shown(image.rows)
        ]
        return lines or [f"no box has a score of {self.shown_from:g} or more"]

    @property
    def shown_from(self) -> float:
        return 0.5 if self.threshold is None else self.threshold

    def shown(self, rows: Array) -> Array:
        kept: Array = rows[rows[:, 1] >= self.shown_from]
        return kept

    def _cut_nms(self) -> DetectorNms:
        return stored_nms(self.metadata, min(_NEARLY_SURE, self.shown_from))

    def _suits_cut_nms(self, outputs: Outputs) -> bool:
        if len(outputs) < 2:
            return False
        try:
            self._cut_nms().infer(*map(TensorType.of, _nms_operands(outputs)))
        except InvalidOp:
            return False
        return True

    def _rows(self, outputs: Outputs) -> Array | None:
        # A rotated box has four corners. An upright one may be followed by its place in the reading order.
        tables = (a for a in outputs if a.ndim == 2 and is_float(a.dtype) and a.shape[1] in (6, 7, 8, 10))
        rows = next(tables, None)
        return rows if rows is None or rows.shape[1] == 10 else rows[:, :6]

    def _counts(self, outputs: Outputs) -> Array | None:
        return next((array for array in outputs if array.ndim == 1 and is_integer(array.dtype) and array.size), None)


def _nms_operands(outputs: Outputs) -> Outputs:
    """Boxes and scores, and from a two-stage detector also how many each image has."""
    return outputs[: 3 if outputs[1].ndim == 2 else 2]


def _whole(number: float) -> str:
    """Adding 0 turns -0 into 0."""
    return f"{np.rint(number) + 0:.0f}"


def _match_boxes(want: Found, got: Found) -> tuple[int, int]:
    """Pair boxes off, best first. Count the pairs with a sure box, and those together with the sure boxes left over."""
    # Being sorted, the rows that are left keep their numbers.
    wanted, rows = (found.rows[found.rows[:, 1] >= _NEARLY_SURE] for found in (want, got))
    are_alike = (wanted[:, :1] == rows[:, 0]) & (np.abs(wanted[:, 1:2] - rows[:, 1]) <= _SCORE_GAP)
    overlaps = _overlaps(wanted[:, 2:], rows[:, 2:]) * are_alike if are_alike.size else are_alike
    is_free = np.ones(len(rows), bool)
    matched = missed = 0
    for number, score in enumerate(wanted[:, 1]):
        candidates = overlaps[number] * is_free
        if candidates.max(initial=0) >= _OVERLAP and _masks_match(want, number, got, partner := candidates.argmax()):
            is_free[partner] = False
            matched += int(max(score, rows[partner, 1]) >= _SURE)
        elif score >= _SURE:
            missed += 1
    return matched, matched + missed + int(np.sum(rows[is_free, 1] >= _SURE))


def _masks_match(want: Found, number: int, got: Found, partner: np.intp) -> bool:
    if want.masks is None or got.masks is None:
        return True
    a, b = want.masks[number] > 0.5, got.masks[partner] > 0.5
    return a.shape == b.shape and bool(np.sum(a & b) >= _OVERLAP * np.sum(a | b))


def _overlaps(first: Array, second: Array) -> Array:
    """Give the intersection over union of each pair. A rotated box counts as the upright one around it."""
    a, b = (corners.reshape(len(corners), corners.shape[1] // 2, 2).astype(np.float64) for corners in (first, second))
    shared = np.minimum(a.max(1)[:, None], b.max(1)) - np.maximum(a.min(1)[:, None], b.min(1))
    intersection = shared.clip(0).prod(-1)
    union = np.ptp(a, axis=1).prod(-1)[:, None] + np.ptp(b, axis=1).prod(-1) - intersection
    is_same = (first[:, None] == second).all(-1)
    return np.where(is_same, 1, intersection / np.maximum(union, 1e-12))
