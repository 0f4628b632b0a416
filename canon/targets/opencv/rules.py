"""What OpenCV's layers lack or get wrong, where a profile cannot say it. Files are those of its modules/dnn/src."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from canon.analysis.axes import at_rank
from canon.analysis.quantization import is_round_trip
from canon.analysis.reach import behind
from canon.builder import Builder
from canon.ir import sizes
from canon.ir.dtypes import FLOAT32, is_float, is_integer
from canon.ir.graph import Node, Value
from canon.legalization.bridges.arithmetic import bool_by_comparing, softplus_without_overflow
from canon.legalization.bridges.windows import pads_unevenly
from canon.legalization.bridging import bridging
from canon.legalization.fences import fence_result
from canon.legalization.load_time import is_fixed, load_time_rules, needs_equal_sizes
from canon.patterns.matching import made_by, number
from canon.patterns.reshapes import RESHAPES
from canon.patterns.rewriting import NO_MATCH, Replacement
from canon.primitives import elementwise as ew
from canon.primitives.activation import Elu, HardSigmoid, PRelu, Softplus
from canon.primitives.base import Primitive, as_tuple
from canon.primitives.control import ControlFlow
from canon.primitives.conv import Conv, Convolution, ConvTranspose
from canon.primitives.elementwise import Cast, Clip, Elementwise, Where
from canon.primitives.fence import Fence
from canon.primitives.indexing import Gather, GatherElements, ScatterElements, ScatterND, TopK
from canon.primitives.linalg import Gemm, MatMul
from canon.primitives.norm import BatchNorm, InstanceNorm, LayerNorm, LocalResponseNorm
from canon.primitives.pool import GlobalAveragePool, Pool
from canon.primitives.quantize import Dequantize, Quantize
from canon.primitives.recurrent import Recurrent
from canon.primitives.reduce import ArgReduce, CumSum, Reduce, Softmax
from canon.primitives.resize import Resize
from canon.primitives.shape import Expand, ShapeOf, Squeeze, Tile
from canon.primitives.slicing import Concat, Pad, Slice, Split

RULES = load_time_rules("OpenCV")
# The importer makes a layer of a constant that one of these reads. Elsewhere the first operand must be computed.
_TAKE_CONSTANTS = (Elementwise, Where, Concat, Gather, GatherElements, ScatterElements, ScatterND, MatMul, Gemm)
_LAYERS = (MatMul, Gemm, Convolution, BatchNorm, InstanceNorm, LayerNorm)


@RULES.rule((ControlFlow, ShapeOf), "OpenCV does not support If or Loop")
def run_time_structure(node: Node) -> str | bool:
    return "OpenCV cannot compute with a dynamic size" if isinstance(node.op, ShapeOf) else True


@RULES.rule(Primitive, "OpenCV does not support an op whose inputs are all constant")
def constant_operands(node: Node) -> bool:
    """onnx_importer.cpp. It folds constants too, but in their stored dtype, and forgets their rank."""
    takes_constants = isinstance(node.op, _TAKE_CONSTANTS) and not isinstance(node.op, Clip | PRelu)
    needed = node.inputs if takes_constants else node.inputs[:1]
    return bool(needed) and all(value.is_constant for value in needed)


@RULES.rule(Primitive, "OpenCV broadcasts 0-D and 1-D tensors as if they were columns", seen_on="4.14")
def low_rank(node: Node) -> bool:
    """A `Mat` has at least two axes. Only a reshape does not mind."""
    if isinstance(node.op, RESHAPES):
        return False
    operands = [x for x in node.inputs if not x.is_constant or isinstance(node.op, MatMul | ScatterND)]
    if isinstance(node.op, Gather):
        operands.append(node.inputs[0])
    return any(value.rank < 2 for value in (*operands, *node.outputs))


@low_rank.cure
def as_matrices(b: Builder, node: Node[Primitive]) -> Replacement:
    """The same op on matrices, between reshapes. Neighbouring reshapes then cancel."""
    if all(value.is_constant for value in node.inputs) or (results := _lifted(b, node.op, *node.inputs)) is None:
        return NO_MATCH
    return [b.reshape(new, old.shape) for new, old in zip(as_tuple(results), node.outputs, strict=True)]


def _lifted(b: Builder, op: Primitive, x: Value, *rest: Value) -> Value | Sequence[Value] | None:
    def matrix(value: Value) -> Value:
        return b.reshape(value, at_rank(value.shape, 2))

    match op:
        case Clip():
            return b.create_base_op(op, [matrix(x), *rest]) if x.rank < 2 else None
        case Elementwise() | Where() | Cast() | Fence():
            return b.create_base_op(op, map(matrix, (x, *rest)))
        case MatMul():
            return matrix(x) @ (rest[0] if rest[0].rank > 1 else b.unsqueeze(rest[0], [1]))
        case Gather(axis=axis):
            return b.gather(matrix(x), matrix(rest[0]), axis if x.rank > 1 else 1)
        case ArgReduce(axis=axis, how=how):
            return b.arg_reduce(how, matrix(x), axis if x.rank > 1 else 1, keepdims=True)
        case Concat() | GatherElements() | ScatterElements():
            return b.create_base_op(op, map(matrix, (x, *rest)), axis=1)
        case Split() | Softmax() | CumSum() | TopK() if x.rank < 2:
            return b.create_base_op(op, [matrix(x), *rest], axis=1)
        case Slice() if x.rank < 2:
            return b.create_base_op(Slice, [matrix(x), *rest], axes=(1,))
        case Pad() if x.rank < 2:
            before, after = b.integers(rest[0])
            return b.create_base_op(op, [matrix(x), b.size_tensor([0, before, 0, after]), rest[1]])
        case Expand() | Tile() if x.rank < 2:
            counts = b.integers(rest[0])
            return b.create_base_op(op, [matrix(x), b.size_tensor([1] * (2 - len(counts)) + counts)])
    return None


@RULES.rule(
    (Elementwise, Where, Concat, Split, Squeeze, ScatterND, *_LAYERS),
    "OpenCV cannot match a dynamic size with a fixed one",
)
def dynamic_meets_fixed(node: Node[Primitive]) -> bool:
    """Each layer checks its shapes as the file loads, when a dynamic size is 0 or 1."""
    return needs_equal_sizes(node)


@RULES.rule(Concat, "OpenCV's Concat takes no empty tensor")
def empty_part(node: Node) -> bool:
    return any(0 in part.shape for part in node.inputs)


@RULES.rule(Expand, "OpenCV's Expand fails where the last size is 1", seen_on="4.14")
def expanded_column(node: Node) -> bool:
    """`cv::broadcast` asserts that the last axis is one to write along."""
    return node.output.shape[-1:] == (1,)


@bridging(Expand)
def expand_as_tile(b: Builder, node: Node) -> Replacement:
    x, shape = node.inputs[0], node.output.shape
    if not node.inputs[1].is_constant or x.is_constant:
        return NO_MATCH
    x = b.unsqueeze(x, range(len(shape) - x.rank))
    if any(own != size and not isinstance(own, int) for own, size in zip(x.shape, shape, strict=True)):
        return NO_MATCH  # It may be 1, or the whole size.
    return b.tile(x, [size if own == 1 else 1 for own, size in zip(x.shape, shape, strict=True)])


@RULES.rule((Slice, TopK), "OpenCV's Slice and TopK work only along axes of fixed sizes")
def dynamic_axis(node: Node[Slice | TopK]) -> bool:
    axes = node.op.axes if isinstance(node.op, Slice) else [node.op.axis]
    return not is_fixed(node.inputs[0], *axes)


@RULES.rule((GatherElements, ScatterElements), "OpenCV's GatherElements and ScatterElements need fixed, equal sizes")
def unlike_index(node: Node[GatherElements | ScatterElements]) -> bool:
    x, index = (value.type.with_size(node.op.axis, 1) for value in node.inputs[:2])
    return x.shape != index.shape or not all(is_fixed(value, node.op.axis) for value in node.inputs)


@RULES.rule(Gather, "OpenCV's Gather misreads a matrix of one row", seen_on="4.14")
def one_row(node: Node) -> bool:
    """gather_layer.cpp. A row that lies in a larger buffer has that buffer's stride."""
    x = node.inputs[0]
    return x.rank == 2 and not sizes.at_most(2, x.shape[0])


