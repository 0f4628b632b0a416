"""Generates inputs that a model accepts, and that make it do its usual work."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import reduce

import numpy as np

from canon.analysis.reach import moves, only, readers
from canon.analysis.typical_sizes import Shapes
from canon.ir.dtypes import BOOL, UINT8, Array, highest, is_float, is_integer
from canon.ir.evaluation import evaluate
from canon.ir.graph import Graph, Node, Value
from canon.ir.sizes import Size, minimum
from canon.primitives.elementwise import Add, Cast, Clip, Equal, Max, Min, Mul, Sub, Where
from canon.primitives.indexing import Gather, GatherElements, GatherND, ScatterElements, ScatterND
from canon.primitives.recurrent import Recurrent
from canon.primitives.shape import Range
from canon.primitives.slicing import Pad

_IMAGE_SIZE = re.compile(r"(im|img|image|ori|origin|orig)_?(shape|size|info)", re.IGNORECASE)
_LENGTH = re.compile(r"(^|_|seq)(len|lens|length|lengths)($|_|\d)", re.IGNORECASE)
_SAMPLE_RATE = re.compile(r"sr|sampl(e|ing)_?rate", re.IGNORECASE)
_USUAL_SAMPLE_RATE = 16000
# The operands of a `Recurrent` that come before its lengths and states.
_RECURRENT_WEIGHTS = 4
_KEEP_AN_INDEX = (Cast, Add, Sub, Mul, Max, Min, Clip, Where)
_MOST_CHANNELS = 4
_SMALLEST_PICTURE = 24


def generate_feeds(graph: Graph, shapes: Shapes, run: int) -> dict[str, Array]:
    """The first run has values of both signs, and the second positive ones, for the likes of a logarithm."""
    generator = _Generator(graph, shapes, run)
    inputs = zip(graph.input_names, graph.inputs, strict=True)
    return {name: np.asarray(generator.array(name, value)).astype(value.dtype) for name, value in inputs}


def generate_picture(height: int, width: int, run: int) -> Array:
    """Give RGB in uint8[height, width, 3]."""
    shape = (1, 3, height, max(width, _SMALLEST_PICTURE))
    pixels = _picture(np.random.default_rng(run), shape)[0, :, :, :width]
    return (np.moveaxis(pixels, 0, -1) * 255).astype(np.uint8, order="C")


def _picture(rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
    """Patches and rows of strokes, in (0, 1). On plain noise a trained detector finds nothing."""
    pixels = np.full(shape, 0.9)
    for image in pixels.transpose(0, 3, 1, 2) if _has_channels_last(shape) else pixels:
        channels, height, width = image.shape
        for _ in range(6):
            top, left = rng.integers(0, (height, width))
            colour = rng.uniform(0.3, 0.9, (channels, 1, 1))
            image[:, top : top + height // 3, left : left + width // 3] = colour
        for top in range(8, height - 15, 40):
            for left in range(6, width * 3 // 4, 11):
                glyph = rng.random((5, 3)) < 0.55
                cell = image[:, top : top + 15, left : left + 6]
                cell[:, glyph.repeat(3, 0).repeat(2, 1)] = 0.06
    pixels += rng.uniform(-0.05, 0.05, shape)
    return pixels


class _Generator:
    def __init__(self, graph: Graph, shapes: Shapes, run: int) -> None:
        self.shapes, self.run, self.rng = shapes, run, np.random.default_rng(run)
        self.sizes: dict[str, int] = {}
        for value, shape in zip(graph.inputs, shapes.values(), strict=True):
            self.sizes.update(zip(map(str, value.shape), shape, strict=True))
        self.image = _image_size(shapes)
        self.sequence = _sequence_length(graph, shapes)

    def array(self, name: str, value: Value) -> Array:
        shape = self.shapes[name]
        if self.image and _IMAGE_SIZE.search(name) and shape[-1:] in ((2,), (3,)):
            return np.broadcast_to([*self.image, 1][: shape[-1]], shape)
        if "scale_factor" in name and is_float(value.dtype):
            return self.rng.uniform(0.5, 2, shape) if self.run else np.ones(shape)
        if _SAMPLE_RATE.fullmatch(name):
            return np.full(shape, _USUAL_SAMPLE_RATE)
        limits = list(self.limits(value, set())) if is_integer(value.dtype) else []
        if "mask" in name.lower() and shape:
            # Padding comes last, and no row is all padding.
            return np.arange(shape[-1]) < self.lengths((*shape[:-1], 1), shape[-1])
        if value.dtype == BOOL:
            return np.asarray(self.rng.random(shape) < 0.5 if shape else not self.run)
        if is_integer(value.dtype) and (_LENGTH.search(name) or _is_read_as_lengths(value)):
            return self.lengths(shape, self.sequence)
        if limits:
            return self.rng.integers(0, max(1, min([*limits, int(highest(value.dtype))])), shape)
        if _is_picture(shape):
            picture = _picture(self.rng, shape)
            if is_integer(value.dtype):
                return picture * min(255, highest(value.dtype))
            return picture if self.run else picture * 4 - 2
        if value.dtype == UINT8 and len(shape) == 3 and shape[2] == 3 and all(shape):
            return generate_picture(shape[0], shape[1], self.run)
        if is_integer(value.dtype):
            return self.rng.integers(1, 4, shape)
        return self.rng.uniform(0.05, 0.95, shape) if self.run else self.rng.standard_normal(shape)

    def lengths(self, shape: tuple[int, ...], longest: int) -> Array:
        """The first is the longest, as in a padded batch."""
        lengths = np.array(self.rng.integers((longest + 1) // 2, longest + 1, shape))
        lengths.flat[:1] = longest
        return lengths

    def limits(self, value: Value, seen: set[Value]) -> Iterator[int]:
        """Yield the size of each table that the value's elements come to index."""
        if value in seen:
            return
        seen.add(value)
        for user, position in value.uses():
            if (table := _table_size(user, position)) is not None:
                # A size that depends on the data is at least 1.
                yield evaluate(table, lambda symbol: self.sizes.get(symbol.name or "", 1))
            elif user.op.regions:
                for region in user.op.regions:
                    # A region's inputs are the op's last operands.
                    if (back := len(user.inputs) - position) <= len(region.inputs):
                        yield from self.limits(region.inputs[-back], seen)
            elif moves(user, position) or isinstance(user.op, _KEEP_AN_INDEX):
                for result in user.outputs:
                    yield from (_limit_before(user, position, limit) for limit in self.limits(result, seen))


