"""Ops that are computed in another dtype than their own, such as those on 8 and 16 bits."""

from __future__ import annotations

from canon.builder import Builder
from canon.ir.dtypes import BOOL, FLOAT32, INT16, INT32, UINT16, DType, highest, is_float, is_integer, lowest
from canon.ir.graph import Node, Value
from canon.legalization.bridging import bridging
from canon.patterns.matching import number
from canon.patterns.rewriting import NO_MATCH, Declined, Replacement
from canon.primitives.base import Primitive, as_tuple
from canon.primitives.elementwise import Cast, Clip, Equal, Mul, Pow
from canon.primitives.linalg import MatMul
from canon.primitives.quantize import Dequantize, Quantize
from canon.primitives.reduce import ArgReduce, Reduce
from canon.primitives.slicing import Pad


def computed_in(b: Builder, node: Node[Primitive], dtype: DType) -> list[Value]:
    """Give an op's results, with this dtype in place of its first operand's all through."""
    own = node.inputs[0].dtype
    operands = [b.create_cast(x, dtype) if x.dtype == own else x for x in node.inputs]
    results = zip(as_tuple(b.create_base_op(node.op, operands)), node.outputs, strict=True)
    # The maximum of no bools is then negative, and must come out false.
    return [new > 0 if old.dtype == BOOL != new.dtype else b.create_cast(new, old.dtype) for new, old in results]


@bridging(Primitive)
def in_float32(b: Builder, node: Node[Primitive]) -> Replacement:
    return computed_in(b, node, FLOAT32)


@bridging(Reduce, ArgReduce, Pad, Equal)
def bools_as_int32(b: Builder, node: Node[Primitive]) -> Replacement:
    return computed_in(b, node, INT32) if node.inputs[0].dtype == BOOL else NO_MATCH


@bridging(Primitive)
def in_32_bits(b: Builder, node: Node[Primitive]) -> Replacement:
    """Casts stand round the op. Those between two such ops go, so only the ends of a run need the narrow dtype."""
    op = node.op
    if op.regions or isinstance(op, Quantize | Dequantize) or not any(_is_narrow(x.dtype) for x in node.inputs):
        return NO_MATCH
    if isinstance(op, Pow) and is_integer(node.output.dtype):  # Its products must wrap one by one.
        return NO_MATCH
    if isinstance(op, Mul | MatMul) and node.output.dtype in (INT16, UINT16) and not node.inputs[1].is_constant:
        return Declined("a product of 16-bit integers may be too large to wrap exactly")
    if isinstance(op, Cast):
        (x,) = node.inputs
        is_direct = op.dtype == _wide_dtype(x.dtype) and _source(x) is None
        return NO_MATCH if is_direct else b.create_cast(_widened(b, x), op.dtype)
    results = as_tuple(b.create_base_op(op, [_widened(b, x) for x in node.inputs]))
    if not op.moves:
        results = tuple(_wrapped(b, new, old.dtype) for new, old in zip(results, node.outputs, strict=True))
    return [b.create_cast(new, old.dtype) for new, old in zip(results, node.outputs, strict=True)]


def _is_narrow(dtype: DType) -> bool:
    return dtype.itemsize < 4 and (is_float(dtype) or is_integer(dtype))


def _wide_dtype(dtype: DType) -> DType:
    return FLOAT32 if is_float(dtype) else INT32


def _source(x: Value) -> Value | None:
    """Give the wider value that x was cast from."""
    if isinstance(x.producer.op, Cast) and not _is_narrow(x.producer.inputs[0].dtype):
        return x.producer.inputs[0]
    return None


def _widened(b: Builder, x: Value) -> Value:
    if not _is_narrow(x.dtype):
        return x
    if (source := _source(x)) is None:
        return b.create_cast(x, _wide_dtype(x.dtype))
    wide = b.create_cast(source, _wide_dtype(x.dtype))
    return wide if _is_clipped_to(source, x.dtype) else _wrapped(b, wide, x.dtype)


def _is_clipped_to(x: Value, dtype: DType) -> bool:
    bounds = map(number, x.producer.inputs[1:]) if isinstance(x.producer.op, Clip) else [None]
    return all(bound is not None and lowest(dtype) <= bound <= highest(dtype) for bound in bounds)


def _wrapped(b: Builder, x: Value, dtype: DType) -> Value:
    """Bring int32 into the range of a narrow integer, as C does. Some runtimes' casts would saturate."""
    if not (_is_narrow(dtype) and is_integer(dtype)):
        return x
    low, span = int(lowest(dtype)), 1 << 8 * dtype.itemsize
    return (x - low) % span + low
