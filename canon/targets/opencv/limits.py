"""What OpenCV's layers cannot do, where a profile cannot say it. Each rule names its file in modules/dnn/src."""

from __future__ import annotations

import numpy as np

from canon.ir import sizes
from canon.ir.dtypes import FLOAT32, INT64
from canon.ir.graph import Node, Value
from canon.legalization.limits import Limits, is_fixed, needs_equal_sizes, scales_exactly
from canon.patterns.matching import number
from canon.primitives.activation import PRelu
from canon.primitives.base import Primitive
from canon.primitives.control import ControlFlow
from canon.primitives.conv import Conv, Convolution, ConvTranspose
from canon.primitives.elementwise import Clip, Elementwise, Where
from canon.primitives.indexing import Gather, GatherElements, ScatterElements, ScatterND, TopK
from canon.primitives.linalg import Gemm, MatMul
from canon.primitives.norm import BatchNorm, InstanceNorm, LayerNorm, LocalResponseNorm
from canon.primitives.pixels import DepthToSpace
from canon.primitives.pool import Pool
from canon.primitives.quantize import Dequantize, Quantize
from canon.primitives.recurrent import Recurrent
from canon.primitives.reduce import Reduce
from canon.primitives.resize import Resize
from canon.primitives.shape import Expand, Reshape, ShapeOf, Squeeze, Unsqueeze
from canon.primitives.slicing import Concat, Pad, Slice, Split

LIMITS = Limits()

RESHAPES = (Reshape, Squeeze, Unsqueeze)
# The importer makes a layer of a constant that one of these reads. Elsewhere the first operand must be computed.
_TAKE_CONSTANTS = (Elementwise, Where, Concat, Gather, GatherElements, ScatterElements, ScatterND, MatMul, Gemm)


def has_low_rank(node: Node) -> bool:
    """A `Mat` has at least two axes, so a layer sees a vector as a column. Only a reshape does not mind."""
    if isinstance(node.op, RESHAPES):
        return False
    operands = [x for x in node.inputs if not x.is_constant or isinstance(node.op, MatMul | ScatterND)]
    if isinstance(node.op, Gather):
        operands.append(node.inputs[0])
    return any(value.rank < 2 for value in (*operands, *node.outputs))


@LIMITS.on(ControlFlow)
def _control_flow(op: ControlFlow, node: Node) -> str | None:
    return "OpenCV has no branches or loops"


@LIMITS.on(ShapeOf)
def _shape_of(op: ShapeOf, node: Node) -> str | None:
    return "OpenCV cannot compute with a dynamic size"


@LIMITS.on(Primitive)
def _operands(op: Primitive, node: Node) -> str | None:
    """onnx_importer.cpp. It folds constants too, but in their stored dtype, and forgets their rank."""
    needed = node.inputs if isinstance(op, _TAKE_CONSTANTS) and not isinstance(op, Clip | PRelu) else node.inputs[:1]
    if needed and all(value.is_constant for value in needed):
        return f"OpenCV's {op.kind} cannot work on a constant"
    if any(0 in value.shape for value in node.inputs[:1]) or (isinstance(op, Concat) and _has_empty_part(node)):
        return "OpenCV has no empty tensors"
    if has_low_rank(node):
        return "OpenCV has no tensors of fewer than two axes"
    return None


def _has_empty_part(node: Node) -> bool:
    return any(0 in part.shape for part in node.inputs)


@LIMITS.on(Elementwise, Where, Concat, Split, Squeeze, ScatterND)
@LIMITS.on(MatMul, Gemm, Convolution, BatchNorm, InstanceNorm, LayerNorm)
def _dynamic_meets_fixed(op: Primitive, node: Node) -> str | None:
    """Each layer checks its shapes as the file loads, when a dynamic size is 0 or 1."""
    return "OpenCV cannot match a dynamic size with a fixed one" if needs_equal_sizes(op, node) else None


