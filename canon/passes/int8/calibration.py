"""Watches a graph's values on samples. What is kept of a value depends on its channels, and not on the samples."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Mapping, Sequence

import numpy as np

from canon.analysis.quantization import is_depthwise
from canon.ir.dtypes import FLOAT32, Array
from canon.ir.graph import Graph, Value
from canon.passes.int8.layers import FloatLayer, channel_axis
from canon.primitives.interpreter import Schedule

# Moments are taken over so many places of a sample, and the covariance only of so many channels.
_PLACES, _MOST_CHANNELS = 512, 1024


class Observed:
    """One value, by channel. One without a channel axis counts as a single channel."""

    def __init__(self, value: Value, *, with_covariance: bool) -> None:
        self._axis = channel_axis(value)
        channels = 1 if self._axis is None else value.shape[self._axis]
        assert isinstance(channels, int)
        self.low, self.high = np.zeros(channels, FLOAT32), np.zeros(channels, FLOAT32)
        # Over the places that were drawn: their number, and the sums of the channels, their squares and products.
        self.count, self._sum, self._squares = 0, np.zeros(channels), np.zeros(channels)
        self._products = np.zeros((channels, channels)) if with_covariance and channels <= _MOST_CHANNELS else None
        # Rows that are not yet in the products. A sentence has so few that adding them alone is mostly overhead.
        self._waiting: list[Array] = []

    @property
    def mean(self) -> Array:
        return self._sum / max(self.count, 1)

    @property
    def variance(self) -> Array:
        return np.asarray(self._squares / max(self.count, 1) - self.mean**2)

    def covariance(self, *, centred: bool) -> Array | None:
        if self._products is None:
            return None
        self._add_products()
        moments = self._products / max(self.count, 1)
        return moments - np.outer(self.mean, self.mean) if centred else moments

    @property
    def is_finite(self) -> bool:
        return bool(np.isfinite([self.low, self.high]).all())

    def add(self, array: Array, random: np.random.Generator) -> None:
        if not array.size:
            return
        blocks = array.reshape(math.prod(array.shape[: self._axis or 0]), len(self.low), -1)
        self.low = np.minimum(self.low, blocks.min((0, 2)))
        self.high = np.maximum(self.high, blocks.max((0, 2)))
        places = array.size // len(self.low)
        chosen = random.integers(places, size=_PLACES) if places > _PLACES else np.arange(places)
        block, place = np.divmod(chosen, blocks.shape[2])
        rows = blocks[block, :, place]
        self.count += len(rows)
        self._sum += rows.sum(0, np.float64)
        self._squares += np.square(rows, dtype=np.float64).sum(0)
        if self._products is not None:
            self._waiting.append(rows)
            if sum(map(len, self._waiting)) >= len(self.low):
                self._add_products()

    def _add_products(self) -> None:
        if self._waiting and self._products is not None:
            rows, self._waiting = np.concatenate(self._waiting, dtype=np.float64), []
            self._products += rows.T @ rows


def observe(
    graph: Graph, values: Collection[Value], layers: Iterable[FloatLayer], samples: Iterable[Mapping[str, Array]]
) -> dict[Value, Observed]:
    mixed = {layer.x for layer in layers if not is_depthwise(layer.node)}
    observed = {value: Observed(value, with_covariance=value in mixed) for value in values}
    random, schedule = np.random.default_rng(0), Schedule(graph)

    def note(results: Iterable[Value], arrays: Sequence[Array]) -> None:
        for value, array in zip(results, arrays, strict=True):
            if value in observed:
                with np.errstate(all="ignore"):
                    observed[value].add(array, random)

    for feeds in samples:
        arguments = [feeds[name] for name in graph.input_names]
        note(graph.inputs, arguments)
        schedule.run(arguments, lambda node, arrays: note(node.outputs, arrays))
    return observed
