"""What tract cannot do, where a profile cannot say it. Each rule names its file in tract's source."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from canon.ir import sizes
from canon.ir.dtypes import FLOAT64
from canon.ir.graph import Node, Value
from canon.ir.sizes import Expr, Size
from canon.ir.weights import first_elements
from canon.legalization.limits import Limits, is_fixed, needs_equal_sizes, scales_exactly
from canon.primitives.base import Primitive
from canon.primitives.conv import Conv, Convolution
from canon.primitives.elementwise import Add, Div, Mul, Sub
from canon.primitives.linalg import Gemm, MatMul
from canon.primitives.pixels import DepthToSpace
from canon.primitives.pool import Pool
from canon.primitives.quantize import Dequantize, Quantize
from canon.primitives.recurrent import Recurrent
from canon.primitives.resize import Resize
from canon.primitives.shape import Expand, Reshape, Squeeze, Tile, Transpose, Unsqueeze
from canon.primitives.slicing import Concat, Slice, Split

LIMITS = Limits()

_PASS_BROADCASTS_ON = (Concat, Reshape, Slice, Split, Squeeze, Transpose, Unsqueeze)


@LIMITS.on(Primitive)
def _sizes(op: Primitive, node: Node) -> str | None:
    """It works every size out as a formula before it runs, and fails where it cannot prove two of them equal."""
    if reason := lost_size(node):
        return reason
    if not op.regions and not isinstance(op, Reshape) and needs_equal_sizes(op, node, among_dynamic=True):
        return "tract cannot tell that a dynamic size equals another size"
    if any(0 in value.shape for value in node.inputs[:1]):
        return "tract fails on empty tensors"
    return None


def lost_size(node: Node) -> str | None:
    """Its formulas for one quotient differ with the strides that led to it, and a Concat needs them equal."""
    calls = {call for value in (*node.inputs, *node.outputs) for size in value.shape for call in _calls(size)}
    if calls - {"floordiv"} or (calls and isinstance(node.op, Concat | Resize)):
        return "tract cannot follow a dynamic size here"
    return None


def _calls(size: Size) -> Iterator[str]:
    """Yield the functions in a size's formula."""
    for monomial in size.terms if isinstance(size, Expr) else ():
        for call in (atom for atom in monomial if isinstance(atom, sizes.Call)):
            yield call.function
            for argument in call.arguments:
                yield from _calls(argument)


@LIMITS.on(Add, Sub, Mul, Div)
def _arithmetic(op: Primitive, node: Node) -> str | None:
    """core/src/ops/binary.rs rounds a constant to float32 to see whether it is 0 or 1."""
    for weight in (x.weight for x in node.inputs if x.dtype == FLOAT64 and x.weight is not None):
        with np.errstate(over="ignore"):
            if any(number not in (0, 1) and np.float32(number) in (0, 1) for number in first_elements(weight, 1)):
                return "tract takes this float64 constant for 0 or 1"
    return None


@LIMITS.on(Reshape)
def _reshape(op: Reshape, node: Node) -> str | None:
    if node.inputs[0].type.numel != node.output.type.numel:
        return "tract's Reshape must suit every value of a dynamic size"
    return None


@LIMITS.on(MatMul)
def _matmul(op: MatMul, node: Node) -> str | None:
    x, y = node.inputs
    return "tract's MatMul takes no two vectors" if x.rank == y.rank == 1 else None


@LIMITS.on(Expand, Tile)
def _broadcast(op: Expand | Tile, node: Node) -> str | None:
    """core/src/ops/einsum drops a broadcast ahead of a product, even of an axis that the other operand lacks."""
    if all(_repeats_heads(node, user, operand) for user, operand in _products_after(node.output)):
        return None
    return "tract's products lose the size of a broadcast axis"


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


def _products_after(value: Value) -> Iterator[tuple[Node, Value]]:
    """Yield each product that a value reaches by moves alone, with the operand as which it does."""
    reached = [value]
    for each in reached:
        for user in each.users:
            if isinstance(user.op, MatMul | Gemm | Convolution | Recurrent):
                yield user, each
            elif isinstance(user.op, _PASS_BROADCASTS_ON):
                reached += [result for result in user.outputs if result not in reached]


@LIMITS.on(Slice)
def _slice(op: Slice, node: Node) -> str | None:
    x, _, _, steps = node.inputs
    stepped = [axis for axis, step in zip(op.axes, steps.type.elements, strict=True) if step != 1]
    if stepped and (_draws_steps_up(x) or not is_fixed(x, *stepped)):
        return "tract's Slice may fail to take steps here"
    return None


@LIMITS.on(Conv)
def _conv(op: Conv, node: Node) -> str | None:
    x, weight = node.inputs[:2]
    if weight.type.fixed_shape is None:
        return "tract's Conv needs weights of fixed sizes"
    return "tract's Conv may fail to skip pixels here" if skipping_axes(op, weight) and _draws_steps_up(x) else None


def skipping_axes(op: Conv, weight: Value) -> list[int]:
    """Give the spatial axes of which only every stride-th pixel is read. tract makes a slice with steps of those."""
    unpadded = [axis for axis in range(len(op.strides)) if not any(op.pads[axis :: len(op.strides)])]
    strided = [axis for axis in unpadded if op.strides[axis] > 1]
    return [axis for axis in strided if weight.shape[2 + axis] == 1 or op.dilations[axis] % op.strides[axis] == 0]


def _draws_steps_up(x: Value) -> bool:
    """core/src/ops/downsample moves a step up past ops that nothing else reads, and fails at a reshape."""
    return x.producer.is_computation and len(set(x.users)) == 1


@LIMITS.on(Pool, DepthToSpace)
def _channels(op: Pool | DepthToSpace, node: Node) -> str | None:
    return None if is_fixed(node.inputs[0], 1) else f"tract's {op.kind} needs a fixed number of channels"


@LIMITS.on(Resize)
def _resize(op: Resize, node: Node) -> str | None:
    """core/src/ops/nn/resize.rs aligns the corners of the size before it is rounded down."""
    if op.coordinates == "align_corners" and not scales_exactly(op, node.inputs[0], node.output):
        return "tract's Resize would read other pixels"
    return None


@LIMITS.on(Quantize, Dequantize)
def _quantizer(op: Quantize | Dequantize, node: Node) -> str | None:
    return None if op.axis is None else "tract quantizes with one scale for a whole tensor"


@LIMITS.on(Recurrent)
def _recurrent(op: Recurrent, node: Node) -> str | None:
    """onnx/src/ops/rec/common.rs makes the first state a constant. `rnn.lstm_forward` shows the other fault."""
    if node.inputs[0].shape[1] != 1 and any(memory.is_used for memory in node.outputs[2:]):
        return "tract's LSTM may mix up the axes of its memory"
    if reads_one_feature(node):
        return "tract's GRU fails on one feature"
    return None if is_fixed(node.inputs[0], 1) else "tract's recurrent layers need a fixed batch size"


def reads_one_feature(node: Node) -> bool:
    """Its GruSeq then stops with "xw not contiguous", unless the sequence is very short."""
    return isinstance(node.op, Recurrent) and node.op.cell == "gru" and node.inputs[0].shape[2] == 1
