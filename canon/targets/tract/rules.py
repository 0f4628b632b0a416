"""What tract lacks or gets wrong, where a profile cannot say it. Files are those of its source."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from canon.analysis.reach import only, readers, sources
from canon.analysis.sensitivity import LAYERS, is_sensitive
from canon.builder import Builder
from canon.ir import sizes
from canon.ir.dtypes import BOOL, FLOAT16, FLOAT32, FLOAT64, INT64, is_integer
from canon.ir.graph import Node, Value
from canon.ir.sizes import Expr, Size
from canon.ir.weights import first_elements, holds_only
from canon.legalization.bridges.indexing import indices_from_start
from canon.legalization.bridges.widening import bools_as_int32, computed_in, in_float32
from canon.legalization.load_time import is_fixed, load_time_rules, needs_equal_sizes
from canon.patterns.matching import made_by
from canon.patterns.rewriting import NO_MATCH, Replacement
from canon.primitives.base import Primitive
from canon.primitives.conv import Conv
from canon.primitives.elementwise import Add, Div, Equal, Mul, Pow, Sigmoid, Sub
from canon.primitives.indexing import GatherND, ScatterND
from canon.primitives.linalg import MatMul
from canon.primitives.norm import InstanceNorm, LayerNorm, LocalResponseNorm
from canon.primitives.pixels import DepthToSpace
from canon.primitives.pool import Pool
from canon.primitives.quantize import Dequantize, Quantize
from canon.primitives.recurrent import Recurrent
from canon.primitives.reduce import Reduce, Softmax
from canon.primitives.resize import Resize
from canon.primitives.shape import Expand, Reshape, Squeeze, Tile, Transpose, Unsqueeze
from canon.primitives.slicing import Concat, Slice, Split

RULES = load_time_rules("tract")
_PASS_BROADCASTS_ON = (Concat, Reshape, Slice, Split, Squeeze, Transpose, Unsqueeze)


@RULES.rule(Primitive, "tract cannot follow a dynamic size here", is_final=True)
def lost_size(node: Node) -> bool:
    """Its formulas for one quotient differ with the strides that led to it, and a Concat needs them equal."""
    calls = {call for value in (*node.inputs, *node.outputs) for size in value.shape for call in _calls(size)}
    return bool(calls if isinstance(node.op, Concat | Resize) else calls - {"floordiv"})


def _calls(size: Size) -> Iterator[str]:
    """Yield the functions in a size's formula."""
    for monomial in size.terms if isinstance(size, Expr) else ():
        for call in (atom for atom in monomial if isinstance(atom, sizes.Call)):
            yield call.function
            for argument in call.arguments:
                yield from _calls(argument)


@RULES.rule(Primitive, "tract cannot tell that a dynamic size equals another size")
def unproved_sizes(node: Node[Primitive]) -> bool:
    """It works every size out as a formula before it runs, and fails where it cannot prove two of them equal."""
    return not node.op.regions and not isinstance(node.op, Reshape) and needs_equal_sizes(node, among_dynamic=True)


@RULES.rule((Add, Sub, Mul, Div), "tract takes a float64 constant for 0 or 1 if float32 rounds it so", seen_on="0.23.9")
def nearly_neutral(node: Node) -> bool:
    """core/src/ops/binary.rs."""
    weights = [x.weight for x in node.inputs if x.dtype == FLOAT64 and x.weight is not None]
    with np.errstate(over="ignore"):
        return any(n not in (0, 1) and np.float32(n) in (0, 1) for w in weights for n in first_elements(w, 1))


@RULES.rule(Pow, "tract takes the mean of a float64 Pow(x, 2) in float32", seen_on="0.23.9")
def double_square(node: Node) -> bool:
    exponent = node.inputs[1].weight
    return exponent is not None and exponent.dtype == FLOAT64 and holds_only(exponent, 2)


@RULES.rewrite(Mul, "tract makes a square of x * x, which fails on integers and rounds float64", seen_on="0.23.9")
def hidden_square(b: Builder, node: Node) -> Replacement:
    x, y = node.inputs
    return 0 - x * (0 - x) if x is y and (is_integer(x.dtype) or x.dtype == FLOAT64) else NO_MATCH


