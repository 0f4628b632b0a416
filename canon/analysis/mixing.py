"""Whether the samples of a batch stay apart, so that one can be run without the others."""

from __future__ import annotations

import enum
from collections.abc import Collection, Sequence
from typing import NamedTuple, TypeAlias

from canon.ir import sizes
from canon.ir.graph import Graph, Node, Value
from canon.ir.sizes import Size
from canon.ir.types import Shape
from canon.primitives import indexing, norm, quantize, reduce, shape, slicing
from canon.primitives.control import If, While
from canon.primitives.conv import Convolution
from canon.primitives.elementwise import Cast, Elementwise, Where
from canon.primitives.fence import Fence
from canon.primitives.fourier import Dft
from canon.primitives.linalg import Gemm, MatMul
from canon.primitives.pixels import DepthToSpace
from canon.primitives.pool import GlobalAveragePool, Pool
from canon.primitives.recurrent import Recurrent
from canon.primitives.require import Require
from canon.primitives.resize import GridSample, Resize
from canon.primitives.unique import Unique


class Apart(NamedTuple):
    """Each element comes from one sample alone. They lie along this axis, whose size is outer * samples * inner."""

    axis: int
    outer: Size = 1
    inner: Size = 1


class Lost(enum.Enum):
    # An op works along the samples' axis: it combines, reorders, picks or counts them.
    MIXED = enum.auto()
    # Neither that nor the opposite is proved.
    UNKNOWN = enum.auto()


# None for a value that the samples do not reach.
Samples: TypeAlias = Apart | Lost | None

_SHAPED_BY_SIZES = (shape.Reshape, shape.Expand, shape.Tile, slicing.Slice)
_OF_IMAGES = (Pool, GlobalAveragePool, Resize, DepthToSpace)


def samples_in_outputs(graph: Graph) -> list[Samples]:
    """Follow the samples through a canonical graph. They lie along each dynamic first axis of its inputs."""
    counts = {size for value in graph.inputs for size in value.shape[:1] if not isinstance(size, int)}
    return _follow(graph, [_along(value.shape, counts) for value in graph.inputs], counts)


def _along(dims: Shape, counts: Collection[Size]) -> Samples:
    return _joined([Apart(axis) for axis, size in enumerate(dims) if size in counts])


def _joined(parts: Sequence[Samples]) -> Samples:
    """Samples that meet at different places meet one another."""
    places = {part for part in parts if isinstance(part, Apart)}
    if Lost.MIXED in parts or len(places) > 1:
        return Lost.MIXED
    return Lost.UNKNOWN if Lost.UNKNOWN in parts else next(iter(places), None)


def _follow(graph: Graph, inputs: Sequence[Samples], counts: Collection[Size]) -> list[Samples]:
    found = dict(zip(graph.inputs, inputs, strict=True))
    for node in graph.ordered():
        if node.is_computation:
            results = _results(node, [found.get(value) for value in node.inputs], counts)
            found.update(zip(node.outputs, results, strict=True))
    return [Lost.MIXED if _holds_count(value, counts) else found.get(value) for value in graph.outputs]


def _holds_count(value: Value, counts: Collection[Size]) -> bool:
    held = {symbol for size in value.type.content or () if size is not None for symbol in sizes.symbols(size)}
    return any(held.intersection(sizes.symbols(count)) for count in counts)


def _results(node: Node, operands: Sequence[Samples], counts: Collection[Size]) -> list[Samples]:
    op = node.op
    if all(value.type.content is not None and None not in value.type.content for value in node.outputs):
        return [None] * len(node.outputs)
    if isinstance(op, If):
        branches = zip(*(_follow(branch, operands[1:], counts) for branch in op.regions), strict=True)
        return [_joined([operands[0], *either]) for either in branches]
    if isinstance(op, While):
        return _after_loop(op, operands, counts)
    shapers = node.inputs[1:] if isinstance(op, _SHAPED_BY_SIZES) else ()
    if any(_holds_count(value, counts) for value in node.inputs if value not in shapers):
        return [Lost.MIXED] * len(node.outputs)
    if isinstance(op, shape.Expand | shape.Tile) and not any(operands):
        return [_along(node.output.shape, counts)]
    return [
        _joined([_carried(node, position, samples, result) for position, samples in enumerate(operands)])
        for result in node.outputs
    ]


def _after_loop(op: While, operands: Sequence[Samples], counts: Collection[Size]) -> list[Samples]:
    state, captured = list(operands[: op.carried + 1]), operands[op.carried + 1 :]
    while True:
        updated = _follow(op.body, [*state[1:], *captured], counts)
        joined = [_joined(pair) for pair in zip(state, updated, strict=True)]
        if joined == state:
            return [_joined([state[0], carried]) for carried in state[1:]]
        state = joined


