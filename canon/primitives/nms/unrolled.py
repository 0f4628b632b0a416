"""Greedy suppression with fixed sizes, and with no loop or NMS kernel.

Each step takes an image's best remaining candidate, and strikes out those of its class that it overlaps. So
keep_top_k steps give Paddle's detections whatever the data, and the steps are kept short since there are many.
The runtimes that need this form are also the poorest, so it does without vectors of indices and logical ops.
"""

from __future__ import annotations

import itertools
from typing import TYPE_CHECKING

import numpy as np

from canon.ir.graph import Value
from canon.primitives.detection_nms import NonMaxSuppression, box_area
from canon.primitives.nms.candidates import Candidates

if TYPE_CHECKING:
    from canon.builder import Builder


def pick_in_steps(b: Builder, op: NonMaxSuppression, found: Candidates, steps: int) -> tuple[Value, Value]:
    """Give the scores and places [batch, at most steps] of the detections, best first. Spare ones score -inf."""
    if isinstance(candidates := found.classes * found.length, int):
        steps = min(steps, candidates)
    state = _Decaying(b, op, found) if op.decays else _Steady(b, op, found)
    lists, picks = zip(*b.unroll(steps, lambda _: state.step()), strict=True)
    lists_by_step = b.reshape(b.concat(lists, 1), [found.batch, steps, found.length])
    return b.reduce("max", lists_by_step, [2]), b.concat(picks, 1)


class _Steady:
    def __init__(self, b: Builder, op: NonMaxSuppression, found: Candidates) -> None:
        self.b, self.op, self.found = b, op, found
        self.out = b.scalar(-np.inf, found.scores.dtype)
        self.left = b.where(found.eligible, found.scores, self.out)
        self.first_lists = (b.arange(found.batch) * found.classes)[:, None]
        self.positions = b.arange(found.length)
        self.as_rival, as_pick = _terms(b, found.boxes(b), op.inclusive)
        self.as_pick = b.reshape(as_pick, [16, found.scores.type.numel, 1])

    def step(self) -> tuple[Value, Value]:
        """Give what was left of each image's best list, and the place of its best."""
        b = self.b
        chosen = self._best_lists()
        scores = self._take(self.left, chosen)
        position = b.arg_reduce("max", scores, 1, keepdims=True)
        pick = chosen * self.found.length + position
        later = b.where(position < self.positions, scores, self.out)
        clear = self._clear(chosen, self._overlaps(chosen, pick))
        self.left = self._put(self.left, chosen, b.where(clear, later, self.out))
        return scores, pick

    def _best_lists(self) -> Value:
        """Give [batch, 1]: the list that holds each image's best candidate."""
        b, found = self.b, self.found
        if found.classes == 1:
            return self.first_lists
        heads = b.reduce("max", b.reshape(self.left, [found.batch, found.classes, found.length]), [2])
        label = b.arg_reduce("max", heads, 1, keepdims=True)
        return label if found.batch == 1 else label + self.first_lists

    def _overlaps(self, chosen: Value, pick: Value) -> Value:
        b, found = self.b, self.found
        rivals = self.as_rival[:, :, None] if found.classes == 1 else b.gather(self.as_rival, chosen, 1)
        sums = b.reshape(rivals + b.gather(self.as_pick, pick, 1), [4, 4, found.batch, found.length])
        width, height, gap, areas = b.split(b.reduce("min", sums, [0]), [1] * 4, 0)
        common = (width + 1) * (height + 1) if self.op.inclusive else width * height
        return b.squeeze(b.where(gap < 0, 0, common / (areas - common)), [0])

    def _clear(self, chosen: Value, overlaps: Value) -> Value:
        """Tell which candidates of the chosen lists the picks leave alone."""
        return overlaps <= self.op.threshold

    def _take(self, table: Value, chosen: Value) -> Value:
        return table if self.found.classes == 1 else self.b.squeeze(self.b.gather(table, chosen), [1])

    def _put(self, table: Value, chosen: Value, lists: Value) -> Value:
        return lists if self.found.classes == 1 else self.b.scatter_nd(table, chosen, lists)


class _Decaying(_Steady):
    """A threshold that falls with each pick also strikes out what earlier picks let stay."""

    def __init__(self, b: Builder, op: NonMaxSuppression, found: Candidates) -> None:
        super().__init__(b, op, found)
        self.thresholds = b.full([found.scores.shape[0], 1], op.threshold, found.scores.dtype)
        self.worst = b.full(found.scores.shape, 0, found.scores.dtype)

    def _clear(self, chosen: Value, overlaps: Value) -> Value:
        b = self.b
        threshold, earlier = (self._take(table, chosen) for table in (self.thresholds, self.worst))
        threshold = b.where(threshold > 0.5, threshold * self.op.decay, threshold)
        worst = b.where(overlaps < earlier, earlier, overlaps)
        self.thresholds = self._put(self.thresholds, chosen, threshold)
        self.worst = self._put(self.worst, chosen, worst)
        return worst <= threshold


def _terms(b: Builder, boxes: Value, inclusive: bool) -> tuple[Value, Value]:
    """Give two tables [4 * 4, lists, n], so that one sum and one minimum compare two boxes.

    The width and height that they share, the gap that is negative if they lie apart, and their joint area are each
    the least of four sums, with one term from either box.
    """
    x1, y1, x2, y2 = (boxes[:, :, i] for i in range(4))
    left, top, width, height, area = -x1, -y1, x2 - x1, y2 - y1, box_area(b, [x1, y1, x2, y2], inclusive)
    zero = area - area
    first = [[x2, y2, x2, area], [left, top, left, area], [width, height, y2, area], [zero, zero, top, area]]
    second = [[left, top, left, area], [x2, y2, x2, area], [zero, zero, top, area], [width, height, y2, area]]
    return b.stack(list(itertools.chain(*first))), b.stack(list(itertools.chain(*second)))
