"""Pooling of regions of interest. The operands are images [n, c, h, w], boxes [r, 4], and each box's image [r]."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from canon.errors import InvalidOp
from canon.ir import sizes
from canon.ir.dtypes import FLOAT32, INT64, Array, is_float
from canon.ir.graph import Value
from canon.ir.types import TensorType, common_dtype
from canon.primitives.base import Primitive
from canon.primitives.onnx import Name, NodeWriter

if TYPE_CHECKING:
    from canon.builder import Builder


def round_half_away(b: Builder, x: Value) -> Value:
    whole = b.floor(b.abs(x))
    return b.sign(x) * (whole + b.create_cast(b.abs(x) - whole >= 0.5, x.dtype))


class RegionPool(Primitive):
    """Cut each box, whose corners are multiplied by `scale`, into a grid of bins, and give [r, c, *bins]."""

    bins: tuple[int, int]
    scale: float = 1.0

    def infer(self, x: TensorType, boxes: TensorType, images: TensorType) -> TensorType:
        if x.rank != 4 or boxes.rank != 2 or sizes.differ(boxes.shape[1], 4) or not is_float(common_dtype(x, boxes)):
            raise InvalidOp(f"float images [n, c, h, w] and boxes [r, 4] are needed, not {x} and {boxes}")
        if images.dtype != INT64 or images.rank != 1 or sizes.differ(images.shape[0], boxes.shape[0]):
            raise InvalidOp(f"{images} must hold one int64 for each box of {boxes}")
        if min(self.bins) < 1:
            raise InvalidOp(f"the pooled size {list(self.bins)} must be positive")
        return x.with_shape((boxes.shape[0], x.shape[1], *self.bins))


class RoiAlign(RegionPool):
    """The mean of bilinear samples in each bin."""

    # Along each side of a bin. With 0 there is one for each pixel that the bin spans.
    samples: int = 0
    # Pixel centres lie at halves, and a box may be thinner than a pixel.
    aligned: bool = False

    def evaluate(self, x: Array, boxes: Array, images: Array) -> Array:
        result = np.zeros((len(boxes), x.shape[1], *self.bins), x.dtype)
        corners = boxes * self.scale - (0.5 if self.aligned else 0)
        for pooled, image, (x1, y1, x2, y2) in zip(result, images, corners, strict=True):
            rows, down = self._weights(y1, y2, self.bins[0], x.shape[2])
            columns, across = self._weights(x1, x2, self.bins[1], x.shape[3])
            pooled[...] = down @ (x[image, :, rows, columns] @ across.T)
        return result

    def _weights(self, start: Array, stop: Array, bins: int, size: int) -> tuple[slice, Array]:
        """Along one axis, give the pixels that are read, and each bin's weights for them."""
        step = (stop - start if self.aligned else np.maximum(stop - start, 1)) / bins
        count = self.samples or (int(np.ceil(step)) if step > 0 else 0)
        within = (np.arange(count, dtype=step.dtype) + 0.5) / count
        places = start + step * (np.arange(bins, dtype=step.dtype)[:, None] + within)
        inside, places = (places >= -1) & (places <= size), np.clip(places, 0, size - 1)
        if not inside.any():
            return slice(0), np.zeros((bins, 0), step.dtype)
        first, last = int(places.min()), int(np.ceil(places.max()))
        tents = np.maximum(1 - np.abs(places[..., None] - np.arange(first, last + 1, dtype=step.dtype)), 0)
        return slice(first, last + 1), (tents * inside[..., None]).mean(1)

    def to_onnx(self, out: NodeWriter, x: Name, boxes: Name, images: Name) -> Name:
        if self.aligned:
            out.require(16, "an aligned RoiAlign")
        mode = "half_pixel" if self.aligned else "output_half_pixel"
        return out.node(
            "RoiAlign",
            x,
            boxes,
            images,
            output_height=self.bins[0],
            output_width=self.bins[1],
            sampling_ratio=self.samples,
            spatial_scale=out.exact(self.scale, x.dtype),
            coordinate_transformation_mode=mode if out.opset >= 16 else None,
        )

    def decompose(self, b: Builder, x: Value, boxes: Value, images: Value) -> Value | None:
        """Shift the boxes by half a pixel. That serves all but the thin ones, which the unaligned op would widen."""
        if not self.aligned:
            return None
        boxes = boxes * self.scale - 0.5
        pooled = b.create_base_op(RoiAlign, [x, boxes, images], bins=self.bins, samples=self.samples)
        thin = b.nonzero(b.minimum(boxes[:, 2] - boxes[:, 0], boxes[:, 3] - boxes[:, 1]) < 1)[0]

        def mended() -> list[Value]:
            patch = self._point_by_point(b, x, b.gather(boxes, thin), b.gather(images, thin))
            return [b.scatter_nd(pooled, thin[:, None], patch)]

        return b.reshape(b.cond(b.less(0, thin.shape[0]), mended, lambda: [pooled])[0], pooled.shape)

    def _point_by_point(self, b: Builder, x: Value, boxes: Value, images: Value) -> Value:
        """Take each sample as a box of its own, one pixel wide."""
        ys, down = self.samples_along(b, boxes[:, 1], boxes[:, 3], self.bins[0])
        xs, across = self.samples_along(b, boxes[:, 0], boxes[:, 2], self.bins[1])
        grid = [*ys.shape, *xs.shape[1:]]
        ys, down, xs, across = ys[..., None, None], down[..., None, None], xs[:, None, None], across[:, None, None]
        points = b.reshape(b.stack([b.expand(axis, grid) for axis in (xs, ys)], -1), [-1, 2])
        owners = b.flatten(b.expand(b.unsqueeze(images, [1, 2, 3, 4]), grid))
        squares = b.concat([points - 0.5, points + 0.5], 1)
        values = b.create_base_op(RoiAlign, [x, squares, owners], bins=(1, 1), samples=1)
        weighted = b.reshape(values, [*grid, x.shape[1]]) * (down * across)[..., None]
        return b.move_axis(b.reduce("sum", weighted, [2, 4]), 3, 1)

    def samples_along(self, b: Builder, start: Value, stop: Value, bins: int) -> tuple[Value, Value]:
        """Along one axis, give places [r, bins, samples] and their weights, which are 0 past a box's own samples."""
        start, step = start[:, None, None], (stop - start)[:, None, None] / bins
        count = b.full(step.shape, self.samples, step.dtype) if self.samples else b.ceil(step)
        divisor = b.maximum(count, 1)
        sample = b.arange(self.samples or b.integers(b.reduce("max", divisor))[0], dtype=step.dtype)
        places = start + step * (b.arange(bins, dtype=step.dtype)[:, None] + (sample + 0.5) / divisor)
        return places, b.create_cast(sample < count, step.dtype) / divisor


