"""MNN's converter sets the dynamic first size of each input to 1, and tries to compute some operands from that.

Where it succeeds, it takes the operand for a constant. So such operands are made to depend on the data.
"""

from __future__ import annotations

from collections.abc import Sequence

from canon.analysis.sensitivity import LAYERS
from canon.builder import Builder
from canon.ir import sizes
from canon.ir.dtypes import FLOAT32, is_float
from canon.ir.graph import Graph, Node, Value
from canon.primitives.activation import PRelu
from canon.primitives.detection_nms import NonMaxSuppression
from canon.primitives.elementwise import Add, Clip, Div
from canon.primitives.recurrent import Recurrent
from canon.primitives.shape import ShapeOf
from canon.primitives.slicing import Pad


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


def hide_from_trial(graph: Graph, is_region: bool = False) -> None:
    """A sub-graph's inputs have made-up shapes altogether."""
    from_sizes: set[Value] = set()
    for node in graph.ordered():
        for region in node.op.regions:
            hide_from_trial(region, is_region=True)
        computed = [x for x in node.inputs if not x.is_constant]
        for position in _read_on_trial(node):
            if node.inputs[position] in from_sizes and is_float(node.inputs[position].dtype):
                _hide(node, position)
        if isinstance(node.op, ShapeOf):
            if is_region or is_known_on_trial(node.inputs[0]):
                from_sizes.add(node.output)
        elif computed and from_sizes.issuperset(computed):
            from_sizes.update(node.outputs)


def _read_on_trial(node: Node) -> Sequence[int]:
    if isinstance(node.op, Add):
        return (0, 1)
    return range(1, len(node.inputs)) if isinstance(node.op, (Div, Clip, PRelu, Pad, *LAYERS)) else ()


def _hide(node: Node, position: int) -> None:
    operand = node.inputs[position]
    with Builder.replacing(node) as b:
        sample = b.reduce("sum", b.create_cast(b.flatten(node.graph.inputs[0])[:1], FLOAT32))
        node.graph.set_input(node, position, b.where(sample < sample, operand, operand))