@one_row.cure
def gather_from_a_stack(b: Builder, node: Node[Gather]) -> Value:
    x, index = node.inputs
    return b.squeeze(b.gather(x[None], index, node.op.axis + 1), [0])


@RULES.rule(Reduce, "OpenCV's Reduce ops are right only on axes of fixed sizes", seen_on="4.14")
def dynamic_reduction(node: Node[Reduce]) -> bool:
    return not is_fixed(node.inputs[0], *node.op.axes)


@dynamic_reduction.cure
def mean_by_pooling(b: Builder, node: Node[Reduce]) -> Replacement:
    op, (x,) = node.op, node.inputs
    if (op.how, op.axes, x.rank) != ("mean", (2, 3), 4):
        return NO_MATCH
    return b.reshape(b.create_base_op(GlobalAveragePool, [x]), node.output.shape)


@dynamic_reduction.cure
def last_running_sum(b: Builder, node: Node[Reduce]) -> Replacement:
    """The ends of running sums, which keep no size from an earlier run."""
    op, (x,) = node.op, node.inputs
    if op.how != "sum":
        return NO_MATCH
    for axis in reversed(op.axes):
        x = b.gather(b.cumsum(x, axis), b.size_tensor([-1]), axis)
    return b.reshape(x, node.output.shape)


