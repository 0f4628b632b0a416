"""What OpenVINO lacks or gets wrong, where a profile cannot say it, and the cures."""

from __future__ import annotations

import math

import numpy as np

from canon.analysis.assumptions import may_be_empty
from canon.analysis.reach import only, sources
from canon.builder import Builder
from canon.ir import sizes
from canon.ir.dtypes import BOOL, FLOAT32, FLOAT64, INT64, UINT32, UINT64, is_float, is_integer
from canon.ir.graph import Node, Value
from canon.ir.ops import Output
from canon.ir.sizes import Size
from canon.legalization.bridges.arithmetic import bool_by_comparing, remainder_by_infinity
from canon.legalization.bridges.control import first_trip_apart, may_stack_nothing
from canon.legalization.bridges.guards import fail_in_gather_elements
from canon.legalization.bridges.indexing import range_towards_its_stop
from canon.legalization.bridges.widening import in_float32
from canon.legalization.fences import fence_result
from canon.legalization.narrow import NARROW_RULES, WAY_ROUND
from canon.legalization.rules import Rules
from canon.legalization.target import BaseTarget
from canon.patterns.matching import made_by
from canon.patterns.rewriting import NO_MATCH, Replacement
from canon.primitives.activation import HardSigmoid
from canon.primitives.base import Primitive, as_tuple
from canon.primitives.control import While
from canon.primitives.conv import Conv
from canon.primitives.detection_nms import NmsByScore, NonMaxSuppression
from canon.primitives.detection_roi import MaxRoiPool
from canon.primitives.elementwise import Cast, Clip, Elementwise, Exp, Mod, Mul
from canon.primitives.fourier import Dft
from canon.primitives.indexing import GatherElements, ScatterElements, TopK
from canon.primitives.linalg import Gemm, MatMul
from canon.primitives.norm import BatchNorm
from canon.primitives.pool import GlobalAveragePool, Pool
from canon.primitives.quantize import Quantize
from canon.primitives.recurrent import Recurrent
from canon.primitives.reduce import Reduce
from canon.primitives.require import Require
from canon.primitives.resize import Resize
from canon.primitives.shape import Expand, Range, ShapeOf, Tile, Transpose
from canon.primitives.slicing import Pad, Slice
from canon.primitives.unique import Unique
from canon.targets.openvino.products import is_fixed

RULES = Rules(*NARROW_RULES)


@RULES.rule(Primitive, "OpenVINO holds uint32 and uint64 as int32", seen_on="2026.5", is_final=True, hint=WAY_ROUND)
def wide_unsigned(node: Node, target: BaseTarget) -> bool:
    return not target.settings.narrow and any(x.dtype in (UINT32, UINT64) for x in (*node.inputs, *node.outputs))


# Element by element


@RULES.rule(Cast, "OpenVINO's Cast to bool makes NaN false", seen_on="2026.5", cures=[bool_by_comparing])
def float_to_bool(node: Node[Cast]) -> bool:
    return node.op.dtype == BOOL and is_float(node.inputs[0].dtype)


@RULES.rule(HardSigmoid, "OpenVINO's HardSigmoid takes an attribute of 0 for its default", seen_on="2026.5")
def zero_attribute(node: Node[HardSigmoid]) -> bool:
    return 0 in (node.op.alpha, node.op.beta)


@RULES.rule(Clip, "OpenVINO's Clip rounds integer bounds to float32", seen_on="2026.5")
def large_bounds(node: Node[Clip]) -> bool:
    return any(map(_may_be_rounded, node.inputs[1:]))


@RULES.rule(Pad, "OpenVINO's Pad rounds an integer fill to float32", seen_on="2026.5")
def large_fill(node: Node[Pad]) -> bool:
    return node.op.mode == "constant" and _may_be_rounded(node.inputs[2])


def _may_be_rounded(x: Value) -> bool:
    return is_integer(x.dtype) and (x.constant is None or abs(x.constant.item()) > 2**24)


@RULES.rule(Mul, "OpenVINO makes a finite float32 of an infinite float64 factor", seen_on="2026.5", cures=[in_float32])
def infinite_double(node: Node[Mul]) -> bool:
    factor = node.inputs[1]
    return factor.dtype == FLOAT64 and factor.constant is not None and bool(np.isinf(factor.constant).any())


