"""The files beside a .param, which knows each by a checksum. ncnn itself would load any .bin that is long enough.

The first layer has one more parameter, which ncnn reads and ignores: a checksum for each role, or -1 for no such file.
ncnn's files have no place for metadata, so it lies beside them: each list of labels as text, the rest as JSON.
"""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO, NamedTuple

from canon.errors import ModelError
from canon.files.atomic_write import companion_of
from canon.files.checksum import crc32_of

PARAMETER = 28
# By role, in the order of the record. A new role goes last.
SUFFIXES = {"weights": ".bin", "character": ".character.txt", "labels": ".labels.txt", "metadata": ".metadata.json"}
# The keys of the metadata that have a text file of their own.
_LISTS = ("character", "labels")
_METADATA_VERSION = 1
_ABSENT = -1
# ncnn reads a parameter as an int32.
_LARGEST = 2**31 - 1


class Companion(NamedTuple):
    path: Path
    # None for a .param that records no checksums.
    checksum: int | None

    def is_foreign(self) -> bool:
        """Tell whether the file, which exists, is not the one that was written with the .param."""
        with self.path.open("rb") as file:
            return self.checksum is not None and checksum_of(file) != self.checksum


def path_for(param: Path, role: str) -> Path:
    return companion_of(param, ".param", SUFFIXES[role])


def checksum_of(file: IO[bytes]) -> int:
    return crc32_of(file) & _LARGEST


def encode(checksums: Mapping[str, int]) -> list[int]:
    return [checksums.get(role, _ABSENT) for role in SUFFIXES]


def decode(param: Path, numbers: Sequence[int]) -> dict[str, Companion]:
    """Raises a ValueError for a damaged record."""
    if not numbers or numbers[0] == _ABSENT:
        raise ValueError("every net has a file of weights")
    recorded = zip(SUFFIXES, numbers, strict=False)
    return {role: Companion(path_for(param, role), number) for role, number in recorded if number != _ABSENT}


def texts(metadata: Mapping[str, str]) -> dict[str, str]:
    """Give the text of each file that this metadata needs."""
    files = {key: f"{metadata[key]}\n" for key in _LISTS if key in metadata}
    if rest := {key: value for key, value in metadata.items() if key not in _LISTS}:
        content = {"version": _METADATA_VERSION, "metadata": rest}
        files["metadata"] = json.dumps(content, indent=2, ensure_ascii=False) + "\n"
    return files


def read_text(role: str, path: Path) -> dict[str, str]:
    try:
        text = path.read_bytes().decode()
        if role in _LISTS:
            return {role: text.removesuffix("\n")}
        if (content := json.loads(text))["version"] != _METADATA_VERSION:
            raise ModelError(f"{path} was written by a later canon", "upgrade canon")
        return dict(content["metadata"])
    except (OSError, ValueError, LookupError, TypeError):
        raise ModelError(f"{path} cannot be read, or is damaged", "convert the model again") from None
