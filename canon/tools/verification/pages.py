"""Checks an OCR pipeline's file or folder by the lines that it reads."""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from canon.answers import Agreement, Runnable, agreement, pooled, wanted_from
from canon.answers.page import Page
from canon.errors import OptionError, RunError
from canon.formats.manifests import is_ocr_folder
from canon.formats.ocr_folder import OcrManifest
from canon.metadata import CHARACTERS_READ_KEY, stored_goal
from canon.ocr.model import Ocr
from canon.ocr.settings import Role
from canon.ocr.specimen import specimen_page
from canon.options import Options
from canon.pictures.preprocessing import Preprocessing
from canon.pipeline.ocr.sizes import Shapes, at_shapes, usual_shapes
from canon.pipeline.reference import reference_for
from canon.pipeline.stages import load_shaped
from canon.samples import Sample, open_samples, split_inputs
from canon.tools.converted import Converted
from canon.tools.verification.comparison import SINGLE, coarsest, precision_named
from canon.tools.verification.results import Check, Run, Verification, answer_check

# Rounding alone may move a box by a pixel, and so change a line that is hard to read.
_GOAL_IN_FLOAT32 = 0.99


def verify_pages(
    pipeline: Ocr, file: Converted, options: Options, inputs: Mapping[str, Any], progress: Callable[[str], None]
) -> Verification:
    metadata = file.interface.metadata
    steps = Preprocessing.stored_in(metadata)
    if steps is None or steps.answer != "page":
        raise OptionError(
            f"{file.path} is not an OCR pipeline", "verify it against its one model, without --det and --rec"
        )
    frontend = load_shaped(pipeline, with_characters_of(metadata, options))
    # The user's own pages also show what fixed sizes cost.
    fixed = _fixed_in(file.path, usual_shapes(frontend))
    is_resized = bool(fixed and inputs)
    model = reference_for(frontend if is_resized else at_shapes(frontend, fixed), options.nms)
    (image,) = model.inputs
    candidate = Runnable(file.input_types, file.output_names, metadata, file.run)
    goal, runs, found = _goal(file, is_resized), list[Run](), []
    for sample in _pages(
        inputs, image, Preprocessing.required_in(frontend.metadata).picture_size or steps.picture_size
    ):
        progress(f"run {len(runs) + 1}: reading {sample.name}")
        want = wanted_from(model, sample)
        try:
            found.append(agreement(Page(model.metadata), [want], candidate))
            check = answer_check(found[-1], goal)
        except RunError as error:
            found.append(Agreement(Page.measure, 0))
            check = Check(image, "mismatch", None, error.message)
        runs.append(Run({image: f"uint8{list(sample.pixels().shape)}"}, (check,), sample=sample.name))
    total = pooled(found)
    done = Verification("canon's interpreter", (), tuple(runs), runtime=file.runtime.name, agreement=total)
    return replace(done, resized_goal=goal) if is_resized and total.value < goal else replace(done, goal=goal)


def _fixed_in(path: Path, dynamic: Container[Role]) -> Shapes:
    networks = OcrManifest.read(path).networks if is_ocr_folder(path) else {}
    shapes = {role: tuple(filter(None, network.shape)) for role, network in networks.items() if role in dynamic}
    return {role: shape for role, shape in shapes.items() if len(shape) == 4}


def with_characters_of(metadata: Mapping[str, str], options: Options) -> Options:
    """A recogniser that has no list of its own reads by the one that its file was made with."""
    if CHARACTERS_READ_KEY not in metadata:
        return options
    return replace(options, metadata={CHARACTERS_READ_KEY: metadata[CHARACTERS_READ_KEY], **options.metadata})


def _goal(file: Converted, is_resized: bool) -> float:
    if (promised := stored_goal(file.interface.metadata)) is not None:
        return promised
    precision = coarsest(*map(precision_named, (*file.interface.precisions, file.runtime.precision)))
    return Page.usual_goal if is_resized or precision.rtol > SINGLE.rtol else _GOAL_IN_FLOAT32


def _pages(inputs: Mapping[str, Any], image: str, size: tuple[int, int] | None) -> Sequence[Sample]:
    if unknown := [name for name in inputs if name not in (image, "")]:
        raise OptionError(f"the pipeline has no input named {unknown[0]!r}", f"--input {image}=FILE, or a folder")
    arrays, pictures = split_inputs(inputs)
    if pictures is not None:
        return open_samples(pictures.path)
    if arrays:
        return [Sample("the given array", picture=arrays[image])]
    return [Sample("a generated page", picture=specimen_page(number, size)) for number in range(2)]
