"""`canon run` on one input, or on each of many."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from textwrap import indent
from typing import Any, NamedTuple

import click

from canon.answers import AnyReader, Result, Runnable, Tensors
from canon.cli.answering import array_lines, draw_answer, reader_for, write_arrays
from canon.cli.json_output import add_facts, error_data
from canon.cli.terminal import complain, say
from canon.errors import CanonError, OutputError, RunError
from canon.files.atomic_write import check_apart, file_for
from canon.files.inputs import recording_inputs
from canon.ir.feeds import Feeds
from canon.pictures.decoding import SUFFIXES
from canon.samples import GivenPictures, Listed, Sample, listed_samples
from canon.support.progress import StageProgress
from canon.support.text import printable


class Job(NamedTuple):
    source: Listed
    # Where its arrays and its drawing go.
    output: Path | None
    drawing: Path | None


def jobs_for(given: GivenPictures | None, feeds: Feeds, output: str | None, draw: str | None) -> list[Job]:
    """`output` and `draw` name files, or for many inputs folders."""
    if draw is not None and not (given and given.picture):
        raise click.UsageError("--draw needs an image to draw on, as in --input x=photo.jpg")
    if given is None:
        return [_only_job(Listed("the input", lambda: Sample("the input", feeds)), output, draw)]
    with recording_inputs():  # Or each output would be held against every file of the folder.
        sources = listed_samples(given.path, feeds)
    if not given.are_many:
        return [_only_job(sources[0], output, draw)]
    outputs, drawings = _folder("--output", output, given), _folder("--draw", draw, given)
    stems = [source.name if given.picture else str(number) for number, source in enumerate(sources, 1)]
    jobs = [
        Job(source, outputs and outputs / f"{stem}.npz", drawings and drawings / f"{stem}.png")
        for source, stem in zip(sources, stems, strict=True)
    ]
    if given.picture:
        _check_keeps_inputs(jobs, given.picture)
    return jobs


def _only_job(source: Listed, output: str | None, draw: str | None) -> Job:
    arrays = None if output is None else file_for(output, "outputs.npz")
    drawing = None if draw is None else file_for(draw, "answer.png")
    if arrays and drawing:
        check_apart(arrays, [drawing])
    return Job(source, arrays, drawing)


def _folder(flag: str, name: str | None, given: GivenPictures) -> Path | None:
    if name is None:
        return None
    folder = Path(name)
    looks_like_a_file = file_for(name, "any").suffix.lower() in (".npz", *SUFFIXES)
    if folder.is_file() or (looks_like_a_file and not folder.is_dir()):
        raise click.UsageError(f"with many inputs, {flag} takes a folder, as in {flag} results/")
    if given.picture and Path(os.path.realpath(folder)).is_relative_to(os.path.realpath(given.picture)):
        message = f"{folder} is in the input folder, so the next run would read the results as inputs"
        raise OutputError(message, f"give {flag} a folder outside {given.picture}")
    return folder


def _check_keeps_inputs(jobs: Sequence[Job], folder: Path) -> None:
    """A link in the input folder may lead to where an output goes."""
    inputs = {os.path.realpath(folder / job.source.name) for job in jobs}
    for job in jobs:
        for path in filter(None, (job.output, job.drawing)):
            if os.path.realpath(path) in inputs:
                raise OutputError(f"the output {path} is one of the inputs", "choose another folder for the outputs")


@dataclass
class Runner:
    runnable: Runnable
    given: GivenPictures | None
    as_json: bool
    _results: list[dict[str, Any]] = field(default_factory=list, init=False)

    @property
    def _has_many(self) -> bool:
        return self.given is not None and self.given.are_many

    def run(self, jobs: Sequence[Job], progress: StageProgress) -> None:
        failures = 0
        for number, job in enumerate(jobs):
            progress(f"{job.source.name} ({number + 1} of {len(jobs)})", number / len(jobs))
            with recording_inputs():
                failures += 0 if self._succeeds(job) else 1
        if failures:
            raise RunError(f"{failures} of {len(jobs)} inputs failed", "fix or remove those; each has its own error")

    def _succeeds(self, job: Job) -> bool:
        """What is wrong with the model or the flags is wrong for every input, and so ends the command."""
        try:
            sample = job.source.read()
        except CanonError as error:
            return self._pass_over(job, error)
        if self.given is not None:
            self.given.check_is_taken(sample, self.runnable.metadata, self.runnable.inputs)
        try:
            result = self.runnable.result(sample)
        except CanonError as error:
            return self._pass_over(job, error)
        is_arrays = sample.picture is None and sample.text is None
        reader = Tensors(self.runnable.metadata) if is_arrays else reader_for(self.runnable, result)
        files = self._save(job, reader, result)
        if self.as_json:
            self._add(job, _result_data(reader, result, files))
        else:
            text = "\n".join(reader.describe(reader.read(result.outputs)) or array_lines(result))
            say(f"{printable(job.source.name)}\n{indent(text, '  ')}" if self._has_many else text)
        return True

    def _pass_over(self, job: Job, error: CanonError) -> bool:
        if not self._has_many:
            raise error
        complain("error", f"{job.source.name}: {error}")
        if self.as_json:
            self._add(job, {"error": error_data(error)})
        return False

    def _save(self, job: Job, reader: AnyReader, result: Result) -> list[Path]:
        files, picture = [], result.sample.picture
        if job.drawing and isinstance(picture, Path):
            draw_answer(reader, reader.read(result.outputs), picture, job.drawing, self.runnable.files)
            files.append(job.drawing)
        if job.output:
            write_arrays(job.output, zip(result.output_names, result.outputs, strict=True), self.runnable.files)
            files.append(job.output)
        return files

    def _add(self, job: Job, facts: Mapping[str, Any]) -> None:
        self._results.append({"name": job.source.name, **facts})
        add_facts(results=self._results)


def _result_data(reader: AnyReader, result: Result, files: Sequence[Path]) -> dict[str, Any]:
    text = {} if result.sample.text is None else {"text": result.sample.text}
    outputs = [
        {"name": name, "dtype": array.dtype.name, "shape": array.shape}
        for name, array in zip(result.output_names, result.outputs, strict=True)
    ]
    return {**text, "answer": reader.as_data(result.outputs), "outputs": outputs, "files": files}
