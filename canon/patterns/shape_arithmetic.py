"""Shape arithmetic that symbolic sizes show to be roundabout."""

from __future__ import annotations

import itertools

from canon.builder import Builder
from canon.ir import sizes
from canon.ir.graph import Node, Value
from canon.patterns.matching import made_by
from canon.patterns.reshapes import RESHAPES, is_reshape
from canon.patterns.rewriting import NO_MATCH, Replacement
from canon.primitives.base import Primitive
from canon.primitives.elementwise import Elementwise
from canon.primitives.indexing import Gather
from canon.primitives.linalg import MatMul
from canon.primitives.norm import BatchNorm
from canon.primitives.shape import Reshape, ShapeOf, Transpose
from canon.primitives.slicing import Concat, Slice
from canon.registry import rewrite

_LOOK_BACK = 16


@rewrite(root=Primitive)
def reuse_sizes(b: Builder, node: Node) -> Replacement:
    """Shape arithmetic that ends where it began, such as a cast to int32 and back -> the earlier value."""
    if len(node.outputs) != 1 or not _holds_sizes(node.output):
        return NO_MATCH
    earlier = list(node.inputs)
    for value in earlier:
        if value.type == node.output.type:
            return value
        if value.type.content is not None and len(earlier) < _LOOK_BACK:
            earlier += value.producer.inputs
    return NO_MATCH


@rewrite(root=(ShapeOf, Gather, Slice))
def sizes_from_inputs(b: Builder, node: Node) -> Replacement:
    """shape(x)[i] -> shape(input)[j], for a size that an input has too, so that equal reads merge."""
    whole = node.output if type(node.op) is ShapeOf else node.inputs[0]
    if not made_by(whole, ShapeOf, Concat) or not _holds_sizes(node.output) or node.output.rank > 1:
        return NO_MATCH
    wanted = node.output.type.elements
    # In a loop the last inputs are those that never change, so a read from one of them can be hoisted.
    for source in reversed(node.graph.inputs):
        if source is whole.producer.inputs[0]:
            break
        if source.shape == wanted and node.output.rank:
            return b.create_base_op(ShapeOf, [source])
        if whole is not node.output and all(size in source.shape for size in wanted):
            places = [source.shape.index(size) for size in wanted]
            index = b.create_const(places if node.output.rank else places[0], "int64")
            return b.gather(b.create_base_op(ShapeOf, [source]), index)
    return NO_MATCH


@rewrite(root=ShapeOf)
def shape_of_result(b: Builder, node: Node) -> Replacement:
    """shape(x) -> shape(relu(x)), where that is x's only other use, so that the ops around x can be fused."""
    (x,) = node.inputs
    others = [user for user, _ in itertools.islice(x.uses(), 3) if user is not node]
    if len(others) != 1 or not x.producer.is_computation or not isinstance(others[0].op, Elementwise | BatchNorm):
        return NO_MATCH
    (user,) = others
    # With a second operand that is computed, the result might depend on this very shape.
    if user.output.shape != x.shape or any(value is not x and not value.is_constant for value in user.inputs):
        return NO_MATCH
    return b.create_base_op(ShapeOf, [user.output])


@rewrite(root=ShapeOf)
def shape_of_operands(b: Builder, node: Node) -> Replacement:
    """shape(op(x)) -> sizes from shape(x), where op moves or multiplies elements that nothing else reads."""
    (y,) = node.inputs
    if not made_by(y, *RESHAPES, Transpose, MatMul) or any(type(user.op) is not ShapeOf for user in y.users):
        return NO_MATCH
    operands = y.producer.inputs
    if made_by(y, Reshape) and not is_reshape(y.producer):
        return NO_MATCH
    if made_by(y, Reshape) and operands[1].type == node.output.type:
        return operands[1]
    pieces = []
    for size in y.shape:
        if isinstance(size, int):
            pieces.append(b.size_tensor([size]))
        elif (x := next((x for x in operands if size in x.shape), None)) is not None:
            pieces.append(b.gather(b.create_base_op(ShapeOf, [x]), b.size_tensor([x.shape.index(size)])))
        else:
            return NO_MATCH
    return b.concat(pieces, 0) if pieces else NO_MATCH


def _holds_sizes(value: Value) -> bool:
    """Sizes fit any integer dtype that a model keeps them in. Other run-time integers may wrap around."""
    content = value.type.content
    if not content:
        return False
    return all(e is not None and all(symbol.bounds[0] >= 0 for symbol in sizes.symbols(e)) for e in content)
