"""Answers that are read off scores: labels, masks and pictures; and plain tensors, for all else."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from canon.answers.decoding import Decoding, Parts
from canon.answers.reader import Framings, Outputs, Reader
from canon.ir.dtypes import Array, is_float
from canon.pictures.frame import Framing
from canon.postprocessing.running import placed

# A score that moves by this share of the largest is another score, whichever class wins.
_FAR = 0.5
# How many pixels the edge of a mask may move, where the picture was resized otherwise.
_EDGE = 2


class Ranking(NamedTuple):
    """Each is [images, labels], best first. A label that is not chosen has the class -1."""

    classes: Array
    scores: Array


class Labels(Decoding[Ranking]):
    """The best few, of which the first must agree."""

    measure, usual_goal = "same top label", 0.98

    def is_evident(self, outputs: Outputs) -> bool:
        return len(self.names) == outputs[0].shape[1] or are_probabilities(outputs[0], axis=1)

    def answer_of(self, parts: Parts) -> Ranking:
        return Ranking(parts["classes"], parts["scores"])

    def compare(self, want: Ranking, got: Ranking) -> tuple[float, float]:
        if want.scores.shape != got.scores.shape:
            return 0, max(len(want.scores), 1)
        wanted, found = self._chosen(want.classes), self._chosen(got.classes)
        counts = (np.maximum(wanted, found) >= 0).any(1) & ~(np.isnan(want.scores) & np.isnan(got.scores)).all(1)
        ours, theirs = (np.nan_to_num(each.scores.astype(np.float64), posinf=0, neginf=0) for each in (want, got))
        is_near = np.abs(theirs - ours).max(1) <= _FAR * np.abs(ours).max(1)
        return int(np.sum(counts & is_near & (wanted == found).all(1))), int(np.sum(counts))

    def compare_on_picture(self, want: Ranking, got: Ranking, frames: Framings) -> tuple[float, float]:
        return self.compare(*(Ranking(classes[:1], scores[:1]) for classes, scores in (want, got)))

    def _chosen(self, classes: Array) -> Array:
        return classes[:, :1]

    def describe(self, answer: Ranking) -> list[str]:
        pairs = zip(answer.classes.flat, answer.scores.flat, strict=True)
        lines = [f"{score:.4f}  {self.label(int(number))}" for number, score in pairs if number >= 0]
        return lines or ["no label reaches its threshold"]

    def as_data(self, outputs: Outputs) -> dict[str, Any]:
        pairs = zip(*(part[:1].flat for part in self.read(outputs)), strict=True)
        labels = [{**self.class_data(int(number)), "score": score} for number, score in pairs if number >= 0]
        return {"kind": "labels", "labels": labels}


class ManyLabels(Labels):
    """All that reach their threshold."""

    measure = "same labels"

    def _chosen(self, classes: Array) -> Array:
        return np.sort(classes, 1)


class Mask(Decoding[Array]):
    """Each pixel's class, as [images, height, width]. Class 0 is the background."""

    measure, usual_goal = "mask overlap", 0.96

    def is_evident(self, outputs: Outputs) -> bool:
        array, *others = outputs
        if others:
            return False
        if not is_float(array.dtype):
            return min(array.shape[-2:]) > 1 and (array.ndim == 3 or array.shape[1] == 1)
        if array.ndim == 3 or min(array.shape[2:]) == 1:
            return False
        return are_probabilities(array, axis=1 if array.shape[1] > 1 else None)

    def answer_of(self, parts: Parts) -> Array:
        return parts["mask"]

    def _judged(self, outputs: Outputs) -> Array:
        """A picture may be far larger than its mask."""
        return self.answer_of(self.parts(outputs, in_picture=False))

    def are_comparable(self, want: Outputs, got: Outputs) -> bool:
        return have_one_scale(want[0], got[0])

    def compare(self, want: Array, got: Array) -> tuple[float, float]:
        if want.shape != got.shape:
            return 0, want.size
        either = (want != 0) | (got != 0)
        return np.sum(either & (want == got)), np.sum(either)

    def compare_on_picture(self, want: Array, got: Array, frames: Framings) -> tuple[float, float]:
        if frames[0] == frames[1] and want.shape[1:] == got.shape[1:]:
            return self.compare(want[0], got[0])
        grid, picture = want.shape[1:], frames[0].picture_size
        if Framing.whole(picture) in frames:  # A mask of the picture has no finer edges than that.
            grid = tuple(map(min, grid, picture))
        want, got = (
            placed(self.decoder, {"mask": mask[:1]}, frame._replace(picture_size=grid))["mask"][0]
            for mask, frame in zip((want, got), frames, strict=True)
        )
        either = (want != 0) | (got != 0)
        return np.sum(either & _is_nearby(want, got) & _is_nearby(got, want)), np.sum(either)

    def describe(self, answer: Array) -> list[str]:
        return [f"{share:6.1%}  {self.label(number)}" for number, share in _shares(answer)]

    def as_data(self, outputs: Outputs) -> dict[str, Any]:
        shares = _shares(self.read(outputs)[:1])
        return {"kind": "mask", "classes": [{**self.class_data(number), "share": share} for number, share in shares]}