@RULES.rewrite((Div, Mul), "tract merges Mul and Div by a constant, which can change a later Floor", seen_on="0.23.9")
def exact_in_float64(b: Builder, node: Node[Div | Mul]) -> Replacement:
    is_second_scaling = _is_scaling(node) and any(_is_scaling(x.producer) for x in node.inputs)
    if node.output.dtype != FLOAT32 or not is_sensitive(node) or not (isinstance(node.op, Div) or is_second_scaling):
        return NO_MATCH
    return b.create_cast(b.create_base_op(node.op, [b.create_cast(x, FLOAT64) for x in node.inputs]), FLOAT32)


def _is_scaling(node: Node) -> bool:
    return isinstance(node.op, Mul) and any(x.is_constant for x in node.inputs)


@RULES.rule(
    (Softmax, Sigmoid, LocalResponseNorm, InstanceNorm, LayerNorm, Conv),
    "tract rounds each step of a Softmax, a Sigmoid, a norm or a depthwise Conv to float16",
    seen_on="0.23.9",
    cures=[in_float32],
)
def steps_in_float16(node: Node) -> bool:
    return node.inputs[0].dtype == FLOAT16 and (not isinstance(node.op, Conv) or node.inputs[1].shape[1] == 1)


@RULES.rule(Equal, "tract's Equal compares no bools", cures=[bools_as_int32])
def equal_bools(node: Node) -> bool:
    return node.inputs[0].dtype == BOOL


@RULES.rule(Reduce, "tract's ReduceSum adds int64 up in int32", seen_on="0.23.9")
def wide_sum(node: Node[Reduce]) -> bool:
    return node.op.how == "sum" and node.output.dtype == INT64


@wide_sum.cure
def by_running_sums(b: Builder, node: Node[Reduce]) -> Value:
    return node.op.by_running_results(b, node.inputs[0])


@RULES.rewrite(Reduce, "tract's ReduceSum ends the process if the last axis is empty", seen_on="0.23.9")
def one_more_term(b: Builder, node: Node[Reduce]) -> Replacement:
    op, (x,) = node.op, node.inputs
    if op.how != "sum" or op.axes != (x.rank - 1,) or sizes.at_most(1, x.shape[-1]):
        return NO_MATCH
    return b.create_base_op(op, [b.pad(x, {x.rank - 1: (0, 1)})])


@RULES.rule(MatMul, "tract's MatMul takes no two vectors")
def two_vectors(node: Node) -> bool:
    return all(x.rank == 1 for x in node.inputs)


@RULES.rule((Expand, Tile), "tract drops an Expand or a Tile before a MatMul", seen_on="0.23.9")
def broadcast_before_product(node: Node) -> bool:
    """core/src/ops/einsum does so even for an axis that the other operand lacks."""
    ends = readers(node.output, only(*_PASS_BROADCASTS_ON))
    products = [(user, position) for user, position in ends if isinstance(user.op, (*LAYERS, Recurrent))]
    return not all(_repeats_heads(node, product, product.inputs[position]) for product, position in products)


def _repeats_heads(node: Node, product: Node, keys: Value) -> bool:
    """Tell whether this is attention whose heads share keys. That is safe, since the queries have every head."""
    x, y = node.inputs[0], node.output
    if not isinstance(product.op, MatMul) or x.rank != y.rank:
        return False
    repeated = [axis for axis in range(y.rank) if x.shape[axis] != y.shape[axis]]
    if len(repeated) != 1 or len({operand.shape[:-2] for operand in product.inputs}) != 1:
        return False
    heads = sizes.product(y.shape[max(repeated[0] - 1, 0) : repeated[0] + 1])
    return heads in keys.shape[:-2] and heads not in keys.shape[-2:]


@broadcast_before_product.cure
def repeat_by_gathering(b: Builder, node: Node) -> Replacement:
    x, shape = node.inputs[0], node.output.shape
    x = b.unsqueeze(x, range(len(shape) - x.rank))
    for axis, (own, size) in enumerate(zip(x.shape, shape, strict=True)):
        if own != size:
            if not isinstance(own, int) or not isinstance(size, int):
                return NO_MATCH
            x = b.gather(x, b.create_const(np.arange(size) % own, INT64), axis)
    return x


@RULES.rule(Slice, "tract's Slice fails to take steps after a Reshape, or along a dynamic size", seen_on="0.23.9")
def stepping_slice(node: Node[Slice]) -> bool:
    x, _, _, steps = node.inputs
    stepped = [axis for axis, step in zip(node.op.axes, steps.type.elements, strict=True) if step != 1]
    return bool(stepped) and (_draws_steps_up(x) or not is_fixed(x, *stepped))


