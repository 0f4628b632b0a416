"""What rknn-toolkit2 and the chips lack or get wrong, where a profile cannot say it."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from canon.analysis.quantization import is_quantized, is_round_trip, quantization_of
from canon.analysis.ranges import value_ranges
from canon.analysis.reach import behind, only, readers, sources
from canon.builder import Builder
from canon.ir import sizes, weights
from canon.ir.dtypes import BOOL, FLOAT16, FLOAT32, INT8, INT64, highest, is_float, is_integer, lowest
from canon.ir.graph import Node, Value
from canon.legalization.bridges.ranks import one_axis_fewer
from canon.legalization.bridging import bridging
from canon.legalization.rules import Rules
from canon.patterns.convolution import average_by_convolution
from canon.patterns.matching import made_by
from canon.patterns.quantized_scales import is_zero
from canon.patterns.reshapes import RESHAPES
from canon.patterns.rewriting import NO_MATCH, Replacement
from canon.patterns.weights import stored
from canon.primitives.base import Primitive
from canon.primitives.conv import Conv, ConvTranspose
from canon.primitives.elementwise import (
    Add,
    Cast,
    Clip,
    Div,
    Elementwise,
    Less,
    LessOrEqual,
    Mul,
    Or,
    Relu,
    Where,
)
from canon.primitives.indexing import Gather, GatherElements
from canon.primitives.linalg import Gemm, MatMul
from canon.primitives.nms import DetectorNms
from canon.primitives.norm import BatchNorm
from canon.primitives.pool import AveragePool, GlobalAveragePool, MaxPool, empty_maximum
from canon.primitives.quantize import Dequantize, Quantize
from canon.primitives.reduce import CumSum, Reduce, Softmax
from canon.primitives.require import Require
from canon.primitives.resize import GridSample, Resize
from canon.primitives.shape import Reshape, Squeeze, Transpose, Unsqueeze
from canon.primitives.slicing import Concat, Pad, Slice, Split
from canon.primitives.windows import pad_widths
from canon.targets.rknn import constants
from canon.targets.rknn.chips import NATIVE_RANK
from canon.targets.rknn.pieces import LONGEST_AXIS, in_pieces, overlong_axis
from canon.targets.rknn.whole_numbers import EXACT

RULES = Rules(*constants.RULES)
# Past this, the reciprocal of a count is off by more than float16's last digit.
_MOST_TERMS = 2**15
# Below this, float16 has a number for every eighth of a pixel.
_WIDEST_SAMPLED = 256
_ARITHMETIC = (Elementwise, Where, Softmax, Reduce)
# It hands a quantizer's range back through all of these.
SELECTIONS = (Clip, Concat, Gather, MaxPool, Pad, Relu, Reshape, Slice, Split, Squeeze, Transpose, Unsqueeze)


@RULES.rule(DetectorNms, "RKNN has no NMS", is_final=True)
def too_long_to_spell(node: Node) -> bool:
    """Spelt out in plainer ops, it takes the toolkit minutes."""
    return True


@RULES.rule(GridSample, "RKNN has no GridSample", is_final=True)
def rough_positions(node: Node[GridSample]) -> str | None:
    """Otherwise it is spelt out in gathers. A blend of pixels bears a rough position, and a choice of one does not."""
    if node.op.mode != "linear" or node.output.rank != NATIVE_RANK:
        return "RKNN supports GridSample only in 2-D and bilinear mode"
    if not all(sizes.at_most(size, _WIDEST_SAMPLED) for size in node.inputs[0].shape[2:]):
        return f"RKNN has no GridSample, and float16 finds a position only among {_WIDEST_SAMPLED} pixels"
    return None


@RULES.rule(Resize, "RKNN's nearest Resize supports only its default rounding")
def rounded_resize(node: Node[Resize]) -> bool:
    return node.op.rounding is not None


@RULES.rule(Require, "RKNN cannot make a run fail", is_final=True)
def assumption(node: Node[Require]) -> str:
    return f"RKNN cannot make a run fail, and the file would rest on this: {node.op.assumption}"


@RULES.rule(_ARITHMETIC, "RKNN's optimizer fails on arithmetic of rank 5", seen_on="2.5.0", cures=[one_axis_fewer])
def high_rank(node: Node) -> bool:
    return max(node.inputs[0].rank, node.output.rank) > NATIVE_RANK


@RULES.rule(Primitive, "an axis is too long for the chip", cures=[in_pieces])
def long_axis(node: Node, target: Any) -> str | None:
    if (axis := overlong_axis(node)) is None:
        return None
    return f"an axis has {node.output.shape[axis]} elements, and {target.settings.chip} takes {LONGEST_AXIS}"


@RULES.rule(Where, "RKNN's optimizer takes a Where on integers for a Clip, in floats", seen_on="2.5.0")
def bounded_integer(node: Node) -> bool:
    """It chooses between an integer and the constant that it is compared with."""
    condition, *choices = node.inputs
    if not is_integer(node.output.dtype) or not made_by(condition, Less, LessOrEqual):
        return False
    return any(x.is_constant for x in choices) and any(x in condition.producer.inputs for x in choices)


@bounded_integer.cure
def choice_by_arithmetic(b: Builder, node: Node) -> Value:
    condition, chosen, other = node.inputs
    return other + b.create_cast(condition, other.dtype) * (chosen - other)


@RULES.rule(Where, "RKNN's compiler crashes on a Where of one number", seen_on="2.5.0")
def one_choice(node: Node) -> bool:
    return any(x.type.numel == 1 and not x.is_constant for x in (*node.inputs[1:], node.output))


@one_choice.cure
def choice_without_one_number(b: Builder, node: Node) -> Value:
    if node.output.type.numel != 1:
        condition, *choices = node.inputs
        return b.where(condition, *(x if x.is_constant else b.expand(x, node.output.shape) for x in choices))
    condition, chosen, other = map(b.flatten, node.inputs)
    return b.reshape(b.gather(b.concat([other, chosen], 0), b.create_cast(condition, INT64)), node.output.shape)


@RULES.rule(Reduce, "RKNN's compiler takes many minutes over a ReduceSum along the middle of [n, m, 1]")
def sum_of_columns(node: Node[Reduce]) -> bool:
    return (node.op.how, node.op.axes) == ("sum", (1,)) and node.inputs[0].shape[2:] == (1,)


@sum_of_columns.cure
def sum_of_rows(b: Builder, node: Node) -> Value:
    return b.reshape(b.reduce("sum", b.squeeze(node.inputs[0], [2]), [1]), node.output.shape)


@RULES.rule(Reduce, "RKNN's long ReduceSum scales by 1 / n, which is inexact in float16")
def long_sum(node: Node[Reduce]) -> bool:
    """It takes the mean of a feature map in stages by itself."""
    op, x = node.op, node.inputs[0]
    if op.how not in ("sum", "mean") or not is_float(x.dtype):
        return False
    is_pooling = (op.how, op.axes, x.rank) == ("mean", (2, 3), NATIVE_RANK)
    count = sizes.product(x.shape[axis] for axis in op.axes)
    return not is_pooling and isinstance(count, int) and count > _MOST_TERMS


@long_sum.cure
def sum_in_stages(b: Builder, node: Node[Reduce]) -> Replacement:
    """One axis at a time, and a long axis as the rows of a square, filled up with zeros."""
    op, (x,) = node.op, node.inputs
    *others, axis = op.axes
    if others:
        return b.reduce(op.how, b.reduce(op.how, x, [axis], op.keepdims), others, op.keepdims)
    length = x.shape[axis]
    assert isinstance(length, int)
    side = math.isqrt(length - 1) + 1
    lines = b.pad(b.reshape(b.move_axis(x, axis, -1), [-1, length]), {1: (0, side * side - length)})
    result = b.reduce(op.how, b.reduce(op.how, b.reshape(lines, [-1, side, side]), [2]), [1])
    return b.reshape(result * (side * side / length) if op.how == "mean" else result, node.output.shape)


@RULES.rule(Reduce, "RKNN's ReduceMean over all axes gives the wrong rank", seen_on="2.5.0", cures=[sum_in_stages])
def mean_of_all(node: Node[Reduce]) -> bool:
    return node.op.how == "mean" and len(node.op.axes) == node.inputs[0].rank > 1


@RULES.rule(
    (MatMul, Gemm), "RKNN's optimizer drops the scale and the bias of a MatMul with an inner size of 1", seen_on="2.5.0"
)
def outer_product(node: Node) -> bool:
    x, y = node.inputs[:2]
    inner = x.shape[0 if isinstance(node.op, Gemm) and node.op.transpose_x else -1]
    return inner == 1 and not any(map(_is_stored, (x, y)))


def _is_stored(x: Value) -> bool:
    return behind(x, Dequantize).is_constant


@outer_product.cure
def broadcast_product(b: Builder, node: Node) -> Replacement:
    x, y = node.inputs[:2]
    return b.reshape(x * y, node.output.shape) if isinstance(node.op, MatMul) else NO_MATCH


@RULES.rule(MaxPool, "RKNN's MaxPool shrinks a window that is larger than the unpadded input", seen_on="2.5.0")
def wide_window(node: Node[MaxPool]) -> bool:
    return any(node.op.pads) and not all(map(sizes.at_most, node.op.kernel, node.inputs[0].shape[2:]))


@wide_window.cure
def maximum_of_padded(b: Builder, node: Node[MaxPool]) -> Replacement:
    op, (x,) = node.op, node.inputs
    if x.rank != NATIVE_RANK:
        return NO_MATCH
    padded = b.pad(x, pad_widths(op.windows(x.shape)), empty_maximum(FLOAT16))
    return b.create_base_op(op, [padded], pads=(0,) * len(op.pads))


@RULES.rule(AveragePool, "RKNN's optimizer fails on an AveragePool after a Pad", seen_on="2.5.0")
def padded_average(node: Node) -> bool:
    return made_by(node.inputs[0], Pad)


padded_average.cure(average_by_convolution)


@RULES.rule(GatherElements, "RKNN's compiler crashes on a GatherElements of int64", seen_on="2.5.0")
def wide_elements(node: Node) -> bool:
    return node.output.dtype == INT64


@RULES.rule(Concat, "RKNN's optimizer fails on a Concat with one part twice", seen_on="2.5.0")
def repeated_part(node: Node) -> bool:
    return len(set(node.inputs)) < len(node.inputs)


@repeated_part.cure
def each_part_once(b: Builder, node: Node[Concat]) -> Replacement:
    """Join the distinct parts, and gather the repetitions from those."""
    axis, parts = node.op.axis, list(dict.fromkeys(node.inputs))
    lengths = [length for part in parts if isinstance(length := part.shape[axis], int)]
    if len(lengths) < len(parts):
        return NO_MATCH
    places = dict(zip(parts, np.split(np.arange(sum(lengths)), np.cumsum(lengths)[:-1]), strict=True))
    return b.gather(b.concat(parts, axis), b.create_const(np.concatenate([places[x] for x in node.inputs])), axis)


@RULES.rewrite(Gather, "RKNN's optimizer confuses two Gathers of one table with computed indices", seen_on="2.5.0")
def table_of_its_own(b: Builder, node: Node[Gather]) -> Replacement:
    """Add a spare row for each Gather that still shares the table, so that no two tables are alike."""
    (x, index), axis = node.inputs, node.op.axis
    uses = readers(behind(x, *RESHAPES), only(*RESHAPES))
    rivals = sum(isinstance(user.op, Gather) and at == 0 and user is not node for user, at in uses)
    if x.is_constant or index.is_constant or not rivals:
        return NO_MATCH
    longer = b.concat([x, b.full(x.type.with_size(axis, rivals).shape, 0, x.dtype)], axis)
    may_be_negative = value_ranges(node.graph)[index].low < 0
    return b.gather(longer, b.where(index < 0, index + x.shape[axis], index) if may_be_negative else index, axis)


@RULES.rewrite(Add, "RKNN's optimizer adds a Split's first part in place of another", seen_on="2.5.0")
def part_subtracted(b: Builder, node: Node) -> Replacement:
    """It takes Slices and Gathers of one tensor for a Split too. The fault needs a Reshape, which it may add itself."""
    if not is_float(node.output.dtype) or any(x.is_constant or x.shape != node.output.shape for x in node.inputs):
        return NO_MATCH
    for x, y in (node.inputs, node.inputs[::-1]):
        if _is_a_part(behind(y, *RESHAPES)) and not (y.rank == NATIVE_RANK and made_by(y, Split, Slice)):
            # It would negate the whole in place of its parts, which may have been cut to fit the chip.
            return NO_MATCH if _is_cut_to_fit(x) else y - x * -1
    return NO_MATCH


def _is_cut_to_fit(x: Value) -> bool:
    return _is_a_part(x) and any(sizes.at_most(LONGEST_AXIS + 1, size) for size in x.producer.inputs[0].shape)


def _is_a_part(x: Value) -> bool:
    if not made_by(x, Slice, Gather):
        return made_by(x, Split)
    whole, *places = x.producer.inputs
    cuts = [user for user in whole.users if isinstance(user.op, Slice | Gather)]
    return len(cuts) > 1 and all(place.is_constant for place in places)


@RULES.rewrite(Split, "RKNN's optimizer fails on Splits into queries, keys and values", seen_on="2.5.0")
def split_into_heads(b: Builder, node: Node[Split]) -> Replacement:
    (x,) = node.inputs
    are_reshaped = all(any(isinstance(user.op, Reshape) for user in part.users) for part in node.outputs)
    is_usual = len(node.outputs) == 3 and node.op.axis == x.rank - 1
    return node.op.decompose(b, x) if is_usual and are_reshaped else NO_MATCH


@RULES.rewrite(MatMul, "RKNN's optimizer fails on attention with constant queries, keys or values", seen_on="2.5.0")
def constant_in_attention(b: Builder, node: Node[MatMul]) -> Replacement:
    """The constant is added to zeros that follow from the other operand."""
    are_scores = any(isinstance(end.op, Softmax) for end, _ in readers(node.output, only(Add, Mul, Div)))
    computed = [x for x in node.inputs if not x.is_constant]
    is_attention = are_scores or made_by(node.inputs[0], Softmax)
    if not is_attention or len(computed) != 1 or any(x.rank != NATIVE_RANK for x in node.inputs):
        return NO_MATCH
    zero = constants.computed_zero(b, computed[0], node.output.dtype)
    return b.matmul(*(zero + x if x.is_constant else x for x in node.inputs))


@bridging(Or)
def or_by_and(b: Builder, node: Node) -> Replacement:
    x, y = node.inputs
    return ~(~x & ~y)


@bridging(CumSum)
def running_sum_by_product(b: Builder, node: Node[CumSum]) -> Replacement:
    """A product with a triangle of ones. Of integers, only a count of bools is sure to stay exact."""
    op, (x,) = node.op, node.inputs
    length = x.shape[op.axis]
    is_count = made_by(x, Cast) and x.producer.inputs[0].dtype == BOOL
    if not isinstance(length, int) or length > EXACT or not (is_float(x.dtype) or is_count):
        return NO_MATCH
    triangle = np.triu(np.ones((length, length), FLOAT32), int(op.exclusive))
    rows = b.move_axis(b.create_cast(x, FLOAT32), op.axis, -1)
    sums = b.reshape(rows, [-1, length]) @ b.create_const(triangle.T if op.reverse else triangle)
    return b.create_cast(b.move_axis(b.reshape(sums, rows.shape), -1, op.axis), x.dtype)


@RULES.rule(BatchNorm, "RKNN takes no BatchNormalization after a quantized convolution")
def quantized_batch_norm(node: Node) -> bool:
    x = node.inputs[0]
    return made_by(x, Conv, ConvTranspose) and made_by(x.producer.inputs[1], Dequantize)


@RULES.rule((Quantize, Dequantize), "RKNN reads QuantizeLinear only as the range of a quantized tensor")
def computed_codes(node: Node) -> bool:
    """The toolkit reads a Quantize and its Dequantize as one tensor's range. It never computes their codes."""
    codes = node.output if isinstance(node.op, Quantize) else node.inputs[0]
    if codes.is_constant:
        return False
    has_quantized_weights = any(isinstance(n.op, Dequantize) and n.inputs[0].is_constant for n in node.graph.walk())
    return not has_quantized_weights or not is_round_trip(codes) or node.inputs[1].rank > 0


