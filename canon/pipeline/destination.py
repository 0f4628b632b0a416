"""Where a conversion's files go. Whatever is wrong with that is found before the work starts."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from canon import registry
from canon.errors import OutputError
from canon.files import PathLike
from canon.files.atomic_write import check_apart, check_writable, drafting, file_for
from canon.formats.suffixes import SUFFIXES, check_suffix
from canon.ir.graph import Provenance
from canon.legalization.target import BaseTarget


class Destination(NamedTuple):
    output: Path
    report: Path | None
    # The model's own files.
    inputs: frozenset[Path]

    @contextmanager
    def reporting(self, content: Mapping[str, Any]) -> Iterator[None]:
        """Write the report first, and put it in place once the block has written the model."""
        if self.report is None:
            yield
            return
        with drafting(self.report, self.inputs) as draft:
            draft.file.write(json.dumps(content, indent=2, ensure_ascii=False).encode(errors="replace") + b"\n")
            draft.file.flush()
            yield


def choose_destination(output: PathLike, report: PathLike | None, model: Provenance, target: BaseTarget) -> Destination:
    path, main_file = target.place(output, _stem_in(Path(output), model), model.paths)
    if main_file and target.suffix:
        _check_suffix(path, target.suffix)
    if report is None:
        return Destination(path, None, model.paths)
    report_path = file_for(report, f"{model.stem}.report.json")
    check_writable(report_path, model.paths)
    # A report may lie in a bundle's folder. The writer holds it against the companions, as it learns their names.
    check_apart(report_path, [main_file] if main_file else [])
    return Destination(path, report_path, model.paths)


def total_size(files: Sequence[Path]) -> int:
    try:
        return sum(file.stat().st_size for file in files)
    except FileNotFoundError:
        raise OutputError(
            f"another conversion replaced the output in {files[0].parent} as soon as it was written",
            "give each conversion its own output",
        ) from None


def _check_suffix(path: Path, own: str) -> None:
    """A target that is named after the format which the suffix promises may write the input of its converter."""
    name = SUFFIXES.get(path.suffix.lower(), "").lower()
    if path.suffix.lower() != own and getattr(registry.targets.get(name), "suffix", None) == own:
        check_suffix(path, own, f"with --target {name}")
    check_suffix(path, own)


def _stem_in(folder: Path, model: Provenance) -> str:
    """In the model's own folder, `inference.json` becomes `inference.onnx`, which PaddleX looks for."""
    program = Path(model.name)
    is_own_folder = program.is_file() and os.path.realpath(program.parent) == os.path.realpath(folder)
    return program.stem if is_own_folder else model.stem
