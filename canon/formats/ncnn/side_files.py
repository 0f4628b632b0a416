"""ncnn's files have no place for metadata, so it lies beside them: each list of labels as text, the rest as JSON."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from canon.errors import ModelError

VERSION = 1
# By the trait with which the .param file says that it has one. The first two are keys of the metadata.
SUFFIXES = {"character": ".character.txt", "labels": ".labels.txt", "metadata": ".metadata.json"}
_LISTS = ("character", "labels")


def texts(metadata: Mapping[str, str]) -> dict[str, str]:
    """Give the text of each file that this metadata needs."""
    files = {key: f"{metadata[key]}\n" for key in _LISTS if key in metadata}
    if rest := {key: value for key, value in metadata.items() if key not in _LISTS}:
        files["metadata"] = json.dumps({"version": VERSION, "metadata": rest}, indent=2, ensure_ascii=False) + "\n"
    return files


def read_one(trait: str, path: Path) -> dict[str, str]:
    try:
        text = path.read_bytes().decode()
        return {trait: text.removesuffix("\n")} if trait in _LISTS else _entries(path, json.loads(text))
    except (OSError, ValueError, LookupError, TypeError):
        raise ModelError(f"{path} cannot be read, or is damaged", "convert the model again") from None


def _entries(path: Path, content: Any) -> dict[str, str]:
    if content["version"] != VERSION:
        raise ModelError(f"{path} was written by a later canon", "upgrade canon")
    return dict(content["metadata"])
