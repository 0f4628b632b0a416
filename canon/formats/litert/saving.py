"""Puts a program and its metadata on disk, whole or not at all."""

from __future__ import annotations

import zipfile
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from canon.files.atomic_write import drafting
from canon.formats.litert import flatbuffer
from canon.formats.litert.program import Subgraph

# LiteRT's libraries for apps read these from a zip archive at the file's end.
_PACKED = ("labels", "character")


def save(
    main: Subgraph,
    metadata: Mapping[str, str],
    path: Path,
    protected: Iterable[Path],
    progress: Callable[[int, int], None] | None = None,
) -> list[Path]:
    with drafting(path, protected) as draft:
        flatbuffer.write(main, metadata, draft.file, progress)
        if packed := [key for key in _PACKED if key in metadata]:
            with zipfile.ZipFile(draft.file, "w") as archive:
                for key in packed:
                    archive.writestr(zipfile.ZipInfo(f"{key}.txt"), metadata[key].encode(errors="replace"))
    return draft.paths
