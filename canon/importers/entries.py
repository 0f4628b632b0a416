"""Files and folders, seen alike whether they lie on disk or in an archive."""

from __future__ import annotations

import os
import stat
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from canon.errors import ModelError
from canon.files.memory_map import map_file
from canon.files.source import File

# A folder with more below it than this is not one model's folder, so it is not searched.
_SEARCH_DEPTH = 3
_SEARCH_ENTRIES = 5000


class Entry(ABC):
    """A place where a file or a folder may be. `str` gives the path that a user would type."""

    @property
    @abstractmethod
    def name(self) -> str: ...

    @property
    @abstractmethod
    def parent(self) -> Entry: ...

    @abstractmethod
    def child(self, relative: str) -> Entry: ...

    @abstractmethod
    def is_file(self) -> bool: ...

    @abstractmethod
    def is_folder(self) -> bool: ...

    @abstractmethod
    def files(self) -> list[Entry]:
        """The files in this folder itself, in order, without litter."""

    @abstractmethod
    def files_below(self) -> list[Entry]:
        """The files in this folder's subfolders, in order, without litter."""

    @abstractmethod
    def read(self) -> File: ...

    @abstractmethod
    def on_disk(self) -> Path:
        """The real path of what holds the bytes, with links followed."""


def is_litter(folders: Iterable[str], name: str = "") -> bool:
    """Whether a path is one of those that macOS, git and editors leave, often with copies of real files."""
    if name.startswith("._") or name == ".DS_Store":
        return True
    return any(folder.startswith(".") or folder == "__MACOSX" for folder in folders)


def unreadable(path: object, error: OSError) -> ModelError:
    return ModelError(
        f"{path} cannot be read: {error.strerror or error}",
        "check its permissions, and that no other program has locked it",
    )


@dataclass(frozen=True)
class DiskEntry(Entry):
    # Never resolved: in a Hugging Face cache, a file's name and neighbours are those of the link.
    path: Path

    def __str__(self) -> str:
        return str(self.path)

    @property
    def name(self) -> str:
        return self.path.name

    @property
    def parent(self) -> DiskEntry:
        return DiskEntry(self.path.parent)

    def child(self, relative: str) -> DiskEntry:
        return DiskEntry(self.path / relative)

    def is_file(self) -> bool:
        return stat.S_ISREG(self._mode())

    def is_folder(self) -> bool:
        return stat.S_ISDIR(self._mode())

    def is_special(self) -> bool:
        """Whether this is a pipe, a socket or a device, which reading might never finish."""
        return bool(self._mode()) and not self.is_file() and not self.is_folder()

    def files(self) -> list[Entry]:
        try:
            return list(self._scan()[0])
        except OSError as error:
            raise unreadable(self, error) from None

    def files_below(self) -> list[Entry]:
        found: list[Entry] = []
        pending = [(self, 0)]
        for folder, depth in pending:
            try:
                files, folders = folder._scan()
            except OSError:
                continue
            if depth > 0:
                found += files
            if depth < _SEARCH_DEPTH:
                pending += [(below, depth + 1) for below in folders]
            if len(found) + len(pending) > _SEARCH_ENTRIES:
                return []
        return found

    def read(self) -> File:
        try:
            return File(str(self), map_file(self.path))
        except OSError as error:
            raise unreadable(self, error) from None

    def on_disk(self) -> Path:
        return self.path.resolve()

    def _mode(self) -> int:
        try:
            return self.path.stat().st_mode
        except PermissionError as error:
            raise unreadable(self, error) from None
        except (OSError, ValueError):  # Missing, a loop of links, or a name that no file can have.
            return 0

    def _scan(self) -> tuple[list[DiskEntry], list[DiskEntry]]:
        files, folders = [], []
        for path in sorted(self.path.iterdir()):
            # Unlike Path's methods, these never raise, whatever a link points at.
            if os.path.isfile(path) and not is_litter([], path.name):  # noqa: PTH113
                files.append(DiskEntry(path))
            elif os.path.isdir(path) and not is_litter([path.name]):  # noqa: PTH112
                folders.append(DiskEntry(path))
        return files, folders
