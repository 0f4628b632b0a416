"""What the WebGPU provider gets wrong, as far as its profile cannot say it, each with its cure."""

from __future__ import annotations

import functools
import math
from typing import Any

from canon.analysis.assumptions import may_be_empty
from canon.analysis.axes import around
from canon.builder import Builder
from canon.formats.onnx.writer import Name, OnnxWriter
from canon.ir import sizes
from canon.ir.dtypes import FLOAT16, FLOAT32, FLOAT64, highest, lowest
from canon.ir.graph import Node, Value
from canon.ir.sizes import Size
from canon.legalization.bridges.indexing import range_towards_its_stop
from canon.legalization.bridges.reductions import unproved_axes, with_neutral_element
from canon.legalization.bridges.widening import in_32_bits
from canon.legalization.bridges.windows import pads_unevenly
from canon.legalization.fences import add_unfolded
from canon.legalization.rules import Rules
from canon.patterns.rewriting import NO_MATCH, Replacement
from canon.primitives.base import Primitive
from canon.primitives.conv import Conv, Convolution, ConvTranspose
from canon.primitives.detection_nms import NonMaxSuppression
from canon.primitives.elementwise import Cast, Cos, Sin, Where
from canon.primitives.indexing import GatherElements
from canon.primitives.norm import InstanceNorm, along
from canon.primitives.pool import GlobalAveragePool, Pool
from canon.primitives.quantize import Dequantize, Quantize
from canon.primitives.reduce import CumSum, Reduce
from canon.primitives.resize import Resize
from canon.primitives.shape import Range, Reshape, ShapeOf, Squeeze, Unsqueeze
from canon.primitives.slicing import FAR, Pad, Slice, Split
from canon.targets.onnxruntime.rules import RULES as ONNXRUNTIME_RULES
from canon.targets.web.domains import sine_by_polynomial
from canon.targets.web.webgpu import MOST_WORKGROUPS, VERSION, is_on_gpu

RULES = Rules(*ONNXRUNTIME_RULES)
bug = functools.partial(RULES.rule, seen_on=VERSION)

# float32 has no fractions near this number, so a sum with it is rounded, with halves to even.
_ROUNDER = 1.5 * 2**23
# With more results than this, reduce.ts may take a shader that has the sizes of its first run written in.
_FEW_RESULTS = 1024
# An adapter need allow a shader only eight buffers.
_MOST_PIECES = 7
_THREADS_IN_A_WORKGROUP = 64


# Dtypes


@bug(Primitive, "WebGPU gives zeros for float16 on an adapter without shader-f16")
def float16(node: Node) -> bool:
    op, dtypes = node.op, {x.dtype for x in (*node.inputs, *node.outputs)}
    if isinstance(op, Cast) and (FLOAT64 in dtypes or node.inputs[0].is_constant):  # These run on wasm.
        return False
    return FLOAT16 in dtypes and not isinstance(op, Reshape | Squeeze | Unsqueeze | ShapeOf) and not op.regions


@float16.cure
def float16_only_on_wasm(b: Builder, node: Node) -> Replacement | None:
    """The optimizer would move a transpose past the casts, and so onto float16, were they not of a vector."""
    if not isinstance(node.op, Cast):
        return in_32_bits(b, node)
    (x,) = node.inputs
    return b.reshape(add_unfolded(node, node.op, b.create_cast(b.flatten(x), FLOAT64)), x.shape)


@bug(Dequantize, "WebGPU's DequantizeLinear misplaces codes, and subtracts the zero point without a sign")
def dequantizer(node: Node) -> bool:
    return True


@dequantizer.cure
def dequantize_in_floats(b: Builder, node: Node[Dequantize]) -> Replacement:
    codes, scale, zero_point = node.inputs
    if scale.dtype != FLOAT32:
        return NO_MATCH
    offset, step = (_spread(b, node.op, codes, vector) for vector in (zero_point, scale))
    return (_codes_as_floats(b, node) - offset) * step


def _codes_as_floats(b: Builder, node: Node[Dequantize]) -> Value:
    """A weight stays small in the file. An activation stays on the GPU, which has neither QuantizeLinear nor Round."""
    codes = node.inputs[0]
    if codes.is_constant:
        return add_unfolded(node, Cast(dtype=FLOAT32), codes)
    op = codes.producer.op
    if not isinstance(op, Quantize) or codes.producer.inputs[0].dtype != FLOAT32 or codes.dtype.itemsize > 2:
        return b.create_cast(codes, FLOAT32)
    x, scale, zero_point = codes.producer.inputs
    rounded = x / _spread(b, op, x, scale) + _ROUNDER - (_ROUNDER - _spread(b, op, x, zero_point))
    return b.clip(rounded, lowest(codes.dtype), highest(codes.dtype))


def _spread(b: Builder, op: Quantize | Dequantize, x: Value, vector: Value) -> Value:
    floats = b.create_cast(vector, FLOAT32)
    return floats if op.axis is None else along(b, floats, op.axis, x.rank)


