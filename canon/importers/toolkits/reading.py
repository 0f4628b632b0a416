"""Finds the file that holds a model's preprocessing, and tells which toolkit wrote it."""

from __future__ import annotations

from pathlib import Path, PurePath

from canon.errors import ModelError, OptionError
from canon.files import PathLike
from canon.files.inputs import as_input
from canon.files.source import File
from canon.importers.side_files import STEP_SECTIONS, SideFile, parse
from canon.importers.toolkits import detection, ocr, paddlex_legacy, segmentation, static_detection
from canon.importers.toolkits.decoders import read_answer
from canon.importers.toolkits.presets import PRESETS
from canon.importers.toolkits.translation import section
from canon.pictures.preprocessing import NAME_THE_STEPS, Preprocessing
from canon.pictures.steps import Colours, Normalize

_UNWARPING = Preprocessing(steps=(Colours(to="bgr"), Normalize(scale=1 / 255)), answer="tensors")


def named_file(name: PathLike) -> File:
    try:
        return File(str(name), memoryview(as_input(Path(name)).read_bytes()))
    except OSError as error:
        raise OptionError(f"{name} is no preset, and cannot be read: {error.strerror}", NAME_THE_STEPS) from None


def named_side_file(name: PathLike) -> SideFile:
    """Give what `--preprocess` names. It must hold steps."""
    if isinstance(name, str) and name in PRESETS:
        return parse(File(name, memoryview(PRESETS[name].encode())))
    try:
        side_file = parse(named_file(name))
    except ModelError as error:
        raise OptionError(error.message, NAME_THE_STEPS) from None
    if not side_file.has_steps:
        raise OptionError(f"{name} has no preprocessing steps: none of {', '.join(STEP_SECTIONS)}", NAME_THE_STEPS)
    return side_file


def read_preprocessing(side_file: SideFile) -> Preprocessing:
    """Steps that cannot be followed give a `refusal`, since a conversion does not need them."""
    document = side_file.document
    try:
        found = _read_steps(side_file)
    except ModelError as error:
        found = Preprocessing(refusal=f"{PurePath(side_file.name).name}: {error.message}")
    if found.answer is not None or not side_file.sections & {"PreProcess", "Preprocess", "Deploy"}:
        return found
    answer, threshold = read_answer(document)
    return found.model_copy(update={"answer": answer, "threshold": threshold})


def _read_steps(side_file: SideFile) -> Preprocessing:
    document, sections = side_file.document, side_file.sections
    is_paddlex = "model_name" in section(document, "Global") or "Hpi" in document
    if "PreProcess" in sections:
        return ocr.read(document)
    if "Preprocess" in sections:
        is_static = static_detection.is_static(document)
        return static_detection.read(document) if is_static else detection.read(document, is_paddlex)
    if "Deploy" in sections:
        return segmentation.read(document, is_paddlex)
    if "Transforms" in sections:
        return paddlex_legacy.read(document)
    return _read_shitu(side_file) if sections else _UNWARPING


def _read_shitu(side_file: SideFile) -> Preprocessing:
    if "RecPreProcess" not in side_file.sections:
        return detection.read_shitu(side_file.document)
    if "DetPreProcess" in side_file.sections:
        raise ModelError("it has steps for two models; name a copy with only DetPreProcess, or only RecPreProcess")
    return ocr.read(side_file.document, "RecPreProcess").model_copy(update={"answer": "tensors"})
