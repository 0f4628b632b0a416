"""Chooses the feeds that a benchmark judges by, and the one that it times."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from canon.analysis.typical_sizes import USUAL_SIZES, Shapes
from canon.ir.dtypes import Array
from canon.ir.feeds import Feeds
from canon.ir.graph import Graph
from canon.ocr.specimen import specimen_page
from canon.options import Options
from canon.pictures.feeds import prepare
from canon.pictures.preprocessing import Preprocessing
from canon.pipeline.precision.samples import split_samples
from canon.samples import Sample, feeds_of, open_samples, split_inputs
from canon.tools.verification.feeds import generate_feeds, generate_picture
from canon.tools.verification.sizing import GUESSES, Search

_MOST_SAMPLES = 100
_PHOTOGRAPH = (480, 640)


@dataclass(frozen=True)
class Workload:
    samples: Sequence[Sample]
    timed: Feeds
    # Where the samples and the timed sizes come from, in words.
    samples_from: str
    sizes_from: str


def shapes_of(feeds: Feeds) -> Shapes:
    return {name: array.shape for name, array in feeds.items()}


def given_workload(graph: Graph, inputs: Mapping[str, Array | Path], options: Options) -> Workload | None:
    """None if no samples are given. The arrays among the inputs go with every sample."""
    arrays, pictures = split_inputs(inputs)
    if pictures is not None:
        return _of_samples(graph, open_samples(pictures.path, arrays), f"from {pictures.path}")
    if arrays:
        return _of_samples(graph, [Sample("--input", arrays)], "from --input")
    if options.int8 is None:
        return None
    held_out = split_samples(options.int8, graph).held_out
    return _of_samples(graph, held_out, f"from {options.int8} that calibration does not see")


def _of_samples(graph: Graph, every: Sequence[Sample], origin: str) -> Workload:
    """Of many samples, take some from all over. Time the commonest sizes, which a target may then fix."""
    samples = every[:: math.ceil(len(every) / _MOST_SAMPLES)]
    sizes = [tuple(shapes_of(feeds_of(sample, graph)[0]).values()) for sample in samples]
    [(commonest, _)] = Counter(sizes).most_common(1)
    noun = "sample" if len(samples) == 1 else "samples"
    timed = feeds_of(samples[sizes.index(commonest)], graph)[0]
    return Workload(samples, timed, f"{noun} {origin}", "the samples")


def generated_workload(graph: Graph, run: Callable[[Feeds], object], *, is_shaped: bool) -> Workload:
    """`run` raises `RunError` for sizes that the model rejects."""
    types = graph.input_types
    fixed = {name: type_.fixed_shape for name, type_ in types.items() if type_.fixed_shape is not None}
    steps = Preprocessing.stored_in(graph.metadata)

    def attempt(shapes: Shapes, number: int) -> Feeds:
        generated = generate_feeds(graph, shapes, number)
        run(generated)
        return generated

    if steps is not None and steps.answer == "page":
        feeds, sizes_from = prepare(specimen_page(0, steps.picture_size), steps, types), "a generated page"
    elif steps is not None and steps.refusal is None and set(types) <= set(steps.inputs.values()):
        height, width = fixed.get(steps.inputs["image"], _PHOTOGRAPH)[:2] if steps.embedded else _PHOTOGRAPH
        feeds = prepare(generate_picture(height, width, 0), steps, types)
        sizes_from = "the preprocessing of a photograph"
    else:
        feeds = next(Search(graph, fixed, attempt, (*USUAL_SIZES, *GUESSES)).two_runs())
        sizes_from = "a guess at typical ones; --input-shape sets them"
    if len(fixed) == len(types):
        sizes_from = "--input-shape" if is_shaped else "the model or its files"
    sample = Sample("the generated sample", feeds)
    return Workload([sample], feeds, "generated sample; --input gives real ones", sizes_from)