def _has_channels_last(shape: tuple[int, ...]) -> bool:
    return shape[3] <= _MOST_CHANNELS


def _is_picture(shape: tuple[int, ...]) -> bool:
    if len(shape) != 4:
        return False
    channels, width = sorted((shape[1], shape[3]))
    return channels <= _MOST_CHANNELS and min(shape[2], width) >= _SMALLEST_PICTURE


def _image_size(shapes: Shapes) -> tuple[int, ...] | None:
    images = (shape for shape in shapes.values() if len(shape) == 4)
    return next((shape[1:3] if _has_channels_last(shape) else shape[2:] for shape in images), None)


def _sequence_length(graph: Graph, shapes: Shapes) -> int:
    """Give a length that fits each input whose second size is dynamic; with none such, the longest second size."""
    pairs = zip(graph.inputs, shapes.values(), strict=True)
    lengths = [(value.shape[1], shape[1]) for value, shape in pairs if len(shape) in (2, 3) and shape[1] > 1]
    dynamic = [number for size, number in lengths if not isinstance(size, int)]
    return min(dynamic) if dynamic else max((number for _, number in lengths), default=4)


def _limit_before(user: Node, position: int, limit: int) -> int:
    """Give the limit on an operand that keeps the op's result under this one."""
    other = user.inputs[1 - position].constant if isinstance(user.op, Add | Mul) else None
    if other is None:
        return limit
    largest = int(other.max(initial=0))
    return limit // max(largest, 1) if isinstance(user.op, Mul) else limit - largest


def _table_size(user: Node, position: int) -> Size | None:
    op = user.op
    if isinstance(op, Gather | GatherElements | ScatterElements) and position == 1:
        return user.inputs[0].shape[op.axis]
    if isinstance(op, GatherND | ScatterND) and position == 1:
        depth = user.inputs[1].shape[-1]
        return reduce(minimum, user.inputs[0].shape[: depth if isinstance(depth, int) else None] or (1,))
    if isinstance(op, Pad) and position == 1:  # A reflection must stay inside the tensor.
        return 2
    if isinstance(op, Equal):  # One-hot compares with 0, 1, 2, ...
        other = user.inputs[1 - position]
        array = other.constant
        counts = array is not None and array.size > 1 and np.array_equal(array.ravel(), np.arange(array.size))
        if counts or isinstance(other.producer.op, Range):
            return other.type.numel
    return None


def _is_read_as_lengths(value: Value) -> bool:
    uses = readers(value, only(Cast))
    return any(isinstance(user.op, Recurrent) and position >= _RECURRENT_WEIGHTS for user, position in uses)
