"""Loads one model of an OCR pipeline, for its role."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from canon.errors import OptionError
from canon.files import PathLike
from canon.importers.toolkits.ocr_pipeline import PipelineFile
from canon.ir import sizes
from canon.ir.graph import Graph
from canon.ir.types import UNTYPED
from canon.metadata import CHARACTERS_READ_KEY
from canon.ocr.networks import require_result
from canon.ocr.settings import Role
from canon.options import Options
from canon.pictures.aiming import own_preprocessing, picture_axes, prepared_shapes
from canon.pictures.lines import line_step, piece_stride, with_widths
from canon.pictures.preprocessing import Kind, Preprocessing
from canon.pictures.steps import Letterbox, Pad, Resize, ResizePage, Step
from canon.pipeline.stages import load_shaped

_ANSWERS: dict[Role, tuple[Kind, str]] = {
    "det": ("mask", "text detection model"),
    "rec": ("text", "CTC text recognition model"),
    "cls": ("labels", "classifier"),
}
# PaddleOCR pads each line to 320 for the sake of its batches. A line that is read alone needs only this much.
_LEAST_WIDTH = 32
_GREY = 128


def load_part(
    role: Role,
    model: PathLike,
    shape: Sequence[int | str | None] | None,
    metadata: Mapping[str, str],
    file: PipelineFile | None,
) -> Graph:
    """Give a frontend graph with one input, which is named after the role and takes what its steps make."""
    characters = {key: text for key, text in metadata.items() if (role, key) == ("rec", "character")}
    graph = load_shaped(model, Options(metadata=characters))
    if role == "rec" and not graph.metadata.get("character") and CHARACTERS_READ_KEY in metadata:
        graph.metadata["character"] = metadata[CHARACTERS_READ_KEY]
    if Preprocessing.stored_in(graph.metadata) is None:
        graph = load_shaped(graph, Options(preprocess=f"ppocr-{role}", metadata=characters))
    steps = _checked_steps(role, graph)
    if file is not None and role == "det":
        resizing = file.modules.det.resizing
        listed = tuple(resizing if isinstance(step, ResizePage) else step for step in steps.steps)
        graph.metadata |= steps.model_copy(update={"steps": listed}).as_metadata()
    (name,) = graph.input_names
    graph = load_shaped(graph, Options(input_shapes={name: shape} if shape else {}, rename={name: role}))
    _set_sizes(role, graph)
    _mark(role, graph)
    return graph


def _checked_steps(role: Role, graph: Graph) -> Preprocessing:
    steps, (answer, noun), name = Preprocessing.stored_in(graph.metadata), _ANSWERS[role], graph.provenance.name
    assert steps is not None
    if steps.embedded:
        raise OptionError(f"{name} already contains its preprocessing", f"give --{role} the original model")
    if steps.answer not in (answer, None) or len(graph.inputs) != 1:
        raise OptionError(f"{name} is not a {noun}", "check which model goes with which of --det, --rec and --cls")
    if steps.refusal is not None:
        raise OptionError(
            f"cannot preprocess an image for {name}: {steps.refusal}",
            "fix its config file (inference.yml), or remove it",
        )
    if all(value.type != UNTYPED and not value.type.may_hide_rank for value in graph.outputs):
        require_result(role, graph)
    if role == "rec" and not graph.metadata.get("character"):
        raise OptionError(f"{name} has no character dictionary", "--metadata character=@FILE")
    return steps


def _set_sizes(role: Role, graph: Graph) -> None:
    """It takes one picture. Its dynamic sizes get names that no other model of the pipeline has."""
    steps, (image,) = Preprocessing.required_in(graph.metadata), graph.inputs
    names = dict(zip(picture_axes(steps), (f"{role}_height", f"{role}_width"), strict=True))
    for axis, (own, made) in enumerate(zip(image.shape, prepared_shapes(steps)[role], strict=True)):
        if not isinstance(own, int):
            image.type = image.type.with_size(axis, made if isinstance(made, int) else sizes.symbol(names[axis]))


def _mark(role: Role, graph: Graph) -> None:
    for node in graph.throughout():
        node.origin = node.origin and replace(node.origin, model=role)
        for value in node.outputs:
            value.name = value.name if value in graph.inputs else value.name and f"{role}.{value.name}"


def steps_of(role: Role, part: Graph) -> Preprocessing:
    steps = Preprocessing.required_in(part.metadata)
    if role == "det" and (own := own_preprocessing(part.metadata)) and own != steps:
        return _unstretched(steps, own)
    if role != "rec" or (line := line_step(steps)) is None:
        return steps
    if not piece_stride(line):
        message = f"the recognition model takes a width of {line.widest}, which is too small to read a line in pieces"
        raise OptionError(message, f"--input-shape rec=1,3,{line.height},320")
    return steps if line.width == line.widest else with_widths(steps, _LEAST_WIDTH, line.widest)


def _unstretched(steps: Preprocessing, own: Preprocessing) -> Preprocessing:
    """At a size that was fixed for a file, a page keeps its shape, and stays small if it did so before."""
    stays_small = any(isinstance(step, ResizePage) and step.rule == "long_at_most" for step in own.steps)

    def changed(step: Step) -> list[Step]:
        if not isinstance(step, Resize):
            return [step]
        size = step.model_dump(include={"height", "width"})
        return [Pad(**size, fill=(_GREY,)), Letterbox(**size)] if stays_small else [Letterbox(**size)]

    return steps.model_copy(update={"steps": tuple(new for step in steps.steps for new in changed(step))})