@LIMITS.on(Reshape)
def _reshape(op: Reshape, node: Node) -> str | None:
    if node.inputs[0].type.numel != node.output.type.numel:
        return "OpenCV's Reshape must suit every value of a dynamic size"
    return None


@LIMITS.on(Expand)
def _expand(op: Expand, node: Node) -> str | None:
    """`cv::broadcast` asserts that the last axis is one to write along."""
    return "OpenCV's Expand gives no last size of 1" if node.output.shape[-1:] == (1,) else None


@LIMITS.on(DepthToSpace)
def _depth_to_space(op: DepthToSpace, node: Node) -> str | None:
    return None if is_fixed(node.inputs[0], 1) else "OpenCV's DepthToSpace needs a fixed number of channels"


@LIMITS.on(Slice)
def _slice(op: Slice, node: Node) -> str | None:
    return None if is_fixed(node.inputs[0], *op.axes) else "OpenCV's Slice cuts only fixed sizes"


@LIMITS.on(GatherElements, ScatterElements)
def _by_elements(op: GatherElements | ScatterElements, node: Node) -> str | None:
    x, index = (value.type.with_size(op.axis, 1) for value in node.inputs[:2])
    if x.shape != index.shape or not all(is_fixed(value, op.axis) for value in node.inputs):
        return f"OpenCV's {op.kind} needs a fixed axis, and an index of the data's sizes on the others"
    return None


@LIMITS.on(Gather)
def _gather(op: Gather, node: Node) -> str | None:
    """gather_layer.cpp. A matrix of one row that lies in a larger buffer has that buffer's stride."""
    return "OpenCV's Gather misreads a matrix of one row" if may_be_one_row(node.inputs[0]) else None


def may_be_one_row(x: Value) -> bool:
    return x.rank == 2 and not sizes.at_most(2, x.shape[0])


@LIMITS.on(TopK)
def _top_k(op: TopK, node: Node) -> str | None:
    return None if is_fixed(node.inputs[0], op.axis) else "OpenCV's TopK sorts only fixed sizes"


@LIMITS.on(Reduce)
def _reduce(op: Reduce, node: Node) -> str | None:
    """reduce_layer.cpp. It loses its place over three axes, needs one left over, and remembers a size of 1."""
    if not op.keepdims or len(op.axes) > 2 or len(op.axes) == node.inputs[0].rank:
        return "OpenCV reduces one or two axes of several"
    return None if is_fixed(node.inputs[0], *op.axes) else "OpenCV reduces only fixed sizes"


@LIMITS.on(Conv, Pool)
def _line(op: Conv | Pool, node: Node) -> str | None:
    """layers_common.cpp takes a pair of pads for those of two axes."""
    return "OpenCV pads both ends of a line alike" if len(op.pads) == 2 and len(set(op.pads)) > 1 else None


@LIMITS.on(ConvTranspose)
def _deconvolution(op: ConvTranspose, node: Node) -> str | None:
    """convolution_layer.cpp. With a kernel and strides of 1 it ignores the pads."""
    axes = len(op.strides)
    if op.pads[:axes] != op.pads[axes:] or (any(op.pads) and set(node.inputs[1].shape[2:]) == {1}):
        return "OpenCV's ConvTranspose cannot cut these pads off"
    return None


@LIMITS.on(Pad)
def _pad(op: Pad, node: Node) -> str | None:
    """padding_layer.cpp."""
    x, y = node.inputs[0], node.output
    if op.mode == "constant":
        return None
    is_spatial = x.rank == 4 and x.shape[:2] == y.shape[:2]
    widths = zip(node.inputs[1].type.elements, x.shape * 2, strict=True)
    if not is_spatial or any(isinstance(n, int) and isinstance(pad, int) and pad > n for pad, n in widths):
        return f"OpenCV's Pad has the mode {op.mode!r} only for the rim of an image"
    return None


