"""Checks a file on pictures or stored feeds, and measures how far its answers agree with the model's."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Mapping
from dataclasses import replace

from canon.errors import OptionError
from canon.files.source import Source
from canon.importers.labels import collect_metadata
from canon.ir.feeds import Feeds
from canon.ir.graph import Graph
from canon.ir.types import TensorType
from canon.metadata import OWN_STEPS_KEY, PREPROCESSING_KEY
from canon.options import Options
from canon.pictures.aiming import aim, find_roles, store_steps
from canon.pictures.embedded import picture_input
from canon.pictures.feeds import prepare
from canon.pictures.preprocessing import Preprocessing
from canon.samples import GivenPictures, Sample, naming, open_samples
from canon.samples.tokenizer import Tokenizer, for_inputs_of
from canon.tools.verification.agreement import Answers
from canon.tools.verification.candidate import Candidate, EmbeddedCandidate
from canon.tools.verification.feeds import generate_picture
from canon.tools.verification.judge import Judge
from canon.tools.verification.results import Run

_GENERATED_SIZES = ((300, 421), (517, 340))


def metadata_for(source: Source, saved: Graph, shaped: Graph, candidate: Candidate, options: Options) -> dict[str, str]:
    """Give the file's metadata, with steps for the model's inputs: those asked for, the file's, or the model's."""
    metadata = {**candidate.metadata, **for_inputs_of(saved.metadata, candidate.metadata)}
    if options.preprocess is not None:
        metadata.pop(OWN_STEPS_KEY, None)
        metadata |= collect_metadata(None, {}, options.preprocess)
    if PREPROCESSING_KEY not in metadata:
        metadata = collect_metadata(source, {}, stored=saved.metadata) | metadata
    if picture_input(saved):
        return metadata | collect_metadata(None, {}, options.preprocess, saved.metadata)
    if (found := Preprocessing.stored_in(metadata)) is not None:
        found, roles = found.model_copy(update={"embedded": False}), find_roles(saved.input_types)
        own, aimed = (aim(found, graph.input_types, roles) for graph in (saved, shaped))
        store_steps(metadata, own, aimed, is_cut=not set(saved.output_names).issuperset(shaped.output_names))
    return metadata


class SampleRuns:
    def __init__(self, judge: Judge, answers: Answers, metadata: Mapping[str, str], arrays: Feeds) -> None:
        """`arrays` are fed with every sample."""
        self._judge, self._answers, self._metadata, self._arrays = judge, answers, metadata, arrays

    def run(self, given: GivenPictures | None) -> list[Run]:
        """With nothing given, the file must be one that takes pictures."""
        runs: list[Run] = []
        for sample in self._unnamed_pictures() if given is None else self._read(given):
            self._judge.progress(f"run {len(runs) + 1}: running the model on {sample.name}")
            # Looking inside costs several runs, and one departure is enough to show.
            has_failed = any(run.status == "mismatch" for run in runs)
            runs.append(replace(self._run(sample, looks_closer=not has_failed), sample=sample.name))
        return runs

    def _read(self, given: GivenPictures) -> Iterator[Sample]:
        own_name = self._judge.match.inputs.get(given.input_name, given.input_name)
        for sample in open_samples(given.path, self._arrays):
            if sample.picture is not None and own_name:
                Preprocessing.required_in(self._metadata).check_takes_picture(own_name)
            if sample.text is not None:
                Tokenizer.required_in(self._metadata).check_takes_text(own_name, self._judge.match.graph.input_types)
            yield sample

    def _unnamed_pictures(self) -> Iterator[Sample]:
        candidate = self._judge.candidate
        assert isinstance(candidate, EmbeddedCandidate)
        if candidate.image_name in self._arrays:
            yield Sample("the given array", self._arrays)
            return
        for number, size in enumerate(_GENERATED_SIZES):
            picture = generate_picture(*(candidate.preprocessing.picture_size or size), number)
            yield Sample("a generated image", self._arrays, picture)

    def _run(self, sample: Sample, *, looks_closer: bool) -> Run:
        candidate = self._judge.candidate
        if not isinstance(candidate, EmbeddedCandidate):
            return self._answers.judge(self._in_own_names(sample), looks_closer=looks_closer)
        arrays = ({} if sample.picture is None else {candidate.image_name: sample.pixels()}) | sample.arrays
        with naming(sample.name):
            picture = candidate.take_picture(arrays)
            made = prepare(picture, Preprocessing.required_in(self._metadata), self._judge.match.graph.input_types)
            made, faults = candidate.show(picture, made, arrays, self._judge.match.inputs)
        sample = self._in_own_names(Sample(sample.name, arrays, picture))
        run = self._answers.judge(sample, shown=made | sample.arrays, looks_closer=looks_closer)
        inputs = {candidate.image_name: str(TensorType(picture.dtype, picture.shape))}
        return replace(run, inputs=inputs, checks=(*run.checks, *faults))

    def _in_own_names(self, sample: Sample) -> Sample:
        """Give the arrays the model's names, and see that nothing is missing."""
        judge = self._judge
        steps = None if sample.picture is None else Preprocessing.required_in(self._metadata)
        made = list(steps.inputs.values()) if steps else []
        if sample.text is not None:
            made += Tokenizer.required_in(self._metadata).roles(judge.match.graph.input_types)
        with naming(sample.name):
            if steps and steps.embedded:  # The model holds the steps too, and may take pictures of one size only.
                judge.match.own_feeds({steps.inputs["image"]: sample.pixels()})
            arrays = judge.match.own_feeds(sample.arrays)
            if missing := [name for name in judge.match.graph.input_names if name not in (*arrays, *made)]:
                hint = f"--input {shlex.quote(f'{missing[0]}=FILE.npy')}"
                raise OptionError(f"nothing is given for the input {missing[0]!r}", hint)
        return Sample(sample.name, arrays, sample.picture, sample.text)
