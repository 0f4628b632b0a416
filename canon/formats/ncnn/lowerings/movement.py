"""Ops that only move elements."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from canon.analysis.axes import AxisGroups, around, neighbour_runs, resized
from canon.errors import NoLowering
from canon.formats.ncnn.layers import LayerWriter
from canon.formats.ncnn.net import MAX_RANK, Blob
from canon.formats.ncnn.writer import NcnnWriter, fixed, lowering, number
from canon.ir import sizes
from canon.ir.graph import Value
from canon.ir.sizes import Size
from canon.ir.types import Shape
from canon.primitives.pixels import DepthToSpace
from canon.primitives.shape import Expand, Reshape, Squeeze, Tile, Transpose, Unsqueeze
from canon.primitives.slicing import FAR, Concat, Pad, Slice, Split, slice_length

_PAD_MODES = {"constant": 0, "edge": 1, "reflect": 2}


@lowering(Reshape, Squeeze, Unsqueeze)
def reshape(op: Reshape | Squeeze | Unsqueeze, out: NcnnWriter, x: Value, *shape: Value) -> Blob:
    return out.blob(x)


@lowering(Transpose)
def transpose(op: Transpose, out: NcnnWriter, x: Value) -> Blob:
    return transposed(out, out.blob(x), x.shape, op.perm)


def permute(out: LayerWriter, x: Blob, perm: Sequence[int]) -> Blob:
    return out.view(transposed(out, x, x.shape, perm), tuple(x.shape[axis] for axis in perm))


def transposed(out: LayerWriter, x: Blob, shape: Shape, perm: Sequence[int]) -> Blob:
    """Reorder the axes of a tensor of any rank, whose elements x holds. An axis of size 1 need not move."""
    wanted = [axis for axis in perm if shape[axis] != 1]
    order = sorted(wanted)
    if wanted == order:
        return x
    blocks = neighbour_runs(order, wanted)
    if shuffled := _shuffle_channels(out, x, shape, blocks):
        return shuffled
    if x.shape == tuple(shape[axis] for axis in order):
        return _move_blocks(out, x, shape, [[axis] for axis in wanted], order)
    while len(blocks) > MAX_RANK:
        # Bring the first block that is out of place to where it belongs. That takes four axes.
        done = next(i for i, axis in enumerate(order) if axis != wanted[i])
        moved = next(block for block in blocks if block[0] == wanted[done])
        following = [*order[:done], *moved, *(axis for axis in order[done:] if axis not in moved)]
        x, order = _move_blocks(out, x, shape, neighbour_runs(order, following), order), following
        blocks = neighbour_runs(order, wanted)
    return _move_blocks(out, x, shape, blocks, order)


def _move_blocks(out: LayerWriter, x: Blob, shape: Shape, blocks: Sequence[list[int]], order: Sequence[int]) -> Blob:
    source = sorted(blocks, key=lambda block: order.index(block[0]))
    # Permute numbers the orders of the axes as a dictionary would list them.
    kind = list(itertools.permutations(range(len(blocks)))).index(tuple(map(source.index, blocks)))
    return out.layer(
        "Permute", [out.view(x, AxisGroups(source).shape(shape))], AxisGroups(blocks).shape(shape), {0: kind}
    )


def _shuffle_channels(out: LayerWriter, x: Blob, shape: Shape, blocks: Sequence[list[int]]) -> Blob | None:
    """Two axes that were cut out of an image's channels, and are swapped."""
    if x.rank != 3 or len(blocks) != 3 or not blocks[1] < blocks[0] < blocks[2]:
        return None
    members, groups, _ = AxisGroups(blocks).shape(shape)
    if not isinstance(groups, int) or groups * members != x.shape[0]:
        return None
    return out.layer("ShuffleChannel", [x], x.shape, {0: groups})


@lowering(Concat)
def concat(op: Concat, out: NcnnWriter, *parts: Value) -> Blob:
    shape, frame = out.result.shape, AxisGroups.along(out.result.shape, [op.axis])
    blobs = [out.blob(part, frame.shape(resized(shape, op.axis, part.shape[op.axis]))) for part in parts]
    return out.concat(blobs, frame.axis(op.axis))


@lowering(Split)
def split(op: Split, out: NcnnWriter, x: Value) -> list[Blob]:
    whole, axis = out.along(x, op.axis)
    shapes = [resized(whole.shape, axis, part.shape[op.axis]) for part in out.node.outputs]
    return out.layer_of_many("Slice", [whole], shapes, {0: op.sections, 1: axis})


@lowering(Slice)
def cut(op: Slice, out: NcnnWriter, x: Value, *bounds: Value) -> Blob:
    blob, shape = out.blob(x), x.shape
    starts, _, steps = map(out.sizes, bounds)
    strides = {}
    for axis, start, step in zip(op.axes, starts, fixed(steps, "a slice's steps"), strict=True):
        frame, size = AxisGroups.along(shape, [axis]), shape[axis]
        span, first = (out.result.shape[axis] - 1) * abs(step) + 1, _first_taken(size, start, step)
        if step > 1 and sizes.ceil_divide(size - first, step) == out.result.shape[axis]:
            span = size - first  # The stride passes over what is left.
        lowest = first if step > 0 else first - span + 1
        if span != size or step < 0:
            blob = out.crop(out.view(blob, frame.shape(shape)), frame.axis(axis), lowest, span)
        if step < 0:
            blob = out.layer("Flip", [blob], blob.shape, {0: [frame.axis(axis)]})
        shape = resized(shape, axis, span)
        if abs(step) > 1:
            strides[axis] = abs(step)
    return _strided(out, blob, shape, strides, out.result.shape)


