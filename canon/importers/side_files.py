"""The YAML files that the toolkits export beside a model: finding and parsing them, and the sizes that they list."""

from __future__ import annotations

import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import PurePath
from typing import Any, NamedTuple

from canon.errors import ModelError
from canon.files.source import File, Source
from canon.importers.recognise import is_onnx_model
from canon.ir.graph import SizeRange

_USUAL_STEMS = ("inference", "infer_cfg")
# Notepad adds ".txt", and wget numbers a second download.
_YAML_NAME = re.compile(r"(?P<stem>.+)\.ya?ml(\.txt|\.\d+)?", re.IGNORECASE)
_PROGRAM_NAME = re.compile(r"(?P<stem>.+)\.(json|pdmodel)", re.IGNORECASE)
# An ONNX file beside a Paddle model is likely to be its conversion, so it is a rival only to another ONNX file.
_ANY_PROGRAM_NAME = re.compile(r"(?P<stem>.+)\.(json|pdmodel|onnx)", re.IGNORECASE)

# The keys under which the toolkits list their steps.
STEP_SECTIONS = ("PreProcess", "Preprocess", "Deploy", "Transforms", "RecPreProcess", "DetPreProcess")
# PaddleX knows this model's steps by its name, and writes none.
_UNWARPER = "UVDoc"
# Under these, a toolkit lists for TensorRT the sizes that it expects a model to serve.
_RANGE_KEYS = ("trt_dynamic_shapes", "dynamic_shapes")


class SideFile(NamedTuple):
    """Scalars stay text ("0", "no"), but a mapping's value that says nothing is None."""

    name: str
    document: dict[str, Any]
    # Each key of each mapping with its value, at any depth.
    entries: list[tuple[str, Any]]

    @property
    def sections(self) -> set[str]:
        return {key for key in STEP_SECTIONS if self.document.get(key) is not None}

    @property
    def has_steps(self) -> bool:
        return bool(self.sections) or ("model_name", _UNWARPER) in self.entries


def side_files(source: Source) -> tuple[list[str], list[str]]:
    """Name the YAML files that are this model's, likeliest first, and those that may be another's."""
    names = source.neighbours()
    stems = {name: match["stem"].lower() for name in names if (match := _YAML_NAME.fullmatch(name))}
    own_stem = PurePath(source.program.name).stem.lower()
    programs = _ANY_PROGRAM_NAME if is_onnx_model(source.program) else _PROGRAM_NAME
    other_models = {match["stem"].lower() for match in map(programs.fullmatch, names) if match} - {own_stem}
    unclaimed = [name for name, stem in stems.items() if stem not in other_models]
    stem_order = [own_stem, *_USUAL_STEMS, "deploy", "model"]
    own = [name for stem in dict.fromkeys(stem_order) for name in unclaimed if stems[name] == stem]
    # Of several spellings, the one that the toolkits write comes first.
    own.sort(key=lambda name: (stems[name] != own_stem, name != f"{stems[name]}.yml"))
    copies = [name for name in unclaimed if stems[name].startswith(_USUAL_STEMS)]
    if not own and len(copies) == 1 and not other_models:
        own = copies
    return own, [name for name in stems if name not in own]


def parse(file: File) -> SideFile:
    from canon.importers.yaml_text import load

    if not file.data:
        raise ModelError(f"{file.name} is empty")
    return SideFile(file.name, *load(bytes(file.data), file.name))


def read_size_ranges(source: Source, rename: Mapping[str, str]) -> dict[str, SizeRange]:
    """Give the ranges by the inputs' new names. What is not three ascending shapes is left out."""
    own, _ = side_files(source)
    for name in own:
        with suppress(ModelError):  # Reading its labels has warned of that.
            file = source.sibling(name)
            for key, listed in parse(file).entries if file else ():
                if key in _RANGE_KEYS and isinstance(listed, dict):
                    ranges = {rename.get(own_name, own_name): _range(shapes) for own_name, shapes in listed.items()}
                    return {new_name: found for new_name, found in ranges.items() if found}
    return {}


def _range(shapes: Any) -> SizeRange | None:
    if not isinstance(shapes, list) or not all(isinstance(shape, list) for shape in shapes):
        return None
    try:
        found = SizeRange(*(tuple(map(int, shape)) for shape in shapes))
        is_ascending = all(0 <= low <= usual <= high for low, usual, high in zip(*found, strict=True))
    except (TypeError, ValueError):
        return None
    return found if is_ascending else None
