"""Makes convolutions, pooling and resizing work with the channels last, for a target that wants that.

Each such op gets a transpose before it and one after it. The latter is pushed on through every op that does not mind
the order of axes, until it meets its inverse, and the ordinary patterns cancel the two:

    conv(relu(conv(x)))  ->  to_first(conv'(relu(conv'(to_last(x)))))
"""

from __future__ import annotations

from typing import Any

from canon import registry
from canon.analysis.reach import readers
from canon.builder import Builder
from canon.ir import sizes
from canon.ir.dtypes import Array
from canon.ir.graph import Graph, Node, Value
from canon.ir.types import TensorType
from canon.patterns.driver import apply_patterns
from canon.patterns.permuting import (
    ON_ALL_OPERANDS,
    Perm,
    perm_of,
    permuted,
    to_channels_first,
    to_channels_last,
    undone,
)
from canon.patterns.rewriting import NO_MATCH, Replacement, replace_node
from canon.patterns.transposes import merge_transposes
from canon.primitives.conv import Conv, ConvTranspose
from canon.primitives.fused import Wrapper
from canon.primitives.pool import AveragePool, MaxPool
from canon.primitives.quantize import Dequantize, Quantize
from canon.primitives.reduce import Reduce
from canon.primitives.resize import Resize
from canon.primitives.shape import Transpose
from canon.primitives.slicing import Concat, Pad, Slice, Split

IMAGE_OPS = (Conv, ConvTranspose, MaxPool, AveragePool, Resize)
_KEEP_AN_IMAGE = (*ON_ALL_OPERANDS, Quantize, Dequantize, Pad, Slice, Split, Reduce)
_CANCELLING = ("merge_transposes", "merge_reshapes", "merge_equal_ops")


class ChannelsLast(Wrapper):
    """An op on images, whose first operand and whose result have their channels last. Its weights are as ever."""

    @property
    def kind(self) -> str:
        return f"{self.op.kind}ChannelsLast"

    def infer(self, x: TensorType, *others: TensorType) -> TensorType:
        result = self.op.infer(_transposed(x, to_channels_first(x.rank)), *others)
        assert isinstance(result, TensorType)
        return _transposed(result, to_channels_last(x.rank))

    def evaluate(self, x: Array, *others: Array) -> Any:
        return self.op.evaluate(x.transpose(to_channels_first(x.ndim)), *others).transpose(to_channels_last(x.ndim))

    def decompose(self, b: Builder, x: Value, *others: Value) -> Value:
        result = b.create_base_op(self.op, [b.transpose(x, to_channels_first(x.rank)), *others])
        return b.transpose(result, to_channels_last(x.rank))


def move_channels_last(graph: Graph, *, interface: bool = False) -> list[str]:
    """Change the graph in place. With `interface`, move its images' channels too, and give those images' names."""
    sinking = _Sinking()
    moved = sinking.move_inputs(graph) if interface else []
    sinking.run(graph)
    moved += sinking.move_outputs(graph) if interface else []
    apply_patterns(graph, [registry.patterns[name] for name in _CANCELLING])
    return moved


class _Sinking:
    def __init__(self) -> None:
        # The transposes that this pass brought in. They are pushed on at any price, since their inverse lies ahead.
        self.ours: set[Value] = set()

    def run(self, graph: Graph) -> None:
        for node in graph.ordered():
            if not (node.is_computation and node.is_alive):
                continue
            for region in node.op.regions:
                self.run(region)
            replace_node(node, self._rewrite)

    def _rewrite(self, b: Builder, node: Node) -> Replacement:
        if isinstance(node.op, IMAGE_OPS):
            x, *others = node.inputs
            result = b.create_base_op(ChannelsLast, [undone(b, x, to_channels_first(x.rank)), *others], op=node.op)
            return self._claimed([b.transpose(result, to_channels_first(x.rank))])
        if isinstance(node.op, Transpose):
            return merge_transposes(b, node)
        data = node.inputs if isinstance(node.op, ON_ALL_OPERANDS) else node.inputs[:1]
        if (lead := self._lead(node, data)) is None or (perm := perm_of(lead)) is None:
            return NO_MATCH
        results = permuted(b, node, perm, [*(undone(b, x, perm) for x in data), *node.inputs[len(data) :]])
        if results is None:
            return NO_MATCH
        is_image = all(perm_of(result) == to_channels_first(4) for result in results)
        return self._claimed(results) if lead in self.ours or is_image else results

    def _lead(self, node: Node, data: tuple[Value, ...]) -> Value | None:
        """Choose the operand whose transpose moves past the node, if that is worth it."""
        computed = [x for x in data if x.rank and not x.is_constant]
        transposed = [x for x in computed if perm_of(x) and all(other.rank <= x.rank for other in data)]
        for x in transposed:
            others = [other for other in computed if perm_of(other) != perm_of(x)]
            if x in self.ours and (isinstance(node.op, Concat) or not any(_is_larger(y, x) for y in others)):
                return x
            # The model's own transpose moves only if no more elements are transposed afterwards.
            is_free = not others and all(other.users == [node] for other in computed) and len(node.outputs) == 1
            if is_free and (len(computed) > 1 or not _is_larger(node.output, x)):
                return x
        return None

    def _claimed(self, results: list[Value]) -> list[Value]:
        self.ours.update(results)
        return results

    def move_inputs(self, graph: Graph) -> list[str]:
        images = {name: x for name, x in zip(graph.input_names, graph.inputs, strict=True) if _feeds_image_op(x)}
        for x in images.values():
            uses, x.type = list(x.uses()), _transposed(x.type, to_channels_last(4))
            (restored,) = self._claimed([Builder(graph).transpose(x, to_channels_first(4))])
            for user, position in uses:
                graph.set_input(user, position, restored)
        return list(images)

    def move_outputs(self, graph: Graph) -> list[str]:
        outputs = dict(zip(graph.output_names, graph.output_nodes, strict=True))
        images = {name: node for name, node in outputs.items() if node.inputs[0] in self.ours}
        images = {name: node for name, node in images.items() if perm_of(node.inputs[0]) == to_channels_first(4)}
        for node in images.values():
            graph.set_input(node, 0, node.inputs[0].producer.inputs[0])
        graph.remove_dead()
        return list(images)


def _is_larger(x: Value, y: Value) -> bool:
    return not sizes.at_most(x.type.numel, y.type.numel)


def _feeds_image_op(start: Value) -> bool:
    def keeps_an_image(user: Node, position: int) -> bool:
        return isinstance(user.op, _KEEP_AN_IMAGE) and user.outputs[0].rank == 4

    ends = readers(start, keeps_an_image) if start.rank == 4 else ()
    return any(isinstance(user.op, IMAGE_OPS) and position == 0 for user, position in ends)


def _transposed(type_: TensorType, perm: Perm) -> TensorType:
    return type_.with_shape(type_.shape[axis] for axis in perm)
