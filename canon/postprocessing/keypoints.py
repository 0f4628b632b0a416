"""The joints of one person, from a heat map for each, by DARK: Zhang et al., CVPR 2020."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Literal

from canon.builder import Builder
from canon.ir.dtypes import FLOAT32, INT64
from canon.ir.graph import Value
from canon.pictures.frame import Frame, along
from canon.postprocessing.decoder import Context, Decoder, Parts, Types, are_floats

# The derivatives at a peak are read from cells up to this far away.
_REACH = 2
_LEAST_HEAT = 1e-10


class HeatMaps(Decoder):
    """From [images, joints, height, width], give `points` as x and y in [images, joints, 2], and their `scores`."""

    decoder: Literal["keypoints"] = "keypoints"

    def operands(self, outputs: Types, metadata: Mapping[str, str]) -> Sequence[int]:
        return [0] if are_floats(outputs[:1], 4) and outputs[0].numel != 0 else []

    def decode(self, b: Builder, context: Context, *operands: Value) -> Parts:
        (maps,) = operands
        heat, size = _flat(b, maps), b.create_cast(b.size_tensor(maps.shape[2:]), FLOAT32)
        scores = b.reduce("max", heat, [2], keepdims=True)
        peaks = b.where(scores > 0, b.create_cast(b.arg_reduce("max", heat, 2, keepdims=True), FLOAT32), 0)
        rows = b.floor((peaks + 0.5) / size[1])
        points = b.concat([peaks - rows * size[1], rows], 2)
        margins = b.reduce("min", b.minimum(points, along(b, size, points) - 1 - points), [2], keepdims=True)
        points = points + b.where(margins >= _REACH, _offsets(b, maps, peaks, scores), 0)
        return {"points": points * along(b, context.input_size() / size, points), "scores": scores[..., 0]}

    def place(self, b: Builder, frame: Frame, parts: Parts) -> Parts:
        return {"points": frame.in_picture(b, parts["points"])}


def _flat(b: Builder, maps: Value) -> Value:
    return b.reshape(maps, [*maps.shape[:2], maps.shape[2] * maps.shape[3]])


def _blurred(b: Builder, maps: Value) -> Value:
    maps = b.pad(maps, {2: (1, 1), 3: (1, 1)})
    maps = (maps[:, :, :-2] + maps[:, :, 2:]) / 4 + maps[:, :, 1:-1] / 2
    return (maps[..., :-2] + maps[..., 2:]) / 4 + maps[..., 1:-1] / 2


def _offsets(b: Builder, maps: Value, peaks: Value, scores: Value) -> Value:
    """Give one step of Newton's method from each peak, on the logarithm of its blurred map."""
    heat = _flat(b, _blurred(b, maps))
    highest = b.reduce("max", heat, [2], keepdims=True)
    gain = scores / b.where(b.equal(highest, 0), 1, highest)

    def at(right: int, down: int) -> Value:
        places = b.minimum(b.maximum(peaks + (down * maps.shape[3] + right), 0), heat.shape[2] - 1)
        return b.log(b.maximum(b.gather_elements(heat, b.create_cast(places, INT64), 2) * gain, _LEAST_HEAT))

    middle, dx, dy = at(0, 0), (at(1, 0) - at(-1, 0)) / 2, (at(0, 1) - at(0, -1)) / 2
    dxx, dyy = (at(2, 0) + at(-2, 0) - 2 * middle) / 4, (at(0, 2) + at(0, -2) - 2 * middle) / 4
    dxy = (at(1, 1) - at(1, -1) - at(-1, 1) + at(-1, -1)) / 4
    determinant = dxx * dyy - dxy * dxy
    is_flat = b.equal(determinant, 0)
    steps = b.concat([dxy * dy - dyy * dx, dxy * dx - dxx * dy], 2) / b.where(is_flat, 1, determinant)
    return b.where(is_flat, 0, steps)
