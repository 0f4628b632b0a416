"""Finds the file that holds a model's preprocessing, and tells which toolkit wrote it."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path, PurePath
from typing import Any

from canon.errors import ModelError, OptionError
from canon.files import PathLike
from canon.files.inputs import as_input
from canon.files.source import File
from canon.importers.side_files import SideFile, parse
from canon.importers.toolkits import detection, ocr, segmentation
from canon.importers.toolkits.decoders import read_answer
from canon.importers.toolkits.presets import PRESETS
from canon.importers.toolkits.translation import section
from canon.pictures.preprocessing import NAME_THE_STEPS, Preprocessing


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
        raise OptionError(f"{name} has no PreProcess, Preprocess or Deploy", NAME_THE_STEPS)
    return side_file


def read_preprocessing(side_file: SideFile) -> Preprocessing:
    """Steps that cannot be followed give a `refusal`, since a conversion does not need them."""
    document = side_file.document
    try:
        found = _read_steps(document)
    except ModelError as error:
        found = Preprocessing(refusal=f"{PurePath(side_file.name).name}: {error.message}")
    answer, threshold = read_answer(document)
    return found.model_copy(update={"answer": answer, "threshold": threshold})


def _read_steps(document: Mapping[str, Any]) -> Preprocessing:
    is_paddlex = "model_name" in section(document, "Global") or "Hpi" in document
    if "PreProcess" in document:
        return ocr.read(document)
    if "Preprocess" in document:
        return detection.read(document, is_paddlex)
    return segmentation.read(document, is_paddlex)
