"""What goes into the exported file's metadata: a side file's labels and preprocessing, and the user's own entries."""

from __future__ import annotations

import re
import warnings
from collections.abc import Mapping
from pathlib import Path, PurePath
from typing import Any

from canon.errors import CanonWarning, ModelError, OptionError
from canon.files import PathLike
from canon.files.source import File, Source
from canon.importers.recognise import is_onnx_model
from canon.importers.side_files import SideFile, parse, side_files
from canon.metadata import PREPROCESSING_KEY

# The lists that are taken, wherever they stand, and their keys in the metadata. RapidOCR reads "character".
_LISTS = {"character_dict": "character", "label_list": "labels"}
# Hugging Face's files. Since transformers 5, a processor of pictures and text keeps its steps in the second.
_HUB_STEPS, _HUB_PROCESSOR, _HUB_CONFIG = "preprocessor_config.json", "processor_config.json", "config.json"
_TOKENIZER_NAME = re.compile(r".*tokenizer.*\.json|.*vocab.*\.txt", re.IGNORECASE)


def collect_metadata(
    source: Source | None,
    given: Mapping[str, str],
    preprocess: PathLike | None = None,
    stored: Mapping[str, str] | None = None,
) -> dict[str, str]:
    """Join a model's entries.

    What is `given` counts first, then the preset or file that `preprocess` names, then what the model has `stored` in
    itself, and last the files beside it.
    """
    for key, value in given.items():
        if not (_is_text(key) and _is_text(value)):
            raise OptionError(f"the metadata entry {key!r} is not text", "give keys and values as valid strings")
    found = dict(stored or {})
    if preprocess is not None:
        _require_no_embedded_steps(found)
        found |= _named_entries(preprocess)
    if source is not None:
        wanted = [key for key in _LISTS.values() if key not in given and key not in found]
        found = _own_entries(source, wanted) | found
        if is_onnx_model(source.program):
            found = _hub_entries_beside(source) | found
    return found | {key: _tidied(text) if key in _LISTS.values() else text for key, text in given.items()}


def _require_no_embedded_steps(stored: Mapping[str, str]) -> None:
    from canon.pictures.preprocessing import Preprocessing

    if (own := Preprocessing.stored_in(stored)) and own.embedded:
        raise OptionError("the file already contains its preprocessing", "leave out --preprocess")


def _named_entries(preprocess: PathLike) -> dict[str, str]:
    from canon.importers.toolkits.reading import named_file, named_side_file
    from canon.pictures.preprocessing import NAME_THE_STEPS

    path = Path(preprocess)
    if _TOKENIZER_NAME.fullmatch(path.name):
        from canon.importers.toolkits.tokenizer_files import named_tokenizer

        return named_tokenizer(path).as_metadata()
    if path.suffix.lower() != ".json":
        named = named_side_file(preprocess)
        return _lists_in(named) | _steps_in(named)
    config = path.with_name(_HUB_CONFIG)
    try:
        found = _hub_entries(named_file(path), named_file(config) if config.is_file() else None)
    except ModelError as error:
        raise OptionError(error.message, NAME_THE_STEPS) from None
    if PREPROCESSING_KEY not in found:
        raise OptionError(f"{path} is not an image processor's file", NAME_THE_STEPS)
    return found


def _hub_entries_beside(source: Source) -> dict[str, str]:
    def find(name: str) -> File | None:
        return source.sibling(name) or source.above(name)

    try:
        steps, config = find(_HUB_STEPS) or find(_HUB_PROCESSOR), find(_HUB_CONFIG)
        return _hub_entries(steps, config) if steps or config else {}
    except ModelError as error:
        _warn(f"{error.message}; its labels and preprocessing are left out of the metadata")
        return {}


