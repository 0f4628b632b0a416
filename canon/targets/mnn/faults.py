"""The faults of MNN's kernels that a profile cannot state, since they lie between attributes or in symbolic sizes."""

from __future__ import annotations

from canon.ir import sizes
from canon.ir.graph import Node, Value
from canon.primitives.conv import Conv, ConvTranspose
from canon.primitives.detection_nms import NonMaxSuppression
from canon.primitives.elementwise import Clip
from canon.primitives.indexing import GatherND, ScatterND, TopK
from canon.primitives.linalg import Gemm
from canon.primitives.pool import AveragePool
from canon.primitives.recurrent import Recurrent
from canon.primitives.reduce import Reduce
from canon.primitives.shape import Reshape
from canon.primitives.slicing import Pad, Slice
from canon.targets.mnn.bridges import emptiable_axes, may_be_zero
from canon.targets.mnn.trial_sizes import is_known_on_trial


def fault(node: Node) -> str | None:
    """Say what MNN would get wrong, or give None."""
    op, x = node.op, node.inputs[0]
    match op:
        case TopK(stable=True):
            return "TopK puts equal values in any order"
        case Clip() if _are_crossed(*node.inputs[1:]):
            return "Clip gives the lower bound where that is above the upper"
        case AveragePool(include_pads=True) if op.same or not _is_even(op.pads):
            return "AveragePool counts the same padding on both sides"
        case Conv() if x.rank == 5 and (op.same or not _is_even(op.pads) or max(op.dilations) > 1):
            return "Conv in three dimensions has neither dilations nor uneven padding"
        case ConvTranspose() if op.groups > 1 and not node.inputs[1].is_constant:
            return "ConvTranspose has groups only for constant weights"
        case Gemm() if any(not bias.is_constant or bias.shape != node.output.shape[1:] for bias in node.inputs[2:]):
            return "Gemm takes its bias for a constant with one element for each column"
        case Pad() if _leaves_zeros(op, *node.inputs):
            return "Pad leaves zeros round an empty tensor, and where more than two padded axes meet"
        case Reshape(allow_zero=True) if any(map(may_be_zero, node.output.shape)):
            return "Reshape takes a size of 0 for the operand's"
        case Reduce(how="max" | "min" | "prod") if emptiable_axes(op, x):
            return "reductions die on an empty axis"
        case Reduce() if op.may_average_nothing(x.shape) and len(op.axes) == x.rank:
            return "ReduceMean gives 0 for the mean of nothing"
        case GatherND() if any(map(may_be_zero, node.inputs[1].shape)):
            return "GatherND gives the wrong shape for an empty index"
        case ScatterND() if _miscounts_updates(*node.inputs):
            return "ScatterND miscounts the elements of an update"
        case Slice() if not all(step is not None and sizes.at_most(1, step) for step in node.inputs[3].type.elements):
            return "Slice goes wrong with a backward step"
        case Recurrent() | NonMaxSuppression() if _is_taken_for_one(x):
            return "converter takes the dynamic first size of an input for 1, and unrolls the op"
    return None


def _are_crossed(low: Value, high: Value) -> bool:
    return low.constant is not None and high.constant is not None and bool(high.constant < low.constant)


def _is_even(pads: tuple[int, ...]) -> bool:
    return pads[: len(pads) // 2] == pads[len(pads) // 2 :]


def _leaves_zeros(op: Pad, x: Value, pads: Value, fill: Value) -> bool:
    if op.mode == "constant" and fill.constant is not None and not fill.constant:
        return False
    amounts = pads.type.elements
    padded = [axis for axis in range(x.rank) if amounts[axis] != 0 or amounts[axis + x.rank] != 0]
    return len(padded) > 2 or any(map(may_be_zero, x.shape))


def _miscounts_updates(x: Value, index: Value, updates: Value) -> bool:
    depth = index.shape[-1]
    assert isinstance(depth, int)
    return sizes.product(updates.shape[depth:]) != sizes.product(x.shape[depth:])


def _is_taken_for_one(x: Value) -> bool:
    return not isinstance(x.shape[0], int) and (x in x.producer.graph.inputs or is_known_on_trial(x))


def fault_within_region(node: Node) -> str | None:
    if isinstance(node.op, Recurrent | NonMaxSuppression) and node.inputs[0].shape[0] != 1:
        return f"MNN's converter may take the first size of a {node.op.kind} in a branch or a loop for 1"
    return None
