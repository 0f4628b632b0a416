"""Whatever maps feeds to arrays, and how far the answers of two such things agree."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from canon.answers.choice import AnyReader, choose_reader
from canon.answers.reader import Agreement, pooled
from canon.answers.text import joined
from canon.ir.dtypes import Array
from canon.ir.feeds import Feeds
from canon.ir.graph import Graph
from canon.ir.types import TensorType
from canon.metadata import narrowed_feeds
from canon.pictures.feeds import Prepared
from canon.pictures.frame import Framing
from canon.primitives.interpreter import run
from canon.samples import Sample, naming


class Result(NamedTuple):
    sample: Sample
    output_names: Sequence[str]
    outputs: list[Array]
    frame: Framing | None


@dataclass(frozen=True)
class Runnable:
    """A model on the interpreter or on Paddle, or a file on its runtime."""

    inputs: Mapping[str, TensorType]
    output_names: Sequence[str]
    metadata: Mapping[str, str]
    run: Callable[[Feeds], list[Array]]
    # Those that no output may replace.
    files: Sequence[Path] = ()

    @classmethod
    def of(cls, graph: Graph) -> Runnable:
        def interpret(feeds: Feeds) -> list[Array]:
            return run(graph, narrowed_feeds(graph.metadata, feeds))

        return cls(graph.input_types, graph.output_names, graph.metadata, interpret, list(graph.provenance.paths))

    def prepared(self, sample: Sample) -> Prepared:
        return sample.prepared(self.metadata, self.inputs)

    def result(self, sample: Sample) -> Result:
        pieces, starts, frame = self.prepared(sample)
        runs = [self.run(feeds) for feeds in pieces]
        return Result(sample, self.output_names, runs[0] if len(runs) == 1 else joined(runs, starts), frame)

    def reader(self, result: Result) -> AnyReader:
        return choose_reader(self.metadata, result.outputs)


def wanted_from(model: Runnable, sample: Sample) -> Result:
    """Give the right answer. A model that cannot give it was given a sample that does not suit."""
    model.prepared(sample)
    with naming(sample.name):
        return model.result(sample)


def agreement(reader: AnyReader, wanted: Iterable[Result], candidate: Runnable) -> Agreement:
    """Run the candidate on the samples of the model's results, and pool how far its answers are the same."""
    found = []
    for want in wanted:
        got = candidate.result(want.sample)
        outputs = got.outputs
        if set(want.output_names) <= set(got.output_names):
            outputs = [outputs[got.output_names.index(name)] for name in want.output_names]
        frames = (want.frame, got.frame) if want.frame and got.frame else None
        found.append(reader.agreement(want.outputs, outputs, candidate.metadata, frames))
    return pooled(found)


def paired(theirs: Sequence[str], ours: Sequence[str]) -> dict[str, str]:
    """Pair a file's names with a model's: the equal ones, and the rest by position if both have as many left."""
    left, free = [name for name in theirs if name not in ours], [name for name in ours if name not in theirs]
    by_position = dict(zip(left, free, strict=True)) if len(left) == len(free) else {}
    return {name: by_position.get(name, name) for name in theirs if name in ours or name in by_position}
