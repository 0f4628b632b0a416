"""Slices: chains of them, single elements, and siblings that share out an axis."""

from __future__ import annotations

import itertools

from canon.builder import Builder
from canon.ir.dtypes import INT64
from canon.ir.graph import Node, Value
from canon.patterns.matching import NEEDED_ELSEWHERE, made_by
from canon.patterns.reshapes import dropped_axes
from canon.patterns.rewriting import NO_MATCH, Declined, Replacement
from canon.primitives.indexing import Gather
from canon.primitives.shape import Reshape, Squeeze
from canon.primitives.slicing import FAR, Slice, Split
from canon.registry import rewrite

# Each sibling looks at all the others.
_MOST_SIBLINGS = 64


def cuts(node: Node) -> dict[int, slice]:
    """Give a Slice's bounds by axis, if they are numbers, and otherwise none."""
    bounds = [array.tolist() for value in node.inputs[1:] if (array := value.constant) is not None]
    if type(node.op) is not Slice or len(bounds) < 3:
        return {}
    return dict(zip(node.op.axes, map(slice, *bounds), strict=True))


def span(node: Node) -> tuple[int, int, int] | None:
    """Give the axis, start and stop of a Slice that takes a run of elements from one axis of fixed size."""
    if len(bounds := cuts(node)) != 1:
        return None
    ((axis, cut),) = bounds.items()
    size = node.inputs[0].shape[axis]
    if cut.step != 1 or not isinstance(size, int):
        return None
    start, stop, _ = cut.indices(size)
    return (axis, start, stop) if start < stop else None


@rewrite(root=Slice)
def merge_slices(b: Builder, node: Node) -> Replacement:
    """x[a][b] -> x[c]"""
    between = node.inputs[0]
    if not made_by(between, Slice) or not (first := cuts(between.producer)) or not (second := cuts(node)):
        return NO_MATCH
    x, merged = between.producer.inputs[0], first | second
    for axis in first.keys() & second.keys():
        one, two, size = first[axis], second[axis], x.shape[axis]
        if min(one.step, two.step) < 0:
            return Declined("one axis is cut twice, and backwards")
        if isinstance(size, int):
            kept = range(size)[one][two]
            bounds = (kept.stop, kept.step) if len(kept) > 1 else (kept.start + len(kept),)
            merged[axis] = slice(kept.start, *bounds)
        elif one.step == two.step == 1 and min(one.start, one.stop, two.start, two.stop) >= 0:
            stop = min(one.stop, one.start + two.stop)
            merged[axis] = slice(min(one.start + two.start, FAR), stop if stop < FAR else None)
        else:
            return Declined("a dynamic axis is cut twice, counting from its end")
    return b.slice(x, merged) if between.has_one_use else NEEDED_ELSEWHERE


@rewrite(root=(Squeeze, Reshape))
def slice_to_gather(b: Builder, node: Node) -> Replacement:
    """squeeze(x[i : i + 1]) -> gather(x, i)"""
    part = node.inputs[0]
    if not made_by(part, Slice, Gather) or (element := _element(part.producer)) is None:
        return NO_MATCH
    axis, index = element
    if dropped_axes(node.output) != [axis]:
        return NO_MATCH
    if not part.has_one_use:
        return NEEDED_ELSEWHERE
    return b.gather(part.producer.inputs[0], b.scalar(index, INT64), axis)


@rewrite(root=Slice)
def slices_to_split(b: Builder, node: Node) -> Replacement:
    """x[:i], x[i:j], x[j:] -> split(x)"""
    x = node.inputs[0]
    if x.is_constant or not 2 <= len(node.graph.succ[x.producer.id]) <= _MOST_SIBLINGS:
        return NO_MATCH
    if (own := span(node)) is None or _is_squeezed(node.output, own[0]):
        return NO_MATCH
    axis, siblings = own[0], [user for user in x.users if user.device == node.device]
    for sibling in siblings:
        if type(sibling.op) is Split and sibling.op.axis == axis:
            runs = list(itertools.pairwise([0, *itertools.accumulate(sibling.op.sections)]))
            if own[1:] in runs:
                return sibling.outputs[runs.index(own[1:])]
    spans = [found for s in siblings if (found := span(s)) and found[0] == axis and not _is_squeezed(s.output, axis)]
    runs = sorted({(start, stop) for _, start, stop in spans})
    starts, stops = zip(*runs, strict=True)
    if len(runs) < 2 or (*starts, x.shape[axis]) != (0, *stops):
        return NO_MATCH
    return b.split(x, [stop - start for start, stop in runs], axis)[runs.index(own[1:])]


def _element(node: Node) -> tuple[int, int] | None:
    """Give the axis and the index, if an op takes one element from one axis and keeps that axis."""
    if type(node.op) is Gather:
        index = node.inputs[1].constant
        return (node.op.axis, index.item()) if index is not None and index.shape == (1,) else None
    if found := span(node):
        return found[:2] if found[2] - found[1] == 1 else None
    if len(bounds := cuts(node)) != 1:
        return None
    ((axis, cut),) = bounds.items()
    # Were the index out of range, the slice would be empty, and its axis could not be squeezed.
    is_one = cut.stop >= FAR if cut.start == -1 else cut.stop == cut.start + 1
    return (axis, cut.start) if is_one and cut.step == 1 else None


def _is_squeezed(value: Value, axis: int) -> bool:
    """Such a slice and its squeeze make one Gather, which is better than a share of a Split."""
    return value.has_one_use and any(dropped_axes(result) == [axis] for result in value.users[0].outputs)
