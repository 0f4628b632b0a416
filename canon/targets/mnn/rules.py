"""What MNN lacks or gets wrong, where a profile cannot say it, and the cures."""

from __future__ import annotations

import math
from fractions import Fraction

from canon.analysis.assumptions import may_be_empty
from canon.analysis.reach import behind
from canon.builder import Builder
from canon.ir import sizes
from canon.ir.dtypes import BOOL, FLOAT32, INT8, INT32, INT64, UINT8, is_float, is_integer
from canon.ir.graph import Node, Value
from canon.legalization.bridges.arithmetic import abs_by_maximum, bool_by_comparing, remainder_by_infinity
from canon.legalization.bridges.control import may_stack_nothing, stacks_with_a_spare_row
from canon.legalization.bridges.indexing import indices_from_start
from canon.legalization.bridges.products import vectors_as_matrices
from canon.legalization.bridges.reductions import unproved_axes, with_neutral_element
from canon.legalization.bridges.widening import computed_in
from canon.legalization.bridges.windows import pads_unevenly
from canon.legalization.bridging import bridging
from canon.legalization.narrow import NARROW_RULES
from canon.legalization.rules import Rules
from canon.legalization.target import BaseTarget
from canon.patterns.matching import made_by
from canon.patterns.rewriting import NO_MATCH, Declined, Replacement
from canon.primitives.activation import Gelu, PRelu, Softplus
from canon.primitives.control import While
from canon.primitives.conv import Conv, Convolution, ConvTranspose
from canon.primitives.detection_nms import NmsByScore, NonMaxSuppression
from canon.primitives.elementwise import Abs, Add, Cast, Clip, Exp, Mod, Round
from canon.primitives.fence import Fence
from canon.primitives.indexing import Gather, GatherElements, GatherND, ScatterElements, ScatterND, TopK, from_start
from canon.primitives.linalg import Gemm, MatMul
from canon.primitives.norm import along
from canon.primitives.pool import AveragePool
from canon.primitives.recurrent import Recurrent
from canon.primitives.reduce import ArgReduce, Reduce
from canon.primitives.require import Require
from canon.primitives.resize import Resize
from canon.primitives.shape import Range, Reshape, Transpose
from canon.primitives.slicing import FAR, Pad, Slice
from canon.targets.mnn.converter import is_known_on_trial

RULES = Rules(*NARROW_RULES)
# The converter looks through these ops.
_SEEN_THROUGH = (Cast, Transpose)

# Element by element


@RULES.rule(Cast, "MNN's Cast to bool gives an int32 other than 0 and 1", seen_on="3.6.1", cures=[bool_by_comparing])
def cast_to_bool(node: Node[Cast]) -> bool:
    return node.op.dtype == BOOL


@RULES.rewrite(Cast, "MNN's converter crashes if the model starts with a Cast to uint8", seen_on="3.6.1")
def leading_cast(b: Builder, node: Node[Cast]) -> Replacement:
    (x,) = node.inputs
    if node.op.dtype != UINT8 or behind(x, *_SEEN_THROUGH).producer.is_computation:
        return NO_MATCH
    return b.create_cast(b.create_base_op(Fence, [x]), UINT8)


@RULES.rule(Abs, "MNN's Abs makes 0 of NaN, and rounds integers to float32", seen_on="3.6.1", cures=[abs_by_maximum])
def inexact_abs(node: Node[Abs]) -> bool:
    return node.output.dtype.itemsize >= 4


@RULES.rule(Clip, "MNN's Clip gives the lower bound where that is above the upper", seen_on="3.6.1")
def crossed_bounds(node: Node[Clip]) -> bool:
    low, high = (bound.constant for bound in node.inputs[1:])
    return low is not None and high is not None and bool(high < low)


@RULES.rewrite(Exp, "MNN's Exp clamps the exponent to 87 either way, even if that is NaN", seen_on="3.6.1")
def squared_root(b: Builder, node: Node[Exp]) -> Value:
    (x,) = node.inputs
    root = b.exp(x * 0.5)
    return b.where(x <= math.inf, root * root, x)


@RULES.rewrite(Softplus, "MNN's Softplus stops growing at 87", seen_on="3.6.1")
def large_softplus(b: Builder, node: Node[Softplus]) -> Value:
    (x,) = node.inputs
    return b.maximum(b.create_base_op(node.op, [x]), x)


@RULES.rewrite(Round, "MNN's Round rounds 0.5 away from zero", seen_on="3.6.1")
def halves_to_even(b: Builder, node: Node[Round]) -> Value:
    (x,) = node.inputs
    away = b.round(x)
    step = x - away
    return b.where(b.equal(step * step, 0.25), b.round(x * 0.5) * 2, away)


