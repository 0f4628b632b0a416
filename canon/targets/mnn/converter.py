"""Keeps MNN's converter from what it gets wrong.

Its fusions are in its `optimizer/merge` and `postconvert`. It also sets the dynamic first size of each input to 1, and
tries to compute some operands from that. Where that trial succeeds, it takes the operand for a constant.
"""

from __future__ import annotations

from typing import Any

from canon.analysis.sensitivity import LAYERS
from canon.builder import Builder
from canon.files.onnx_proto import ELEMENT_TYPES
from canon.ir import sizes
from canon.ir.dtypes import BOOL, FLOAT16, FLOAT32, INT32, INT64, Array, is_float
from canon.ir.graph import Graph, Node, Value
from canon.ir.ops import Output
from canon.ir.types import TensorType
from canon.legalization.fences import add_unfolded, fence
from canon.legalization.passes import Fitting, target_pass
from canon.patterns.matching import made_by, number
from canon.patterns.rewriting import NO_MATCH, Replacement, replace_node
from canon.primitives import elementwise as ew
from canon.primitives.activation import PRelu
from canon.primitives.base import Primitive
from canon.primitives.control import Append
from canon.primitives.detection_nms import NonMaxSuppression
from canon.primitives.onnx import Name, NodeWriter
from canon.primitives.recurrent import Recurrent
from canon.primitives.reduce import Reduce, Softmax
from canon.primitives.shape import ShapeOf
from canon.primitives.slicing import Pad

# From the variance to a norm's bias: add epsilon, take the root, invert it, multiply, scale, shift.
_NORM_STEPS = 6


def guard_norms(graph: Graph) -> None:
    for node in graph.throughout():
        if _is_mean_square(node) and not _suits_its_norm(node):
            for user, position in list(node.output.uses()):
                fence(user, position)


@target_pass
def guard_erf(work: Fitting) -> None:
    """Keep apart the steps of a Gelu that the model itself writes out."""
    for node in work.graph.throughout():
        if isinstance(node.op, ew.Add) and not work.target.settings.fast_math:
            for position, x in enumerate(node.inputs):
                if made_by(x, ew.Erf) and 1 in map(number, node.inputs):
                    fence(node, position)


def guard_outputs(graph: Graph) -> None:
    """Behind an op, the writer also keeps an int64 constant from being clamped."""
    for node in graph.throughout():
        if isinstance(node.op, Output):
            (x,) = node.inputs
            is_read = x.producer.is_computation and any(user.is_computation for user in x.users)
            if is_read or (x.dtype == INT64 and x.constant is not None and (abs(x.constant) > 2**30).any()):
                fence(node, 0)


def refuse_empty_halves(graph: Graph) -> dict[Node, str]:
    empty = (node for node in graph.output_nodes if 0 in node.inputs[0].shape and node.inputs[0].dtype == FLOAT16)
    return dict.fromkeys(empty, "MNN's converter crashes on an empty float16 output")


def by_a_computed_divisor(b: Builder, node: Node) -> Replacement:
    """A cure for a quotient. Only a constant divisor becomes its reciprocal."""
    x, y = node.inputs
    return x / b.where(x < x, y, y) if y.is_constant else NO_MATCH


def _is_mean_square(node: Node) -> bool:
    if not isinstance(node.op, Reduce) or node.op.how != "mean":
        return False
    (x,) = node.inputs
    operands = x.producer.inputs
    return operands[0] is operands[1] if made_by(x, ew.Mul) else made_by(x, ew.Pow) and number(operands[1]) == 2


def _suits_its_norm(mean: Node[Any]) -> bool:
    """Its norm runs along the last axis, with one weight for each index. It checks neither."""
    (square,) = mean.inputs
    if mean.op.axes != (square.rank - 1,) or not mean.op.keepdims:
        return False
    values = [mean.output]
    for _ in range(_NORM_STEPS):
        users = [user for value in values for user in value.users if isinstance(user.op, ew.Elementwise)]
        for user in users:
            constants = [x for x in user.inputs if x.is_constant]
            wanted = () if user.output.shape == mean.output.shape else square.shape[-1:]
            if any(x.shape != wanted for x in constants):
                return False
        values = [user.output for user in users]
    return True


