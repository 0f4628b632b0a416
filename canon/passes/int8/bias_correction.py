"""Bias correction: moves each layer's bias until its channels have the means that they have in float.

Rounding is not noise where a picture is flat: a whole background is then off by the same part of a step.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from canon.ir.dtypes import FLOAT32, Array
from canon.ir.feeds import Feeds
from canon.ir.graph import Graph, Node
from canon.primitives.interpreter import Schedule
from canon.primitives.norm import on_channels


def channel_means(graph: Graph, layers: Collection[Node], samples: Sequence[Feeds]) -> dict[Node, Array]:
    """Give the means of each layer's result, as [samples, channels]."""
    means: dict[Node, list[Array]] = {node: [] for node in layers}

    def note(node: Node, results: Sequence[Array]) -> None:
        if node in means:
            means[node].append(_mean(results[0]))

    schedule = Schedule(graph)
    for feeds in samples:
        schedule.run([feeds[name] for name in graph.input_names], note)
    return {node: np.array(rows) for node, rows in means.items()}


def correct_biases(graph: Graph, means: Mapping[Node, Array], samples: Sequence[Feeds]) -> None:
    """The samples go through the graph side by side, so that each layer sees the corrections before it."""
    schedule, waiting = Schedule(graph), set(means)
    inputs = list(zip(graph.inputs, graph.input_names, strict=True))
    runs = [schedule.constants | {value: feeds[name] for value, name in inputs} for feeds in samples]
    for node, op, finished in schedule.steps:
        if not waiting:
            break
        types = [value.type for value in node.outputs]
        is_same_for_all = op.deterministic and all(value.is_constant for value in node.inputs)
        for arrays in runs:
            if arrays is runs[0] or not is_same_for_all:
                results = op.compute([arrays[value] for value in node.inputs], types)
            arrays.update(zip(node.outputs, results, strict=True))
        if node in waiting:
            waiting.remove(node)
            error = _shared_part([_mean(arrays[node.output]) for arrays in runs] - means[node])
            graph.set_input(node, 2, graph.add_constant(runs[0][node.inputs[2]] - error))
            for arrays in runs:
                arrays[node.output] = arrays[node.output] - on_channels(error, arrays[node.output])
        for arrays in runs:
            for value in finished:
                del arrays[value]
    graph.remove_dead()


def _mean(array: Array) -> Array:
    with np.errstate(all="ignore"):
        mean: Array = array.sum((0, *range(2, array.ndim))) / max(array.size // array.shape[1], 1)
    return np.nan_to_num(mean, posinf=0, neginf=0).astype(np.float64)


def _shared_part(errors: Array) -> Array:
    """Give the mean over the samples, but less of it the more they disagree. Their quirks are not others'."""
    mean = errors.mean(0)
    shared: Array = mean * mean**2 / np.maximum(mean**2 + errors.var(0), 1e-30)
    return shared.astype(FLOAT32)