@RULES.rewrite(
    GlobalAveragePool, "RKNN clips a GlobalAveragePool's input to the next quantizer's range", seen_on="2.5.0"
)
def average_as_mean(b: Builder, node: Node) -> Replacement:
    """No range passes through a ReduceMean. So the usual average needs no Min, which runs on the CPU."""
    (x,) = node.inputs
    return b.reduce("mean", x, range(2, x.rank), keepdims=True) if is_quantized(node.graph) else NO_MATCH


@RULES.rewrite(
    Quantize, "RKNN clips an AveragePool's or a Resize's input to the next quantizer's range", seen_on="2.5.0"
)
def behind_a_minimum(b: Builder, node: Node[Quantize]) -> Replacement:
    """A Min changes no code, and the range goes no further back."""
    x, scale, zero_point = node.inputs
    clipped = sources(x, lambda user, position: isinstance(user.op, SELECTIONS) and user.inputs[position].has_one_use)
    if not any(made_by(value, AveragePool, Resize) and not _reads_same_range(value, node) for value in clipped):
        return NO_MATCH
    top = b.reduce("max", scale * (highest(zero_point.dtype) - b.create_cast(zero_point, scale.dtype)))
    return b.create_base_op(node.op, [b.minimum(x, top), scale, zero_point])


