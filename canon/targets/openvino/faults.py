"""The faults of OpenVINO that a profile cannot state, since ONNX's words do not show them."""

from __future__ import annotations

from canon.ir.dtypes import is_integer
from canon.ir.graph import Node, Value
from canon.primitives.activation import HardSigmoid
from canon.primitives.conv import Conv
from canon.primitives.detection_nms import NonMaxSuppression
from canon.primitives.elementwise import Cast, Clip, Elementwise, Relu
from canon.primitives.indexing import TopK
from canon.primitives.norm import BatchNorm
from canon.primitives.pool import GlobalAveragePool, Pool
from canon.primitives.quantize import Quantize
from canon.primitives.reduce import Reduce
from canon.primitives.require import Require
from canon.primitives.resize import Resize
from canon.primitives.shape import Tile
from canon.primitives.slicing import Pad


def fault(node: Node) -> str | None:
    """Say what OpenVINO would get wrong, or give None."""
    op, x = node.op, node.inputs[0]
    match op:
        case TopK(stable=True):
            return "TopK puts equal values in any order"
        case Resize() if _scales_within_its_size(node, op):
            return "Resize leaves an axis alone if its size stays"
        case Quantize() if any(isinstance(user.op, Cast) for user in node.output.users):
            return "QuantizeLinear may miss a half by a step, and here the codes are a result"
        case HardSigmoid() if 0 in (op.alpha, op.beta):
            return "HardSigmoid takes an attribute of 0 for its default"
        case Relu() if is_integer(x.dtype):
            return "Relu rounds integers to float32"
        case Clip() if is_integer(x.dtype) and not all(map(_is_small, node.inputs[1:])):
            return "Clip rounds integer bounds to float32"
        case Pad(mode="constant") if is_integer(x.dtype) and not _is_small(node.inputs[2]):
            return "Pad rounds an integer fill to float32"
        case Reduce() | GlobalAveragePool() if _may_average_nothing(op, x):
            return "ReduceMean gives 0 for the mean of nothing"
        case BatchNorm() if op.epsilon < 0:
            return "BatchNormalization takes no negative epsilon"
        case Tile() if x.type.fixed_shape is None and x.rank > 3:
            return "Tile goes wrong on images of dynamic size"
        case NonMaxSuppression() if 0 in x.shape or not isinstance(x.shape[2], int):
            return "NonMaxSuppression needs boxes, with a fixed number of coordinates"
        case Require():
            return "GatherElements fails a run at less cost, since no size becomes dynamic"
    return None


def _may_average_nothing(op: Reduce | GlobalAveragePool, x: Value) -> bool:
    mean = op if isinstance(op, Reduce) else Reduce(how="mean", axes=tuple(range(2, x.rank)))
    source = x
    while isinstance(source.producer.op, Elementwise | BatchNorm) and source.producer.inputs[0].shape == x.shape:
        source = source.producer.inputs[0]
    has_pixels = isinstance(source.producer.op, Conv | Pool) and 0 not in mean.axes
    return mean.may_average_nothing(x.shape) and not has_pixels


def _is_small(x: Value) -> bool:
    return x.constant is not None and abs(x.constant.item()) <= 2**24


def _scales_within_its_size(node: Node, op: Resize) -> bool:
    """Tell whether a scale a little above 1 may add no pixel. Only a short axis is as small as that needs."""
    for scale, size, count in zip(op.scales or (), node.inputs[0].shape[2:], node.output.shape[2:], strict=False):
        if scale > 1 and (size == count if isinstance(size, int) else scale < 1.5):
            return True
    return False
