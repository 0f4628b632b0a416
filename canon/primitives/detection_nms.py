"""Greedy suppression of overlapping boxes. A box is its corners: x1, y1, x2, y2; with more, it is a polygon."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from canon.errors import InvalidOp
from canon.ir import sizes
from canon.ir.dtypes import BOOL, FLOAT32, FLOAT64, INT32, INT64, Array, is_float
from canon.ir.graph import Value
from canon.ir.types import TensorType
from canon.primitives.base import NoOnnxForm, Primitive
from canon.primitives.onnx import Name, NodeWriter
from canon.primitives.polygons import crosses_itself, polygon_overlap
from canon.primitives.ragged import best, places

if TYPE_CHECKING:
    from canon.builder import Builder

# Runtimes read the limit as an int32, and some allocate by it.
_NO_LIMIT = 2**31 - 1
# The numbers of coordinates that make a polygon.
POLYGONS = (8, 16, 24, 32)
_SIMPLE = "no polygon in NMS has edges that cross"


def overlap(ops: Any, first: Sequence[Any], second: Sequence[Any], inclusive: bool) -> Any:
    """Intersection over union of two sets of coordinates, with `ops` either numpy or a builder.

    `inclusive` corners are pixels that belong to the box. Boxes that touch and have no area give NaN.
    """
    if len(first) != 4:
        return polygon_overlap(ops, first, second)
    width, height = (ops.minimum(first[i + 2], second[i + 2]) - ops.maximum(first[i], second[i]) for i in (0, 1))
    common = _area(width, height, inclusive)
    apart = (first[2] < second[0]) | (second[2] < first[0]) | (first[3] < second[1]) | (second[3] < first[1])
    return ops.where(apart, 0, common / (box_area(ops, first, inclusive) + box_area(ops, second, inclusive) - common))


def box_area(ops: Any, corners: Sequence[Any], inclusive: bool) -> Any:
    """A box that is inside out has none."""
    x1, y1, x2, y2 = corners
    width, height = x2 - x1, y2 - y1
    return ops.where(ops.minimum(width, height) < 0, 0, _area(width, height, inclusive))


def _area(width: Any, height: Any, inclusive: bool) -> Any:
    return (width + 1) * (height + 1) if inclusive else width * height


def count_coordinates(boxes: TensorType) -> int:
    """Give how many numbers make a box. A dynamic size is taken to be 4."""
    size = boxes.shape[-1]
    if isinstance(size, int) and size not in (4, *POLYGONS):
        raise InvalidOp(f"a box has 4 coordinates and a polygon 8, 16, 24 or 32, but the boxes are {boxes}")
    return size if isinstance(size, int) else 4


def overlap_table(b: Builder, first: Value, second: Value, inclusive: bool) -> Value:
    """Give the overlap of each of the boxes [..., m, 4] with each of [..., n, 4], as [..., m, n]."""
    down, across = b.split(first, [1] * 4, -1), b.split(b.swap_axes(second, -1, -2), [1] * 4, -2)
    table: Value = overlap(b, down, across, inclusive)
    return table


class NonMaxSuppression(Primitive):
    """Go along each row of boxes [rows, n, coordinates], and keep an eligible one unless it overlaps one that was kept.

    The result is the (row, position) of each kept box, in order.
    """

    threshold: float
    # The most boxes that a row keeps.
    limit: int | None = None
    inclusive: bool = False
    # Each kept box multiplies the threshold by this, for as long as the threshold is above a half.
    decay: float = 1.0
    # ONNX's rule: a box with no area is always kept, and none may be inside out.
    plain: bool = False

    def infer(self, boxes: TensorType, eligible: TensorType) -> TensorType:
        if boxes.rank != 3 or not is_float(boxes.dtype):
            raise InvalidOp(f"the boxes must be floats of shape [rows, n, coordinates], not {boxes}")
        count_coordinates(boxes)
        if eligible.dtype != BOOL or eligible.rank != 2 or any(map(sizes.differ, eligible.shape, boxes.shape)):
            raise InvalidOp(f"{eligible} must hold one bool for each box of {boxes}")
        return TensorType(INT64, (sizes.unknown(), 2))

    def evaluate(self, boxes: Array, eligible: Array) -> Array:
        rows = enumerate(zip(boxes, eligible, strict=True))
        kept = [(row, position) for row, pair in rows for position in self.keep(*pair)]
        return np.array(kept, INT64).reshape(-1, 2)

    def keep(self, boxes: Array, eligible: Array) -> list[int]:
        """Give the positions that one row keeps."""
        kept: list[int] = []
        (left,), threshold = np.nonzero(eligible), boxes.dtype.type(self.threshold)
        corners, worst = boxes[left].T, np.full(len(left), -np.inf, boxes.dtype)
        if len(corners) in POLYGONS and crosses_itself(np, list(corners)).any():
            raise ValueError(f"canon's file needs that {_SIMPLE}")
        while left.size and len(kept) != self.limit:
            kept.append(left[0])
            if threshold > 0.5:
                threshold *= boxes.dtype.type(self.decay)
            latest = overlap(np, list(corners[:, 1:]), list(corners[:, :1]), self.inclusive)
            worst = np.fmax(worst[1:], latest) if self.plain else np.maximum(worst[1:], latest)
            alive = worst <= threshold
            left, corners, worst = left[1:][alive], corners[:, 1:][:, alive], worst[alive]
        return kept

    def _has_kernel(self, boxes: Value | Name) -> bool:
        return boxes.shape[2] not in POLYGONS and boxes.dtype != FLOAT64 and self.threshold >= 0 and not self.decays

    @property
    def decays(self) -> bool:
        return self.decay != 1 and self.threshold > 0.5

    def to_onnx(self, out: NodeWriter, boxes: Name, eligible: Name) -> Name:
        # Scores that fall along the row leave no ties for a runtime to break.
        ones = out.cast(eligible, FLOAT32)
        return self.by_scores(out, boxes, out.node("Mul", out.node("CumSum", ones, out.const(1), reverse=1), ones))

    def by_scores(self, out: NodeWriter, boxes: Name, scores: Name) -> Name:
        """Write ONNX's op, for scores that are 0 where a box is not eligible, and otherwise at least 1."""
        if not self.plain or self.inclusive or not self._has_kernel(boxes):
            raise NoOnnxForm("ONNX's NonMaxSuppression has another rule")
        limit = out.const([_NO_LIMIT if self.limit is None else self.limit])
        thresholds = (out.const([number], FLOAT32) for number in (min(self.threshold, 1), 0.5))
        kept = out.node("NonMaxSuppression", boxes, out.node("Unsqueeze", scores, axes=[1]), limit, *thresholds)
        return out.node("Gather", kept, out.const([0, 2]), axis=1)

    def decompose(self, b: Builder, boxes: Value, eligible: Value) -> Value:
        """Take the answer of the runtime's kernel, unless a box is odd; then a loop runs.

        The kernel stands outside the branch, since not every runtime runs it rightly inside one.
        """
        if not self.suits_kernel(boxes):
            return places(b, self.kept_by_loop(b, boxes, eligible))
        picks, odd = self.by_kernel(b, boxes, eligible)
        return b.cond(_any(b, odd), lambda: [places(b, self.kept_by_loop(b, boxes, eligible))], lambda: [picks])[0]

    def suits_kernel(self, boxes: Value) -> bool:
        """Tell whether ONNX's rule can stand in for this one, on all but odd boxes."""
        return not self.plain and self._has_kernel(boxes) and self.threshold > 0

    def by_kernel(self, b: Builder, boxes: Value, eligible: Value) -> tuple[Value, Value]:
        """Give the picks among the boxes for which ONNX's rule is this one, and a mask of the odd ones left out."""
        widened, usual = self.for_kernel(b, boxes)
        plain = NonMaxSuppression(threshold=self.threshold, limit=self.limit, plain=True)
        return b.create_base_op(plain, [widened, eligible & usual]), eligible & ~usual

    def for_kernel(self, b: Builder, boxes: Value) -> tuple[Value, Value]:
        """Give the boxes as ONNX's rule measures them, and a mask of those that are not odd."""
        low, high = b.split(boxes, [2, 2], 2)
        # Inclusive boxes less than a pixel apart meet once they are widened, which matters only if they are thin.
        least = max(1 / self.threshold - 1, 0) / 2 if self.inclusive else 0
        usual = b.reduce("min", high - low, [2]) > least
        return boxes + np.array([0, 0, 1, 1]) if self.inclusive else boxes, usual

    def kept_by_loop(self, b: Builder, boxes: Value, eligible: Value) -> Value:
        """Give a mask of the boxes that stay. On each trip, every row keeps the first box that it has left."""
        corners = [boxes[:, :, i] for i in range(count_coordinates(boxes.type))]
        dtype, positions = boxes.dtype, b.arange(eligible.shape[1])
        if len(corners) in POLYGONS:
            eligible = b.require(eligible, ~(eligible & crosses_itself(b, corners)), _SIMPLE)

        def trip(count: Value, left: Value, kept: Value, *decaying: Value) -> list[Value]:
            first = b.arg_reduce("max", b.create_cast(left, INT32), 1, keepdims=True)
            here = b.equal(positions, first)
            worst = overlap(b, corners, [b.gather_elements(c, first, 1) for c in corners], self.inclusive)
            threshold = b.scalar(self.threshold, dtype)
            if decaying:
                threshold, earlier = decaying
                threshold = b.where(threshold > 0.5, threshold * self.decay, threshold)
                worst = b.where(worst < earlier, earlier, worst)
                decaying = threshold, worst
            alive = ~(worst > threshold) if self.plain else worst <= threshold
            count, kept, left = count + 1, kept | (here & left), left & alive & ~here
            again = _any(b, left) if self.limit is None else _any(b, left) & (count < self.limit)
            return [again, count, left, kept, *decaying]

        carried = [b.scalar(0, INT64), eligible, b.full(eligible.shape, False, BOOL)]
        if self.decays:
            carried += [b.scalar(self.threshold, dtype), b.full(eligible.shape, 0, dtype)]
        start = _any(b, eligible) if self.limit != 0 else b.scalar(False, BOOL)
        return b.loop(start, carried, trip)[2]


