"""An op is legal if it has a form, and LiteRT's kernels take each operator of that form."""

from __future__ import annotations

import numpy as np

from canon.errors import NoLowering, OptionError
from canon.formats.litert.format import LiteRtFormat
from canon.formats.litert.program import Operator
from canon.ir.dtypes import FLOAT64, INT8, INT16, UINT8, UINT64
from canon.ir.graph import Graph, Node, Value
from canon.legalization.rules import Rules
from canon.primitives.base import Primitive
from canon.primitives.control import While
from canon.primitives.quantize import Dequantize, Quantize
from canon.primitives.reduce import Reduce
from canon.primitives.shape import Expand, Reshape
from canon.primitives.slicing import Concat
from canon.targets.litert.kernels import DTYPES, HIGHEST_RANK, data_of, kernel_of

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


@RULES.rule(Dequantize, "LiteRT dequantizes only what it has quantized with the same scale")
def lone_dequantizer(node: Node[Dequantize]) -> bool:
    """A tensor of codes has one scale, which both its producer and its readers must mean."""
    return not node.inputs[0].is_constant and not _are_a_pair(node.inputs[0].producer, node)


@RULES.rule(Quantize, "LiteRT's quantized tensors are only for dequantizing")
def lone_quantizer(node: Node[Quantize]) -> bool:
    return not all(_are_a_pair(node, user) for user in node.output.users)


class WithKernels(LiteRtFormat):
    """The format can hold operators for which LiteRT has no kernel."""

    def probe(self, node: Node, target: object) -> list[Operator]:
        operators = super().probe(node, target)
        if reason := next(filter(None, map(_kernel_objection, operators)), None):
            raise NoLowering(reason)
        return operators


def _kernel_objection(operator: Operator) -> str | None:
    kernel, data = kernel_of(operator), data_of(operator)
    if data.dtype not in kernel.dtypes:
        return f"LiteRT has no {operator.code} on {data.dtype.name}"
    rank = max(tensor.rank for tensor in (*operator.inputs, *operator.outputs))
    if rank > kernel.rank:
        return f"LiteRT's {operator.code} takes rank {kernel.rank} at most, not {rank}"
    if rank > kernel.broadcast_rank and len({tensor.shape for tensor in operator.inputs}) > 1:
        return f"LiteRT's {operator.code} broadcasts at rank {kernel.broadcast_rank} at most, not {rank}"
    return None


def _are_a_pair(first: Node, second: Node) -> bool:
    if not (isinstance(first.op, Quantize) and isinstance(second.op, Dequantize) and first.op.axis == second.op.axis):
        return False
    return all(map(_same_constant, first.inputs[1:], second.inputs[1:]))


def _same_constant(x: Value, y: Value) -> bool:
    return x.constant is not None and y.constant is not None and np.array_equal(x.constant, y.constant)
