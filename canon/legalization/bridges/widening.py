"""Ops on 8 and 16 bits, computed on 32."""

from __future__ import annotations

from typing import TYPE_CHECKING

from canon.builder import Builder
from canon.ir.dtypes import FLOAT32, INT16, INT32, UINT16, DType, highest, is_float, is_integer, lowest
from canon.ir.graph import Node, Value
from canon.legalization.bridging import bridging
from canon.patterns.matching import number
from canon.patterns.rewriting import NO_MATCH, Declined, Replacement
from canon.primitives.base import Primitive, as_tuple
from canon.primitives.elementwise import Cast, Clip, Mul, Pow
from canon.primitives.linalg import MatMul
from canon.primitives.quantize import Dequantize, Quantize

if TYPE_CHECKING:
    pass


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
