"""The ways round an operator, a dtype or a rank that LiteRT's kernels lack."""

from __future__ import annotations

from canon.builder import Builder
from canon.formats.litert.primitives import SegmentReduce, UpdateSlice
from canon.ir import sizes
from canon.ir.dtypes import FLOAT32, INT32, INT64
from canon.ir.graph import Node, Value
from canon.legalization.bridges import constants, indexing, products, ranks, sorting, widening, windows
from canon.legalization.bridges.arithmetic import abs_by_maximum, sign_by_comparing, small_power
from canon.legalization.bridging import bridging
from canon.patterns.rewriting import NO_MATCH, Replacement
from canon.primitives.activation import HardSigmoid
from canon.primitives.elementwise import Div, Erf
from canon.primitives.erf import erf_by_fit
from canon.primitives.indexing import ScatterElements, ScatterND, flat_rows
from canon.primitives.require import Require
from canon.targets.litert import nms


@bridging(ScatterND)
def scatter_rows(b: Builder, node: Node[ScatterND]) -> Replacement:
    """LiteRT's own scatter only adds to zeros, so this reduces segments."""
    op, (x, index, updates) = node.op, node.inputs
    depth = index.shape[-1]
    if not isinstance(depth, int) or (op.reduction != "none" and x.dtype.itemsize != 4):
        return NO_MATCH
    if 0 in index.shape[:-1]:
        return x
    row = flat_rows(b, x.shape[:depth], index)
    count, width = sizes.product(x.shape[:depth]), sizes.product(x.shape[depth:])
    table, rows = b.reshape(x, [count, width]), b.create_cast(b.flatten(row), INT32)
    updates = b.reshape(updates, [row.type.numel, width])
    if op.reduction == "none":
        return b.reshape(_put(b, table, rows, updates), x.shape)
    operands = b.concat([table, updates], 0), b.concat([b.arange(count, dtype=INT32), rows], 0)
    return b.reshape(b.create_base_op(SegmentReduce, [*operands, b.size_tensor([count])], how=op.reduction), x.shape)


def _put(b: Builder, table: Value, rows: Value, updates: Value) -> Value:
    """Of the updates to one row, the last wins."""
    if rows.shape == (1,):
        return b.create_base_op(UpdateSlice, [table, updates, b.pad(rows, {0: (0, 1)})])
    count = table.shape[0]
    own = b.arange(count, dtype=INT32)
    # The rows of the table and the updates are numbered through, so that each row takes its highest source.
    sources = b.arange(count + rows.shape[0], dtype=INT32)
    last = b.create_base_op(SegmentReduce, [sources, b.concat([own, rows], 0), b.size_tensor([count])], how="max")
    return b.gather(b.concat([table, updates], 0), last)


@bridging(ScatterElements)
def scatter_elements_flat(b: Builder, node: Node[ScatterElements]) -> Replacement:
    op, (x, index, updates) = node.op, node.inputs
    if op.reduction != "none" and x.dtype.itemsize != 4:
        return NO_MATCH
    places = b.flatten(indexing.flat_places(b, x.shape, index, op.axis))[:, None]
    return b.reshape(b.scatter_nd(b.flatten(x), places, b.flatten(updates), op.reduction), x.shape)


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
    small_power,
    long_division,
    sorting.arg_reduce_by_top_k,
    products.integer_matmul,
    products.vectors_as_matrices,
    windows.one_axis_as_two,
    indexing.range_of_fixed_length,
    indexing.moving_window,
    indexing.gather_rows,
    indexing.gather_elements_flat,
    scatter_rows,
    scatter_elements_flat,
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