@RULES.rule(Reduce, "OpenCV's Reduce ops fail over three axes, or over all axes", seen_on="4.14")
def many_axes(node: Node[Reduce]) -> bool:
    return not node.op.keepdims or len(node.op.axes) > 2 or len(node.op.axes) == node.inputs[0].rank


@many_axes.cure
def two_axes_at_a_time(b: Builder, node: Node[Reduce]) -> Value:
    (x,), axes = node.inputs, node.op.axes
    if len(axes) == x.rank:
        x, axes = b.reshape(x, [1, x.type.numel]), (1,)
    for end in range(len(axes), 0, -2):
        x = b.create_base_op(node.op, [x], axes=axes[max(end - 2, 0) : end], keepdims=True)
    return b.reshape(x, node.output.shape)


@RULES.rule((Conv, Pool), "OpenCV's Conv1D and Pool1D need symmetric padding", seen_on="4.14")
def uneven_line(node: Node[Conv | Pool]) -> bool:
    """layers_common.cpp takes a pair of pads for those of two axes."""
    return len(node.op.pads) == 2 and pads_unevenly(node.op)


@RULES.rule(ConvTranspose, "OpenCV's ConvTranspose fails on uneven pads, and ignores a 1x1 kernel's", seen_on="4.14")
def ignored_pads(node: Node[ConvTranspose]) -> bool:
    return pads_unevenly(node.op) or (any(node.op.pads) and set(node.inputs[1].shape[2:]) == {1})


@RULES.rule(Pad, "OpenCV's reflect and edge Pad support only height and width")
def unusual_pad(node: Node[Pad]) -> bool:
    x, y = node.inputs[0], node.output
    if node.op.mode == "constant":
        return False
    is_spatial = x.rank == 4 and x.shape[:2] == y.shape[:2]
    widths = zip(node.inputs[1].type.elements, x.shape * 2, strict=True)
    return not is_spatial or any(isinstance(n, int) and isinstance(pad, int) and pad > n for pad, n in widths)


@RULES.rule(PRelu, "OpenCV's PRelu supports only per-channel slopes", seen_on="4.14")
def other_slopes(node: Node) -> bool:
    x, slope = node.inputs
    aligned = at_rank(slope.shape, x.rank)
    return any(size != 1 for size in (*aligned[:1], *aligned[2:]))


@RULES.rule(LocalResponseNorm, "OpenCV's LRN takes only odd sizes, and a positive bias")
def unusual_lrn(node: Node[LocalResponseNorm]) -> bool:
    return node.op.size % 2 == 0 or node.op.bias <= 0


@RULES.rule(Clip, "OpenCV's Clip needs its bounds in order")
def crossed_bounds(node: Node) -> bool:
    low, high = map(number, node.inputs[1:])
    return low is not None and high is not None and low > high


@bridging(Clip)
def clip_by_extremes(b: Builder, node: Node) -> Replacement:
    x, low, high = node.inputs
    return b.minimum(b.maximum(x, low), high)


@RULES.rule(Recurrent, "OpenCV's GRU does not load if its final state is read", seen_on="4.14")
def final_state(node: Node[Recurrent]) -> bool:
    return node.op.cell != "lstm" and node.outputs[1].is_used