RULES.rewrite(Mod, "MNN's Mod gives NaN for an infinite divisor", seen_on="3.6.1")(remainder_by_infinity)


@RULES.rewrite(PRelu, "MNN's PRelu counts the axes of a constant slope from the left", seen_on="3.6.1")
def slope_of_lower_rank(b: Builder, node: Node[PRelu]) -> Replacement:
    x, slope = node.inputs
    if not slope.is_constant or slope.rank == x.rank:
        return NO_MATCH
    return b.create_base_op(node.op, [x, b.unsqueeze(slope, range(x.rank - slope.rank))])


@bridging(Gelu)
def gelu_that_stays_exact(b: Builder, node: Node[Gelu], target: BaseTarget) -> Replacement:
    """The converter fuses the usual formula into the tanh one. This takes one op less than a fence would."""
    if node.op.approximate or target.settings.fast_math:
        return NO_MATCH
    (x,) = node.inputs
    half = x * 0.5
    return half * b.erf(x * math.sqrt(0.5)) + half


@RULES.rewrite(Require, "MNN rounds an integer to float32 in a Mul by the 1 of a run-time check", seen_on="3.6.1")
def checked_integer(b: Builder, node: Node[Require]) -> Replacement:
    x, breaches = node.inputs
    if not is_integer(x.dtype):
        return NO_MATCH
    return x + (b.create_base_op(node.op, [b.scalar(1, x.dtype), breaches]) - 1)


# Layers


@RULES.rule(Conv, "MNN's Winograd convolution loses four digits", seen_on="3.6.1")
def winograd(node: Node[Conv], target: BaseTarget) -> bool:
    op, weight = node.op, node.inputs[1]
    if target.settings.fast_math or weight.rank != 4 or not weight.is_constant:
        return False
    outputs, inputs, height, width = weight.shape
    is_depthwise = inputs == 1 and outputs == op.groups
    return height == width != 1 and {*op.strides, *op.dilations} == {1} and not is_depthwise


