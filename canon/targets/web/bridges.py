"""Other ways to say what the WebGPU provider gets wrong."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from canon.builder import Builder
from canon.ir import sizes
from canon.ir.dtypes import FLOAT16, FLOAT32, FLOAT64, INT64, highest, is_integer, lowest
from canon.ir.graph import Node, Value
from canon.legalization.bridging import bridging
from canon.legalization.fences import add_unfolded
from canon.patterns.matching import made_by
from canon.patterns.rewriting import NO_MATCH, Replacement
from canon.primitives.base import Primitive
from canon.primitives.conv import Conv
from canon.primitives.elementwise import Cast, Pow, Where
from canon.primitives.indexing import Gather, GatherElements
from canon.primitives.norm import along
from canon.primitives.pool import Pool
from canon.primitives.quantize import Dequantize, Quantize
from canon.primitives.reduce import CumSum, Reduce
from canon.primitives.slicing import Slice
from canon.targets.web.limits import (
    broadcasts_at_one_rank,
    is_on_gpu,
    is_one_piece_too_many,
    may_be_empty,
    may_keep_its_sizes,
    runs_forwards,
)

if TYPE_CHECKING:
    pass

# float32 has no fractions near this number, so a sum with it is rounded, with halves to even.
_ROUNDER = 1.5 * 2**23


@bridging(Dequantize)
def dequantize_in_floats(b: Builder, node: Node[Dequantize]) -> Replacement:
    codes, scale, zero_point = node.inputs
    if scale.dtype != FLOAT32:
        return NO_MATCH
    offset, step = (_spread(b, node.op, codes, vector) for vector in (zero_point, scale))
    return (_codes_as_floats(b, node) - offset) * step


def _codes_as_floats(b: Builder, dequantizer: Node) -> Value:
    """A weight stays small in the file. An activation stays on the GPU, which has neither QuantizeLinear nor Round."""
    codes = dequantizer.inputs[0]
    if codes.is_constant:
        return add_unfolded(dequantizer, Cast(dtype=FLOAT32), codes)
    if not made_by(codes, Quantize) or codes.producer.inputs[0].dtype != FLOAT32 or codes.dtype.itemsize > 2:
        return b.create_cast(codes, FLOAT32)
    op, (x, scale, zero_point) = codes.producer.op, codes.producer.inputs
    assert isinstance(op, Quantize)
    rounded = x / _spread(b, op, x, scale) + _ROUNDER - (_ROUNDER - _spread(b, op, x, zero_point))
    return b.clip(rounded, lowest(codes.dtype), highest(codes.dtype))


def _spread(b: Builder, op: Quantize | Dequantize, x: Value, vector: Value) -> Value:
    floats = b.create_cast(vector, FLOAT32)
    return floats if op.axis is None else along(b, floats, op.axis, x.rank)


@bridging(Cast)
def float16_on_wasm(b: Builder, node: Node) -> Replacement:
    """The optimizer would move a transpose past the casts, and so onto float16, were they not of a vector."""
    (x,) = node.inputs
    if FLOAT16 not in (x.dtype, node.output.dtype):
        return NO_MATCH
    return b.reshape(add_unfolded(node, Cast(dtype=node.output.dtype), b.create_cast(b.flatten(x), FLOAT64)), x.shape)


@bridging(Reduce, Pow)
def integers_on_wasm(b: Builder, node: Node[Primitive]) -> Replacement:
    if not is_integer(node.output.dtype) or not is_on_gpu(node.output):
        return NO_MATCH
    return b.create_cast(b.create_base_op(node.op, [b.create_cast(x, INT64) for x in node.inputs]), node.output.dtype)


@bridging(Reduce)
def reduce_with_a_neutral_element(b: Builder, node: Node[Reduce]) -> Replacement:
    op, (x,) = node.op, node.inputs
    axes = [axis for axis in op.axes if may_be_empty(x.shape[axis])]
    if op.how == "mean" or not axes or not is_on_gpu(x):
        return NO_MATCH
    neutral = {"sum": 0, "prod": 1, "max": lowest(x.dtype), "min": highest(x.dtype)}[op.how]
    return b.create_base_op(op, [b.pad(x, dict.fromkeys(axes, (0, 1)), neutral)])


@bridging(Reduce)
def reduce_behind_leading_ones(b: Builder, node: Node[Reduce]) -> Replacement:
    op, (x,) = node.op, node.inputs
    if not may_keep_its_sizes(op, x):
        return NO_MATCH
    added = range(len(op.axes))
    shifted = op.model_copy(update={"axes": tuple(axis + len(added) for axis in op.axes)})
    return b.squeeze(b.create_base_op(shifted, [b.unsqueeze(x, added)]), added)


@bridging(CumSum)
def cumsum_of_the_mirror_image(b: Builder, node: Node[CumSum]) -> Replacement:
    op = node.op
    if not op.reverse:
        return NO_MATCH
    backwards = {op.axis: slice(None, None, -1)}
    return b.slice(b.cumsum(b.slice(node.inputs[0], backwards), op.axis, exclusive=op.exclusive), backwards)


@bridging(Slice)
def slice_or_gather_each_axis(b: Builder, node: Node[Slice]) -> Replacement:
    x, *all_bounds = node.inputs
    if not is_on_gpu(x) or x.dtype == FLOAT16 or (len(node.op.axes) == 1 and is_one_piece_too_many(node)):
        return NO_MATCH
    for i, axis in enumerate(node.op.axes):
        bounds = [bound[i : i + 1] for bound in all_bounds]
        if runs_forwards(*(bound.type.elements[0] for bound in bounds)):
            x = b.create_base_op(Slice, [x, *bounds], axes=(axis,))
        else:
            x = b.gather(x, b.create_base_op(Slice, [b.arange(x.shape[axis]), *bounds], axes=(0,)), axis)
    return x


@bridging(Slice, Gather)
def piece_by_a_table_of_indices(b: Builder, node: Node) -> Replacement:
    op, (x, *others) = node.op, node.inputs
    if not is_one_piece_too_many(node):
        return NO_MATCH
    if isinstance(op, Gather):
        axis, places = op.axis, others[0]
    else:
        assert isinstance(op, Slice)
        (axis,) = op.axes
        places = b.create_base_op(Slice, [b.arange(x.shape[axis]), *others], axes=(0,))
    return b.reshape(b.gather(x, b.flatten(places)[None], axis), node.output.shape)


@bridging(GatherElements)
def gather_elements_at_rank_3(b: Builder, node: Node[GatherElements]) -> Replacement:
    (x, index), axis = node.inputs, node.op.axis
    if x.rank <= 3:
        return NO_MATCH
    x = b.slice(x, {other: slice(size) for other, size in enumerate(index.shape) if other != axis})
    before, after = sizes.product(index.shape[:axis]), sizes.product(index.shape[axis + 1 :])
    table, places = (b.reshape(each, [before, each.shape[axis], after]) for each in (x, index))
    return b.reshape(b.gather_elements(table, places, 1), index.shape)


@bridging(Where)
def where_at_two_ranks(b: Builder, node: Node) -> Replacement:
    condition, x, y = node.inputs
    return b.squeeze(b.where(condition[None], x, y), [0]) if broadcasts_at_one_rank(node) else NO_MATCH


@bridging(Pool)
def pool_planes_and_then_depth(b: Builder, node: Node[Pool]) -> Replacement:
    op, (x,) = node.op, node.inputs
    if x.rank != 5:
        return NO_MATCH
    batch, channels, depth, *plane = x.shape
    planes = b.create_base_op(_on_planes(op), [b.reshape(x, [batch, channels * depth, *plane])])
    columns = b.reshape(planes, [batch, channels, depth, sizes.product(planes.shape[2:])])
    windows = {"kernel": (op.kernel[0], 1), "strides": (op.strides[0], 1), "pads": (op.pads[0], 0, op.pads[3], 0)}
    return b.reshape(b.create_base_op(op.model_copy(update=windows), [columns]), node.output.shape)


@bridging(Conv)
def conv_as_a_sum_over_depth(b: Builder, node: Node[Conv]) -> Replacement:
    """Each layer of the kernel convolves the planes that it meets, which all go into the batch."""
    op, (x, weight, *bias) = node.op, node.inputs
    if x.rank != 5:
        return NO_MATCH
    window, (batch, channels, depth, *plane) = op.windows(x.shape, weight.shape)[0], node.output.shape
    x = b.pad(b.swap_axes(x, 1, 2), {1: (window.before, window.after)})

    def layer(tap: int, *bias: Value) -> Value:
        met = b.gather(x, b.arange(depth) * window.stride + tap * window.dilation, 1)
        return b.create_base_op(
            _on_planes(op), [b.reshape(met, [batch * depth, *x.shape[2:]]), weight[:, :, tap], *bias]
        )

    total = sum(map(layer, range(1, window.kernel)), layer(0, *bias))
    return b.swap_axes(b.reshape(total, [batch, depth, channels, *plane]), 1, 2)


def _on_planes(op: Conv | Pool) -> Primitive:
    windows: dict[str, Any] = {name: value[1:] for name, value in op if name in ("kernel", "strides", "dilations")}
    return op.model_copy(update=windows | {"pads": (*op.pads[1:3], *op.pads[4:])})


BRIDGES = (
    dequantize_in_floats,
    float16_on_wasm,
    integers_on_wasm,
    reduce_with_a_neutral_element,
    reduce_behind_leading_ones,
    cumsum_of_the_mirror_image,
    slice_or_gather_each_axis,
    piece_by_a_table_of_indices,
    gather_elements_at_rank_3,
    where_at_two_ranks,
    pool_planes_and_then_depth,
    conv_as_a_sum_over_depth,
)
