"""Reading at indices. ncnn has no gather, but its GridSample copies the nearest pixel."""

from __future__ import annotations

import numpy as np

from canon.analysis.axes import around
from canon.errors import NoLowering
from canon.formats.ncnn.lowerings.checks import with_zero_size
from canon.formats.ncnn.lowerings.movement import permute
from canon.formats.ncnn.net import Blob, Stored
from canon.formats.ncnn.writer import NcnnWriter, is_sizes, lowering
from canon.ir import sizes
from canon.ir.dtypes import is_integer
from canon.ir.graph import Node, Value
from canon.ir.ops import Input
from canon.ir.sizes import Size
from canon.patterns.matching import made_by
from canon.primitives.elementwise import Cast
from canon.primitives.indexing import Gather, GatherElements
from canon.primitives.shape import Range, Reshape, Squeeze, Unsqueeze

# Positions go through float32 on their way to [-1, 1] and back. Up to here they are off by less than half a pixel.
_LONGEST_AXIS = 1 << 21
# GridSample copies a constant table at every run, so one this large is left to Embed.
_LARGE_TABLE = 1 << 16


def sample(out: NcnnWriter, image: Blob, rows: Blob, columns: Blob) -> Blob:
    """Give image[:, rows, columns], for matrices of positions."""
    channels, height, width = image.shape
    planes = [_normalized(out, columns, width), _normalized(out, rows, height)]
    grid = out.concat([out.view(plane, (1, *rows.shape)) for plane in planes], 0)
    return out.layer("GridSample", [image, grid], (channels, *rows.shape), {0: 2, 1: 2, 2: 0, 3: 1})


def _normalized(out: NcnnWriter, positions: Blob, size: Size) -> Blob:
    if isinstance(size, int) and size > _LONGEST_AXIS:
        raise NoLowering(f"ncnn cannot index an axis of more than {_LONGEST_AXIS} elements")
    if not sizes.at_most(size, _LONGEST_AXIS):
        positions = with_zero_size(out, positions, sizes.maximum(size - _LONGEST_AXIS, 0))
    centres = out.binary("add", out.binary("mul", positions, 2), 1)
    return out.binary("sub", out.binary("div", centres, out.number(size, rank=2)), 1)


def _positions(out: NcnnWriter, index: Value, size: Size, shape: tuple[Size, Size]) -> Blob:
    """A negative index counts from the end."""
    blob = out.blob(index, shape)
    is_negative = out.exceeds(out.unary("neg", blob))
    return out.binary("add", blob, out.binary("mul", is_negative, out.number(size, rank=2)))


@lowering(Gather)
def gather(op: Gather, out: NcnnWriter, x: Value, index: Value) -> Blob:
    before, size, after = around(x.shape, op.axis)
    if run := _neighbours(out, index, size):
        return out.crop(*out.along(x, op.axis), *run)
    count = index.type.numel
    if is_embedding(out.node) and (rows := _embed(out, x, index, after)):
        return rows
    lines = permute(out, out.blob(x, (before, size, after)), (0, 2, 1))
    columns = _positions(out, index, size, (1, count))
    taken = sample(out, out.view(lines, (before * after, 1, size)), out.binary("mul", columns, 0), columns)
    return permute(out, out.view(taken, (before, after, count)), (0, 2, 1))


def _neighbours(out: NcnnWriter, index: Value, size: Size) -> tuple[Size, int] | None:
    """Give the start and the count of indices that are known to follow one another."""
    if index.constant is not None:
        listed = index.constant.ravel()
        first = int(listed[0])
        if not np.array_equal(listed, first + np.arange(listed.size)) or first < 0 <= listed[-1]:
            return None
        start = first + size if first < 0 else first
        if sizes.at_most(start, -1) or sizes.at_most(size + 1, start + listed.size):
            raise NoLowering("an index is out of range")
        return start, listed.size
    if is_sizes(index) and index.type.numel == 1 and sizes.at_most(0, out.sizes(index)[0]):
        return out.sizes(index)[0], 1
    return None


def is_embedding(node: Node) -> bool:
    """Tell whether a gather takes rows of a large table, at ids that an input gives: only those can be int32."""
    table, ids = node.inputs
    while made_by(ids, Reshape, Squeeze, Unsqueeze, Cast) and is_integer(ids.producer.inputs[0].dtype):
        ids = ids.producer.inputs[0]
    is_large = table.weight is not None and table.weight.size >= _LARGE_TABLE
    return (
        is_large and made_by(ids, Input) and isinstance(node.op, Gather) and around(table.shape, node.op.axis)[0] == 1
    )


def _embed(out: NcnnWriter, table: Value, index: Value, width: Size) -> Blob | None:
    source = out.blob(index).layer
    if source.kind != "Dequantize" or table.weight is None or not isinstance(width, int):
        return None
    count = index.type.numel
    params = {0: width, 1: table.weight.size // width, 3: table.weight.size}
    ids = out.view(source.inputs[0], (count,))
    return out.layer("Embed", [ids], (count, width), dict(params), [Stored(table.weight, tagged=True)])


@lowering(GatherElements)
def gather_elements(op: GatherElements, out: NcnnWriter, x: Value, index: Value) -> Blob:
    if any(axis != op.axis and size != index.shape[axis] for axis, size in enumerate(x.shape)):
        raise NoLowering("ncnn's GatherElements needs an index as large as the data on the other axes")
    (before, size, after), count = around(x.shape, op.axis), index.shape[op.axis]
    shape = (before * count, after)
    firsts = out.binary("mul", out.view(out.ramp(before), (before, 1)), out.number(size, rank=2))
    offsets = out.view(out.broadcast(firsts, (before, count)), (before * count, 1))
    rows = out.binary("add", _positions(out, index, size, shape), offsets)
    columns = out.broadcast(out.view(out.ramp(after), (1, after)), shape)
    return sample(out, out.blob(x, (1, before * size, after)), rows, columns)


@lowering(Range)
def arange(op: Range, out: NcnnWriter, start: Value, stop: Value, step: Value) -> Blob:
    steps = out.binary("mul", out.ramp(out.result.shape[0]), out.blob(step, (1,)))
    return out.binary("add", steps, out.blob(start, (1,)))