@RULES.rewrite(Exp, "OpenVINO's Exp makes infinity of NaN", seen_on="2026.5")
def power_of_nan(b: Builder, node: Node[Exp]) -> Value:
    (x,) = node.inputs
    return b.where(x <= math.inf, b.exp(x), x)


RULES.rewrite(Mod, "OpenVINO's Mod gives NaN for an infinite divisor", seen_on="2026.5")(remainder_by_infinity)


@RULES.rule(Quantize, "OpenVINO's QuantizeLinear may miss a half by a step, which shows in the codes", seen_on="2026.5")
def visible_codes(node: Node[Quantize]) -> bool:
    return any(isinstance(user.op, Cast | Output) for user in node.output.users)


@RULES.rule(Require, "OpenVINO fails a run at less cost in GatherElements", cures=[fail_in_gather_elements])
def costly_check(node: Node[Require]) -> bool:
    """There no size becomes dynamic."""
    return True


# Layers


@RULES.rule(MatMul, "OpenVINO takes two MatMuls by 1x1 matrices for attention, and cannot load them", seen_on="2026.5")
def product_by_one_number(node: Node[MatMul]) -> bool:
    x, y = node.inputs
    return y.shape == (1, 1) and x.rank > 1


@product_by_one_number.cure
def by_multiplying(b: Builder, node: Node[MatMul]) -> Value:
    return b.mul(*node.inputs)


@RULES.rewrite(MatMul, "OpenVINO's MatMul cannot broadcast to a batch of weights at dynamic sizes", seen_on="2026.5")
def batch_of_weights(b: Builder, node: Node[MatMul]) -> Replacement:
    x, y = node.inputs
    batch = y.shape[:-2]
    broadcasts = batch and x.rank > 1 and x.shape[:-2] != batch
    if broadcasts and y.is_constant and node.output.type.fixed_shape is None:
        return b.expand(x, (*batch, 1, 1)) @ y
    return NO_MATCH


@RULES.rewrite(MatMul, "OpenVINO's MatMul gives garbage if its inner size is 0", seen_on="2026.5")
def product_of_nothing(b: Builder, node: Node[MatMul]) -> Replacement:
    x, y = node.inputs
    if not may_be_empty(x.shape[-1]):
        return NO_MATCH
    return b.pad(x, {x.rank - 1: (0, 1)}) @ b.pad(y, {max(y.rank - 2, 0): (0, 1)})


@RULES.rule(Gemm, "OpenVINO's Gemm does not support an inner size of 0")
def layer_of_nothing(node: Node[Gemm]) -> bool:
    return may_be_empty(node.inputs[0].shape[0 if node.op.transpose_x else 1])


@RULES.rewrite(Reduce, "OpenVINO misapplies a constant that it fuses into a reduction of integers", seen_on="2026.5")
def fused_integer_reduction(b: Builder, node: Node[Reduce]) -> Replacement:
    result = node.output
    may_fuse = any(isinstance(user.op, Elementwise) for user in result.users)
    return fence_result(b, node) if may_fuse and is_integer(result.dtype) and result.type.numel != 1 else NO_MATCH


@RULES.rule((Reduce, GlobalAveragePool), "OpenVINO's ReduceMean gives 0 for an empty tensor", seen_on="2026.5")
def empty_mean(node: Node[Reduce | GlobalAveragePool]) -> bool:
    op, (x,) = node.op, node.inputs
    mean = op if isinstance(op, Reduce) else Reduce(how="mean", axes=tuple(range(2, x.rank)))

    def keeps_its_shape(step: Node, position: int) -> bool:
        return position == 0 and isinstance(step.op, Elementwise | BatchNorm) and step.inputs[0].shape == x.shape

    if not mean.may_average_nothing(x.shape):
        return False
    has_pixels = any(isinstance(source.producer.op, Conv | Pool) for source in sources(x, keeps_its_shape))
    return 0 in mean.axes or not has_pixels


