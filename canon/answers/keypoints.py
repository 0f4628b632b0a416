"""A pose model's answer."""

from __future__ import annotations

from typing import Any

import numpy as np

from canon.answers.boxes import SCORE_GAP, SURE
from canon.answers.decoding import Decoding, Parts, whole_numbers
from canon.answers.reader import Outputs
from canon.ir.dtypes import Array

# How far a point may move, as a share of the picture's long side. That is about one cell of a heat map.
_NEAR = 0.02


class Keypoints(Decoding[Array]):
    """x, y and a score, in [images, joints, 3]."""

    measure, usual_goal = "matching keypoints", 0.9

    def answer_of(self, parts: Parts) -> Array:
        return np.dstack([parts["points"], parts["scores"]])

    def compare(self, want: Array, got: Array) -> tuple[float, float]:
        if want.shape != got.shape:
            return 0, max(want[..., 2].size, 1)
        gaps, side = np.abs(want - got), max(self.frame.picture_size) if self.frame else 1
        is_sure = np.maximum(want[..., 2], got[..., 2]) >= SURE
        is_near = (np.hypot(gaps[..., 0], gaps[..., 1]) <= _NEAR * side) & (gaps[..., 2] <= SCORE_GAP)
        return int(np.sum(is_sure & is_near)), int(np.sum(is_sure))

    def describe(self, answer: Array) -> list[str]:
        return [
            f"{point[2]:.4f}  {name}  {whole_numbers(point[:2])}"
            for image in answer
            for name, point in self._named(image)
        ]

    def as_data(self, outputs: Outputs) -> dict[str, Any]:
        named = self._named(self.read(outputs)[0])
        points = [{"name": name, "x": x, "y": y, "score": score} for name, (x, y, score) in named]
        return {"kind": "keypoints", "points": points}

    def _named(self, points: Array) -> list[tuple[str, Array]]:
        names = self.names if len(self.names) == len(points) else [f"point {i}" for i in range(len(points))]
        return list(zip(names, points, strict=True))
