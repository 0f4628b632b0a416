"""What LiteRT lacks or gets wrong, beyond the operators that its format and its kernels have."""

from __future__ import annotations

import numpy as np

from canon.analysis.quantization import is_round_trip
from canon.builder import Builder
from canon.errors import NoLowering, OptionError
from canon.formats.litert.format import LiteRtFormat
from canon.formats.litert.program import Operator
from canon.ir import sizes
from canon.ir.dtypes import FLOAT64, INT8, INT16, UINT8, UINT64
from canon.ir.graph import Graph, Node
from canon.legalization.bridges.arithmetic import one_slope_as_leak, small_power
from canon.legalization.bridges.control import full_stacks, stacks_with_a_spare_row
from canon.legalization.bridges.indexing import indices_from_start, range_towards_its_stop
from canon.legalization.rules import Rules
from canon.patterns.matching import number
from canon.patterns.rewriting import NO_MATCH, Replacement
from canon.primitives.activation import PRelu
from canon.primitives.base import Primitive
from canon.primitives.control import While
from canon.primitives.elementwise import Exp, Pow
from canon.primitives.indexing import Gather, GatherND
from canon.primitives.linalg import Gemm, MatMul
from canon.primitives.quantize import Dequantize, Quantize
from canon.primitives.reduce import Reduce
from canon.primitives.shape import Expand, Range, Reshape
from canon.primitives.slicing import Concat
from canon.targets.litert.kernels import DTYPES, HIGHEST_RANK, XNNPACK_RANK, kernel_of

RULES = Rules()


def check_interface(graph: Graph) -> None:
    """Refuse inputs and outputs that no tensor of LiteRT can hold."""
    for name, value in zip([*graph.input_names, *graph.output_names], [*graph.inputs, *graph.outputs], strict=True):
        if value.dtype not in DTYPES or value.rank > HIGHEST_RANK:
            hint = "cut the model with --inputs or --outputs, or save it in float32"
            raise OptionError(f"{name!r} is {value.type}, and LiteRT has no such tensors", hint)


@RULES.rule(Reduce, "LiteRT reduces 8-bit and 16-bit integers only at fixed sizes", is_final=True)
def narrow_reduction(node: Node[Reduce]) -> bool:
    (x,) = node.inputs
    return x.dtype in (INT8, UINT8, INT16) and x.type.fixed_shape is None


@RULES.rule(Primitive, "LiteRT has neither float64 nor uint64", is_final=True)
def too_wide(node: Node) -> str | None:
    """Constants alone may be worked out beforehand."""
    lacking = [value.dtype for value in (*node.inputs, *node.outputs) if value.dtype in (FLOAT64, UINT64)]
    return f"LiteRT has no {lacking[0].name}" if lacking and not all(x.is_constant for x in node.inputs) else None


@RULES.rule(Primitive, "LiteRT lacks some dtypes")
def other_dtype(node: Node) -> str | None:
    lacking = (value.dtype for value in (*node.inputs, *node.outputs) if value.dtype not in DTYPES)
    return next((f"LiteRT has no {dtype.name}" for dtype in lacking), None)


@RULES.rule(Primitive, "it has an empty tensor")
def empty_tensor(node: Node) -> bool:
    """A join skips its empty parts, a scalar's shape is an empty list, and a loop may start from nothing."""
    tensors = node.outputs if isinstance(node.op, Concat | Reshape | Expand | While) else (*node.inputs, *node.outputs)
    return any(0 in value.shape for value in tensors)


@empty_tensor.cure
def without_elements(b: Builder, node: Node[Primitive]) -> Replacement:
    """What is computed from empty tensors and constants alone, such as an empty sum, is a constant."""
    empty = {x: np.empty(shape, x.dtype) for x in node.inputs if 0 in (shape := x.type.fixed_shape or ())}
    computed = [x for x in node.inputs if not x.is_constant]
    if node.op.regions or not computed or not all(x in empty for x in computed):
        return NO_MATCH
    return b.create_base_op(node.op, [b.create_const(empty[x]) if x in empty else x for x in node.inputs])


@RULES.rule((Quantize, Dequantize), "LiteRT's quantized tensors can only go into a DEQUANTIZE with the same scale")
def lone_quantizer(node: Node) -> bool:
    """A tensor of codes has one scale, which both its producer and its readers must mean."""
    codes = node.output if isinstance(node.op, Quantize) else node.inputs[0]
    return not codes.is_constant and not is_round_trip(codes)


RULES.rewrite((Gather, GatherND), "LiteRT's GATHER and GATHER_ND take no negative index")(indices_from_start)
RULES.rewrite(Pow, "XNNPACK has no POW")(small_power)


# Bugs


@RULES.rule(Primitive, "XNNPACK fails to load operators above rank 6", seen_on="2.4.1")
def beyond_xnnpack(node: Node) -> bool:
    return any(each.rank > XNNPACK_RANK and not kernel_of(each).rank for each in _operators_above(XNNPACK_RANK, node))


@RULES.rule(Primitive, "tflite-runtime aborts on MUL, LESS and the like that broadcast above rank 4", seen_on="2.14")
def high_rank_broadcast(node: Node) -> bool:
    broadcasts = (each for each in _operators_above(4, node) if len({x.shape for x in each.inputs}) > 1)
    return any(each.rank > kernel_of(each).broadcast_rank for each in broadcasts)


def _operators_above(rank: int, node: Node) -> list[Operator]:
    """Give what an op becomes, if it has such a rank."""
    if all(value.rank <= rank for value in (*node.inputs, *node.outputs)):
        return []
    try:
        return LiteRtFormat().probe(node, None)
    except NoLowering:
        return []


@RULES.rule(PRelu, "XNNPACK's PRELU reads a slope for each channel, even where there is only one", seen_on="2.14")
def single_slope(node: Node) -> bool:
    return number(node.inputs[1]) is not None


single_slope.cure(one_slope_as_leak)


@RULES.rule(
    While,
    "LiteRT's WHILE fails on a tensor that grows from nothing",
    cures=[full_stacks, stacks_with_a_spare_row],
    seen_on="2.4.1",
)
def growing_stack(node: Node[While]) -> bool:
    return bool(node.op.stacks([x.shape for x in node.inputs[1:]]))


@RULES.rewrite(Exp, "XNNPACK's EXP gives 0 for NaN", seen_on="2.4.1")
def exp_of_nan(b: Builder, node: Node) -> Replacement:
    """No number is above its exponential, and this maximum passes the NaN on."""
    return b.maximum(b.exp(node.inputs[0]), node.inputs[0])


RULES.rewrite(Range, "LiteRT's RANGE fails where it would be empty", seen_on="2.4.1")(range_towards_its_stop)


@RULES.rewrite((MatMul, Gemm), "tflite-runtime's BATCH_MATMUL leaves a sum of no terms unwritten", seen_on="2.14")
def sum_of_no_terms(b: Builder, node: Node[MatMul | Gemm]) -> Replacement:
    """Where the data decides the number of terms, a zero joins them."""
    (x, y, *bias), gemm = node.inputs, node.op if isinstance(node.op, Gemm) else Gemm()
    of_x, of_y = x.rank - (2 if gemm.transpose_x else 1), y.rank - (1 if gemm.transpose_y else 2)
    if sizes.at_most(1, x.shape[of_x]) or sizes.at_most(1, y.shape[of_y]):
        return NO_MATCH
    return b.create_base_op(node.op, [b.pad(x, {of_x: (0, 1)}), b.pad(y, {of_y: (0, 1)}), *bias])