@RULES.rewrite(Pool, "OpenVINO's MaxPool and AveragePool fail on a dynamic size below the kernel", seen_on="2026.5")
def short_axes(b: Builder, node: Node[Pool]) -> Replacement:
    """Pad for the shortest input. On a longer one, that may give one window too many, which is cut off."""
    op, (x,) = node.op, node.inputs
    if op.same:
        return NO_MATCH
    pads, cuts = list(op.pads), {}
    for axis, window in enumerate(op.windows(x.shape), 2):
        size = x.shape[axis]
        most = window.overhang(int(max(sizes.bounds(size)[0], 1)))
        if isinstance(most, int) and most:
            pads[axis - x.rank] += most
            cuts[axis] = slice(sizes.maximum(window.count(size), 1))
    return b.slice(b.create_base_op(op, [x], pads=tuple(pads)), cuts) if cuts else NO_MATCH


@RULES.rule(Resize, "OpenVINO's Resize leaves an axis alone if its size stays", seen_on="2026.5")
def scale_within_its_size(node: Node[Resize]) -> bool:
    """A scale a little above 1 may add no pixel. Only a short axis is as small as that needs."""
    axes = zip(node.op.scales or (), node.inputs[0].shape[2:], node.output.shape[2:], strict=False)
    return any(scale > 1 and (size == count if isinstance(size, int) else scale < 1.5) for scale, size, count in axes)


@RULES.rule(
    Recurrent, "OpenVINO cannot load an LSTM, GRU or RNN with a fixed state and a dynamic batch", seen_on="2026.5"
)
def fixed_state(node: Node[Recurrent]) -> bool:
    _, states = node.op.lengths_and_states(node.inputs[4:])
    return not isinstance(node.inputs[0].shape[1], int) and any(state.is_constant for state in states)


@fixed_state.cure
def with_fixed_batch(b: Builder, node: Node[Recurrent]) -> Replacement:
    x, *others = node.inputs
    batch = next(state.shape[1] for state in others[::-1] if state.is_constant)
    return b.create_base_op(node.op, [b.reshape(x, x.type.with_size(1, batch).shape), *others])


@RULES.rule(Recurrent, "OpenVINO runs an LSTM, GRU or RNN with computed weights in bfloat16")
def computed_recurrent_weights(node: Node[Recurrent], target: BaseTarget) -> bool:
    return not target.settings.fast_math and not all(map(is_fixed, node.inputs[1:4]))


@RULES.rule(MaxRoiPool, "OpenVINO's MaxRoiPool takes only float32 images", cures=[in_float32])
def other_than_float32(node: Node[MaxRoiPool]) -> bool:
    return node.output.dtype != FLOAT32


