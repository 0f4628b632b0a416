"""Branches and loops lose what they do not need, and see the constants that they are given."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from canon.analysis.sensitivity import is_trained_layer
from canon.builder import Builder
from canon.ir.graph import Graph, Node, Value
from canon.patterns.matching import made_by
from canon.patterns.rewriting import NO_MATCH, Declined, Replacement, replace_node
from canon.patterns.weights import stored
from canon.primitives.base import Primitive, as_tuple
from canon.primitives.control import ControlFlow, If, While
from canon.primitives.elementwise import Add, Not, Sub
from canon.primitives.indexing import Gather
from canon.primitives.linalg import Gemm, MatMul
from canon.primitives.quantize import Dequantize, Quantize
from canon.registry import rewrite


@rewrite(root=(If, While))
def constant_condition(b: Builder, node: Node) -> Replacement:
    """A branch on a constant -> the side that is taken; a loop that never starts -> its first values."""
    condition, *operands = node.inputs
    if (known := condition.constant) is None:
        return NO_MATCH
    if isinstance(node.op, While):
        return NO_MATCH if known else operands[: node.op.carried]
    region = node.op.regions[0 if known else 1]
    return copy_into(b.graph, region, dict(zip(region.inputs, operands, strict=True)), region.outputs)


@rewrite(root=If)
def trim_branches(b: Builder, node: Node[If]) -> Replacement:
    """A branch gives only results that are used, that differ between its sides, and each once."""
    condition, *captured = node.inputs
    then, otherwise = node.op.regions
    if made_by(condition, Not):
        return b.create_base_op(If, [condition.producer.inputs[0], *captured], then=otherwise, otherwise=then)
    outside = [dict(zip(region.inputs, captured, strict=True)) for region in node.op.regions]
    pairs = list(zip(then.outputs, otherwise.outputs, strict=True))
    results: dict[tuple[Value, Value], Value] = {}
    for first, second in pairs:
        if first in outside[0] and outside[0][first] is outside[1].get(second):
            results[first, second] = outside[0][first]
    used = (pair for pair, old in zip(pairs, node.outputs, strict=True) if old.is_used)
    kept = [pair for pair in dict.fromkeys(used) if pair not in results]
    if len(kept) == len(pairs):
        return NO_MATCH
    if kept:
        regions = [_rebuilt(r, r.inputs, [pair[side] for pair in kept]) for side, r in enumerate(node.op.regions)]
        results.update(zip(kept, as_tuple(b.create_base_op(node.op.with_regions(regions), node.inputs)), strict=True))
    return [results.get(pair) for pair in pairs]


@rewrite(root=While)
def trim_loop(b: Builder, node: Node[While]) -> Replacement:
    """A loop carries only values that it changes, and that its condition or a used result depends on."""
    body, count = node.op.body, node.op.carried
    condition, *operands = node.inputs
    again, *updated = body.outputs
    constant = [i for i in range(count) if updated[i] is body.inputs[i]]
    used = [i for i in range(count) if node.outputs[i].is_used and i not in constant]
    needed = _reachable([again, *(updated[i] for i in used)], {body.inputs[i]: [updated[i]] for i in range(count)})
    carried = [i for i in range(count) if i in used or (body.inputs[i] in needed and i not in constant)]
    if len(carried) == count:
        return NO_MATCH
    results = {i: operands[i] for i in constant}
    if used:
        order = [*carried, *constant, *range(count, len(operands))]
        trimmed = _rebuilt(body, [body.inputs[i] for i in order], [again, *(updated[i] for i in carried)])
        finals = as_tuple(b.create_base_op(While, [condition, *(operands[i] for i in order)], body=trimmed))
        results.update(zip(carried, finals, strict=True))
    return [results.get(i) for i in range(count)]


@rewrite(root=If)
def branch_to_where(b: Builder, node: Node) -> Replacement:
    """A branch that only chooses between single numbers -> where(condition, x, y)"""
    condition, *captured = node.inputs
    if any(inner.is_computation for region in node.op.regions for inner in map(region.node, region)):
        return NO_MATCH
    if any(value.type.numel != 1 for region in node.op.regions for value in region.outputs):
        return NO_MATCH
    sides = [copy_into(b.graph, r, dict(zip(r.inputs, captured, strict=True)), r.outputs) for r in node.op.regions]
    return [b.where(condition, x, y) for x, y in zip(*sides, strict=True)]


@rewrite(root=While)
def hoist_from_loop(b: Builder, node: Node[While]) -> Replacement:
    """What every trip of a loop computes alike is computed once, before it."""
    body, count = node.op.body, node.op.carried
    invariant = set(body.inputs[count:])
    wanted: dict[Value, None] = {}
    for inner in body.ordered():
        if _can_hoist(inner) and all(value in invariant or value.is_constant for value in inner.inputs):
            invariant.update(inner.outputs)
        else:
            wanted |= dict.fromkeys(v for v in inner.inputs if v in invariant and v.producer.is_computation)
    if not wanted:
        return NO_MATCH
    if (starts := node.inputs[0].constant) is None or not starts:
        return Declined("the loop may not run at all, and then the hoisted ops could fail")
    outside = dict(zip(body.inputs[count:], node.inputs[1 + count :], strict=True))
    hoisted = copy_into(b.graph, body, outside, list(wanted))
    return b.create_base_op(While, [*node.inputs, *hoisted], body=_rebuilt(body, [*body.inputs, *wanted], body.outputs))


@rewrite(root=While)
def project_before_loop(b: Builder, node: Node[While]) -> Replacement:
    """x[trip] @ w in each trip of a loop -> (x @ w)[trip], with one product before it, as for a recurrent cell."""
    if _product_of_step(node.op.body) is None:
        return NO_MATCH
    body = _rebuilt(node.op.body, node.op.body.inputs, node.op.body.outputs)
    product = _product_of_step(body)
    assert product is not None
    row, weight, *bias = product.inputs
    (steps, trip), op = row.producer.inputs, product.op
    matrix = b.graph.add_constant(stored(weight), weight.name, weight.producer.origin)
    is_transposed = isinstance(op, Gemm) and op.transpose_y
    with b.at(product.origin, product.device):
        projected = node.inputs[1 + body.inputs.index(steps)] @ (b.swap_axes(matrix, 0, 1) if is_transposed else matrix)
    captured = body.add_input(None, projected.type)
    replace_node(product, lambda inside, _: sum(bias, inside.gather(captured, trip)))
    return b.create_base_op(While, [*node.inputs, projected], body=body)


def _product_of_step(body: Graph) -> Node | None:
    """Find a trained layer on the row of an outer tensor that a counter of the trips picks."""
    count = len(body.outputs) - 1
    for trip, following in zip(body.inputs, body.outputs[1:], strict=False):
        if trip.rank or not made_by(following, Add, Sub) or following.producer.inputs[0] is not trip:
            continue
        if following.producer.inputs[1].type.content not in ((1,), (-1,)):
            continue
        for gather in trip.users:
            if gather.op == Gather(axis=0) and gather.inputs[0] in body.inputs[count:]:
                for user, position in gather.output.uses():
                    if position == 0 and _is_plain_layer(user):
                        return user
    return None


def _is_plain_layer(node: Node) -> bool:
    is_plain = node.op in (MatMul(), Gemm(), Gemm(transpose_y=True))
    return is_plain and node.inputs[1].rank == 2 and node.inputs[1].has_one_use and is_trained_layer(node)


@rewrite(root=(If, While))
def trim_captures(b: Builder, node: Node[ControlFlow]) -> Replacement:
    """A branch or loop takes only the outer values that it reads, each once, and holds constants itself."""
    operands, regions = node.inputs[1:], node.op.regions
    carried = node.op.carried if isinstance(node.op, While) else 0
    places: dict[Value, int] = {}
    for i in range(carried, len(operands)):
        if not operands[i].is_constant and any(region.inputs[i].is_used for region in regions):
            places.setdefault(operands[i], i)
    kept = [*range(carried), *places.values()]
    if len(kept) == len(operands):
        return NO_MATCH
    trimmed = []
    for region in regions:
        graph = Graph()
        twins = {region.inputs[i]: graph.add_input(region.inputs[i].name, region.inputs[i].type) for i in kept}
        for inner, outer in zip(region.inputs[carried:], operands[carried:], strict=True):
            if (weight := outer.weight) is not None:
                twins[inner] = graph.add_constant(weight, outer.name, outer.producer.origin)
            elif outer in places:
                twins[inner] = twins[region.inputs[places[outer]]]
        trimmed.append(_finished(graph, copy_into(graph, region, twins, region.outputs)))
    return b.create_base_op(node.op.with_regions(trimmed), [node.inputs[0], *(operands[i] for i in kept)])


def _can_hoist(node: Node) -> bool:
    op = node.op
    # Runtimes look for Quantize and Dequantize beside the op that they serve.
    return isinstance(op, Primitive) and op.deterministic and not op.regions and type(op) not in (Quantize, Dequantize)


def _reachable(values: Iterable[Value], sources: Mapping[Value, Sequence[Value]]) -> set[Value]:
    """Give these values and all that they depend on. Those in `sources` depend on what it says."""
    found: set[Value] = set()
    stack = list(values)
    while stack:
        if (value := stack.pop()) not in found:
            found.add(value)
            stack += sources.get(value, value.producer.inputs)
    return found


def copy_into(graph: Graph, region: Graph, twins: dict[Value, Value], results: Sequence[Value]) -> list[Value]:
    """Copy the ops that some results of a region need, back to the values that have a twin already."""
    needed = {value.producer for value in _reachable(results, dict.fromkeys(twins, ())) if value not in twins}
    for node in region.ordered():
        if node in needed:
            twin = graph.add_copy(node, [twins[value] for value in node.inputs])
            twins.update(zip(node.outputs, twin.outputs, strict=True))
    return [twins[value] for value in results]


def _rebuilt(region: Graph, inputs: Sequence[Value], results: Sequence[Value]) -> Graph:
    """Give a copy of a region with these of its inputs and results."""
    graph = Graph()
    twins = {value: graph.add_input(value.name, value.type) for value in inputs}
    return _finished(graph, copy_into(graph, region, twins, results))


def _finished(graph: Graph, results: Iterable[Value]) -> Graph:
    for value in results:
        graph.add_output("", value)
    graph.remove_dead()
    return graph