def _strided(out: LayerWriter, x: Blob, shape: Shape, strides: dict[int, int], result: Shape) -> Blob:
    """Take every so many elements along some axes. The largest of a window of one element is that element."""

    def pooled(image: Blob, after: Shape, down: int, across: int) -> Blob:
        return out.layer("Pooling", [image], after, {0: 0, 1: 1, 2: across, 12: down, 5: 1})

    if sorted(strides) == [len(shape) - 2, len(shape) - 1]:
        before, after = (around(each, len(shape) - 2) for each in (shape, result))
        return pooled(out.view(x, before), after, *map(strides.__getitem__, sorted(strides)))
    for axis, stride in strides.items():
        lines, shape = out.view(x, around(shape, axis)), resized(shape, axis, result[axis])
        x = pooled(lines, around(shape, axis), stride, 1)
    return x


def _first_taken(size: Size, start: Size, step: int) -> Size:
    """No blob is empty, so a fixed start of a forward slice lies inside."""
    if isinstance(start, int) and 0 <= start < FAR and step > 0:
        return start
    skipped = slice_length(size, 0, start, 1)
    return skipped if step > 0 else sizes.minimum(skipped, size - 1)


@lowering(Pad)
def pad(op: Pad, out: NcnnWriter, x: Value, pads: Value, fill: Value) -> Blob:
    scalar = number(fill)
    if op.mode == "constant" and (scalar is None or not pads.is_constant):
        return _pad_by_joining(out, x, out.sizes(pads), fill)
    amounts = fixed(out.sizes(pads), "the padding")
    if op.mode not in _PAD_MODES:
        raise NoLowering("ncnn has no circular padding")
    widths = {axis: pair for axis in range(x.rank) if any(pair := amounts[axis :: x.rank])}
    how = {4: _PAD_MODES[op.mode], 5: scalar or 0.0}
    if x.rank >= 2 and min(widths) >= x.rank - 2:
        return _pad_planes(out, out.blob(x), x.shape, widths.get(x.rank - 2), widths.get(x.rank - 1), how)
    blob, shape = out.blob(x), x.shape
    for axis, width in widths.items():
        blob = _pad_planes(out, blob, around(shape, axis), width, None, how)
        shape = resized(shape, axis, shape[axis] + sum(width))
    return blob


def _pad_by_joining(out: NcnnWriter, x: Value, amounts: Sequence[Size], fill: Value) -> Blob:
    """An amount may turn out to be 0, and no blob may be empty. So each side gets one more, which is cut off again."""
    blob, shape = out.blob(x), x.shape
    for axis in range(x.rank):
        before, after = amounts[axis :: x.rank]
        if before == after == 0:
            continue
        lines, size = around(shape, axis), before + shape[axis] + after
        head, tail = (out.broadcast(out.blob(fill, (1, 1, 1)), resized(lines, 1, n + 1)) for n in (before, after))
        blob = out.crop(out.concat([head, out.view(blob, lines), tail], 1), 1, 1, size)
        shape = resized(shape, axis, size)
    return blob


def _pad_planes(
    out: LayerWriter, x: Blob, shape: Shape, down: list[int] | None, across: list[int] | None, how: dict[int, float]
) -> Blob:
    widths = [*(down or (0, 0)), *(across or (0, 0))]
    planes, height, width = sizes.product(shape[:-2]), *shape[-2:]
    padded = (planes, height + sum(widths[:2]), width + sum(widths[2:]))
    return out.layer("Padding", [out.view(x, (planes, height, width))], padded, {**dict(enumerate(widths)), **how})


@lowering(Expand)
def expand(op: Expand, out: NcnnWriter, x: Value, shape: Value) -> Blob:
    return out.expanded(x, out.result.shape)


@lowering(Tile)
def tile(op: Tile, out: NcnnWriter, x: Value, repeats: Value) -> Blob:
    blob, shape = out.blob(x), x.shape
    for axis, count in enumerate(out.sizes(repeats)):
        if count != 1:
            before, rest = sizes.product(shape[:axis]), sizes.product(shape[axis:])
            blob = out.broadcast(out.view(blob, (before, 1, rest)), (before, count, rest))
            shape = resized(shape, axis, shape[axis] * count)
    return blob


@lowering(DepthToSpace)
def depth_to_space(op: DepthToSpace, out: NcnnWriter, x: Value) -> Blob:
    source, target = (around(shape, 2) for shape in (x.shape, out.result.shape))
    return out.layer("PixelShuffle", [out.blob(x, source)], target, {0: op.block})