@RULES.rewrite(Dft, "OpenVINO's DFT misreads the last axis of a real signal", seen_on="2026.5")
def real_signal(b: Builder, node: Node[Dft]) -> Replacement:
    length, real, *imaginary = node.inputs
    if imaginary:
        return NO_MATCH
    spectrum = as_tuple(b.create_base_op(node.op, [length, real, b.full(real.shape, 0, real.dtype)], onesided=False))
    bins = {node.op.axis: slice(b.integers(length)[0] // 2 + 1)}
    return [b.slice(part, bins) for part in spectrum] if node.op.onesided else spectrum


# Moving and choosing

RULES.rewrite(Range, "OpenVINO's Range counts a step that leads away from the stop", seen_on="2026.5")(
    range_towards_its_stop
)


@RULES.rule(Tile, "OpenVINO's Tile goes wrong on images of dynamic size", seen_on="2026.5")
def dynamic_tile(node: Node[Tile]) -> bool:
    x = node.inputs[0]
    return x.type.fixed_shape is None and x.rank > 3


@dynamic_tile.cure
def tile_by_expanding(b: Builder, node: Node[Tile]) -> Value:
    x, repeats = node.inputs
    for axis, count in enumerate(b.integers(repeats)):
        if count != 1:
            copies = b.expand(b.unsqueeze(x, [axis]), (*x.shape[:axis], count, *x.shape[axis:]))
            x = b.reshape(copies, x.type.with_size(axis, count * x.shape[axis]).shape)
    return x


@RULES.rewrite(GatherElements, "OpenVINO's GatherElements fails on an index smaller than the data", seen_on="2026.5")
def smaller_index(b: Builder, node: Node[GatherElements]) -> Replacement:
    x, index = node.inputs
    larger = [axis for axis, size in enumerate(x.shape) if axis != node.op.axis and size != index.shape[axis]]
    for axis in larger:
        x = b.gather(x, b.arange(index.shape[axis]), axis)
    return b.create_base_op(node.op, [x, index]) if larger else NO_MATCH


@RULES.rewrite(GatherElements, "OpenVINO drops a Slice that comes before GatherElements", seen_on="2026.5")
def sliced_data(b: Builder, node: Node[GatherElements]) -> Replacement:
    x, index = node.inputs
    if not any(made_by(source, Slice) for source in sources(x, only(Cast, Transpose))):
        return NO_MATCH
    twice = b.concat([x, x], node.op.axis)  # Indices from either end still read the same.
    return b.create_base_op(node.op, [twice, index])


@RULES.rule(TopK, "OpenVINO's TopK puts equal values in any order", seen_on="2026.5")
def ties(node: Node[TopK]) -> bool:
    return node.op.stable


@RULES.rewrite(Unique, "OpenVINO's Unique misreports where a value first occurs, and how often", seen_on="2026.5")
def occurrences(b: Builder, node: Node[Unique]) -> Replacement:
    (x,) = node.inputs
    values, _, inverse, wrong_counts = as_tuple(b.create_base_op(Unique, [x]))
    # Were this read from the values, OpenVINO would take it for the size of x.
    count, size = b.create_base_op(ShapeOf, [wrong_counts]), x.shape[0]

    def scattered(start: Size, updates: Value, how: str) -> Value:
        table = b.create_base_op(Expand, [b.scalar(start, INT64), count])
        return b.create_base_op(ScatterElements, [table, inverse, updates], axis=0, reduction=how)

    def sort(keys: Value) -> tuple[Value, ...]:
        return as_tuple(b.create_base_op(TopK, [keys, count], axis=0, largest=False, stable=False))

    first, counts = scattered(size, b.arange(size), "min"), scattered(0, b.full([size], 1, INT64), "add")
    if node.op.ascending:
        return values, first, inverse, counts
    first, order = sort(first)
    _, new_places = sort(order)
    return b.gather(values, order), first, b.gather(new_places, inverse), b.gather(counts, order)


@RULES.rule(Resize, "OpenVINO's nearest Resize takes another pixel at a tie if corners are aligned", seen_on="2026.5")
def rounded_resize(node: Node[Resize]) -> bool:
    """With the other coordinates, it divides as ONNX does."""
    return node.op.rounding is not None and node.op.coordinates == "align_corners"


@RULES.rule(NmsByScore, "OpenVINO's NonMaxSuppression differs from ONNX's at its thresholds")
def nms_by_score(node: Node) -> bool:
    return True


@RULES.rule(NonMaxSuppression, "OpenVINO's NonMaxSuppression needs boxes, with a fixed number of coordinates")
def unshaped_boxes(node: Node[NonMaxSuppression]) -> bool:
    shape = node.inputs[0].shape
    return 0 in shape or not isinstance(shape[2], int)


@unshaped_boxes.cure
def with_four_coordinates(b: Builder, node: Node[NonMaxSuppression]) -> Value:
    boxes, eligible = node.inputs
    if 0 in boxes.shape:
        return b.create_const(np.empty((0, 2), INT64))
    return b.create_base_op(node.op, [b.reshape(boxes, (*boxes.shape[:2], 4)), eligible])


@RULES.rule(NonMaxSuppression, "OpenVINO's NonMaxSuppression drops equal boxes at a threshold of 1", seen_on="2026.5")
def threshold_of_one(node: Node[NonMaxSuppression]) -> bool:
    return node.op.threshold >= 1


@RULES.rule(
    While,
    "OpenVINO's Loop gives the previous run's output after zero iterations",
    seen_on="2026.5",
    cures=[first_trip_apart],
)
def stack_of_no_trips(node: Node[While]) -> bool:
    return may_stack_nothing(node)
