"""A detector's answer."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from canon.answers.decoding import Decoding, Parts, box_data, by_image, whole_numbers
from canon.answers.reader import Agreement, Framings, Outputs
from canon.answers.scores import Mask
from canon.ir.dtypes import Array
from canon.ir.types import TensorType
from canon.metadata import NMS_KEY
from canon.postprocessing.pixels import PixelClasses
from canon.postprocessing.text import TextLines

# A box of this score must be in the other answer too: of its class, overlapping so much, and nearly as sure.
SURE, _NEARLY_SURE, OVERLAP = 0.3, 0.25, 0.7
# The most by which the two scores may differ.
SCORE_GAP = 0.2


class Found(NamedTuple):
    """What one image holds, best first."""

    # Class, score and corners.
    rows: Array
    # Of instance segmentation, a mask for each row.
    masks: Array | None = None


_NOTHING = Found(np.zeros((0, 6)))


class Boxes(Decoding[list[Found]]):
    """What each image holds."""

    measure, usual_goal = "matching boxes", 0.9

    @property
    def least_score(self) -> float:
        return min(_NEARLY_SURE, self.shown_from)

    def is_evident(self, outputs: Outputs) -> bool:
        if NMS_KEY in self.metadata:
            return True
        rows, *others = (outputs[i] for i in self.decoder.operands(list(map(TensorType.of, outputs)), self.metadata))
        is_counted = any(counts.ndim == 1 and counts.sum() == len(rows) for counts in others)
        return is_counted and rows.shape[1] > 1 and not (rows[:, 0] % 1).any()

    def answer_of(self, parts: Parts) -> list[Found]:
        rows, masks = np.column_stack([parts["classes"], parts["scores"], parts["boxes"]]), parts.get("masks")
        images = by_image(np.arange(len(rows)), parts["counts"])
        return [Found(rows[image], None if masks is None else masks[image]) for image in images]

    def compare(self, want: list[Found], got: list[Found]) -> tuple[float, float]:
        counts = [_match_boxes(*pair) for pair in itertools.zip_longest(want, got, fillvalue=_NOTHING)]
        return sum(matched for matched, _ in counts), sum(count for _, count in counts)

    def describe(self, answer: list[Found]) -> list[str]:
        lines = [
            f"{row[1]:.4f}  {self.label(int(row[0]))}  {whole_numbers(row[2:])}"
            for image in answer
            for row in self.shown(image.rows)
        ]
        return lines or [f"no box has a score of {self.shown_from:g} or more"]

    def as_data(self, outputs: Outputs) -> dict[str, Any]:
        rows, masks = next(iter(self.read(outputs)), _NOTHING)
        boxes = []
        for number in np.flatnonzero(rows[:, 1] >= self.shown_from):
            row = rows[number].astype(np.float32)
            mask = {} if masks is None else {"mask_share": np.mean(masks[number] > 0.5)}
            boxes.append({**self.class_data(int(row[0])), "score": row[1], **box_data(row[2:]), **mask})
        return {"kind": "boxes", "threshold": self.shown_from, "boxes": boxes}

    def shown(self, rows: Array) -> Array:
        kept: Array = rows[rows[:, 1] >= self.shown_from]
        return kept


class LineBoxes(Boxes):
    """The lines that a detector of text finds, in reading order."""

    def answer_of(self, parts: Parts) -> list[Found]:
        scores = parts["scores"]
        return [Found(np.column_stack([np.zeros_like(scores), scores, parts["boxes"].reshape(len(scores), 8)]))]

    def describe(self, answer: list[Found]) -> list[str]:
        return [f"{row[1]:.4f}  {whole_numbers(row[2:])}" for row in answer[0].rows] or ["no text was found"]

    def as_data(self, outputs: Outputs) -> dict[str, Any]:
        rows = self.read(outputs)[0].rows
        return {"kind": "text_boxes", "boxes": [{"score": row[1], **box_data(row[2:])} for row in rows]}


class LineMap(LineBoxes):
    """The same, where the detector's map is at hand. That is judged in place of the boxes."""

    measure, usual_goal = Mask.measure, Mask.usual_goal

    def agreement(
        self,
        want: Outputs,
        got: Outputs,
        got_metadata: Mapping[str, str] | None = None,
        frames: Framings | None = None,
        *,
        is_one_picture: bool = True,
    ) -> Agreement:
        assert isinstance(self.decoder, TextLines)
        mask = Mask(self.metadata, PixelClasses(threshold=self.decoder.threshold))
        return mask.agreement(want, got, got_metadata, frames, is_one_picture=is_one_picture)


def _match_boxes(want: Found, got: Found) -> tuple[int, int]:
    """Pair boxes off, best first. Count the pairs with a sure box, and those together with the sure boxes left over."""
    # Rows that have masks are sorted, so those that are left keep their numbers.
    wanted, rows = (found.rows[found.rows[:, 1] >= _NEARLY_SURE] for found in (want, got))
    are_alike = (wanted[:, :1] == rows[:, 0]) & (np.abs(wanted[:, 1:2] - rows[:, 1]) <= SCORE_GAP)
    overlaps = overlaps_of(wanted[:, 2:], rows[:, 2:]) * are_alike if are_alike.size else are_alike
    is_free = np.ones(len(rows), bool)
    matched = missed = 0
    for number, score in enumerate(wanted[:, 1]):
        candidates = overlaps[number] * is_free
        if candidates.max(initial=0) >= OVERLAP and _masks_match(want, number, got, partner := candidates.argmax()):
            is_free[partner] = False
            matched += int(max(score, rows[partner, 1]) >= SURE)
        elif score >= SURE:
            missed += 1
    return matched, matched + missed + int(np.sum(rows[is_free, 1] >= SURE))


def _masks_match(want: Found, number: int, got: Found, partner: np.intp) -> bool:
    if want.masks is None or got.masks is None:
        return True
    a, b = want.masks[number] > 0.5, got.masks[partner] > 0.5
    return a.shape == b.shape and bool(np.sum(a & b) >= OVERLAP * np.sum(a | b))


def overlaps_of(first: Array, second: Array) -> Array:
    """Give the intersection over union of each pair. A rotated box counts as the upright one around it."""
    a, b = (corners.reshape(len(corners), corners.shape[1] // 2, 2).astype(np.float64) for corners in (first, second))
    shared = np.minimum(a.max(1)[:, None], b.max(1)) - np.maximum(a.min(1)[:, None], b.min(1))
    intersection = shared.clip(0).prod(-1)
    union = np.ptp(a, axis=1).prod(-1)[:, None] + np.ptp(b, axis=1).prod(-1) - intersection
    is_same = (first[:, None] == second).all(-1)
    return np.where(is_same, 1, intersection / np.maximum(union, 1e-12))
