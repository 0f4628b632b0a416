"""Matrix NMS, which lowers each score by its box's overlap with the better ones of its class."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from canon.ir import sizes
from canon.ir.dtypes import Array
from canon.ir.graph import Value
from canon.primitives.detection_nms import overlap, overlap_table
from canon.primitives.nms.base import DetectorNms
from canon.primitives.nms.candidates import Candidates, at, rank_candidates
from canon.primitives.ragged import best, places

if TYPE_CHECKING:
    from canon.builder import Builder

# The fixed form compares this many pairs of an image's boxes. If there are more, it takes a pool of the best ones.
_MOST_PAIRS = 4096**2
POOL = 2048


class MatrixNms(DetectorNms):
    """Rows go by image, then score."""

    post_threshold: float = 0.0
    use_gaussian: bool = False
    gaussian_sigma: float = 2.0

    def survivors(self, boxes: Array, scores: Array) -> list[tuple[int, float]]:
        worst, kept = np.zeros_like(scores), []
        for i, box in enumerate(boxes):
            overlaps = overlap(np, list(box), list(boxes[:i].T), not self.normalized)
            worst[i] = np.fmax.reduce(overlaps, initial=0)
            kept.append((i, scores[i] * np.fmin.reduce(self._factors(np, overlaps, worst[:i]), initial=1)))
        return [(i, score) for i, score in kept if score > self.post_threshold]

    def _factors(self, ops: Any, overlaps: Any, worst: Any) -> Any:
        """A better box counts for less, the more that it is overlapped itself."""
        if self.use_gaussian:
            return ops.exp((worst * worst - overlaps * overlaps) * self.gaussian_sigma)
        return (1 - overlaps) / (1 - worst)

    def decompose(self, b: Builder, boxes: Value, scores: Value) -> tuple[Value, ...]:
        threshold = self.score_threshold
        if self.post_threshold >= 0:  # A positive score only falls, so one that starts below it is out already.
            threshold = max(threshold, self.post_threshold)
        found = rank_candidates(b, self, threshold, boxes, scores)
        return self._fixed(b, found) if self.form == "fixed" else self._exact(b, found)

    def _exact(self, b: Builder, found: Candidates) -> tuple[Value, ...]:
        """Set each eligible candidate against its own list. Most lists are short, so this is far from square."""
        position = b.arange(found.length)
        active = places(b, found.eligible | b.equal(position, 0))
        lists, boxes = active[:, 0], found.boxes(b)
        own = b.split(b.gather_nd(boxes, active), [1] * 4, 1)
        overlaps = overlap(b, own, [b.gather(boxes[:, :, i], lists) for i in range(4)], not self.normalized)
        better = position < active[:, 1:]
        blank = b.full(found.scores.shape, 0, overlaps.dtype)
        worst = b.gather(b.scatter_nd(blank, active, _worst(b, overlaps, better)), lists)
        decayed = found.scores * b.scatter_nd(blank, active, self._decay(b, overlaps, better, worst))
        top, picks = found.best_of_each_image(b, b.where(found.eligible, decayed, -np.inf), self.keep_top_k or 1)
        return found.exact_results(b, picks, top, self.post_threshold)

    def _fixed(self, b: Builder, found: Candidates) -> tuple[Value, ...]:
        is_small = sizes.at_most(found.classes * found.length * found.length, _MOST_PAIRS)
        top, picks = self._among_all(b, found) if is_small else self._among_the_best(b, found)
        return found.fixed_results(b, picks, top, self.post_threshold, self.keep_top_k)

    def _among_all(self, b: Builder, found: Candidates) -> tuple[Value, Value]:
        """Give each image's best final scores and their places, from a square table for each list."""
        position = b.arange(found.length)
        decayed = self._decayed(b, found.boxes(b), found.scores, position < position[:, None])
        return found.best_of_each_image(b, b.where(found.eligible, decayed, -np.inf), self.keep_top_k)

    def _among_the_best(self, b: Builder, found: Candidates) -> tuple[Value, Value]:
        """The same from one table for each image's pool. A score depends only on better boxes, which are in it too."""
        size = max(POOL, self.keep_top_k)
        scores, pool = found.best_of_each_image(b, found.scores, size)
        boxes = b.gather(found.all_boxes, at(b, found.index, pool))
        lists = at(b, b.expand(b.arange(found.scores.shape[0])[:, None], found.scores.shape), pool)
        position, eligible = b.arange(pool.shape[1]), at(b, found.eligible, pool)
        better = b.equal(lists[:, None], lists[..., None]) & (position < position[:, None])
        top, order = best(b, b.where(eligible, self._decayed(b, boxes, scores, better), -np.inf), self.keep_top_k)
        if not sizes.at_most(found.classes * found.length, size):
            # What was left out scores at most as the pool's last, and decay only moves a score towards 0.
            best_left_out = b.where(eligible[:, -1:], b.relu(scores[:, -1:]), -np.inf)
            is_beaten = best_left_out <= top[:, -1:]
            if not isinstance(pool.shape[1], int):
                is_beaten = is_beaten | b.less(pool.shape[1], size)
            top = b.require(top, is_beaten, f"matrix NMS finds an image's objects among its {size} best candidates")
        return top, b.gather_elements(pool, order, 1)

    def _decayed(self, b: Builder, boxes: Value, scores: Value, better: Value) -> Value:
        overlaps = overlap_table(b, boxes, boxes, not self.normalized)
        return scores * self._decay(b, overlaps, better, _worst(b, overlaps, better)[:, None])

    def _decay(self, b: Builder, overlaps: Value, better: Value, worst: Value) -> Value:
        factors = self._factors(b, overlaps, worst)
        return b.reduce("min", b.where(better & (factors < 1), factors, 1), [-1])


def _worst(b: Builder, overlaps: Value, better: Value) -> Value:
    # Comparing, unlike taking a maximum or minimum, passes over NaN as Paddle does.
    return b.reduce("max", b.where(better & (overlaps > 0), overlaps, 0), [-1])
