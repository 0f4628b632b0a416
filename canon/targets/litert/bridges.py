"""The ways round an operator, a dtype or a rank that LiteRT's kernels lack."""

from __future__ import annotations

from canon.builder import Builder
from canon.ir.dtypes import FLOAT32, INT64
from canon.ir.graph import Node
from canon.legalization.bridges import constants, indexing, products, ranks, sorting, widening, windows
from canon.legalization.bridges.arithmetic import abs_by_maximum, sign_by_comparing
from canon.legalization.bridging import bridging
from canon.patterns.rewriting import NO_MATCH, Replacement
from canon.primitives.activation import HardSigmoid
from canon.primitives.elementwise import Div, Erf
from canon.primitives.erf import erf_by_fit
from canon.primitives.require import Require
from canon.targets.litert import nms, scatter


@bridging(Require)
def require_of_a_vector(b: Builder, node: Node[Require]) -> Replacement:
    x, breaches = node.inputs
    return b.reshape(b.create_base_op(node.op, [b.flatten(x), breaches]), x.shape) if x.rank > 1 else NO_MATCH


@bridging(HardSigmoid)
def hard_sigmoid_by_relu6(b: Builder, node: Node[HardSigmoid]) -> Replacement:
    """A convolution ahead then takes in all but the last product."""
    return b.clip(node.inputs[0] * (6 * node.op.alpha) + 6 * node.op.beta, 0, 6) * (1 / 6)


@bridging(Erf)
def erf_by_tanh(b: Builder, node: Node) -> Replacement:
    return erf_by_fit(b, node.inputs[0])


@bridging(Div)
def long_division(b: Builder, node: Node) -> Replacement:
    """LiteRT has int64's remainder, but not its quotient. Each guess in float32 gets some 22 more bits of that."""
    x, y = node.inputs
    if x.dtype != INT64:
        return NO_MATCH
    remainder = x % y
    truncated = b.where(b.equal(x < 0, y < 0) | b.equal(remainder, 0), remainder, remainder - y)
    left, quotient = x - truncated, b.scalar(0, INT64)
    for _ in range(3):
        guess = b.create_cast(b.round(b.create_cast(left, FLOAT32) / b.create_cast(y, FLOAT32)), INT64)
        left, quotient = left - guess * y, quotient + guess
    return quotient


# In the order in which they are tried.
BRIDGES = (
    constants.precompute,
    widening.in_32_bits,
    widening.bools_as_int32,
    require_of_a_vector,
    hard_sigmoid_by_relu6,
    erf_by_tanh,
    sign_by_comparing,
    long_division,
    sorting.arg_reduce_by_top_k,
    products.integer_matmul,
    products.vectors_as_matrices,
    windows.one_axis_as_two,
    indexing.range_of_fixed_length,
    indexing.moving_window,
    indexing.gather_rows,
    indexing.gather_elements_flat,
    scatter.scatter_rows,
    scatter.scatter_elements_flat,
    nms.multiclass_by_kernel,
    nms.suppression_by_kernel,
    ranks.broadcast_at_low_rank,
    ranks.one_axis_at_a_time,
    ranks.reduce_at_low_rank,
    ranks.axis_in_the_middle,
    ranks.transpose_at_low_rank,
    abs_by_maximum,
    products.matmul_without_broadcasting,
)
