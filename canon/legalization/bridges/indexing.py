"""Indexing at fixed sizes, by the plain Gather."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from canon.builder import Builder
from canon.ir import sizes
from canon.ir.dtypes import INT64
from canon.ir.graph import Node, Value
from canon.legalization.bridges.flattening import NoWay
from canon.legalization.bridging import bridging
from canon.patterns.rewriting import Replacement
from canon.primitives.indexing import GatherElements, GatherND, from_start
from canon.primitives.shape import Range
from canon.primitives.slicing import Slice

if TYPE_CHECKING:
    pass


@bridging(Range)
def range_of_fixed_length(b: Builder, node: Node) -> Replacement:
    start, _, step = node.inputs
    return start + b.create_const(np.arange(_fixed(node.output)[0]), start.dtype) * step


@bridging(Slice)
def moving_window(b: Builder, node: Node[Slice]) -> Replacement:
    """A slice of a fixed length whose start is known only at run time is a gather."""
    x, starts, _, steps = node.inputs
    for i, axis in enumerate(node.op.axes):
        size = _fixed(x)[axis]
        start = b.maximum(b.minimum(from_start(b, starts[i], size), size - 1), 0)
        x = b.gather(x, start + b.arange(_fixed(node.output)[axis]) * b.create_cast(steps[i], INT64), axis)
    return x


@bridging(GatherElements)
def gather_elements_flat(b: Builder, node: Node[GatherElements]) -> Replacement:
    (x, index), axis = node.inputs, node.op.axis
    shape = _fixed(x)
    place = from_start(b, index, shape[axis]) * math.prod(shape[axis + 1 :])
    for other, coordinates in enumerate(np.indices(_fixed(index), INT64, sparse=True)):
        if other != axis:
            place += coordinates * math.prod(shape[other + 1 :])
    return b.gather(b.flatten(x), place)


@bridging(GatherND)
def gather_rows(b: Builder, node: Node) -> Replacement:
    x, index = node.inputs
    shape, depth = x.shape, index.shape[-1]
    assert isinstance(depth, int)
    row = b.scalar(0, INT64)
    for axis, size in enumerate(shape[:depth]):
        row = row * size + from_start(b, index[..., axis], size)
    return b.gather(b.reshape(x, (sizes.product(shape[:depth]), *shape[depth:])), row)


def _fixed(x: Value) -> tuple[int, ...]:
    shape = x.type.fixed_shape
    if shape is None:
        raise NoWay
    return shape