# Empty tensors


@bug(Reduce, "WebGPU's Reduce ops fail on an empty axis")
def empty_reduction(node: Node[Reduce]) -> bool:
    (x,) = node.inputs
    return is_on_gpu(x) and any(may_be_empty(x.shape[axis]) for axis in unproved_axes(node))


@empty_reduction.cure
def never_empty(b: Builder, node: Node[Reduce]) -> Replacement:
    axes = [axis for axis in unproved_axes(node) if may_be_empty(node.inputs[0].shape[axis])]
    return NO_MATCH if node.op.how == "mean" else with_neutral_element(b, node, axes)


@bug(Pad, "WebGPU's Pad fails on an empty tensor")
def empty_pad(node: Node) -> bool:
    x = node.inputs[0]
    return is_on_gpu(x) and any(map(may_be_empty, x.shape))


@bug(Split, "WebGPU's Split does not support an empty output")
def empty_piece(node: Node[Split]) -> bool:
    return is_on_gpu(node.inputs[0]) and any(piece.shape[node.op.axis] == 0 for piece in node.outputs)


@RULES.rewrite(Range, "WebGPU's Range drops the sign of its count, so it is never empty", seen_on=VERSION)
def empty_range(b: Builder, node: Node) -> Replacement | None:
    return range_towards_its_stop(b, node) if is_on_gpu(node.output) else NO_MATCH


# Shaders that are reused where they do not fit


@bug(Reduce, "WebGPU's reductions may keep the sizes of their first run")
def stale_reduction(node: Node[Reduce]) -> bool:
    """To guess the number of results, reduce.ts looks at as many leading axes as there are to reduce."""
    (x,) = node.inputs
    leading = x.shape[: len(node.op.axes)]
    return is_on_gpu(x) and set(leading) != {1} and not sizes.at_most(x.type.numel, _FEW_RESULTS)


@stale_reduction.cure
def behind_leading_ones(b: Builder, node: Node[Reduce]) -> Value:
    added = range(len(node.op.axes))
    axes = tuple(axis + len(added) for axis in node.op.axes)
    return b.squeeze(b.create_base_op(node.op, [b.unsqueeze(node.inputs[0], added)], axes=axes), added)


@bug(Where, "WebGPU's Where may reuse a shader that does not broadcast")
def stale_selection(node: Node) -> bool:
    ranks, shapes = {x.rank for x in node.inputs}, {x.shape for x in node.inputs}
    return is_on_gpu(node.output) and len(ranks) == 1 and len(shapes) > 1


@stale_selection.cure
def at_two_ranks(b: Builder, node: Node) -> Value:
    condition, x, y = node.inputs
    return b.squeeze(b.where(condition[None], x, y), [0])


# Slices and indices


@bug(Slice, "WebGPU's Slice needs its axes in order, and the optimizer may permute them")
def slice_of_many_axes(node: Node[Slice]) -> bool:
    return is_on_gpu(node.inputs[0]) and len(node.op.axes) > 1


@slice_of_many_axes.cure
def slice_or_gather_each_axis(b: Builder, node: Node[Slice]) -> Value:
    x, *all_bounds = node.inputs
    for i, axis in enumerate(node.op.axes):
        bounds = [bound[i : i + 1] for bound in all_bounds]
        if _runs_forwards(*(bound.type.elements[0] for bound in bounds)):
            x = b.create_base_op(Slice, [x, *bounds], axes=(axis,))
        else:
            x = b.gather(x, b.create_base_op(Slice, [b.arange(x.shape[axis]), *bounds], axes=(0,)), axis)
    return x


@bug(Split, f"WebGPU's Split may fail with more than {_MOST_PIECES} results")
def many_results(node: Node) -> bool:
    return is_on_gpu(node.inputs[0]) and len(node.outputs) > _MOST_PIECES


@bug(Slice, "WebGPU's Slice is right only from a start to a later end", cures=[slice_or_gather_each_axis])
def backward_slice(node: Node) -> bool:
    x, *bounds = node.inputs
    return is_on_gpu(x) and not all(map(_runs_forwards, *(bound.type.elements for bound in bounds)))


def _runs_forwards(start: Size | None, end: Size | None, step: Size | None) -> bool:
    """Tell whether a slice is sure to step forwards, and to end no sooner than it starts."""
    if step is None or not sizes.at_most(1, step):
        return False
    if start == 0 or (isinstance(end, int) and end >= FAR):
        return True
    if start is None or end is None:
        return False
    return sizes.at_most(start, end) and (sizes.is_count(start) or sizes.at_most(end, -1))


@bug(GatherElements, "WebGPU's GatherElements gives zeros above rank 4")
def elements_of_high_rank(node: Node) -> bool:
    return node.output.rank > 4