@RULES.rule(Recurrent, "OpenCV's LSTM needs a fixed batch size, and its GRU a fixed number of steps too")
def dynamic_sequence(node: Node[Recurrent]) -> bool:
    return not is_fixed(node.inputs[0], *((1, 2) if node.op.cell == "lstm" else (0, 1, 2)))


@RULES.rule(Resize, "OpenCV's Resize ignores the scales, and rounds to other pixels", seen_on="4.14")
def other_pixels(node: Node[Resize]) -> bool:
    """resize_layer.cpp goes by the ratio of the sizes."""
    op, x, y = node.op, node.inputs[0], node.output
    if x.rank != 4:
        return False
    if op.rounding:
        return True
    if not (is_fixed(x, 2, 3) and is_fixed(y, 2, 3)):
        is_doubling = op.scales is not None and all(scale in (1, 2, 4, 8, 16, 32) for scale in op.scales)
        return not is_doubling or (op.mode, op.coordinates) == ("nearest", "align_corners")
    if op.mode == "nearest":
        return op.coordinates != "asymmetric" or not all(_takes_same_pixels(op, axis, x, y) for axis in (0, 1))
    is_ratio = op.coordinates == "align_corners" or op.scales_exactly(x.shape[2:], y.shape[2:])
    return not is_ratio or (op.coordinates == "half_pixel_or_edge" and 1 in y.shape[2:])


def _takes_same_pixels(op: Resize, axis: int, x: Value, y: Value) -> bool:
    size, count = x.shape[2 + axis], y.shape[2 + axis]
    assert isinstance(size, int) and isinstance(count, int)
    wanted = op.nearest_pixels(axis, size, count)
    return count > 0 and np.array_equal(wanted, np.floor(np.arange(count) * (1 / (count / size))))


@RULES.rule((Quantize, Dequantize), "OpenCV holds int8 only between QuantizeLinear and DequantizeLinear")
def loose_codes(node: Node) -> bool:
    """Few layers take int8, so the codes must go straight from the one op to the other."""
    codes = node.output if isinstance(node.op, Quantize) else node.inputs[0]
    scale = node.inputs[1]
    return not is_round_trip(codes) or scale.dtype != FLOAT32 or scale.rank > 0


@bridging(ew.Neg)
def negate_by_product(b: Builder, node: Node) -> Value:
    return node.inputs[0] * -1


@RULES.rewrite(Cast, "OpenCV ignores a Cast", seen_on="4.14")
def cast_by_arithmetic(b: Builder, node: Node[Cast]) -> Replacement | None:
    (x,), dtype = node.inputs, node.op.dtype
    if not is_float(x.dtype) or not is_integer(dtype) or made_by(x, ew.Floor, ew.Ceil, ew.Round):
        return bool_by_comparing(b, node)
    return b.create_cast(b.sign(x) * b.floor(b.abs(x)), dtype)


@RULES.rewrite(ew.Div, "OpenCV's integer Div does not round its result", seen_on="4.14")
def truncated_quotient(b: Builder, node: Node) -> Replacement:
    x, y = node.inputs
    return b.create_cast(b.create_cast(x / y, FLOAT32), x.dtype) if is_integer(x.dtype) else NO_MATCH


RULES.rewrite(Softplus, "OpenCV's Softplus overflows", seen_on="4.14")(softplus_without_overflow)
# onnx_graph_simplifier.cpp checks neither that two operands are the same tensor nor, for some, the constants.
# Each of its formulas has one of these ops, or an Add, within it.
_IN_FORMULAS = (ew.Exp, Elu, HardSigmoid, Softmax)
RULES.rewrite(_IN_FORMULAS, "OpenCV fuses what only resembles HardSwish or Softplus", seen_on="4.14")(fence_result)


@RULES.rewrite(Concat, "OpenCV's Concat drops a part that is a model input", seen_on="4.14")
def fenced_input(b: Builder, node: Node[Concat]) -> Replacement:
    """net_impl_fuse.cpp has each part written in its place by the layer that gives it."""
    if not any(map(_is_input, node.inputs)):
        return NO_MATCH
    return b.concat([b.create_base_op(Fence, [x]) if _is_input(x) else x for x in node.inputs], node.op.axis)


def _is_input(x: Value) -> bool:
    source = behind(x, Cast)
    return not source.producer.is_computation and not source.is_constant
