"""`--int8` for a pipeline. The detector is calibrated on pages, and the recogniser on the lines that it finds there."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence

import numpy as np

from canon.errors import OptionError
from canon.ir.dtypes import Array
from canon.ir.feeds import Feeds
from canon.ir.graph import Graph, Node, Value
from canon.options import Options
from canon.passes.int8.quantizer import Quantizer
from canon.passes.int8.scheme import Scheme
from canon.patterns.driver import Explanation
from canon.primitives.interpreter import run
from canon.primitives.network import Network, networks_in, with_networks
from canon.primitives.quantize import Dequantize
from canon.support.spool import spooled

# A page holds as much as dozens of other samples, so no more are read once there are this many of each.
_ENOUGH = {"det": 12, "rec": 250}


class _Watched(Network):
    hear: Callable[[str, Array], None]

    def evaluate(self, *operands: Array) -> list[Array]:
        self.hear(self.role, *operands)
        return super().evaluate(*operands)


def _inputs_of_networks(pipeline: Graph, pages: Iterable[Feeds]) -> dict[str, list[Feeds]]:
    seen: dict[str, list[Feeds]] = {role: [] for role in networks_in(pipeline)}
    watched = pipeline.clone()
    for node in watched.throughout():
        if isinstance(node.op, Network):
            node.op = _Watched(role=node.op.role, body=node.op.body, hear=lambda role, x: seen[role].append({role: x}))
    for page in pages:
        run(watched, page)
        del seen["det"][_ENOUGH["det"] :]
        if all(len(seen[role]) >= count for role, count in _ENOUGH.items()):
            break
    if not seen["rec"]:
        hint = "pages like those that the models will see; `canon run` shows what they find in one"
        raise OptionError("the detector finds no text in the samples that int8 is calibrated on", hint)
    return seen


class PipelineQuantizer:
    """A `Quantizer` for each network, as one. The classifier is too small to gain, and stays as it is."""

    def __init__(self, graph: Graph, scheme: Scheme, pages: Iterable[Feeds], options: Options) -> None:
        self.graph, bodies = graph, networks_in(graph)
        seen, rng = _inputs_of_networks(graph, pages), np.random.default_rng(0)
        self.samples = {
            role: spooled(seen[role][index] for index in rng.permutation(len(seen[role]))[:count])
            for role, count in _ENOUGH.items()
            if not bodies[role].nodes_of(Dequantize)
        }
        self.networks = {role: Quantizer(bodies[role], scheme, feeds, options) for role, feeds in self.samples.items()}
        parts = self.networks.values()
        self.explanation = sum((part.explanation for part in parts), Explanation())
        self.layers = [node for part in parts for node in part.layers]
        self.stem = [node for part in parts for node in part.stem]
        self.unbounded = [node for part in parts for node in part.unbounded]
        # The search mostly changes one network from a trial to the next.
        self._last: dict[str, tuple[list[Node], Graph]] = {}

    def corrected(self, layers: Collection[Node], outputs: Sequence[Value] | None = None) -> Graph:
        assert outputs is None
        for role, part in self.networks.items():
            own = [node for node in part.layers if node in layers]
            if role not in self._last or self._last[role][0] != own:
                self._last[role] = own, part.corrected(own)
        return with_networks(self.graph, {role: body.clone() for role, (_, body) in self._last.items()})