def is_known_on_trial(x: Value) -> bool:
    """Tell whether the first sizes of the inputs decide the shape of x."""
    inputs = x.producer.graph.inputs
    leading = {symbol for value in inputs for size in value.shape[:1] for symbol in sizes.symbols(size)}
    return leading.issuperset(symbol for size in x.shape for symbol in sizes.symbols(size))


def refuse_unrolled_in_regions(graph: Graph) -> dict[Node, str]:
    inner = (node for node in graph.throughout() if node.graph is not graph)
    return {
        node: f"MNN's converter may take the first size of a {node.op.kind} in a branch or a loop for 1"
        for node in inner
        if isinstance(node.op, Recurrent | NonMaxSuppression) and node.inputs[0].shape[0] != 1
    }


class Declared(Primitive):
    """x itself, with its dtype and its rank spelt out."""

    def infer(self, x: TensorType) -> TensorType:
        return x

    def evaluate(self, x: Array) -> Array:
        return x

    def to_onnx(self, out: NodeWriter, x: Name) -> Name:
        y = x
        if len(x.shape) > 1:
            y = out.node("Reshape", y, out.const([size if isinstance(size, int) else 0 for size in x.shape]))
        if x.dtype in (BOOL, INT32, INT64):
            return y
        return out.nodes("Cast", y, dtypes=[x.dtype], to=ELEMENT_TYPES[x.dtype.name])[0]


def declare_region_inputs(graph: Graph) -> None:
    """It takes each input of a sub-graph for a vector of int32, and drops or converts ops by what follows from that."""
    for region in (region for node in graph.throughout() for region in node.op.regions):
        for x in region.inputs:
            readers = [(user, at) for user, at in x.uses() if user.is_computation and not _is_stack(user, at)]
            if readers:
                declared = add_unfolded(readers[0][0], Declared(), x)
                for user, position in readers:
                    region.set_input(user, position, declared)


def _is_stack(node: Node, position: int) -> bool:
    """It is no input in the file."""
    return isinstance(node.op, Append) and position == 0


def softmax_last_in_regions(graph: Graph) -> None:
    """It may read a sub-graph by an old opset, in which Softmax takes all the axes from `axis` on as one."""
    for node in graph.throughout():
        if node.graph is not graph and isinstance(node.op, Softmax) and node.op.axis != node.output.rank - 1:
            replace_node(node, lambda b, softmax: softmax.op.decompose(b, *softmax.inputs))


def hide_from_trial(graph: Graph, is_region: bool = False) -> None:
    """Make such operands depend on the data. A sub-graph's inputs have made-up shapes altogether."""
    from_sizes: set[Value] = set()
    for node in graph.ordered():
        for region in node.op.regions:
            hide_from_trial(region, is_region=True)
        computed = [x for x in node.inputs if not x.is_constant]
        for position, x in enumerate(node.inputs):
            if x in from_sizes and is_float(x.dtype) and _is_read_on_trial(node, position):
                _hide(node, position)
        if isinstance(node.op, ShapeOf):
            if is_region or is_known_on_trial(node.inputs[0]):
                from_sizes.add(node.output)
        elif computed and from_sizes.issuperset(computed):
            from_sizes.update(node.outputs)


def _is_read_on_trial(node: Node, position: int) -> bool:
    return isinstance(node.op, ew.Add) or (position > 0 and isinstance(node.op, (ew.Div, ew.Clip, PRelu, Pad, *LAYERS)))


def _hide(node: Node, position: int) -> None:
    operand = node.inputs[position]
    with Builder.replacing(node) as b:
        sample = b.reduce("sum", b.create_cast(b.flatten(node.graph.inputs[0])[:1], FLOAT32))
        node.graph.set_input(node, position, b.where(sample < sample, operand, operand))