@winograd.cure
def by_alternate_rows(b: Builder, node: Node[Conv]) -> Value:
    """Convolve with the kernel's even rows and with its odd ones. Neither is square, and the work is the same."""
    op, (x, weight, *bias) = node.op, node.inputs
    height = weight.shape[2]
    assert isinstance(height, int)
    above, left, below, right = ((height - 1) // 2,) * 2 + (height // 2,) * 2 if op.same else op.pads

    def part(first: int, *bias: Value) -> Value:
        last = range(first, height, 2)[-1]
        top, bottom = above - first, below - (height - 1 - last)
        rows = x if min(top, bottom) >= 0 else b.slice(x, {2: slice(max(-top, 0), min(bottom, 0) or None)})
        pads = (max(top, 0), left, max(bottom, 0), right)
        half = Conv(strides=(1, 1), pads=pads, dilations=(2 if last > first else 1, 1), groups=op.groups)
        return b.create_base_op(half, [rows, weight[:, :, first::2], *bias])

    return part(0, *bias) + part(1)


@RULES.rule(Convolution, "MNN's Conv and ConvTranspose need a constant bias")
def computed_bias(node: Node[Convolution]) -> bool:
    return any(not bias.is_constant for bias in node.inputs[2:])


@computed_bias.cure
def bias_apart(b: Builder, node: Node[Convolution]) -> Value:
    x, weight, bias = node.inputs
    return b.create_base_op(node.op, [x, weight]) + along(b, bias, 1, x.rank)


@RULES.rule(Conv, "MNN's Conv in three dimensions has neither dilations nor uneven padding")
def unusual_volume(node: Node[Conv]) -> bool:
    return node.output.rank == 5 and (node.op.same or pads_unevenly(node.op) or max(node.op.dilations) > 1)


@RULES.rule(AveragePool, "MNN's AveragePool counts the same padding on both sides", seen_on="3.6.1")
def counted_pads(node: Node[AveragePool]) -> bool:
    return node.op.include_pads and (node.op.same or pads_unevenly(node.op))


@RULES.rule(ConvTranspose, "MNN's depthwise ConvTranspose crashes on padding wider than the kernel", seen_on="3.6.1")
def wide_padding(node: Node[ConvTranspose]) -> bool:
    inputs, outputs, *kernel = node.inputs[1].shape
    is_wide = not all(map(sizes.at_most, node.op.pads, kernel * 2))
    return (inputs, outputs) == (node.op.groups, 1) and is_wide


@wide_padding.cure
def crop_afterwards(b: Builder, node: Node[ConvTranspose]) -> Value:
    pads, rank = node.op.pads, len(node.op.strides)
    whole = b.create_base_op(node.op, node.inputs, pads=(0,) * len(pads))
    return b.slice(whole, {axis + 2: slice(pads[axis], -pads[axis + rank] or None) for axis in range(rank)})


@RULES.rule(Gemm, "MNN's Gemm needs a constant bias with one element for each column", seen_on="3.6.1")
def unusual_bias(node: Node[Gemm]) -> bool:
    return any(not bias.is_constant or bias.shape != node.output.shape[1:] for bias in node.inputs[2:])


@RULES.rule(
    MatMul, "MNN's MatMul fails on a vector, or writes past its result", seen_on="3.6.1", cures=[vectors_as_matrices]
)
def vector_product(node: Node[MatMul]) -> bool:
    return any(x.rank == 1 for x in node.inputs)


@RULES.rewrite(Add, "MNN fuses a constant Add into a layer's bias, even on the wrong axis", seen_on="3.6.1")
def false_bias(b: Builder, node: Node[Add]) -> Replacement:
    x, constant = node.inputs[::-1] if node.inputs[0].is_constant else node.inputs
    if not constant.is_constant or constant.type.numel == 1:
        return NO_MATCH
    source = behind(x, *_SEEN_THROUGH)
    is_bias = made_by(source, MatMul, Gemm) and constant.shape == x.shape[-1:]
    # The converter may make a convolution of these, or look through them to find one.
    may_fuse = made_by(source, Conv, ConvTranspose, MatMul, Gemm, Reshape, Add)
    return x - (-constant) if may_fuse and not is_bias else NO_MATCH


@RULES.rule(
    (Recurrent, NonMaxSuppression),
    "MNN's converter takes a dynamic first size for 1, and unrolls a recurrent op or NMS for that",
    seen_on="3.6.1",
)
def unrolled_on_trial(node: Node) -> bool:
    x = node.inputs[0]
    return not isinstance(x.shape[0], int) and (x in node.graph.inputs or is_known_on_trial(x))


@RULES.rule(Resize, "MNN's nearest Resize lacks ONNX's ways to round")
def rounded_resize(node: Node[Resize]) -> bool:
    """With aligned corners it differs only for a result that lies halfway between two pixels."""
    op, before, after = node.op, sizes.all_fixed(node.inputs[0].shape[2:]), sizes.all_fixed(node.output.shape[2:])
    if op.rounding or (op.mode, op.coordinates) != ("nearest", "align_corners") or not (before and after):
        return op.rounding is not None
    steps = (Fraction(size - 1, max(count - 1, 1)) for size, count in zip(before, after, strict=True))
    return any(step.denominator % 2 == 0 for step in steps)


@RULES.rule(NmsByScore, "MNN's NonMaxSuppression needs sorted boxes of one class")
def nms_by_score(node: Node) -> bool:
    return True


# Reductions


@RULES.rule(Reduce, "MNN's Reduce ops crash on an empty axis, except ReduceSum on that axis alone", seen_on="3.6.1")
def empty_axis(node: Node[Reduce]) -> bool:
    is_safe = node.op.how == "mean" or (node.op.how == "sum" and len(node.op.axes) == 1)
    return not is_safe and bool(_emptiable_axes(node))


@empty_axis.cure
def never_empty(b: Builder, node: Node[Reduce]) -> Value:
    return with_neutral_element(b, node, _emptiable_axes(node), INT32 if node.output.dtype == INT64 else None)


def _emptiable_axes(node: Node[Reduce]) -> list[int]:
    """An input is taken to have elements, since a copy of a feature map would cost time. That of a mask does not."""
    (x,) = node.inputs
    return [axis for axis in unproved_axes(node) if x.dtype == BOOL or may_be_empty(x.shape[axis])]


@RULES.rule(Reduce, "MNN's ReduceMean gives 0 for an empty tensor", seen_on="3.6.1")
def empty_mean(node: Node[Reduce]) -> bool:
    (x,) = node.inputs
    return node.op.may_average_nothing(x.shape) and len(node.op.axes) == x.rank


@RULES.rewrite(ArgReduce, "MNN's ArgMax and ArgMin read integers as floats", seen_on="3.6.1")
def integer_ranking(b: Builder, node: Node[ArgReduce]) -> Replacement:
    return NO_MATCH if is_float(node.inputs[0].dtype) else computed_in(b, node, FLOAT32)


@RULES.rule(TopK, "MNN's TopK puts equal values in any order", seen_on="3.6.1")
def ties(node: Node[TopK]) -> bool:
    return node.op.stable


# Moving


@RULES.rule(Pad, "MNN's Pad is wrong on an empty tensor, and where three padded axes meet", seen_on="3.6.1")
def unfilled_corners(node: Node[Pad]) -> bool:
    x, pads, fill = node.inputs
    if node.op.mode == "constant" and fill.constant is not None and not fill.constant:
        return False
    amounts = pads.type.elements
    padded = [axis for axis in range(x.rank) if amounts[axis] != 0 or amounts[axis + x.rank] != 0]
    return len(padded) > 2 or any(map(may_be_empty, x.shape))


@RULES.rule(Reshape, "MNN's Reshape ignores allowzero", seen_on="3.6.1")
def empty_reshape(node: Node[Reshape]) -> bool:
    return node.op.allow_zero and any(map(may_be_empty, node.output.shape))


@RULES.rule(Slice, "MNN's Slice goes wrong with a backward step", seen_on="3.6.1")
def backward_slice(node: Node[Slice]) -> bool:
    return not all(step is not None and sizes.at_most(1, step) for step in node.inputs[3].type.elements)


@backward_slice.cure
def slice_by_gather(b: Builder, node: Node[Slice]) -> Replacement:
    """The axes that are read backwards are gathered."""
    x, starts, ends, steps = node.inputs
    for i, (axis, step) in enumerate(zip(node.op.axes, steps.type.elements, strict=True)):
        if not isinstance(step, int):
            return Declined("the direction of the slice is known only at run time")
        if step > 0:
            x = b.create_base_op(Slice, [x, starts[i : i + 1], ends[i : i + 1], steps[i : i + 1]], axes=(axis,))
            continue
        size = x.shape[axis]
        start, end = (from_start(b, b.clip(bound[i], -FAR, FAR), size) for bound in (starts, ends))
        first = b.minimum(b.maximum(start, 0), size - 1)
        stop = b.minimum(b.maximum(end, -1), first)
        x = b.gather(x, b.create_base_op(Range, [first, stop, steps[i]]), axis)
    return x


@RULES.rewrite(Slice, "MNN's Slice does not clamp a bound that lies before the first element", seen_on="3.6.1")
def early_bound(b: Builder, node: Node[Slice]) -> Replacement:
    x, starts, ends, steps = node.inputs
    extents = [x.shape[axis] for axis in node.op.axes]

    def clamped(bounds: Value) -> Value:
        known = zip(bounds.type.elements, extents, strict=True)
        if all(n is not None and (sizes.is_count(n) or sizes.at_most(-n, size)) for n, size in known):
            return bounds
        return b.where(bounds < b.create_cast(-b.size_tensor(extents), bounds.dtype), 0, bounds)

    bounds = clamped(starts), clamped(ends)
    return NO_MATCH if bounds == (starts, ends) else b.create_base_op(node.op, [x, *bounds, steps])


RULES.rewrite(
    (GatherElements, GatherND, ScatterElements),
    "MNN's GatherElements, GatherND and ScatterElements misread a negative index",
    seen_on="3.6.1",
)(indices_from_start.function)


@RULES.rule(Gather, "MNN has int8 only for the rows of a constant table, which become floats at once")
def computed_bytes(node: Node[Gather]) -> bool:
    x, are_cast = node.inputs[0], all(isinstance(user.op, Cast) for user in node.output.users)
    return x.dtype == INT8 and not (x.is_constant and are_cast)


@RULES.rule(GatherND, "MNN's GatherND gives the wrong shape for an empty index", seen_on="3.6.1")
def empty_index(node: Node[GatherND]) -> bool:
    return any(map(may_be_empty, node.inputs[1].shape))


@RULES.rule(ScatterND, "MNN's ScatterND miscounts the elements of an update", seen_on="3.6.1")
def miscounted_updates(node: Node[ScatterND]) -> bool:
    x, index, updates = node.inputs
    depth = index.shape[-1]
    assert isinstance(depth, int)
    return sizes.product(updates.shape[depth:]) != sizes.product(x.shape[depth:])


@RULES.rewrite(ScatterElements, "MNN's ScatterElements adds integers as if they were floats", seen_on="3.6.1")
def combining_integers(b: Builder, node: Node[ScatterElements]) -> Replacement:
    x, index, updates = node.inputs
    if node.op.reduction == "none" or is_float(x.dtype):
        return NO_MATCH
    combined = b.create_base_op(node.op, [b.create_cast(x, FLOAT32), index, b.create_cast(updates, FLOAT32)])
    return b.create_cast(combined, x.dtype)


@RULES.rule(
    While,
    "MNN's Loop cannot give an empty output after zero iterations",
    seen_on="3.6.1",
    cures=[stacks_with_a_spare_row],
)
def stack_of_no_trips(node: Node[While]) -> bool:
    return may_stack_nothing(node)
