"""What an importer reads from: a model's files, wherever they lie."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class File:
    """Read-only bytes, with the name to show in messages."""

    name: str
    data: memoryview


@dataclass(frozen=True)
class Source:
    """One model, in a folder, an archive or memory."""

    program: File
    # The combined weights file, if one was named or found.
    weights: File | None = None
    # A file in the model's folder, by its relative name. A name that leads out of the folder is refused.
    sibling: Callable[[str], File | None] = lambda name: None
    # The files on disk that were opened so far. No output may replace one of them.
    paths: set[Path] = field(default_factory=set)
    # Stand ones in for the weights, to look at a model whose weights file is not at hand.
    placeholders: bool = False
    # The names of the files in the program's folder.
    neighbours: Callable[[], list[str]] = list
    # What a user would call the model, without a suffix.
    stem: str = "model"
    # A file beside the folder `onnx`, if that holds the program, as it does on Hugging Face's hub.
    above: Callable[[str], File | None] = lambda name: None