class MaxRoiPool(RegionPool):
    """The largest pixel of each bin, or 0 if it has none. Corners are rounded to pixels that belong to the box."""

    def evaluate(self, x: Array, boxes: Array, images: Array) -> Array:
        result = np.zeros((len(boxes), x.shape[1], *self.bins), x.dtype)
        scaled = (boxes * self.scale).astype(np.float64)
        corners = np.trunc(scaled + np.copysign(0.5, scaled)).astype(np.float32)
        for pooled, image, (x1, y1, x2, y2) in zip(result, images, corners, strict=True):
            rows, columns = _bins(y1, y2, self.bins[0]), _bins(x1, x2, self.bins[1])
            for i, j in np.ndindex(self.bins):
                if (pixels := x[image, :, rows[i], columns[j]]).size:
                    pooled[:, i, j] = pixels.max((1, 2))
        return result

    def to_onnx(self, out: NodeWriter, x: Name, boxes: Name, images: Name) -> Name:
        owners = out.node("Unsqueeze", out.cast(images, FLOAT32), axes=[1])
        rois = out.node("Concat", owners, out.cast(boxes, FLOAT32), axis=1)
        return out.node("MaxRoiPool", x, rois, pooled_shape=self.bins, spatial_scale=self.scale, dtype=x.dtype)

    def decompose(self, b: Builder, x: Value, boxes: Value, images: Value) -> Value:
        corners = b.create_cast(round_half_away(b, boxes * self.scale), FLOAT32)

        def members(start: Value, stop: Value, axis: int) -> Value:
            """Whether each pixel lies in each bin, as [bins, size]."""
            width = b.maximum(stop - start + 1, 1) / self.bins[axis]
            edges = b.arange(self.bins[axis] + 1, dtype=FLOAT32)[:, None] * width
            pixels = b.arange(x.shape[2 + axis], dtype=FLOAT32) - start
            return (pixels >= b.floor(edges[:-1])) & (pixels < b.ceil(edges[1:]))

        def largest(values: Value, mask: Value) -> Value:
            """[c, m, size] becomes [c, bins, m]."""
            return b.reduce("max", b.where(mask[:, None], values[:, None], -np.inf), [3])

        def trip(i: Value, done: Value) -> list[Value]:
            box, image = b.gather(corners, i), b.gather(x, b.gather(images, i))
            pooled = largest(largest(image, members(box[0], box[2], 1)), members(box[1], box[3], 0))
            return [i + 1 < boxes.shape[0], i + 1, b.concat([done, b.where(pooled > -np.inf, pooled, 0)[None]], 0)]

        carried = [b.scalar(0, INT64), b.full([0, x.shape[1], *self.bins], 0, x.dtype)]
        return b.reshape(b.loop(b.less(0, boxes.shape[0]), carried, trip)[1], [boxes.shape[0], x.shape[1], *self.bins])


def _bins(start: Array, stop: Array, count: int) -> list[slice]:
    edges = np.arange(count + 1, dtype=np.float32) * (np.maximum(stop - start + 1, 1) / np.float32(count))
    firsts, ends = (np.maximum(edge + start, 0).astype(int) for edge in (np.floor(edges[:-1]), np.ceil(edges[1:])))
    return list(map(slice, firsts, ends))