@elements_of_high_rank.cure
def at_rank_3(b: Builder, node: Node[GatherElements]) -> Value:
    (x, index), axis = node.inputs, node.op.axis
    x = b.slice(x, {other: slice(size) for other, size in enumerate(index.shape) if other != axis})
    table, places = (b.reshape(each, around(each.shape, axis)) for each in (x, index))
    return b.reshape(b.gather_elements(table, places, 1), index.shape)


@bug(CumSum, "WebGPU's CumSum gives zeros when it runs backwards")
def backward_sum(node: Node[CumSum]) -> bool:
    return node.op.reverse and is_on_gpu(node.output)


@backward_sum.cure
def on_the_mirror_image(b: Builder, node: Node[CumSum]) -> Value:
    backwards = {node.op.axis: slice(None, None, -1)}
    return b.slice(b.create_base_op(node.op, [b.slice(node.inputs[0], backwards)], reverse=False), backwards)


@RULES.spelling(NonMaxSuppression, "the usual spelling of NonMaxSuppression has a CumSum that runs backwards")
def suppress_by_range(op: NonMaxSuppression, out: OnnxWriter, boxes: Name, eligible: Name) -> Name:
    length = out.node("Gather", out.node("Shape", eligible), out.const(1))
    falling = out.node("Range", length, out.const(0), out.const(-1))
    return op.by_scores(out, boxes, out.node("Mul", out.cast(falling, FLOAT32), out.cast(eligible, FLOAT32)))


# Images


@bug((Pool, GlobalAveragePool), "WebGPU's MaxPool and AveragePool fail in 3-D")
def pool_of_a_volume(node: Node) -> bool:
    return node.output.rank > 4


@pool_of_a_volume.cure
def planes_and_then_depth(b: Builder, node: Node) -> Replacement:
    op, (x,) = node.op, node.inputs
    if x.rank != 5 or not isinstance(op, Pool):
        return NO_MATCH
    batch, channels, depth, *plane = x.shape
    planes = b.create_base_op(_on_planes(op), [b.reshape(x, [batch, channels * depth, *plane])])
    columns = b.reshape(planes, [batch, channels, depth, sizes.product(planes.shape[2:])])
    windows = {"kernel": (op.kernel[0], 1), "strides": (op.strides[0], 1), "pads": (op.pads[0], 0, op.pads[3], 0)}
    return b.reshape(b.create_base_op(op, [columns], **windows), node.output.shape)


@bug(Convolution, "WebGPU has no ConvTranspose in 3-D, and its Conv3D ignores groups and fails on uneven pads")
def convolution_of_a_volume(node: Node) -> bool:
    return node.output.rank > 4


@convolution_of_a_volume.cure
def sum_over_depth(b: Builder, node: Node) -> Replacement:
    """Each layer of the kernel convolves the planes that it meets, which all go into the batch."""
    op, (x, weight, *bias) = node.op, node.inputs
    if x.rank != 5 or not isinstance(op, Conv):
        return NO_MATCH
    window, (batch, channels, depth, *plane) = op.windows(x.shape, weight.shape)[0], node.output.shape
    x = b.pad(b.swap_axes(x, 1, 2), {1: (window.before, window.after)})

    def layer(tap: int, *bias: Value) -> Value:
        met = b.gather(x, b.arange(depth) * window.stride + tap * window.dilation, 1)
        planes = b.reshape(met, [batch * depth, *x.shape[2:]])
        return b.create_base_op(_on_planes(op), [planes, weight[:, :, tap], *bias])

    total = sum(map(layer, range(1, window.kernel)), layer(0, *bias))
    return b.swap_axes(b.reshape(total, [batch, depth, channels, *plane]), 1, 2)


def _on_planes(op: Conv | Pool) -> Primitive:
    windows: dict[str, Any] = {name: value[1:] for name, value in op if name in ("kernel", "strides", "dilations")}
    return op.model_copy(update=windows | {"pads": (*op.pads[1:3], *op.pads[4:])})


@bug(ConvTranspose, "WebGPU's ConvTranspose is wrong with asymmetric padding")
def uneven_transposed_pads(node: Node[ConvTranspose]) -> bool:
    return pads_unevenly(node.op)


@bug(InstanceNorm, "WebGPU's InstanceNormalization lets its spare threads write to the last element")
def spare_threads(node: Node) -> bool:
    """A thread takes up to four channels of a pixel. None is spare if they fill one row of workgroups exactly."""
    if (shape := node.output.type.fixed_shape) is None:
        return True
    workgroups, rest = divmod(math.prod(shape) // math.gcd(shape[1], 4), _THREADS_IN_A_WORKGROUP)
    return rest > 0 or max(workgroups, shape[0] * shape[1]) > MOST_WORKGROUPS


@bug(Resize, "WebGPU's Resize rounds a scaled size to the nearest, and not down")
def rounded_size(node: Node[Resize]) -> bool:
    return not node.op.scales_exactly(node.inputs[0].shape[2:], node.output.shape[2:])


RULES.rewrite((Sin, Cos), "WebGPU's Sin and Cos may be off by 0.0005", seen_on=VERSION)(sine_by_polynomial)