class NmsByScore(Primitive):
    """In each image and class, go from the best box down, and keep one unless it overlaps one that was kept.

    The operands are boxes [images, n, 4] and scores [images, classes, n], and then scalars: the most boxes that a
    class keeps, the overlap that is too much to exceed, and an optional score that a box must exceed. A box is two
    opposite corners, or if `centred` its centre and its sides. The result is the (image, class, box) of each kept one.
    """

    centred: bool = False

    def infer(self, boxes: TensorType, scores: TensorType, limit: TensorType, *thresholds: TensorType) -> TensorType:
        if not boxes.rank == scores.rank == 3 or any(map(sizes.differ, boxes.shape, (*scores.shape[::2], 4))):
            raise InvalidOp(
                f"boxes [images, n, 4] and scores [images, classes, n] are needed, not {boxes} and {scores}"
            )
        are_scalars = len(thresholds) in (1, 2) and not any(each.rank for each in (limit, *thresholds))
        if not are_scalars or limit.dtype != INT64 or any(x.dtype != FLOAT32 for x in (boxes, scores, *thresholds)):
            raise InvalidOp("NMS takes float32, and as scalars an int64 limit and one or two thresholds")
        return TensorType(INT64, (sizes.unknown(), 3))

    def evaluate(
        self, boxes: Array, scores: Array, limit: Array, threshold: Array, least: Array | None = None
    ) -> Array:
        corners = np.concatenate(self.corners(np, boxes[..., :2], boxes[..., 2:]), -1)
        rule, kept = self._rule(limit, threshold), []
        for image, label in np.ndindex(scores.shape[:2]):
            order = np.argsort(-scores[image, label], kind="stable")
            eligible = np.ones(len(order), BOOL) if least is None else scores[image, label, order] > least
            kept += [(image, label, order[place]) for place in rule.keep(corners[image, order], eligible)]
        return np.array(kept, INT64).reshape(-1, 3)

    def to_onnx(self, out: NodeWriter, boxes: Name, scores: Name, limit: Name, *thresholds: Name) -> Name:
        return out.node("NonMaxSuppression", boxes, scores, limit, *thresholds, center_point_box=self.centred or None)

    def decompose(
        self, b: Builder, boxes: Value, scores: Value, limit: Value, threshold: Value, least: Value | None = None
    ) -> Value | None:
        """Sort the boxes anew for each class."""
        if limit.constant is None or threshold.constant is None:
            return None
        images, classes, count = scores.shape
        corners = b.concat(self.corners(b, *b.split(boxes, [2, 2], 2)), 2)
        ranked, order = best(b, b.reshape(scores, (images * classes, count)), None)
        starts = (b.arange(images * classes) // classes * count)[:, None]
        rows = b.gather(b.reshape(corners, (images * count, 4)), order + starts)
        eligible = b.full(ranked.shape, True, BOOL) if least is None else ranked > least
        picks = b.create_base_op(self._rule(limit.constant, threshold.constant), [rows, eligible])
        row, place = b.split(picks, [1, 1], 1)
        return b.concat([row // classes, row % classes, b.gather(b.flatten(order), row * count + place)], 1)

    def corners(self, ops: Any, first: Any, second: Any) -> list[Any]:
        if self.centred:
            first, second = first - second / 2, first + second / 2
        return [ops.minimum(first, second), ops.maximum(first, second)]

    @staticmethod
    def _rule(limit: Array, threshold: Array) -> NonMaxSuppression:
        return NonMaxSuppression(threshold=float(threshold), limit=min(max(int(limit), 0), _NO_LIMIT), plain=True)


def _any(b: Builder, mask: Value) -> Value:
    return b.reduce("sum", b.create_cast(mask, FLOAT32)) > 0
