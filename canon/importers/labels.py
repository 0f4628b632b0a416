"""What goes into the exported file's metadata: a side file's labels and preprocessing, and the user's own entries."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

from canon.errors import CanonWarning, ModelError, OptionError
from canon.files import PathLike
from canon.files.source import Source
from canon.importers.side_files import SideFile, parse, side_files

# The lists that are taken, wherever they stand, and their keys in the metadata. RapidOCR reads "character".
_LISTS = {"character_dict": "character", "label_list": "labels"}


def collect_metadata(
    source: Source | None, given: Mapping[str, str], preprocess: PathLike | None = None
) -> dict[str, str]:
    """`preprocess` names a preset, or a side file that counts before the model's own."""
    for key, value in given.items():
        if (
            not (isinstance(key, str) and isinstance(value, str))
            or (key + value).encode(errors="ignore").decode() != key + value
        ):
            raise OptionError(f"the metadata entry {key!r} is not text", "give keys and values as valid strings")
    found: dict[str, str] = {}
    if preprocess is not None:
        from canon.importers.toolkits.reading import named_side_file

        named = named_side_file(preprocess)
        found = _lists_in(named) | _steps_in(named)
    if source is not None:
        wanted = [key for key in _LISTS.values() if key not in given and key not in found]
        found = _own_entries(source, wanted) | found
    return found | {key: _tidied(text) if key in _LISTS.values() else text for key, text in given.items()}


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
    from canon.importers.toolkits.reading import read_preprocessing

    return read_preprocessing(side_file).as_metadata()


def _lists_in(side_file: SideFile) -> dict[str, str]:
    found: dict[str, str] = {}
    for key, value in side_file.entries:
        if key in _LISTS and value not in ([], None):
            found.setdefault(_LISTS[key], _one_a_line(value, f"{key} in {side_file.name}"))
    return found


def _one_a_line(items: Any, what: str) -> str:
    if not isinstance(items, list) or not all(isinstance(item, str) for item in items):
        raise ModelError(f"{what} is not a plain list of names")
    if broken := [item for item in items if "\n" in item]:
        raise ModelError(f"{what} has a line break in {broken[0]!r:.60}, which would shift the later names")
    return "\n".join(items)