@RULES.rule(Conv, "tract's Conv fails after a Reshape if its stride leaves pixels unread", seen_on="0.23.9")
def skipping_conv(node: Node[Conv]) -> bool:
    return bool(_skipping_axes(node)) and _draws_steps_up(node.inputs[0])


@skipping_conv.cure
def skip_pixels_first(b: Builder, node: Node[Conv]) -> Value:
    """A slice with steps, and a stride of 1."""
    op, (x, *weights) = node.op, node.inputs
    strides, dilations = list(op.strides), list(op.dilations)
    for axis in _skipping_axes(node):
        x = b.slice(x, {2 + axis: slice(None, None, strides[axis])})
        strides[axis], dilations[axis] = 1, max(dilations[axis] // strides[axis], 1)
    return b.create_base_op(op, [x, *weights], strides=tuple(strides), dilations=tuple(dilations))


def _skipping_axes(node: Node[Conv]) -> list[int]:
    """Give the spatial axes of which only every stride-th pixel is read. tract makes a slice with steps of those."""
    op, weight = node.op, node.inputs[1]
    unpadded = [axis for axis in range(len(op.strides)) if not any(op.pads[axis :: len(op.strides)])]
    strided = [axis for axis in unpadded if op.strides[axis] > 1]
    return [axis for axis in strided if weight.shape[2 + axis] == 1 or op.dilations[axis] % op.strides[axis] == 0]


def _draws_steps_up(x: Value) -> bool:
    """core/src/ops/downsample moves a step up past ops that nothing else reads, and fails at a reshape."""
    return x.producer.is_computation and len(set(x.users)) == 1


@RULES.rule(Conv, "tract's Conv needs weights of fixed sizes")
def dynamic_weights(node: Node) -> bool:
    return node.inputs[1].type.fixed_shape is None


@RULES.rule((Pool, DepthToSpace, Recurrent), "tract needs a fixed number of channels, or of sequences, for this op")
def dynamic_second_axis(node: Node) -> bool:
    """onnx/src/ops/rec/common.rs makes the first state a constant."""
    return not is_fixed(node.inputs[0], 1)


@RULES.rule(Resize, "tract's Resize aligns the corners of a size before it is rounded down", seen_on="0.23.9")
def unrounded_corners(node: Node[Resize]) -> bool:
    """core/src/ops/nn/resize.rs."""
    op = node.op
    return op.coordinates == "align_corners" and not op.scales_exactly(node.inputs[0].shape[2:], node.output.shape[2:])


@RULES.rule((Quantize, Dequantize), "tract does not support per-channel quantization")
def scale_per_channel(node: Node[Quantize | Dequantize]) -> bool:
    return node.op.axis is not None


@RULES.rule(Quantize, "tract computes a quantized Softmax wrongly", seen_on="0.23.9")
def quantized_softmax(node: Node) -> bool:
    """It makes a look-up table of a chain of ops that each have one computed operand."""
    chain = sources(node.inputs[0], _from_one_tensor)
    softmaxes = (x for x in chain if made_by(x, Softmax))
    return any(made_by(y, Dequantize) for x in softmaxes for y in sources(x, _from_one_tensor))


def _from_one_tensor(node: Node, position: int) -> bool:
    return sum(not x.is_constant for x in node.inputs) == 1


@RULES.rule(Recurrent, "tract's LSTM may mix up the axes of its memory", seen_on="0.23.9")
def final_memory(node: Node) -> bool:
    return node.inputs[0].shape[1] != 1 and any(memory.is_used for memory in node.outputs[2:])


@RULES.rule(Recurrent, 'tract\'s GRU fails on one feature, with "xw not contiguous"', seen_on="0.23.9")
def one_feature(node: Node[Recurrent]) -> bool:
    return node.op.cell == "gru" and node.inputs[0].shape[2] == 1


@one_feature.cure
def with_an_idle_feature(b: Builder, node: Node[Recurrent]) -> Replacement:
    x, weight = (b.pad(value, {2: (0, 1)}) for value in node.inputs[:2])
    return b.create_base_op(node.op, [x, weight, *node.inputs[2:]])


@RULES.rewrite(Recurrent, "tract's LSTM and GRU fail on float16: their first state is float32", seen_on="0.23.9")
def float32_state(b: Builder, node: Node[Recurrent]) -> Replacement:
    return computed_in(b, node, FLOAT32) if node.inputs[0].dtype == FLOAT16 else NO_MATCH


RULES.rewrite((GatherND, ScatterND), "tract's GatherND and ScatterND crash on a negative index", seen_on="0.23.9")(
    indices_from_start
)