def _shares(mask: Array) -> list[tuple[int, float]]:
    """Give each class with its share of the pixels, the largest first."""
    classes, counts = np.unique(mask, return_counts=True)
    return [(int(classes[i]), counts[i] / mask.size) for i in np.argsort(-counts)]


def _is_nearby(classes: Array, other: Array) -> Array:
    """Tell for each pixel whether the other mask has its class close by. At another size, edges fall elsewhere."""
    found = np.zeros(classes.shape, bool)
    for number in np.unique(classes):
        near = np.pad(other == number, _EDGE)
        for axis in (0, 1):
            near = np.lib.stride_tricks.sliding_window_view(near, 2 * _EDGE + 1, axis).max(-1)
        found |= near & (classes == number)
    return found


class Tensors(Reader[Outputs]):
    """Any outputs. They are as similar as the least similar one; integers are so by the share that is equal."""

    measure, usual_goal = "similarity", 0.99

    def can_read(self, outputs: Outputs) -> bool:
        return True

    def read(self, outputs: Outputs) -> Outputs:
        return outputs

    def compare(self, want: Outputs, got: Outputs) -> tuple[float, float]:
        if len(want) != len(got):
            return 0, 1
        least = min(map(similarity, want, got), default=1.0)
        holds_a_number = any(np.isfinite(array).any() for array in want)
        return (least, 1) if holds_a_number or least < 1 else (0, 0)

    def compare_on_picture(self, want: Outputs, got: Outputs, frames: Framings) -> tuple[float, float]:
        if all(a.shape == b.shape for a, b in zip(want, got, strict=False)):
            return self.compare(want, got)
        return self.compare(*([_without_copies(array) for array in outputs] for outputs in (want, got)))

    def describe(self, answer: Outputs) -> list[str]:
        return []

    def as_data(self, outputs: Outputs) -> dict[str, Any]:
        return {"kind": "arrays"}


class Picture(Decoding[Array]):
    """New pictures, as RGB in [images, height, width, 3]."""

    measure, usual_goal = "similarity", 0.99

    def answer_of(self, parts: Parts) -> Array:
        return parts["picture"]

    def compare(self, want: Array, got: Array) -> tuple[float, float]:
        """A page is mostly white, so its mean would make any two alike."""
        mean = np.float32(want.mean())
        return similarity(want - mean, got - mean), 1

    def describe(self, answer: Array) -> list[str]:
        return [f"an image, {answer.shape[1]} high and {answer.shape[2]} wide; --draw saves it"]

    def as_data(self, outputs: Outputs) -> dict[str, Any]:
        _, height, width, _ = self.read(outputs).shape
        return {"kind": "picture", "height": height, "width": width}


def _without_copies(array: Array) -> Array:
    return array[:1] if array.ndim and all(similarity(array[0], row) > 0.9999 for row in array) else array


def similarity(want: Array, got: Array) -> float:
    """Give the cosine of two arrays of floats, times the ratio of the shorter to the longer, but at least 0.

    For other dtypes, give the share of the elements that are equal.
    """
    if want.shape != got.shape:
        return 0.0
    if not is_float(want.dtype):
        return float(np.mean(want == got)) if want.size else 1.0
    finite = np.isfinite(want) & np.isfinite(got)
    if not np.array_equal(want[~finite].astype(np.float64), got[~finite].astype(np.float64), equal_nan=True):
        return 0.0
    a, b = want[finite].astype(np.float64), got[finite].astype(np.float64)
    if not (largest := max(_peak(a), _peak(b))):
        return 1.0
    a, b = a / largest, b / largest
    return float(np.clip(a @ b / max(a @ a, b @ b), 0, 1))


def have_one_scale(want: Array, got: Array) -> bool:
    """An application also reads the scores, as its confidence. What is decoded already has none."""
    if not (is_float(want.dtype) and is_float(got.dtype)):
        return True
    smaller, larger = sorted((_peak(want), _peak(got)))
    return smaller > _FAR * larger or not larger


def _peak(array: Array) -> float:
    return float(np.abs(array[np.isfinite(array)]).max(initial=0))


def are_independent(scores: Array) -> bool:
    """Tell scores [images, classes] that come from a sigmoid."""
    return are_probabilities(scores, axis=None) and not are_probabilities(scores, axis=1)


def are_probabilities(array: Array, axis: int | None) -> bool:
    """With an axis, they add up to 1 along it."""
    is_within = bool(((array >= 0) & (array <= 1)).all())
    return is_within and (axis is None or np.allclose(array.sum(axis, dtype=np.float64), 1, atol=0.01))
