"""Whatever maps feeds to arrays, and how far the answers of two such things agree."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from canon.answers.choice import AnyReader, choose_reader, reader_against
from canon.answers.reader import Agreement, pooled
from canon.answers.text import joined
from canon.ir.dtypes import Array
from canon.ir.feeds import Feeds
from canon.ir.graph import Graph
from canon.ir.types import TensorType
from canon.metadata import DECODED_KEY, narrowed_feeds
from canon.pictures.aiming import find_roles, picture_axes
from canon.pictures.feeds import Prepared
from canon.pictures.frame import Framing
from canon.pictures.preprocessing import Preprocessing
from canon.primitives.interpreter import run
from canon.samples import Sample, naming


class Result(NamedTuple):
    sample: Sample
    output_names: Sequence[str]
    outputs: list[Array]
    # For arrays, the image input stands for the picture. None for a model without one.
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
        pieces, starts, _ = self.prepared(sample)
        runs = [self.run(feeds) for feeds in pieces]
        outputs = runs[0] if len(runs) == 1 else joined(runs, starts)
        return Result(sample, self.output_names, outputs, self.frame(sample))

    def frame(self, sample: Sample) -> Framing | None:
        if sample.picture is not None:
            return self.prepared(sample).frame
        steps = Preprocessing.stored_in(self.metadata) or Preprocessing()
        shape = np.shape(sample.arrays.get((steps.inputs or find_roles(self.inputs)).get("image", ""), ()))
        if steps.embedded:
            return Framing.of(steps, shape[:2]) if len(shape) == 3 else None
        return Framing.whole([shape[axis] for axis in picture_axes(steps)]) if len(shape) == 4 else None

    def reader(self, result: Result) -> AnyReader:
        return choose_reader(self.metadata, result.outputs, result.frame)


def wanted_from(model: Runnable, sample: Sample) -> Result:
    """Give the right answer. A model that cannot give it was given a sample that does not suit."""
    model.prepared(sample)
    with naming(sample.name):
        return model.result(sample)


def agreement(reader: AnyReader, wanted: Iterable[Result], candidate: Runnable) -> Agreement:
    """Run the candidate on the samples of the model's results, and pool how far its answers are the same."""
    found, reader = [], reader_against(reader, candidate.metadata)
    have_one_form = (DECODED_KEY in reader.metadata) == (DECODED_KEY in candidate.metadata)
    for want in wanted:
        got = candidate.result(want.sample)
        outputs = got.outputs
        if have_one_form and set(want.output_names) <= set(got.output_names):
            outputs = [outputs[got.output_names.index(name)] for name in want.output_names]
        frames = (want.frame, got.frame) if want.frame and got.frame else None
        is_picture = want.sample.picture is not None
        found.append(reader.agreement(want.outputs, outputs, candidate.metadata, frames, is_one_picture=is_picture))
    return pooled(found)


def paired(theirs: Sequence[str], ours: Sequence[str]) -> dict[str, str]:
    """Pair a file's names with a model's: the equal ones, and the rest by position if both have as many left."""
    left, free = [name for name in theirs if name not in ours], [name for name in ours if name not in theirs]
    by_position = dict(zip(left, free, strict=True)) if len(left) == len(free) else {}
    return {name: by_position.get(name, name) for name in theirs if name in ours or name in by_position}