def _reads_same_range(value: Value, quantizer: Node) -> bool:
    source = value.producer.inputs[0]
    return made_by(source, Dequantize) and quantization_of(source.producer) == quantization_of(quantizer)


@RULES.rewrite(Dequantize, "RKNN rounds symmetric int8 weights again, which makes most 0.8% larger", seen_on="2.5.0")
def with_a_zero_point(b: Builder, node: Node[Dequantize]) -> Replacement:
    """Without one, the toolkit takes steps of 128/127 of theirs. The codes move with it."""
    (codes, scale, zero_point), offset = node.inputs, np.array(_offset_for(node), INT8)
    if not offset:
        return NO_MATCH
    moved = b.graph.add_constant(weights.elementwise(np.add, stored(codes), offset, dtype=INT8), codes.name)
    return b.create_base_op(node.op, [moved, scale, zero_point + offset])


def _offset_for(node: Node) -> int:
    """Give a step by which all of a symmetric weight's codes can move, or 0."""
    codes, _, zero_point = node.inputs
    if codes.weight is None or codes.dtype != INT8 or not is_zero(zero_point):
        return 0
    for offset, end in ((-1, lowest(INT8)), (1, highest(INT8))):
        if not any((block == end).any() for block in weights.blocks(codes.weight)):
            return offset
    return 0
