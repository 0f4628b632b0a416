"""Any matmul as one product [G, M, K] x [G, K, N], with only reshapes and transposes around it.

A batch axis that both operands have goes into the group. One that only the left has merges into the rows, and one
that only the right has into the columns, so that nothing is expanded:

    [2, 1, 4, 5, 1, 7, 8] x [2, 3, 1, 5, 6, 8, 9]   runs as   [2*5, 4*7, 8] x [2*5, 8, 3*6*9]
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from canon.analysis.axes import AxisGroups, at_rank
from canon.builder import Builder
from canon.errors import InvalidOp, Unsupported
from canon.ir import sizes
from canon.ir.graph import Value
from canon.ir.sizes import Size
from canon.ir.types import Shape, TensorType, broadcast_shapes
from canon.primitives.base import Primitive
from canon.primitives.linalg import MatMul
from canon.primitives.shape import Expand


@dataclass(frozen=True)
class Layout:
    """How a tensor's axes make up the three of its grouped form. Axes of size 1 may be left out."""

    shape: Shape
    axes: tuple[tuple[int, ...], tuple[int, ...], tuple[int, ...]]

    @property
    def grouped(self) -> Shape:
        return AxisGroups(self.axes).shape(self.shape)

    @property
    def order(self) -> list[int]:
        """The permutation that brings the axes into grouped order. It moves no axis of size 1."""
        moved = (axis for merged in self.axes for axis in merged if self.shape[axis] != 1)
        return [axis if size == 1 else next(moved) for axis, size in enumerate(self.shape)]

    def group(self, b: Builder, x: Value) -> Value:
        return b.reshape(b.transpose(x, self.order), self.grouped)

    def ungroup(self, b: Builder, x: Value) -> Value:
        order = self.order
        return b.transpose(b.reshape(x, [self.shape[axis] for axis in order]), map(order.index, range(len(order))))


@dataclass(frozen=True)
class Grouping:
    lhs: Layout
    rhs: Layout
    result: Layout

    @classmethod
    def of(cls, lhs: Shape, rhs: Shape) -> Grouping:
        """Raise `Unsupported` if it is known only at run time whether an axis broadcasts."""
        batch = broadcast_shapes(lhs[:-2], rhs[:-2])
        left, right = (at_rank(shape[:-2], len(batch)) for shape in (lhs, rhs))
        group, rows, columns = _sort_batch_axes(left, right)

        def own(axes: Sequence[int], operand: Shape) -> tuple[int, ...]:
            return tuple(axis - len(batch) + len(operand[:-2]) for axis in axes)

        # A vector has K, but no M or N.
        lhs_m, lhs_k = tuple(range(len(lhs)))[-2:-1], (len(lhs) - 1,)
        rhs_k, rhs_n = ((len(rhs) - 2,), (len(rhs) - 1,)) if len(rhs) > 1 else ((0,), ())
        result = (*batch, *(lhs[axis] for axis in lhs_m), *(rhs[axis] for axis in rhs_n))
        result_m, result_n = (len(batch),) * len(lhs_m), (len(result) - 1,) * len(rhs_n)
        return cls(
            Layout(lhs, (own(group, lhs), own(rows, lhs) + lhs_m, lhs_k)),
            Layout(rhs, (own(group, rhs), rhs_k, own(columns, rhs) + rhs_n)),
            Layout(result, (group, rows + result_m, columns + result_n)),
        )


class GroupedProduct(Primitive):
    """A target's own op for [G, M, K] x [G, K, N]. Being no MatMul, it is safe from the patterns for that."""

    def infer(self, x: TensorType, y: TensorType, *scales: TensorType) -> TensorType:
        if x.rank != 3 or y.rank != 3 or sizes.differ(x.shape[0], y.shape[0]):
            raise InvalidOp(f"{x} and {y} are not [G, M, K] and [G, K, N]")
        return MatMul().infer(x, y).with_size(0, x.shape[0])

    def flops(self, operands: Sequence[TensorType], results: Sequence[TensorType]) -> Size:
        return MatMul().flops(operands, results)


def grouped_matmul(b: Builder, x: Value, y: Value, product: Callable[[Value, Value], Value] | None = None) -> Value:
    """Compute `x @ y` by one call of `product`, by default a MatMul, on operands [G, M, K] and [G, K, N].

    The builder folds a constant operand into its grouped layout. An empty product is zeros, and makes no call.
    """
    grouping = Grouping.of(x.shape, y.shape)
    if 0 in x.shape + y.shape:
        return b.full(grouping.result.shape, 0, x.dtype)
    return grouping.result.ungroup(b, (product or b.matmul)(grouping.lhs.group(b, x), grouping.rhs.group(b, y)))


def unexpanded(x: Value, y: Value) -> tuple[Value, Value]:
    """Look through an Expand of an operand's batch axes that the product's own broadcasting does anyway."""
    batch = broadcast_shapes(x.shape[:-2], y.shape[:-2])

    def source(operand: Value, other: Value) -> Value:
        narrow = operand.producer.inputs[0] if isinstance(operand.producer.op, Expand) else operand
        is_same_matrix = narrow.shape[-2:] == operand.shape[-2:]
        return narrow if is_same_matrix and broadcast_shapes(narrow.shape[:-2], other.shape[:-2]) == batch else operand

    x = source(x, y)
    return x, source(y, x)


def _sort_batch_axes(left: Shape, right: Shape) -> tuple[tuple[int, ...], ...]:
    group, rows, columns = [], [], []
    for axis, (mine, theirs) in enumerate(zip(left, right, strict=True)):
        if mine == theirs == 1:
            continue
        if mine == theirs:
            group.append(axis)
        elif theirs == 1:
            rows.append(axis)
        elif mine == 1:
            columns.append(axis)
        else:
            raise Unsupported(
                f"it is known only at run time whether the batch sizes {mine} and {theirs} are equal or broadcast",
                "fix them, or give them one name, with --input-shape",
            )
    return tuple(group), tuple(rows), tuple(columns)
