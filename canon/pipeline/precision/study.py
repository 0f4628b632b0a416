"""One model with its samples, on which ways to give it fewer bits are tried."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from canon.answers import Agreement, Result, wanted_from
from canon.ir.feeds import Feeds
from canon.ir.graph import Graph, Node
from canon.metadata import GOAL_KEY
from canon.passes.narrowing import Narrowing
from canon.pipeline.precision.judging import AgreementMeter, DistortionMeter, Loader
from canon.pipeline.precision.networks import OfNetworks, feeds_of_networks
from canon.pipeline.precision.samples import SampleSplit
from canon.pipeline.precision.search import fewest_in_float, most_sensitive_first
from canon.pipeline.reference import reference_for
from canon.pipeline.stages import Compilation
from canon.primitives.network import networks_in
from canon.samples import feeds_of
from canon.support.spool import spooled

# The share of the progress bar.
CALIBRATED = 0.3
# A layer with a fifth of all weights counts as five.
_PRICE_OF_SIZE = 20


class Found(NamedTuple):
    """The best choice of layers for one way. It may still miss the goal."""

    narrowing: Narrowing
    # The layers that were left in float32 for the answer's sake, the most sensitive first.
    kept: list[Node]
    agreement: Agreement
    goal: float
    # Gives the agreement with these layers left in float32.
    measure: Callable[[Sequence[Node]], Agreement]

    @property
    def meets_goal(self) -> bool:
        return self.agreement.value >= self.goal

    def graph(self) -> Graph:
        graph = self.narrowing.corrected([node for node in self.narrowing.layers if node not in self.kept])
        graph.metadata[GOAL_KEY] = repr(self.goal)
        return graph


class Study:
    def __init__(self, work: Compilation, samples: SampleSplit, goal: float | None) -> None:
        """With no goal, it is the usual one for the model's kind of answer."""
        self._work, self._graph, self.samples, self._goal = work, work.graph, samples, goal
        self._model = reference_for(work.model, work.options.nms)

    def calibrated(
        self, make: Callable[[Graph, Iterable[Feeds]], Narrowing], takes: Callable[[str, Graph], bool] | None = None
    ) -> Narrowing:
        """In a pipeline, `takes` chooses the networks."""
        if not self._graph.provenance.is_pipeline:
            return make(self._graph, self._calibration())
        bodies = {role: body for role, body in networks_in(self._graph).items() if not takes or takes(role, body)}
        return OfNetworks(self._graph, {role: make(body, self._network_feeds[role]) for role, body in bodies.items()})

    def search(self, narrowing: Narrowing, load: Loader, most: float = 0.5) -> Found:
        """`most` is the share of the layers that may stay in float. With more, a file is hardly what was asked for."""
        answers = AgreementMeter(narrowing, load, self._model, self._wanted)
        goal = answers.reader.usual_goal if self._goal is None else float(self._goal)
        if isinstance(narrowing, OfNetworks):
            meters = [DistortionMeter(part, load, self._network_feeds[role]) for role, part in narrowing.parts.items()]
        else:
            probes = (feeds_of(sample, self._graph)[0] for sample in self.samples.calibration)
            meters = [DistortionMeter(narrowing, load, probes)]
        total = _weights_in(narrowing.layers)

        def harm(layers: Sequence[Node]) -> float:
            """A layer with much of the weights must do more of it, since in float it would leave the file large."""
            price = 1 + _PRICE_OF_SIZE * _weights_in(layers) / len(layers) / max(total, 1)
            return sum(meter.distortion(layers) for meter in meters) / price

        ranked = most_sensitive_first(narrowing.layers, harm)
        kept, agreement = fewest_in_float(ranked, int(most * len(narrowing.layers)), answers.with_in_float, goal)
        return Found(narrowing, kept, agreement, goal, answers.with_in_float)

    def unseen(self, agreement: Agreement) -> int:
        """Count the judging samples that are no copy of another. Of pages, each line counts."""
        each = agreement.weight / len(self.samples.held_out) if self._graph.provenance.is_pipeline else 1
        return max(round(self.samples.unseen * each), 1)

    @cached_property
    def _wanted(self) -> Sequence[Result]:
        return spooled(wanted_from(self._model, sample) for sample in self.samples.held_out)

    @cached_property
    def _network_feeds(self) -> dict[str, Sequence[Feeds]]:
        return feeds_of_networks(self._graph, self._calibration())

    def _calibration(self) -> Iterator[Feeds]:
        for done, sample in enumerate(self.samples.calibration):
            self._work.progress("calibrating", CALIBRATED * done / len(self.samples.calibration))
            yield from feeds_of(sample, self._graph)


def _weights_in(layers: Iterable[Node]) -> int:
    return sum(value.weight.size for node in layers for value in node.inputs if value.weight is not None)