@LIMITS.on(PRelu)
def _prelu(op: PRelu, node: Node) -> str | None:
    """elementwise_layers.cpp takes any vector of slopes for those of axis 1."""
    x, slope = node.inputs
    aligned = (1,) * (x.rank - slope.rank) + slope.shape
    return None if all(n == 1 for n in (aligned[0], *aligned[2:])) else "OpenCV's PRelu has slopes only for channels"


@LIMITS.on(LocalResponseNorm)
def _local_response_norm(op: LocalResponseNorm, node: Node) -> str | None:
    return None if op.size % 2 and op.bias > 0 else "OpenCV's LRN takes only odd sizes, and a positive bias"


@LIMITS.on(Clip)
def _clip(op: Clip, node: Node) -> str | None:
    low, high = (number(bound) for bound in node.inputs[1:])
    return "OpenCV's Clip needs its bounds in order" if low is not None and high is not None and low > high else None


@LIMITS.on(Recurrent)
def _recurrent(op: Recurrent, node: Node) -> str | None:
    """parseLSTM and parseGRU. The one lays its memory out otherwise, and the other gives no state at all."""
    if any(state.is_used for state in node.outputs[2 if op.cell == "lstm" else 1 :]):
        return "OpenCV's recurrent layers do not give this state"
    if op.cell != "lstm" and not is_fixed(node.inputs[0], 0):
        return "OpenCV's GRU needs a fixed number of steps"
    return None if is_fixed(node.inputs[0], 1, 2) else "OpenCV's recurrent layers need a fixed batch size"


@LIMITS.on(Resize)
def _resize(op: Resize, node: Node) -> str | None:
    """resize_layer.cpp goes by the ratio of the sizes, whatever the scales, and has its own way to round."""
    x, y = node.inputs[0], node.output
    if x.rank != 4:
        return None
    if not (is_fixed(x, 2, 3) and is_fixed(y, 2, 3)):
        is_doubling = op.scales is not None and all(scale in (1, 2, 4, 8, 16, 32) for scale in op.scales)
        agrees = is_doubling and (op.mode, op.coordinates) != ("nearest", "align_corners")
    elif op.mode == "nearest":
        agrees = op.coordinates == "asymmetric" and all(_takes_same_pixels(op, axis, x, y) for axis in (0, 1))
    else:
        is_ratio = op.coordinates == "align_corners" or scales_exactly(op, x, y)
        agrees = is_ratio and not (op.coordinates == "half_pixel_or_edge" and 1 in y.shape[2:])
    return None if agrees else "OpenCV's Resize would read other pixels"


def _takes_same_pixels(op: Resize, axis: int, x: Value, y: Value) -> bool:
    size, count = x.shape[2 + axis], y.shape[2 + axis]
    assert isinstance(size, int) and isinstance(count, int)
    line = op.model_copy(update={"scales": op.scales and op.scales[axis : axis + 1]})
    wanted = line.evaluate(np.arange(size, dtype=FLOAT32)[None, None], np.array([count], INT64))
    return count > 0 and np.array_equal(wanted.ravel(), np.floor(np.arange(count) * (1 / (count / size))))


@LIMITS.on(Quantize, Dequantize)
def _quantizer(op: Quantize | Dequantize, node: Node) -> str | None:
    """Few layers take int8, so the codes must go straight from the one op to the other."""
    codes = node.output if isinstance(op, Quantize) else node.inputs[0]
    return None if is_plain_round_trip(codes) else "OpenCV holds int8 only between QuantizeLinear and DequantizeLinear"


def is_plain_round_trip(codes: Value) -> bool:
    ends = [codes.producer, *codes.users]
    if not isinstance(codes.producer.op, Quantize) or not all(isinstance(user.op, Dequantize) for user in ends[1:]):
        return False
    return all(end.inputs[1].dtype == FLOAT32 and end.inputs[1].is_constant and not end.inputs[1].rank for end in ends)
