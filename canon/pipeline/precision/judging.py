"""Two measures of a choice of layers: the answer's agreement, and a smooth distortion to rank layers by."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import cached_property

import networkx as nx
import numpy as np

from canon.answers import Agreement, AnyReader, Result, Runnable, Tensors, agreement, wanted_from
from canon.errors import OptionError
from canon.ir.dtypes import FLOAT32, Array, is_float
from canon.ir.feeds import Feeds
from canon.ir.graph import Graph, Node, Value
from canon.passes.narrowing import Narrowing
from canon.pictures.preprocessing import Preprocessing
from canon.pipeline.precision.networks import among
from canon.primitives.nms import DetectorNms
from canon.primitives.shape import ShapeOf
from canon.support.spool import spooled

# Makes a graph ready to run, as the file that it would become.
Loader = Callable[[Graph], AbstractContextManager[Runnable]]
# Layers are ranked on this many samples.
_PROBES = 4


class AgreementMeter:
    """Holds answers against the model's, on samples that calibration has not seen."""

    def __init__(self, narrowing: Narrowing, load: Loader, model: Runnable, wanted: Sequence[Result]) -> None:
        self._narrowing, self._load = narrowing, load
        self._wanted = wanted
        self._outputs: list[Value] | None = None
        self.reader: AnyReader = model.reader(self._wanted[0])
        if any(map(self._holds_an_answer, wanted)):
            return
        # A file that finds nothing anywhere would agree.
        if (told := Preprocessing.stored_in(model.metadata)) and told.answer and not isinstance(self.reader, Tensors):
            raise OptionError(
                f"the model finds nothing in {wanted[0].sample.name}, nor in any other validation sample",
                "samples like those that the model will see; `canon run` shows what it finds in one",
            )
        self.reader, self._outputs = Tensors({}), before_decisions(narrowing)
        shortened = Runnable.of(narrowing.quantized([], self._outputs))
        self._wanted = spooled(wanted_from(shortened, want.sample) for want in wanted)

    def _holds_an_answer(self, want: Result) -> bool:
        frames = want.frame and (want.frame, want.frame)
        return bool(self.reader.agreement(want.outputs, want.outputs, frames=frames, is_one_picture=False).weight)

    def with_in_float(self, kept: Collection[Node]) -> Agreement:
        """Give the agreement of the file in which all layers but these have fewer bits."""
        layers = [node for node in self._narrowing.layers if node not in kept]
        with self._load(self._narrowing.corrected(layers, self._outputs)) as file:
            return agreement(self.reader, self._wanted, file)


class DistortionMeter:
    """Measures how far fewer bits move the last floats that the answer is read from."""

    def __init__(self, narrowing: Narrowing, load: Loader, feeds: Iterable[Feeds]) -> None:
        self._narrowing, self._load = narrowing, load
        self._feeds = list(itertools.islice(feeds, _PROBES))
        self._outputs = before_decisions(narrowing)

    def distortion(self, layers: Collection[Node]) -> float:
        """Give the squared error, as a share of the float values' squares, summed over the outputs."""
        if not (layers := among(self._narrowing, layers)):
            return 0
        pairs = zip(self._wanted, self._run(layers), strict=True)
        errors, energies = sum(np.array(list(map(_squares, want, got))) for want, got in pairs).T  # type: ignore[union-attr]
        return float(np.sum(errors / np.maximum(energies, 1e-30)))

    @cached_property
    def _wanted(self) -> Sequence[list[Array]]:
        return spooled(self._run([]))

    def _run(self, layers: Collection[Node]) -> Iterator[list[Array]]:
        with self._load(self._narrowing.quantized(layers, self._outputs)) as file:
            yield from map(file.run, self._feeds)


def before_decisions(narrowing: Narrowing) -> list[Value]:
    """Give the outputs, but for those that follow a choice, as by NMS or argmax, the floats that it is made on."""
    graph, layers = narrowing.graph, set(narrowing.layers)
    disturbed = {
        node.id for node in graph.ordered() if node in layers or any(_holds(r, layers) for r in node.op.regions)
    }
    for node in graph.ordered():
        if not isinstance(node.op, ShapeOf) and any(value.producer.id in disturbed for value in node.inputs):
            disturbed.add(node.id)
    decisions = [node for node in graph.ordered() if node.id in disturbed and _decides(node)]
    decided = {node.id for node in decisions}.union(*(nx.descendants(graph, node.id) for node in decisions))
    candidates = [*graph.outputs, *(value for node in decisions for value in node.inputs)]
    undecided = disturbed - decided
    smooth = (value for value in candidates if value.dtype == FLOAT32 and value.producer.id in undecided)
    return list(dict.fromkeys(smooth)) or graph.outputs


def _holds(region: Graph, layers: set[Node]) -> bool:
    return not layers.isdisjoint(region.throughout())


def _decides(node: Node) -> bool:
    return isinstance(node.op, DetectorNms) or not all(is_float(value.dtype) for value in node.outputs)


def _squares(want: Array, got: Array) -> tuple[float, float]:
    """Give the sum of the squared errors, and that of the squared values."""
    want = np.nan_to_num(want.astype(np.float64), posinf=0, neginf=0)
    error = want - np.nan_to_num(got.astype(np.float64), posinf=0, neginf=0) if got.shape == want.shape else want
    return float(np.square(error).sum()), float(np.square(want).sum())
