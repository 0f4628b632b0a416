"""Chooses the ops that may compute in float16: those whose values are known to stay within its range."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Mapping

from canon.analysis.peaks import proven_peaks, seen_peaks
from canon.ir.dtypes import FLOAT16, FLOAT32
from canon.ir.feeds import Feeds
from canon.ir.graph import Graph, Node, Origin, Value
from canon.passes.float16 import LARGEST, holds_weights, to_half
from canon.passes.narrowing import InPlace
from canon.primitives.elementwise import Cast

# Rounding errors may pass a proven bound a little.
_PROVEN_LIMIT = LARGEST * 0.9
# Other inputs may be louder than the samples, and a kernel's inner sums are louder than its result.
_SEEN_LIMIT = LARGEST / 16


def _within(graph: Graph, peaks: Mapping[Value, float], limit: float) -> set[Node]:
    def fits(node: Node) -> bool:
        floats = (value for value in (*node.inputs, *node.outputs) if value.dtype == FLOAT32 and not value.is_constant)
        return all(value in peaks and peaks[value] <= limit for value in floats)

    return set(filter(fits, graph.walk()))


def halve_what_is_safe(graph: Graph) -> None:
    """Store all weights in float16, but compute in it only where no input can make it overflow."""
    to_half(graph, _within(graph, proven_peaks(graph), _PROVEN_LIMIT))


class Halver(InPlace):
    def __init__(self, graph: Graph, samples: Iterable[Feeds], *, can_keep_weights: bool) -> None:
        """A format may store all weights in float16, whichever layers compute in it."""
        super().__init__(graph)
        self._can_keep_weights = can_keep_weights
        peaks, self.flops = seen_peaks(graph, samples)
        self._safe = _within(graph, peaks, _SEEN_LIMIT) | _within(graph, proven_peaks(graph), _PROVEN_LIMIT)
        layers = list(filter(holds_weights, graph.walk()))
        self.layers = [node for node in layers if node in self._safe]
        self.unbounded = [node for node in layers if node not in self._safe]

    def rewrite(self, copy: Graph, twins: dict[Node, Node], layers: Collection[Node]) -> None:
        kept = set(self.layers).difference(layers)
        safe = {twins[node] for node in self._safe - kept if node in twins}
        to_half(copy, safe, {twins[node] for node in kept if self._can_keep_weights})


def origins_in_half(halved: Graph) -> frozenset[Origin]:
    """Give the model's ops of which nothing computes in float32."""
    found: dict[bool, set[Origin]] = {True: set(), False: set()}
    for node in halved.throughout():
        dtypes = {value.dtype for value in node.outputs}
        if node.is_computation and not isinstance(node.op, Cast) and dtypes & {FLOAT16, FLOAT32}:
            found[FLOAT16 in dtypes].update(filter(None, (node.origin, *node.absorbed)))
    return frozenset(found[True] - found[False])


def share_of_work(halvers: Iterable[Halver], in_half: Collection[Origin]) -> float:
    flops = Counter[bool]()
    for halver in halvers:
        for node, count in halver.flops.items():
            flops[node.origin in in_half] += count
    return flops[True] / max(flops.total(), 1)
