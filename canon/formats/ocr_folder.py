"""An OCR pipeline as a folder: its networks in one target's format, and a manifest that says what lies between."""

from __future__ import annotations

import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, ClassVar, Literal

from pydantic import Field, model_validator

from canon.errors import ModelError, OutputError
from canon.files.atomic_write import check_writable, drafting
from canon.formats.base import Format, Interface, Port
from canon.formats.manifests import MANIFEST, BaseManifest, Entry, is_ocr_folder, manifest_path
from canon.formats.suffixes import SUFFIXES
from canon.ir.types import TensorType
from canon.metadata import CHARACTERS_READ_KEY
from canon.ocr.interface import PICTURE, RESULTS
from canon.ocr.settings import IMAGE, OUTPUTS, ROLES, Between, Role

# A plain name, so that it cannot lead out of the folder on any platform.
_FileName = Annotated[str, Field(pattern=r"^[A-Za-z0-9_][A-Za-z0-9_.-]*$")]


class NetworkEntry(Entry):
    # The one that the runtime loads comes first.
    files: list[_FileName] = Field(min_length=1)
    input: str
    # Of the pixels that it takes: 1, the channels, the height and the width. None is a dynamic size.
    shape: list[int | None] = Field(min_length=4, max_length=4)
    outputs: list[str] = Field(min_length=1, max_length=2)


class OcrManifest(BaseManifest):
    """A stored format: every later release must read version 1."""

    noun: ClassVar = "an OCR folder"
    remedy: ClassVar = "convert the models again, with --det and --rec"

    format: Literal["canon-ocr"] = "canon-ocr"
    version: Literal[1] = 1
    target: str
    networks: dict[Role, NetworkEntry]
    metadata: dict[str, str] = {}  # noqa: RUF012
    between: Between

    @model_validator(mode="after")
    def _has_each_network(self) -> OcrManifest:
        if not {"det", "rec"} <= self.networks.keys() == self.between.steps.keys():
            raise ValueError("it must have a network and its steps for each of det, rec and perhaps cls")
        return self

    @property
    def files(self) -> list[str]:
        return [name for role in ROLES if role in self.networks for name in self.networks[role].files]


def folder_files(path: Path) -> list[Path]:
    """Give the manifest first."""
    manifest = manifest_path(path)
    return [manifest, *map(manifest.with_name, OcrManifest.read(path).files)]


def describe_folder(path: Path, format_of_networks: Format[object]) -> Interface:
    manifest, folder = OcrManifest.read(path), manifest_path(path).parent
    mains = [folder / network.files[0] for network in manifest.networks.values()]
    if missing := next((main for main in mains if not main.is_file()), None):
        raise ModelError(f"the folder's file {missing} is missing", f"copy the whole folder, or {manifest.remedy}")
    networks = list(map(format_of_networks.describe, mains))
    return Interface(
        inputs=[_port(IMAGE, PICTURE)],
        outputs=list(map(_port, OUTPUTS, RESULTS)),
        metadata=manifest.metadata | {CHARACTERS_READ_KEY: "\n".join(manifest.between.characters)},
        precisions=frozenset(name for network in networks for name in network.precisions),
    )


def _port(name: str, type_: TensorType) -> Port:
    return Port(name, type_.dtype, tuple(size if isinstance(size, int) else None for size in type_.shape))


def check_folder(folder: Path, target: str, inputs: frozenset[Path]) -> None:
    """Refuse now what `save_folder` would refuse after the work is done."""
    if folder.suffix.lower() in SUFFIXES or folder.is_file():
        raise OutputError(
            f"for the target {target!r} an OCR pipeline is a folder of files, but {folder} names one file",
            f"-o {folder.stem}/ --target {target}",
        )
    if (folder / MANIFEST).exists() and not is_ocr_folder(folder):
        raise OutputError(f"{folder / MANIFEST} belongs to something else", "give a new or empty folder as the output")
    check_writable(folder / MANIFEST, inputs)


def save_folder(
    folder: Path, manifest: OcrManifest, written: Mapping[str, Path], inputs: frozenset[Path]
) -> list[Path]:
    """Put the manifest, and the files that were `written` elsewhere, in place of an older pipeline's. All or none."""
    with drafting(folder / MANIFEST, inputs) as draft:
        draft.supersede(_older_files(folder))
        draft.file.write(manifest.model_dump_json(indent=2, exclude_none=True).encode() + b"\n")
        for name in manifest.files:
            with written[name].open("rb") as source, draft.beside(name) as copy:
                shutil.copyfileobj(source, copy.file)
    return draft.paths


def _older_files(folder: Path) -> Sequence[Path]:
    try:
        return folder_files(folder)[1:]
    except ModelError:
        return []
