"""Where a window does not fit a map of dynamic size, tract gives an empty result, or ends the process."""

from __future__ import annotations

import functools

from canon.builder import Builder
from canon.ir import sizes
from canon.ir.graph import Graph, Node
from canon.ir.sizes import Size
from canon.primitives.conv import Conv
from canon.primitives.pool import Pool


def require_windows_to_fit(graph: Graph) -> None:
    """Put one check of all the windows ahead of the first that needs it."""
    doubts = {node: counts for node in graph.ordered() if (counts := _doubtful_counts(node))}
    if not doubts:
        return
    first = next(iter(doubts))
    fewest = functools.reduce(sizes.minimum, (count for counts in doubts.values() for count in counts))
    with Builder.replacing(first) as b:
        graph.set_input(first, 0, b.require_at_least(first.inputs[0], fewest, 1, "each window fits its map"))


def _doubtful_counts(node: Node) -> list[Size]:
    """Give the dynamic sizes of a result, on the axes where a window may be wider than a padded map."""
    op = node.op
    if not isinstance(op, Conv | Pool) or op.same:
        return []
    shape = node.inputs[0].shape
    windows = op.windows(shape) if isinstance(op, Pool) else op.windows(shape, node.inputs[1].shape)
    axes = zip(windows, node.output.shape[2:], strict=True)
    return [count for w, count in axes if not isinstance(count, int) and not sizes.at_most(1, w.count(1))]
