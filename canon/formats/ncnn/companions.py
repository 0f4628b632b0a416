"""The files beside a .param, which knows each by a checksum. ncnn itself would load any .bin that is long enough.

The first layer has one more parameter, which ncnn reads and ignores: a checksum for each role, or -1 for no such file.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO, NamedTuple

from canon.files.atomic_write import companion_of
from canon.files.checksum import crc32_of
from canon.formats.ncnn import side_files

PARAMETER = 28
# By role, in the order of the record. A new role goes last.
SUFFIXES = {"weights": ".bin", **side_files.SUFFIXES}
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
