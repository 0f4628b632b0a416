"""Writes a bundle's folder, whole or not at all.

A part's file is named after its content, and the manifest goes in last, by one rename. So an older bundle in the
folder stays whole until the new one is, and its files are removed only then.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from canon.errors import ModelError, OutputError
from canon.files.atomic_write import Draft, drafting, reporting
from canon.files.checksum import crc32_of
from canon.formats.onnx.assembly import Assembly
from canon.formats.onnx.streaming import write_with_data
from canon.targets.npu.manifest import MANIFEST, Manifest, read_manifest

_OURS = re.compile(r"\d+-(npu|host)\.(onnx\.)?[0-9a-f]{8}\.(onnx|data)")
_ELSEWHERE = "give a new or empty folder as the output"


class BundleDraft:
    def __init__(self, manifest: Draft) -> None:
        self._manifest = manifest

    def add(self, stem: str, assembly: Assembly) -> list[str]:
        """Write a part, and give the names of its files."""
        with self._manifest.beside(f"{stem}.onnx") as part:
            data = write_with_data(assembly, part.file, self._manifest, part.path.name)
            part.name_by_content(f"{stem}.{crc32_of(part.file):08x}.onnx")
        return [path.name for path in (part.path, *data)]

    def publish(self, manifest: Manifest) -> list[Path]:
        """Give the bundle's files, which appear when the draft's block ends."""
        self._manifest.file.write(manifest.to_bytes())
        return [self._manifest.path.with_name(name) for name in (*manifest.files, MANIFEST)]


@contextmanager
def drafting_bundle(folder: Path, model_files: frozenset[Path]) -> Iterator[BundleDraft]:
    check_folder(folder, model_files)
    with drafting(folder / MANIFEST, model_files) as manifest:
        # Going by name, and not by the old manifest, also clears what a killed conversion left, and spares all else.
        manifest.supersedes = _OURS
        yield BundleDraft(manifest)


def check_folder(folder: Path, model_files: frozenset[Path]) -> None:
    """Refuse a folder that is used for something else than a bundle."""
    with reporting(folder):
        if not folder.exists():
            return
        if not folder.is_dir():
            raise OutputError(f"the output {folder} is a file, and the target 'npu' writes a folder", _ELSEWHERE)
        if any(folder.resolve() == path.resolve().parent for path in model_files):
            raise OutputError(f"the output {folder} holds the model's own files", _ELSEWHERE)
        names = {path.name for path in folder.iterdir() if not path.name.startswith(".")}
    if MANIFEST in names and (folder / MANIFEST).is_file():
        try:
            read_manifest(folder / MANIFEST)
        except ModelError as error:
            raise OutputError(f"canon will not replace {folder}, because {error.message}", _ELSEWHERE) from None
    elif not all(map(_OURS.fullmatch, names)):
        raise OutputError(f"the output {folder} is not empty, and is not a bundle", _ELSEWHERE)
