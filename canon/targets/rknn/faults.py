"""The faults of rknn-toolkit2 2.5.0 that depend on an op's neighbours, which a profile cannot say.

tests/targets/test_rknn.py has a graph for each.
"""

from __future__ import annotations

import numpy as np

from canon.ir import sizes
from canon.ir.dtypes import FLOAT16, FLOAT32, INT64, is_float, is_integer
from canon.ir.graph import Node, Value
from canon.ir.weights import blocks
from canon.patterns.matching import made_by
from canon.primitives.conv import Conv, ConvTranspose
from canon.primitives.elementwise import Add, Div, Elementwise, Equal, Less, LessOrEqual, Mul, Sub, Where
from canon.primitives.indexing import GatherElements
from canon.primitives.norm import BatchNorm
from canon.primitives.pool import AveragePool, MaxPool
from canon.primitives.quantize import Dequantize, Quantize
from canon.primitives.reduce import ArgReduce, Reduce, Softmax
from canon.primitives.slicing import Concat, Pad, Slice
from canon.targets.rknn.quantized import marks_a_range

# The NPU's tensors are images.
NATIVE_RANK = 4
# Past this, the reciprocal of a count is off by more than float16's last digit.
_MOST_TERMS = 2**15


def toolkit_fault(node: Node) -> str | None:
    match node.op, node.inputs:
        case Elementwise() | Where() | Softmax() | Reduce(), (x, *_) if max(x.rank, node.output.rank) > NATIVE_RANK:
            return f"RKNN's optimizer fails on arithmetic of a rank above {NATIVE_RANK}"
        case Where(), operands if node.output.type.numel == 1 and any(made_by(x, Reduce) for x in operands):
            return "RKNN's compiler crashes on a choice of one reduced number"
        case Where(), _ if bounds_integers(node):
            return "RKNN's optimizer takes this choice for a Clip, which it computes in floats"
        case Add() | Sub() | Mul() | Div() | Where(), operands if any(map(overflows_float16, operands)):
            return "RKNN computes in float16, which cannot hold a constant here"
        case Reduce(), _ if sums_columns(node):
            return "RKNN's compiler takes many minutes over a sum along the middle of [n, m, 1]"
        case Reduce(), _ if is_long_sum(node):
            return "RKNN weighs a long sum's terms by 1 / n, which float16 holds only roughly"
        case MaxPool() as op, (x,) if any(op.pads) and _may_outgrow(op.kernel, x):
            return "RKNN shrinks a window that is larger than the unpadded input, and then takes the wrong maxima"
        case AveragePool(), (x,) if made_by(x, Pad):
            return "RKNN's optimizer fails on an average of what was padded"
        case Slice(axes=axes), _ if any(axis >= NATIVE_RANK for axis in axes):
            return "RKNN's compiler crashes on a slice along a fifth axis"
        case GatherElements(), (x, _) if x.dtype == INT64:
            return "RKNN's compiler crashes on a GatherElements of int64"
        case Concat(), parts if len(set(parts)) < len(parts):
            return "RKNN's optimizer fails on a Concat with one part twice"
        case BatchNorm(), (x, *_) if made_by(x, Conv, ConvTranspose) and made_by(x.producer.inputs[1], Dequantize):
            return "RKNN takes no batch norm after a quantized convolution"
        case Quantize() | Dequantize(), _ if not marks_a_range(node):
            return "RKNN takes quantizers only as the ranges of a quantized model's tensors"
    return None


def _may_outgrow(kernel: tuple[int, ...], x: Value) -> bool:
    return not all(sizes.at_most(width, size) for size, width in zip(x.shape[2:], kernel, strict=True))


def bounds_integers(node: Node) -> bool:
    """Tell whether a Where chooses between an integer and the constant that it is compared with."""
    condition, *choices = node.inputs
    if not is_integer(node.output.dtype) or not made_by(condition, Less, LessOrEqual):
        return False
    return any(x.is_constant for x in choices) and any(x in condition.producer.inputs for x in choices)


def sums_columns(node: Node) -> bool:
    op = node.op
    return isinstance(op, Reduce) and (op.how, op.axes) == ("sum", (1,)) and node.inputs[0].shape[2:] == (1,)


def is_long_sum(node: Node) -> bool:
    """It takes the mean of a feature map in stages by itself."""
    op, x = node.op, node.inputs[0]
    if not isinstance(op, Reduce) or op.how not in ("sum", "mean") or not is_float(x.dtype):
        return False
    is_pooling = (op.how, op.axes, x.rank) == ("mean", (2, 3), NATIVE_RANK)
    count = sizes.product(x.shape[axis] for axis in op.axes)
    return not is_pooling and isinstance(count, int) and count > _MOST_TERMS


def decides_on_floats(node: Node) -> bool:
    """Tell whether an op's result can flip, and not just blur, when its operands are rounded to float16."""
    return isinstance(node.op, ArgReduce | Equal | Less | LessOrEqual) and is_float(node.inputs[0].dtype)


def overflows_float16(x: Value) -> bool:
    if x.weight is None or x.dtype != FLOAT32:
        return False
    return any((np.isfinite(block) & (np.abs(block) > np.finfo(FLOAT16).max)).any() for block in blocks(x.weight))