def _carried(node: Node, position: int, samples: Samples, result: Value) -> Samples:
    """Tell where the samples of one operand lie in one result."""
    if not isinstance(samples, Apart):
        return samples
    if position == 0 and isinstance(node.op, shape.Reshape | shape.Squeeze | shape.Unsqueeze):
        return _reshaped(samples, node.inputs[0].shape, result.shape)
    axis = _axis_in_result(node, position, samples.axis, result)
    if isinstance(axis, Lost):
        return axis
    # A fixed size here means that each sample has met its own part of some other operand.
    return Lost.MIXED if isinstance(result.shape[axis], int) else samples._replace(axis=axis)


def _reshaped(samples: Apart, old: Shape, new: Shape) -> Samples:
    before = sizes.product(old[: samples.axis]) * samples.outer
    after = sizes.product(old[samples.axis + 1 :]) * samples.inner
    for axis, size in enumerate(new):
        leading, trailing = sizes.product(new[:axis]), sizes.product(new[axis + 1 :])
        if size == old[samples.axis] and leading * samples.outer == before:
            return samples._replace(axis=axis)
        if 0 not in (leading, trailing) and before % leading == 0 and after % trailing == 0:
            return Apart(axis, before // leading, after // trailing)
    return Lost.MIXED if isinstance(before * after, int) else Lost.UNKNOWN


def _axis_in_result(node: Node, position: int, axis: int, result: Value) -> int | Lost:
    op, operand = node.op, node.inputs[position]
    from_the_end = axis + result.rank - operand.rank
    if isinstance(op, Elementwise | Where | Cast):
        return from_the_end
    if isinstance(op, MatMul | Gemm):
        return _axis_in_product(node, position, axis)
    if isinstance(op, indexing.Gather | indexing.GatherND):
        return _axis_in_gather(node, position, axis)
    if isinstance(op, Recurrent):
        is_batch = position not in (1, 2, 3) and axis == min(1, operand.rank - 1)
        return result.rank - 2 if is_batch else Lost.MIXED
    if position > 0 and not isinstance(op, slicing.Concat | indexing.GatherElements | GridSample | Dft):
        return Lost.UNKNOWN
    worked = _worked_axes(node)
    if worked is None:
        return Lost.UNKNOWN
    if axis in worked:
        return Lost.MIXED
    if isinstance(op, shape.Transpose):
        return op.perm.index(axis)
    if isinstance(op, reduce.Reduce | reduce.ArgReduce) and not op.keepdims:
        return axis - sum(other < axis for other in worked)
    return from_the_end


def _worked_axes(node: Node) -> Collection[int] | None:
    """Give the axes along which an op reads other elements than it writes, or None if that is not known."""
    op, x, result = node.op, node.inputs[0], node.outputs[0]
    match op:
        case shape.Transpose() | shape.Expand() | norm.BatchNorm() | Require():
            return ()
        case quantize.Quantize() | quantize.Dequantize() | Fence():
            return ()
        case reduce.Reduce() | slicing.Slice():
            return op.axes
        case reduce.ArgReduce() | reduce.CumSum() | reduce.Softmax() | slicing.Concat() | slicing.Split() | Dft():
            return [op.axis]
        case indexing.TopK() | indexing.GatherElements():
            return [op.axis]
        case shape.Tile() | slicing.Pad():
            return [axis for axis in range(x.rank) if x.shape[axis] != result.shape[axis]]
        case slicing.Triangle():
            return [x.rank - 2, x.rank - 1]
        case norm.RowNorm():
            return range(op.axis, x.rank)
        case Convolution() | GridSample() | norm.InstanceNorm() | norm.LocalResponseNorm():
            return range(1, x.rank)
        case indexing.NonZero() | Unique():
            return range(x.rank)
    return range(1, x.rank) if isinstance(op, _OF_IMAGES) else None


def _axis_in_product(node: Node, position: int, axis: int) -> int | Lost:
    op, operand, other = node.op, node.inputs[position], node.inputs[1 - position]
    from_the_end = axis + node.output.rank - operand.rank
    if isinstance(op, Gemm):
        if position == 2:
            return from_the_end
        is_transposed = (op.transpose_x, op.transpose_y)[position]
        return position if (axis == position) != is_transposed else Lost.MIXED
    if operand.rank == 1 or axis == operand.rank - 1 - position:
        return Lost.MIXED
    if other.rank == 1:
        return min(axis, node.output.rank - 1)
    return from_the_end


def _axis_in_gather(node: Node, position: int, axis: int) -> int | Lost:
    op, (x, index) = node.op, node.inputs
    from_the_end = axis + node.output.rank - x.rank
    if isinstance(op, indexing.Gather):
        if position == 1:
            return op.axis + axis
        return Lost.MIXED if axis == op.axis else axis if axis < op.axis else from_the_end
    if position == 1:
        return axis if axis < index.rank - 1 else Lost.MIXED
    return from_the_end if sizes.at_most(index.shape[-1], axis) else Lost.MIXED
