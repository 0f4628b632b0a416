"""The search in a pipeline. The detector is calibrated on pages, and the others on the lines that it finds there."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

import numpy as np

from canon.errors import OptionError
from canon.ir.dtypes import Array
from canon.ir.feeds import Feeds
from canon.ir.graph import Graph, Node, Value
from canon.passes.narrowing import Narrowing
from canon.patterns.driver import Explanation
from canon.primitives.interpreter import run
from canon.primitives.network import Network, networks_in, with_networks
from canon.support.spool import spooled

# A page holds as much as dozens of other samples, so no more are read once there are this many.
_ENOUGH_PAGES, _ENOUGH_LINES = 12, 250


class _Watched(Network):
    hear: Callable[[str, Array], None]

    def evaluate(self, *operands: Array) -> list[Array]:
        self.hear(self.role, *operands)
        if self.role == "rec":  # What it reads changes no other feed.
            return [np.zeros([n if isinstance(n, int) else 1 for n in y.shape], y.dtype) for y in self.body.outputs]
        return super().evaluate(*operands)


def feeds_of_networks(pipeline: Graph, pages: Iterable[Feeds]) -> dict[str, Sequence[Feeds]]:
    seen: dict[str, list[Feeds]] = {role: [] for role in networks_in(pipeline)}
    watched, rng = pipeline.clone(), np.random.default_rng(0)
    for node in watched.throughout():
        if isinstance(node.op, Network):
            node.op = _Watched(role=node.op.role, body=node.op.body, hear=lambda role, x: seen[role].append({role: x}))
    for page in pages:
        run(watched, page)
        del seen["det"][_ENOUGH_PAGES:]
        if len(seen["det"]) == _ENOUGH_PAGES and len(seen["rec"]) >= _ENOUGH_LINES:
            break
    if not seen["rec"]:
        hint = "pages like those that the models will see; `canon run` shows what they find in one"
        raise OptionError("the detector finds no text in the samples that are used for calibration", hint)
    return {
        role: spooled(feeds[i] for i in rng.permutation(len(feeds))[:_ENOUGH_LINES]) for role, feeds in seen.items()
    }


class OfNetworks:
    """A `Narrowing` for each network of a pipeline, as one."""

    def __init__(self, pipeline: Graph, parts: Mapping[str, Narrowing]) -> None:
        self.graph, self.parts = pipeline, parts
        self.explanation = sum((part.explanation for part in parts.values()), Explanation())
        self.layers = [node for part in parts.values() for node in part.layers]
        self.faster_in_float = [node for part in parts.values() for node in part.faster_in_float]
        self.unbounded = [node for part in parts.values() for node in part.unbounded]
        # The search mostly changes one network from a trial to the next.
        self._last: dict[str, tuple[list[Node], Graph]] = {}

    def quantized(self, layers: Collection[Node], outputs: Sequence[Value] | None = None) -> Graph:
        bodies = {role: part.quantized(among(part, layers)) for role, part in self.parts.items()}
        return with_networks(self.graph, bodies)

    def corrected(self, layers: Collection[Node], outputs: Sequence[Value] | None = None) -> Graph:
        for role, part in self.parts.items():
            own = among(part, layers)
            if role not in self._last or self._last[role][0] != own:
                self._last[role] = own, part.corrected(own)
        return with_networks(self.graph, {role: body.clone() for role, (_, body) in self._last.items()})


def among(narrowing: Narrowing, layers: Collection[Node]) -> list[Node]:
    """Give those of the layers that are its own."""
    return list(filter(set(layers).__contains__, narrowing.layers))
