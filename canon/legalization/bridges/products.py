"""Matrix products for a target that broadcasts less than ONNX, or has none on integers."""

from __future__ import annotations

from canon.builder import Builder
from canon.ir import sizes
from canon.ir.dtypes import is_float, is_integer
from canon.ir.graph import Node, Value
from canon.ir.types import broadcast_shapes
from canon.legalization.bridges.grouping import grouped_matmul
from canon.legalization.bridging import bridging
from canon.legalization.target import BaseTarget
from canon.patterns.rewriting import NO_MATCH, Replacement
from canon.primitives.linalg import MatMul


@bridging(MatMul)
def matmul_without_broadcasting(b: Builder, node: Node, target: BaseTarget) -> Replacement:
    """Vectors, unequal ranks, broadcast batches and high ranks -> one product of rank 2 or 3."""
    x, y = node.inputs
    if x.rank == y.rank == 2:
        return b.create_gemm(x, y) if is_float(x.dtype) and target.has("Gemm") else NO_MATCH
    if y.rank <= 2:
        rows = b.reshape(x, (sizes.product(x.shape[:-1]), x.shape[-1]))
        return b.reshape(rows @ b.reshape(y, (*y.shape, 1)[:2]), node.output.shape)
    if x.rank == y.rank == 3 and x.shape[0] == y.shape[0]:
        return b.unsqueeze(b.squeeze(x, [0]) @ b.squeeze(y, [0]), [0]) if x.shape[0] == 1 else NO_MATCH
    return grouped_matmul(b, _settled(b, x, y), _settled(b, y, x))


def _settled(b: Builder, x: Value, other: Value) -> Value:
    """Expand the batch axes of which only the run can tell whether they broadcast. With fixed sizes there is none."""
    batch = x.shape[:-2]
    both = broadcast_shapes(batch, other.shape[:-2])[::-1]
    wanted = [1 if own == 1 else full for own, full in zip(batch[::-1], both, strict=False)][::-1]
    return x if tuple(wanted) == batch else b.expand(x, (*wanted, 1, 1))


@bridging(MatMul)
def vectors_as_matrices(b: Builder, node: Node) -> Replacement:
    x, y = node.inputs
    if min(x.rank, y.rank) > 1:
        return NO_MATCH
    added = [axis for axis, operand in ((-2, x), (-1, y)) if operand.rank == 1]
    return b.squeeze(b.matmul(*as_matrices(x, y)), added)


@bridging(MatMul)
def integer_matmul(b: Builder, node: Node) -> Replacement:
    if not is_integer(node.output.dtype):
        return NO_MATCH
    rows, columns = as_matrices(*node.inputs)
    return b.reshape(b.reduce("sum", rows[..., None] * columns[..., None, :, :], [-2]), node.output.shape)


def as_matrices(x: Value, y: Value) -> tuple[Value, Value]:
    """A vector is a row on the left of a product, and a column on the right."""
    return x[None] if x.rank == 1 else x, y[:, None] if y.rank == 1 else y
