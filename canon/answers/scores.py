"""Answers that are read off scores: labels and masks; and plain tensors, for all else."""

from __future__ import annotations

import numpy as np

from canon.answers.reader import Framings, Outputs, Reader
from canon.ir.dtypes import Array, is_float

_TOP = 5
# A score that moves by this share of the largest is another score, whichever class wins.
_FAR = 0.5
# How many pixels the edge of a mask may move, where the picture was resized otherwise.
_EDGE = 2


class Labels(Reader[Array]):
    """Scores [images, classes]."""

    measure, usual_goal = "same top label", 0.98

    def can_read(self, outputs: Outputs) -> bool:
        return len(outputs) == 1 and outputs[0].ndim == 2 and is_float(outputs[0].dtype) and outputs[0].shape[1] > 1

    def is_evident(self, outputs: Outputs) -> bool:
        return len(self.names) == outputs[0].shape[1] or are_probabilities(outputs[0], axis=1)

    def read(self, outputs: Outputs) -> Array:
        return outputs[0]

    def compare(self, want: Array, got: Array) -> tuple[float, float]:
        if want.shape != got.shape:
            return 0, max(len(want), 1)
        wanted, found = self._chosen(want), self._chosen(got)
        counts = (wanted.any(1) | found.any(1)) & ~(np.isnan(want) & np.isnan(got)).all(1)
        want, got = (np.nan_to_num(scores.astype(np.float64), posinf=0, neginf=0) for scores in (want, got))
        is_near = np.abs(got - want).max(1) <= _FAR * np.abs(want).max(1)
        return int(np.sum(counts & is_near & (wanted == found).all(1))), int(np.sum(counts))

    def _chosen(self, scores: Array) -> Array:
        is_best: Array = np.arange(scores.shape[1]) == scores.argmax(1)[:, None]
        return is_best

    def describe(self, answer: Array) -> list[str]:
        shown = np.maximum(self._chosen(answer).sum(1), _TOP)
        best = (np.argsort(-row, kind="stable")[:count] for row, count in zip(answer, shown, strict=True))
        return [f"{row[i]:.4f}  {self.label(i)}" for row, order in zip(answer, best, strict=True) for i in order]


class ManyLabels(Labels):
    """Scores [images, classes], each a probability of its own. All that reach the threshold are the answer."""

    measure = "same labels"

    def _chosen(self, scores: Array) -> Array:
        return scores >= (0.5 if self.threshold is None else self.threshold)


class Mask(Reader[Array]):
    """Each pixel's class, as [images, height, width], from classes or their scores. Class 0 is the background."""

    measure, usual_goal = "mask overlap", 0.96

    def can_read(self, outputs: Outputs) -> bool:
        return len(outputs) == 1 and outputs[0].ndim in (3, 4) and outputs[0].size > 0

    def is_evident(self, outputs: Outputs) -> bool:
        (array,) = outputs
        if not is_float(array.dtype):
            return min(array.shape[-2:]) > 1 and (array.ndim == 3 or array.shape[1] == 1)
        if array.ndim == 3 or min(array.shape[2:]) == 1:
            return False
        return are_probabilities(array, axis=1 if array.shape[1] > 1 else None)

    def read(self, outputs: Outputs) -> Array:
        (array,) = outputs
        if array.ndim == 4 and array.shape[1] > 1:
            classes: Array = array.argmax(1)
            return classes
        array = array.reshape(len(array), *array.shape[-2:])
        if is_float(array.dtype):
            array = array > (0.5 if self.threshold is None else self.threshold)
        return array.astype(np.int64)

    def are_comparable(self, want: Outputs, got: Outputs) -> bool:
        return not (is_float(want[0].dtype) and is_float(got[0].dtype)) or have_one_scale(want[0], got[0])

    def compare(self, want: Array, got: Array) -> tuple[float, float]:
        if want.shape != got.shape:
            return 0, want.size
        either = (want != 0) | (got != 0)
        return np.sum(either & (want == got)), np.sum(either)

    def compare_on_picture(self, want: Array, got: Array, frames: Framings) -> tuple[float, float]:
        if frames[0] == frames[1]:
            return self.compare(want[0], got[0])
        grid = want.shape[1:]
        want, got = frames[0].spread(want[0], grid), frames[1].spread(got[0], grid)
        either = (want != 0) | (got != 0)
        return np.sum(either & _is_nearby(want, got) & _is_nearby(got, want)), np.sum(either)

    def describe(self, answer: Array) -> list[str]:
        classes, counts = np.unique(answer, return_counts=True)
        return [f"{counts[i] / answer.size:6.1%}  {self.label(int(classes[i]))}" for i in np.argsort(-counts)]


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
    """An application also reads the scores, as its confidence."""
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
