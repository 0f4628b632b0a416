"""The `manifest.json` of an output that is a folder. It names its format and its version."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any, ClassVar, TypeVar, get_args

from pydantic import BaseModel, ConfigDict, ValidationError

from canon.errors import ModelError
from canon.files import PathLike
from canon.support.text import printable

MANIFEST = "manifest.json"

Self = TypeVar("Self", bound="BaseManifest")


def manifest_path(path: PathLike) -> Path:
    given = Path(path)
    return given if given.name == MANIFEST and not given.is_dir() else given / MANIFEST


def is_bundle(path: PathLike) -> bool:
    return _names_format(manifest_path(path), b"canon-bundle")


def is_ocr_folder(path: PathLike) -> bool:
    return _names_format(manifest_path(path), b"canon-ocr")


def _names_format(manifest: Path, name: bytes) -> bool:
    """It may be of any version, and in any state of repair."""
    try:
        return manifest.is_file() and name in manifest.read_bytes()
    except (OSError, ValueError):
        return False


class Entry(BaseModel):
    # An unknown key is let through: a later release may add some without raising the version.
    model_config = ConfigDict(strict=True, frozen=True, defer_build=True)


class BaseManifest(Entry):
    """A subclass has the fields `format` and `version`, as literals."""

    # What such a folder is called, and how to get a sound one.
    noun: ClassVar[str]
    remedy: ClassVar[str]

    @classmethod
    def _allowed(cls, field: str) -> Any:
        return get_args(cls.model_fields[field].annotation)[-1]

    @classmethod
    def read(cls: type[Self], folder: PathLike) -> Self:
        path = manifest_path(folder)
        try:
            content = json.loads(path.read_bytes())
        except (FileNotFoundError, NotADirectoryError):
            raise ModelError(f"{path.parent} is not {cls.noun}: it has no {MANIFEST}", cls.remedy) from None
        except OSError as error:
            raise ModelError(f"cannot read {path}: {error.strerror or error}", "check its permissions") from None
        except (ValueError, RecursionError) as error:
            raise ModelError(f"{path} is not valid JSON: {error}", cls.remedy) from None
        if not isinstance(content, dict) or content.get("format") != cls._allowed("format"):
            raise ModelError(f"{path} is not the manifest of {cls.noun}", cls.remedy)
        if type(version := content.get("version")) is int and version > (newest := cls._allowed("version")):
            message = f"{path} is of version {version}, and this canon reads up to version {newest}"
            raise ModelError(message, "upgrade canon")
        try:
            return cls.model_validate(content)
        except ValidationError as error:
            raise ModelError(f"{path} is damaged: {_first_fault(error)}", cls.remedy) from None


def _first_fault(error: ValidationError) -> str:
    fault = error.errors()[0]
    key = printable(".".join(map(str, fault["loc"])))
    if fault["type"] == "string_pattern_mismatch":
        return f"{key} is {fault['input']!r:.80}, not a file in its folder"
    return f"{key + ': ' if key else ''}{fault['msg'].removeprefix('Value error, ')}"
