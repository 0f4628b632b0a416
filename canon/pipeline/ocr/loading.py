"""From the models of an OCR pipeline to one frontend graph, whose one op holds them all."""

from __future__ import annotations

from collections.abc import Container
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from canon.builder import Builder
from canon.errors import OptionError
from canon.files import PathLike
from canon.importers.toolkits.ocr_pipeline import PipelineFile, model_of, read_pipeline_file
from canon.ir import sizes
from canon.ir.dtypes import FLOAT32, UINT8
from canon.ir.graph import Graph, Origin, Provenance
from canon.ir.ops import FrontendOp
from canon.ir.types import TensorType
from canon.metadata import CHARACTERS_READ_KEY, stored_lines
from canon.ocr.model import Ocr
from canon.ocr.settings import IMAGE, OCR_OP, OUTPUTS, ROLES, Between, Role
from canon.options import Options
from canon.pictures.preprocessing import Preprocessing
from canon.pipeline.ocr.parts import load_part, steps_of
from canon.pipeline.stages import load_shaped
from canon.postprocessing.stored import Postprocessing
from canon.postprocessing.text_boxes import TextBoxes

# PaddleX's classifiers of direction are followed, and PaddleOCR's only where they are sure.
_EVEN_ODDS = 0.5


class _Request(NamedTuple):
    models: dict[Role, PathLike]
    file: PipelineFile | None


def load_pipeline(pipeline: Ocr, options: Options) -> Graph:
    """Of the options, a role's shape and the characters go to the models, and all else to the pipeline."""
    _refuse_what_needs_one_model(options)
    models, file = _request(pipeline)
    shapes = _shapes_in(file) | dict(options.input_shapes)
    parts = {role: load_part(role, model, shapes.get(role), options.metadata, file) for role, model in models.items()}
    graph = _joined(parts, _between(parts, file))
    name = " and ".join(map(str, models.values())) if pipeline.file is None else str(pipeline.file)
    paths = {path for part in parts.values() for path in part.provenance.paths}
    paths |= set() if pipeline.file is None else {Path(pipeline.file)}
    graph.provenance = Provenance(name, "OCR pipeline", paths=frozenset(paths), stem="ocr")
    return load_shaped(graph, _own_options(options, parts))


def _own_options(options: Options, roles: Container[str]) -> Options:
    return replace(
        options,
        input_shapes={name: shape for name, shape in options.input_shapes.items() if name not in roles},
        metadata={key: text for key, text in options.metadata.items() if key not in ("character", CHARACTERS_READ_KEY)},
        with_preprocessing=False,
    )


def _refuse_what_needs_one_model(options: Options) -> None:
    if options.params is not None:
        raise OptionError(
            "--params does not say which model of the pipeline it is for", "put the weights file next to it"
        )
    if options.preprocess is not None:
        hint = "put that model's config file next to it, as inference.yml"
        raise OptionError("--preprocess does not say which model of the pipeline it is for", hint)


def _request(pipeline: Ocr) -> _Request:
    models = {role: model for role in ROLES if (model := getattr(pipeline, role)) is not None}
    if pipeline.file is None:
        if missing := [role for role in ("det", "rec") if role not in models]:
            raise OptionError("OCR needs both a detection model and a recognition model", f"add --{missing[0]} MODEL")
        return _Request(models, None)
    file = read_pipeline_file(Path(pipeline.file))
    for role in ROLES:
        if role not in models and (role != "cls" or file.use_textline_orientation):
            models[role] = model_of(getattr(file.modules, role), role, Path(pipeline.file))
    return _Request({role: models[role] for role in ROLES if role in models}, file)


def _shapes_in(file: PipelineFile | None) -> dict[str, list[int]]:
    shapes = {role: getattr(file.modules, role).input_shape for role in ROLES} if file else {}
    return {role: [1, *shape] for role, shape in shapes.items() if shape}


def _between(parts: dict[Role, Graph], file: PipelineFile | None) -> Between:
    steps = {role: steps_of(role, part) for role, part in parts.items()}
    characters = tuple(stored_lines(parts["rec"].metadata, "character"))
    if file is None:
        return Between(steps=steps, characters=characters, boxes=_own_boxes(parts["det"]))
    return Between(
        steps=steps,
        characters=characters,
        boxes=file.modules.det.boxes,
        score_threshold=file.modules.rec.score_thresh,
        turn_threshold=_EVEN_ODDS,
    )


def _own_boxes(det: Graph) -> TextBoxes:
    told = Postprocessing.stored_in(det.metadata)
    return told.decoder if told and isinstance(told.decoder, TextBoxes) else TextBoxes()


def _joined(parts: dict[Role, Graph], between: Between) -> Graph:
    with Builder() as b:
        image = b.input(IMAGE, UINT8, ["height", "width", 3])
        op = FrontendOp(OCR_OP, {"between": between.model_dump()}, (0,), (0, 1, 2), tuple(parts.values()))
        lines, width = sizes.unknown(), sizes.unknown()
        types = [TensorType(UINT8, (lines, width)), TensorType(FLOAT32, (lines, 4, 2)), TensorType(FLOAT32, (lines,))]
        for name, value in zip(OUTPUTS, b.graph.add_op(op, [image], types, Origin("ocr", 0)).outputs, strict=True):
            b.output(name, value)
    b.graph.metadata = Preprocessing(inputs={"image": IMAGE}, embedded=True, answer="page").as_metadata()
    b.graph.metadata[CHARACTERS_READ_KEY] = parts["rec"].metadata["character"]
    return b.graph