def _hub_entries(steps: File | None, config: File | None) -> dict[str, str]:
    from canon.importers.toolkits import hugging_face
    from canon.importers.toolkits.decoders import hugging_face_entries

    model: dict[str, Any] = {}
    found: dict[str, str] = {}
    try:
        model = hugging_face.parse(config)
        if labels := hugging_face.labels_in(model):
            found["labels"] = _one_a_line(labels, f"id2label in {_HUB_CONFIG}")
    except ModelError as error:
        _warn(f"{error.message}; its labels are left out of the metadata")
    preprocessing = hugging_face.read(steps.name, hugging_face.parse(steps), model) if steps else None
    return found | (preprocessing.as_metadata() | hugging_face_entries(model) if preprocessing else {})


def _tidied(text: str) -> str:
    """Drop what editors leave: blank lines round a list, which would shift every name, and spaces after a name.

    A line of one space is a recogniser's character.
    """
    lines = text.removeprefix("\N{BYTE ORDER MARK}").replace("\r\n", "\n").split("\n")
    tidy = "\n".join(line if line == " " else line.rstrip(" \t") for line in lines).strip("\n")
    return f"{tidy}\n" if tidy and text.endswith("\n") else tidy


def _own_entries(source: Source, wanted: list[str]) -> dict[str, str]:
    own, unclear = side_files(source)
    steps: dict[str, str] = {}
    for name in own:
        try:
            side_file = _open(source, name)
            steps = steps or _steps_in(side_file)
            if found := _lists_in(side_file):
                return found | steps
        except ModelError as error:
            _warn(f"{error.message}; its labels are left out of the metadata")
            return steps
    for name in unclear:
        try:
            found = _lists_in(_open(source, name))
        except ModelError:  # It may have nothing to do with the model.
            continue
        if found.keys() & wanted:
            own_name = PurePath(source.program.name).stem + ".yml"
            _warn(f"the labels in {name} are left out of the metadata; if they are this model's, name it {own_name}")
    return steps


def _open(source: Source, name: str) -> SideFile:
    file = source.sibling(name)
    return SideFile(name, {}, []) if file is None else parse(file)


def _warn(text: str) -> None:
    warnings.warn(text, CanonWarning, stacklevel=4)


def _steps_in(side_file: SideFile) -> dict[str, str]:
    if not side_file.has_steps:
        return {}
    from canon.importers.toolkits.decoders import read_postprocessing
    from canon.importers.toolkits.reading import read_preprocessing

    after = read_postprocessing(side_file)
    return read_preprocessing(side_file).as_metadata() | (after.as_metadata() if after else {})


def _lists_in(side_file: SideFile) -> dict[str, str]:
    found: dict[str, str] = {}
    for key, value in side_file.entries:
        if key == "_Attributes" and isinstance(value, dict) and value.get("labels"):
            found.setdefault("labels", _one_a_line(value["labels"], f"labels in {side_file.name}"))
        elif key in _LISTS and value not in ([], None) and not _is_tokenizer(value):
            found.setdefault(_LISTS[key], _one_a_line(value, f"{key} in {side_file.name}"))
    if "labels" in found and str(side_file.document.get("with_background")).lower() == "true":
        found["labels"] = _background_first(found["labels"])
    return found


def _is_tokenizer(value: object) -> bool:
    """A formula recogniser keeps one in place of its characters."""
    return isinstance(value, dict) and not value.keys().isdisjoint(("fast_tokenizer_file", "model"))


def _background_first(labels: str) -> str:
    """It is class 0, but PaddleDetection's static graphs list it last if the names came from COCO's annotations."""
    names = labels.split("\n")
    if names[0].strip("_").lower() == "background":
        return labels
    return f"background\n{labels}".removesuffix("\nbackground")


def _one_a_line(items: Any, what: str) -> str:
    if not isinstance(items, list) or not all(isinstance(item, str) for item in items):
        raise ModelError(f"{what} is not a plain list of names")
    if broken := [item for item in items if "\n" in item]:
        raise ModelError(f"{what} has a line break in {broken[0]!r:.60}, which would shift the later names")
    if not _is_text(text := "\n".join(items)):
        raise ModelError(f"{what} has a name that is not valid text")
    return text


def _is_text(string: object) -> bool:
    return isinstance(string, str) and string.encode(errors="ignore").decode() == string
